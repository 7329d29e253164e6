"""The least that a backend can be: the required operations, over a dictionary."""

import errno
import hashlib
import threading
import time

from keelfs import Capabilities, FileInfo, FileSystem, Writer, urls
from keelfs.errors import file_changed, os_error
from keelfs.filesystems.rules import check_condition

FILES = {}
_lock = threading.RLock()


def store(key, data):
    with _lock:
        FILES[key] = (bytes(data), time.time_ns())


class ReadOnly(FileSystem):
    capabilities = Capabilities(writable=False, flat=True)

    def file(self, url):
        if (found := FILES.get(self.path(url))) is None:
            return None
        version = hashlib.sha1(found[0]).hexdigest() if self.capabilities.versions else None
        return FileInfo(url, len(found[0]), found[1], False, version)

    def keys_below(self, url):
        prefix = self.path(urls.as_directory(url))
        return [key.removeprefix(prefix) for key in list(FILES) if key.startswith(prefix)]

    def stat(self, url):
        if not (info := self.file(url)) and not self.keys_below(url):
            raise os_error(errno.ENOENT, url)
        return info or FileInfo(url, 0, 0, True, None)

    def scandir(self, url):
        if not self.capabilities.listable:
            raise os_error(errno.ENOTSUP, url)
        if not (keys := self.keys_below(url)):
            raise os_error(errno.ENOTDIR if self.file(url) else errno.ENOENT, url)
        return [
            FileInfo(urls.join(url, name or "/"), 0, 0, True, None)
            if slash
            else self.file(urls.join(url, name))
            for name, slash in {key.partition("/")[:2] for key in keys}
        ]

    def read_into(self, url, offset, buffer, version):
        with _lock:
            if version not in (self.stat(url).version, None):
                raise file_changed(url)
            data = FILES[self.path(url)][0][offset : offset + len(buffer)]
        buffer[: len(data)] = data
        return len(data)


class Unlisted(ReadOnly):
    """Like a plain web server."""

    capabilities = Capabilities(writable=False, remote=True, versions=False, listable=False)


class ToyWriter(Writer):
    def __init__(self, backend, url, options):
        self.backend, self.url, self.options, self.data = backend, url, options, bytearray()
        self.check()

    def check(self):
        check_condition(self.url, self.backend.file(self.url), self.options)

    def write(self, data):
        self.data += data

    def publish(self):
        store(self.backend.path(self.url), self.data)

    def commit(self):
        with _lock:
            self.check()
            self.publish()
            return self.backend.file(self.url)

    def abort(self):
        self.data.clear()


class Writable(ReadOnly):
    capabilities = Capabilities(conditional_writes=True, flat=True)
    writer = ToyWriter

    def create(self, url, options):
        if url.endswith("/"):
            raise os_error(errno.EISDIR, url)
        return self.writer(self, url, options)

    def remove(self, url):
        with _lock:
            if self.stat(url).is_dir:
                raise os_error(errno.EISDIR, url)
            del FILES[self.path(url)]


class Unconditional(Writable):
    capabilities = Capabilities(remote=True, versions=False, flat=True)
