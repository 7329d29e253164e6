"""An HTTP relay on loopback that stands in front of an S3 server and misbehaves on demand."""

import contextlib
import functools
import http.client
import select
import socket
import ssl
import struct
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote, urlencode

import botocore.auth
import botocore.awsrequest
import botocore.credentials

from tests.support.environment import ACCESS_KEY, REGION, SECRET_KEY
from tests.support.servers import S3Server

PAGE_TOKEN = "relay:"
"""Starts a continuation token that the relay made up; the server's own follows it."""

_PUBLISHING = {
    "CompleteMultipartUpload",
    "CopyObject",
    "DeleteObject",
    "DeleteObjects",
    "PutObject",
}
_HOP_BY_HOP = {"connection", "keep-alive", "transfer-encoding"}


@dataclass
class Answer:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""


class Hangup(Exception):
    """Ends the client's connection."""


class Call:
    """One request. A fault is a function that takes it, and returns the answer or hangs up."""

    def __init__(self, relay, connection, stream, request_line):
        self._relay = relay
        self._connection = connection
        self._stream = stream
        self._body = None
        self.method, self._target, _ = request_line.decode().split()
        self.path, _, query = self._target.partition("?")
        self.bucket, _, self.key = unquote(self.path)[1:].partition("/")
        self.query = dict(parse_qsl(query, keep_blank_values=True))
        self.headers = {}
        while line := stream.readline().decode("latin-1").strip():
            name, _, value = line.partition(":")
            self.headers[name.lower()] = value.strip()
        self.size = int(self.headers.get("content-length", 0))
        self.operation = self._name_operation()

    def _name_operation(self):
        copied = "x-amz-copy-source" in self.headers
        if "uploadId" in self.query:
            return {
                "PUT": "UploadPartCopy" if copied else "UploadPart",
                "POST": "CompleteMultipartUpload",
                "DELETE": "AbortMultipartUpload",
                "GET": "ListParts",
            }[self.method]
        if "uploads" in self.query:
            return "CreateMultipartUpload" if self.method == "POST" else "ListMultipartUploads"
        if "delete" in self.query:
            return "DeleteObjects"
        if "list-type" in self.query:
            return "ListObjectsV2"
        if copied:
            return "CopyObject"
        return self.method.title() + ("Object" if self.key else "Bucket")

    @property
    def region(self):
        """The region that the request was signed for."""
        return self.headers["authorization"].split("/")[2]

    @property
    def page_token(self):
        """The server's own continuation token, if the request has one."""
        token = self.query.get("continuation-token", "")
        return token.split(":", 2)[2] if token.startswith(PAGE_TOKEN) else token

    @property
    def body(self):
        if self._body is None:
            self._body = self._stream.read(self.size)
            if len(self._body) < self.size:
                raise Hangup
        return self._body

    def forward(self, *, without=(), query=None, resign=False):
        """Return the server's answer. A request that is changed on the way is signed again."""
        query = dict(self.query if query is None else query)
        query.pop("continuation-token", None)
        if self.page_token:
            query["continuation-token"] = self.page_token
        target, headers, body = self._target, self.headers, self.body
        if resign or without or query != self.query:
            target = f"{self.path}?{urlencode(query, quote_via=quote)}".removesuffix("?")
            headers = _signed(self.method, target, headers, without)
        if self.operation not in _PUBLISHING:
            return self._relay.ask_server(self.method, target, headers, body)
        # On a busy machine, an attempt that the client gave up on could land after later writes.
        with self._relay.turns[self.bucket]:
            if self._client_left(0):
                raise Hangup
            return self._relay.ask_server(self.method, target, headers, body)

    def send(self, answer, *, only=None):
        """Send an answer, or its head and `only` that many bytes."""
        headers = {"content-length": str(len(answer.body))} | answer.headers
        if self.method != "HEAD":
            headers["content-length"] = str(len(answer.body))
        lines = [f"HTTP/1.1 {answer.status} Relayed", *map(": ".join, headers.items()), "", ""]
        body = b"" if self.method == "HEAD" else answer.body[:only]
        self._connection.sendall("\r\n".join(lines).encode("latin-1") + body)

    def reset(self):
        """Drop the connection with a TCP reset."""
        self._connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        raise Hangup

    def hang(self):
        """Say nothing until the client gives up."""
        _ = self.body
        self._relay.hanging.set()
        while not self._relay.closed and not self._client_left(50):
            pass
        raise Hangup

    def _client_left(self, milliseconds):
        # The request has been read, so nothing but the end of the stream can arrive.
        poller = select.poll()
        poller.register(self._connection, select.POLLIN)
        return bool(poller.poll(milliseconds))


