"""`cp`, `mv`, `rm` and `sync`."""

from __future__ import annotations

import bisect
import contextlib
import errno
import sys
from typing import TYPE_CHECKING, Any

import click

from keelfs import urls
from keelfs.cli.listing import STEP, print_files
from keelfs.cli.session import Session, subcommand
from keelfs.cli.terminal import human_size, say, shown
from keelfs.errors import os_error, redact

if TYPE_CHECKING:
    from keelfs.filesystems import FileInfo

_MOVES_AT_ONCE = 16
_RETRIES_AT_ONCE = 8
_DELETED_IN_A_BATCH = 1000
_BATCHES_AT_ONCE = 8

no_clobber_option = click.option("-n", "--no-clobber", is_flag=True, help="Replace nothing.")
force_option = click.option("-f", "--force", is_flag=True, expose_value=False, help="The default.")


def _sources(
    session: Session, operands: tuple[str, ...], *, links: bool
) -> list[tuple[FileInfo, str]]:
    """Describe each source, with the name that it takes in a directory; none for `dir/.`."""
    sources = []
    for operand in operands:
        contents = urls.basename(operand) in ("", ".", "..") and not links
        if contents and operand.endswith("/."):  # to S3, a dot means nothing special
            literal = None
            with contextlib.suppress(OSError):  # some servers refuse such a key
                literal = session.find(operand)
            operand = operand if literal else operand[:-1]
        for info in session.expand([operand], links=links):
            if contents and info.is_dir:
                sources.append((info, ""))
            elif info.name in ("", ".", ".."):
                session.fail(os_error(errno.EINVAL, info.url, "This name cannot be kept"))
            else:
                sources.append((info, info.name))
    return sources


def _pairs(
    session: Session, operands: tuple[str, ...], target: str, *, links: bool = False
) -> list[tuple[FileInfo, str]]:
    """Decide where each source goes, by the rules of `cp`."""
    if not (sources := _sources(session, operands, links=links)):
        return []
    first, several = sources[0][0], len(sources) > 1 or len(operands) > 1
    # One file that a pattern happened to match goes where two would have gone.
    one_tree = first.is_dir and not several and first.url in (operands[0], operands[0][:-1])
    if target.endswith("/") and not one_tree:
        into = True
    else:
        try:
            into = (found := session.find(target)) is not None and found.is_dir
        except PermissionError:  # a bucket may allow writing and no looking
            into = False
    if several and not into:
        reason = "Several sources need a directory; end the name with / to create one"
        raise os_error(errno.ENOTDIR, target, reason)
    pairs, taken = [], {}
    for info, name in sources:
        url = urls.join(target, name) if into else target
        if name not in taken or not name:
            taken[name] = info.url
            pairs.append((info, url))
        elif taken[name] != info.url:
            reason = f"It would overwrite what comes from {redact(taken[name])}"
            session.fail(os_error(errno.EEXIST, info.url, reason))
    return pairs


def _absent(session: Session, pairs: list[tuple[FileInfo, str]]) -> list[tuple[FileInfo, str]]:
    """Leave out the files whose destination exists."""
    there = session.client.stat_many([url for _, url in pairs], fresh=True, return_exceptions=True)
    both = zip(pairs, there, strict=True)
    return [pair for pair, old in both if isinstance(old, OSError) or pair[0].is_dir]


def _past_links(
    session: Session, pairs: list[tuple[FileInfo, str]], target: str, *, replace: bool
) -> list[tuple[FileInfo, str]]:
    """Remove the links inside `target` that have the copies' names, or leave those copies out."""
    client, clear = session.client, []
    sources = sorted(urls.as_directory(client.backend(i.url).key(i.url)) for i, _ in pairs)
    for info, url in pairs:
        backend = client.backend(url)
        with session.going_on():
            inside = url != target and not url.endswith("/")
            # A link to the source itself stays, for the copy to refuse.
            if (
                inside
                and backend.is_link(url)
                and backend.resolve(url) != client.backend(info.url).resolve(info.url)
            ):
                if not replace:
                    raise os_error(errno.EEXIST, url, "A link is in the way")
                start = urls.as_directory(backend.key(url))
                at = bisect.bisect_left(sources, start)
                if at < len(sources) and sources[at].startswith(start):
                    raise os_error(errno.EINVAL, url, "A source is reached by this link")
                client.remove(url)
            clear.append((info, url))
    return clear


