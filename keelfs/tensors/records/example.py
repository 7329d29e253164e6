"""`tf.train.Example`, to and from a dict, and `tf.train.SequenceExample`."""

import functools
import importlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from keelfs.tensors.arrays.dtypes import Array

Values: TypeAlias = Array | list[bytes]


@functools.cache
def _protos() -> Any:
    return importlib.import_module("keelfs.tensors.formats.tensorflow.protos")


def parse_example(data: bytes) -> dict[str, Values]:
    """An `Example`'s features: flat int64 or float32 arrays, and lists of bytes."""
    example = _parse(data, "Example")
    if example.HasField("feature_lists") and example.feature_lists.feature_list:
        raise ValueError("this record is a tf.train.SequenceExample; use parse_sequence_example")
    return {pair.key: _values(pair.value) for pair in example.features.feature}


def parse_sequence_example(data: bytes) -> tuple[dict[str, Values], dict[str, list[Values]]]:
    """A `SequenceExample`'s context, and its feature lists with one feature for each step."""
    example = _parse(data, "SequenceExample")
    context = {pair.key: _values(pair.value) for pair in example.features.feature}
    lists = example.feature_lists.feature_list
    return context, {pair.key: list(map(_values, pair.value.feature)) for pair in lists}


def _parse(data: bytes, kind: str) -> Any:
    try:
        return _protos().Example.FromString(data)
    except _protos().DecodeError as error:
        raise ValueError(f"this record is not a tf.train.{kind} ({error})") from None


def _values(feature: Any) -> Values:
    kind = feature.WhichOneof("kind")
    if kind == "int64_list":
        return np.array(feature.int64_list.value, np.int64)
    if kind == "float_list":
        return np.array(feature.float_list.value, np.float32)
    values: list[bytes] = feature.bytes_list.value[:]
    return values


def encode_example(features: Mapping[str, Any]) -> bytes:
    """Serialise features as an `Example`.

    A value is a number, `bytes`, a `str`, or a list or an array of one of those. Arrays are
    flattened. Integers and booleans become int64, floats float32, and text UTF-8.
    An empty list has no type, so it can be parsed as any; an empty array keeps its own.
    """
    example = _protos().Example()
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
