"""`cat`, `head` and `tail`."""

from __future__ import annotations

import contextlib
import errno
import functools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from time import sleep
from typing import Any

import click

from keelfs.cli.progress import Bar
from keelfs.cli.session import SIZE, Session, subcommand
from keelfs.cli.terminal import complain, say, shown
from keelfs.errors import os_error, redact

STEP = 1 << 20
_FIRST_STEP = 64 << 10

_Read = Callable[[int, int], bytes]


def _parse_ranges(context: Any, option: Any, texts: tuple[str, ...]) -> list[slice]:
    ranges = []
    for text in texts:
        if not (match := re.fullmatch(r"(-?\d+)?:(-?\d+)?", text)):
            raise click.BadParameter(f"{text!r} is not START:END, as in 0:100, 4096: or -100:")
        ranges.append(slice(*(bound and int(bound) for bound in match.groups())))
    return ranges


def _open(session: Session, operand: str) -> Iterator[Any]:
    """Open what an operand names. A plain name costs no request but the read."""
    try:
        file = session.client.open(operand, "rb")
    except FileNotFoundError:
        if not (found := session.matches(operand)):
            raise
        for info in found:
            with session.going_on():
                yield session.client.open(info.url, "rb")
    else:
        yield file


def _print_file(file: Any, ranges: list[slice], bar: Bar) -> None:
    size = file.info.size
    if ranges and not file.seekable():
        raise os_error(errno.ESPIPE, file.name)
    # With no range, read to the end: a pipe or a growing file has more than its size says.
    for start, end, _ in [each.indices(size) for each in ranges] or [(0, sys.maxsize, 1)]:
        if ranges:
            file.seek(start)
        done, total = 0, max(min(end, size) - start, 0)
        progress = bar.part(total)
        while start + done < end and (data := file.read(min(STEP, end - start - done))):
            sys.stdout.buffer.write(data)
            done += len(data)
            if progress:
                progress(done, total)


def print_files(session: Session, operands: Iterable[str], ranges: list[slice]) -> None:
    """Write files to standard output."""
    # What reads a pipe may be using the terminal too.
    with session.bar("reading", enabled=sys.stdout.seekable()) as bar:
        for operand in operands:
            with session.going_on():
                for file in _open(session, operand):
                    with session.going_on(), file:
                        _print_file(file, ranges, bar)


@subcommand()
@click.argument("operands", metavar="URL...", nargs=-1, required=True)
@click.option(
    "--range",
    "ranges",
    metavar="START:END",
    multiple=True,
    callback=_parse_ranges,
    help="Print only these bytes, as in a Python slice. May be repeated.",
)
def cat(session: Session, operands: tuple[str, ...], ranges: list[slice]) -> None:
    """Print files, or ranges of their bytes."""
    print_files(session, operands, ranges)


class _WithBareCount(click.Command):
    """Takes `head -20` for `head -n 20`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        first = [re.sub(r"^-(\d+)$", r"-n\1", argument) for argument in args[:1]]
        return super().parse_args(ctx, first + args[1:])


class _Headings:
    """Names the file that output comes from, where there are several."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._current: str | None = None

    def switch_to(self, url: str) -> None:
        if self._enabled and url != self._current:
            say("\n" * bool(self._current) + f"==> {shown(redact(url))} <==")
            self._current = url


def _first(file: Any, count: int, lines: bool) -> Iterator[bytes]:
    """Yield a file's first bytes or lines."""
    while count and (data := file.readline(STEP) if lines else file.read(min(count, STEP))):
        count -= data.endswith(b"\n") if lines else len(data)
        yield data


quiet_option = click.option("-q", "--quiet", is_flag=True, help="Print no names of files.")


@subcommand(cls=_WithBareCount)
@click.argument("operands", metavar="URL...", nargs=-1, required=True)
@click.option(
    "-n", "--lines", type=click.IntRange(0), metavar="N", default=10, help="So many lines."
)
@click.option("-c", "--bytes", "size", type=SIZE, metavar="SIZE", help="So many bytes instead.")
@quiet_option
def head(
    session: Session, operands: tuple[str, ...], lines: int, size: int | None, quiet: bool
) -> None:
    """Print the first ten lines of files."""
    found = session.expand(operands)
    headings = _Headings(max(len(found), len(operands)) > 1 and not quiet)
    for info in found:
        with session.going_on(), session.client.open(info.url, "rb") as file:
            headings.switch_to(info.url)
            sys.stdout.buffer.writelines(
                _first(file, lines if size is None else size, size is None)
            )


