"""What a network or an S3 server can do wrong, as faults for the relay."""

import calendar
import dataclasses
import email.utils
import itertools
import random
import time
from collections import Counter
from typing import ClassVar
from xml.sax.saxutils import escape

from tests.support.fault_relay import PAGE_TOKEN, Answer, Hangup

_serials = itertools.count()


def error_xml(code, message="Injected by the relay", **fields):
    more = "".join(f"<{name}>{escape(text)}</{name}>" for name, text in fields.items())
    return f"<Error><Code>{code}</Code><Message>{escape(message)}</Message>{more}</Error>".encode()


def answer(status, body=b"", headers=None):
    """Answer without asking the server."""
    return lambda call: Answer(status, headers or {}, body)


def refuse(status, code):
    return answer(status, error_xml(code))


internal_error = refuse(500, "InternalError")
slow_down = refuse(503, "SlowDown")
denied = refuse(403, "AccessDenied")
expired_token = refuse(400, "ExpiredToken")
conflict = refuse(409, "ConditionalRequestConflict")
bad_gateway = answer(502, b"<html><body>Bad gateway</html>")


def error_in_200(code="InternalError"):
    """The way a long copy or completion fails: a 200, whitespace, and only then the error."""
    return answer(200, b"   \n" + error_xml(code))


def reset(call):
    call.reset()


def stall(call):
    call.hang()


def lose_reply(call):
    """The server acts, and the connection ends with no word of it."""
    call.forward()
    raise Hangup


def stall_reply(call):
    call.forward()
    call.hang()


def fail_after_acting(call):
    call.forward()
    return internal_error(call)


def cut_body(call):
    reply = call.forward()
    call.send(reply, only=len(reply.body) // 2)
    raise Hangup


def stall_body(call):
    reply = call.forward()
    if call.method == "HEAD" or not reply.body:
        call.hang()
    call.send(reply, only=len(reply.body) // 2)
    call.hang()


def halve_xml(call):
    """A reply that is whole as HTTP, with a document that is not."""
    reply = call.forward()
    return dataclasses.replace(
        reply, body=reply.body[: len(reply.body) // 2] if reply.status == 200 else reply.body
    )


def ignore_range(call):
    return call.forward(without=["range"])


def empty_page(call):
    """A page with no keys that is not the last."""
    token = call.page_token
    return Answer(
        200,
        body=(
            "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>"
            f"{PAGE_TOKEN}{next(_serials)}:{escape(token)}</NextContinuationToken></ListBucketResult>"
        ).encode(),
    )


def short_pages(size):
    return lambda call: call.forward(query=call.query | {"max-keys": str(size)})


def too_skewed(call, server_time=None):
    date = email.utils.formatdate(server_time, usegmt=True)
    return Answer(403, {"date": date}, error_xml("RequestTimeTooSkewed"))


def skewed_clock(seconds):
    """A server whose clock is off, and which allows the usual 15 minutes."""

    def fault(call):
        now = time.time() + seconds
        signed = calendar.timegm(time.strptime(call.headers["x-amz-date"], "%Y%m%dT%H%M%SZ"))
        return call.forward(resign=True) if abs(signed - now) < 900 else too_skewed(call, now)

    return fault


def redirect(region):
    return answer(301, error_xml("PermanentRedirect"), {"x-amz-bucket-region": region})


def move_region(call):
    """The bucket turns out to be in a region other than the one that was asked."""
    return redirect("eu-west-1" if call.region != "eu-west-1" else "us-west-2")(call)


class Chaos:
    """Fails a share of all requests, each in a way that suits its operation."""

    _ANY = (
        *(internal_error, slow_down, bad_gateway, reset, lose_reply, fail_after_acting, cut_body),
        *(expired_token, too_skewed, move_region),
    )
    _XML = (error_in_200(), halve_xml)
    _BY_OPERATION: ClassVar = {
        "GetObject": (ignore_range, cut_body),
        "ListObjectsV2": (*_XML, empty_page, short_pages(1)),
        "CompleteMultipartUpload": _XML,
        "CopyObject": _XML,
        "DeleteObjects": _XML,
        "UploadPartCopy": _XML,
    }
    _STALLS = (stall, stall_reply, stall_body)
    STALL_SHARE = 0.02  # each costs a whole timeout

    def __init__(self, share, seed):
        self.requests = 0
        self.faults = Counter()
        self._share = share
        self._seed = seed
        self._random = {}
        self._moved_at = {}

    @classmethod
    def every_fault(cls):
        return {*cls._ANY, *cls._STALLS, *itertools.chain(*cls._BY_OPERATION.values())}

    def __call__(self, call):
        # One sequence for each bucket, so that workers do not disturb one another's faults.
        if call.bucket not in self._random:
            self._random[call.bucket] = random.Random(f"{self._seed} {len(self._random)}")
        rng = self._random[call.bucket]
        self.requests += 1
        if rng.random() >= self._share:
            return call.forward()
        kinds = self._ANY + self._BY_OPERATION.get(call.operation, ())
        fault = rng.choice(self._STALLS if rng.random() < self.STALL_SHARE else kinds)
        if fault is move_region:  # a bucket that moves twice during one request is an error
            if self._moved_at.get(call.bucket, 0) > self.requests - 500:
                fault = slow_down
            else:
                self._moved_at[call.bucket] = self.requests
        self.faults[fault] += 1
        return fault(call)
