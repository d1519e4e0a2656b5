"""The log of calls, and the rules that break some of them."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from threading import Event

from .wire import JSON_SERVICES, Object, Reply, Request, error


@dataclass
class Rule:
    effect: str
    # A pattern of IAM actions, or `write` for any write.
    calls: str
    skip: int
    times: int
    code: str = ""
    status: int = 400
    hits: int = 0
    lifted: Event = field(default_factory=Event)

    def takes(self, request: Request) -> bool:
        if not (request.is_write if self.calls == "write" else fnmatchcase(request.action, self.calls)):
            return False
        self.skip -= 1
        return -self.times <= self.skip < 0


class Faults:
    def __init__(self) -> None:
        self.log: list[Object] = []
        self.rules: list[Rule] = []
        # If set, the patterns of the only actions that are allowed.
        self.policy: list[str] | None = None

    def rule_for(self, request: Request) -> Rule | None:
        allowed = self.policy is None or any(fnmatchcase(request.action, pattern) for pattern in self.policy)
        if not allowed and request.service != "sts":
            return Rule("deny", request.action, 0, 1)
        return next(iter([rule for rule in self.rules if rule.takes(request)]), None)

    def record(self, request: Request, reply: Reply | None, rule: Rule | None) -> None:
        entry = {"action": request.action, "account": request.account, "region": request.region}
        outcome = {"is_done": reply is not None and reply.is_ok, "is_faulted": rule is not None}
        self.log.append({**entry, **outcome, "is_write": request.is_write, "input": request.input})
        if rule:
            rule.hits += 1

    def heal(self) -> None:
        for rule in self.rules:
            rule.lifted.set()
        self.rules = []


def refusal(rule: Rule, request: Request) -> Reply | None:
    """What AWS says in place of carrying the request out, if the rule is of that kind."""
    is_ec2, suffix = request.service == "ec2", "Exception" if request.service in JSON_SERVICES else ""
    if rule.effect == "throttle" and is_ec2:
        return error(request, 503, "RequestLimitExceeded", "Request limit exceeded.")
    if rule.effect == "throttle":
        return error(request, 400, f"Throttling{suffix}", "Rate exceeded")
    if rule.effect == "deny":
        code = "UnauthorizedOperation" if is_ec2 else f"AccessDenied{suffix}"
        return error(request, 403, code, "You are not authorized to perform this operation.")
    if rule.effect == "fail":
        return error(request, rule.status, rule.code, "The test asked for this error.")
    return None
