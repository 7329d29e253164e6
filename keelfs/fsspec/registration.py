"""Taking over one of fsspec's protocols."""

import functools
import types
from typing import Any

import fsspec

from keelfs import registry, urls
from keelfs.client import Client
from keelfs.fsspec.base import restore
from keelfs.fsspec.filesystem import KeelFileSystem
from keelfs.fsspec.local import KeelFileFileSystem, KeelMemoryFileSystem
from keelfs.fsspec.options import TUNING, take_settings
from keelfs.fsspec.s3 import KeelS3FileSystem, S3FileSystem
from keelfs.registry import declared, workers

_OWN = "keel+"
_BUILT_IN: dict[str, type[KeelFileSystem]] = {
    **dict.fromkeys(("file", "local"), KeelFileFileSystem),
    **dict.fromkeys(("memory", "ram"), KeelMemoryFileSystem),
    **dict.fromkeys(("s3", "s3a", "s3n"), KeelS3FileSystem),
}
_OTHER_SPELLINGS = {"s3": ["s3a"], "gs": ["gcs"], "az": ["abfs", "abfss"]}
_registered: set[str] = set()


class _AnyScheme(KeelFileSystem):
    """A plugin's scheme, or one of fsspec's. Options that are no settings go to its backend."""

    @classmethod
    def _settings_for(cls, options: dict[str, Any]) -> dict[str, Any]:
        claim = registry.lookup(scheme := cls.protocol[0].removeprefix(_OWN), f"{scheme}://")
        values = take_settings(options, declared.settings_class(claim))
        if own := {name: value for name, value in options.items() if name not in TUNING}:
            values["backend_options"] = {**values.get("backend_options", {}), **own}
        return values


class _Web(_AnyScheme):
    """As in fsspec's own, a path is the whole URL."""

    @staticmethod
    def _tidy(path: str) -> str:
        return path

    def unstrip_protocol(self, name: str) -> str:
        return _OWN + name if self.protocol[0].startswith(_OWN) else name


def _restore(client: Client, protocol: str, options: dict[str, Any]) -> Any:
    return restore(client, _class_for(protocol), options)


@functools.cache
def _class_for(protocol: str) -> type[KeelFileSystem]:
    scheme = protocol.removeprefix(_OWN)
    if protocol in S3FileSystem.protocol:
        return S3FileSystem
    if (base := _BUILT_IN.get(scheme)) and base.protocol == protocol:
        return base

    def reduce(self: KeelFileSystem) -> tuple[Any, ...]:  # the class has no name to be found by
        return _restore, (self.client, protocol, self.storage_options)

    body: dict[str, Any] = {"protocol": (protocol,), "__reduce__": reduce, "__module__": __name__}
    if scheme in ("http", "https"):
        base, body = _Web, body | {"_url_start": "", "_spellings": (_OWN,)}
    elif base is None:
        usual = urls.usual_scheme(scheme)
        others = (name for name, meant in urls.ALIASES.items() if meant == usual)
        spellings = tuple(f"{name}://" for name in (usual, _OWN + usual, *others))
        base, body = _AnyScheme, body | {"_url_start": spellings[0], "_spellings": spellings}
    name = f"KeelFileSystem[{protocol}]"
    return types.new_class(name, (base,), exec_body=lambda namespace: namespace.update(body))


KeelGCSFileSystem = _class_for("keel+gs")
KeelAzureFileSystem = _class_for("keel+az")


def register(*schemes: str) -> None:
    """Have keelfs serve these schemes for fsspec, here and in workers, in place of what did.

    A scheme may be built in, a plugin's, or one of fsspec's own, which then works behind keelfs's
    caches. `keel+<scheme>` adds a protocol of that name and leaves the plain one alone.
    """
    protocols = [scheme.lower() for scheme in schemes]
    for protocol in protocols:
        if (scheme := protocol.removeprefix(_OWN)) not in _BUILT_IN:
            registry.lookup(scheme, f"{scheme}://")
    # Or the other spellings would go on to s3fs, gcsfs or adlfs, without keelfs's settings.
    protocols += [other for name in protocols for other in _OTHER_SPELLINGS.get(name, ())]
    _take_over(protocols)


def _take_over(protocols: list[str]) -> None:
    for protocol in protocols:
        kind, previous = _class_for(protocol), fsspec.registry.get(protocol)
        if previous is not kind and protocol.removeprefix(_OWN) not in _BUILT_IN:
            kind.keelfs_replaced = getattr(previous, "keelfs_replaced", previous)
        fsspec.register_implementation(protocol, kind, clobber=True)
    _registered.update(protocols)
    workers.carry(workers.Stage.FACES, _pack_protocols)


def _pack_protocols() -> workers.Step:
    held = [each for each in sorted(_registered) if fsspec.registry.get(each) is _class_for(each)]
    return _take_over, held
