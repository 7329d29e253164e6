"""Offers requests to botocore's `before-send` handlers, which is how `moto.mock_aws` answers."""

import io
from typing import Any

import botocore.awsrequest
import botocore.handlers

from keelfs.http import Transfer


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
        emitter, event = self._events._emitter, f"before-send.s3.{operation}"
        known = emitter._lookup_cache  # botocore starts a new one when a handler comes or goes
        if event not in known:
            known[event] = emitter._handlers.prefix_search(event)
        return bool(known[event])

    def offer(self, operation: str, transfer: Transfer, headers: dict[str, str]) -> None:
        """Let the handlers see the request, and end the transfer if one answers it."""
        body = transfer.body
        sent = {name.title() if name[:2] != "x-" else name: text for name, text in headers.items()}
        if body is not None:
            sent["Content-Length"] = str(len(body))
        request = botocore.awsrequest.AWSPreparedRequest(
            transfer.method,
            transfer.url,
            botocore.awsrequest.HeadersDict(sent),
            None if body is None else io.BytesIO(body),
            False,
        )
        _, reply = self._events.emit_until_response(f"before-send.s3.{operation}", request=request)
        if reply is None:
            return
        transfer.status = reply.status_code
        transfer.headers = {name.lower(): str(value) for name, value in reply.headers.items()}
        if transfer.method != "HEAD":
            transfer.headers.setdefault("content-length", str(len(reply.content)))
            transfer.take(reply.content)
        transfer.conclude()
