"""A client's settings, and which backend serves a URL under them."""

import collections
import contextlib
import errno
import functools
import os
from collections.abc import Iterable
from typing import Any, Literal, Self, overload

from keelfs import registry, settings, urls
from keelfs.cache import Caches, Mount
from keelfs.errors import SettingError, os_error, redact
from keelfs.filesystems import FileInfo, ReadableFileSystem, WriteOptions
from keelfs.registry.table import resolved
from keelfs.settings import Settings
from keelfs.tasks import mutex, setup_lock
from keelfs.urls import URL, to_url

# The settings given for each prefix; those for all URLs are under "".
Configuration = dict[str, dict[str, Any]]
# The backends built for one prefix, by scheme.
_Mounts = dict[str, tuple[registry.Registration, Mount]]


class Unavailable:
    """As a setting's value: the parent process had one that could not be brought to this worker."""


def comparable(url: str) -> str:
    """One spelling of a URL, to match against prefixes."""
    scheme, path = urls.scheme_of(url), urls.split_scheme(url)[1]
    if scheme == "file":
        if path != url and path.startswith("localhost/"):
            path = path.removeprefix("localhost")
        return urls.as_directory("file://" + os.path.abspath(path))
    if scheme in ("memory", "ram"):
        return urls.as_directory("memory:/" + os.path.normpath("/" + path.lstrip("/")))
    return urls.as_directory(f"{scheme}://{path}")


def _longest(prefixes: list[str], url: str) -> str:
    return next(filter(comparable(url).startswith, prefixes), "") if prefixes else ""


def _falls_under(prefixes: list[str], prefix: str, url: str) -> bool:
    return _longest(prefixes, url) == prefix


def batch_width(mounts: Iterable[Mount]) -> int:
    """How many of a batch's calls to make at once, given the mount of each."""
    counts = collections.Counter(mounts).items()
    return max((mount.backend.width(count) for mount, count in counts), default=1)


class _Routes:
    """A configuration and the backends built from it. `configure` swaps it as a whole."""

    def __init__(self, configuration: Configuration) -> None:
        self.configuration = configuration
        self.prefixes = sorted(filter(None, configuration), key=len, reverse=True)
        self.mounts: dict[str, _Mounts] = {prefix: {} for prefix in ("", *self.prefixes)}
        self.general_mounts = self.mounts[""]

    def settings_under(self, prefix: str) -> Settings:
        values: dict[str, Any] = {}
        for shorter in sorted(self.configuration, key=len):
            if prefix.startswith(shorter):
                values |= self.configuration[shorter]
        return Settings(**values)

    def usable_settings(self, prefix: str, scheme: str) -> Settings:
        """Refuse to go on without a setting that may decide which store a URL leads to."""
        values = self.settings_under(prefix)
        for name, value in vars(values).items():
            if value is Unavailable and scheme not in ("file", "memory", "ram"):
                where = f" under {redact(prefix)!r}" if prefix else ""
                raise SettingError(
                    f"The parent process's setting {name!r}{where} could not be brought to this "
                    "worker, since it does not pickle; give it to keelfs.configure here too"
                )
        return values

    def prefix_of(self, url: str) -> str:
        return _longest(self.prefixes, url)


class _Caches(Caches):
    shared = False
    """Whether several clients with equal settings use them."""


