"""How soon work goes on after `kill -9`."""

import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from ..bench import Bench, Line, Sample, Trial, require
from ..contestants import peers_of, trials
from ..engine import Engine
from ..processes import until
from ..rollbook import IN_FLIGHT, Foreground, call, roll
from ..traffic import Call, Traffic, require_done
from .size import LARGE, MOST_GROWTH

STEPS = 20


def first_new(before: list[Call], after: list[Call], runs: Iterable[int], steps: int, cut_off: int) -> float:
    """When the sink first heard of a step that was new to it. Only the calls that were cut off may be repeated."""
    heard = {(it.run, it.step) for it in before}
    new = [it for it in after if (it.run, it.step) not in heard]
    require_done(before + new, runs, steps)
    repeated = sorted((it.run, it.step) for it in after if (it.run, it.step) in heard)
    unanswered = sorted((it.run, it.step) for it in before[cut_off - 1 :])
    require(repeated == unanswered, f"the steps {unanswered} were cut off, but {repeated[:20]} were repeated")
    return new[0].microseconds / 1e6


def restarted(engine: Engine, traffic: Traffic) -> Sample:
    cut_off = STEPS // 2
    traffic.hold_from(cut_off)
    engine.begin(STEPS).make(engine.port)
    traffic.wait_for(cut_off, *engine.processes)
    # Lets a peer that records a step's result after it has gone on do so.
    time.sleep(0.2)
    engine.kill()
    before = traffic.take()
    traffic.answer_again()
    began = time.time()
    engine.start()
    traffic.wait_for(2, *engine.processes)
    until("the run's end", lambda: engine.attach(STEPS).make(engine.port), *engine.processes)
    return {"seconds": first_new(before, traffic.take(), [0], STEPS, cut_off) - began}


def recovery(bench: Bench) -> list[Line]:
    medians = bench.compare("recovery", trials(bench, restarted))
    ours = medians["rollbook"]["seconds"]
    figure, met = f"{ours:.3f} s", None
    if "Restate" in medians:
        ratio = ours / medians["Restate"]["seconds"]
        figure, met = f"{figure} ({ratio:.3f}×)", ratio <= 0.1
    peers = peers_of(medians, lambda sample: f"{sample['seconds']:.2f} s")
    return [Line("From restart after `kill -9` to the next effect", figure, peers, "≤ 0.1× Restate", met)]


def interrupted_roll(bench: Bench, members: int, place: Path) -> Sample:
    with Traffic(place) as traffic:
        step = call(traffic.url, "{{ member.id }}", 0, repeatable=True)
        run = Foreground([bench.program], place, roll(place, members, [step]))
        traffic.hold_from(members // 2)
        started, process = time.monotonic(), run.start()
        try:
            traffic.wait_for(members // 2 + IN_FLIGHT - 1, process)
            seconds, peak = time.monotonic() - started, process.megabytes("VmHWM")
        finally:
            process.end()
        before = traffic.take()
        traffic.answer_again()
        began = time.time()
        rest = run.resume()
        heard = first_new(before, traffic.take(), range(members), 1, members // 2)
    return {
        "seconds": seconds + rest.seconds,
        "resume_seconds": heard - began,
        "peak_megabytes": max(peak, rest.peak_megabytes),
    }


def halfway(bench: Bench) -> list[Line]:
    few = bench.scaled(LARGE, least=4 * IN_FLIGHT)
    sizes = {few: 2, few * 10: 1}
    rolls = {str(size): Trial(partial(interrupted_roll, bench, size), rounds) for size, rounds in sizes.items()}
    small, large = bench.compare("halfway", rolls).values()
    growth, peak, resumed = large["seconds"] / small["seconds"], large["peak_megabytes"], large["resume_seconds"]
    return [
        Line(
            f"A roll of {few * 10:,} members, with a `kill -9` halfway",
            f"{large['seconds']:.0f} s ({growth:.1f}×)",
            f"{small['seconds']:.1f} s for {few:,}",
            f"≤ {MOST_GROWTH}×",
            growth <= MOST_GROWTH,
        ),
        Line("Its peak memory", f"{peak:,.0f} MB", "", "≤ 1 GB", peak <= 1000),
        Line(
            "From its `resume` to the next effect",
            f"{resumed:.2f} s",
            f"{small['resume_seconds']:.3f} s for {few:,}",
            "≤ 2 s",
            resumed <= 2,
        ),
    ]
