"""Plugins that were registered in code, as a spawned worker gets them."""

import contextlib
import dataclasses
import errno
import os
from typing import NoReturn

from keelfs.errors import PluginError, os_error
from keelfs.registry import table, workers
from keelfs.registry.plugins import load_plugin
from keelfs.registry.table import Registration
from keelfs.settings import Settings
from keelfs.tasks import mutex

# A claim that fails when it is used, and the factory to put in it, if that pickles.
_Packed = tuple[Registration, bytes | None]


@dataclasses.dataclass(frozen=True)
class _MissingFactory:
    """Fails when used, so that the scheme does not fall back to another backend unnoticed."""

    scheme: str

    def __call__(self, settings: Settings) -> NoReturn:
        reason = (
            f"The parent process's backend for {self.scheme!r} could not be brought to this "
            "worker; define its factory at the top level of a module, or register it here too"
        )
        raise os_error(errno.ENOEXEC, f"{self.scheme}://", reason, PluginError)


def _is_from_file(claim: Registration) -> bool:
    return os.path.isabs(claim.origin)


def pack_claims() -> workers.Step:
    with mutex:
        claims = [claim for claim in table.registered.values() if claim.origin != table.BUILT_IN]
    return _inherit, [
        (
            claim._replace(factory=_MissingFactory(claim.scheme), replaces=True, inherited=True),
            None if _is_from_file(claim) else workers.pack(claim.factory),
        )
        for claim in claims
    ]


def _inherit(claims: list[_Packed]) -> None:
    # Files first: one may also claim a scheme that the parent has since given to another.
    for claim, _ in claims:
        if _is_from_file(claim):
            with contextlib.suppress(OSError):  # using the scheme reports it
                load_plugin(claim.origin)
    for claim, packed in claims:
        factory = workers.unpack(packed, None)
        # Importing the main module again may have made the same claim.
        own = table.registered.get(claim.scheme)
        if factory is not None:
            table.add([claim._replace(factory=factory)])
        elif own is None or own.origin.replace("__mp_main__", "__main__") != claim.origin:
            table.add([claim])
