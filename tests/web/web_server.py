"""A web server that can be as limited, and as unreliable, as real ones are."""

import contextlib
import gzip
import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Site(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.redirects = {}
        self.seen = []
        # What the next requests get: a status, a reply's bytes, or "cut" for half of the body.
        self.faults = []
        self.validator = "ETag"
        self.style = "ranges"

    def handle_error(self, request, client_address):
        """Clients hang up on replies that they have no use for."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def reply(self, status, body=b"", headers=(), cut=False):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        if self.server.style == "unsized" or (self.server.style == "streamed" and status == 200):
            self.send_header("Connection", "close")
        else:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection |= cut

    def do_GET(self):
        site = self.server
        site.seen.append((self.path, self.headers))
        fault = site.faults.pop(0) if site.faults else None
        if isinstance(fault, int):
            return self.reply(fault)
        if isinstance(fault, bytes):
            self.close_connection = True
            return self.wfile.write(fault)
        if self.path in site.redirects:
            return self.reply(302, headers={"Location": site.redirects[self.path]})
        if (data := site.files.get(self.path)) is None:
            return self.reply(404)
        headers = {"Content-Type": "text/html" if self.path.endswith("/") else "text/plain"}
        if site.validator == "ETag":
            headers["ETag"] = f'"{hashlib.md5(data[:4096] + data[-4096:]).hexdigest()}"'
            if self.headers["If-None-Match"] == headers["ETag"]:
                return self.reply(304, headers=headers)
        elif site.validator:
            headers["Last-Modified"] = (
                f"Fri, 01 Jan 2021 00:00:{data[0] % 60 if data else 0:02} GMT"
            )
        if site.style == "gzip":
            data, headers["Content-Encoding"] = gzip.compress(data, 1, mtime=0), "gzip"
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        if not wanted or site.style in ("whole", "unsized"):
            return self.reply(200, data, headers, fault == "cut")
        start = int(wanted[1]) if wanted[1] else max(len(data) - int(wanted[2]), 0)
        end = min(int(wanted[2]) + 1, len(data)) if wanted[1] and wanted[2] else len(data)
        if start >= len(data):
            return self.reply(416, headers={"Content-Range": f"bytes */{len(data)}"})
        if site.style == "capped":
            end = min(end, start + 500_000)
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        self.reply(
            200 if site.style == "always 200" else 206, data[start:end], headers, fault == "cut"
        )


@contextlib.contextmanager
def web_server():
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()
