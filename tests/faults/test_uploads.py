"""Writes whose replies are lost, that lose a race, or that fail half way."""

import errno
import logging

import pytest

import keelfs
from keelfs.filesystems.s3.conditions import ConditionalUpload
from keelfs.filesystems.s3.probe import SCRATCH
from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import MIB, content
from tests.support.fault_relay import Answer, Hangup

pytestmark = pytest.mark.usefixtures("no_backoff")

LARGE = content(8 * MIB + 1000)


def not_a_probe(call):
    return SCRATCH not in call.key


def append(client, url, data):
    with client.open(url, "ab") as file:
        file.write(data)


@pytest.mark.parametrize("data", [b"", b"mine"])
def test_an_exclusive_write_does_not_lose_to_itself(wire, data):
    wire.client.exists(wire / "lock")  # libcurl repeats some requests on a reused connection
    wire.relay.inject(faults.lose_reply, "PutObject", where=not_a_probe)
    info = wire.client.write_bytes(wire / "lock", data, overwrite=False)
    assert info.version == wire.client.stat(wire / "lock", fresh=True).version
    assert sum(map(not_a_probe, wire.relay.seen("PutObject"))) == 2


@pytest.mark.parametrize("data", [b"", b"same"])
def test_an_exclusive_write_does_not_claim_a_rivals_equal_file(wire, data):
    def rival_first(call):
        wire.put("lock", data)
        call.reset()

    wire.relay.inject(rival_first, "PutObject", where=not_a_probe)
    with pytest.raises(FileExistsError):
        wire.client.write_bytes(wire / "lock", data, overwrite=False)


@pytest.mark.parametrize("data", [b"", b"new"])
def test_a_write_at_a_version_does_not_lose_to_itself(wire, data):
    version = wire.client.write_bytes(wire / "a", b"old").version
    wire.relay.inject(faults.lose_reply, "PutObject", where=not_a_probe)
    wire.client.write_bytes(wire / "a", data, if_version=version)
    assert wire.get("a") == data


@pytest.mark.parametrize("old", [None, b"old "])
@pytest.mark.parametrize("fault", [faults.lose_reply, faults.fail_after_acting, faults.reset])
def test_an_append_lands_once(wire, old, fault):
    if old:
        wire.put("log", old)
    wire.relay.inject(fault, "PutObject", where=not_a_probe)
    append(wire.client, wire / "log", b"new")
    assert wire.get("log") == (old or b"") + b"new"


def test_an_append_that_loses_a_race_goes_after_the_winner(wire):
    def rival_first(call):
        wire.put("log", b"old rival ")
        return call.forward()

    wire.relay.inject(rival_first, "PutObject", where=not_a_probe)
    append(wire.client, wire.put("log", b"old "), b"mine")
    assert wire.get("log") == b"old rival mine"


def test_an_append_that_cannot_tell_raises_and_does_not_repeat(wire):
    def overtaken_and_lost(call):
        call.forward()
        wire.put("log", wire.get("log") + b" rival")
        raise Hangup

    wire.relay.inject(overtaken_and_lost, "PutObject", where=not_a_probe)
    with pytest.raises(OSError, match="cannot tell whether the write landed"):
        append(wire.client, wire.put("log", b"old "), b"mine")
    assert wire.get("log") == b"old mine rival"


def test_a_write_that_runs_out_of_attempts_says_that_it_may_have_landed(moto_wire):
    client, url = moto_wire.new_client(max_attempts=1), moto_wire.put("a", b"old")
    assert client.stat(url).size == 3
    moto_wire.relay.inject(faults.lose_reply, "PutObject", where=not_a_probe)
    with pytest.raises(ConnectionError, match="cannot tell whether the write landed"):
        client.write_bytes(url, b"newer")
    assert client.stat(url).size == 5


