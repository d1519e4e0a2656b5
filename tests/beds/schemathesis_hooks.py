"""Steers Schemathesis: generated definitions never run, and generated requests reach runs that exist."""

import zlib
from typing import Any

import schemathesis

# These routes act on a definition. /validate and /graph only read theirs, so they get whatever is generated.
ACTING = {"/api/v1/runs", "/api/v1/plan", "/api/v1/destroy"}
HARMLESS = {"harmless.yaml": "kind: workflow\nsteps: [{name: nap, sleep: 1ms}]"}
# None of these has a command left to run but `rolled`, whose undo writes to the test's ledger.
RUNS = ["rolled", "gated", "asleep"]


def before_call(context: schemathesis.HookContext, case: schemathesis.Case, kwargs: dict[str, Any]) -> None:
    if case.path in ACTING:
        fields = case.body if isinstance(case.body, dict) else {}
        if fields.get("runbook") is None:
            case.body = {**fields, "file": "harmless.yaml", "files": HARMLESS}
        else:
            own = {"file", "files", "modes", "with", "folder"}
            case.body = {**{name: value for name, value in fields.items() if name not in own}, "runbook": "book"}
        case.media_type = "application/json"
    run = (case.path_parameters or {}).get("run")
    if run is None:
        return
    pick = zlib.crc32(repr((run, case.query, case.body)).encode()) % (len(RUNS) + 1)
    if pick < len(RUNS):
        case.path_parameters["run"] = RUNS[pick]
    # The stream of a run that goes on has no end.
    if case.path.endswith(("/events", "/progress")) and pick < len(RUNS):
        case.path_parameters["run"] = "ended"


schemathesis.hook(before_call)
