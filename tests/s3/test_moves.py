"""A move or an append keeps what the object carried, and a move deletes only what has arrived."""

import datetime
import time

import pytest

from keelfs.filesystems.object_store import writing
from keelfs.filesystems.s3 import write_args
from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import MIB, content

TAGS = {"team": "a b+c", "keep": "yes"}
CARRIED = {
    "ContentType": "text/x",
    "CacheControl": "no-cache",
    "ContentDisposition": "inline",
    "StorageClass": "REDUCED_REDUNDANCY",
}


def put_laden(wire, key, data=b"1"):
    return wire.put(key, data, Tagging="team=a%20b%2Bc&keep=yes", Metadata={"run": "7"}, **CARRIED)


def assert_laden(wire, key, **changes):
    head = wire.s3.head_object(Bucket=wire.bucket, Key=key)
    assert {name: head.get(name) for name in CARRIED} == CARRIED | changes
    assert {name.lower(): text for name, text in head["Metadata"].items()}["run"] == "7"
    tags = wire.s3.get_object_tagging(Bucket=wire.bucket, Key=key)["TagSet"]
    assert {tag["Key"]: tag["Value"] for tag in tags} == TAGS


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    ("settings", "streamed"),
    [({}, False), ({"stat_ttl": 1, "cache": False}, False), ({"requester_pays": True}, True)],
    ids=["one prefix", "another cache policy", "another account"],
)
def test_a_move_keeps_everything(wire, settings, streamed, overwrite):
    if settings:
        wire.client.configure(wire / "to", **settings)
    put_laden(wire, "from/d/empty", b"")
    wire.client.rename(put_laden(wire, "from/a"), wire / "to/a", overwrite=overwrite)
    wire.client.rename(wire / "from/d", wire / "to/d", overwrite=overwrite)
    assert wire.keys() == ["to/a", "to/d/empty"]
    assert_laden(wire, "to/a")
    assert_laden(wire, "to/d/empty")
    assert any("range" in call.headers for call in wire.relay.calls) == streamed


@pytest.mark.parametrize("settings", [{}, {"requester_pays": True}], ids=["copied", "streamed"])
def test_a_move_in_parts_keeps_everything(wire, monkeypatch, settings):
    monkeypatch.setattr(writing, "COPY_PART", 8 * MIB)
    wire.client.configure(wire / "to", **settings)
    wire.client.rename(put_laden(wire, "a", content(8 * MIB + 1)), wire / "to/a", overwrite=True)
    assert wire.relay.seen("CompleteMultipartUpload")
    assert_laden(wire, "to/a")


@pytest.mark.parametrize("size", [1, 5 * MIB])
def test_an_append_keeps_everything(wire, size):
    with wire.client.open(put_laden(wire, "a", content(size)), "a") as file:
        file.write("more")
    assert_laden(wire, "a")


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_copy_keeps_the_tags(wire, overwrite):
    wire.client.copy(put_laden(wire, "a"), wire / "b", overwrite=overwrite)
    head = wire.s3.head_object(Bucket=wire.bucket, Key="b")
    assert_laden(wire, "b", StorageClass=head.get("StorageClass"))


def test_the_targets_settings_go_over_what_is_carried(moto_wire):
    moto_wire.client.configure(moto_wire / "cold", write_args={"StorageClass": "STANDARD_IA"})
    moto_wire.client.rename(put_laden(moto_wire, "a"), moto_wire / "cold/a")
    assert_laden(moto_wire, "cold/a", StorageClass="STANDARD_IA")


def test_a_class_that_the_target_lacks_does_not_stop_a_move(moto_wire):
    moto_wire.client.configure(moto_wire / "to", requester_pays=True)
    no_such = faults.refuse(400, "InvalidStorageClass")
    moto_wire.relay.always(no_such, where=lambda call: "x-amz-storage-class" in call.headers)
    moto_wire.client.rename(put_laden(moto_wire, "a"), moto_wire / "to/a")
    assert_laden(moto_wire, "to/a", StorageClass=None)


def test_tags_that_cannot_be_read_stop_a_move_and_not_a_copy(moto_wire):
    moto_wire.relay.always(faults.denied, where=lambda call: "tagging" in call.query)
    with pytest.raises(PermissionError):
        moto_wire.client.rename(put_laden(moto_wire, "a"), moto_wire / "b")
    moto_wire.client.copy(moto_wire / "a", moto_wire / "c")
    assert moto_wire.keys() == ["a", "c"]


def test_a_move_keeps_the_encryption_key(moto_wire):
    url = moto_wire.put("a", b"1", ServerSideEncryption="aws:kms", SSEKMSKeyId="mine")
    moto_wire.client.rename(url, moto_wire / "b")
    assert moto_wire.s3.head_object(Bucket=moto_wire.bucket, Key="b")["SSEKMSKeyId"] == "mine"


def test_a_source_that_is_replaced_just_before_its_copy_is_moved_whole(moto_wire):
    def replace_first(call):
        moto_wire.put("a", b"second")
        return call.forward(without=["x-amz-copy-source-if-match"])

    moto_wire.relay.inject(replace_first, "CopyObject")
    moto_wire.client.rename(moto_wire.put("a", b"1"), moto_wire / "b", overwrite=True)
    assert (moto_wire.keys(), moto_wire.client.stat(moto_wire / "b").size) == (["b"], 6)


def test_a_naive_datetime_is_utc(monkeypatch):
    moment = datetime.datetime(2030, 1, 2, 3)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-9")
        time.tzset()
        headers = write_args.to_headers({"Expires": moment, "ObjectLockRetainUntilDate": moment})
    time.tzset()
    assert list(headers.values()) == ["Wed, 02 Jan 2030 03:00:00 GMT", "2030-01-02T03:00:00+00:00"]


def test_a_file_is_not_copied_or_moved_below_itself(moto_wire):
    url = moto_wire.put("a", b"1")
    for call in (moto_wire.client.copy, moto_wire.client.rename):
        with pytest.raises(NotADirectoryError):
            call(url, f"{url}/b")
    assert moto_wire.keys() == ["a"]
