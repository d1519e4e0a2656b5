"""Starting, ending and watching processes."""

import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from .bench import Failed, require

PATIENCE_SECONDS = 3600

Command = Sequence[str | Path]


class Process:
    """A process in a group of its own, with its output in a log."""

    def __init__(self, command: Command, log: Path, env: Mapping[str, str] | None = None) -> None:
        self.log = log
        with log.open("ab") as output:
            self.child = subprocess.Popen(
                command,
                cwd=log.parent,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self.child.pid

    def end(self, how: signal.Signals = signal.SIGKILL) -> None:
        if self.child.poll() is None:
            os.killpg(self.pid, how)
            self.child.wait()

    def require_alive(self) -> None:
        require(self.child.poll() is None, f"a process ended early; its output is in {self.log.name}")

    def megabytes(self, field: str = "VmRSS") -> float:
        return status_field(Path(f"/proc/{self.pid}/status"), field) * 1024 / 1e6

    def context_switches(self) -> int:
        return sum(
            status_field(status, field)
            for status in Path(f"/proc/{self.pid}/task").glob("*/status")
            for field in ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
        )


def status_field(status: Path, field: str) -> int:
    """A number from /proc, or 0 if its process or thread has just ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        for line in status.read_text().splitlines():
            if line.startswith(f"{field}:"):
                return int(line.split()[1])
    return 0


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def processes_started() -> int:
    """The kernel's count, for the whole machine."""
    return int(Path("/proc/stat").read_text().partition("\nprocesses ")[2].split()[0])


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_megabytes: float
    processor_seconds: float
    """Of the process itself, without the commands that it ran."""


def timed(command: Command, log: Path, env: Mapping[str, str] | None = None) -> Finished:
    """Runs a command, which must succeed. Its peak is polled, since `wait4` would count this process's too."""
    with ExitStack() as stack:
        began, peak = time.monotonic(), 0.0
        process = Process(command, log, env)
        stack.callback(process.end)
        handle = os.pidfd_open(process.pid)
        stack.callback(os.close, handle)
        while not select.select([handle], [], [], 0.02)[0]:
            peak = max(peak, process.megabytes("VmHWM"))
            require(time.monotonic() - began < PATIENCE_SECONDS, f"{command[0]} did not end")
        seconds, spent = time.monotonic() - began, processor_seconds(process.pid)
        code = process.child.wait()
    require(code == 0, f"{command[0]} exited with {code}; its output is in {log.name}")
    return Finished(seconds, peak, spent)


def output_of(command: Command) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    require(done.returncode == 0, f"{command[0]} exited with {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def until(what: str, holds: Callable[[], object], *needed: Process, pause: float = 0.02) -> None:
    """Waits for a condition. One that raises OSError, as a server that is not up yet does, does not hold."""
    deadline, cause = time.monotonic() + 180, ""
    while time.monotonic() < deadline:
        for process in needed:
            process.require_alive()
        try:
            if holds():
                return
        except OSError as error:
            cause = f": {error}"
        time.sleep(pause)
    raise Failed(f"waited in vain for {what}{cause}")


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        ports = [bound.getsockname()[1] for bound in sockets]
    return ports
