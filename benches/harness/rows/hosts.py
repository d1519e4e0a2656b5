"""Commands on many hosts over real ssh, beside Ansible and pyinfra."""

import getpass
import json
import os
import socket
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ..bench import Bench, Line, Sample, Trial, require
from ..install import FOLDER
from ..processes import Finished, Process, free_ports, output_of, timed, until
from ..rollbook import Foreground, listed

COMMANDS = 3

Contestant = Callable[[Path, list[str], list[str]], Finished]


@contextmanager
def sshd(place: Path) -> Iterator[None]:
    """One server for every loopback address, which is all that this network has. Clients reach it by `ssh_config`."""
    [port] = free_ports(1)
    for key in ("host_key", "user_key"):
        output_of(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", place / key])
    (place / "known_hosts").write_text(f"bench {(place / 'host_key.pub').read_text()}")
    (place / "sshd_config").write_text(
        f"Port {port}\nAddressFamily inet\nHostKey {place}/host_key\nAuthorizedKeysFile {place}/user_key.pub\n"
        f"PidFile none\nStrictModes no\nAuthenticationMethods publickey\nMaxStartups 200\nSetEnv HOME={place}\n"
    )
    # Every client uses the same key exchange, since ssh's default is slower than any that pyinfra's client has.
    (place / "ssh_config").write_text(
        f"Host *\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {place}/user_key\nIdentityAgent none\n"
        f"HostKeyAlias bench\nUserKnownHostsFile {place}/known_hosts\nKexAlgorithms curve25519-sha256@libssh.org\n"
    )
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    server = Process(["/usr/sbin/sshd", "-D", "-e", "-f", place / "sshd_config"], place / "sshd.log")
    try:
        until("sshd", lambda: listens(port), server)
        yield
    finally:
        server.end()


def listens(port: int) -> bool:
    with socket.create_connection(("127.0.0.1", port)):
        return True


def trial(contestant: Contestant, count: int, place: Path) -> Sample:
    """Each command writes its number and its host's address in a ledger, which must have each once and in order."""
    hosts = [f"127.0.1.{number + 1}" for number in range(count)]
    commands = [f"echo {number} $SSH_CONNECTION >>{place}/ledger" for number in range(COMMANDS)]
    (place / "hosts").write_text("".join(f"{host}\n" for host in hosts))
    with sshd(place):
        finished = contestant(place, hosts, commands)
    done: dict[str, list[int]] = defaultdict(list)
    for words in map(str.split, (place / "ledger").read_text().splitlines()):
        done[words[3]].append(int(words[0]))
    require(done == {host: list(range(COMMANDS)) for host in hosts}, "the ledger lacks or repeats a command")
    return {"seconds": finished.seconds}


def rollbook(bench: Bench, place: Path, hosts: list[str], commands: list[str]) -> Finished:
    head = "kind: rolling-update\nmembers: {file: hosts}\nssh: {config: ssh_config}\nbudget: {max_unavailable: 100%}\n"
    steps = listed(f"ssh: {json.dumps(command)}" for command in commands)
    return Foreground([bench.program], place, f"{head}on_failure: fail\neach:\n{steps}").run()


def ansible(module: str, place: Path, hosts: list[str], commands: list[str]) -> Finished:
    play = {"hosts": "all", "gather_facts": False, "tasks": [{module: command} for command in commands]}
    (place / "play.json").write_text(json.dumps([play]))
    # The path of a control socket must be short.
    with tempfile.TemporaryDirectory() as sockets:
        (place / "ansible.cfg").write_text(
            f"[defaults]\nforks = {len(hosts)}\ninterpreter_python = /usr/bin/python3\n"
            f"[ssh_connection]\npipelining = true\ncontrol_path_dir = {sockets}\n"
            f"ssh_args = -F {place}/ssh_config -o ControlMaster=auto -o ControlPersist=60s\n"
        )
        env = {"ANSIBLE_HOME": str(place), "ANSIBLE_CONFIG": str(place / "ansible.cfg"), "LC_ALL": "C.UTF-8"}
        try:
            return timed([FOLDER / "Ansible/venv/bin/ansible-playbook", "-i", "hosts", "play.json"], place / "log", env)
        finally:
            for master in Path(sockets).iterdir():
                output_of(["ssh", "-F", "none", "-S", master, "-O", "exit", "host"])


def pyinfra(place: Path, hosts: list[str], commands: list[str]) -> Finished:
    data = {"ssh_config_file": str(place / "ssh_config"), "ssh_known_hosts_file": str(place / "accepted_hosts")}
    (place / "accepted_hosts").touch()
    (place / "inventory.py").write_text(f"hosts = ({hosts!r}, {data | {'ssh_allow_agent': False}!r})\n")
    operations = "".join(f"server.shell(commands=[{command!r}])\n" for command in commands)
    (place / "deploy.py").write_text(f"from pyinfra.operations import server\n{operations}")
    program = FOLDER / "pyinfra/venv/bin/pyinfra"
    command: list[str | Path] = [program, "-y", "--parallel", str(len(hosts)), "inventory.py", "deploy.py"]
    return timed(command, place / "log", {"HOME": str(place)})


def over_ssh(bench: Bench) -> list[Line]:
    count = bench.scaled(50)
    contestants: dict[str, Contestant] = {"rollbook": partial(rollbook, bench)}
    if "Ansible" in bench.peers:
        contestants |= {"Ansible": partial(ansible, "shell"), "Ansible with `raw`": partial(ansible, "raw")}
    if "pyinfra" in bench.peers:
        contestants["pyinfra"] = pyinfra
    medians = bench.compare("ssh", {name: Trial(partial(trial, it, count)) for name, it in contestants.items()})
    theirs = {name: median["seconds"] for name, median in medians.items()}
    ours = theirs.pop("rollbook")
    is_judged = "Ansible" in theirs and "pyinfra" in theirs
    return [
        Line(
            f"{count} hosts over ssh, {COMMANDS} commands each, all at once",
            f"{ours:.2f} s" + (f" ({theirs['Ansible'] / ours:.1f}×)" if "Ansible" in theirs else ""),
            "; ".join(f"{name} {seconds:.2f} s" for name, seconds in theirs.items()),
            "≥ 5× Ansible, and ahead of pyinfra",
            theirs["Ansible"] >= 5 * ours and theirs["pyinfra"] > ours if is_judged else None,
        )
    ]
