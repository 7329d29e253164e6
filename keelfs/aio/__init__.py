"""The client's calls and file objects for asyncio. None of them blocks the loop.

Each function is the method of the same name of a `keelfs.aio.Client` on the default client.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keelfs.aio.client import *  # noqa: F403

__all__ = [  # noqa: F405
    "Client",
    "clean",
    "configure",
    "copy",
    "copy_many",
    "copytree",
    "create_bucket",
    "exists",
    "find",
    "glob",
    "glob_entries",
    "invalidate",
    "isdir",
    "isfile",
    "listdir",
    "local",
    "makedirs",
    "memory_map",
    "mkdir",
    "open",
    "read_bytes",
    "read_into",
    "read_many",
    "read_ranges",
    "remove",
    "remove_bucket",
    "remove_many",
    "rename",
    "rename_many",
    "rmdir",
    "rmtree",
    "scandir",
    "sign",
    "staged",
    "stat",
    "stat_many",
    "stats",
    "sync",
    "versions",
    "walk",
    "warm",
    "write_bytes",
    "write_many",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'keelfs.aio' has no attribute {name!r}")
    kind = importlib.import_module("keelfs.aio.client").Client
    value = globals()[name] = kind if name == "Client" else getattr(kind(), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
