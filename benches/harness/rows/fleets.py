"""Whether the costs of a real rollout grow in step with its fleet: its polls, its listings and its provider's calls."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..bench import Bench, Line, Sample, Trial, require
from ..processes import Finished
from ..rollbook import IN_FLIGHT, Foreground, call, roll
from ..traffic import Traffic, require_done
from .size import MOST_GROWTH

LARGE = 10_000
POLL = 9
"""The sink takes a health poll for this step of its member."""
COSTS = {"processor_seconds": "processor time", "calls": "calls", "log_bytes": "log bytes"}

Work = Callable[[Bench, Traffic, int], Sample]


def lines_of(file: Path) -> list[str]:
    return file.read_text().splitlines() if file.exists() else []


def log_bytes(place: Path) -> int:
    """A prune may delete a segment at any moment."""
    total = 0
    for segment in place.glob("store/log/*.log"):
        with suppress(FileNotFoundError):
            total += segment.stat().st_size
    return total


def costs_of(traffic: Traffic, work: Callable[[], Finished], size: int) -> Sample:
    """Each member calls the sink once as its step, and each other command adds a line to the file `calls`."""
    (traffic.place / "calls").write_text("")
    logged, finished, calls = log_bytes(traffic.place), work(), traffic.take()
    require_done((it for it in calls if it.step != POLL), range(size), 1)
    return {
        "seconds": finished.seconds,
        "processor_seconds": finished.processor_seconds,
        "calls": len(calls) + len(lines_of(traffic.place / "calls")),
        "log_bytes": log_bytes(traffic.place) - logged,
    }


def gated(bench: Bench, traffic: Traffic, size: int) -> Sample:
    definition = roll(traffic.place, size, [call(traffic.url, "{{ member.id }}", 0), "sleep: 5ms"])
    definition += f"health: {{{call(traffic.url, '{{ member.id }}', POLL)}}}\n"
    return costs_of(traffic, Foreground([bench.program], traffic.place, definition).run, size)


def relisted(bench: Bench, traffic: Traffic, size: int) -> Sample:
    source = f'echo >> calls; echo id,last_seen; seq -f "%.0f,$(date +%s%N)" 0 {size - 1}'
    definition = roll(traffic.place, size, [call(traffic.url, "{{ member.id }}", 0)], f"{{run: '{source}'}}")
    definition += "last: member.id == '0'\n"
    return costs_of(traffic, Foreground([bench.program], traffic.place, definition).run, size)


def withdrawn(bench: Bench, traffic: Traffic, size: int) -> Sample:
    """The target has every member that is not in the file `out`."""
    place = traffic.place
    steps = ["withdraw: balancer", "run: 'grep -qx $MEMBER_ID out'", call(traffic.url, "{{ member.id }}", 0)]
    definition = roll(place, size, steps)
    (place / "out").write_text("")
    sync = """
        kind: enrollment-sync
        name: balancer
        members: {file: members.txt}
        target:
          commands:
            list: echo >> calls; grep -vxFf out members.txt
            create: echo >> calls; sed -i "/^$MEMBER_ID$/d" out
            destroy: echo >> calls; echo $MEMBER_ID >> out
    """
    Foreground([bench.program], place, sync).run("--once", run="sync")
    costs = costs_of(traffic, Foreground([bench.program], place, definition).run, size)
    require(not lines_of(place / "out"), "some members were not put back")
    return costs


def replaced(bench: Bench, traffic: Traffic, size: int) -> Sample:
    """The cloud has each instance that is in the file `made`, and not in `gone`."""
    place = traffic.place
    (place / "gone").write_text("nothing\n")
    (place / "made").write_text("")
    definition = f"""
        kind: rolling-update
        on_failure: fail
        params: {{image: old}}
        budget: {{max_surge: 10%}}
        group:
          size: {size}
          spec: {{image: "{{{{ params.image }}}}"}}
          max_parallel: {max(IN_FLIGHT, size // 10)}
          provider:
            commands:
              list: |
                echo >> calls; awk -F'"' 'NR == FNR {{ gone[$0]; next }} !($4 in gone)' gone made
              create: |
                echo >> calls; read -r sent; echo "{{\\"id\\":\\"i-$ROLLBOOK_KEY\\",${{sent#?}}" >> made
              destroy: echo >> calls; echo $MEMBER_ID >> gone
    """
    group = Foreground([bench.program], place, definition)
    group.run(run="first")
    costs = costs_of(traffic, partial(group.run, "--set", "image=new"), 0)
    made, gone = lines_of(place / "made"), lines_of(place / "gone")[1:]
    require(len(made) == 2 * size, f"{len(made) - size} instances were made for {size}")
    require(sorted(gone) == sorted(line.split('"')[3] for line in made[:size]), "other instances were destroyed")
    return costs


def growth(row: str, what: str, work: Work, bench: Bench) -> list[Line]:
    def take(size: int, place: Path) -> Sample:
        with Traffic(place) as traffic:
            return work(bench, traffic, size)

    few = bench.scaled(LARGE // 10, least=2)
    sizes = {str(few): Trial(partial(take, few)), str(few * 10): Trial(partial(take, few * 10), most_rounds=1)}
    small, large = bench.compare(row, sizes).values()
    factors = {name: large[cost] / small[cost] for cost, name in COSTS.items()}
    return [
        Line(
            what.format(f"{few * 10:,}"),
            ", ".join(f"{factor:.1f}× the {name}" for name, factor in factors.items()),
            f"{small['processor_seconds']:.2f} s, {small['calls']:,.0f} calls and "
            f"{small['log_bytes'] / 1e6:.1f} MB for {few:,}",
            f"≤ {MOST_GROWTH}× each",
            max(factors.values()) <= MOST_GROWTH,
        )
    ]


gate = partial(growth, "gate", "A roll of {} members with a gate, and steps that take time", gated)
relist = partial(growth, "relist", "A roll of {} members with a listing that changes, and `last`", relisted)
withdraw = partial(growth, "withdraw", "A roll of {} members with `withdraw`", withdrawn)
group = partial(growth, "group", "The replacement of a group of {}, a tenth at a time", replaced)
