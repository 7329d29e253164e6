"""Refuses JSON that would take too much memory to parse: up to thirty times its size."""

import json
from typing import Any

from keelfs.tensors.files import File

MAX_KEYS = 2_000_000  # a tensor takes four in a header, and one in an index
MAX_VALUES = 6_000_000

_STEP = 2**20
_UNCOUNTED = bytes(set(range(256)) - set(b'":,[{'))


def parse_json(file: File, what: str, data: bytes, encoding: str = "utf-8", **options: Any) -> Any:
    """`json.loads` within the limits. `what` names this part of the file in an error."""
    try:
        check_json(data if encoding == "utf-8" else data.decode(encoding).encode())
        return json.loads(data.decode(encoding), **options)
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise file.error(f"corrupt: its {what} is not valid JSON ({error})") from None
    except ValueError as error:
        raise file.error(f"its {what} is refused: {error}") from None


def check_json(text: bytes) -> None:
    """Raise `ValueError` if UTF-8 `text` is past the limits."""
    if len(text) <= MAX_KEYS:
        return
    # Without these escapes, every quote starts or ends a string.
    text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    keys = values = in_string = 0
    for start in range(0, len(text), _STEP):
        pieces = text[start : start + _STEP].translate(None, _UNCOUNTED).split(b'"')
        marks = b"".join(pieces[in_string::2])
        in_string = (in_string + len(pieces) - 1) % 2
        colons = marks.count(b":")
        keys, values = keys + colons, values + len(marks) - colons
        if keys > MAX_KEYS or values > MAX_VALUES:
            raise ValueError(f"past the limit of {MAX_KEYS:,} keys or {MAX_VALUES:,} values")
