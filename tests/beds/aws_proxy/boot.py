"""What becomes of an instance's user data: whether its image understands it, and the real kubelet takes its flags."""

import base64
import email
import shlex
import subprocess
import tomllib
from functools import cache
from importlib import import_module
from typing import Any

from moto.ec2.models import ec2_backends
from moto.iam.models import iam_backends

from .eks import Eks
from .wire import Object

NO_CONFIG = "/nonexistent/kubelet.json"


def bootstrap_script(text: str) -> list[str] | None:
    calls = [shlex.split(line) for line in text.splitlines() if line.startswith("/etc/eks/bootstrap.sh ")]
    return calls[0][calls[0].index("--kubelet-extra-args") + 1].split() if calls else None


def node_config(text: str) -> list[str] | None:
    parts = [it for it in email.message_from_string(text).walk() if it.get_content_type() == "application/node.eks.aws"]
    specs = [import_module("yaml").safe_load(part.get_payload())["spec"] for part in parts]
    flags = [flag for spec in specs for flag in spec.get("kubelet", {}).get("flags", [])]
    return flags if any("cluster" in spec for spec in specs) else None


def bottlerocket_settings(text: str) -> list[str] | None:
    try:
        settings = tomllib.loads(text)["settings"]["kubernetes"]
    except (tomllib.TOMLDecodeError, KeyError):
        return None
    labels = [f"{key}={value}" for key, value in settings.get("node-labels", {}).items()]
    taints = [f"{key}={value}" for key, values in settings.get("node-taints", {}).items() for value in values]
    return [f"--node-labels={','.join(labels)}", *(f"--register-with-taints={taint}" for taint in taints)]


# What reads the kubelet's flags from user data, by a word in the image's name. The last is for any other image.
READERS = {"al2023": node_config, "bottlerocket": bottlerocket_settings, "": bootstrap_script}


@cache
def kubelet_complaint(*flags: str) -> str | None:
    """The kubelet checks its flags first, and then stops at the missing file, having changed nothing."""
    said = subprocess.run(["kubelet", *flags, f"--config={NO_CONFIG}"], capture_output=True, text=True)
    return None if "failed to load kubelet config file" in said.stderr else said.stderr[-500:]


def complaint(user_data: str) -> str | None:
    """What the kubelet has against user data in base64, whichever Linux it is written for."""
    text = base64.b64decode(user_data).decode()
    flags = next((flags for read in READERS.values() if (flags := read(text)) is not None), None)
    if flags is None:
        return None if text.startswith("<powershell>") else "the user data starts no kubelet"
    return kubelet_complaint(*flags)


def fault(ec2: Any, instance: Any) -> str | None:
    name = ec2.amis[instance.image_id].name
    read = next(read for word, read in READERS.items() if word in name)
    flags = read(base64.b64decode(str(instance.user_data or "")).decode())
    return f"{name} does not understand the user data" if flags is None else kubelet_complaint(*flags)


def outcomes(account: str, region: str, eks: Eks) -> list[Object]:
    """For each running instance, the fault for which no kubelet runs on it, and what could admit its role."""
    ec2, profiles = ec2_backends[account][region], iam_backends[account]["aws"].instance_profiles.values()
    roles = {profile.arn: role.arn for profile in profiles for role in profile.roles}
    found = []
    for instance in [it for it in ec2.all_instances() if it.state == "running"]:
        role = roles.get((instance.iam_instance_profile or {}).get("Arn"))
        admission = {"has_access_entry": role in eks.entries, "reads_aws_auth": eks.authentication_mode() != "API"}
        found.append({"id": instance.id, "role": role, "fault": fault(ec2, instance), **admission})
    return found
