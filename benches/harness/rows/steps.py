"""How fast steps go through a server."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..bench import Bench, Line, Sample, Trial
from ..contestants import peers_of, trials
from ..engine import Engine
from ..postgres import postgres
from ..processes import processor_seconds
from ..rollbook import Rollbook
from ..traffic import RUN, Exchange, Loaded, Traffic, require_done

LANES = 64
STEPS = 10
LOAD_SECONDS = 6
BARE_SECONDS = 2
WARM_SECONDS = 4
"""Node.js compiles the hot paths of Restate's service during its first few thousand steps."""
LONG_RUN = 200
LONG_RUN_SECONDS = 1.5


def checked(engine: Engine, traffic: Traffic, loaded: Loaded, steps: int) -> Loaded:
    """A peer's steps leave no trace outside. The load generator has checked the result of each of its runs."""
    require_done(traffic.take(), loaded.runs if engine.calls_sink else [], steps)
    return loaded


def under_load(bench: Bench, engines: Sequence[Engine], traffic: Traffic) -> Sample:
    def load(seconds: float) -> Loaded:
        ports, exchange = [engine.port for engine in engines], engines[0].whole_run(STEPS)
        return traffic.load(ports, exchange, LANES, seconds=bench.lasting(seconds))

    def spent() -> tuple[float, float]:
        pids = [process.pid for engine in engines for process in engine.processes]
        return sum(map(processor_seconds, pids)), processor_seconds(traffic.child.pid)

    checked(engines[0], traffic, load(WARM_SECONDS), STEPS)
    before, loaded, after = spent(), load(LOAD_SECONDS), spent()
    steps = len(checked(engines[0], traffic, loaded, STEPS).runs) * STEPS
    return {
        "steps_per_second": steps / loaded.seconds,
        "steps": steps,
        "engine_cpu_us_per_step": (after[0] - before[0]) * 1e6 / steps,
        "traffic_cpu_us_per_step": (after[1] - before[1]) * 1e6 / steps,
    }


def rate(sample: Sample) -> str:
    return f"{sample['steps_per_second']:,.0f} steps/s"


def beside_restate(work: str, ours: Sample, medians: dict[str, Sample], factor: int) -> Line:
    figure, met = rate(ours), None
    if "Restate" in medians:
        ratio = ours["steps_per_second"] / medians["Restate"]["steps_per_second"]
        figure, met = f"{figure} ({ratio:.2f}×)", ratio >= factor
    return Line(work, figure, peers_of(medians, rate), f"≥ {factor}× Restate", met)


def throughput(bench: Bench) -> list[Line]:
    def bare(place: Path) -> Sample:
        with Traffic(place) as sink, Traffic(place) as client:
            post = Exchange("POST", f"/{RUN}/0", "204 No Content")
            loaded = client.load([sink.port], post, LANES, seconds=bench.lasting(BARE_SECONDS))
            require_done(sink.take(), loaded.runs, 1)
        return {"steps_per_second": len(loaded.runs) / loaded.seconds}

    engines = trials(bench, lambda it, traffic: under_load(bench, [it], traffic))
    medians = bench.compare("throughput", engines | {"bare": Trial(bare)})
    work = f"Workflows of {STEPS} sequential steps, {LANES} in flight, through the server"
    line = beside_restate(work, medians["rollbook"], medians, 7)
    limit = f"a bare client with no log {medians['bare']['steps_per_second']:,.0f} calls/s"
    return [replace(line, baseline="; ".join(filter(None, [line.baseline, limit])))]


def on_postgres(bench: Bench) -> list[Line]:
    def ours(servers: int, place: Path) -> Sample:
        with Traffic(place) as traffic, postgres(place) as url, ExitStack() as stack:
            make = partial(Rollbook, [bench.program], place, traffic.url, url)
            sample = under_load(bench, [stack.enter_context(make()) for _ in range(servers)], traffic)
        return sample

    contestants = trials(bench, lambda engine, traffic: under_load(bench, [engine], traffic), ["Restate"])
    del contestants["rollbook"]
    medians = bench.compare("postgres", {f"{n} up": Trial(partial(ours, n)) for n in (1, 3)} | contestants)
    scaling = medians["3 up"]["steps_per_second"] / medians["1 up"]["steps_per_second"]
    return [
        beside_restate(f"{LANES} workflows in flight on PostgreSQL, 1 server", medians["1 up"], medians, 2),
        beside_restate(f"The same with 3 servers, which do {scaling:.2f}× that", medians["3 up"], medians, 2),
    ]


def sequential(bench: Bench) -> list[Line]:
    steps = bench.scaled(LONG_RUN, least=20)

    def alone(engine: Engine, traffic: Traffic) -> Sample:
        def one_by_one(seconds: float) -> Loaded:
            loaded = traffic.load([engine.port], engine.whole_run(steps), lanes=1, seconds=bench.lasting(seconds))
            return checked(engine, traffic, loaded, steps)

        one_by_one(LONG_RUN_SECONDS)
        loaded = one_by_one(LONG_RUN_SECONDS)
        return {"ms_per_step": loaded.seconds * 1000 / steps / len(loaded.runs)}

    def bare(place: Path) -> Sample:
        with Traffic(place) as traffic:
            return {f"{name}_ms": seconds * 1000 for name, seconds in traffic.probe(5 * steps).items()}

    medians = bench.compare("sequential", {"bare": Trial(bare)} | trials(bench, alone))
    sync, call = medians["bare"]["sync_ms"], medians["bare"]["call_ms"]
    ours = medians["rollbook"]["ms_per_step"]
    peers = peers_of(medians, lambda sample: f"{sample['ms_per_step']:.2f} ms")
    return [
        Line(
            f"One workflow of {steps} sequential steps",
            f"{ours:.3f} ms a step ({ours / (sync + call):.2f}×)",
            "; ".join(filter(None, [f"`fdatasync` {sync:.3f} ms + call {call:.3f} ms", peers])),
            "≤ 1.6× (`fdatasync` + call)",
            ours <= 1.6 * (sync + call),
        )
    ]
