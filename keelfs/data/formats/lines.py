"""Text, a line to a sample."""

import codecs
from collections.abc import Iterator

from keelfs.data.shards import Shard
from keelfs.errors import FormatError

_RUN_BYTES = 256 * 1024
_MAX_LINE_BYTES = 2**30


def parse(shard: Shard, number: int, *, blank: bool = True) -> Iterator[tuple[list[bytes], int]]:
    """Lines without their ends. Unless `blank`, those of white space alone are left out."""
    offset, fault, at_end = shard.offset, None, False
    data, searched = bytearray(), 0  # what follows `offset`, and how much of it is within one line
    while not at_end:
        wanted = searched + _RUN_BYTES
        try:
            # In steps, because a read that fails loses all that it had gathered.
            while len(data) < wanted and (piece := shard.stream.read1(wanted - len(data))):
                data += piece
        except FormatError as error:
            fault = error
        if not offset and data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise shard.error("it is UTF-16 text; save it as UTF-8")
        at_end = len(data) < wanted
        # A `\r` in the last place may be half of `\r\n`.
        end = max(data.rfind(b"\n", searched), data.rfind(b"\r", searched, -1)) + 1
        if at_end and not fault:
            end = len(data)
        if end:
            text = bytes(memoryview(data)[:end])
            del data[:end]
            lines = (text if offset else text.removeprefix(codecs.BOM_UTF8)).splitlines()
            offset, searched = offset + end, 0
            yield lines if blank else list(filter(bytes.strip, lines)), offset
        elif (searched := wanted - 1) > _MAX_LINE_BYTES:
            raise shard.error("a line is longer than 1 GiB", offset)
    if fault:
        raise fault
