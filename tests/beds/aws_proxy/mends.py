"""Where moto differs from what AWS documents, and rollbook depends on the difference."""

from collections.abc import Callable
from dataclasses import replace
from xml.etree.ElementTree import Element

from .eks import Eks
from .provisioning import Provisioning
from .wire import Moto, Object, Reply, Request, element, error, of_json, of_tree

TOKEN_LENGTH = 64


class Mends:
    """The mends of one account in one region."""

    def __init__(self, moto: Moto, settings: Object) -> None:
        self.moto = moto
        self.settings = settings
        self.provisioning = Provisioning(moto.send, settings)
        self.eks = Eks(moto.send, settings)
        self.tokens: dict[tuple[str, str], tuple[Object, Reply]] = {}
        # The template version that each instance of a scaling group was launched from.
        self.versions: dict[str, str] = {}
        # The passing state of a target and how often it has been reported, by group, id and port.
        self.targets: dict[tuple[str, str, str], tuple[str, int]] = {}

    def send(self, request: Request) -> Reply:
        token = request.input.get("ClientToken") or request.input.get("clientRequestToken")
        if not token:
            return self.carry_out(request)
        if len(token) > TOKEN_LENGTH:
            return error(request, 400, "InvalidParameterValue", "The client token is too long.")
        if (request.action, token) in self.tokens:
            earlier, reply = self.tokens[request.action, token]
            mismatch = error(
                request, 400, "IdempotentParameterMismatch", "The token was used with other parameters."
            )
            if earlier != request.input:
                return mismatch
            return self.launch_again(request, reply) if request.operation == "RunInstances" else reply
        reply = self.carry_out(request)
        if reply.is_ok:
            self.tokens[request.action, token] = (request.input, reply)
        return reply

    def carry_out(self, request: Request) -> Reply:
        mends: dict[str, Callable[[Request], Reply]] = {
            "ec2:DescribeInstances": self.describe_instances,
            "autoscaling:CreateAutoScalingGroup": self.create_group,
            "autoscaling:DeleteAutoScalingGroup": self.delete_group,
            "autoscaling:DescribeAutoScalingGroups": self.with_versions,
            "autoscaling:DescribeAutoScalingInstances": self.with_versions,
            "autoscaling:TerminateInstanceInAutoScalingGroup": self.terminate_in_group,
            "elasticloadbalancing:RegisterTargets": self.register,
            "elasticloadbalancing:DeregisterTargets": self.deregister,
            "elasticloadbalancing:DescribeTargetHealth": self.target_health,
            "ssm:GetParameter": self.parameter,
        }
        onward = self.eks.send if request.service == "eks" else self.provisioning.send
        reply = mends.get(request.action, onward)(request)
        if request.is_write and (
            request.service == "autoscaling" or request.operation == "TerminateInstances"
        ):
            self.note_versions(request)
        return reply

    def launch_again(self, request: Request, first: Reply) -> Reply:
        look = request.other("DescribeInstances", {"InstanceId.1": first.tree().findtext(".//instanceId")})
        if self.moto.send(look).tree().findtext(".//instanceState/name") == "terminated":
            return error(request, 400, "IdempotentInstanceTerminated", "The token's instance is terminated.")
        return first

    def describe_instances(self, request: Request) -> Reply:
        form = dict(request.input)
        for prefix in [key.removesuffix("Name") for key, value in form.items() if value == "client-token"]:
            form[f"{prefix}Name"] = "instance-id"
            for key in [key for key in form if key.startswith(f"{prefix}Value.")]:
                launch = self.tokens.get(("ec2:RunInstances", form[key]))
                form[key] = launch[1].tree().findtext(".//instanceId") if launch else "none"
        return self.moto.send(replace(request, input=form))

    def groups(self, request: Request) -> list[Element]:
        listing = replace(request, service="autoscaling").other("DescribeAutoScalingGroups", {})
        return self.moto.send(listing).tree().findall(".//AutoScalingGroups/member")

    def named_group(self, request: Request) -> Element | None:
        name = request.input["AutoScalingGroupName"]
        return next(
            (group for group in self.groups(request) if group.findtext("AutoScalingGroupName") == name), None
        )

    def create_group(self, request: Request) -> Reply:
        if self.named_group(request) is not None:
            return error(request, 400, "AlreadyExists", "AutoScalingGroup by this name already exists")
        return self.provisioning.send(request)

    def delete_group(self, request: Request) -> Reply:
        group = self.named_group(request)
        if (
            group is not None
            and group.findall("Instances/member")
            and request.input.get("ForceDelete") != "true"
        ):
            message = "You cannot delete an AutoScalingGroup while there are instances still in the group."
            return error(request, 400, "ResourceInUse", message)
        return self.provisioning.send(request)

    def terminate_in_group(self, request: Request) -> Reply:
        wanted = request.input["InstanceId"]
        groups = self.groups(request)
        group = next((it for it in groups if wanted in [found.text for found in it.iter("InstanceId")]), None)
        if group is None:
            message = f"Instance Id not found - No managed instance found for instance ID: {wanted}"
            return error(request, 400, "ValidationError", message)
        is_at_least = group.findtext("DesiredCapacity") == group.findtext("MinSize")
        if is_at_least and request.input["ShouldDecrementDesiredCapacity"] == "true":
            message = "Terminating instance without replacement will violate group's min size constraint."
            return error(request, 400, "ValidationError", message)
        return self.moto.send(request)

    def note_versions(self, request: Request) -> None:
        for group in self.groups(request):
            new = [found.text or "" for found in group.iter("InstanceId") if found.text not in self.versions]
            template = next(
                iter(group.findall("LaunchTemplate") + group.findall(".//LaunchTemplateSpecification")), None
            )
            if not new or template is None:
                continue
            version = template.findtext("Version") or "$Default"
            listing = replace(request, service="ec2").other("DescribeLaunchTemplates", {})
            for item in self.moto.send(listing).tree().findall("launchTemplates/item"):
                if any(
                    item.findtext(f"launchTemplate{key}") == template.findtext(f"LaunchTemplate{key}")
                    for key in ("Id", "Name")
                ):
                    aliases = {
                        f"${alias}": item.findtext(f"{alias.lower()}VersionNumber", "")
                        for alias in ("Latest", "Default")
                    }
                    self.versions.update(dict.fromkeys(new, aliases.get(version, version)))

    def with_versions(self, request: Request) -> Reply:
        reply = self.provisioning.send(request)
        if not reply.is_ok:
            return reply
        root = reply.tree()
        for instance in root.findall(".//member[InstanceId]"):
            for version in instance.findall("LaunchTemplate/Version"):
                version.text = self.versions.get(instance.findtext("InstanceId", ""), version.text)
        return of_tree(root)

    def registered(self, request: Request) -> set[tuple[str, str, str]]:
        group = request.input["TargetGroupArn"]
        health = self.moto.send(
            request.other(
                "DescribeTargetHealth", {"TargetGroupArn": group, "Version": request.input["Version"]}
            )
        ).tree()
        return {
            (group, target.findtext("Id", ""), target.findtext("Port", ""))
            for target in health.iter("Target")
        }

    def register(self, request: Request) -> Reply:
        before = self.registered(request)
        reply = self.moto.send(request)
        self.targets.update(dict.fromkeys(self.registered(request) - before, ("initial", 0)))
        return reply

    def deregister(self, request: Request) -> Reply:
        before = self.registered(request)
        reply = self.moto.send(request)
        self.targets.update(dict.fromkeys(before - self.registered(request), ("draining", 0)))
        if b"InvalidTarget<" in reply.body:
            return of_tree(element("DeregisterTargetsResponse", {"DeregisterTargetsResult": {}}))
        return reply

    def target_health(self, request: Request) -> Reply:
        reply = self.moto.send(request)
        if not reply.is_ok:
            return reply
        root = reply.tree()
        items = next(root.iter("TargetHealthDescriptions"))
        asked = request.values(r"Targets\.member\.\d+\.Id")
        for (group, target, port), (state, reports) in list(self.targets.items()):
            if group != request.input["TargetGroupArn"] or (asked and target not in asked):
                continue
            if reports >= self.settings["target_reports"]:
                del self.targets[group, target, port]
                continue
            self.targets[group, target, port] = (state, reports + 1)
            items[:] = [item for item in items if item.findtext("Target/Id") != target]
            items.append(
                element("member", {"Target": {"Id": target, "Port": port}, "TargetHealth": {"State": state}})
            )
        return of_tree(root)

    def parameter(self, request: Request) -> Reply:
        name = request.input["Name"]
        if not name.startswith("/aws/"):
            return self.moto.send(request)
        if name not in self.settings["parameters"]:
            return error(request, 400, "ParameterNotFound", "")
        found = {"Name": name, "Type": "String", "Value": self.settings["parameters"][name], "Version": 1}
        return of_json({"Parameter": found})