def _is_stream(info: FileInfo) -> bool:
    """Whether this is a local pipe or device, or a broken link: those have no version."""
    return info.version is None and not info.is_dir and urls.scheme_of(info.url) == "file"


def _copy_stream(session: Session, source: Any, target: str, *, overwrite: bool) -> None:
    with contextlib.suppress(PermissionError):
        if found := session.find(target):
            if found.is_dir:
                raise os_error(errno.EISDIR, target, "Standard input needs a file's name")
            if not overwrite:
                return
    with (
        session.bar("copying", enabled=not source.isatty()) as bar,
        session.client.open(target, "wb" if overwrite else "xb") as file,
    ):
        while data := source.read(STEP):
            file.write(data)
            bar(file.tell(), 0)


@subcommand()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("target")
@click.option("-r", "-R", "--recursive", is_flag=True, help="Copy directories.")
@no_clobber_option
@force_option
def cp(
    session: Session, sources: tuple[str, ...], target: str, recursive: bool, no_clobber: bool
) -> None:
    """Copy files and directories.

    Sources go into TARGET if that is a directory or ends in a slash. DIR/. stands for what DIR
    holds, and - for standard input or output.
    """
    if "-" in sources:
        if len(sources) > 1 or target == "-":
            raise click.UsageError("Standard input must be the only source, and go to a file.")
        return _copy_stream(session, sys.stdin.buffer, target, overwrite=not no_clobber)
    if target == "-":
        return print_files(session, sources, [])
    client = session.client
    with session.bar("looking"):
        pairs = _pairs(session, sources, target)
        if no_clobber:
            pairs = _absent(session, pairs)
    if recursive:
        pairs = _past_links(session, pairs, target, replace=not no_clobber)
    for info, url in [pair for pair in pairs if _is_stream(pair[0])]:
        pairs.remove((info, url))
        with session.going_on(), client.open(info.url, "rb") as stream:
            _copy_stream(session, stream, url, overwrite=not no_clobber)
    with session.bar("copying") as bar:
        if files := [pair for pair in pairs if not pair[0].is_dir]:
            with session.going_on():
                client.copy_many(files, overwrite=not no_clobber, progress=bar.part())
        for info, url in pairs:
            with session.going_on():
                if info.is_dir and not recursive:
                    raise os_error(errno.EISDIR, info.url, "Is a directory; -r copies it")
                if info.is_dir:
                    client.copytree(
                        info.url, url, overwrite=True, skip_existing=no_clobber, progress=bar.part()
                    )


@subcommand()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("target")
@no_clobber_option
@force_option
def mv(session: Session, sources: tuple[str, ...], target: str, no_clobber: bool) -> None:
    """Move files and directories.

    Sources go into TARGET if that is a directory or ends in a slash. Nothing is deleted before
    it has been copied.
    """
    from keelfs.tasks import for_each

    if "-" in (*sources, target):
        raise click.UsageError("Only cp takes - for standard input or output.")
    client = session.client
    with session.bar("moving") as bar:
        pairs = _pairs(session, sources, target, links=True)
        moves = [(info, url, bar.part(info.size)) for info, url in pairs]

        def move(index: int) -> None:
            info, url, progress = moves[index]
            with session.going_on():
                try:
                    client.rename(info.url, url, overwrite=not no_clobber, progress=progress)
                except FileExistsError:
                    if not no_clobber:
                        raise

        # A tree or a large file is parallel in itself.
        small = all(not info.is_dir and info.size <= 8 * STEP for info, _ in pairs)
        for_each(move, range(len(moves)), _MOVES_AT_ONCE if small and len(moves) > 1 else 1)


