"""What the command prints. A name is the file owner's text, and never steers the terminal."""

import functools
import os
import re
import sys
import time
from collections.abc import Iterable, Sequence

import click

from keelfs.errors import redact

# Control characters, marks that reorder text, and bytes that were not UTF-8.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def shown(name: str) -> str:
    """A name for standard output: escaped on a terminal, and exact in a pipe."""
    return escaped(name) if _to_terminal() else name


@functools.cache
def _to_terminal() -> bool:
    return sys.stdout.isatty()


def say(line: str, end: str = "\n") -> None:
    """Print a line. Names come out as the bytes that the filesystem has."""
    sys.stdout.buffer.write(os.fsencode(line + end))
    if _to_terminal():
        sys.stdout.buffer.flush()


def say_json(**fields: object) -> None:
    """Print an object on one line, in ASCII."""
    import json

    say(json.dumps(fields))


def say_table(rows: Iterable[Sequence[str]], alignment: str) -> None:
    """Print columns, each aligned `<` or `>`."""
    table = [list(map(shown, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = zip(row, alignment, widths, strict=True)
        say("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip(" "))


def is_closed_pipe(error: Exception) -> bool:
    """Tell whether our output's reader has gone. A server that hangs up is a real failure."""
    return isinstance(error, BrokenPipeError) and "://" not in (error.filename or "")


def complain(error: Exception) -> None:
    """Print each failure that an error stands for as one line."""
    for each in getattr(error, "failures", [error]):
        # Redacted one by one: together, `gs://bucket: denied to me@host` would pass for a password.
        print("keelfs:", escaped(": ".join(map(redact, _describe(each)))), file=sys.stderr)


def _describe(error: Exception) -> list[str]:
    if isinstance(error, click.UsageError):
        path = error.ctx.command_path if error.ctx else "keelfs"
        return [f"{error.format_message()} (see '{path} --help')"]
    if isinstance(error, OSError) and error.strerror:
        return [str(error.filename), error.strerror] if error.filename else [error.strerror]
    if isinstance(error, OSError | ValueError | click.ClickException):
        return [str(error)]
    return [type(error).__name__, str(error)]


def human_size(size: float) -> str:
    """Write a count of bytes as `1.5 MiB`."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if size < 1023.95 or unit == "PiB":
            break
        size /= 1024
    return f"{size:.{0 if unit == 'B' else 1}f} {unit}"


def local_time(ns: int) -> str:
    """Write a time in the user's zone; a dash where the filesystem has none."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(ns // 10**9)) if ns else "-"
