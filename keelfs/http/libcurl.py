"""libcurl through `ctypes`. No other module of this package handles a raw pointer.

pycurl's wheel supplies the library. pycurl itself would call Python for every 16 KiB, and beside
a busy thread each call waits 5 ms for the GIL. So libcurl is given C streams and C functions.
Getting the GIL back costs the same 5 ms, so only calls that block give it up.
"""

import ctypes
import errno
import functools
import importlib.machinery
import importlib.util
import math
import os
import threading
import time
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_long, c_size_t, c_void_p
from typing import Any

from keelfs import buffers
from keelfs.http.transfer import Failure, Route, Transfer

_MAX_HEAD = 64 << 10
_PRETRANSFER_TIME = 0x600035
_FAILURES = {
    **dict.fromkeys((1, 2, 3, 4, 43, 58, 77), Failure.MISCONFIGURED),
    **dict.fromkeys((5, 6), Failure.UNKNOWN_HOST),
    **dict.fromkeys((23, 61), Failure.UNUSABLE),
    7: Failure.REFUSED,
    28: Failure.CONNECT_TIMEOUT,
    60: Failure.UNTRUSTED,
}

# Symbols are looked up in what pycurl's extension links to: libcurl, OpenSSL and the C library.
_package: Any = importlib.util.find_spec("pycurl")
_extension: Any = importlib.machinery.PathFinder.find_spec(
    "_pycurl", _package.submodule_search_locations
)
_quick, _blocking = ctypes.PyDLL(_extension.origin), ctypes.CDLL(_extension.origin)


def _declare(name: str, result: Any, *arguments: Any, library: ctypes.CDLL = _quick) -> Any:
    """Of a variadic function, name only the fixed arguments: Apple's arm64 tells them apart."""
    function = library[name]
    function.restype, function.argtypes = result, arguments
    return function


class _Option(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("id", c_int))


class _Message(ctypes.Structure):
    _fields_ = (("kind", c_int), ("handle", c_void_p), ("code", c_int))


_P = c_void_p
_option_by_name = _declare("curl_easy_option_by_name", ctypes.POINTER(_Option), c_char_p)
_easy_init = _declare("curl_easy_init", _P)
_easy_setopt = _declare("curl_easy_setopt", c_int, _P, c_int)
_easy_getinfo = _declare("curl_easy_getinfo", c_int, _P, c_int)
_easy_perform = _declare("curl_easy_perform", c_int, _P, library=_blocking)
_easy_strerror = _declare("curl_easy_strerror", c_char_p, c_int)
_easy_cleanup = _declare("curl_easy_cleanup", None, _P)
_share_init = _declare("curl_share_init", _P)
_share_setopt = _declare("curl_share_setopt", c_int, _P, c_int)
_share_cleanup = _declare("curl_share_cleanup", c_int, _P)
_slist_append = _declare("curl_slist_append", _P, _P, c_char_p)
_slist_free = _declare("curl_slist_free_all", None, _P)
_multi_init = _declare("curl_multi_init", _P)
_multi_add = _declare("curl_multi_add_handle", c_int, _P, _P)
_multi_remove = _declare("curl_multi_remove_handle", c_int, _P, _P)
_multi_perform = _declare("curl_multi_perform", c_int, _P, _P)
_multi_poll = _declare("curl_multi_poll", c_int, _P, _P, c_int, c_int, _P, library=_blocking)
_multi_wakeup = _declare("curl_multi_wakeup", c_int, _P)
_multi_timeout = _declare("curl_multi_timeout", c_int, _P, _P)
_multi_info = _declare("curl_multi_info_read", ctypes.POINTER(_Message), _P, _P)
_store_new = _declare("X509_STORE_new", _P)
_store_flags = _declare("X509_STORE_set_flags", c_int, _P, c_long)
_store_load = _declare("X509_STORE_load_locations", c_int, _P, _P, _P, library=_blocking)
_store_free = _declare("X509_STORE_free", None, _P)
_use_store = _declare("SSL_CTX_set1_cert_store", None, _P, _P)
_fmemopen = _declare("fmemopen", _P, _P, c_size_t, c_char_p)
_fdopen = _declare("fdopen", _P, c_int, c_char_p)
_setbuf = _declare("setbuf", None, _P, _P)
_fwrite = _declare("fwrite", c_size_t, _P, c_size_t, c_size_t, _P)
_fseek = _declare("fseek", c_int, _P, c_long, c_int)
_ftell = _declare("ftell", c_long, _P)
_fclose = _declare("fclose", c_int, _P)
_python = ctypes.pythonapi
_get_buffer = _declare("PyObject_GetBuffer", c_int, ctypes.py_object, _P, c_int, library=_python)
_release_buffer = _declare("PyBuffer_Release", None, _P, library=_python)
_copy_of = _declare("PyBytes_FromStringAndSize", ctypes.py_object, _P, c_size_t, library=_python)

