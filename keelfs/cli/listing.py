"""`ls`, `stat`, `du` and `find`."""

from __future__ import annotations

import fnmatch
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import click

from keelfs import urls
from keelfs.cli.progress import Bar
from keelfs.cli.session import AGE, SIZE, Session, json_option, subcommand
from keelfs.cli.terminal import human_size, local_time, say, say_json, shown
from keelfs.errors import redact

if TYPE_CHECKING:
    from keelfs.filesystems import FileInfo, Version

human_option = click.option(
    "-h", "--human-readable", "human", is_flag=True, help="Print sizes as 1.5 GiB."
)


def _say_entry(info: FileInfo, **more: object) -> None:
    ns = info.mtime_ns
    say_json(
        url=redact(info.url),
        name=info.name,
        size=info.size,
        mtime=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(ns // 10**9)) if ns else None,
        mtime_ns=ns,
        is_dir=info.is_dir,
        version=info.version,
        **more,
    )


def _versions(session: Session, url: str) -> Iterator[Version]:
    """Those of a file or of a directory's files, which may have been deleted."""
    from keelfs.client.globbing import is_pattern

    backend, found = session.client.backend(url := urls.to_url(url)), False
    for name in dict.fromkeys([url, urls.as_directory(url)]):
        for version in backend.versions(name):
            found = True
            yield version
        if found:
            return
    for match in session.expand([url]):  # or else it says that nothing is there
        if is_pattern(url):
            yield from backend.versions(urls.as_directory(match.url) if match.is_dir else match.url)


@subcommand()
@click.argument("operands", metavar="[URL]...", nargs=-1)
@click.option("-l", "long", is_flag=True, help="Show times and sizes.")
@click.option("-r", "-R", "--recursive", is_flag=True, help="List every file below a directory.")
@click.option("-d", "--directory", is_flag=True, help="List a directory itself, not its entries.")
@click.option("--versions", is_flag=True, help="List every version of each file, newest first.")
@click.option("-a", "-A", "-1", "habit", is_flag=True, expose_value=False, help="Always on.")
@human_option
@json_option
def ls(
    session: Session,
    operands: tuple[str, ...],
    long: bool,
    recursive: bool,
    directory: bool,
    versions: bool,
    human: bool,
    as_json: bool,
) -> None:
    """List directories and files."""

    def show(info: FileInfo, name: str, **more: object) -> None:
        if as_json:
            return _say_entry(info, **more)
        name = shown(urls.as_directory(name) if info.is_dir else name)
        if long or versions:
            size = "-" if info.is_dir else human_size(info.size) if human else info.size
            name = f"{local_time(info.mtime_ns):19} {size:>13}  {name}"
        say(name)

    if versions:
        for operand in operands or ["."]:
            with session.going_on():
                for each in _versions(session, operand):
                    state = "current" if each.is_current else "old"
                    line = f"{each.version_id}  {state:7}  {redact(each.url)}"
                    show(each, line, version_id=each.version_id, is_current=each.is_current)
        return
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
            for info in session.below(top) if recursive else session.client.scandir(inside):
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
            entries = session.below(top, directories=depth > 0)
            for size, url in _totals(top.url, _counted(entries, bar), depth):
                with bar.aside():
                    say(f"{write(size)}\t{shown(redact(url))}")
            total += size
    if grand:
        say(f"{write(total)}\ttotal")


@subcommand()
@click.argument("operands", metavar="[URL]...", nargs=-1)
@click.option("--name", "-name", "names", metavar="GLOB", multiple=True, help="As in '*.json'.")
@click.option("--larger-than", metavar="SIZE", type=SIZE, help="As in 500MB or 2GiB.")
@click.option("--smaller-than", metavar="SIZE", type=SIZE)
@click.option("--older-than", metavar="AGE", type=AGE, help="As in 90s, 12h or 7d.")
@click.option("--newer-than", metavar="AGE", type=AGE)
@click.option(
    "--type", "-type", "kind", type=click.Choice("fd"), default="f", help="d: directories."
)
@click.option(
    "--max-depth", "-maxdepth", type=click.IntRange(1), metavar="N", help="Go N levels down."
)
@click.option("-0", "--print0", "-print0", "null", is_flag=True, help="End each URL with a NUL.")
@json_option
def find(
    session: Session,
    operands: tuple[str, ...],
    names: tuple[str, ...],
    larger_than: int | None,
    smaller_than: int | None,
    older_than: float | None,
    newer_than: float | None,
    kind: str,
    max_depth: int | None,
    null: bool,
    as_json: bool,
) -> None:
    """Print the URLs of the files below a directory that pass all the tests."""
    if any("/" in name for name in names):
        raise click.UsageError("--name is for a last name; put a pattern with / in the URL.")
    now = time.time()

    def passes(info: FileInfo) -> bool:
        age = now - info.mtime_ns / 1e9 if info.mtime_ns else math.nan  # neither old nor new
        return (
            info.is_dir == (kind == "d")
            and (not names or any(fnmatch.fnmatchcase(info.name, name) for name in names))
            and (larger_than is None or info.size > larger_than)
            and (smaller_than is None or info.size < smaller_than)
            and (older_than is None or age > older_than)
            and (newer_than is None or age < newer_than)
        )

    for top in session.expand(operands or ["."]):
        with session.going_on():
            found = session.below(top, directories=kind == "d", maxdepth=max_depth)
            for info in filter(passes, found):
                if as_json:
                    _say_entry(info)
                else:
                    say(shown(redact(info.url)), end="\0" if null else "\n")
