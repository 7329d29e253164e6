"""Text, a line to a sample."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from typing import TYPE_CHECKING

from keelfs.errors import FormatError

if TYPE_CHECKING:
    from keelfs.data.shards import Shard

_RUN_BYTES = 256 * 1024


def parse(shard: Shard, number: int, *, blank: bool = True) -> Iterator[tuple[list[bytes], int]]:
    """Lines without their ends. Unless `blank`, those of white space alone are left out."""
    offset, fault = shard.offset, None
    while not fault:
        pieces, room = [], _RUN_BYTES
        try:
            # In steps, because a read that fails loses all that it had gathered.
            while room and (piece := shard.stream.read1(room)):
                pieces.append(piece)
                room -= len(piece)
            pieces.append(shard.stream.readline())
        except FormatError as error:
            fault = error
        data = b"".join(pieces)
        if fault:
            data = data[: data.rfind(b"\n") + 1]
        elif not data:
            return
        text = data if offset else data.removeprefix(codecs.BOM_UTF8)
        if not offset and data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise shard.error("it is UTF-16 text; save it as UTF-8")
        offset += len(data)
        lines = text.splitlines()
        yield lines if blank else list(filter(bytes.strip, lines)), offset
    raise fault
