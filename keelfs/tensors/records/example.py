"""`tf.train.Example`, to and from a dict."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from keelfs.tensors.dtypes import Array


@functools.cache
def _protobuf() -> tuple[Any, type[Exception]]:
    from google.protobuf.message import DecodeError

    from keelfs.tensors.protos import Example

    return Example, DecodeError


def parse_example(data: bytes) -> dict[str, Array | list[bytes]]:
    """An `Example`'s features: flat int64 or float32 arrays, and lists of bytes."""
    example_type, decode_error = _protobuf()
    try:
        example = example_type.FromString(data)
    except decode_error as error:
        raise ValueError(f"this record is not a tf.train.Example ({error})") from None
    features: dict[str, Array | list[bytes]] = {}
    for pair in example.features.feature:
        feature = pair.value
        kind = feature.WhichOneof("kind")
        if kind == "int64_list":
            features[pair.key] = np.array(feature.int64_list.value, np.int64)
        elif kind == "float_list":
            features[pair.key] = np.array(feature.float_list.value, np.float32)
        else:
            features[pair.key] = feature.bytes_list.value[:]
    return features


def encode_example(features: Mapping[str, Any]) -> bytes:
    """Serialise features as an `Example`.

    A value is a number, `bytes`, a `str`, or a list or an array of one of those. Arrays are
    flattened. Integers and booleans become int64, floats float32, and text UTF-8.
    An empty list has no type, so it can be parsed as any; an empty array keeps its own.
    """
    example = _protobuf()[0]()
    example.features.SetInParent()
    for name, value in features.items():
        feature = example.features.feature.add(key=name).value
        feature.SetInParent()
        if not _is_empty_list(value):
            kind, values = _typed(name, value)
            target = getattr(feature, kind)
            target.SetInParent()  # an empty array keeps its kind
            target.value.extend(values)
    encoded: bytes = example.SerializeToString()
    return encoded


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(map(_is_empty_list, value))


def _typed(name: str, value: Any) -> tuple[str, list[Any]]:
    texts = (bytes, bytearray, memoryview, str)
    if isinstance(value, texts):
        value = [value]
    # Texts stay out of NumPy, which would drop their trailing zero bytes.
    if not isinstance(value, list | tuple) or not isinstance(value[0], texts):
        array = np.asarray(value).ravel()
        if np.can_cast(array.dtype, np.int64) or array.dtype.kind == "u":
            if array.dtype.kind == "u" and array.size and int(array.max()) >= 2**63:
                raise ValueError(f"feature {name!r} has an integer that does not fit int64")
            return "int64_list", array.astype(np.int64).tolist()
        from_python = isinstance(value, list | tuple)
        # NumPy makes floats of integers that fit no one type.
        overflowed = from_python and all(type(item) is int for item in value)
        if np.can_cast(array.dtype, np.longdouble) and not overflowed:
            return "float_list", array.astype(np.float32).tolist()
        value = (np.array(value, object).ravel() if from_python else array).tolist()
    if not all(isinstance(item, texts) for item in value):
        raise TypeError(f"feature {name!r} must hold only int64 integers, real numbers, or texts")
    return "bytes_list", [item.encode() if isinstance(item, str) else bytes(item) for item in value]
