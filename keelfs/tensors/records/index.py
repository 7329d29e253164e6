"""DALI's index of a TFRecord file: a line of `offset size` for each record."""

import io
import itertools
import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from keelfs.data.formats.tfrecord import FRAME_BYTES
from keelfs.errors import redact, shown
from keelfs.tensors.arrays.dtypes import Array
from keelfs.tensors.files import File

REMEDY = "to renew the index, delete it and call RecordFile(url).write_index()"

_LONGEST_LINE = 4096


def index_text(bounds: Array) -> Iterator[bytes]:
    """The index of records with these bounds, some lines at a time."""
    for first in range(0, len(bounds) - 1, 65536):
        some = bounds[first : first + 65536 + 1]
        yield "".join(map("{} {}\n".format, some[:-1].tolist(), np.diff(some).tolist())).encode()


def read_index(index: File, records: File) -> Array:
    """Where each record starts, and where the last one ends."""
    # No index is larger than this: a line is short, and stands for at least a frame.
    data = index.read_all(4096 + 8 * records.size)
    try:
        # The first row gives the first bound. As strings, all lines would take many times the room.
        rows = np.loadtxt(itertools.chain(["0 0"], _lines(index, data)), "i8,i8", None, ndmin=1)
    except ValueError:
        sound = re.compile(r"\s*(\d{1,18}\s+\d{1,18}\s*)?", re.ASCII).fullmatch
        number, line = next(it for it in enumerate(_lines(index, data), 1) if not sound(it[1]))
        raise index.error(f"line {number} is {shown(line.rstrip())}, not 'offset size'") from None
    bounds: Array = rows["f0"] + rows["f1"]
    offsets, sizes = rows["f0"][1:], rows["f1"][1:]
    wrong = (offsets != bounds[:-1]) | (sizes < FRAME_BYTES) | (sizes > records.size)
    if wrong.any():
        fault = f"record {int(wrong.argmax())} does not lie right after the one before it"
    elif bounds[-1] != records.size:
        fault = f"it covers {bounds[-1]} bytes of {records.size}"
    else:
        return bounds
    url = redact(records.url)
    raise index.error(f"it is not the index of {url} as that is now: {fault}; {REMEDY}")


def _lines(index: File, data: bytes) -> Iterator[str]:
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig")
    try:
        yield from iter(partial(text.readline, _LONGEST_LINE), "")
    except UnicodeDecodeError as error:
        raise index.error(f"the index is not UTF-8 text ({error})") from None
