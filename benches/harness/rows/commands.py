"""How fast a rollout runs commands, beside the tools that people use for that today."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..bench import Bench, Line, Sample, Trial, require
from ..peers import ansible_playbook
from ..processes import Finished, processes_started, timed
from ..rollbook import IN_FLIGHT, Foreground, roll


def counted(commands: int, work: Callable[[], Finished]) -> Sample:
    """`true` leaves no trace but its process. The kernel counts those, along with all others on the machine."""
    before, finished, after = processes_started(), work(), processes_started()
    require(after - before >= commands, f"{commands} commands took only {after - before} processes")
    return {"seconds": finished.seconds, "processes": after - before}


def rolled(bench: Bench, members: int, commands: int, place: Path) -> Sample:
    run = Foreground([bench.program], place, roll(place, members, ['run: "true"'] * commands))
    sample = counted(members * commands, run.run)
    done: dict[str, list[str]] = defaultdict(list)
    for member, step in run.successes():
        done[member].append(step)
    steps = [f"step-{number + 1}" for number in range(commands)]
    require(done == {str(member): steps for member in range(members)}, "the history lacks or repeats a step")
    return sample


def xargs(bench: Bench) -> list[Line]:
    members = bench.scaled(3000, least=IN_FLIGHT)

    def baseline(place: Path) -> Sample:
        (place / "members").write_text("".join(f"{member}\n" for member in range(members)))
        command = ["xargs", "-a", "members", "-P", str(IN_FLIGHT), "-n", "1", "/bin/sh", "-c", "true"]
        return counted(members, lambda: timed(command, place / "xargs.log"))

    contestants = {"rollbook": Trial(partial(rolled, bench, members, 1)), "xargs": Trial(baseline)}
    ours, theirs = (median["seconds"] for median in bench.compare("xargs", contestants).values())
    return [
        Line(
            f"{members:,} members with one `true` command each, {IN_FLIGHT} at a time",
            f"{ours:.2f} s ({ours / theirs:.2f}×)",
            f"`xargs -P {IN_FLIGHT}` {theirs:.2f} s",
            "≤ 1.25× `xargs`",
            ours <= 1.25 * theirs,
        )
    ]


def ansible(bench: Bench) -> list[Line]:
    members, commands = bench.scaled(200, least=IN_FLIGHT), 3

    def baseline(place: Path) -> Sample:
        return counted(members * commands, lambda: ansible_playbook(place, members, commands, IN_FLIGHT))

    contestants = {"rollbook": Trial(partial(rolled, bench, members, commands))}
    if "Ansible" in bench.peers:
        contestants["Ansible"] = Trial(baseline, most_rounds=2)
    medians = bench.compare("ansible", contestants)
    rates = {name: members * commands / median["seconds"] for name, median in medians.items()}
    figure, theirs, met = f"{rates['rollbook']:,.0f} commands/s", "", None
    if "Ansible" in rates:
        ratio = rates["rollbook"] / rates["Ansible"]
        figure, theirs, met = f"{figure} ({ratio:.1f}×)", f"Ansible {rates['Ansible']:.1f} commands/s", ratio >= 20
    work = f"{members} local members, {commands} commands each, {IN_FLIGHT} at a time"
    return [Line(work, figure, theirs, "≥ 20× Ansible", met)]
