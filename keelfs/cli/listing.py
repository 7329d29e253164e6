"""`ls`, `stat`, `du` and `cat`."""

from __future__ import annotations

import errno
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from keelfs import urls
from keelfs.cli.progress import Bar
from keelfs.cli.session import Session, subcommand
from keelfs.cli.terminal import human_size, local_time, say, say_json, shown
from keelfs.errors import os_error, redact

if TYPE_CHECKING:
    from keelfs.filesystems import FileInfo

STEP = 1 << 20

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
human_option = click.option(
    "-h", "--human-readable", "human", is_flag=True, help="Print sizes as 1.5 GiB."
)


def _say_entry(info: FileInfo) -> None:
    ns = info.mtime_ns
    say_json(
        url=redact(info.url),
        name=info.name,
        size=info.size,
        mtime=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(ns // 10**9)) if ns else None,
        mtime_ns=ns,
        is_dir=info.is_dir,
        version=info.version,
    )


@subcommand()
@click.argument("operands", metavar="[URL]...", nargs=-1)
@click.option("-l", "long", is_flag=True, help="Show times and sizes.")
@click.option("-r", "-R", "--recursive", is_flag=True, help="List every file below a directory.")
@click.option("-d", "--directory", is_flag=True, help="List a directory itself, not its entries.")
@click.option("-a", "-A", "-1", "habit", is_flag=True, expose_value=False, help="Always on.")
@human_option
@json_option
def ls(
    session: Session,
    operands: tuple[str, ...],
    long: bool,
    recursive: bool,
    directory: bool,
    human: bool,
    as_json: bool,
) -> None:
    """List directories and files."""

    def show(info: FileInfo, name: str) -> None:
        if as_json:
            return _say_entry(info)
        name = shown(urls.as_directory(name) if info.is_dir else name)
        if long:
            size = "-" if info.is_dir else human_size(info.size) if human else info.size
            name = f"{local_time(info.mtime_ns):19} {size:>13}  {name}"
        say(name)

    found = session.expand(operands or ["."])
    opened = [] if directory else [info for info in found if info.is_dir]
    for info in found:
        if directory or not info.is_dir:
            show(info, redact(info.url))
    for index, top in enumerate(opened, len(found) - len(opened)):
        if max(len(found), len(operands)) > 1 and not as_json:
            say("\n" * bool(index) + shown(redact(top.url)) + ":")
        skip = len(inside := urls.as_directory(top.url))
        with session.going_on():
            for info in (session.client.find if recursive else session.client.scandir)(inside):
                show(info, info.url[skip:])


@subcommand()
@click.argument("operands", metavar="URL...", nargs=-1, required=True)
@json_option
def stat(session: Session, operands: tuple[str, ...], as_json: bool) -> None:
    """Describe files and directories."""
    for index, info in enumerate(session.expand(operands)):
        if as_json:
            _say_entry(info)
            continue
        say("\n" * bool(index) + f"     URL: {shown(redact(info.url))}")
        say(f"    Type: {'directory' if info.is_dir else 'file'}")
        say(f"    Size: {info.size} ({human_size(info.size)})")
        say(f"Modified: {local_time(info.mtime_ns)}")
        say(f" Version: {shown(info.version or '-')}")


def _totals(top: str, entries: Iterable[FileInfo], depth: int) -> Iterator[tuple[int, str]]:
    """Yield each directory's bytes down to a depth, after those of the directories in it."""
    names, sizes = [top], [0]

    def leave() -> tuple[int, str]:
        size = sizes.pop()
        sizes[-1] += size
        return size, names.pop()

    for info in entries:
        while len(names) > 1 and not info.url.startswith(urls.as_directory(names[-1])):
            yield leave()
        if not info.is_dir:
            sizes[-1] += info.size
        elif len(names) <= depth:
            names.append(info.url)
            sizes.append(0)
    while len(names) > 1:
        yield leave()
    yield sizes[0], top


def _counted(entries: Iterable[FileInfo], bar: Bar) -> Iterator[FileInfo]:
    """Show how many entries a listing has brought."""
    for count, info in enumerate(entries, 1):
        if not count % 250:
            bar(count, 0)
        yield info


@subcommand()
@click.argument("operands", metavar="[URL]...", nargs=-1)
@click.option("-s", "--summarize", is_flag=True, help="Print one total for each operand.")
@click.option("-d", "--max-depth", type=click.IntRange(0), metavar="N", help="Go N levels down.")
@click.option("-c", "--total", "grand", is_flag=True, help="Add a grand total.")
@human_option
def du(
    session: Session,
    operands: tuple[str, ...],
    summarize: bool,
    max_depth: int | None,
    grand: bool,
    human: bool,
) -> None:
    """Add up the bytes in the files below each directory."""
    depth = 0 if summarize else sys.maxsize if max_depth is None else max_depth
    write: Callable[[int], str] = human_size if human else str
    total = 0
    for top in session.expand(operands or ["."]):
        with session.going_on(), session.bar("listing", files=True) as bar:
            inside = urls.as_directory(top.url)
            entries = session.client.find(inside, directories=depth > 0) if top.is_dir else [top]
            for size, url in _totals(top.url, _counted(entries, bar), depth):
                with bar.aside():
                    say(f"{write(size)}\t{shown(redact(url))}")
            total += size
    if grand:
        say(f"{write(total)}\ttotal")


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


COMMANDS = (ls, stat, du, cat)
