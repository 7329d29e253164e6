"""Google Cloud Storage's JSON API, in memory. Run as a program, given a loopback port.

It has the calls that keelfs makes and those that Google's client needs to check them, with the
documented limits. It checks no token.
"""

import base64
import datetime
import email
import email.utils
import gzip
import hashlib
import http.server
import itertools
import json
import re
import sys
import threading
import time
from urllib.parse import parse_qsl, unquote, urlsplit

from fastcrc import crc32

REWRITE_STEP = 4 << 20
VERSIONS_IN_A_PAGE = 2  # Google may end a page early
EDITABLE = """cacheControl contentDisposition contentEncoding contentLanguage contentType customTime
    metadata storageClass""".split()  # noqa: SIM905

buckets, objects, sessions, cached = {}, {}, {}, {}
noncurrent = {}  # by bucket, name and generation
generations = itertools.count(time.time_ns() // 1000)
lock = threading.RLock()


class Refused(Exception):
    """Its arguments are a status, a reason and a message."""


def encoded(digest):
    return base64.b64encode(digest).decode()


def now():
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


class Call:
    """A method returns a document, or a status, headers and a body."""

    def __init__(self, method, target, headers, body):
        self.method, self.headers, self.body = method, headers, body
        self.path, self.query = urlsplit(target).path, dict(parse_qsl(urlsplit(target).query))

    def answer(self):
        try:
            with lock:
                result = self.route()
        except Refused as refusal:
            status, reason, message = refusal.args
            if self.path.startswith("/download"):
                return status, {"content-type": "text/html"}, message.encode()
            errors = [{"message": message, "domain": "global", "reason": reason}]
            result = {"error": {"code": status, "message": message, "errors": errors}}
        if isinstance(result, dict):
            status = result.get("error", {}).get("code", 200)
            return status, {"content-type": "application/json"}, json.dumps(result).encode()
        return result

    def route(self):
        for pattern, action in ROUTES.items():
            pattern = pattern.replace("*", "([^/]+)").replace("V1", "/storage/v1")
            if found := re.fullmatch(pattern, f"{self.method} {self.path}"):
                return action(self, *map(unquote, found.groups()))
        raise Refused(400, "invalid", "No such call")

    def bucket(self, name):
        if name not in buckets:
            raise Refused(404, "notFound", "The specified bucket does not exist.")
        if (
            buckets[name].get("billing", {}).get("requesterPays")
            and "userProject" not in self.query
        ):
            raise Refused(400, "required", "Bucket is a requester pays bucket; no user project.")
        return buckets[name]

    def find(self, bucket, name, generation=None):
        self.bucket(bucket)
        found = noncurrent.get((bucket, name, str(generation))) or objects[bucket].get(name)
        if not found or str(generation or found[0]["generation"]) != found[0]["generation"]:
            raise Refused(404, "notFound", f"No such object: {bucket}/{name}")
        return found

    def retire(self, bucket, name):
        old = objects[bucket].pop(name, None)
        if old and buckets[bucket].get("versioning", {}).get("enabled"):
            noncurrent[bucket, name, old[0]["generation"]] = old[0] | {"timeDeleted": now()}, old[1]

    def require(self, bucket, name, condition="ifGenerationMatch"):
        if not (wanted := self.query.get(condition, "0")).isdecimal():
            raise Refused(400, "invalid", f"Invalid long value: '{wanted}'.")
        live = objects[bucket][name][0]["generation"] if name in objects[bucket] else "0"
        if condition in self.query and wanted != live:
            raise Refused(
                412, "conditionNotMet", "A pre-condition that you specified did not hold."
            )

    def store(self, bucket, name, given, data, key_name="kmsKeyName", composed=False):
        self.bucket(bucket)
        if name in (".", "..") or re.search("[\r\n]", name) or len(name.encode()) > 1024:
            raise Refused(400, "invalid", "The specified object name is not valid.")
        checksum = encoded(crc32.iscsi(data).to_bytes(4))
        claimed = given.get("crc32c") or self.headers.get("x-goog-hash", "").partition("crc32c=")[2]
        if claimed and claimed != checksum:
            raise Refused(
                400, "invalid", f'Provided CRC32C "{claimed}" doesn\'t match "{checksum}".'
            )
        self.require(bucket, name)
        resource = {"storageClass": "STANDARD"} | {k: given[k] for k in EDITABLE if given.get(k)}
        resource |= {"kind": "storage#object", "bucket": bucket, "name": name, "crc32c": checksum}
        resource |= {"size": str(len(data)), "generation": str(next(generations))}
        resource |= {"metageneration": "1", "updated": now(), "timeCreated": now()}
        if not composed:
            resource["md5Hash"] = encoded(hashlib.md5(data).digest())
        if key := self.query.get(key_name):
            if "/cryptoKeyVersions/" in key:
                raise Refused(400, "invalid", "A key is named without its version.")
            resource["kmsKeyName"] = f"{key}/cryptoKeyVersions/1"
        self.retire(bucket, name)
        objects[bucket][name] = resource, data
        return resource

    def create_bucket(self):
        if (name := (given := json.loads(self.body))["name"]) in buckets:
            raise Refused(409, "conflict", "You already own this bucket.")
        buckets[name], objects[name] = given | {"timeCreated": now()}, {}
        return buckets[name]

    def list_buckets(self):
        return {"kind": "storage#buckets", "items": list(buckets.values())}

    def delete_bucket(self, bucket):
        if self.bucket(bucket) and objects[bucket]:
            raise Refused(409, "conflict", "The bucket you tried to delete is not empty.")
        del buckets[bucket]
        return 204, {}, b""

    def list_objects(self, bucket):
        self.bucket(bucket)
        prefix, start = self.query.get("prefix", ""), self.query.get("startOffset", "")
        if self.query.get("versions", "").lower() == "true":
            return self.list_versions(bucket, prefix)
        after = bytes.fromhex(self.query.get("pageToken", "")).decode()
        entries = {}
        for name in sorted(n for n in objects[bucket] if n.startswith(prefix) and n >= start):
            end = name.find("/", len(prefix)) + 1 if "delimiter" in self.query else 0
            entries[name[:end] or name] = None if end else objects[bucket][name][0]
        names = [name for name in entries if name > after]
        page = names[: min(int(self.query.get("maxResults", 1000)), 1000)]
        result = {
            "kind": "storage#objects",
            "nextPageToken": page != names and page[-1].encode().hex(),
            "items": [entries[name] for name in page if entries[name]],
            "prefixes": [name for name in page if not entries[name]],
        }
        return {name: value for name, value in result.items() if value}

    def list_versions(self, bucket, prefix):
        stored = (resource for resource, _ in (*noncurrent.values(), *objects[bucket].values()))
        items = [r for r in stored if r["bucket"] == bucket and r["name"].startswith(prefix)]
        items.sort(key=lambda resource: resource["name"])
        end = (start := int(self.query.get("pageToken", 0))) + VERSIONS_IN_A_PAGE
        following = {"nextPageToken": str(end)} if items[end:] else {}
        return {"kind": "storage#objects", "items": items[start:end]} | following

    def get(self, bucket, name):
        return self.find(bucket, name, self.query.get("generation"))[0]

    def delete(self, bucket, name):
        self.find(bucket, name)
        self.retire(bucket, name)
        return 204, {}, b""

    def download(self, bucket, name):
        resource, data = self.find(bucket, name, self.query.get("generation"))
        self.require(bucket, name)
        if resource.get("cacheControl", "").startswith("public"):
            resource, data = cached.setdefault((self.path, *self.query.items()), (resource, data))
        if self.query.get("ifGenerationNotMatch") == resource["generation"]:
            return 304, {}, b""
        updated = datetime.datetime.fromisoformat(resource["updated"])
        headers = {"last-modified": email.utils.format_datetime(updated, True)}
        headers["x-goog-generation"] = resource["generation"]
        if resource.get("contentEncoding") == "gzip":
            if "gzip" not in self.headers.get("accept-encoding", ""):
                return 200, headers, gzip.decompress(data)
            headers["content-encoding"] = "gzip"
        if not (span := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("range", ""))):
            return 200, headers | {"x-goog-hash": f"crc32c={resource['crc32c']}"}, data
        first = int(span[1]) if span[1] else max(len(data) - int(span[2]), 0)
        end = min(int(span[2]) + 1, len(data)) if span[1] and span[2] else len(data)
        if first >= len(data):
            raise Refused(416, "", "Request range not satisfiable")
        headers["content-range"] = f"bytes {first}-{end - 1}/{len(data)}"
        return 206, headers, memoryview(data)[first:end]

    def insert(self, bucket):
        given, data = {"contentType": self.headers.get("content-type")}, self.body
        if self.query["uploadType"] == "multipart":
            boundary = given["contentType"].partition("boundary=")[2].strip('"').encode()
            _, first, second, _ = (b"\r\n" + data).split(b"\r\n--" + boundary)
            head, _, data = second.partition(b"\r\n\r\n")
            given = {"contentType": head.partition(b":")[2].strip().decode()}
            given |= json.loads(first.partition(b"\r\n\r\n")[2])
        elif self.query["uploadType"] == "resumable":
            sessions[number := str(len(sessions))] = self, bytearray()
            place = (
                f"http://{self.headers['host']}{self.path}?uploadType=resumable&upload_id={number}"
            )
            return 200, {"location": place}, b""
        return self.store(bucket, self.query.get("name") or given["name"], given, data)

    def resume(self, bucket):
        start, data = sessions[number := self.query["upload_id"]]
        if isinstance(data, dict):
            return data
        first, total = re.fullmatch(r"bytes (\d*).*/(.+)", self.headers["content-range"]).groups()
        if int(first or 0) > len(data) or (total == "*" and len(self.body) % (256 << 10)):
            raise Refused(400, "invalid", "A chunk is a multiple of 256 KiB, and leaves no gap.")
        data += self.body[len(data) - int(first or 0) :]
        if total != str(len(data)):
            return 308, {"range": f"bytes=0-{len(data) - 1}"}, b""
        given, start.headers = json.loads(start.body), self.headers
        made = start.store(bucket, start.query.get("name") or given["name"], given, bytes(data))
        sessions[number] = start, made
        return made

    def compose(self, bucket, name):
        asked = json.loads(self.body)
        if not 1 <= len(asked["sourceObjects"]) <= 32:
            raise Refused(400, "invalid", "A composition takes 1 to 32 source objects.")
        sources = [
            self.find(bucket, s["name"], s.get("generation")) for s in asked["sourceObjects"]
        ]
        if len(classes := {resource["storageClass"] for resource, _ in sources}) > 1:
            raise Refused(400, "invalid", "The source objects must have one storage class.")
        given = (asked.get("destination") or {}) | {"storageClass": classes.pop()}
        made = self.store(bucket, name, given, b"".join(data for _, data in sources), composed=True)
        for resource, _ in sources if asked.get("deleteSourceObjects") else ():
            del objects[bucket][resource["name"]]
        return made

    def rewrite(self, bucket, name, target_bucket, target):
        resource, data = self.find(bucket, name, self.query.get("sourceGeneration"))
        self.require(bucket, name, "ifSourceGenerationMatch")
        done = min(int(self.query.get("rewriteToken", 0)) + REWRITE_STEP, len(data))
        result = {"totalBytesRewritten": str(done), "objectSize": str(len(data))}
        if done < len(data):
            return result | {"done": False, "rewriteToken": str(done)}
        given = json.loads(self.body or "{}") or resource | {"storageClass": None}
        made = self.store(target_bucket, target, given, data, "destinationKmsKeyName")
        return result | {"done": True, "resource": made}

    def batch(self):
        head = f"Content-Type: {self.headers['content-type']}\r\n\r\n".encode()
        if len(calls := email.message_from_bytes(head + self.body).get_payload()) > 100:
            raise Refused(400, "invalid", "A batch holds at most 100 calls.")
        parts = []
        for call in calls:
            method, target, *_ = call.get_payload().split()
            status, _, body = Call(method, target, {}, b"").answer()
            parts.append(
                "--batch_0\r\nContent-Type: application/http\r\n"
                f"Content-ID: <response-{call.get('content-id', '').strip('<>')}>\r\n\r\n"
                f"HTTP/1.1 {status} Done\r\nContent-Length: {len(body)}\r\n\r\n{body.decode()}\r\n"
            )
        headers = {"content-type": "multipart/mixed; boundary=batch_0"}
        return 200, headers, f"{''.join(parts)}--batch_0--\r\n".encode()

    def token(self):
        """Stands for the `token_uri` of a service account's key."""
        return {"access_token": f"token-{next(generations)}", "expires_in": 3600}


