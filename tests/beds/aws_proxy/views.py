"""How reads see the world: in pages, and behind the writes.

Lag is counted in requests and not in seconds, so that a slow machine sees as much of it as a fast one.
"""

import json
from collections import Counter
from collections.abc import Callable
from uuid import uuid4

from .wire import JSON_SERVICES, Reply, Request, element, error, lists, of_tree, result

Send = Callable[[Request], Reply]

# The parameters for the size of a page and for its token, and the element that gives the next token.
PAGING = {
    "ec2": ("MaxResults", "NextToken", "nextToken"),
    "autoscaling": ("MaxRecords", "NextToken", "NextToken"),
    "elasticloadbalancing": ("PageSize", "Marker", "NextMarker"),
    "iam": ("MaxItems", "Marker", "Marker"),
}

# The listings that AWS gives in one piece.
WHOLE = ("DescribeTargetHealth", "DescribeLifecycleHooks", "DescribeKeyPairs")

# Where the name of a new thing is: in a parameter of the write, or in an element of its reply.
BIRTHS = {
    "ec2:RunInstances": ["instanceId"],
    "ec2:CreateLaunchTemplate": ["launchTemplateId", "launchTemplateName"],
    "autoscaling:CreateAutoScalingGroup": ["AutoScalingGroupName"],
    "iam:CreateRole": ["RoleName"],
    "iam:CreateInstanceProfile": ["InstanceProfileName"],
}

# The parameters that name a new thing, with the status and the code by which AWS denies knowing it.
UNHEARD_OF = {
    "instanceId": (r"InstanceId\.\d+", 400, "InvalidInstanceID.NotFound"),
    "launchTemplateId": (r"LaunchTemplateId(\.\d+)?", 400, "InvalidLaunchTemplateId.NotFound"),
    "launchTemplateName": (r"LaunchTemplateName(\.\d+)?", 400, "InvalidLaunchTemplateName.NotFoundException"),
    "RoleName": ("RoleName", 404, "NoSuchEntity"),
    "InstanceProfileName": ("InstanceProfileName", 404, "NoSuchEntity"),
}


class Pages:
    def __init__(self) -> None:
        self.size: int | None = None
        self.rests: dict[str, Reply] = {}

    def send(self, request: Request, onward: Send) -> Reply:
        is_listing = request.operation.startswith(("Describe", "List")) and request.operation not in WHOLE
        if not is_listing or request.service not in PAGING:
            return onward(request)
        size_name, token_name, next_name = PAGING[request.service]
        if token_name in request.input:
            unknown = error(request, 400, "InvalidNextToken", "The token is not valid.")
            whole = self.rests.get(request.input[token_name], unknown)
        else:
            whole = onward(request.without(size_name))
        size = self.size or int(request.input.get(size_name, 0))
        if not whole.is_ok or not size:
            return whole
        page, rest = whole.tree(), whole.tree()
        items, later = next(lists(page), None), next(lists(rest), None)
        if items is None or later is None or items not in result(page) or len(items) <= size:
            return whole
        del items[size:], later[:size]
        token = f"{uuid4()}+/="
        self.rests[token] = of_tree(rest)
        added = {next_name: token, **({"IsTruncated": "true"} if request.service == "iam" else {})}
        result(page)[:] = [child for child in result(page) if child.tag not in added]
        result(page).extend(element(name, text) for name, text in added.items())
        return of_tree(page)


class Lag:
    def __init__(self) -> None:
        self.requests = 0
        # How many more requests miss a new thing, by its service, its field and its name.
        self.unseen: Counter[tuple[str, str, str]] = Counter()
        # The last reply to each read, and how often it has been given since it was outdated.
        self.replies: dict[str, tuple[Reply, int]] = {}

    def send(self, request: Request, onward: Send) -> Reply:
        if not self.requests or request.service in ("sts", *JSON_SERVICES):
            return onward(request)
        # Of the writes, only EC2's miss what their own service has just made.
        if (request.service == "ec2" or not request.is_write) and (unheard := self.unheard_of(request)):
            return unheard
        reply = onward(request)
        if request.is_write:
            self.note_births(request, reply)
            return reply
        reply = self.hide_births(request, reply)
        key = json.dumps([request.account, request.region, request.action, request.input])
        last, times = self.replies.get(key, (reply, 0))
        is_stale = times < self.requests and content(last) != content(reply)
        self.replies[key] = (last, times + 1) if is_stale else (reply, 0)
        return self.replies[key][0]

    def note_births(self, request: Request, reply: Reply) -> None:
        for field in BIRTHS.get(request.action, []) if reply.is_ok else []:
            name = str(request.input.get(field) or reply.tree().findtext(f".//{field}"))
            self.unseen.setdefault((request.service, field, name), self.requests)

    def unheard_of(self, request: Request) -> Reply | None:
        for service, field, name in +self.unseen:
            pattern, status, code = UNHEARD_OF.get(field, ("", 0, ""))
            if service == request.service and name in request.values(pattern):
                if not request.operation.startswith("CreateLaunchTemplate"):
                    self.unseen[service, field, name] -= 1
                    return error(request, status, code, f"{name} does not exist")
        return None

    def hide_births(self, request: Request, reply: Reply) -> Reply:
        if not reply.is_ok:
            return reply
        root = reply.tree()
        for service, field, name in +self.unseen:
            for items in lists(root) if service == request.service else []:
                for item in [item for item in items if item.findtext(field) == name]:
                    items.remove(item)
                    self.unseen[service, field, name] -= 1
        return of_tree(root)


def content(reply: Reply) -> list[tuple[str, str | None]]:
    return [(part.tag, part.text) for part in reply.tree().iter() if part.tag.lower() != "requestid"]