# `strlen` serves as a callback that answers "go on" or "stop", by the string that it is given.
_FWRITE, _FREAD, _STRLEN = (ctypes.cast(_quick[name], _P) for name in ("fwrite", "fread", "strlen"))
_STOP = ctypes.create_string_buffer(b"!")
_OnBody = ctypes.CFUNCTYPE(c_size_t, _P, c_size_t, c_size_t, _P)
_OnContext = ctypes.CFUNCTYPE(c_int, _P, _P, _P)
_PyBuffer = _P * 10  # a `Py_buffer`, whose first field is the address

_declare("curl_global_init", c_int, c_long)(3)


@functools.cache
def _option(name: str) -> int:
    return int(_option_by_name(name.encode()).contents.id)


@functools.cache
def _authorities(bundle: str) -> int:
    """Parse a bundle once. libcurl would do so for each connection, in more time than TLS takes."""
    path, store = os.fsencode(bundle), _store_new()
    _store_flags(store, 0x88000)  # TRUSTED_FIRST and PARTIAL_CHAIN, as libcurl sets them
    if not _store_load(store, *((None, path) if os.path.isdir(path) else (path, None))):
        _store_free(store)
        raise ValueError(f"no certificate can be read from {bundle!r}")
    return int(store)


def _string_list(lines: list[str]) -> c_void_p:
    return _P(functools.reduce(_slist_append, list(map(str.encode, lines)), None))


class _Stream:
    """A C stream over a buffer or a file. Any thread may ask for its position, or seal it."""

    def __init__(self, target: memoryview | int, mode: bytes) -> None:
        # A view of our own keeps the memory in place, whatever the caller releases.
        self._target = target[:] if isinstance(target, memoryview) else target
        self.sealed = False
        self._sealed_at = 0
        if isinstance(target, int):
            self._target = os.dup(target)
            self.file = _P(_fdopen(self._target, mode))
        else:
            _get_buffer(target, described := _PyBuffer(), 0)
            # Of the modes that write, only "r+" adds no NUL to the data.
            self.file = _P(_fmemopen(described[0], len(target), mode))
            _release_buffer(described)
        if not self.file:
            raise MemoryError
        if b"+" in mode:
            _setbuf(self.file, None)
        self._start = _ftell(self.file) if isinstance(target, int) else 0

    def tell(self) -> int:
        return self._sealed_at if self.sealed else _ftell(self.file) - self._start

    def seal(self) -> int:
        """Have every later read or write of the buffer fail; return how far they got, at least."""
        # Not under `flockfile`: a thread in `tell` would wait for that lock and keep the GIL.
        self._sealed_at, self.sealed = self.tell(), True
        _fseek(self.file, 0, os.SEEK_END)
        self._target = -1
        return self._sealed_at

    def close(self) -> None:
        _fclose(self.file)