ROUTES = {
    "POST V1/b": Call.create_bucket,
    "GET V1/b": Call.list_buckets,
    "GET V1/b/*": Call.bucket,
    "DELETE V1/b/*": Call.delete_bucket,
    "GET V1/b/*/o": Call.list_objects,
    "GET V1/b/*/o/*": Call.get,
    "DELETE V1/b/*/o/*": Call.delete,
    "GET /downloadV1/b/*/o/*": Call.download,
    "POST /uploadV1/b/*/o": Call.insert,
    "PUT /uploadV1/b/*/o": Call.resume,
    "POST V1/b/*/o/*/compose": Call.compose,
    "POST V1/b/*/o/*/rewriteTo/b/*/o/*": Call.rewrite,
    "POST /batchV1": Call.batch,
    "POST /token": Call.token,
}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        body = self.rfile.read(size := int(self.headers.get("content-length", 0)))
        if len(body) == size:
            status, headers, body = Call(self.command, self.path, self.headers, body).answer()
            self.send_response(status)
            self.send_header("x-guploader-uploadid", f"upload-{time.time_ns()}")
            for header in (*headers.items(), ("content-length", len(body))):
                self.send_header(*header)
            if self.close_connection:  # or the client may send its next request on it
                self.send_header("connection", "close")
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def log_request(self, *outcome):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024


if __name__ == "__main__":
    Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