class Routing:
    """The part of `Client` that holds its state."""

    def __init__(self, **values: Any) -> None:
        self._adopt({"": settings.from_environment() | settings.parse(values)})

    def _adopt(self, configuration: Configuration, parent: Caches | None = None) -> None:
        self._routes = _Routes(configuration)
        self._caches = _Caches(self.settings(), parent)

    def _twin(self) -> Self:
        """Another client, which shares caches and connections until either is configured."""
        twin = object.__new__(type(self))
        with mutex:
            self._caches.shared = True
            twin._routes, twin._caches = self._routes, self._caches
        return twin

    def configure(self, prefix: URL | None = None, **values: Any) -> None:
        """Change settings: for all URLs, or for those under a prefix.

        A prefix is matched at `/`, and the longest wins. The caches start afresh; open files
        keep the settings that they were opened with.
        """
        parsed = settings.parse(values)
        where = "" if prefix is None else comparable(to_url(prefix))
        if where and (fixed := sorted(parsed.keys() & settings.CLIENT_WIDE)):
            raise SettingError(f"The setting {fixed[0]!r} is for the whole client, not a prefix")
        self._amend({where: parsed})

    def _amend(self, changes: Configuration) -> None:
        with mutex:
            old = self._routes.configuration
            new = old | {where: old.get(where, {}) | values for where, values in changes.items()}
            if self._caches.shared:
                self._adopt(new, self._caches)
            else:
                self._routes = _Routes(new)
                self._caches.restart(self.settings())

    def settings(self, url: URL | None = None) -> Settings:
        """Return the settings in force for a URL, or those for all URLs."""
        routes = self._routes
        return routes.settings_under("" if url is None else routes.prefix_of(to_url(url)))

    def backend(self, url: URL) -> ReadableFileSystem:
        """Return the backend that serves a URL, to ask what it can do or about a file, uncached."""
        return self._mount(to_url(url)).backend

    def stats(self) -> dict[str, int]:
        """Return what this client has counted: requests, retries, bytes, hits, misses and more."""
        return self._caches.counters.snapshot() | {"cached_bytes": self._caches.blocks.used}

    def invalidate(self, url: URL | None = None) -> None:
        """Drop what is cached about a URL and all below it, or about everything."""
        if url is None:
            for mounts in self._routes.mounts.values():
                for _, mount in list(mounts.values()):
                    if mount.disk:
                        mount.disk.forget_tree(None)
            self._caches.forget_tree(None)
        else:
            url = to_url(url)
            self._mount(url).invalidate(url, tree=True)

    def cached_stat(self, url: str) -> FileInfo | None:
        """Return what `stat` would if it is cached, else None. This never waits."""
        with contextlib.suppress(OSError):
            if mount := self._mount(url, build=False):
                return mount.cached_stat(url)
        return None

    @overload
    def _mount(self, url: str) -> Mount: ...

    @overload
    def _mount(self, url: str, build: Literal[False]) -> Mount | None: ...

    def _mount(self, url: str, build: bool = True) -> Mount | None:
        routes = self._routes
        scheme, marker, _ = url.partition("://")
        if not marker or scheme not in resolved:
            scheme = "file" if url and ":/" not in url else urls.scheme_of(url)
        mounts = routes.mounts[routes.prefix_of(url)] if routes.prefixes else routes.general_mounts
        known = mounts.get(scheme)
        if known is not None and known[0] is resolved.get(scheme):
            return known[1]
        if not build:
            return None
        with setup_lock:
            claim = registry.lookup(scheme, url)
            with mutex:  # these two belong together
                routes, caches = self._routes, self._caches
            prefix = routes.prefix_of(url)
            mounts = routes.mounts[prefix]
            known = mounts.get(scheme)
            if known is None or known[0] is not claim:
                if known is not None:
                    caches.forget_tree(None)  # the scheme has a new backend
                values = routes.usable_settings(prefix, scheme)
                serves = functools.partial(_falls_under, routes.prefixes, prefix)
                mount = Mount(claim.create(values, url), values, caches, serves)
                known = mounts[scheme] = (claim, mount)
        return known[1]

    def _writable(self, url: str) -> Mount:
        mount = self._mount(url)
        if not mount.backend.capabilities.writable:
            raise os_error(errno.EROFS, url)
        return mount

    def _prepare_write(
        self, url: str, options: WriteOptions, durable: bool | None = None
    ) -> tuple[Mount, WriteOptions]:
        mount = self._writable(url)
        if options.conditional and not mount.backend.capabilities.conditional_writes:
            reason = "This filesystem cannot decide a conditional write atomically"
            raise os_error(errno.ENOTSUP, url, reason)
        if options.write_args and not mount.backend.capabilities.write_args:
            raise os_error(errno.ENOTSUP, url, "This filesystem takes no write_args")
        if not options.overwrite and options.if_version is not None:
            raise ValueError("if_version needs the file to exist, so it must be overwritten")
        if mount.settings.durable if durable is None else durable:
            options = options._replace(durable=True)
        return mount, options
