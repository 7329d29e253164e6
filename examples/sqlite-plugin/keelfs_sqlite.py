"""`sqlite://dir/name`: files as rows of the database that `backend_options` names."""

import contextlib
import errno
import os
import sqlite3
import time
import uuid
from collections.abc import Iterator

from keelfs import Capabilities, FileInfo, FileSystem, SettingError, Settings, WriteOptions, Writer
from keelfs.errors import file_changed, os_error
from keelfs.filesystems.rules import check_condition
from keelfs.urls import as_directory

KEELFS_INTERFACE = (1, 0)

_TABLE = "CREATE TABLE IF NOT EXISTS files (name PRIMARY KEY, size, mtime_ns, version, data)"
_FILE = "SELECT size, mtime_ns, version, rowid FROM files WHERE name = ?"
_BELOW = "SELECT name, size, mtime_ns, version FROM files WHERE name >= ?1 AND name < ?1 || ?2"


class SQLiteFileSystem(FileSystem):
    """As on S3, a name is a key, and a directory is there while some name starts with it."""

    # `remote` puts the caches in front, and lets calls run in parallel.
    capabilities = Capabilities(remote=True, conditional_writes=True, flat=True)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if not (database := (settings.backend_options or {}).get("database")):
            raise SettingError("sqlite:// needs the setting backend_options={'database': PATH}")
        self.database = os.path.abspath(database)
        with self.transaction("sqlite://") as db:
            db.execute(_TABLE)

    @contextlib.contextmanager
    def transaction(self, url: str, kind: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        """A connection for each call is safe with threads and with `fork`."""
        try:
            with contextlib.closing(sqlite3.connect(self.database, timeout=60)) as db, db:
                db.execute(f"BEGIN {kind}")
                yield db
        except (sqlite3.Error, OverflowError) as error:
            raise os_error(errno.EIO, url, f"{self.database}: {error}") from error

    def file(self, db: sqlite3.Connection, url: str) -> FileInfo | None:
        row = db.execute(_FILE, [self.path(url)]).fetchone()
        return FileInfo(url, row[0], row[1], False, row[2]) if row else None

    def below(self, db: sqlite3.Connection, url: str) -> sqlite3.Cursor:
        return db.execute(_BELOW, [self.path(as_directory(url)), chr(0x10FFFF)])

    def describe(self, db: sqlite3.Connection, url: str) -> FileInfo:
        if info := self.file(db, url):
            return info
        if self.path(url) and not self.below(db, url).fetchone():
            raise os_error(errno.ENOENT, url)
        return FileInfo(url, 0, 0, True, None)

    def stat(self, url: str) -> FileInfo:
        with self.transaction(url, "DEFERRED") as db:
            return self.describe(db, url)

    def scandir(self, url: str) -> set[FileInfo]:
        directory, entries = as_directory(url), set()
        with self.transaction(url, "DEFERRED") as db:
            for key, size, mtime_ns, version in self.below(db, url):
                name, deeper, _ = key.removeprefix(self.path(directory)).partition("/")
                facts = (0, 0, True, None) if deeper else (size, mtime_ns, False, version)
                entries.add(FileInfo(directory + (name or "/"), *facts))
            if not entries and not self.describe(db, url).is_dir:
                raise os_error(errno.ENOTDIR, url)
        return entries

    def read_into(self, url: str, offset: int, buffer: memoryview, version: str | None) -> int:
        with self.transaction(url, "DEFERRED") as db:
            if not (row := db.execute(_FILE, [self.path(url)]).fetchone()):
                raise os_error(errno.ENOENT, url)
            if version not in (None, row[2]):
                raise file_changed(url)
            with db.blobopen("files", "data", row[3], readonly=True) as blob:
                blob.seek(min(offset, len(blob)))
                data = blob.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def create(self, url: str, options: WriteOptions) -> Writer:
        if url.endswith("/"):
            raise os_error(errno.EISDIR, url)
        with self.transaction(url, "DEFERRED") as db:  # fail early; the commit decides
            check_condition(url, self.file(db, url), options)
        return _Writer(self, url, options)

    def remove(self, url: str) -> None:
        with self.transaction(url) as db:
            if self.describe(db, url).is_dir:
                raise os_error(errno.EISDIR, url)
            db.execute("DELETE FROM files WHERE name = ?", [self.path(url)])


class _Writer(Writer):
    """Holds the file in memory: SQLite takes a value whole, and up to 1 GB."""

    def __init__(self, backend: SQLiteFileSystem, url: str, options: WriteOptions) -> None:
        self.backend, self.url, self.options, self.data = backend, url, options, bytearray()

    def write(self, data: memoryview) -> None:
        self.data += data

    def commit(self) -> FileInfo:
        info = FileInfo(self.url, len(self.data), time.time_ns(), False, uuid.uuid4().hex)
        row = [self.backend.path(self.url), info.size, info.mtime_ns, info.version, self.data]
        with self.backend.transaction(self.url) as db:
            check_condition(self.url, self.backend.file(db, self.url), self.options)
            db.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", row)
        return info

    def abort(self) -> None:
        self.data.clear()
