"""Azurite keeps no versions, so a mock serves one blob's, and Microsoft's client checks it."""

import errno
from urllib.parse import parse_qsl, urlsplit

import pytest
from azure.storage.blob import ContainerClient

import keelfs
from tests.web.web_server import Handler, web_server

OLD, NEW = "2025-01-02T03:04:05.0000001Z", "2025-01-02T03:04:05.0000002Z"
VERSIONS = {OLD: b"old", NEW: b"newer"}
TIME = "Thu, 02 Jan 2025 03:04:05 GMT"
URL = "az://box/a"


class Blobs(Handler):
    def do_GET(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        if "versions" in query.get("include", "").split(","):
            return self.list_one(int(query.get("marker", 0)))
        if (data := VERSIONS.get(version_id := query.get("versionid", NEW))) is None:
            return self.reply(404, headers={"x-ms-error-code": "BlobNotFound"})
        headers = {"ETag": f'"0x{len(data)}"', "Last-Modified": TIME, "x-ms-version-id": version_id}
        headers["Content-Range"] = f"bytes 0-{len(data) - 1}/{len(data)}"
        self.reply(206, data, headers | {"x-ms-blob-type": "BlockBlob"})

    do_HEAD = do_GET

    def list_one(self, index):
        name, version_id = [("a", OLD), ("a", NEW), ("ab", OLD)][index]
        size, current = len(VERSIONS[version_id]), "<IsCurrentVersion>true</IsCurrentVersion>"
        page = f"""<EnumerationResults><Blobs><Blob><Name>{name}</Name>
            <VersionId>{version_id}</VersionId>{current * (version_id == NEW)}<Properties>
            <Last-Modified>{TIME}</Last-Modified><Etag>0x{size}</Etag>
            <BlobType>BlockBlob</BlobType><Content-Length>{size}</Content-Length></Properties>
            </Blob></Blobs><NextMarker>{(index + 1) % 3 or ""}</NextMarker></EnumerationResults>"""
        self.reply(200, page.encode(), {"Content-Type": "application/xml"})

    def do_PUT(self):
        self.server.seen.append(self.headers["x-ms-copy-source"])
        self.reply(202, headers={"ETag": '"0x9"', "x-ms-copy-status": "success"})


@pytest.fixture
def site():
    with web_server() as site:
        site.RequestHandlerClass = Blobs
        yield site


def test_versions_are_listed_read_and_copied(site):
    with ContainerClient(f"{site.url}/dummy", "box") as microsoft:
        theirs = [(b.version_id, b.size) for b in microsoft.list_blobs(include=["versions"])]
        assert microsoft.download_blob("a", version_id=OLD).readall() == b"old"
    connection = f"BlobEndpoint={site.url}/dummy;SharedAccessSignature=sv=1&sig=dummy"
    client = keelfs.Client(azure_connection_string=connection)
    new, old = client.versions(URL)
    assert [(each.version_id, each.size) for each in (old, new)] == theirs[:2]
    assert (new.is_current, old.is_current) == (True, False)
    assert client.read_bytes(URL, version_id=OLD) == b"old"
    assert (client.read_bytes(URL), client.stat(URL, version_id=OLD)) == (b"newer", old)
    for missing in ("2020-01-01T00:00:00.0000000Z", "null"):
        with pytest.raises(FileNotFoundError, match="No such version"):
            client.read_bytes(URL, version_id=missing)
    client.copy(URL, URL, version_id=OLD, overwrite=True)
    source = urlsplit(site.seen[-1])
    assert source.path == "/dummy/box/a"
    assert dict(parse_qsl(source.query)) == {"versionid": OLD, "sv": "1", "sig": "dummy"}


def test_azurite_never_passes_off_the_current_version(azurite_server):
    client, url = keelfs.Client(**azurite_server.settings), f"az://{azurite_server.new_bucket()}/a"
    client.write_bytes(url, b"current")
    assert [each.version_id for each in client.versions(url)] == ["null"]
    assert client.read_bytes(url, version_id="null") == b"current"
    for call in (client.read_bytes, client.stat):
        with pytest.raises(OSError) as caught:  # not EACCES, so the signature covers the id
            call(url, version_id=OLD)
        assert caught.value.errno == errno.ENOTSUP
