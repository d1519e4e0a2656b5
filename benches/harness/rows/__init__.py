"""The rows of the table, in its order."""

from collections.abc import Callable
from typing import NamedTuple

from ..bench import Bench, Line
from . import cold, commands, fleets, history, hosts, idle, recovery, size, steps, syncs

ENGINES = ("Restate", "DBOS", "Temporal")


class Row(NamedTuple):
    measure: Callable[[Bench], list[Line]]
    peers: tuple[str, ...] = ()


ROWS = {
    "throughput": Row(steps.throughput, ENGINES),
    "sequential": Row(steps.sequential, ENGINES),
    "syncs": Row(syncs.syncs),
    "xargs": Row(commands.xargs),
    "ansible": Row(commands.ansible, ("Ansible",)),
    "ssh": Row(hosts.over_ssh, ("Ansible", "pyinfra")),
    "roll": Row(size.large_roll),
    "gate": Row(fleets.gate),
    "relist": Row(fleets.relist),
    "withdraw": Row(fleets.withdraw),
    "group": Row(fleets.group),
    "chain": Row(size.chain),
    "join": Row(size.join),
    "recovery": Row(recovery.recovery, ENGINES),
    "halfway": Row(recovery.halfway),
    "history": Row(history.history),
    "cold": Row(cold.cold),
    "idle": Row(idle.idle, ENGINES),
    "sleepers": Row(idle.sleepers),
    "postgres": Row(steps.on_postgres, ("Restate",)),
}
