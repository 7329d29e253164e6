"""`s3://`: Amazon S3 and the servers that speak its protocol."""

from keelfs.filesystems.s3.filesystem import S3FileSystem

__all__ = ["S3FileSystem"]
