"""Builds our programs, and installs the peers under target/."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from .bench import HOME, ROOT, say
from .processes import Command

FOLDER = HOME / "peers"
SOURCES = ROOT / "benches" / "peers"

PEERS = {
    "Restate": {
        "conda": ["nodejs=22.22.3"],
        "npm": ["@restatedev/restate-server@1.8.1", "@restatedev/restate-sdk@1.17.2"],
    },
    "Ansible": {"pip": ["ansible-core==2.19.15"]},
    "pyinfra": {"pip": ["pyinfra==3.10.0"]},
    "DBOS": {"pip": ["dbos==3.9.0"]},
    "Temporal": {"conda": ["temporalio-cli=1.7.0"], "pip": ["temporalio==1.38.0"]},
}


def call(command: Command, **env: str) -> None:
    subprocess.run(command, cwd=ROOT, env=os.environ | env, stdout=sys.stderr, check=True)


def traffic(program: Path) -> None:
    sources = ROOT / "benches" / "traffic"
    if not program.exists() or any(it.stat().st_mtime > program.stat().st_mtime for it in sources.iterdir()):
        call(["rustc", "-O", "--edition", "2024", "--crate-name", "traffic", "-o", program, sources / "main.rs"])


def rollbook(clean: bool) -> tuple[Path, float]:
    """The release binary, and the seconds that it took to build without the downloads."""
    target = HOME / "clean-build" if clean else ROOT / "target"
    if clean:
        shutil.rmtree(target, ignore_errors=True)
    call(["cargo", "fetch", "--locked"])
    began = time.monotonic()
    # A compiler cache would make the build anything but clean.
    call(["cargo", "build", "--release", "--locked", "--target-dir", target], RUSTC_WRAPPER="")
    return target / "release" / "rollbook", time.monotonic() - began


def peers(names: list[str]) -> list[str]:
    """Those that are installed now. The table has no verdict where one that it needs is missing."""
    installed = []
    for name in names:
        try:
            peer(FOLDER / name, PEERS[name])
            installed.append(name)
        except (OSError, subprocess.CalledProcessError) as error:
            say(f"{name} is left out, since it could not be installed: {error}")
    return installed


def peer(home: Path, packages: dict[str, list[str]]) -> None:
    receipt = home / "installed.json"
    # A virtual environment does not survive a move.
    wanted = json.dumps([str(home), packages])
    if receipt.exists() and receipt.read_text() == wanted:
        return
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    if "conda" in packages:
        call(["micromamba", "create", "-qy", "-p", home / "conda", "-c", "conda-forge", *packages["conda"]])
    if "npm" in packages:
        npm: Command = ["npm", "install", "--prefix", home, "--ignore-scripts", "--no-audit", "--no-fund"]
        call([*npm, *packages["npm"]], PATH=f"{home}/conda/bin:{os.environ['PATH']}")
    if "pip" in packages:
        call([sys.executable, "-m", "venv", home / "venv"])
        call([home / "venv/bin/pip", "install", "--quiet", "--disable-pip-version-check", *packages["pip"]])
    receipt.write_text(wanted)


def versions(names: list[str]) -> list[str]:
    return [package for name in names for packages in PEERS[name].values() for package in packages]
