"""Directories that are blobs: Hadoop's and blobfuse's, and those of a hierarchical account.

Azurite has no hierarchical accounts, so the relay adds what Microsoft's reference says of them.
"""

import errno
from xml.sax.saxutils import escape

import pytest

from tests.support import fault_kinds as faults

DIRECTORIES = ["t", "t/a", "t/a-b", "t/a/deep", "t/empty"]
FILES = ["t/a-b/x", "t/a.txt", "t/a/deep/y", "t/a/z", "t/b"]


def make_hierarchical(wire):
    def page_of_one(call):
        prefix, at = call.query.get("prefix", ""), int(call.query.get("marker", 0))
        blobs = list(wire.microsoft.list_blobs(prefix or None, include=["metadata"]))
        if "delimiter" in call.query:
            blobs = [blob for blob in blobs if "/" not in blob.name[len(prefix) :]]
        blobs.sort(key=lambda blob: blob.name.split("/"))
        item = ""
        for blob in blobs[at : at + 1]:
            kind = "directory" if blob.metadata else "file"
            tag, slash = (
                ("BlobPrefix", "/") if blob.metadata and "delimiter" in call.query else ("Blob", "")
            )
            item = (
                f"<{tag}><Name>{escape(blob.name)}{slash}</Name><Properties><Etag>{blob.etag}</Etag>"
                f"<ResourceType>{kind}</ResourceType><Content-Length>{blob.size}</Content-Length>"
                f"</Properties></{tag}>"
            )
        marker = f"<NextMarker>{at + 1 if blobs[at + 1 :] else ''}</NextMarker>"
        body = f"\ufeff<EnumerationResults><Blobs>{item}</Blobs>{marker}</EnumerationResults>"
        return faults.answer(200, body.encode())(call)

    def holds_something(call):
        return any(wire.microsoft.list_blob_names(name_starts_with=f"{call.key}/"))

    always = wire.relay.always
    always(page_of_one, "ListObjectsV2")
    always(faults.refuse(400, "InvalidUri"), where=lambda call: call.key.endswith("/"))
    always(faults.refuse(409, "DirectoryIsNotEmpty"), "DeleteObject", where=holds_something)
    always(faults.refuse(400, "FeatureNotYetSupported"), "DeleteObjects")


@pytest.fixture(params=["flat", "hierarchical"])
def tree(wire, request):
    for name in DIRECTORIES:
        wire.put(name, b"", metadata={"Hdi_isfolder": "true"})
    for name in FILES:
        wire.put(name, name.encode())
    if request.param == "flat":
        wire.relay.always(
            lambda call: call.forward(query=call.query | {"maxresults": "1"}), "ListObjectsV2"
        )
    else:
        make_hierarchical(wire)
    return wire


def test_they_are_listed_once_in_order_and_as_directories(tree):
    client = tree.new_client(cache=False)
    assert client.listdir(tree / "t") == ["a", "a-b", "a.txt", "b", "empty"]
    assert [info.url for info in client.find(tree / "t")] == [tree / name for name in FILES]
    assert client.isdir(tree / "t/empty") and client.isdir(tree / "t/empty/")
    assert client.listdir(tree / "t/empty") == []
    for mode in ("rb", "ab"):
        with pytest.raises(IsADirectoryError), client.open(tree / "t/empty", mode) as file:
            file.read() if mode == "rb" else file.write(b"x")
    with pytest.raises(IsADirectoryError):
        client.remove(tree / "t/a")


def test_they_are_made_and_removed(tree):
    client = tree.new_client(cache=False)
    client.mkdir(tree / "t/empty/new")
    assert client.listdir(tree / "t/empty") == ["new"]
    with pytest.raises(OSError) as error:
        client.rmdir(tree / "t/empty")
    assert error.value.errno == errno.ENOTEMPTY
    client.rmdir(tree / "t/empty/new")
    client.rmdir(tree / "t/empty")
    assert not client.exists(tree / "t/empty")
    client.rmtree(tree / "t")
    assert tree.keys() == []


def test_they_are_synced_and_moved(tree, tmp_path):
    assert tree.client.sync(tree / "t", tmp_path / "t").copied == len(FILES)
    assert tree.client.sync(tmp_path / "t", tree / "t", delete=True).copied == 0
    assert {name: (tmp_path / name).read_text() for name in FILES} == {name: name for name in FILES}
    tree.client.rename(tree / "t", tmp_path / "moved")
    assert (tmp_path / "moved/empty").is_dir() and tree.keys() == []