def _start_of_last_lines(read: _Read, size: int, count: int) -> int:
    end, step = size, _FIRST_STEP
    while count and end:
        data = read(start := max(end - step, 0), end)
        position = len(data) - (end == size)  # a final line break begins no further line
        while (position := data.rfind(b"\n", 0, position)) >= 0:
            if not (count := count - 1):
                return start + position + 1
        end, step = start, min(2 * step, 8 * STEP)
    return end


def _read(session: Session, url: str, start: int, end: int) -> bytes:
    if session.client.backend(url).capabilities.remote:
        return session.client.read_bytes(url, start, end)
    with session.client.open(url, "rb") as file:  # `read_bytes` refuses a file that is growing
        file.seek(start)
        return file.read(end - start)


def _print_span(read: _Read, start: int, end: int) -> int:
    """Print a file's bytes, and return where they ended."""
    while start < end and (data := read(start, min(start + 8 * STEP, end))):
        sys.stdout.buffer.write(data)
        start += len(data)
    sys.stdout.buffer.flush()
    return start


def _print_tail(session: Session, url: str, size: int, count: int, lines: bool, skip: bool) -> int:
    read: _Read = functools.partial(_read, session, url)
    if skip or not size:  # a pipe has no size, and cannot be read from its end
        with session.client.open(url, "rb") as file:
            if skip:
                done = sum(map(len, _first(file, max(count - 1, 0), lines)))
                return _print_span(lambda start, end: file.read(STEP), done, sys.maxsize)
            data = file.read()
        read, size = lambda start, end: data[start:end], len(data)
    start = _start_of_last_lines(read, size, count) if lines else max(size - count, 0)
    return _print_span(read, start, size)


def _follow(session: Session, ends: dict[str, int], headings: _Headings, seconds: float) -> None:
    while ends:
        sleep(seconds)
        for url, end in ends.items():
            with contextlib.suppress(FileNotFoundError):  # a log that is rotated comes back
                ends[url] = 0
                size = session.client.stat(url, fresh=True).size
                if size < end:
                    complain(os_error(errno.ESTALE, url, "It became shorter; printing it anew"))
                    end = 0
                if size > end:
                    headings.switch_to(url)
                ends[url] = _print_span(functools.partial(_read, session, url), end, size)


@subcommand(cls=_WithBareCount)
@click.argument("operands", metavar="URL...", nargs=-1, required=True)
@click.option("-n", "--lines", metavar="[+]N", default="10", help="So many lines, or from line N.")
@click.option("-c", "--bytes", "size", metavar="[+]SIZE", help="The same in bytes.")
@click.option("-f", "-F", "--follow", is_flag=True, help="Go on printing what is added.")
@click.option(
    "-s",
    "--sleep-interval",
    type=click.FloatRange(0),
    default=1.0,
    metavar="SECONDS",
    help="How long -f waits between looks.",
)
@quiet_option
def tail(
    session: Session,
    operands: tuple[str, ...],
    lines: str,
    size: str | None,
    follow: bool,
    sleep_interval: float,
    quiet: bool,
) -> None:
    """Print the last ten lines of files, fetching only their ends."""
    text = lines if size is None else size
    count = int((SIZE if size else click.IntRange(0))(text.lstrip("+-")))
    found, ends = session.expand(operands), {}
    headings = _Headings(max(len(found), len(operands)) > 1 and not quiet)
    for info in found:
        with session.going_on():
            if info.is_dir:
                raise os_error(errno.EISDIR, info.url)
            headings.switch_to(info.url)
            skip = text.startswith("+")
            ends[info.url] = _print_tail(session, info.url, info.size, count, not size, skip)
    if follow:
        _follow(session, ends, headings, sleep_interval)