class Connection:
    """An easy handle with a connection of its own, for one transfer after another.

    A transfer runs either in a `Multi` or in `perform`. Meanwhile another thread may call `moved`
    and `abort`, which touch the streams and never the handle.
    """

    def __init__(self, route: Route, addresses: str | None) -> None:
        """`addresses` is an entry for libcurl's RESOLVE option; with None it resolves the name."""
        secure = route.origin.startswith("https:")
        self._store = _authorities(route.ca_bundle) if secure and route.ca_bundle else None
        self.route = route
        self.opened_at = self.used_at = time.monotonic()
        self.transfer: Transfer | None = None
        self.handshaking = secure
        self._lock = threading.RLock()
        self._direct = False
        self._method: tuple[str, bool] | None = None
        self._head_bytes = buffers.new_bytes(_MAX_HEAD)[1]
        self._head = _Stream(self._head_bytes, b"r+b")
        self._upload: _Stream | None = None
        self._download: _Stream | None = None
        self._lines = _P()
        self._addresses = _string_list([addresses] if addresses else [])
        self._error = ctypes.create_string_buffer(256)
        self._aborted = ctypes.create_string_buffer(2)
        self._on_body, self._on_context = _OnBody(self._take), _OnContext(self._trust)
        self.handle, self._share = _easy_init(), _P(_share_init())
        for kept in (3, 4, 5):  # addresses, TLS sessions and the connection, whoever drives it
            _share_setopt(self._share, 1, c_int(kept))
        self._configure(route)

    def _set(self, **options: Any) -> None:
        for name, value in options.items():
            _easy_setopt(self.handle, _option(name), _P(value) if isinstance(value, int) else value)

    def _configure(self, route: Route) -> None:
        options: dict[str, Any] = {
            "SHARE": self._share,
            "RESOLVE": self._addresses,
            "HTTP_VERSION": 2,  # 1.1
            "NOSIGNAL": 1,
            "PATH_AS_IS": 1,  # `..` is part of a key
            "HTTP_CONTENT_DECODING": route.decodes,
            "ACCEPT_ENCODING": b"identity" if route.decodes else None,
            "TCP_KEEPALIVE": 1,
            "BUFFERSIZE": 128 << 10,
            "UPLOAD_BUFFERSIZE": 128 << 10,
            "CONNECTTIMEOUT_MS": max(int(route.connect_timeout * 1000), 1),
            "PROXY": route.proxy.encode(),
            "NOPROXY": b"",  # the route has applied the exceptions
            "SUPPRESS_CONNECT_HEADERS": 1,
            "ERRORBUFFER": self._error,
            "HEADERFUNCTION": _FWRITE,
            "HEADERDATA": self._head.file,
            "WRITEFUNCTION": self._on_body,
            "READFUNCTION": _FREAD,
            # Or libcurl would send a body again when a connection dies, and tell nobody.
            "SEEKFUNCTION": _STRLEN,
            "SEEKDATA": _STOP,
            "XFERINFOFUNCTION": _STRLEN,
            "XFERINFODATA": self._aborted,
            "SSL_CTX_FUNCTION": self._on_context,
            "CAINFO": None,
            "CAPATH": b"/dev/null",  # with neither, libcurl would first load the system's bundle
        }
        if route.ca_bundle is None:
            options |= {"SSL_VERIFYPEER": 0, "SSL_VERIFYHOST": 0}
            options |= {"PROXY_SSL_VERIFYPEER": 0, "PROXY_SSL_VERIFYHOST": 0}
        elif route.proxy.startswith("https:"):
            name = "PROXY_CAPATH" if os.path.isdir(route.ca_bundle) else "PROXY_CAINFO"
            options |= {"PROXY_CAINFO": None, "PROXY_CAPATH": None}
            options[name] = os.fsencode(route.ca_bundle)
        options |= zip(("SSLCERT", "SSLKEY"), map(os.fsencode, route.client_cert), strict=False)
        self._set(**options)

    def _trust(self, handle: int, context: int, unused: int) -> int:
        self.handshaking = True
        if self._store is not None:
            _use_store(context, self._store)
        return 0

    def prepare(self, transfer: Transfer) -> None:
        self.transfer, body = transfer, transfer.body
        self._lines = _string_list(transfer.header_lines)
        self._set(HTTPHEADER=self._lines, URL=transfer.url.encode())
        if self._method != (transfer.method, body is None):
            self._method = (transfer.method, body is None)
            self._set(HTTPGET=1, CUSTOMREQUEST=transfer.method.encode())
            if transfer.method == "HEAD" or body is not None:
                self._set(**{"NOBODY" if body is None else "UPLOAD": 1})
        if body is not None:
            self._upload = _Stream(body or memoryview(b" "), b"rb")  # a stream cannot be empty
            if not body:
                self._upload.seal()
            self._set(READDATA=self._upload.file, INFILESIZE_LARGE=len(body))
        _fseek(self._head.file, 0, os.SEEK_SET)

    def perform(self) -> int:
        """Run the transfer on this thread. Python sees only the start of the reply."""
        self._direct = True
        self._set(NOPROGRESS=0)  # for `abort`
        code: int = _easy_perform(self.handle)
        self._set(NOPROGRESS=1)
        self.handshaking = False
        self._seal()  # here, since it may copy
        return code

    def _take(self, address: int, one: int, size: int, unused: int) -> int:
        with self._lock:
            if (transfer := self.transfer) is None:
                return 0
            if self._download is not None:  # libcurl finishes its buffer with the old callback
                return int(_fwrite(address, 1, size, self._download.file))
            if not transfer.status:
                self._read_head(transfer)
            if not transfer.take(_copy_of(address, size)):
                return 0
            if self._direct and transfer.sink and (rest := transfer.sink.direct()) is not None:
                self._download = _Stream(rest, b"r+b")
                self._set(WRITEDATA=self._download.file, WRITEFUNCTION=_FWRITE)
            return size

    def _read_head(self, transfer: Transfer) -> None:
        self.handshaking = False
        transfer.read_head(bytes(self._head_bytes[: _ftell(self._head.file)]))

    def moved(self) -> int:
        """Count the bytes of the two bodies so far."""
        sink, upload, download = self.transfer and self.transfer.sink, self._upload, self._download
        unreported = download.tell() if download and not download.sealed else 0
        return (sink.size if sink else 0) + unreported + (upload.tell() if upload else 0)

    def _seal(self) -> None:
        with self._lock:
            if (transfer := self.transfer) is None:
                return
            if self._upload and not self._upload.sealed:
                transfer.sent = self._upload.seal()
            if self._download and not self._download.sealed and transfer.sink:
                transfer.sink.wrote(self._download.seal())

    def _detach(self) -> None:
        with self._lock:
            self._seal()
            self.transfer = None

    def abort(self) -> None:
        """Let go of the transfer and its buffers at once, even if libcurl is still at work.

        `perform` returns within a second, and the connection is spent.
        """
        self._aborted.value = b"!"
        self._detach()

    def finish(self, code: int) -> tuple[Failure | None, str]:
        """Clear up once libcurl is done with the transfer, and say how it went."""
        if self.transfer is not None and not self.transfer.status:
            self._read_head(self.transfer)
        if self.transfer is not None and self.used_at == self.opened_at:
            microseconds = ctypes.c_int64()
            _easy_getinfo(self.handle, _PRETRANSFER_TIME, byref(microseconds))
            self.transfer.connect_seconds = microseconds.value / 1e6
        self._detach()
        if self._download is not None:
            self._set(WRITEFUNCTION=self._on_body)
        for stream in (self._upload, self._download):
            if stream is not None:
                stream.close()
        _slist_free(self._lines)
        self._upload, self._download, self._lines, self._direct = None, None, _P(), False
        if not code:
            return None, ""
        message = self._error.value or _easy_strerror(code)
        return _FAILURES.get(code, Failure.BROKEN), message.decode(errors="replace")

    def close(self) -> None:
        _easy_cleanup(self.handle)
        _share_cleanup(self._share)
        _slist_free(self._addresses)
        self._head.close()
        del self.handle, self._on_body, self._on_context


