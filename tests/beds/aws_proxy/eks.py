"""What moto lacks of EKS: access entries, tags on anything but a cluster, and a node group's upgrade."""

import json
from dataclasses import replace
from urllib.parse import parse_qs, unquote

from .views import Send
from .wire import Object, Reply, Request, error, of_json

# How many looks see an upgrade still under way.
LOOKS = 2


class Eks:
    def __init__(self, onward: Send, settings: Object) -> None:
        self.onward, self.settings = onward, settings
        # The fields that moto cannot change, by the ARN of their node group or Fargate profile.
        self.changed: dict[str, Object] = {}
        # By the ARN of their role.
        self.entries: dict[str, Object] = {}
        self.update: Object = {}

    def send(self, request: Request) -> Reply:
        if "AccessEntr" in request.operation and not self.authentication_mode().startswith("API"):
            message = "The cluster's authentication mode must be set to one of [API, API_AND_CONFIG_MAP]."
            return error(request, 400, "InvalidRequestException", message)
        mends: dict[str, Send] = {
            "DescribeCluster": self.describe_cluster,
            "DescribeNodegroup": self.describe,
            "DescribeFargateProfile": self.describe,
            "ListFargateProfiles": self.list_profiles,
            "UpdateNodegroupVersion": self.update_version,
            "DescribeUpdate": self.describe_update,
            "TagResource": self.retag,
            "UntagResource": self.retag,
            "ListAccessEntries": lambda _: of_json({"accessEntries": list(self.entries)}),
            "CreateAccessEntry": self.create_entry,
            "DescribeAccessEntry": self.find_entry,
            "DeleteAccessEntry": self.find_entry,
        }
        return mends.get(request.operation, self.onward)(request)

    def authentication_mode(self) -> str:
        return str(self.settings["cluster"].get("accessConfig", {}).get("authenticationMode", "CONFIG_MAP"))

    def describe_cluster(self, request: Request) -> Reply:
        reply = self.onward(request)
        if not reply.is_ok:
            return reply
        access = {"accessConfig": {"authenticationMode": self.authentication_mode()}}
        return of_json({"cluster": {**json.loads(reply.body)["cluster"], **self.settings["cluster"], **access}})

    def describe(self, request: Request) -> Reply:
        reply = self.onward(request)
        if not reply.is_ok:
            return reply
        [(kind, found)] = json.loads(reply.body).items()
        changed = self.changed.setdefault(found[f"{kind}Arn"], {"tags": found.get("tags") or {}})
        return of_json({kind: {**found, **changed}})

    def list_profiles(self, request: Request) -> Reply:
        path = request.path.partition("/fargate-profiles")[0]
        cluster = self.onward(replace(request, operation="DescribeCluster", path=path))
        return self.onward(request) if cluster.is_ok else cluster

    def read(self, request: Request, operation: str, path: str) -> Object:
        reply = self.send(Request(request.account, request.region, "eks", operation, "GET", path, {}))
        return dict(next(iter(json.loads(reply.body).values())))

    def update_version(self, request: Request) -> Reply:
        """Without a version, the node group goes to the cluster's."""
        path = request.path.removesuffix("/update-version")
        cluster = self.read(request, "DescribeCluster", path.partition("/node-groups/")[0])
        fields = {key: request.input[key] for key in ("version", "releaseVersion") if key in request.input}
        arn = self.read(request, "DescribeNodegroup", path)["nodegroupArn"]
        self.update = {"arn": arn, "fields": {"version": cluster["version"], **fields}, "looks": 0}
        return of_json({"update": {"id": "1", "status": "InProgress"}})

    def describe_update(self, request: Request) -> Reply:
        self.update["looks"] += 1
        if self.update["looks"] <= LOOKS:
            return of_json({"update": {"id": "1", "status": "InProgress"}})
        self.changed[self.update["arn"]].update(self.update["fields"])
        return of_json({"update": {"id": "1", "status": "Successful"}})

    def retag(self, request: Request) -> Reply:
        path, _, query = request.path.partition("?")
        entries = {entry["accessEntryArn"]: entry for entry in self.entries.values()}
        tags = {**self.changed, **entries}[unquote(path.removeprefix("/tags/"))]["tags"]
        tags.update(request.input.get("tags", {}))
        for key in parse_qs(query).get("tagKeys", []):
            tags.pop(key, None)
        return of_json({})

    def create_entry(self, request: Request) -> Reply:
        role = request.input["principalArn"]
        named = {"RoleName": role.rpartition("/")[2]}
        found = self.onward(Request(request.account, request.region, "iam", "GetRole", "POST", "/", named))
        if not found.is_ok or found.tree().findtext(".//Arn") != role:
            message = "The specified principalArn is invalid: invalid principal."
            return error(request, 400, "InvalidParameterException", message)
        if role in self.entries:
            message = "The specified access entry resource is already in use on this cluster."
            return error(request, 409, "ResourceInUseException", message)
        arn = f"arn:aws:eks:{request.region}:{request.account}:access-entry/cluster/role/{named['RoleName']}/1"
        self.entries[role] = {"accessEntryArn": arn, "type": "STANDARD", "tags": {}, **request.input}
        return of_json({"accessEntry": self.entries[role]})

    def find_entry(self, request: Request) -> Reply:
        role = unquote(request.path.rpartition("/")[2])
        if role not in self.entries:
            return error(request, 404, "ResourceNotFoundException", "The principalArn could not be found.")
        entry = self.entries.pop(role) if request.is_write else self.entries[role]
        return of_json({"accessEntry": entry})
