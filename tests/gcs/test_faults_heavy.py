"""The fault relay in front of GCS: S3's tests where they apply, and those about composing."""

import concurrent.futures
import errno
import json
import logging

import pytest

import keelfs
from keelfs.filesystems.object_store import writing
from tests.faults.test_downloads import (  # noqa: F401
    test_a_cut_reply_resumes_at_its_offset,
    test_a_failed_read_can_be_tried_again_without_losing_its_place,
    test_a_file_that_changes_back_during_a_cut_read,
    test_a_reply_that_does_not_fit_is_never_data,
    test_a_resumed_handle_reports_the_change,
    test_a_resumed_read_never_joins_two_versions,
    test_a_server_that_always_stalls_is_a_timeout,
    test_a_server_that_ignores_ranges,
    test_a_stalled_request_times_out_and_is_retried,
    test_attempts_that_get_somewhere_do_not_count,
    test_the_slowest_range_of_a_big_read_is_hedged,
)
from tests.faults.test_retries import (  # noqa: F401
    XML_FAULTS,
    each,
    test_a_failure_is_never_an_absence,
    test_a_refusal_is_not_retried,
    test_retries_are_bounded_counted_and_logged,
)
from tests.faults.test_uploads import (  # noqa: F401
    append,
    test_a_move_that_fails_deletes_nothing,
    test_a_refusal_that_comes_before_the_body_is_read_keeps_its_reason,
    test_a_write_at_a_version_does_not_lose_to_itself,
    test_a_write_that_runs_out_of_attempts_says_that_it_may_have_landed,
    test_an_append_lands_once,
    test_an_append_that_cannot_tell_raises_and_does_not_repeat,
    test_an_append_that_loses_a_race_goes_after_the_winner,
    test_an_exclusive_write_does_not_claim_a_rivals_equal_file,
    test_an_exclusive_write_does_not_lose_to_itself,
)
from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import MIB, content
from tests.support.fault_workload import Workload
from tests.support.gcs import PART, GCSRelay, GCSWire

pytestmark = pytest.mark.usefixtures("no_backoff")

COMPOSE = "CompleteMultipartUpload"


def refuse(status, reason):
    error = {"code": status, "message": "Injected", "errors": [{"reason": reason}]}
    return faults.answer(status, json.dumps({"error": error}).encode())


def empty_page(call):
    if "pageToken" in call.query:
        return call.forward()
    return faults.answer(200, b'{"kind": "storage#objects", "nextPageToken": "00"}')(call)


def short_page(call):
    return call.forward(query=call.query | {"maxResults": "1"})


PASSING = {
    "408": faults.answer(408),
    "429": refuse(429, "rateLimitExceeded"),
    "403 rate": refuse(403, "userRateLimitExceeded"),
    "502 page": faults.bad_gateway,
    "503": refuse(503, "backendError"),
    "reset": faults.reset,
    "lost reply": faults.lose_reply,
    "500 after acting": faults.fail_after_acting,
    "cut body": faults.cut_body,
}
SENSELESS = XML_FAULTS | {"no fields": faults.answer(200, b"{}")}


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(writing, "PART", 1000)
    monkeypatch.setattr(writing, "part_size", lambda total: 1000)


@each(PASSING | SENSELESS)
def test_every_operation_survives(wire, small_parts, fault):
    client, data = wire.new_client(cache=False), content(40_000)
    operations = ["PutObject", "UploadPart", COMPOSE, "HeadObject", "ListObjectsV2", "CopyObject"]
    operations += ["DeleteObjects", *["GetObject", "DeleteObject"] * (fault in PASSING.values())]
    rules = [wire.relay.inject(fault, operation) for operation in operations]
    rules.append(wire.relay.inject(fault, COMPOSE, where=lambda call: call.key == "a"))
    info = client.write_bytes(wire / "a", data, overwrite=False)
    assert client.stat(wire / "a") == info and client.read_bytes(wire / "a") == data
    client.write_bytes(wire / "b", b"small", overwrite=False)
    client.copy(wire / "a", wire / "c")
    client.rename(wire / "b", wire / "d", overwrite=True)
    assert client.listdir(wire.url) == ["a", "c", "d"]
    client.remove_many([wire / "a", wire / "d"])
    assert (wire.keys(), wire.get("c"), wire.uploads()) == (["c"], data, [])
    assert all(rule.fired for rule in rules)


