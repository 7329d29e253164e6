"""Refuses JSON that would take too much memory to parse: up to thirty times its size."""

MAX_KEYS = 2_000_000  # a tensor takes four in a header, and one in an index
MAX_VALUES = 6_000_000

_STEP = 2**20
_UNCOUNTED = bytes(set(range(256)) - set(b'":,[{'))


def check_json(text: bytes) -> None:
    """Raise `ValueError` if UTF-8 `text` is past the limits."""
    if len(text) <= MAX_KEYS:
        return
    text = text.replace(b"\\\\", b"").replace(
        b'\\"', b""
    )  # now every quote starts or ends a string
    keys = values = in_string = 0
    for start in range(0, len(text), _STEP):
        pieces = text[start : start + _STEP].translate(None, _UNCOUNTED).split(b'"')
        marks = b"".join(pieces[in_string::2])
        in_string = (in_string + len(pieces) - 1) % 2
        colons = marks.count(b":")
        keys, values = keys + colons, values + len(marks) - colons
        if keys > MAX_KEYS or values > MAX_VALUES:
            raise ValueError(f"past the limit of {MAX_KEYS:,} keys or {MAX_VALUES:,} values")
