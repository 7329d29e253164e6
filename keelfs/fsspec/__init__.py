"""keelfs as an fsspec filesystem: `keel+s3://` and its like, and `register`."""

from keelfs.fsspec.filesystem import KeelFileSystem
from keelfs.fsspec.local import KeelFileFileSystem, KeelMemoryFileSystem
from keelfs.fsspec.registration import KeelAzureFileSystem, KeelGCSFileSystem, register
from keelfs.fsspec.s3 import KeelS3FileSystem, S3FileSystem

__all__ = [
    "KeelAzureFileSystem",
    "KeelFileFileSystem",
    "KeelFileSystem",
    "KeelGCSFileSystem",
    "KeelMemoryFileSystem",
    "KeelS3FileSystem",
    "S3FileSystem",
    "register",
]
