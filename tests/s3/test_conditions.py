"""Promise 6 on servers that ignore, refuse or misread conditions: moto, behind a relay."""

import errno
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import keelfs
from keelfs.filesystems.object_store import writing
from keelfs.filesystems.s3.probe import SCRATCH
from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import MIB, content

pytestmark = pytest.mark.usefixtures("no_backoff")

CONDITIONS = ("if-none-match", "if-match")
LARGE = content(8 * MIB + 9)


def ignoring(*headers):
    return lambda call: call.forward(without=headers)


def not_implemented(call):
    conditional = {*CONDITIONS, "x-amz-copy-source-if-match"} & call.headers.keys()
    if conditional and call.method in ("PUT", "POST"):
        return faults.refuse(501, "NotImplemented")(call)
    return call.forward()


def is_probe(call):
    return SCRATCH in call.key


def publishes(call):
    return call.operation in ("PutObject", "CompleteMultipartUpload")


def probes(wire):
    return [call.operation for call in wire.relay.calls if is_probe(call)]


def append(client, url, data):
    with client.open(url, "ab") as file:
        file.write(data)


def refused(call, *arguments, **options):
    with pytest.raises(OSError, match=r"ignores or refuses If-") as error:
        call(*arguments, **options)
    assert (error.value.errno, error.value.filename) == (errno.ENOTSUP, arguments[0])


@pytest.mark.parametrize("server", [ignoring(*CONDITIONS), not_implemented], ids=["200", "501"])
def test_conditions_are_refused_and_default_copies_look_first(moto_wire, server, tmp_path):
    wire, client = moto_wire, moto_wire.client
    wire.relay.always(server)
    old, source = wire.put("old", b"old"), wire.put("source", b"new")
    version = client.stat(old).version
    refused(client.write_bytes, old, b"bad", overwrite=False)
    refused(client.write_bytes, old, b"bad", if_version=version)
    refused(client.write_bytes, wire / "new", LARGE, overwrite=False)
    refused(client.open, wire / "new", "x")
    refused(client.open, old, "a")
    refused(client.open, old, "w", if_version=version)
    (local := tmp_path / "local").write_bytes(b"local")
    for origin in (source, local, wire.put("empty", b"")):
        for call in (client.copy, client.rename):
            with pytest.raises(FileExistsError):
                call(origin, old)
    client.copy(source, wire / "copied")
    client.rename(source, wire / "moved")
    client.rename(local, wire / "sent")
    keys = wire.keys()
    found = {key: wire.get(key) for key in keys}
    assert found == {
        "copied": b"new",
        "empty": b"",
        "moved": b"new",
        "old": b"old",
        "sent": b"local",
    }
    assert wire.uploads() == []


def test_each_header_is_judged_by_itself(moto_wire):
    moto_wire.relay.always(ignoring("if-none-match"))
    client, url = moto_wire.client, moto_wire.put("a", b"old")
    refused(client.write_bytes, url, b"bad", overwrite=False)
    refused(client.open, url, "a")
    client.write_bytes(url, b"new", if_version=client.stat(url).version)
    assert moto_wire.get("a") == b"new"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("exclusive", [False, True])
def test_a_large_write_goes_in_the_request_that_is_decided(moto_wire, exclusive, stream):
    def rival_first(call):
        moto_wire.put("a", b"rival")
        return call.forward()

    def write():
        version = None if exclusive else client.stat(url, fresh=True).version
        if not stream:
            return client.write_bytes(url, LARGE, overwrite=not exclusive, if_version=version)
        with client.open(url, "xb" if exclusive else "wb", if_version=version) as file:
            file.write(LARGE)

    client, url = moto_wire.client, moto_wire / "a"
    if not exclusive:
        moto_wire.put("a", b"old")
    moto_wire.relay.inject(rival_first, where=lambda call: call.key == "a" and publishes(call))
    moto_wire.relay.always(ignoring(*CONDITIONS), "CompleteMultipartUpload")
    with pytest.raises(FileExistsError if exclusive else keelfs.FileChangedError):
        write()
    assert moto_wire.get("a") == b"rival"
    if exclusive:
        client.remove(url)
    write()
    assert moto_wire.get("a") == LARGE
    assert (moto_wire.keys(), moto_wire.uploads()) == (["a"], [])


