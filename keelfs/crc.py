"""TensorFlow's checksum: CRC-32C, masked."""

from typing import Any

from fastcrc.crc32 import iscsi as crc32c

__all__ = ["crc32c", "mask", "unmask"]

_DELTA = 0xA282EAD8
_WORD = 0xFFFFFFFF


def mask(crc: Any) -> Any:
    """A CRC as it is stored. Takes a number or an array of uint32."""
    return ((crc >> 15 | crc << 17) + _DELTA) & _WORD


def unmask(stored: int) -> int:
    """The inverse of `mask`."""
    rotated = (stored - _DELTA) & _WORD
    return (rotated >> 17 | rotated << 15) & _WORD
