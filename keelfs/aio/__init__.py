"""The client's calls and file objects for asyncio. None of them blocks the loop.

Each function is the method of the same name of a `keelfs.aio.Client` on the default client.
"""

import importlib
from typing import TYPE_CHECKING

import keelfs

if TYPE_CHECKING:
    from keelfs.aio.client import *  # noqa: F403

__all__ = sorted(["Client", *keelfs.FUNCTIONS])


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'keelfs.aio' has no attribute {name!r}")
    kind = importlib.import_module("keelfs.aio.client").Client
    value = globals()[name] = kind if name == "Client" else getattr(kind(), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
