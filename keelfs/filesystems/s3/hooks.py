"""Offers requests to botocore's `before-send` handlers, which is how `moto.mock_aws` answers."""

import io
from typing import Any

import botocore.awsrequest
import botocore.handlers

from keelfs.filesystems.s3.exchange import Exchange


class BeforeSend:
    def __init__(self, session: Any) -> None:
        self._session = session
        self._events = session.get_component("event_emitter")
        self._builtins_seen = len(botocore.handlers.BUILTIN_HANDLERS)

    def has_handlers(self, operation: str) -> bool:
        builtins = botocore.handlers.BUILTIN_HANDLERS
        if len(builtins) != self._builtins_seen:
            # moto was imported after the session was made. Without its handler, a test that
            # believes itself mocked would reach the real service.
            for event, handler, *_ in builtins[self._builtins_seen :]:
                self._session.register(event, handler)
            self._builtins_seen = len(builtins)
        return bool(self._events._emitter._handlers.prefix_search(f"before-send.s3.{operation}"))

    def answer(self, operation: str, exchange: Exchange, headers: dict[str, str]) -> bool:
        """Let the handlers see the request, and tell whether one has answered it."""
        body = exchange.body
        sent = {name.title() if name[:2] != "x-" else name: text for name, text in headers.items()}
        if body is not None:
            sent["Content-Length"] = str(len(body))
        request = botocore.awsrequest.AWSPreparedRequest(
            exchange.method,
            exchange.url,
            botocore.awsrequest.HeadersDict(sent),
            None if body is None else io.BytesIO(body),
            False,
        )
        _, reply = self._events.emit_until_response(f"before-send.s3.{operation}", request=request)
        if reply is None:
            return False
        exchange.status = reply.status_code
        exchange.headers = {name.lower(): str(value) for name, value in reply.headers.items()}
        if exchange.method != "HEAD":
            exchange.headers.setdefault("content-length", str(len(reply.content)))
            exchange.take(memoryview(reply.content))
        exchange.conclude()
        return True
