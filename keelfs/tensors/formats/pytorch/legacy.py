"""The two formats that torch wrote before 1.6."""

import io
import struct
import tarfile
from typing import IO, cast

from keelfs.tensors.files import Cursor, File
from keelfs.tensors.formats.pytorch.views import Place, Saved

_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_COUNT_BYTES = 8  # each storage follows the number of its elements


def is_legacy(file: File) -> bool:
    is_tar = file.head[257:262] == b"ustar"
    return _MAGIC in file.head[:32] or (is_tar and b"sys_info\0" in file.head)


def read(file: File) -> Saved:
    """Five pickles, then the storages; or, from torch's first releases, a tar archive."""
    if not is_legacy(file):
        raise file.error(f"not from torch.save, or truncated: it starts with {file.head[:16]!r}")
    cursor, saved = Cursor(file, 0, file.size), Saved(file)
    if _MAGIC not in file.head[:32]:
        try:
            return _read_tar(cursor, saved)
        except (tarfile.TarError, struct.error, LookupError, TypeError, ValueError) as error:
            raise file.error(f"truncated or corrupt tar archive ({error!r})") from None
    *_, saved.root, keys = (saved.unpickle(cursor) for _ in range(5))
    if not isinstance(keys, list) or sorted(map(str, keys)) != sorted(saved.storages):
        raise file.error("corrupt: its list of storages does not match its tensors")
    for key in map(str, keys):
        cursor.seek(_COUNT_BYTES, io.SEEK_CUR)
        saved.places[key] = _skip_storage(cursor, saved.storages[key].nbytes)
    return saved


def _skip_storage(cursor: Cursor, nbytes: int) -> Place:
    start = cursor.start + cursor.tell()
    if start + nbytes > cursor.end:
        raise cursor.file.error(f"truncated: a storage ends at {start + nbytes}, after the data")
    cursor.seek(nbytes, io.SEEK_CUR)
    return Place(start, nbytes)


def _read_tar(whole: Cursor, saved: Saved) -> Saved:
    with tarfile.open(fileobj=cast(IO[bytes], whole), mode="r:") as archive:
        members = {
            member.name: Cursor(whole.file, member.offset_data, member.offset_data + member.size)
            for member in iter(archive.next, None)
        }
    cursor = members["storages"]
    for _ in range(saved.unpickle(cursor)):
        key, device, kind = saved.unpickle(cursor)
        (count,) = struct.unpack("<q", cursor.read(_COUNT_BYTES))
        storage = saved.storage(("storage", kind, key, device, count))
        saved.places[storage.key] = _skip_storage(cursor, storage.nbytes)
    parts = {key: (whole_key, offset) for key, whole_key, offset, _ in saved.unpickle(cursor)}
    cursor = members["tensors"]
    for _ in range(saved.unpickle(cursor)):
        key, storage_key, _ = saved.unpickle(cursor)
        (ndim,) = struct.unpack("<I4x", cursor.read(8))
        *sizes, offset = struct.unpack(f"<{2 * ndim + 1}q", cursor.read(16 * ndim + 8))
        storage_key, start = parts.get(storage_key, (storage_key, 0))
        storage = saved.storages[str(storage_key)]
        view = saved.tensor(storage, start + offset, sizes[:ndim], sizes[ndim:])
        saved.tar_tensors[str(key)] = view
    saved.root = saved.unpickle(members["pickle"])
    return saved
