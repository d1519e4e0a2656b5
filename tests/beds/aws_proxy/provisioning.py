"""The calls of provisioning that moto lacks, and the time that AWS takes over some others."""

from collections import Counter

from .scaling import LAUNCH_ERRORS
from .views import Send
from .wire import Object, Reply, Request, element, error, of_tree

# How many looks see a slow thing still under way.
LOOKS = 2


def done(request: Request) -> Reply:
    return of_tree(element(f"{request.operation}Response", {}))


class Provisioning:
    """With the setting `slow`, a new profile is refused at first, and a scaling group goes in its own time."""

    def __init__(self, onward: Send, settings: Object) -> None:
        self.onward, self.settings = onward, settings
        self.deleted_versions: set[tuple[str, str]] = set()
        self.refusals: Counter[str] = Counter()
        # The deletion of each scaling group that is going, and how often it has been seen since.
        self.deletions: dict[str, tuple[Request, int]] = {}

    def send(self, request: Request) -> Reply:
        is_going = request.input.get("AutoScalingGroupName") in self.deletions
        if is_going and request.operation in ("SuspendProcesses", "UpdateAutoScalingGroup"):
            return error(request, 400, "ValidationError", "The AutoScaling group is pending delete.")
        mends: dict[str, Send] = {
            "ec2:DeleteLaunchTemplateVersions": self.delete_versions,
            "ec2:DescribeLaunchTemplateVersions": self.describe_versions,
            "iam:RemoveRoleFromInstanceProfile": self.remove_role,
            "autoscaling:DisableMetricsCollection": self.disable_metrics,
            "autoscaling:CreateAutoScalingGroup": self.create_group,
            "autoscaling:DeleteAutoScalingGroup": self.delete_group,
            "autoscaling:DescribeAutoScalingGroups": self.describe_groups,
            "autoscaling:DescribeScalingActivities": self.describe_activities,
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

    def describe_activities(self, request: Request) -> Reply:
        cause = LAUNCH_ERRORS.get(request.account)
        failure = {"Description": "Launching a new EC2 instance.", "StatusCode": "Failed", "StatusMessage": cause}
        result = {"DescribeScalingActivitiesResult": {"Activities": {"member": failure} if cause else {}}}
        return of_tree(element("DescribeScalingActivitiesResponse", result))
