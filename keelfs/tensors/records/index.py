"""DALI's index of a TFRecord file: a line of `offset size` for each record."""

import re
from collections.abc import Iterator

import numpy as np

from keelfs.data.formats.tfrecord import FRAME_BYTES
from keelfs.errors import redact, shown
from keelfs.tensors.arrays.dtypes import Array
from keelfs.tensors.files import File

REMEDY = "to renew the index, delete it and call RecordFile(url).write_index()"

_INDEX_STEP = 2**20


def index_text(bounds: Array) -> Iterator[bytes]:
    """The index of records with these bounds, some lines at a time."""
    for first in range(0, len(bounds) - 1, 65536):
        some = bounds[first : first + 65536 + 1]
        yield "".join(map("{} {}\n".format, some[:-1].tolist(), np.diff(some).tolist())).encode()


def read_index(index: File, records: File) -> Array:
    """Where each record starts, and where the last one ends."""
    # No index is larger than this: a line is short, and stands for at least a frame.
    data = index.read_all(4096 + 8 * records.size)
    offsets, sizes = np.concatenate([np.empty((0, 2), np.int64), *_parse_blocks(index, data)]).T
    bounds: Array = np.concatenate([[0], offsets + sizes])
    wrong = (offsets != bounds[:-1]) | (sizes < FRAME_BYTES) | (sizes > records.size)
    if wrong.any():
        fault = f"record {int(wrong.argmax())} does not lie right after the one before it"
    elif bounds[-1] != records.size:
        fault = f"it covers {bounds[-1]} bytes of {records.size}"
    else:
        return bounds
    url = redact(records.url)
    raise index.error(f"it is not the index of {url} as that is now: {fault}; {REMEDY}")


def _parse_blocks(index: File, data: bytes) -> Iterator[Array]:
    """Some lines at a time, since as strings they take many times the room."""
    start, number = 0, 1
    while start < len(data):
        end = start + _INDEX_STEP
        end = max(data.rfind(b"\n", start, end), data.rfind(b"\r", start, end - 1)) + 1 or end
        end = len(data) if len(data) <= start + _INDEX_STEP else end
        try:
            lines = data[start:end].decode("utf-8-sig").splitlines()
        except UnicodeDecodeError as error:
            raise index.error(f"the index is not UTF-8 text ({error})") from None
        yield _parse_lines(index, lines, number)
        start, number = end, number + len(lines)


def _parse_lines(index: File, lines: list[str], first: int) -> Array:
    if not any(map(str.strip, lines)):
        return np.empty((0, 2), np.int64)
    try:
        return np.loadtxt(lines, "i8,i8", comments=None, ndmin=1).view(np.int64).reshape(-1, 2)
    except ValueError:
        sound = re.compile(r"\s*(\d{1,18}\s+\d{1,18}\s*)?", re.ASCII).fullmatch
        number, line = next(pair for pair in enumerate(lines, first) if not sound(pair[1]))
        raise index.error(f"line {number} is {shown(line)}, not 'offset size'") from None