class Multi:
    """Runs many transfers on one thread, a step at a time. Any thread may call `wake`."""

    def __init__(self) -> None:
        self._handle = _multi_init()
        if _multi_wakeup(self._handle):  # libcurl got no descriptors to be woken through
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        self._connections: dict[int, Connection] = {}
        self._count, self._milliseconds = byref(c_int()), c_long()

    def add(self, connection: Connection) -> None:
        self._connections[connection.handle] = connection
        _multi_add(self._handle, connection.handle)

    def remove(self, connection: Connection) -> None:
        del self._connections[connection.handle]
        _multi_remove(self._handle, connection.handle)

    def wait(self, seconds: float) -> None:
        """Sleep until a transfer can go on, or `wake` is called."""
        _multi_poll(self._handle, None, 0, math.ceil(seconds * 1000), None)

    def wake(self) -> None:
        _multi_wakeup(self._handle)

    def is_due(self) -> bool:
        """Whether a transfer can go on without waiting for its socket, as a new one can."""
        _multi_timeout(self._handle, byref(self._milliseconds))
        return self._milliseconds.value == 0

    def step(self) -> Iterator[tuple[Connection, int]]:
        """Take every transfer as far as it can go now, and take out those that have ended."""
        _multi_perform(self._handle, self._count)
        while message := _multi_info(self._handle, self._count):
            connection, code = self._connections[message[0].handle], message[0].code
            self.remove(connection)
            yield connection, code