def test_an_exclusive_write_that_may_not_look_blames_no_rival_for_its_own_file(moto_wire):
    client, url, relay = moto_wire.client, moto_wire / "lock", moto_wire.relay
    relay.always(faults.denied, where=lambda call: call.method in ("GET", "HEAD"))
    relay.inject(faults.lose_reply, "PutObject", where=not_a_probe)
    with pytest.raises(PermissionError, match="cannot tell whether the write landed"):
        client.write_bytes(url, b"mine", overwrite=False)
    with pytest.raises(FileExistsError):
        client.write_bytes(url, b"", overwrite=False)


def test_a_conflict_on_a_put_is_retried(moto_wire):
    moto_wire.relay.inject(faults.conflict, "PutObject", where=not_a_probe)
    moto_wire.client.write_bytes(moto_wire / "a", b"1", overwrite=False)
    assert moto_wire.get("a") == b"1"


@pytest.mark.parametrize(
    "fault", [faults.conflict, faults.error_in_200("ConditionalRequestConflict")]
)
def test_a_conflict_on_completion_starts_a_new_upload(wire, fault):
    wire.relay.inject(fault, "CompleteMultipartUpload", where=not_a_probe)
    wire.client.copy(wire.put("a", b"data"), wire / "b")
    first, second = (call.query["uploadId"] for call in wire.relay.seen("UploadPartCopy"))
    assert first != second
    assert (wire.get("b"), wire.uploads()) == (b"data", [])


def test_a_stream_that_loses_a_conflict_says_that_the_file_exists(moto_wire):
    def rival_wins(call):
        moto_wire.put("a", b"rival")
        return faults.conflict(call)

    moto_wire.relay.inject(rival_wins, "CompleteMultipartUpload", where=not_a_probe)
    with pytest.raises(FileExistsError), moto_wire.client.open(moto_wire / "a", "xb") as file:
        file.write(LARGE)
    assert (moto_wire.get("a"), moto_wire.uploads()) == (b"rival", [])


@pytest.mark.parametrize("status", [200, 404])
def test_no_such_upload_after_a_lost_completion_is_success(moto_wire, status):
    moto_wire.relay.inject(faults.lose_reply, "CompleteMultipartUpload", where=not_a_probe)
    moto_wire.relay.always(
        faults.refuse(status, "NoSuchUpload"), "CompleteMultipartUpload", where=not_a_probe
    )
    moto_wire.client.copy(moto_wire.put("a", b"data"), moto_wire / "b")
    assert moto_wire.get("b") == b"data"


@pytest.mark.parametrize(
    ("operation", "fault", "reason"),
    [
        ("UploadPart", faults.denied, "AccessDenied"),
        ("UploadPart", faults.refuse(507, "XMinioStorageFull"), "No space|StorageFull"),
        ("CompleteMultipartUpload", faults.error_in_200(), "InternalError"),
        ("CompleteMultipartUpload", faults.refuse(404, "NoSuchUpload"), "NoSuchUpload"),
    ],
    ids=["denied", "full", "error in a 200", "vanished"],
)
def test_a_failed_upload_keeps_the_old_file_and_no_parts(wire, operation, fault, reason):
    url = wire.put("a", b"old")
    wire.relay.always(fault, operation)
    with pytest.raises(OSError, match=reason) as error:
        wire.new_client(max_attempts=3).write_bytes(url, LARGE)
    assert error.value.filename == url and not isinstance(error.value, FileNotFoundError)
    assert (wire.get("a"), wire.uploads()) == (b"old", [])


@pytest.mark.parametrize("data", [b"new", LARGE], ids=["small", "in parts"])
def test_a_close_that_the_exit_overtakes_publishes_nothing(moto_wire, monkeypatch, data):
    file = moto_wire.client.open(moto_wire.put("a", b"old"), "wb")
    file.write(data)
    file.flush()
    with monkeypatch.context() as patch:
        # The exit does this to a daemon thread's file, at whatever line that thread is.
        patch.setattr("keelfs.tasks.check_cancelled", file.draft.abandon)
        with pytest.raises(OSError, match="canceled"):
            file.close()
    assert (moto_wire.get("a"), moto_wire.uploads()) == (b"old", [])


