"""adlfs, against a loopback server whose copies finish in the background, as Azure's may."""

import base64
import http.server
import threading
from urllib.parse import urlsplit

import pytest

import keelfs


class Blobs(http.server.BaseHTTPRequestHandler):
    """A blob is its content, and the states that its copy has yet to show."""

    def log_message(self, *arguments):
        pass

    def reply(self, status, headers=(), body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    @property
    def name(self):
        return urlsplit(self.path).path.rpartition("/")[2]

    def do_HEAD(self):
        server = self.server
        if self.name not in server.blobs:
            return self.reply(404, {"x-ms-error-code": "BlobNotFound"})
        headers = {"ETag": '"1"', "x-ms-blob-type": "BlockBlob"}
        headers["Last-Modified"] = "Wed, 02 Jan 2030 03:00:00 GMT"
        headers["Content-Length"] = len(server.blobs[self.name])
        if self.name == "target":
            state = server.states.pop(0) if len(server.states) > 1 else server.states[0]
            if state == "success":
                server.blobs["target"] = server.copying
            headers["x-ms-copy-status"] = state
            headers["Content-Length"] = len(server.copying)  # which proves nothing
        return self.reply(200, headers)

    def do_GET(self):
        listing = b"<EnumerationResults><Blobs/><NextMarker/></EnumerationResults>"
        self.reply(200, {"Content-Type": "application/xml"}, listing)

    def do_PUT(self):
        self.server.copying = self.server.blobs[self.headers["x-ms-copy-source"].split("/")[-1]]
        self.server.blobs[self.name] = b""
        self.reply(202, {"x-ms-copy-status": "pending", "x-ms-copy-id": "1"})

    def do_DELETE(self):
        del self.server.blobs[self.name]
        self.reply(202)


@pytest.fixture
def azure():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blobs) as server:
        server.blobs = {"source": b"data"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        connection = (
            f"DefaultEndpointsProtocol=http;AccountName=a;AccountKey={base64.b64encode(b'k').decode()}"
            f";BlobEndpoint=http://127.0.0.1:{server.server_port}/a"
        )
        server.client = keelfs.Client(backend_options={"connection_string": connection})
        yield server
        server.shutdown()


def test_a_move_waits_for_the_copy(azure):
    azure.states = ["pending"] * 4 + ["success"]
    azure.client.rename("az://box/source", "az://box/target")
    assert azure.blobs == {"target": b"data"}


def test_a_copy_that_fails_later_keeps_the_source(azure):
    azure.states = ["pending", "failed"]
    with pytest.raises(OSError, match="ended as failed"):
        azure.client.rename("az://box/source", "az://box/target")
    assert azure.blobs["source"] == b"data"