@pytest.mark.parametrize("fault", [faults.lose_reply, faults.fail_after_acting, faults.reset])
def test_an_append_by_composing_lands_once(wire, fault):
    wire.relay.inject(fault, COMPOSE)
    append(wire.client, wire.put("log", old := content(MIB)), b"new")
    assert (wire.get("log"), wire.uploads()) == (old + b"new", [])


def test_an_append_leaves_no_part_when_the_reply_to_a_delete_is_lost(wire, small_parts):
    wire.relay.inject(faults.fail_after_acting, "DeleteObject", after=1)  # the first is a trial
    append(wire.client, wire.put("log", old := content(MIB)), new := content(3000))
    assert (wire.get("log"), wire.uploads()) == (old + new, [])


def test_an_append_by_composing_goes_after_a_rival(wire):
    def rival_first(call):
        wire.put("log", wire.get("log") + b"rival ")
        return call.forward()

    wire.relay.inject(rival_first, COMPOSE)
    append(wire.client, wire.put("log", old := content(MIB)), b"mine")
    assert (wire.get("log"), wire.uploads()) == (old + b"rival mine", [])


@pytest.mark.parametrize("overwrite", [True, False])
def test_a_byte_that_is_damaged_on_the_way_is_never_stored(wire, small_parts, overwrite):
    def damage(call):
        call._body = call.body.replace(b"good", b"evil")
        return call.forward()

    rules = [wire.relay.inject(damage, each) for each in ("PutObject", "UploadPart")]
    files = {"small": b"good", "large": b"good" * 1000}
    for name, data in files.items():
        wire.client.write_bytes(wire / name, data, overwrite=overwrite)
    assert {name: wire.get(name) for name in files} == files
    assert all(rule.fired for rule in rules) and wire.client.stats()["retries"] == 2


@pytest.mark.parametrize("target", ["a", PART])
def test_a_part_that_vanishes_is_no_missing_file(wire, small_parts, target):
    def vanish(call):
        wire.google.delete_blob(json.loads(call.body)["sourceObjects"][0]["name"])
        return call.forward()

    wire.relay.inject(vanish, COMPOSE, where=lambda call: call.key.startswith(target))
    with pytest.raises(OSError, match="part of the upload was deleted") as error:
        wire.client.write_bytes(wire.put("a", b"old"), content(40_000))
    assert error.value.filename == wire / "a"
    assert (error.value.errno, wire.get("a")) == (errno.EIO, b"old")
    wire.client.clean(wire.url, older_than=0)  # a compose that was cancelled may still land
    assert wire.keys() == ["a"]


def test_parts_that_cannot_be_deleted_are_hidden_logged_and_cleaned(wire, small_parts, caplog):
    client = wire.client
    client.write_bytes(wire / "d/a", content(2500))
    client.remove(wire / "d/a")
    rules = [wire.relay.always(refuse(403, "forbidden"), op) for op in (COMPOSE, "DeleteObject")]
    for name in ("d/a", "d/b", "e/a"):
        with caplog.at_level(logging.WARNING, "keelfs"), pytest.raises(PermissionError):
            client.write_bytes(wire / name, content(2500))
    wire.relay.rules = [rule for rule in wire.relay.rules if rule not in rules]
    assert "keelfs.clean" in caplog.text and len(wire.uploads()) == 9
    assert client.listdir(wire / "d") == client.glob(wire / "d/.*") == []
    assert list(client.find(wire.url)) == []
    assert client.clean(wire / "d", older_than=3600) == client.clean(wire / "x", older_than=0) == 0
    assert client.clean(wire / "d/a", older_than=0) == client.clean(wire / "d", older_than=0) == 1
    client.rmtree(wire / "e")
    assert wire.uploads() == []


def test_a_source_that_changes_between_the_calls_of_a_copy(wire):
    def change_first(call):
        wire.put("a", b"second version")
        return call.forward()

    wire.relay.inject(change_first, "CopyObject", after=1)
    wire.client.copy(wire.put("a", content(5 * MIB)), wire / "b")
    assert wire.get("b") == b"second version"