def test_what_fits_no_single_request_is_refused_on_opening(moto_wire):
    client, url = moto_wire.client, moto_wire.put("a", b"old")
    refused(client.open, url, "wb", if_version=client.stat(url).version, size_hint=6 << 30)


def test_a_large_append_loses_no_rivals_append(wire):
    def rival_first(call):
        wire.put("log", LARGE + b" rival")
        return call.forward()

    wire.relay.inject(rival_first, where=lambda call: call.key == "log" and publishes(call))
    append(wire.client, wire.put("log", LARGE), b" mine")
    assert wire.get("log")[len(LARGE) :] == b" rival mine"


def test_a_server_that_wants_no_quotes(moto_wire):
    def literal(call):
        wanted = (call.headers.get(name, "") for name in ("if-match", "x-amz-copy-source-if-match"))
        quoted = any('"' in text for text in wanted)
        return faults.refuse(412, "PreconditionFailed")(call) if quoted else call.forward()

    moto_wire.relay.always(literal)
    client, url = moto_wire.client, moto_wire.put("a", b"1")
    old = client.stat(url).version
    client.write_bytes(url, b"2", if_version=old)
    with pytest.raises(keelfs.FileChangedError):
        client.write_bytes(url, b"bad", if_version=old)
    append(client, url, b"3")
    moto_wire.relay.operations()
    append(client, url, b"4")
    assert moto_wire.relay.operations().count("PutObject") == 1
    client.copy(url, moto_wire / "b")
    moto_wire.new_client().copy(url, moto_wire / "c", overwrite=True)
    assert [moto_wire.get(key) for key in "abc"] == [b"234"] * 3


def test_many_threads_share_one_probe_beside_their_keys(wire):
    client = wire.client
    with ThreadPoolExecutor(16) as pool:
        urls = [wire / f"mine/{number}" for number in range(16)]
        list(pool.map(lambda url: client.write_bytes(url, b"", overwrite=False), urls))
    client.write_bytes(wire / "other/a", b"", overwrite=False)
    (scratch,) = {call.key for call in wire.relay.calls if is_probe(call)}
    assert scratch.startswith("mine/") and probes(wire).count("PutObject") == 2
    assert len(wire.keys()) == 17


def test_plain_writes_and_copies_need_no_probe(moto_wire):
    moto_wire.client.write_bytes(moto_wire / "a", b"1")
    moto_wire.client.rename(moto_wire / "a", moto_wire / "b", overwrite=True)
    assert probes(moto_wire) == []


def test_a_probe_leaves_no_version(wire):
    wire.s3.put_bucket_versioning(Bucket=wire.bucket, VersioningConfiguration={"Status": "Enabled"})
    append(wire.client, wire / "a", b"1")
    wire.client.copy(wire / "a", wire / "b")
    listed = wire.s3.list_object_versions(Bucket=wire.bucket)
    assert [each["Key"] for each in listed["Versions"]] == ["a", "b"]
    assert not listed.get("DeleteMarkers") and wire.uploads() == []


def test_credentials_that_cannot_delete_are_given_nothing_to_delete(moto_wire):
    moto_wire.relay.always(faults.denied, "DeleteObject")
    append(moto_wire.client, moto_wire / "a", b"1")
    moto_wire.client.copy(moto_wire / "a", moto_wire / "b")
    assert (moto_wire.keys(), moto_wire.uploads()) == (["a", "b"], [])


def test_credentials_that_cannot_delete_are_refused_too(moto_wire):
    moto_wire.relay.always(faults.denied, "DeleteObject")
    moto_wire.relay.always(ignoring(*CONDITIONS))
    refused(moto_wire.client.open, moto_wire.put("a", b"1"), "a")


