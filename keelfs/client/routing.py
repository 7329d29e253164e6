"""A client's settings, and which backend serves a URL under them."""

import collections
import contextlib
import dataclasses
import errno
import os
from collections.abc import Callable, Iterable
from typing import Any, Literal, overload

from keelfs import counters, registry, urls
from keelfs.cache import Caches, Mount
from keelfs.cache.manifest.filesystem import ManifestFileSystem
from keelfs.cache.manifest.table import Table
from keelfs.client.configuration import Configuration, Unavailable, comparable
from keelfs.errors import SettingError, os_error, redact
from keelfs.filesystems import FileInfo, FileSystem, ReadableFileSystem, WriteOptions
from keelfs.registry import Registration, declared
from keelfs.registry.table import BUILT_IN, resolved
from keelfs.settings import Settings
from keelfs.tasks import PerProcess, RLock, mutex, setup_lock, show_logs, waited_microseconds
from keelfs.urls import URL, to_url


def _longest(prefixes: list[str], url: str) -> str:
    return next(filter(comparable(url).startswith, prefixes), "") if prefixes else ""


def check_covers(manifest: Table, prefix: str) -> None:
    """Refuse the manifest of another directory, under which every file would seem to be missing."""
    if not prefix.startswith(comparable(manifest.url)):
        raise SettingError(f"The manifest is of {manifest.url!r}, not of {redact(prefix)!r}")


def batch_width(mounts: Iterable[Mount]) -> int:
    """How many of a batch's calls to make at once, given the mount of each."""
    counts = collections.Counter(mounts).items()
    return max((mount.backend.width(count) for mount, count in counts), default=1)


class Routes:
    """A configuration and the backends built from it. `configure` swaps it as a whole."""

    def __init__(self, configuration: Configuration) -> None:
        self.configuration = configuration
        self.prefixes = sorted({g.prefix for g in configuration} - {""}, key=len, reverse=True)
        self.mounts: dict[str, dict[str, tuple[Registration, Mount]]]
        self.mounts = {prefix: {} for prefix in ("", *self.prefixes)}
        """By prefix and scheme."""
        self._backends: list[tuple[Registration, dict[str, Any], FileSystem]] = []
        self._tables: dict[object, Table] = {}
        self._locks: PerProcess[dict[object, Any]] = PerProcess(dict)

    def _lock(self, subject: object) -> Any:
        return self._locks.get().setdefault(subject, RLock())

    def build(
        self, claim: Registration, url: str, caches: Caches, table_for: Callable[[Any], Table]
    ) -> Mount:
        """Return the mount for a URL, making it unless another thread just has."""
        prefixes, scheme = self.prefixes, claim.scheme
        prefix = _longest(prefixes, url)
        values = self._usable_settings(prefix, claim)
        if values.manifest is not None:
            with self._lock(values.manifest):
                if values.manifest not in self._tables:
                    self._tables[values.manifest] = table_for(values.manifest)
            check_covers(self._tables[values.manifest], prefix)
        # A plugin's factory may do I/O, which neither `fork` nor another scheme should wait for.
        with setup_lock if claim.origin == BUILT_IN else self._lock(scheme):
            known = self.mounts[prefix].get(scheme)
            if known is None or known[0] is not claim:
                if known is not None:
                    caches.forget_tree(None)  # the scheme has a new backend
                backend = self._backend(claim, values, url)
                if values.manifest is not None:
                    backend = ManifestFileSystem(backend, self._tables[values.manifest])
                    # It answers as quickly as the stat cache would, and overrules the disk cache.
                    values = dataclasses.replace(
                        values, stat_ttl=0, missing_ttl=0, listing_ttl=0, immutable=False
                    )
                mount = Mount(backend, values, caches, lambda at: _longest(prefixes, at) == prefix)
                known = self.mounts[prefix][scheme] = claim, mount
        return known[1]

    def _backend(self, claim: Registration, values: Settings, url: str) -> FileSystem:
        """Prefixes that differ only in what they cache share credentials and connection limits."""
        needs = values.within("store", "requests")
        for made_by, made_for, backend in self._backends:
            if made_by is claim and made_for == needs:
                return backend
        self._backends.append((claim, needs, backend := claim.create(values, url)))
        return backend

    def _usable_settings(self, prefix: str, claim: Registration) -> Settings:
        """Refuse to go on without a setting that may decide which store a URL leads to."""
        values = self.configuration.under(prefix, declared.settings_class(claim))
        for name, value, set_for, _ in self.configuration.explain(prefix):
            is_needed = hasattr(values, name) and claim.scheme not in ("file", "memory", "ram")
            if value is Unavailable and is_needed:
                where = f" under {redact(set_for)!r}" if set_for else ""
                raise SettingError(
                    f"The parent process's setting {name!r}{where} could not be brought to this "
                    "worker, since it does not pickle; give it to keelfs.configure here too"
                )
            is_other_store = claim.origin == BUILT_IN and claim.scheme in ("gs", "az")
            if name == "write_args" and value and not set_for and is_other_store:
                from keelfs.filesystems.s3.write_args import for_store

                only: dict[str, Any] = {name: for_store(claim.scheme, value)}
                values = dataclasses.replace(values, **only)
        return values