def _remove_tree(session: Session, url: str) -> None:
    client = session.client
    capabilities = client.backend(url).capabilities
    real = client.backend(url).resolve(url)
    if not capabilities.flat and (real == "/" or urls.basename(url) in (".", "..")):
        raise os_error(errno.EINVAL, url, "Refusing to remove '/', '.' or '..'")
    with session.bar("removing", files=True) as bar:
        # With no marker, a prefix goes with its last file.
        if not capabilities.flat or session.find(url := urls.as_directory(url)):
            client.rmtree(url, progress=bar.part())


def _remove_files(session: Session, names: list[str]) -> None:
    from keelfs.tasks import for_each

    def remove_alone(name: str) -> None:
        with session.going_on():
            session.client.remove_many([name])

    def remove(start: int) -> None:
        batch = names[start : start + _DELETED_IN_A_BATCH]
        try:
            session.client.remove_many(batch)
        except OSError:  # it stops at the first failure, and names only that one
            for_each(remove_alone, batch, _RETRIES_AT_ONCE)
        bar(len(batch), 0, object())

    with session.bar("removing", files=True) as bar:
        bar(0, len(names))
        for_each(remove, range(0, len(names), _DELETED_IN_A_BATCH), _BATCHES_AT_ONCE)


@subcommand()
@click.argument("operands", metavar="URL...", nargs=-1, required=True)
@click.option("-r", "-R", "--recursive", is_flag=True, help="Remove directories too.")
@click.option("-f", "--force", is_flag=True, help="Pass over what is not there.")
def rm(session: Session, operands: tuple[str, ...], recursive: bool, force: bool) -> None:
    """Remove files and directories. A bucket is emptied, not deleted."""
    files: list[str] = []
    trees: list[str] = []
    for info in session.expand(operands, links=True, missing_ok=force):
        is_tree = info.is_dir and not session.client.backend(info.url).is_link(info.url)
        (trees if is_tree else files).append(info.url)
    _remove_files(session, files)
    for url in sorted(set(trees), reverse=True):  # one that lies in another goes first
        with session.going_on():
            if not recursive:
                raise os_error(errno.EISDIR, url, "Is a directory; -r removes it")
            _remove_tree(session, url)


@subcommand()
@click.argument("source")
@click.argument("target")
@click.option("--delete", is_flag=True, help="Remove from TARGET what SOURCE does not have.")
@click.option("--checksum", is_flag=True, help="Compare again what earlier runs found equal.")
@click.option("--include", metavar="PATTERN", multiple=True, help="Take only what matches.")
@click.option("--exclude", metavar="PATTERN", multiple=True, help="Leave alone what matches.")
@click.option("-n", "--dry-run", "--dryrun", is_flag=True, help="Only say what would be done.")
@click.option("-q", "--quiet", is_flag=True, help="Print nothing but failures.")
def sync(session: Session, source: str, target: str, quiet: bool, **options: Any) -> None:
    """Make the directory TARGET hold what SOURCE holds.

    A file is copied when it is missing or its bytes differ; times never decide. After an
    interruption, run it again.
    """
    with session.bar("syncing", enabled=not quiet) as bar:

        def report(action: str, url: str) -> None:
            with bar.aside():
                say(f"{action} {shown(redact(url))}")

        result = session.client.sync(
            source, target, progress=bar.part(), report=None if quiet else report, **options
        )
    if not quiet and sys.stdout.isatty():
        copied, deleted = ("to copy", "to delete") if options["dry_run"] else ("copied", "deleted")
        size = human_size(result.bytes_copied)
        say(f"{result.copied} {copied} ({size}), {result.deleted} {deleted}")


COMMANDS = (cp, mv, rm, sync)