def test_a_denial_in_one_directory_says_nothing_of_another(moto_wire):
    moto_wire.relay.always(faults.denied, where=lambda call: call.key.startswith("theirs/"))
    moto_wire.relay.always(ignoring(*CONDITIONS))
    with pytest.raises(PermissionError):
        moto_wire.client.write_bytes(moto_wire / "theirs/a", b"", overwrite=False)
    refused(moto_wire.client.write_bytes, moto_wire / "mine/a", b"", overwrite=False)


def test_where_no_probe_is_allowed_a_write_looks_first(moto_wire):
    moto_wire.relay.always(faults.denied, where=is_probe)
    moto_wire.relay.always(ignoring(*CONDITIONS))
    moto_wire.client.write_bytes(moto_wire / "a", b"first", overwrite=False)
    with pytest.raises(FileExistsError):
        moto_wire.client.write_bytes(moto_wire / "a", b"second", overwrite=False)


@pytest.mark.parametrize("honoured", [True, False])
@pytest.mark.parametrize("step", range(3))
def test_a_probe_that_fails_proves_nothing(moto_wire, step, honoured):
    client, url = moto_wire.new_client(max_attempts=1), moto_wire / "a"
    moto_wire.relay.inject(faults.internal_error, after=step)
    moto_wire.relay.always(ignoring(*() if honoured else CONDITIONS))
    with pytest.raises(OSError, match="InternalError") as error:
        client.write_bytes(url, b"", overwrite=False)
    assert error.value.filename == url and moto_wire.keys() == []
    assert client.backend(url).decides_conditions(url) == honoured


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_child_does_not_wait_for_its_parents_probe(moto_wire):
    held = moto_wire.relay.inject(faults.stall, where=is_probe)
    client = moto_wire.new_client(timeout=0.5)
    with ThreadPoolExecutor(1) as pool:
        parent = pool.submit(client.write_bytes, moto_wire / "parent", b"", overwrite=False)
        assert moto_wire.relay.hanging.wait(30) and held.fired
        if not (child := os.fork()):
            try:
                client.write_bytes(moto_wire / "child", b"", overwrite=False)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        parent.result()
    assert moto_wire.keys() == ["child", "parent"]


def test_a_listing_passes_over_a_probe_that_is_under_way(moto_wire):
    moto_wire.put(f"d/{SCRATCH}-0123", b"0")
    moto_wire.put("d/a", b"")
    assert moto_wire.client.listdir(moto_wire / "d") == ["a"]


def test_the_longest_key_leaves_room_for_a_probe(moto_wire):
    key = "é" * 511 + "/a"
    moto_wire.client.write_bytes(moto_wire / key, b"", overwrite=False)
    assert moto_wire.keys() == [key]


@pytest.mark.parametrize("undone", [False, True])
def test_a_copy_in_parts_is_of_one_version(moto_wire, monkeypatch, undone):
    first, second = content(5 * MIB + 99, 1), content(5 * MIB + 99, 2)

    def replace_first(call):
        moto_wire.put("a", second)
        reply = call.forward(without=["x-amz-copy-source-if-match"])
        if undone:
            moto_wire.put("a", first)
        return reply

    monkeypatch.setattr(writing, "COPY_PART", 5 * MIB)
    moto_wire.relay.inject(replace_first, "UploadPartCopy", after=1)
    moto_wire.new_client(concurrency=1).copy(
        moto_wire.put("a", first), moto_wire / "b", overwrite=True
    )
    whole = moto_wire.get("b") == (first if undone else second)
    assert whole and moto_wire.uploads() == []


def test_a_lost_race_leaves_the_programs_random_numbers_alone(memory_place, monkeypatch):
    client, url = memory_place.client, memory_place / "log"
    client.write_bytes(url, b"old ")
    backend = client.backend(url)
    extend = backend.extend

    def rival_first(old, options):
        monkeypatch.undo()
        writer = extend(old, options)
        client.write_bytes(url, b"rival ")
        return writer

    monkeypatch.setattr(backend, "extend", rival_first)
    state = random.getstate()
    append(client, url, b"mine")
    assert client.read_bytes(url) == b"rival mine" and random.getstate() == state
