"""A proxy for each test, with an account of its own, and the server that controls them."""

import itertools
import json
import sys
import threading
import traceback
from dataclasses import replace
from email.message import Message
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from . import boot, checks
from .faults import Faults, Rule, refusal
from .mends import Mends
from .scaling import LAUNCH_ERRORS
from .views import Lag, Pages
from .wire import JSON_SERVICES, Moto, Object, Reply, Request, error

# The key of the test's own calls, which meet no fault and are not logged.
OBSERVER = "observer"

ACCOUNTS = map(str, itertools.count(100_000_000_001))
SESSION = boto3.Session()
SESSION_LOCK = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    server: "Server"

    def serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            reply = self.server.answer(self.command, self.path, self.headers, body)
        except Exception:
            traceback.print_exc()
            reply = Reply(400, traceback.format_exc().encode())
        if reply:
            self.send_response(reply.status)
            self.send_header("Content-Length", str(len(reply.body)))
            if reply.error_type:
                self.send_header("x-amzn-ErrorType", reply.error_type)
            self.end_headers()
            self.wfile.write(reply.body)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)

    def answer(self, method: str, path: str, headers: Message, body: bytes) -> Reply | None:
        """With no reply, the connection is closed."""
        raise NotImplementedError

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


class Proxy(Server):
    def __init__(self, moto: Moto) -> None:
        super().__init__()
        self.moto, self.account, self.lock = moto, next(ACCOUNTS), threading.Lock()
        self.faults, self.pages, self.lag = Faults(), Pages(), Lag()
        # moto makes up an address for a cluster, which must never be dialled.
        self.settings: Object = {
            "target_reports": 2,
            "slow": False,
            "checks_user_data": True,
            "parameters": {},
            "cluster": {"endpoint": "https://127.0.0.1:1"},
        }
        self.mends: dict[tuple[str, str], Mends] = {}
        # The account, the secret and the session token of each access key.
        self.keys: dict[str, tuple[str, str, str | None]] = {OBSERVER: (self.account, OBSERVER, None)}
        self.clients: dict[str, Any] = {}

    def answer(self, method: str, path: str, headers: Message, body: bytes) -> Reply | None:
        claim = checks.AUTHORIZATION.search(headers.get("Authorization", ""))
        request = parse(
            claim["region"] if claim else "us-east-1",
            claim["service"] if claim else "sts",
            method,
            path,
            headers,
            body,
        )
        if request.operation != "AssumeRoleWithWebIdentity":
            account, secret, token = self.keys.get(claim["key"] if claim else "", ("", "", None))
            if not account or token != (headers.get("X-Amz-Security-Token") or None):
                return error(
                    request, 403, "InvalidClientTokenId", "The security token in the request is invalid."
                )
            if not checks.is_signed(request, headers, body, secret):
                return error(
                    request, 403, "SignatureDoesNotMatch", f"The signature does not match: {headers}"
                )
            request = replace(request, account=account)
        if claim and claim["key"] == OBSERVER:
            with self.lock:
                return self.mended(request)
        return self.faulted(request)

    def faulted(self, request: Request) -> Reply | None:
        with self.lock:
            rule = self.faults.rule_for(request)
            effect = rule.effect if rule else ""
            reply = refusal(rule, request) if rule else None
            if complaint := checks.complaint(request):
                reply = error(request, 400, "NotInTheApiModel", complaint)
            user_data = self.settings["checks_user_data"] and request.input.get("LaunchTemplateData.UserData")
            if user_data and (complaint := boot.complaint(user_data)):
                reply = error(request, 400, "NoKubeletWouldStart", complaint)
            if not reply and effect not in ("drop_request", "hold_request"):
                reply = self.pages.send(request, partial(self.lag.send, onward=self.mended))
            self.faults.record(request, reply, rule)
        if rule and effect.startswith("hold"):
            rule.lifted.wait()
        return None if effect.startswith(("drop", "hold")) else reply

    def mended(self, request: Request) -> Reply:
        if request.operation.startswith("AssumeRole"):
            request = replace(request, account=request.input["RoleArn"].split(":")[4])
            reply = self.moto.send(request)
            key, secret, token = (
                reply.tree().findtext(f".//{name}", "")
                for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")
            )
            self.keys[key] = (request.account, secret, token)
            return reply
        return self.mends.setdefault((request.account, request.region), Mends(self.moto, self.settings)).send(
            request
        )

    def ask(self, region: str, service: str, operation: str, arguments: Object) -> Object:
        with SESSION_LOCK:
            if service not in self.clients:
                endpoint, config = f"http://127.0.0.1:{self.server_port}", Config(retries={"max_attempts": 0})
                keys = {"aws_access_key_id": OBSERVER, "aws_secret_access_key": OBSERVER}
                self.clients[service] = SESSION.client(
                    service, region, endpoint_url=endpoint, config=config, **keys
                )
        try:
            return dict(getattr(self.clients[service], operation)(**arguments))
        except ClientError as refused:
            return {"Error": refused.response["Error"]}

    def obey(self, command: str, order: Any) -> Any:
        if command == "ask":
            return self.ask(**order)
        with self.lock:
            match command:
                case "key":
                    account = order or next(ACCOUNTS)
                    key, secret = f"AKIATEST{account}", f"dummy-secret-of-{account}"
                    self.keys[key] = (account, secret, None)
                    return {"account": account, "key": key, "secret": secret}
                case "calls":
                    return list(self.faults.log)
                case "forget":
                    self.faults.log.clear()
                case "inject":
                    self.faults.rules.append(Rule(**order))
                case "hits":
                    return sum(rule.hits for rule in self.faults.rules)
                case "heal":
                    self.faults.heal()
                case "policy":
                    self.faults.policy = order
                case "page_size":
                    self.pages.size = order
                case "lag":
                    self.lag.requests = order
                case "parameters" | "cluster":
                    self.settings[command].update(order)
                case "launch_error":
                    LAUNCH_ERRORS[self.account] = order
                case "boots":
                    with self.moto.lock:
                        return boot.outcomes(self.account, order, self.mends[self.account, order].eks)
                case "target_reports" | "slow" | "checks_user_data":
                    self.settings[command] = order
                case _:
                    raise ValueError(f"there is no command {command}")
        return None


def parse(region: str, service: str, method: str, path: str, headers: Message, body: bytes) -> Request:
    if service in JSON_SERVICES:
        given = json.loads(body or b"{}")
        target = headers.get("X-Amz-Target", "").rpartition(".")[2]
        operation = checks.eks_operation(method, path) if service == "eks" else target
    else:
        given = dict(parse_qsl(body.decode(), keep_blank_values=True))
        operation = given.get("Action", "")
    return Request("", region, service, operation, method, path, given)


class Control(Server):
    """`POST /open` starts a proxy, and `POST /PORT/COMMAND` gives it an order."""

    def __init__(self, moto: Moto) -> None:
        super().__init__()
        self.moto = moto
        self.proxies: dict[str, Proxy] = {}

    def answer(self, method: str, path: str, headers: Message, body: bytes) -> Reply:
        if path == "/open":
            proxy = Proxy(self.moto)
            self.proxies[str(proxy.server_port)] = proxy
            threading.Thread(target=proxy.serve_forever, args=[3600], daemon=True).start()
            said = {"port": proxy.server_port, "account": proxy.account}
        else:
            _, port, command = path.split("/")
            said = self.proxies[port].obey(command, json.loads(body))
        return Reply(200, json.dumps(said, default=str).encode())
