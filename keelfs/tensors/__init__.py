"""Load, slice and save tensors and records at any URL."""

from keelfs.errors import FormatError
from keelfs.tensors.checkpoints import Checkpoints
from keelfs.tensors.loading import LazyTensor, TensorFile, load, open
from keelfs.tensors.records.example import encode_example, parse_example, parse_sequence_example
from keelfs.tensors.records.indexed import RecordFile
from keelfs.tensors.records.reader import read_records
from keelfs.tensors.records.writer import RecordWriter
from keelfs.tensors.saving import save

__all__ = [
    "Checkpoints",
    "FormatError",
    "LazyTensor",
    "RecordFile",
    "RecordWriter",
    "TensorFile",
    "encode_example",
    "load",
    "open",
    "parse_example",
    "parse_sequence_example",
    "read_records",
    "save",
]


def __getattr__(name: str) -> object:
    if name == "dcp":  # it imports torch
        import importlib

        return importlib.import_module("keelfs.tensors.dcp")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
