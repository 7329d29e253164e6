"""The fault relay in front of Azurite: S3's tests where they apply, and those about blocks."""

import concurrent.futures
import dataclasses
import errno

import pytest
import requests

from keelfs.filesystems.azure import upload
from tests.faults.test_downloads import (  # noqa: F401
    test_a_cut_reply_resumes_at_its_offset,
    test_a_failed_read_can_be_tried_again_without_losing_its_place,
    test_a_reply_that_does_not_fit_is_never_data,
    test_a_resumed_handle_reports_the_change,
    test_a_resumed_read_never_joins_two_versions,
    test_a_server_that_always_stalls_is_a_timeout,
    test_a_server_that_ignores_ranges,
    test_a_stalled_request_times_out_and_is_retried,
    test_attempts_that_get_somewhere_do_not_count,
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
from tests.support.azure import AzureRelay, AzureWire
from tests.support.fault_fixtures import MIB, content
from tests.support.fault_workload import Workload

pytestmark = pytest.mark.usefixtures("no_backoff")

COMMIT = "CompleteMultipartUpload"
PASSING = {
    "timed out": faults.refuse(500, "OperationTimedOut"),
    "busy": faults.refuse(503, "ServerBusy"),
    "502 page": faults.bad_gateway,
    "reset": faults.reset,
    "lost reply": faults.lose_reply,
    "500 after acting": faults.fail_after_acting,
    "cut body": faults.cut_body,
}


@each(PASSING)
def test_every_operation_survives(wire, small_parts, fault):
    client, data = wire.new_client(cache=False), content(4000)
    operations = ["PutObject", "UploadPart", COMMIT, "HeadObject", "ListObjectsV2", "CopyObject"]
    operations += ["GetObject", "DeleteObject", "DeleteObjects"]
    rules = [wire.relay.inject(fault, operation) for operation in operations]
    info = client.write_bytes(wire / "a", data, overwrite=False)
    assert client.stat(wire / "a") == info and client.read_bytes(wire / "a") == data
    client.write_bytes(wire / "b", b"small", overwrite=False)
    client.copy(wire / "a", wire / "c")
    client.rename(wire / "b", wire / "d", overwrite=True)
    assert client.listdir(wire.url) == ["a", "c", "d"]
    client.remove_many([wire / "a", wire / "d"])
    assert (wire.keys(), wire.get("c")) == (["c"], data)
    assert all(rule.fired for rule in rules)


@each(XML_FAULTS | {"other XML": faults.answer(200, b"<Ok/>")})
def test_a_senseless_reply_is_no_empty_listing_and_no_deletion(wire, fault):
    urls = [wire.put(name, b"") for name in "ab"]
    rules = [wire.relay.inject(fault, each) for each in ("ListObjectsV2", "DeleteObjects")]
    assert wire.client.listdir(wire.url) == ["a", "b"]
    wire.client.remove_many(urls)
    assert wire.keys() == [] and all(rule.fired for rule in rules)


def test_a_byte_that_is_damaged_on_the_way_is_never_stored(wire, small_parts):
    def damage(call):
        call._body = call.body.replace(b"good", b"evil")
        return call.forward()

    for operation in ("PutObject", "UploadPart"):
        wire.relay.inject(damage, operation)
    files = {"small": b"good", "large": b"good" * 1000}
    for name, data in files.items():
        wire.client.write_bytes(wire / name, data)
    assert {name: wire.get(name) for name in files} == files
    assert wire.client.stats()["retries"] == 2


def rival_commits(wire, data):
    def fault(call):
        wire.blob(call.key).stage_block("r" * 48, data)
        wire.blob(call.key).commit_block_list(["r" * 48])
        return call.forward()

    wire.relay.inject(fault, COMMIT)


def test_a_write_whose_blocks_a_rival_discards_is_sent_again(wire, small_parts):
    rival_commits(wire, b"rival")
    wire.client.write_bytes(wire / "a", content(2500))
    assert wire.get("a") == content(2500) and len(wire.relay.seen("UploadPart")) == 6


@pytest.mark.parametrize(("mode", "kind"), [("wb", BlockingIOError), ("xb", FileExistsError)])
def test_a_stream_whose_blocks_a_rival_discards_says_so(wire, small_parts, mode, kind):
    rival_commits(wire, b"rival")
    said = "another writer of this name finished first" if mode == "wb" else None
    with pytest.raises(kind, match=said), wire.client.open(wire / "a", mode) as file:
        file.write(content(2500))
    assert wire.get("a") == b"rival"


def test_writers_of_one_name_leave_one_whole_file(wire, small_parts):
    versions = [content(5000, seed) for seed in range(4)]

    def write(data):
        try:
            return wire.client.write_bytes(wire / "a", data)
        except BlockingIOError:
            return None

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        written = dict(zip(pool.map(write, versions), versions, strict=True))
    assert wire.get("a") == written[wire.new_client().stat(wire / "a")]


def test_blocks_that_another_program_left_with_shorter_ids(wire, small_parts):
    wire.blob("a").stage_block("0123456789abcdef", b"abandoned")
    wire.client.write_bytes(wire / "a", content(2500))
    assert wire.get("a") == content(2500)


@pytest.mark.parametrize("rival", [False, True])
def test_an_append_to_blocks_lands_once(wire, rival):
    blob, old = wire.blob("log"), content(MIB)
    blob.stage_block("o" * 48, old)
    blob.commit_block_list(["o" * 48])
    if rival:
        rival_commits(wire, old := b"rival ")
    else:
        wire.relay.inject(faults.lose_reply, COMMIT)
    append(wire.client, wire / "log", b"mine")
    assert wire.get("log") == old + b"mine"


def copy_goes_through(wire, *states):
    """Have the copy to `b` show these states, one for each look at it, and then the last."""
    left = list(states)

    def show(call):
        reply = call.forward()
        if "x-ms-copy-status" in reply.headers:
            state = left.pop(0) if left[1:] else left[0]
            reply.headers["x-ms-copy-status"] = state
            if state != "success":
                reply.headers["content-length"] = "0"
                reply = dataclasses.replace(reply, body=b"")
        return reply

    wire.relay.always(show, where=lambda call: call.key == "b")
    return left


def test_a_move_waits_for_the_copy(wire):
    left = copy_goes_through(wire, *["pending"] * 3, "success")
    wire.client.rename(wire.put("a", b"data"), wire / "b")
    assert (left, wire.keys(), wire.get("b")) == (["success"], ["b"], b"data")


@pytest.mark.parametrize("reply_lost", [False, True])
@pytest.mark.parametrize("end", ["failed", "aborted"])
def test_a_copy_that_fails_later_keeps_the_source_and_leaves_no_empty_file(wire, end, reply_lost):
    wire.relay.inject(faults.lose_reply, "CopyObject", times=reply_lost)
    copy_goes_through(wire, "pending", "pending", end)
    with pytest.raises(OSError, match=f"ended as {end}"):
        wire.new_client(retry_timeout=60).rename(wire.put("a", b"data"), wire / "b")
    assert wire.keys() == ["a"]


@pytest.mark.parametrize("end", ["success", "pending"])
def test_a_reader_never_takes_a_pending_copy_for_an_empty_file(wire, end):
    wire.client.copy(wire.put("a", b"data"), wire / "b")
    copy_goes_through(wire, "pending", "pending", end)
    if end == "success":
        assert wire.new_client(retry_timeout=60).read_bytes(wire / "b") == b"data"
    else:
        with pytest.raises(OSError, match="has not ended") as error:
            wire.new_client(retry_timeout=0.05).read_bytes(wire / "b")
        assert error.value.errno == errno.EBUSY


def copies_blocks(wire, *, empty=False):
    """Stand in for Put Block From URL, which Azurite lacks. The source's URL needs its SAS."""

    def copy(call):
        asked = {name: call.headers[f"x-ms-source-{name}"] for name in ("range", "if-match")}
        assert call.headers["x-ms-copy-source"].startswith(wire.relay.server.endpoint)
        source = requests.get(call.headers["x-ms-copy-source"], headers=asked, timeout=30)
        if not source.ok:
            return faults.refuse(source.status_code, "CannotVerifyCopySource")(call)
        if empty:
            body = (
                f"<BlockList><B><Block><Name>{call.query['blockid']}</Name></Block></B></BlockList>"
            )
            wire.relay.inject(faults.answer(200, body.encode()), "ListParts")
        else:
            wire.blob(call.key)._client.block_blob.stage_block(
                block_id=call.query["blockid"],
                content_length=len(source.content),
                body=source.content,
            )
        return faults.answer(201)(call)

    wire.relay.always(copy, "CopyObject", where=lambda call: "blockid" in call.query)


@pytest.mark.parametrize("server", ["copies blocks", "stores empty blocks", "refuses"])
@pytest.mark.parametrize("size", [10, 2500])
def test_no_background_copy_replaces_a_blob(wire, small_parts, monkeypatch, size, server):
    monkeypatch.setattr(upload, "part_size", lambda total, smallest: 1000)
    wire.client.write_bytes(wire / "a", content(size), write_args={"ContentType": "text/x"})
    if server != "refuses":
        copies_blocks(wire, empty=server != "copies blocks")
    wire.client.rename(wire / "a", wire.put("b", b"old"), overwrite=True)
    whole = [call for call in wire.relay.seen("CopyObject") if "blockid" not in call.query]
    assert [call.headers["if-none-match"] for call in whole] == ["*"]
    assert (wire.keys(), wire.get("b")) == (["b"], content(size))
    assert wire.blob("b").get_blob_properties().content_settings.content_type == "text/x"
    streamed = any("sig" not in call.query for call in wire.relay.seen("GetObject"))
    assert streamed == (size == 10 or server != "copies blocks")


def test_a_copy_that_fails_keeps_the_blob_that_it_was_to_replace(wire, small_parts):
    copies_blocks(wire)
    wire.relay.always(faults.refuse(500, "InternalError"), COMMIT)
    source, target = wire.put("a", content(2500)), wire.put("b", b"old")
    with pytest.raises(OSError, match="InternalError"):
        wire.new_client(max_attempts=2).rename(source, target, overwrite=True)
    assert (wire.get("a"), wire.get("b")) == (content(2500), b"old")


def test_what_a_failed_copy_left_is_no_empty_file(wire):
    wire.client.copy(wire.put("a", b""), wire / "b")
    copy_goes_through(wire, "pending", "failed")
    client = wire.new_client(retry_timeout=60)
    for call in (client.read_bytes, client.stat):
        with pytest.raises(PermissionError, match="left an empty blob"):
            call(wire / "b")
    client.remove(wire / "b")
    assert wire.keys() == ["a"]


def test_a_source_that_changes_just_before_its_copy(wire):
    def change_first(call):
        wire.put("a", b"second version")
        return call.forward()

    wire.relay.inject(change_first, "CopyObject")
    wire.client.copy(wire.put("a", b"first"), wire / "b")
    assert wire.get("b") == b"second version"


@pytest.mark.parametrize(
    ("said", "left"), [("503 ServerBusy", ["a", "c"]), ("409 SnapshotsPresent", ["a", "b", "c"])]
)
def test_a_batch_repeats_what_was_put_off_and_names_what_was_refused(wire, said, left):
    urls = [wire.put(name, b"") for name in "abc"]
    parts = [
        f"--x\r\nContent-ID: {number}\r\n\r\nHTTP/1.1 {line}\r\nx-ms-error-code: {line[4:]}\r\n\r\n"
        for number, line in enumerate(["202 Accepted", said, "404 BlobNotFound"])
    ]
    body = "".join([*parts[::-1], "--x--"]).encode()
    wire.relay.inject(faults.answer(202, body, {"x-ms-request-id": "id-7"}), "DeleteObjects")
    if "b" in left:
        with pytest.raises(PermissionError, match=r"Could not delete 'b': Snapshots.*id-7"):
            wire.client.remove_many(urls)
    else:
        wire.client.remove_many(urls)
    assert wire.keys() == left  # the relay only claimed to have deleted the others


def short_page(call):
    return call.forward(query=call.query | {"maxresults": "1"})


class Chaos(faults.Chaos):
    _ANY = tuple(PASSING.values())
    _BY_OPERATION = {  # noqa: RUF012
        "GetObject": (faults.ignore_range,),
        "ListObjectsV2": (faults.halve_xml, short_page),
    }
    STALL_SHARE = 0


def test_mixed_operations_while_a_fifth_of_all_requests_fail(azurite_server):
    with AzureRelay(azurite_server, record=False) as relay:
        relay.always(chaos := Chaos(0.2, seed=4))
        wire = AzureWire(relay, azurite_server.new_bucket())
        workload = Workload(wire.client, wire.url, 0, large_share=0.01)
        for _ in range(300):
            workload.step()
    assert {key: wire.get(key) for key in wire.keys()} == workload.files  # noqa: SIM118
    assert chaos.faults.total() > 80
