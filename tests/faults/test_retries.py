"""Each kind of fault, on each kind of request: the call still does exactly what it should."""

import dataclasses
import errno
import logging

import pytest

from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import MIB, content

pytestmark = pytest.mark.usefixtures("no_backoff")

PASSING = {
    "500": faults.internal_error,
    "502 page": faults.bad_gateway,
    "SlowDown": faults.slow_down,
    "504": faults.answer(504),
    "429": faults.answer(429),
    "RequestTimeout": faults.refuse(400, "RequestTimeout"),
    "BadDigest": faults.refuse(400, "BadDigest"),
    "OperationAborted": faults.refuse(409, "OperationAborted"),
    "reset": faults.reset,
    "lost reply": faults.lose_reply,
    "500 after acting": faults.fail_after_acting,
    "cut body": faults.cut_body,
    "expired token": faults.expired_token,
    "skew": faults.too_skewed,
}
XML_FAULTS = {
    "error in a 200": faults.error_in_200(),
    "half a document": faults.halve_xml,
    "empty 200": faults.answer(200),
    "web page": faults.answer(200, b"<html><body>Please sign in</body></html>"),
}


def each(kinds):
    return pytest.mark.parametrize("fault", kinds.values(), ids=kinds)


def fail_first_of_each(relay, fault, operations):
    return [relay.inject(fault, operation) for operation in operations]


@each(PASSING)
def test_every_operation_survives(wire, fault):
    client, data = wire.new_client(cache=False), content(3000)
    rules = fail_first_of_each(
        wire.relay,
        fault,
        [
            *("PutObject", "GetObject", "ListObjectsV2", "CopyObject", "UploadPartCopy"),
            *("CompleteMultipartUpload", "DeleteObject", "DeleteObjects"),
        ],
    )
    client.write_bytes(wire / "a", data, overwrite=False)
    assert client.read_bytes(wire / "a") == data
    client.copy(wire / "a", wire / "b", overwrite=True)
    client.copy(wire / "a", wire / "c")
    client.rename(wire / "b", wire / "d", overwrite=True)
    assert client.listdir(wire.url) == ["a", "c", "d"]
    client.remove_many([wire / "a", wire / "d"])
    assert (wire.keys(), wire.get("c"), wire.uploads()) == (["c"], data, [])
    assert all(rule.fired for rule in rules)


@each(PASSING)
def test_stat_survives(wire, fault):
    """A HEAD's error has no body, so its reason has to be found another way."""
    url = wire.put("a", b"12345")
    rule = wire.relay.inject(fault, "HeadObject")
    assert wire.client.stat(url).size == 5
    assert rule.fired


@each(XML_FAULTS)
def test_a_200_is_believed_only_with_its_document(wire, fault):
    client, url = wire.client, wire.put("a", b"data")
    operations = ["CopyObject", "UploadPartCopy", "CompleteMultipartUpload", "ListObjectsV2"]
    rules = fail_first_of_each(wire.relay, fault, [*operations, "DeleteObjects"])
    client.copy(url, wire / "b", overwrite=True)
    client.copy(url, wire / "c")
    assert client.listdir(wire.url) == ["a", "b", "c"]
    client.remove_many([url, wire / "b"])
    assert (wire.keys(), wire.get("c")) == (["c"], b"data")
    assert all(rule.fired for rule in rules)


def test_whitespace_before_the_result_of_a_long_completion(moto_wire):
    def keep_alive(call):
        reply = call.forward()
        return dataclasses.replace(reply, body=b" \n" * 50 + reply.body)

    moto_wire.relay.always(keep_alive, "CompleteMultipartUpload")
    moto_wire.client.copy(moto_wire.put("a", b"data"), moto_wire / "b")
    assert (moto_wire.get("b"), moto_wire.client.stats()["retries"]) == (b"data", 0)


@pytest.mark.heavy
@each(PASSING)
def test_an_upload_in_parts_survives(minio_wire, fault):
    wire, data = minio_wire, content(9 * MIB)
    operations = ["CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload"]
    rules = fail_first_of_each(wire.relay, fault, operations)
    with wire.client.open(wire / "a", "xb") as file:
        file.write(data)
    assert wire.get("a") == data
    assert file.info.version == wire.client.stat(wire / "a", fresh=True).version
    assert all(rule.fired for rule in rules)


@pytest.mark.parametrize("attempts", [1, 4])
def test_retries_are_bounded_counted_and_logged(moto_wire, caplog, attempts):
    client, url = moto_wire.new_client(max_attempts=attempts), moto_wire.put("a", b"")
    moto_wire.relay.always(faults.slow_down)
    with caplog.at_level(logging.INFO, "keelfs"), pytest.raises(OSError, match="SlowDown") as error:
        client.read_bytes(url)
    assert (error.value.errno, error.value.filename) == (errno.EBUSY, url)
    assert len(moto_wire.relay.calls) == attempts
    assert client.stats()["retries"] == len(caplog.records) == attempts - 1
    for message in caplog.messages:
        assert "GetObject" in message and url in message and "SlowDown" in message


