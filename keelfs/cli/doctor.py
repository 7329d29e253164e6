"""`doctor`: how keelfs is set up for a URL, what the store does, and what to change."""

from __future__ import annotations

import contextlib
import copy
import itertools
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import click

from keelfs import urls
from keelfs.cli.session import Session, subcommand
from keelfs.cli.terminal import escaped, human_size, say
from keelfs.errors import NoSuchBucketError, redact

if TYPE_CHECKING:
    from keelfs.client import Client
    from keelfs.filesystems import FileInfo

_MOST_READ = 256 << 20
_WRITTEN = 64 << 20
_WORTH_TIMING = 8 << 20
_FAR_SECONDS = 0.1
_SLOW_BYTES_PER_SECOND = 50e6
_REMEDIES: dict[type[OSError], str] = {
    NoSuchBucketError: "Check the bucket's name, and that the endpoint above has it.",
    FileNotFoundError: "Nothing has this name. Give the URL of a file or a directory that exists.",
    PermissionError: "Give other credentials, or grant these the right that was denied.",
    ConnectionError: "Check the endpoint, the proxy variables and ca_bundle.",
    TimeoutError: "Check the endpoint and the firewall; for a slow server, raise timeout.",
}
_FAR = "The server is slow or far away. Run in its region, or read in batches and set cache_dir."
_NO_CONDITIONS = (
    "Modes x and a, overwrite=False and if_version are refused here. Have one writer for each name."
)


def _tell(name: str, value: str) -> None:
    say(escaped(f"  {name:<16} {redact(value)}"))


def _timed(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def _tell_settings(client: Client, url: str) -> None:
    from keelfs.client.configuration import comparable
    from keelfs.registry import declared

    say("Settings (the others have their defaults)")
    for given in client.configuration.explain(comparable(url)):
        value = "***" if declared.is_secret(given.name) else given.value
        where = f", for {given.prefix}" if given.prefix else ""
        _tell(given.name, f"{value}  (from {given.source or 'an option'}{where})")


class _Examination:
    def __init__(self, client: Client, url: str) -> None:
        self.failed = False
        self.advice: list[str] = []
        self._url = url
        self._client = copy.copy(client)
        self._client.configure(url, cache=False, retry_timeout=5)

    @contextlib.contextmanager
    def _check(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failed = True
            _tell(name, f"FAILED: {error.strerror or error}")
            self.advice += [text for kind, text in _REMEDIES.items() if isinstance(error, kind)][:1]

    def describe(self) -> None:
        with self._check("credentials"):
            for name, value in self._client.backend(self._url).describe(self._url):
                _tell(name, value)

    def look(self) -> FileInfo | None:
        """Return the largest file that is at hand."""
        client, files = self._client, []
        with self._check("stat"):
            files = [found := client.stat(self._url)]
            _tell("stat", "allowed")
            if found.is_dir:
                with self._check("list"):
                    files = list(itertools.islice(client.find(self._url), 1000))
                    _tell("list", "allowed")
        return max((info for info in files if not info.is_dir), key=lambda i: i.size, default=None)

    def time_round_trip(self, url: str) -> None:
        with self._check("round trip"):
            seconds = sorted(_timed(lambda: self._client.stat(url)) for _ in range(5))[2]
            _tell("round trip", f"{seconds * 1000:.1f} ms")
            if seconds > _FAR_SECONDS:
                self.advice.append(_FAR)

    def _tell_speed(self, name: str, size: int, seconds: float) -> None:
        if size < _WORTH_TIMING:
            return _tell(name, "allowed; for its speed, name a large file or give --write")
        _tell(name, f"{human_size(size / seconds)}/s over {human_size(size)}")
        if size / seconds < _SLOW_BYTES_PER_SECOND:
            self.advice.append("The link is slow. Look for a proxy or a gateway on the way.")

    def read(self, file: FileInfo) -> None:
        size = min(file.size, _MOST_READ)
        with self._check("read"):
            seconds = _timed(lambda: self._client.read_bytes(file.url, 0, size))
            self._tell_speed("read", size, seconds)

    def write(self, directory: str) -> None:
        client, url = self._client, urls.join(directory, f".keelfs-doctor-{os.urandom(6).hex()}")
        data = os.urandom(1 << 20) * (_WRITTEN >> 20)
        try:
            with self._check("write"):
                self._tell_speed("write", _WRITTEN, _timed(lambda: client.write_bytes(url, data)))
                self.read(client.stat(url))
                decides = client.backend(url).decides_conditions(url)
                _tell("conditions", "honoured" if decides else "not honoured")
                if not decides:
                    self.advice.append(_NO_CONDITIONS)
        finally:
            with self._check(f"delete {url}"), contextlib.suppress(FileNotFoundError):
                client.remove(url)
                _tell("delete", "allowed")

    def conclude(self) -> None:
        stats = self._client.stats()
        if stats["throttled"]:
            self.advice.append("The server throttles. Use fewer, larger files, or more prefixes.")
        elif stats["retries"] and not self.failed:
            self.advice.append("Requests had to be repeated. Run this with -v to see why.")


@subcommand()
@click.argument("url")
@click.option("--write", is_flag=True, help="Also write a 64 MiB file there, and delete it.")
def doctor(session: Session, url: str, write: bool) -> None:
    """Show the settings and credentials for a URL, try its store, and say what to change."""
    url = urls.to_url(url)
    _tell_settings(session.client, url)
    examination = _Examination(session.client, url)
    say("Store")
    examination.describe()
    file = None if examination.failed else examination.look()
    if file or not examination.failed:
        examination.time_round_trip(file.url if file else urls.as_directory(url))
    if file:
        examination.read(file)
    if write:
        examination.write(urls.parent(url) if file and file.url == url else url)
    examination.conclude()
    say("Advice")
    otherwise = "See what failed above." if examination.failed else "None."
    for line in dict.fromkeys(examination.advice or [otherwise]):
        say(f"  {line}")
    session.failed = examination.failed
