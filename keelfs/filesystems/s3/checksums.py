"""The checksums that S3 takes with an upload, by the names of `ChecksumAlgorithm`."""

import base64
import hashlib
from collections.abc import Callable

from fastcrc import crc32

from keelfs.errors import SettingError


def _crc64_nvme(data: memoryview) -> bytes:
    try:
        from awscrt.checksums import crc64nvme
    except ImportError:
        raise SettingError("write_args: CRC64NVME needs `pip install 'boto3[crt]'`") from None
    return int(crc64nvme(data)).to_bytes(8)


ALGORITHMS: dict[str, Callable[[memoryview], bytes]] = {
    "CRC32": lambda data: crc32.iso_hdlc(data).to_bytes(4),
    "CRC32C": lambda data: crc32.iscsi(data).to_bytes(4),
    "CRC64NVME": _crc64_nvme,
    "SHA1": lambda data: hashlib.sha1(data, usedforsecurity=False).digest(),
    "SHA256": lambda data: hashlib.sha256(data).digest(),
}


def checksum(algorithm: str, data: memoryview) -> dict[str, str]:
    digest = ALGORITHMS[algorithm](data)
    return {f"x-amz-checksum-{algorithm.lower()}": base64.b64encode(digest).decode()}