@pytest.mark.parametrize(("status", "left"), [(429, ["a", "c"]), (403, ["a", "b", "c"])])
def test_a_batch_repeats_what_was_put_off_and_names_what_was_refused(wire, status, left):
    urls = [wire.put(name, b"") for name in "abc"]
    parts = [
        f"--x\r\nContent-ID: <response-{number}>\r\n\r\nHTTP/1.1 {said} X\r\n\r\n"
        '{"error": {"message": "Not \\"now\\""}}\r\n'
        for number, said in enumerate([204, status, 404])
    ]
    body = "".join([*parts[::-1], "--x--"]).encode()
    wire.relay.inject(faults.answer(200, body, {"x-guploader-uploadid": "U1"}), "DeleteObjects")
    if status == 403:
        with pytest.raises(
            PermissionError, match=r"Could not delete 'b'.*Not.*request U1"
        ) as raised:
            wire.client.remove_many(urls)
        assert raised.value.request_id == "U1"
    else:
        wire.client.remove_many(urls)
    assert wire.keys() == left  # the relay only claimed to have deleted the others


@pytest.fixture
def resuming(wire, monkeypatch):
    monkeypatch.setattr(writing, "PART", MIB)
    monkeypatch.setattr(writing, "part_size", lambda total: MIB // 2)
    return wire.new_client(gcs_parallel_writes=False)


def keep_half(call):
    start = int(call.headers["content-range"].split()[1].partition("-")[0])
    call._body = call.body[: MIB // 4]
    span = f"bytes {start}-{start + MIB // 4 - 1}/*"
    call.headers |= {"content-length": str(MIB // 4), "content-range": span}
    return call.forward()


@each(PASSING | {"half kept": keep_half})
@pytest.mark.parametrize("size", [2 * MIB, 2 * MIB + 1])
def test_a_resumable_upload_survives(wire, resuming, fault, size):
    rules = [wire.relay.inject(fault, "UploadPart", after=1)]
    if fault is not keep_half:
        rules += [wire.relay.inject(fault, "CreateMultipartUpload")]
        rules += [wire.relay.inject(fault, where=lambda call: "x-goog-hash" in call.headers)]
    resuming.write_bytes(wire / "a", content(size), overwrite=False)
    append(resuming, wire / "a", b"more")
    assert wire.get("a") == content(size) + b"more" and all(rule.fired for rule in rules)


@pytest.mark.parametrize("parallel", [True, False])
def test_an_upload_in_parts_loses_to_a_rival_that_ends_first(wire, resuming, parallel):
    client = wire.new_client(gcs_parallel_writes=parallel)
    with pytest.raises(FileExistsError), client.open(wire / "a", "xb") as file:
        file.write(content(2 * MIB))
        wire.put("a", b"rival")
    assert (wire.get("a"), wire.uploads()) == (b"rival", [])


@pytest.mark.parametrize("how", ["damaged", "expired", "denied"])
def test_a_resumable_upload_that_fails_keeps_the_old_file(wire, resuming, how):
    def damage(call):
        call._body = bytes(len(call.body))
        return call.forward()

    fault = {"damaged": damage, "expired": faults.answer(404), "denied": faults.denied}[how]
    wire.relay.inject(fault, "UploadPart", after=1)
    with pytest.raises(OSError) as error:
        resuming.write_bytes(wire.put("a", b"old"), content(3 * MIB))
    assert wire.get("a") == b"old" and not isinstance(error.value, FileNotFoundError)


class Chaos(faults.Chaos):
    _ANY = tuple(PASSING.values())
    _BY_OPERATION = {  # noqa: RUF012
        "GetObject": (faults.ignore_range,),
        "ListObjectsV2": (faults.halve_xml, empty_page, short_page),
        **dict.fromkeys((COMPOSE, "CopyObject", "DeleteObjects"), (faults.halve_xml,)),
    }
    STALL_SHARE = 0.005


def test_mixed_operations_while_a_fifth_of_all_requests_fail(gcs_server):
    with GCSRelay(gcs_server, record=False) as relay:
        relay.always(chaos := Chaos(0.2, seed=4))
        client = keelfs.Client(**relay.server.settings, timeout=1)
        wires = [GCSWire(relay, gcs_server.new_bucket()) for _ in range(4)]

        def work(index):
            workload = Workload(client, wires[index].url, index, large_share=0.01)
            for _ in range(400):
                workload.step()
            return workload.files

        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            outcomes = list(pool.map(work, range(4)))
    for wire, files in zip(wires, outcomes, strict=True):
        assert {key: wire.get(key) for key in wire.keys()} == files  # noqa: SIM118
    assert chaos.faults.total() > 500
