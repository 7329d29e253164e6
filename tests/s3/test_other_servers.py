"""Default calls on servers that lack a part of the protocol or bend it, as the relay plays them."""

import dataclasses
import errno
import re

import pytest

import keelfs
from keelfs.filesystems.object_store import writing
from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import MIB, content

pytestmark = pytest.mark.usefixtures("no_backoff")


def rewriting(pattern, replacement, **query):
    def fault(call):
        asked = {name: text for name, text in (call.query | query).items() if text is not None}
        reply = call.forward(query=asked)
        return dataclasses.replace(reply, body=re.sub(pattern, replacement, reply.body))

    return fault


@pytest.mark.parametrize(
    ("status", "code", "operation", "size"),
    [
        (501, "NotImplemented", "PutObject", 1),
        (400, "InvalidArgument", "PutObject", 1),
        (501, "NotImplemented", "CreateMultipartUpload", 5 * MIB + 1),
        (400, "InvalidArgument", "UploadPart", 5 * MIB + 1),
    ],
)
def test_a_server_that_refuses_crc32_gets_md5(
    moto_wire, monkeypatch, status, code, operation, size
):
    def refuse_checksums(call):
        names = [name for name in call.headers if name.startswith("x-amz-checksum-")]
        refusal = faults.answer(status, faults.error_xml(code, f"Unsupported header {names}"))
        return refusal(call) if names else call.forward()

    monkeypatch.setattr(writing, "part_size", lambda total: 5 * MIB)
    moto_wire.relay.always(refuse_checksums, operation)
    with moto_wire.client.open(moto_wire / "a", "wb") as file:
        file.write(content(size))
    assert moto_wire.get("a") == content(size)
    moto_wire.relay.calls.clear()
    moto_wire.client.write_bytes(moto_wire / "b", b"1")
    assert ["content-md5" in call.headers for call in moto_wire.relay.calls] == [True]
    if operation == "PutObject":  # one that the caller chose is never dropped
        with pytest.raises(OSError, match="x-amz-checksum-sha1"):
            moto_wire.client.write_bytes(
                moto_wire / "b", b"", write_args={"ChecksumAlgorithm": "SHA1"}
            )


@pytest.mark.parametrize("overwrite", [True, False])
def test_a_server_that_cannot_copy(moto_wire, overwrite):
    unable = faults.refuse(501, "NotImplemented")
    moto_wire.relay.always(unable, where=lambda call: "x-amz-copy-source" in call.headers)
    url = moto_wire.put("a", b"data", ContentType="text/x")
    moto_wire.client.rename(url, moto_wire / "b", overwrite=overwrite)
    assert (moto_wire.keys(), moto_wire.get("b"), moto_wire.uploads()) == (["b"], b"data", [])
    assert moto_wire.client.backend(url).headers(moto_wire / "b")["content-type"] == "text/x"


@pytest.mark.parametrize(("status", "code"), [(400, "InvalidArgument"), (405, "MethodNotAllowed")])
def test_other_ways_to_lack_bulk_delete(moto_wire, status, code):
    moto_wire.relay.always(faults.refuse(status, code), "DeleteObjects")
    moto_wire.client.remove_many([moto_wire.put(name, b"") for name in "ab"])
    assert moto_wire.keys() == []


@pytest.mark.parametrize(
    "fault",
    [
        rewriting(b">true</IsTruncated", b">True</IsTruncated", **{"max-keys": "1"}),
        rewriting(b"<IsTruncated>.*</IsTruncated>", b"", **{"max-keys": "1"}),
        rewriting(b"^", b"", **{"encoding-type": None}),
        rewriting(rb"\.\d+Z</Last", b"+00:00</Last"),
        rewriting(b'&quot;|&#34;|(?<=<ETag>)"|"(?=</ETag>)', b""),
    ],
    ids=["True", "only a token", "no encoding", "an offset", "bare ETags"],
)
def test_listings_in_other_dialects(moto_wire, fault):
    client = moto_wire.new_client(cache=False)
    expected = [client.stat(moto_wire.put(name, b"1")) for name in ("a b", "a%20b", "a+b")]
    moto_wire.relay.always(fault, "ListObjectsV2")
    assert list(client.find(moto_wire.url)) == expected


def test_a_gateways_own_statuses_pass(moto_wire):
    for status in range(520, 525):
        moto_wire.relay.inject(faults.answer(status))
    assert moto_wire.client.read_bytes(moto_wire.put("a", b"1")) == b"1"


@pytest.mark.parametrize(
    ("code", "number"), [("QuotaExceeded", errno.EDQUOT), ("InvalidObjectState", errno.EPERM)]
)
def test_a_403_that_is_not_about_credentials(moto_wire, code, number):
    moto_wire.relay.always(faults.refuse(403, code))
    with pytest.raises(OSError, match=code) as error:
        moto_wire.client.copy(moto_wire / "a", moto_wire / "b")
    assert error.value.errno == number


@pytest.mark.parametrize("proxy", ["http://127.0.0.1", "127.0.0.1", "http://me:pw@127.0.0.1/"])
def test_a_proxy_with_no_port_is_at_80(moto_wire, monkeypatch, proxy):
    def note(origin, bundle, proxy, *rest):
        raise keelfs.SettingError(proxy)

    monkeypatch.setattr("keelfs.filesystems.s3.account.Route", note)
    with pytest.raises(keelfs.SettingError, match=r"^http://(me:pw@)?127\.0\.0\.1:80$"):
        moto_wire.new_client(proxy=proxy).exists(moto_wire / "a")