class Routing:
    """The part of `Client` that holds its state."""

    def __init__(self, **values: Any) -> None:
        self._adopt(Configuration.initial(values))

    def _adopt(self, configuration: Configuration, parent: Caches | None = None) -> None:
        if level := os.environ.get("KEELFS_LOG"):
            show_logs(level)
        routes, caches = Routes(configuration), Caches(configuration.under("", Settings), parent)
        with mutex:
            self._routes, self._caches = routes, caches
            self._has_twins = False
            """Whether other clients with equal settings use these too."""

    @property
    def configuration(self) -> Configuration:
        """What this client was given, and where each setting came from."""
        return self._routes.configuration

    def settings(self, url: URL | None = None) -> Settings:
        """Return the settings in force for a URL, or those for all URLs.

        They are those of all built-in backends, unless the URL is of a plugin that has its own.
        """
        routes, prefix, kind = self._routes, "", declared.all_built_in()
        if url is not None:
            prefix = _longest(routes.prefixes, url := to_url(url))
            if (claim := declared.claim_for(urls.scheme_of(url))) and claim.origin != BUILT_IN:
                kind = declared.settings_class(claim)
        return routes.configuration.under(prefix, kind)

    def backend(self, url: URL, *, version_id: str | None = None) -> ReadableFileSystem:
        """Return the backend that serves a URL, to ask what it can do or about a file, uncached."""
        return self._mount_at(to_url(url), version_id).backend

    def stats(self, *, workers: bool = False) -> dict[str, Any]:
        """Return what this client has counted: requests, bytes, hits, latencies and more.

        With `workers`, add the counts of the worker processes started since the first such call.
        """
        totals = self._caches.counters.totals()
        totals.update(
            cached_bytes=self._caches.blocks.used, wait_microseconds=waited_microseconds()
        )
        if workers:
            with setup_lock:
                from keelfs.client import worker_counts
            worker_counts.start()
            totals.update(worker_counts.collected())
        return counters.summary(totals)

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
        scheme = url.partition("://")[0] if ":" in url else url and "file"
        if scheme not in resolved:
            scheme = urls.scheme_of(url)
        prefix = _longest(routes.prefixes, url) if routes.prefixes else ""
        try:  # every call passes here, and this takes less time than `get`
            claim, mount = routes.mounts[prefix][scheme]
            if claim is resolved[scheme]:
                return mount
        except KeyError:
            pass
        if not build:
            return None
        claim = registry.lookup(scheme, url)
        with setup_lock:
            routes, caches = self._routes, self._caches
        return routes.build(claim, url, caches, self._manifest_table)

    def _manifest_table(self, manifest: Any) -> Table:
        """Open the manifest that a setting names."""
        raise NotImplementedError

    def _mount_at(self, url: str, version_id: str | None) -> Mount:
        mount = self._mount(url)
        return mount if version_id is None else mount.at_version(url, version_id)

    def _writable(self, url: str) -> Mount:
        mount = self._mount(url)
        if mount.manifest:
            reason = "Nothing can be changed under a manifest, which would not show the change"
            raise os_error(errno.EROFS, url, reason)
        if not mount.backend.capabilities.writable:
            raise os_error(errno.EROFS, url)
        return mount

    def _refuse_manifest_below(self, url: str) -> None:
        """Call before a whole tree is deleted, moved or replaced."""
        for prefix in self._routes.prefixes:
            if prefix.startswith(comparable(url)) and self.settings(prefix).manifest is not None:
                reason = f"This would change {redact(prefix)!r}, which is under a manifest"
                raise os_error(errno.EROFS, url, reason)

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
