"""Holds a request against botocore: its signature, and its parameters against AWS's API models."""

import hmac
import re
from email.message import Message
from functools import cache
from typing import Any

import botocore.session
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from .wire import JSON_SERVICES, Request

AUTHORIZATION = re.compile(
    r"Credential=(?P<key>[^/]+)/\d+/(?P<region>[^/]+)/(?P<service>[^/]+)/aws4_request,"
    r"\s*SignedHeaders=(?P<headers>[^,]+),\s*Signature=(?P<signature>\w+)"
)


@cache
def model(service: str) -> Any:
    name = "elbv2" if service == "elasticloadbalancing" else service
    return botocore.session.get_session().get_service_model(name)


def eks_operation(method: str, path: str) -> str:
    for name in model("eks").operation_names:
        route = model("eks").operation_model(name).http
        pattern = re.sub(r"{\w+}", "[^/]+", route["requestUri"])
        if route["method"] == method and re.fullmatch(pattern, path.partition("?")[0]):
            return str(name)
    return "Unknown"


def is_signed(request: Request, headers: Message, body: bytes, secret: str) -> bool:
    claim = AUTHORIZATION.search(headers["Authorization"])
    assert claim
    signed = {name: headers[name] for name in claim["headers"].split(";")}
    copy = AWSRequest(request.method, f"http://{headers['Host']}{request.path}", signed, body)
    copy.context["timestamp"] = headers["X-Amz-Date"]
    signer = SigV4Auth(Credentials(claim["key"], secret), request.service, request.region)
    digest = signer.payload(copy)
    expected = signer.signature(signer.string_to_sign(copy, signer.canonical_request(copy)), copy)
    return headers.get("x-amz-content-sha256", digest) == digest and hmac.compare_digest(
        expected, claim["signature"]
    )


def complaint(request: Request) -> str | None:
    """What the API model has against the request."""
    service = model(request.service)
    if request.operation not in service.operation_names:
        return f"there is no action {request.action}"
    shape = service.operation_model(request.operation).input_shape
    if request.service in JSON_SERVICES:
        return mismatch(request.service, shape, request.input, request.operation)
    if request.input.get("Version", service.api_version) != service.api_version:
        return f"the version of {request.service} is {service.api_version}"
    tree: dict[str, Any] = {}
    for key, value in request.without("Action", "Version").input.items():
        *parents, last = key.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = value
    return mismatch(request.service, shape, tree, request.operation) if shape else None


def wire_name(service: str, name: str, shape: Any) -> str:
    given = str(shape.serialization.get("queryName") or shape.serialization.get("name", name))
    return given[0].upper() + given[1:] if service == "ec2" else given


def mismatch(service: str, shape: Any, value: Any, place: str) -> str | None:
    parts: list[tuple[Any, Any, str]] = []
    if shape.type_name == "structure":
        if not isinstance(value, dict):
            return f"{place} must be a structure"
        members = {wire_name(service, name, inner): (name, inner) for name, inner in shape.members.items()}
        for key, (name, inner) in members.items():
            if name in shape.required_members and key not in value and "location" not in inner.serialization:
                return f"{place}.{key} is required"
        for key, item in value.items():
            if key not in members:
                return f"{place}.{key} is no parameter"
            parts.append((members[key][1], item, f"{place}.{key}"))
    elif shape.type_name == "list":
        if service not in JSON_SERVICES:
            numbered = value if service == "ec2" else {} if value == "" else dict(value).get("member")
            if not isinstance(numbered, dict) or not all(key.isdigit() for key in numbered):
                return f"{place} must be a list"
            value = list(numbered.values())
        parts = [(shape.member, item, f"{place}[]") for item in value]
    elif shape.type_name != "map" and isinstance(value, (dict, list)):
        return f"{place} must be a {shape.type_name}"
    return next(filter(None, (mismatch(service, *part) for part in parts)), None)
