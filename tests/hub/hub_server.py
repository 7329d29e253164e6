"""A Hugging Face Hub on loopback, with a second server for large files' storage."""

import base64
import hashlib
import json
import re
import threading
import time
from urllib.parse import parse_qs, quote, unquote, urlsplit

from tests.web.web_server import Handler

LARGE = 1000
PAGE = 3
ROUTE = re.compile(
    r"/(?:api/(?:resolve-cache/)?)?(?:models/)?((?:datasets/)?[^/]+/[^/]+)"
    r"/(resolve|cached|tree|revision|paths-info|preupload|commits|commit)/([^/]+)/?(.*)"
)
BUCKET_ROUTE = re.compile(r"(?:/api)?/buckets/org/bucket/?([^/]*)/?(.*)")


def blob_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Hub:
    def __init__(self, site, storage):
        site.RequestHandlerClass, site.hub = HubHandler, self
        self.site, self.storage, self.url = site, storage, site.url
        self.commits, self.branches, self.tokens, self.history = {}, {}, {}, {}
        self.bucket, self.committing = {}, threading.Lock()
        self.link = lambda target: self.url + target

    def push(self, repository, files, branch="main"):
        """Commit changes; None deletes a file."""
        files = self.commits.get(self.branches.get((repository, branch)), {}) | files
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = {name: data for name, data in files.items() if data is not None}
        self.history[commit] = [
            commit,
            *self.history.get(self.branches.get((repository, branch)), ()),
        ]
        self.branches[repository, branch] = commit
        return commit

    def sign(self, data):
        path = f"/{hashlib.sha256(data).hexdigest()}?signature={len(self.site.seen)}"
        self.storage.files[path] = data
        return self.storage.url + path


def entry(name, data):
    if data is None:
        return {"type": "directory", "oid": "0" * 40, "size": 0, "path": name}
    found = {"type": "file", "oid": blob_id(data), "size": len(data), "path": name}
    lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 134}
    return found | ({"lfs": lfs, "oid": blob_id(b"pointer")} if len(data) > LARGE else {})


class HubHandler(Handler):
    def refuse(self, status, code):
        self.reply(status, headers={"X-Error-Code": code})

    def json(self, document, headers=()):
        self.reply(200, json.dumps(document).encode(), headers)

    def do_GET(self):
        self.server.seen.append((self.path, self.headers))
        self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.server.faults:
            fault = self.server.faults.pop(0)
            return self.reply(*fault if isinstance(fault, tuple) else [fault])
        self.hub, url = self.server.hub, urlsplit(self.path)
        self.query = {name: values[0].lower() for name, values in parse_qs(url.query).items()}
        if self.path in self.server.files:  # a Hub may be its own storage
            return super().do_GET()
        if found := BUCKET_ROUTE.fullmatch(url.path):
            return self.on_bucket(found[1], unquote(found[2]))
        found = ROUTE.fullmatch(url.path) or ROUTE.fullmatch(url.path + "/revision/main")
        self.repository, call, self.revision, path = map(unquote, found.groups())
        token = self.hub.tokens.get(self.repository)
        known = (self.repository, "main") in self.hub.branches
        if not known or (token and self.headers["Authorization"] != f"Bearer {token}"):
            if self.headers["Authorization"]:
                return self.refuse(404, "RepoNotFound")
            return self.reply(401, headers={"X-Error-Message": "Invalid username or password."})
        self.commit = self.hub.branches.get((self.repository, self.revision), self.revision)
        if self.commit not in self.hub.commits:
            return self.refuse(404, "RevisionNotFound")
        self.files = self.hub.commits[self.commit]
        getattr(self, "on_" + call.replace("-", "_"))(path)

    do_HEAD = do_POST = do_GET

    def on_resolve(self, path):
        if (data := self.files.get(path)) is None:
            return self.refuse(404, "EntryNotFound")
        headers = {"X-Repo-Commit": self.commit}
        if len(data) > LARGE:
            digest = hashlib.sha256(data).hexdigest()
            headers |= {"X-Linked-ETag": f'"{digest}"', "X-Linked-Size": str(len(data))}
            return self.reply(302, headers=headers | {"Location": self.hub.sign(data)})
        cached = f"/api/resolve-cache/{self.repository}/cached/{self.commit}/{quote(path)}"
        self.reply(307, headers=headers | {"Location": cached})

    def on_cached(self, path):
        data = self.files[path]
        self.send_response(200)
        self.send_header("X-Repo-Commit", self.commit)
        self.send_header("ETag", f'W/"{blob_id(data)}"')
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    def everything(self):
        above = {name[: at.start()] for name in self.files for at in re.finditer("/", name)}
        return dict.fromkeys(sorted(above)) | self.files

    def on_tree(self, path):
        inside, deep = f"{path}/".lstrip("/"), self.query.get("recursive") == "true"
        entries = [
            entry(name, data)
            for name, data in self.everything().items()
            if name.startswith(inside) and (deep or "/" not in name[len(inside) :])
        ]
        if path and not entries:
            return self.refuse(404, "EntryNotFound")
        self.page(entries, deep)

    def on_commits(self, path):
        commit = {"date": "2025-01-02T03:04:05.000Z", "title": "", "message": "", "authors": []}
        self.page([commit | {"id": each} for each in self.hub.history[self.commit]])

    def page(self, entries, deep=False):
        start = int(self.query.get("cursor", 0))
        following = f"{self.path.partition('?')[0]}?recursive={deep}&cursor={start + PAGE}"
        link = {"Link": f'<{self.hub.link(following)}>; rel="next"'}
        self.json(entries[start : start + PAGE], link if entries[start + PAGE :] else {})

    def on_revision(self, path):
        self.json({"id": self.repository, "sha": self.commit})

    def on_paths_info(self, path):
        names, known = parse_qs(self.body.decode())["paths"], self.everything()
        self.json([entry(name, known[name]) for name in names if name in known])

    def on_preupload(self, path):
        how = {"uploadMode": "regular", "shouldIgnore": False}
        self.json({"files": [file | how for file in json.loads(self.body)["files"]]})

    def on_commit(self, path):
        changes = [json.loads(line)["value"] for line in self.body.splitlines()[1:]]
        files = {
            change["path"]: base64.b64decode(change["content"]) if "content" in change else None
            for change in changes
        }
        if not self.hub.committing.acquire(blocking=False):
            return self.reply(412, headers={"X-Error-Message": "A commit has happened since."})
        time.sleep(0.02)
        commit = self.hub.push(self.repository, files, self.revision)
        self.hub.committing.release()
        url = f"{self.hub.url}/{self.repository}/commit/{commit}"
        self.json({"commitUrl": url, "commitOid": commit})

    def on_bucket(self, call, path):
        self.files, when = self.hub.bucket, "2025-01-02T03:04:05.000Z"
        described = {
            name: entry(name, data) | {"xetHash": blob_id(data or b""), "mtime": when}
            for name, data in self.everything().items()
        }
        if call == "resolve":
            return self.reply(302, headers={"Location": self.hub.sign(self.files[path])})
        if call == "tree":
            parent = path.rstrip("/")
            return self.json([e for n, e in described.items() if n.rpartition("/")[0] == parent])
        if call == "paths-info":
            return self.json(
                [described[n] for n in json.loads(self.body)["paths"] if n in self.files]
            )
        for line in self.body.splitlines():  # a batch, of which only deletes are known here
            del self.files[json.loads(line)["path"]]
        self.json(
            {"id": "org/bucket", "private": False, "createdAt": when, "size": 0, "totalFiles": 0}
        )