def test_no_part_overtakes_one_that_was_held_back(moto_wire, monkeypatch):
    monkeypatch.setattr("keelfs.filesystems.object_store.writing.part_size", lambda total: 1000)
    monkeypatch.setattr(ConditionalUpload, "may_use_parts", lambda self, size: size > 1000)
    with moto_wire.client.open(moto_wire / "a", "xb") as file:
        file.write(data := content(2500))
    assert moto_wire.get("a") == data


def test_a_refusal_that_comes_before_the_body_is_read_keeps_its_reason(moto_wire):
    def refuse_at_once(call):
        call.send(Answer(403, {"connection": "close"}, faults.error_xml("AccessDenied")))
        raise Hangup

    moto_wire.relay.always(refuse_at_once, "PutObject", where=not_a_probe)
    with pytest.raises(PermissionError, match="AccessDenied"):
        moto_wire.client.write_bytes(moto_wire / "a", LARGE[: 8 * MIB])


def test_an_upload_that_cannot_be_aborted_is_logged_and_cleaned_later(wire, caplog):
    wire.relay.always(faults.denied, "CompleteMultipartUpload", where=not_a_probe)
    wire.relay.inject(faults.denied, "AbortMultipartUpload", where=not_a_probe)
    with caplog.at_level(logging.WARNING, "keelfs"), pytest.raises(PermissionError):
        wire.client.copy(wire.put("a", b"1"), wire / "d/b")
    assert "keelfs.clean" in caplog.text and len(wire.uploads()) == 1
    assert wire.client.clean(wire / "elsewhere", older_than=0) == 0
    assert wire.client.clean(wire / "d", older_than=0) == 1
    assert wire.uploads() == []


@pytest.mark.heavy
def test_a_byte_that_is_damaged_on_the_way_is_never_stored(minio_wire):
    def damage(call):
        call._body = call.body[:-1] + bytes([call.body[-1] ^ 1])
        return call.forward()

    rules = [minio_wire.relay.inject(damage, each) for each in ("PutObject", "UploadPart")]
    minio_wire.client.write_many({minio_wire / "small": b"data", minio_wire / "large": LARGE})
    assert (minio_wire.get("small"), minio_wire.get("large")) == (b"data", LARGE)
    assert all(rule.fired for rule in rules)


def test_a_source_that_changes_during_a_copy(wire):
    def change_first(call):
        wire.put("a", b"second version")
        return call.forward()

    wire.relay.inject(change_first, "UploadPartCopy")
    wire.client.copy(wire.put("a", b"first"), wire / "b")
    assert (wire.get("b"), wire.uploads()) == (b"second version", [])


def test_a_move_that_fails_deletes_nothing(wire):
    for name in "abc":
        wire.put(f"from/{name}", name.encode())
    wire.relay.always(faults.denied, where=lambda call: call.key == "to/c")
    with pytest.raises(PermissionError):
        wire.client.rename(wire / "from", wire / "to")
    assert {"from/a", "from/b", "from/c"} <= set(wire.keys())
    assert wire.uploads() == []


def test_a_size_past_the_limit_is_refused_before_any_request(moto_wire):
    with pytest.raises(OSError, match=r"48\.8 TiB") as error:
        moto_wire.client.open(moto_wire / "a", "wb", size_hint=49 << 40)
    assert error.value.errno == errno.EFBIG and not moto_wire.relay.calls


def test_a_write_at_the_version_of_a_deleted_file(wire):
    version = wire.client.write_bytes(wire / "a", b"old").version
    wire.s3.delete_object(Bucket=wire.bucket, Key="a")
    with pytest.raises(keelfs.FileChangedError):
        wire.client.write_bytes(wire / "a", b"new", if_version=version)
    assert wire.keys() == []
