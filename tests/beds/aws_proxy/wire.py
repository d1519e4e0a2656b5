"""Requests and replies in AWS's protocols, and the way to moto."""

import http.client
import json
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape

Object = dict[str, Any]

JSON_SERVICES = ("ssm", "eks")


@dataclass(frozen=True)
class Request:
    account: str
    region: str
    service: str
    operation: str
    method: str
    path: str
    # A Query service's flat form, or the JSON body.
    input: Object

    @property
    def action(self) -> str:
        return f"{self.service}:{self.operation}"

    @property
    def is_write(self) -> bool:
        return self.service != "sts" and not self.operation.startswith(("Describe", "Get", "List"))

    def other(self, operation: str, form: Object) -> "Request":
        return replace(self, operation=operation, input=form)

    def without(self, *names: str) -> "Request":
        return replace(self, input={key: value for key, value in self.input.items() if key not in names})

    def values(self, pattern: str) -> list[str]:
        return [value for key, value in self.input.items() if re.fullmatch(pattern, key)]


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    error_type: str = ""

    @property
    def is_ok(self) -> bool:
        return self.status < 300

    def tree(self) -> Element:
        root = ElementTree.fromstring(self.body)
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        return root


def of_tree(root: Element) -> Reply:
    return Reply(200, ElementTree.tostring(root))


def of_json(body: Object) -> Reply:
    return Reply(200, json.dumps(body).encode())


def element(tag: str, content: str | Object) -> Element:
    made = Element(tag)
    if isinstance(content, str):
        made.text = content
    else:
        made.extend(element(name, inner) for name, inner in content.items())
    return made


def lists(root: Element) -> Iterator[Element]:
    return (parent for parent in list(root.iter()) if len(parent) and parent[0].tag in ("item", "member"))


def result(root: Element) -> Element:
    return next((child for child in root if child.tag.endswith("Result")), root)


def error(request: Request, status: int, code: str, message: str) -> Reply:
    if request.service in JSON_SERVICES:
        return Reply(status, json.dumps({"__type": code, "message": message}).encode(), code)
    body = f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>"
    if request.service == "ec2":
        return Reply(status, f"<Response><Errors>{body}</Errors></Response>".encode())
    return Reply(status, f"<ErrorResponse>{body}</ErrorResponse>".encode())


class Moto:
    def __init__(self, port: int) -> None:
        self.port = port
        # moto's state is not safe for threads.
        self.lock = threading.Lock()

    def send(self, request: Request) -> Reply:
        scope = f"test/20200101/{request.region}/{request.service}/aws4_request"
        headers = {
            "Authorization": f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0",
            "x-moto-account-id": request.account,
        }
        if request.service == "ssm":
            headers["Content-Type"] = "application/x-amz-json-1.1"
            headers["X-Amz-Target"] = f"AmazonSSM.{request.operation}"
            body = json.dumps(request.input)
        elif request.service == "eks":
            headers["Content-Type"] = "application/json"
            body = json.dumps(request.input) if request.method == "POST" else ""
        else:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
            body = urlencode({"Action": request.operation, **request.input})
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        with self.lock:
            connection.request(request.method, request.path, body, headers)
            response = connection.getresponse()
            reply = Reply(response.status, response.read(), response.getheader("x-amzn-ErrorType", ""))
        connection.close()
        if reply.body.lower().startswith(b"<!doctype html"):
            # As a 500 this would be retried, and hide its cause.
            return error(request, 400, "EmulatorGap", f"moto cannot do this {request.action}")
        return reply
