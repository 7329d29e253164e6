"""Storage for `torch.distributed.checkpoint` at any URL, in torch's own layout."""

from keelfs.tensors.dcp.reader import StorageReader
from keelfs.tensors.dcp.writer import StorageWriter

__all__ = ["StorageReader", "StorageWriter"]
