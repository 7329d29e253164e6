"""What the program can see of each request: a line in the log, and OpenTelemetry's signals."""

import functools
import re
import sys
import time
from typing import Any

from keelfs.http.transfer import Transfer

_KINDS = re.compile(r"list|copy|delete|head|stat", re.IGNORECASE).search
# Those that OpenTelemetry's conventions advise for a request's duration.
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)


@functools.lru_cache(256)
def kind_of(operation: str, method: str) -> str:
    """Which of `counters.KINDS` a request counts as, going by the words of its name."""
    if found := _KINDS(operation):
        return found[0].lower().replace("head", "stat")
    return {"GET": "read", "HEAD": "stat", "DELETE": "delete"}.get(method, "write")


def log_line(transfer: Transfer, operation: str, url: str, attempt: int, queued_at: float) -> str:
    """`url` must hold no secret."""
    began = transfer.began or transfer.ended
    span = next((line[7:] for line in transfer.header_lines if line.startswith("range: ")), None)
    fields = {
        "range": span and span.removeprefix("bytes="),
        "status": transfer.status or None,
        "error": _error_of(transfer),
        "sent": transfer.sent,
        "received": transfer.received,
        "attempt": attempt,
        "request_id": transfer.request_id,
    }
    seconds = {
        "queued": began - queued_at,
        "connect": transfer.connect_seconds,
        "first_byte": transfer.answered and transfer.answered - began,
        "total": transfer.ended - began,
    }
    fields |= {name: f"{max(value, 0) * 1000:.1f}ms" for name, value in seconds.items()}
    told = " ".join(f"{name}={value}" for name, value in fields.items() if value is not None)
    return f"{operation} {url!r} {told}"


def _error_of(transfer: Transfer) -> str | None:
    if transfer.cancelling:
        return "cancelled"
    return transfer.failure.name.lower() if transfer.failure else None


def _provider(api: str, getter: str) -> Any:
    """The program's provider, or None while the API has only its own, which does nothing."""
    if (get := getattr(sys.modules.get(api), getter, None)) is None:
        return None
    return None if type(provider := get()).__module__.startswith(api) else provider


@functools.lru_cache(1)
def _histograms(provider: Any) -> tuple[Any, Any, Any]:
    create = provider.get_meter("keelfs").create_histogram
    return (
        create("http.client.request.duration", "s", explicit_bucket_boundaries_advisory=_BUCKETS),
        create("http.client.request.body.size", "By"),
        create("http.client.response.body.size", "By"),
    )


@functools.lru_cache(1)
def _tracer(provider: Any) -> Any:
    return provider.get_tracer("keelfs")


def export(transfer: Transfer, operation: str, url: str, attempt: int) -> None:
    """Report to OpenTelemetry by its conventions for HTTP clients, if the program has set it up."""
    tracers = _provider("opentelemetry.trace", "get_tracer_provider")
    meters = _provider("opentelemetry.metrics", "get_meter_provider")
    if not (tracers or meters) or not transfer.began:
        return
    scheme, _, authority = transfer.route.origin.partition("://")
    host, port = re.fullmatch(r"\[?(.*?)]?(?::(\d+))?", authority).groups()  # type: ignore[union-attr]
    attributes: dict[str, Any] = {
        "http.request.method": transfer.method,
        "server.address": host,
        "server.port": int(port or (443 if scheme == "https" else 80)),
        "keelfs.operation": operation,
    }
    if transfer.status:
        attributes["http.response.status_code"] = transfer.status
    error = str(transfer.status) if transfer.status >= 400 else _error_of(transfer)
    if failed := error not in (None, "cancelled"):
        attributes["error.type"] = error
    seconds = transfer.ended - transfer.began
    if meters:
        amounts = (seconds, transfer.sent, transfer.received)
        for histogram, amount in zip(_histograms(meters), amounts, strict=True):
            histogram.record(amount, attributes)
    if tracers:
        trace, now = sys.modules["opentelemetry.trace"], time.time_ns()
        # A query may hold a signature.
        attributes = attributes | {"url.full": transfer.url.partition("?")[0], "keelfs.url": url}
        if attempt > 1:
            attributes["http.request.resend_count"] = attempt - 1
        if request_id := transfer.request_id:
            attributes["keelfs.request_id"] = request_id
        span = _tracer(tracers).start_span(
            transfer.method,
            kind=trace.SpanKind.CLIENT,
            attributes=attributes,
            start_time=now - int(seconds * 1e9),
        )
        if failed:
            span.set_status(trace.StatusCode.ERROR)
        span.end(now)
