"""Prepares what needs the network, and then measures in a namespace that has none."""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

from . import install, report, traffic
from .bench import HOME, ROOT, SCRATCH, Bench, Failed, Line, require, say
from .rows import ROWS

PREPARED = "BENCH_PREPARED"
BUILD = "build"
MOST_BUILD_SECONDS = 420


def options() -> argparse.Namespace:
    names = [*ROWS, BUILD]
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Measures rollbook beside its peers, and prints the table of docs/performance.md.",
        epilog="It exits 1 if any work was not done or not measured. A missed target only shows in the table.",
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(names)} (default: all)")
    parser.add_argument("--program", type=Path, metavar="PATH", help="measure this binary, and build none")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="turns for each (default: 3)")
    parser.add_argument("--scale", type=float, default=1, metavar="X", help="shrink the work, for a trial: 0.05")
    peers = parser.add_mutually_exclusive_group()
    peers.add_argument("--no-peers", action="store_true", help="install and measure no peer")
    peers.add_argument("--peer", action="append", choices=install.PEERS, help="only this peer; may be repeated")
    given = parser.parse_args()
    if unknown := [row for row in given.rows if row not in names]:
        parser.error(f"there is no row {unknown[0]}; the rows are {', '.join(names)}")
    if given.rounds < 1 or not 0 < given.scale <= 1:
        parser.error("--rounds must be at least 1, and --scale above 0 and at most 1")
    if given.program and BUILD in given.rows:
        parser.error(f"the row {BUILD} does not go with --program")
    if given.program and not (given.program.is_file() and os.access(given.program, os.X_OK)):
        parser.error(f"{given.program} is not a program")
    given.rows = [row for row in names if row in given.rows or not given.rows]
    return given


def prepare(given: argparse.Namespace) -> dict[str, object]:
    SCRATCH.mkdir(parents=True, exist_ok=True)
    kind = report.file_system()
    require(kind not in ("tmpfs", "ramfs"), f"{SCRATCH} is on {kind}, where a sync does nothing")
    install.traffic(traffic.PROGRAM)
    wanted = {peer for row in given.rows if row in ROWS for peer in ROWS[row].peers}
    allowed = [] if given.no_peers else given.peer or install.PEERS
    peers = install.peers([peer for peer in install.PEERS if peer in wanted and peer in allowed])
    load_before, is_timed = os.getloadavg()[0], BUILD in given.rows and not given.program
    program, seconds = (given.program.resolve(), 0.0) if given.program else install.rollbook(clean=is_timed)
    return {"program": str(program), "peers": peers, "build": seconds if is_timed else None, "load": load_before}


def enter_namespace(prepared: dict[str, object]) -> None:
    """Restate asks GitHub for its latest release at every start. All contestants get the same network."""
    unprivileged = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    # A user's own settings must not send a contestant to another store, server or proxy.
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ROLLBOOK_", "RESTATE_", "ANSIBLE_", "TEMPORAL_", "DBOS", "PG", "RUST_LOG"))
        and not name.lower().endswith("_proxy")
    }
    env[PREPARED] = json.dumps(prepared)
    os.execvpe("unshare", ["unshare", "--net", *unprivileged, sys.executable, *sys.argv], env)


def measure(given: argparse.Namespace) -> int:
    prepared = json.loads(os.environ.pop(PREPARED))
    require([name for _, name in socket.if_nameindex()] == ["lo"], "this network has more than loopback")
    subprocess.run([shutil.which("ip") or "/usr/sbin/ip", "link", "set", "lo", "up"], check=True)
    bench = Bench(Path(prepared["program"]), given.rounds, given.scale, prepared["peers"])
    results = HOME / "results" / time.strftime("%Y%m%d-%H%M%S")
    results.mkdir(parents=True, exist_ok=True)
    lines: list[Line] = []
    code = 0
    for row in given.rows:
        try:
            lines += built(bench, prepared["build"]) if row == BUILD else ROWS[row].measure(bench)
        except (Failed, OSError) as failure:
            say(f"{row} failed: {failure}")
            lines.append(Line(f"`{row}`", "**failed**", met=False))
            code = 1
        facts = {"machine": report.machine(), "versions": install.versions(bench.peers), **asdict(bench)}
        (results / "samples.json").write_text(json.dumps(facts, indent=1, default=str))
        (results / "table.md").write_text(report.table(bench, lines, prepared["load"]))
    print((results / "table.md").read_text(), end="")
    say(f"The table and the samples are in {results.relative_to(ROOT)}")
    return code


def built(bench: Bench, seconds: float | None) -> list[Line]:
    if seconds is None:
        return []
    bench.samples[f"{BUILD}/rollbook"] = [{"seconds": seconds}]
    figure = "{} min {} s".format(*divmod(round(seconds), 60))
    return [Line("A clean release build", figure, "", "≤ 7 min on 2 cores", seconds <= MOST_BUILD_SECONDS)]


def main() -> int:
    given = options()
    os.environ.update(DO_NOT_TRACK="1", SCARF_ANALYTICS="false")
    # Unwinds as Ctrl-C does, which ends the contestants.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if PREPARED not in os.environ:
            enter_namespace(prepare(given))
        return measure(given)
    except (Failed, OSError, subprocess.CalledProcessError) as failure:
        say(f"benches/run: {failure}")
        return 1
    except KeyboardInterrupt:
        return 130
