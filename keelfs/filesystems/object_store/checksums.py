"""The checksums that go with an upload, in Base64. They have the names of `ChecksumAlgorithm`."""

import base64
import hashlib
from collections.abc import Callable

from fastcrc import crc32

from keelfs.errors import SettingError

# From 16 KiB on, fastcrc gives up the GIL. Beside a busy thread it takes 5 ms to get it back,
# ten times as long as the checksum of a whole part.
_STEP = (16 << 10) - 256


def crc(data: memoryview, value: int = 0, update: Callable[..., int] = crc32.iscsi) -> int:
    """By default CRC32C, which goes on from `value`."""
    for start in range(0, len(data), _STEP):
        value = update(data[start : start + _STEP], value)
    return value


def _crc64_nvme(data: memoryview) -> bytes:
    try:
        from awscrt.checksums import crc64nvme
    except ImportError:
        raise SettingError("write_args: CRC64NVME needs `pip install 'boto3[crt]'`") from None
    return int(crc64nvme(data)).to_bytes(8)


ALGORITHMS: dict[str, Callable[[memoryview], bytes]] = {
    "CRC32": lambda data: crc(data, 0, crc32.iso_hdlc).to_bytes(4),
    "CRC32C": lambda data: crc(data).to_bytes(4),
    "CRC64NVME": _crc64_nvme,
    "SHA1": lambda data: hashlib.sha1(data, usedforsecurity=False).digest(),
    "SHA256": lambda data: hashlib.sha256(data).digest(),
}


def checksum(algorithm: str, data: memoryview) -> str:
    return base64.b64encode(ALGORITHMS[algorithm](data)).decode()


def content_md5(data: memoryview) -> dict[str, str]:
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return {"content-md5": base64.b64encode(digest).decode()}