def _signed(method, target, headers, without):
    dropped = {"authorization", "x-amz-date", "x-amz-security-token", *without}
    kept = {name: value for name, value in headers.items() if name not in dropped}
    request = botocore.awsrequest.AWSRequest(method, f"http://{headers['host']}{target}", kept)
    signer = botocore.auth.S3SigV4Auth(
        botocore.credentials.Credentials(ACCESS_KEY, SECRET_KEY), "s3", REGION
    )
    signer.payload = lambda _: headers.get("x-amz-content-sha256", "UNSIGNED-PAYLOAD")
    signer.add_auth(request)
    return dict(request.headers)


Fault = Callable[[Call], Answer]


@dataclass
class Rule:
    fault: Fault
    operation: str | None
    times: float
    after: int
    where: Callable[[Call], bool]
    fired: int = 0


class Relay:
    """Passes requests on, except where a rule says otherwise. `server` is how to reach it."""

    call_type = Call

    def __init__(self, upstream: S3Server, *, record: bool = True):
        self.upstream = upstream
        self.calls: list[Call] = []
        self.rules: list[Rule] = []
        self.hanging = threading.Event()
        self.closed = False
        self.turns = defaultdict(threading.Lock)
        self._record = record
        self._lock = threading.Lock()
        self._idle = []
        self._connections = set()
        self._errors = []
        self._trust = upstream.ca_bundle and _trust(upstream.ca_bundle)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.server = S3Server(f"http://127.0.0.1:{self._listener.getsockname()[1]}")
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def inject(self, fault, operation=None, *, times=1, after=0, where=lambda call: True) -> Rule:
        """Apply `fault` to matching requests: `times` of them, once `after` have passed."""
        self.rules.append(rule := Rule(fault, operation, times, after, where))
        return rule

    def always(self, fault, operation=None, **options) -> Rule:
        return self.inject(fault, operation, times=float("inf"), **options)

    def operations(self) -> list[str]:
        """The names of the requests since the last time that this was asked."""
        calls, self.calls = self.calls, []
        return [call.operation for call in calls]

    def seen(self, operation) -> list[Call]:
        return [call for call in self.calls if call.operation == operation]

    def _fault_for(self, call):
        with self._lock:
            if self._record:
                self.calls.append(call)
            for rule in self.rules:
                wanted = rule.operation in (None, call.operation) and rule.fired < rule.times
                if wanted and rule.where(call):
                    if rule.after:
                        rule.after -= 1
                        continue
                    rule.fired += 1
                    return rule.fault
        return self.call_type.forward

    def _accept(self):
        while True:
            connection, _ = self._listener.accept()
            if self.closed:
                return connection.close()
            self._connections.add(connection)
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with connection, connection.makefile("rb") as stream:
                while line := stream.readline():
                    call = self.call_type(self, connection, stream, line)
                    answer = self._fault_for(call)(call)
                    _ = call.body
                    call.send(answer)
        except (Hangup, OSError, http.client.HTTPException):
            pass
        except Exception as error:
            self._errors.append(error)
        finally:
            self._connections.discard(connection)

    def ask_server(self, method, target, headers, body):
        link = self._link()
        try:
            link.putrequest(method, target, skip_host=True, skip_accept_encoding=True)
            for name, value in headers.items():
                link.putheader(name, value)
            link.endheaders(body or None)
            reply = link.getresponse()
            kept = {name.lower(): value for name, value in reply.getheaders()}
            kept = {name: value for name, value in kept.items() if name not in _HOP_BY_HOP}
            answer = Answer(reply.status, kept, reply.read())
        except BaseException:
            link.close()
            raise
        self._idle.append(link)
        if self.closed:  # the answer came after the others were closed
            link.close()
        return answer

    def _link(self):
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        if self._trust:
            return http.client.HTTPSConnection("127.0.0.1", self.upstream.port, context=self._trust)
        return http.client.HTTPConnection("127.0.0.1", self.upstream.port)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.closed = True
        socket.create_connection(("127.0.0.1", self.server.port)).close()
        self._acceptor.join()
        self._listener.close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for link in self._idle:
            link.close()
        if self._errors:
            raise self._errors[0]


@functools.cache
def _trust(bundle):
    return ssl.create_default_context(cafile=bundle)
