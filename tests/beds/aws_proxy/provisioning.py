"""The calls of provisioning that moto lacks, and the time that AWS takes over some others."""

import json
from collections import Counter
from urllib.parse import unquote

from .views import Send
from .wire import Object, Reply, Request, element, error, of_tree

# How many looks see a slow thing still under way.
LOOKS = 2


def mend_user_data() -> None:
    """moto fails an assertion when a scaling group launches any but a template's first version."""
    from moto.ec2.models.launch_templates import LaunchTemplateVersion
    from moto.ec2.utils import parse_user_data

    def user_data(version: LaunchTemplateVersion) -> object:
        given = version.data.get("UserData")
        return given and parse_user_data(str(given))

    setattr(LaunchTemplateVersion, "user_data", property(user_data))


def done(request: Request) -> Reply:
    return of_tree(element(f"{request.operation}Response", {}))


def of_json(body: Object) -> Reply:
    return Reply(200, json.dumps(body).encode())


class Provisioning:
    """With the setting `slow`, a new profile is refused at first, and a scaling group goes in its own time."""

    def __init__(self, onward: Send, settings: Object) -> None:
        self.onward, self.settings = onward, settings
        self.deleted_versions: set[tuple[str, str]] = set()
        self.refusals: Counter[str] = Counter()
        # The deletion of each scaling group that is going, and how often it has been seen since.
        self.deletions: dict[str, tuple[Request, int]] = {}
        # The fields of each node group that moto cannot change, by its name.
        self.node_groups: dict[str, Object] = {}
        self.update: Object = {}

    def send(self, request: Request) -> Reply:
        mends: dict[str, Send] = {
            "ec2:DeleteLaunchTemplateVersions": self.delete_versions,
            "ec2:DescribeLaunchTemplateVersions": self.describe_versions,
            "iam:RemoveRoleFromInstanceProfile": self.remove_role,
            "autoscaling:DisableMetricsCollection": self.disable_metrics,
            "autoscaling:CreateAutoScalingGroup": self.create_group,
            "autoscaling:DeleteAutoScalingGroup": self.delete_group,
            "autoscaling:DescribeAutoScalingGroups": self.describe_groups,
            "eks:DescribeNodegroup": self.describe_node_group,
            "eks:UpdateNodegroupVersion": self.update_version,
            "eks:DescribeUpdate": self.describe_update,
            "eks:TagResource": self.retag,
            "eks:UntagResource": self.retag,
        }
        return mends.get(request.action, self.onward)(request)

    def delete_versions(self, request: Request) -> Reply:
        numbers = request.values(r"LaunchTemplateVersion\.\d+")
        self.deleted_versions.update((request.input["LaunchTemplateId"], number) for number in numbers)
        return done(request)

    def describe_versions(self, request: Request) -> Reply:
        reply = self.onward(request)
        if not reply.is_ok:
            return reply
        root = reply.tree()
        for items in root.findall("launchTemplateVersionSet"):
            items[:] = [
                item
                for item in items
                if (item.findtext("launchTemplateId"), item.findtext("versionNumber"))
                not in self.deleted_versions
            ]
        return of_tree(root)

    def remove_role(self, request: Request) -> Reply:
        named = {"InstanceProfileName": request.input["InstanceProfileName"]}
        profile = self.onward(request.other("GetInstanceProfile", named))
        if profile.tree().findtext(".//RoleName") != request.input["RoleName"]:
            return error(request, 404, "NoSuchEntity", "The role is not in the instance profile.")
        return self.onward(request)

    def disable_metrics(self, request: Request) -> Reply:
        name = request.input["AutoScalingGroupName"]
        group = self.onward(request.other("DescribeAutoScalingGroups", {"AutoScalingGroupNames.member.1": name}))
        gone = request.values(r"Metrics\.member\.\d+")
        kept = [metric.text for metric in group.tree().iter("Metric") if metric.text not in gone]
        form = {f"Metrics.member.{number}": metric for number, metric in enumerate(kept, 1)}
        # moto's call replaces the list.
        self.onward(request.other("EnableMetricsCollection", {"AutoScalingGroupName": name, **form}))
        return done(request)

    def create_group(self, request: Request) -> Reply:
        name = request.input["AutoScalingGroupName"]
        self.refusals[name] += 1
        if not self.settings["slow"] or self.refusals[name] > LOOKS:
            return self.onward(request)
        message = "You must use a valid fully-formed launch template. Invalid IAM Instance Profile name"
        return error(request, 400, "ValidationError", message)

    def delete_group(self, request: Request) -> Reply:
        if not self.settings["slow"]:
            return self.onward(request)
        self.deletions.setdefault(request.input["AutoScalingGroupName"], (request, 0))
        return done(request)

    def describe_groups(self, request: Request) -> Reply:
        for name, (deletion, looks) in list(self.deletions.items()):
            self.deletions[name] = (deletion, looks + 1)
            if looks == LOOKS:
                del self.deletions[name]
                self.onward(deletion)
        reply = self.onward(request)
        if not self.deletions:
            return reply
        root = reply.tree()
        for group in root.findall(".//AutoScalingGroups/member"):
            if group.findtext("AutoScalingGroupName") in self.deletions:
                group.append(element("Status", "Delete in progress"))
        return of_tree(root)

    def describe_node_group(self, request: Request) -> Reply:
        reply = self.onward(request)
        if not reply.is_ok:
            return reply
        group = json.loads(reply.body)["nodegroup"]
        changed = self.node_groups.setdefault(group["nodegroupName"], {"tags": group["tags"]})
        return of_json({"nodegroup": {**group, **changed}})

    def update_version(self, request: Request) -> Reply:
        self.update = {"name": request.path.split("/")[-2], "version": request.input["version"], "looks": 0}
        return of_json({"update": {"id": "1", "status": "InProgress"}})

    def describe_update(self, request: Request) -> Reply:
        self.update["looks"] += 1
        if self.update["looks"] <= LOOKS:
            return of_json({"update": {"id": "1", "status": "InProgress"}})
        self.node_groups[self.update["name"]]["version"] = self.update["version"]
        return of_json({"update": {"id": "1", "status": "Successful"}})

    def retag(self, request: Request) -> Reply:
        arn, _, removed = unquote(request.path).partition("?tagKeys=")
        tags = self.node_groups[arn.split("/")[-2]]["tags"]
        tags.update(request.input.get("tags", {}))
        tags.pop(removed, None)
        return of_json({})
