"""Whether `--retain` bounds the history of a sync that goes on changing."""

import json
from functools import partial
from pathlib import Path
from typing import TextIO

from ..bench import Bench, Line, Sample, Trial, require
from ..processes import until
from ..rollbook import AUTHORIZED, Rollbook
from ..traffic import Exchange
from .fleets import log_bytes

CHANGES = 3000
RETAIN = "2s"
MOST_GROWTH = 1.5

SYNC = """
kind: enrollment-sync
name: balancer
members: {run: cat PLACE/source}
every: 1ms
brakes: {max_removals: 1000000}
target:
  settle: 1ms
  commands:
    list: ls PLACE/target
    create: touch PLACE/target/$MEMBER_ID
    destroy: rm PLACE/target/$MEMBER_ID
"""


def skip_to(log: TextIO, words: str) -> bool:
    """Reads past the next line that has these words, if the log has one yet."""
    return any(words in line for line in iter(log.readline, ""))


def history(bench: Bench) -> list[Line]:
    changes = bench.scaled(CHANGES, least=4)

    def take(place: Path) -> Sample:
        source, entry, sizes = place / "source", place / "target/b", []
        entry.parent.mkdir()
        source.write_text("a\n")
        with Rollbook([bench.program], place, "", options=["--retain", RETAIN]) as server:
            body = json.dumps({"file": "sync.yaml", "files": {"sync.yaml": SYNC.replace("PLACE", str(place))}})
            Exchange("POST", "/api/v1/runs", "created", body, AUTHORIZED).make(server.port)
            with (place / f"{server.port}.log").open() as log:
                for change in range(changes + 1):
                    # A sync also reports that it is in step after a checkpoint, when it may not have seen the change.
                    for words in ("the target", "in step"):
                        until(f"the sync to log `{words}`", partial(skip_to, log, words), *server.processes, pause=0.004)
                    require(entry.exists() == (change % 2 == 1), "the target does not follow the source")
                    sizes.append(log_bytes(place))
                    (place / "next").write_text("a\n" if entry.exists() else "a\nb\n")
                    (place / "next").replace(source)
            asked = Exchange("GET", "/api/v1/runs/balancer-sync", "seq", headers=AUTHORIZED)
            status = json.loads(asked.make(server.port))
        require(status["state"] == "running", f"the sync is {status['state']}")
        return {
            "events": status["seq"],
            "kept": status["seq"] - status.get("trimmed", 0),
            "early_bytes": max(sizes[: changes // 2]),
            "late_bytes": max(sizes[changes // 2 :]),
        }

    ours = bench.compare("history", {"rollbook": Trial(take, most_rounds=1)})["rollbook"]
    return [
        Line(
            f"A sync after {changes:,} changes, under `--retain {RETAIN}`",
            f"{ours['kept']:,.0f} of {ours['events']:,.0f} events kept; "
            f"at most {ours['late_bytes'] / 1e6:.1f} MB of log",
            f"At most {ours['early_bytes'] / 1e6:.1f} MB in the first half",
            f"Bounded: ≤ {MOST_GROWTH}×",
            ours["late_bytes"] <= MOST_GROWTH * ours["early_bytes"],
        )
    ]
