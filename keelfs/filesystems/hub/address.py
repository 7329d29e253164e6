"""From an `hf://` URL to a place in a repository, and to the Hub's own URLs for it."""

import errno
import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from keelfs import urls
from keelfs.errors import invalid_url, os_error

_URL = re.compile(
    r"(?P<repository>(?:(?P<kind>models|datasets|spaces|kernels)/)?+(?P<name>[\w.-]+/[\w.-]+))"
    r"(?:@(?P<revision>refs/convert/[\w.-]+|refs/pr/\d+|[^/]+))?(?:/(?P<path>.*))?",
    re.DOTALL,
).fullmatch
_COMMIT = re.compile(r"[0-9a-f]{40}").fullmatch


class Address(NamedTuple):
    url: str
    kind: str
    name: str
    revision: str
    path: str

    @classmethod
    def parse(cls, url: str) -> "Address":
        if not (found := _URL(rest := urls.split_scheme(url)[1])):
            raise invalid_url(url, "Expected hf://[datasets/]owner/repository[@revision][/path]")
        if {".", ".."} & {*rest.split("/"), unquote(found["revision"] or "")}:
            raise os_error(errno.ENOENT, url)  # a server would take these as steps up its own path
        revision, path = unquote(found["revision"] or "main"), (found["path"] or "").rstrip("/")
        return cls(url, found["kind"] or "models", found["name"], revision, path)

    @property
    def is_fixed(self) -> bool:
        """Whether the revision is a commit, which unlike a branch or a tag cannot move."""
        return bool(_COMMIT(self.revision))

    @property
    def spelling(self) -> str:
        """The one URL for all that name this place."""
        return f"hf://{self._repository}@{self._revision}/{self.path}".removesuffix("/")

    @property
    def file_target(self) -> str:
        return f"/{self._repository}/resolve/{self._revision}/{quote(self.path)}"

    def api_target(self, call: str) -> str:
        path = f"/{quote(self.path, safe='')}" if self.path else ""
        return f"/api/{self.kind}/{self.name}/{call}/{self._revision}{path}"

    @property
    def _repository(self) -> str:
        return self.name if self.kind == "models" else f"{self.kind}/{self.name}"

    @property
    def _revision(self) -> str:
        return quote(self.revision, safe="")
