"""What Auto Scaling does by itself, which moto leaves out. These mends replace parts of moto."""

from collections import Counter
from math import ceil
from typing import Any

from moto.autoscaling.models import AutoScalingBackend, FakeAutoScalingGroup
from moto.ec2.models.launch_templates import LaunchTemplateVersion
from moto.ec2.utils import filter_dict_attribute_mapping, parse_user_data
from moto.iam.models import iam_backends

# Why no launch succeeds, by account.
LAUNCH_ERRORS: dict[str, str] = {}

moto_launch = FakeAutoScalingGroup.replace_autoscaling_group_instances
moto_update = FakeAutoScalingGroup.update
moto_resume = AutoScalingBackend.resume_processes


def install() -> None:
    # moto fails an assertion when a scaling group launches any but a template's first version.
    setattr(LaunchTemplateVersion, "user_data", property(user_data))
    setattr(FakeAutoScalingGroup, "replace_autoscaling_group_instances", launch)
    setattr(FakeAutoScalingGroup, "update", update)
    setattr(AutoScalingBackend, "resume_processes", resume)
    filter_dict_attribute_mapping["iam-instance-profile.arn"] = "iam_instance_profile.Arn"


def user_data(version: Any) -> object:
    given = version.data.get("UserData")
    return given and parse_user_data(str(given))


def is_suspended(group: Any, process: str) -> bool:
    return any(suspended["ProcessName"] == process for suspended in group.suspended_processes)


def crowding(group: Any) -> Counter[str]:
    """How many instances each of the group's subnets has."""
    counts = Counter(dict.fromkeys((group.vpc_zone_identifier or "").split(","), 0))
    counts.update(it.instance.subnet_id for it in group.instance_states if it.instance.subnet_id in counts)
    return counts


def launch(group: Any, count: int, tags: dict[str, str]) -> None:
    """Each instance goes to the emptiest subnet, and gets the template's instance profile."""
    if is_suspended(group, "Launch") or LAUNCH_ERRORS.get(group.account_id):
        return
    subnets = group.vpc_zone_identifier
    for _ in range(count):
        group.vpc_zone_identifier = crowding(group).most_common()[-1][0] or None
        moto_launch(group, 1, tags)
        group.vpc_zone_identifier = subnets
        if template := group.ec2_launch_template:
            named = template.get_version(group.launch_template_version).data.get("IamInstanceProfile", {})
            profiles = iam_backends[group.account_id]["aws"].instance_profiles
            for profile in [it for it in profiles.values() if it.name == named.get("Name")]:
                group.instance_states[-1].instance.iam_instance_profile = {"Arn": profile.arn, "Id": profile.id}


def on_demand(group: Any) -> int:
    distribution = (group.mixed_instances_policy or {}).get("InstancesDistribution", {})
    share = int(distribution.get("OnDemandPercentageAboveBaseCapacity", 100))
    return ceil(len(group.instance_states) * share / 100)


def update(group: Any, **given: Any) -> None:
    """New sizes bound the desired capacity. A new share of spot instances, or new subnets, cost instances."""
    kept = group.mixed_instances_policy
    if kept and not any(given[it] for it in ("launch_template", "launch_config_name", "mixed_instances_policy")):
        # moto forgets a policy that an update leaves out. It stores the template's id and name, and takes only one.
        kept["LaunchTemplate"]["LaunchTemplateSpecification"].pop("LaunchTemplateId", None)
        given["mixed_instances_policy"] = kept
    least, most = (getattr(group, it) if given[it] is None else given[it] for it in ("min_size", "max_size"))
    if given["desired_capacity"] is None:
        given["desired_capacity"] = min(max(group.desired_capacity, least), most)
    policy = group.mixed_instances_policy
    moto_update(group, **given)
    new_policy, group.mixed_instances_policy = group.mixed_instances_policy, policy
    before = on_demand(group)
    group.mixed_instances_policy = new_policy
    replace(group, group.instance_states[: abs(on_demand(group) - before)])
    rebalance(group)


def resume(backend: Any, name: str, processes: list[str]) -> None:
    moto_resume(backend, name, processes)
    group = backend.autoscaling_groups[name]
    group.set_desired_capacity(group.desired_capacity)
    rebalance(group)


def rebalance(group: Any) -> None:
    if not group.vpc_zone_identifier or is_suspended(group, "Launch") or LAUNCH_ERRORS.get(group.account_id):
        return
    replace(group, [it for it in group.instance_states if it.instance.subnet_id not in crowding(group)])
    while not is_suspended(group, "AZRebalance"):
        counts = crowding(group).most_common()
        if counts[0][1] - counts[-1][1] <= 1:
            return
        replace(group, [it for it in group.instance_states if it.instance.subnet_id == counts[0][0]][:1])


def replace(group: Any, states: list[Any]) -> None:
    for state in states:
        group.autoscaling_backend.terminate_instance(state.instance.id, False)
