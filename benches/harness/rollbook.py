"""rollbook as a user meets it: definitions, the server and the foreground run."""

import json
import signal
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .engine import Engine
from .processes import Command, Finished, Process, output_of, timed
from .traffic import RUN, Exchange

TOKEN = "only-for-this-benchmark"
AUTHORIZED = {"authorization": f"Bearer {TOKEN}"}
IN_FLIGHT = 8


def call(sink: str, run: object, step: object, repeatable: bool = False) -> str:
    """The fields of a step that calls the sink. It is a POST, since a read would need no recorded intent."""
    return f'http: {{method: POST, url: "{sink}/{run}/{step}"}}' + ", on_unknown: repeat" * repeatable


def workflow(steps: Iterable[str]) -> str:
    return "kind: workflow\non_failure: fail\nparams: {run: 0}\nsteps:\n" + listed(steps)


def roll(place: Path, members: int, steps: Iterable[str], source: str = "{file: members.txt}") -> str:
    (place / "members.txt").write_text("".join(f"{member}\n" for member in range(members)))
    return (
        f"kind: rolling-update\non_failure: fail\nmembers: {source}\n"
        f"budget: {{max_unavailable: {IN_FLIGHT}}}\neach:\n" + listed(steps)
    )


def listed(steps: Iterable[str]) -> str:
    return "".join(f"  - {{{step}}}\n" for step in steps)


def submission(definition: str, waits: bool = False) -> Exchange:
    body = {"id": f"r{RUN}", "file": "bench.yaml", "files": {"bench.yaml": definition}, "set": {"run": RUN}}
    proof, prefer = ('"state":"succeeded"', {"prefer": "wait=600"}) if waits else ('"created"', {})
    return Exchange("POST", "/api/v1/runs", proof, json.dumps(body), AUTHORIZED | prefer)


class Rollbook(Engine):
    calls_sink = True

    def __init__(self, program: Command, place: Path, sink: str, store: str = "store", options: Command = ()) -> None:
        super().__init__(place, sink)
        self.program, self.store, self.options = program, store, options

    def start(self) -> None:
        tokens = self.place / "tokens"
        tokens.touch(0o600)
        tokens.write_text(f"bench submit {TOKEN}\n")
        options = ["--store", self.store, "--listen", f"127.0.0.1:{self.port}", "--tokens", str(tokens)]
        env = {"XDG_STATE_HOME": str(self.place / "state")}
        self.processes = [Process([*self.program, "serve", *options, *self.options], self.place / f"{self.port}.log", env)]

    def stop(self) -> None:
        self.processes.pop().end(signal.SIGTERM)

    def greet(self) -> object:
        return Exchange("GET", "/api/v1/me", "bench", headers=AUTHORIZED).make(self.port)

    def whole_run(self, steps: int) -> Exchange:
        return submission(self.calls(steps, repeatable=False), waits=True)

    def begin(self, steps: int) -> Exchange:
        return submission(self.calls(steps, repeatable=True))

    def attach(self, steps: int) -> Exchange:
        return Exchange("GET", f"/api/v1/runs/r{RUN}/events", '"run_succeeded"', headers=AUTHORIZED)

    def history(self, run: int) -> list[Any]:
        asked = Exchange("GET", f"/api/v1/runs/r{RUN}/history?limit=10000", "events", headers=AUTHORIZED)
        return list(json.loads(asked.make(self.port, run))["events"])

    def calls(self, steps: int, repeatable: bool) -> str:
        return workflow(call(self.sink, "{{ params.run }}", step, repeatable) for step in range(steps))


class Foreground:
    """A definition in a folder, and its run."""

    def __init__(self, program: Command, place: Path, definition: str) -> None:
        self.program = [*program, "--store", place / "store"]
        self.log = place / "run.log"
        (place / "bench.yaml").write_text(textwrap.dedent(definition))

    def start(self) -> Process:
        return Process([*self.program, "run", "bench.yaml", "--id", "bench"], self.log)

    def run(self, *options: str, run: str = "bench") -> Finished:
        return timed([*self.program, "run", "bench.yaml", "--id", run, *options], self.log)

    def resume(self) -> Finished:
        return timed([*self.program, "resume", "bench"], self.log)

    def successes(self) -> list[tuple[str, str]]:
        """The member and the name of each step that the history has as succeeded."""
        events = map(json.loads, output_of([*self.program, "history", "bench", "--json"]).splitlines())
        return [(event["member"], event["step"]) for event in events if event["type"] == "step_succeeded"]