@pytest.mark.parametrize(
    ("fault", "most"),
    [(faults.internal_error, 12), (faults.expired_token, 7), (faults.move_region, 3)],
)
def test_the_default_bound(moto_wire, fault, most):
    moto_wire.relay.always(fault)
    with pytest.raises(OSError):
        moto_wire.client.write_bytes(moto_wire / "a", b"1")
    assert len(moto_wire.relay.calls) == most


def test_aws_max_attempts_is_honoured(moto_wire, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "3")
    moto_wire.relay.always(faults.internal_error)
    with pytest.raises(OSError, match="InternalError"):
        moto_wire.client.read_bytes(moto_wire / "a")
    assert len(moto_wire.relay.calls) == 3


def test_a_refusal_is_not_retried(moto_wire):
    moto_wire.relay.always(faults.denied)
    with pytest.raises(PermissionError, match="AccessDenied"):
        moto_wire.client.write_bytes(moto_wire / "a", b"1")
    assert moto_wire.relay.operations() == ["PutObject"]


@pytest.mark.parametrize("fault", [faults.internal_error, faults.denied, faults.reset])
def test_a_failure_is_never_an_absence(moto_wire, fault):
    client, url = moto_wire.new_client(max_attempts=2), moto_wire.put("d/a", b"1")
    moto_wire.relay.always(fault)
    for look in (client.exists, client.isdir, client.isfile, client.listdir, client.read_bytes):
        with pytest.raises(OSError) as error:
            look(url)
        assert not isinstance(error.value, FileNotFoundError)
    for search in (client.glob, client.find, client.walk):
        with pytest.raises(OSError):
            list(search(moto_wire / "*"))


def test_a_skewed_clock_is_learned_once(wire):
    url = wire.put("a", b"")
    wire.relay.always(faults.skewed_clock(-7200))
    assert wire.client.stat(url).size == 0
    wire.relay.calls.clear()
    wire.client.write_bytes(url, b"new")
    assert wire.client.read_bytes(url) == b"new"
    assert wire.relay.operations() == ["PutObject", "GetObject"]


def test_a_skewed_clock_is_learned_even_with_no_retry(moto_wire):
    client, url = moto_wire.new_client(max_attempts=1), moto_wire.put("a", b"1")
    moto_wire.relay.always(faults.skewed_clock(-7200))
    with pytest.raises(PermissionError, match="RequestTimeTooSkewed"):
        client.read_bytes(url)
    assert client.read_bytes(url) == b"1"


def test_empty_and_short_pages_hide_nothing(wire):
    for name in "abc":
        wire.put(f"d/{name}", b"")
    calls = wire.relay.calls
    wire.relay.always(faults.empty_page, "ListObjectsV2", where=lambda call: len(calls) % 3)
    wire.relay.always(faults.short_pages(1), "ListObjectsV2")
    client = wire.new_client(cache=False)
    assert client.listdir(wire / "d") == ["a", "b", "c"]
    assert client.isdir(wire / "d")
    with pytest.raises(OSError, match="not empty"):
        client.rmdir(wire / "d")
    client.rmtree(wire / "d")
    assert wire.keys() == []


@pytest.mark.parametrize("token", ["", "<NextContinuationToken>same</NextContinuationToken>"])
def test_a_listing_that_cannot_go_on_is_an_error(moto_wire, token):
    page = f"<ListBucketResult><IsTruncated>true</IsTruncated>{token}</ListBucketResult>"
    moto_wire.relay.inject(faults.answer(200, page.encode()), times=50)
    with pytest.raises(OSError, match="listing") as error:
        moto_wire.client.listdir(moto_wire.url)
    assert error.value.errno == errno.EIO


def test_a_listing_that_fails_part_way_deletes_nothing(moto_wire, tmp_path):
    for name in "abc":
        moto_wire.put(f"d/{name}", b"1")
        (tmp_path / name).write_bytes(b"1")
    moto_wire.relay.inject(faults.short_pages(1), "ListObjectsV2")
    moto_wire.relay.always(faults.denied, "ListObjectsV2")
    with pytest.raises(PermissionError):
        moto_wire.client.sync(moto_wire / "d", tmp_path, delete=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "c"]


def test_keys_that_a_bulk_delete_put_off_are_sent_again(moto_wire, caplog):
    urls = [moto_wire.put(name, b"") for name in "abc"]
    later = b"<DeleteResult><Error><Key>b</Key><Code>SlowDown</Code></Error></DeleteResult>"
    moto_wire.relay.inject(faults.answer(200, later), "DeleteObjects")
    with caplog.at_level(logging.INFO, "keelfs"):
        moto_wire.client.remove_many(urls)
    assert moto_wire.keys() == ["a", "c"]  # the relay only claimed to have deleted those
    assert "SlowDown" in caplog.text
