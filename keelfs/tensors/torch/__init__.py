"""torch's tensors as targets and sources, and its own loader. Only the submodules import torch."""

import sys
from typing import Any

from keelfs.tensors.arrays.outgoing import Outgoing


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def outgoing(name: str, value: Any) -> Outgoing:
    """An array or a tensor as the source of a save."""
    if not is_tensor(value):
        return Outgoing(name, value)
    from keelfs.tensors.torch.saving import OutgoingTensor

    return OutgoingTensor(name, value)
