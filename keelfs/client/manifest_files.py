"""Finding and mapping the file of a manifest, in any process on any host."""

import contextlib
import errno
from typing import TYPE_CHECKING, Any

from keelfs import urls
from keelfs.cache.manifest.table import MAX_HEADER, Table, parse_header
from keelfs.client.configuration import comparable
from keelfs.errors import FormatError, file_changed, os_error, redact
from keelfs.tasks import PerProcess, RLock

if TYPE_CHECKING:
    from keelfs.client.client import Client


def absolute(url: str) -> str:
    """One spelling of a URL, which does not depend on the working directory."""
    if urls.scheme_of(url) == "file":
        return comparable(url).removeprefix("file://")[:-1] or "/"
    return urls.without_slash(f"{urls.scheme_of(url)}://{urls.split_scheme(url)[1]}")


class ManifestFile:
    """Where a manifest is saved, and once it has been opened, which one that was.

    A pickle holds just that, and maps the same local file again if its host has it.
    """

    def __init__(self, where: str, path: str = "", digest: str = "") -> None:
        self._where, self._path, self._digest = where, path, digest
        self._mapped: Table | None = None
        self._opening = PerProcess(RLock)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._where, self._path, self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ManifestFile) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> str:
        return self._digest or self._where

    def __repr__(self) -> str:
        return f"<manifest {redact(self._where or self._path)!r}>"

    def table(self, client: "Client") -> Table:
        """Map the file, which `client` fetches if need be. It must not be under a manifest."""
        with self._opening.get():
            if self._mapped is None:
                self._mapped = self._map(client)
        return self._mapped

    def _map(self, client: "Client") -> Table:
        if self._path:
            with contextlib.suppress(OSError, FormatError):
                if (table := Table(self._path, self._where or self._path)).digest == self._digest:
                    return table
        if not (where := self._where):
            reason = "The manifest is gone with the process that built it; save it before pickling"
            raise os_error(errno.ENOENT, self._path, reason)
        with client.open(where, "rb") as file:  # so that a foreign file is not downloaded
            parse_header(file.read(MAX_HEADER), file.info.size, where)
        table = Table(path := str(client.local(where)), where)
        if self._digest not in ("", table.digest):
            raise file_changed(where, "The manifest has been replaced since it was loaded")
        table.verify()
        self._path, self._digest = path, table.digest
        return table
