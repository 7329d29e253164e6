"""`keelfs.Path`: the `pathlib` interface for any URL."""

from keelfs.path.concrete import Path

__all__ = ["Path"]
