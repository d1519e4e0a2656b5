"""Whether a look at a store takes longer when it holds more runs."""

import json
import os
import statistics
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from ..bench import Bench, Line, Sample, Trial, folder, require, say
from ..processes import output_of
from ..rollbook import Rollbook
from ..traffic import Traffic, require_done
from .size import LARGE

FEW_RUNS = 100
LISTED = 50
STARTS = 7


def fill(bench: Bench, place: Path, count: int) -> None:
    with Traffic(place) as traffic, Rollbook([bench.program], place, traffic.url) as server:
        loaded = traffic.load([server.port], server.whole_run(1), lanes=64, count=count)
        require_done(traffic.take(), range(1, count + 1), 1)
        server.stop()
    say(f"cold: stored {count:,} runs in {loaded.seconds:.1f} s")


def evict(store: Path) -> None:
    """Takes the store's files out of the page cache."""
    for path in filter(Path.is_file, store.rglob("*")):
        with path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def looked_at(bench: Bench, store: Path, count: int, _: Path) -> Sample:
    def milliseconds(words: list[str], shown: int) -> float:
        began = time.monotonic()
        text = output_of([bench.program, "--store", store, "--json", *words])
        spent = time.monotonic() - began
        answer = json.loads(text)
        states = [run["state"] for run in (answer if isinstance(answer, list) else [answer])]
        require(states == ["succeeded"] * shown, f"`{words[0]}` did not show {shown} finished runs")
        return spent * 1000

    times: dict[str, list[float]] = {}
    for number in range(STARTS):
        run = f"r{1 + number * count // STARTS:08}"
        for words, shown in ((["list"], LISTED), (["status", run], 1)):
            evict(store)
            for cache in ("uncached", "cached"):
                times.setdefault(f"{words[0]}_{cache}_ms", []).append(milliseconds(words, shown))
    return {key: statistics.median(values) for key, values in times.items()}


def granted(bench: Bench, store: Path, place: Path) -> Sample:
    """Times a permit from its request to its return, under a standing budget."""
    program: list[str | Path] = [bench.program, "--store", store]
    (place / "budget.yaml").write_text("kind: budget\nname: five\nmembers: [a, b, c, d, e]\n")
    output_of([*program, "submit", place / "budget.yaml"])
    times = []
    for number in range(STARTS):
        began = time.monotonic()
        output_of([*program, "permit", "run", "a", "--", "touch", place / str(number)])
        times.append((time.monotonic() - began) * 1000)
        require((place / str(number)).exists(), "the command under the permit did not run")
    output_of([*program, "cancel", "five-budget"])
    return {"grant_ms": statistics.median(times)}


def cold(bench: Bench) -> list[Line]:
    many = bench.scaled(LARGE, least=2 * FEW_RUNS)
    with ExitStack() as stack:
        stores, grants = {}, {}
        for count in (FEW_RUNS, many):
            place = stack.enter_context(folder("cold"))
            fill(bench, place, count)
            stores[str(count)] = Trial(partial(looked_at, bench, place / "store", count))
            grants[str(count)] = Trial(partial(granted, bench, place / "store"))
        small, large = bench.compare("cold", stores).values()
        for figures, more in zip((small, large), bench.compare("grant", grants).values(), strict=True):
            figures.update(more)

    def line(work: str, key: str) -> Line:
        figure = f"{large[key]:.1f} ms ({large[key] / small[key]:.2f}×)"
        return Line(work, figure, f"{small[key]:.1f} ms with {FEW_RUNS}", "≤ 2×", large[key] <= 2 * small[key])

    lines = []
    for command in ("list", "status"):
        lines.append(line(f"`{command}` from cold, with {many:,} finished runs stored", f"{command}_cached_ms"))
        lines.append(line("The same with the store out of the page cache", f"{command}_uncached_ms"))
    lines.append(line(f"`permit run` under a standing budget, with {many:,} finished runs stored", "grant_ms"))
    return lines
