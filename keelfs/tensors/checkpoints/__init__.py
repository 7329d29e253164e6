"""Training states, saved by step. `docs/checkpoints.md` states the format."""

from keelfs.tensors.checkpoints.manager import Checkpoints

__all__ = ["Checkpoints"]
