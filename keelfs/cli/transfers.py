"""`cp`, `mv`, `rm` and `sync`."""

from __future__ import annotations

import contextlib
import errno
import functools
import sys
from typing import TYPE_CHECKING, Any

import click

from keelfs import urls
from keelfs.cli.printing import STEP, print_files
from keelfs.cli.progress import Bar
from keelfs.cli.session import Session, subcommand
from keelfs.cli.terminal import human_size, say, shown
from keelfs.errors import os_error, redact

if TYPE_CHECKING:
    from keelfs.client.placing import Pair
    from keelfs.client.transfer.patterns import Selection
    from keelfs.filesystems import FileInfo


no_clobber_option = click.option("-n", "--no-clobber", is_flag=True, help="Replace nothing.")
force_option = click.option("-f", "--force", is_flag=True, expose_value=False, help="The default.")
dry_run_option = click.option(
    "--dry-run", "--dryrun", is_flag=True, help="Only say what it would do."
)
include_option = click.option(
    "--include", metavar="PATTERN", multiple=True, help="Take only these."
)
exclude_option = click.option(
    "--exclude", metavar="PATTERN", multiple=True, help="Leave these alone."
)


def _report(bar: Bar, action: str, url: str) -> None:
    with bar.aside():
        say(f"{action} {shown(redact(url))}")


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


def _refuse_file(session: Session, target: str) -> None:
    """A store would take keys below a file's name, and MinIO then lists none of them."""
    with contextlib.suppress(PermissionError):  # writing may be allowed where looking is not
        found = session.find(name := urls.without_slash(target))
        # Some tools mark a directory with an empty key.
        if found and found.size and not found.is_dir and not session.find(name + "/"):
            raise os_error(errno.ENOTDIR, target)


def _pairs(
    session: Session, operands: tuple[str, ...], target: str, *, links: bool, no_clobber: bool
) -> list[Pair]:
    """Decide where each source goes, by the rules of `cp`."""
    from keelfs.client import distinct, selecting

    if not (sources := _sources(session, operands, links=links)):
        return []
    first, several = sources[0][0], len(sources) > 1 or len(operands) > 1
    # One file that a pattern happened to match goes where two would have gone.
    one_tree = first.is_dir and not several and first.url in (operands[0], operands[0][:-1])
    if one_tree and target.endswith("/"):  # `cp -r dir new/` makes `new` the copy
        into = selecting.takes_entries(session.client, urls.without_slash(target))
    else:
        into = selecting.takes_entries(session.client, target)
    if several and not into:
        reason = "Several sources need a directory; end the name with / to create one"
        raise os_error(errno.ENOTDIR, target, reason)
    if first.is_dir or target.endswith("/"):
        _refuse_file(session, target)
    pairs = [(info, urls.join(target, name) if into else target) for info, name in sources]
    if no_clobber:  # `cp` merges a directory with the one that is there
        there = session.client.stat_many([u for _, u in pairs], fresh=True, return_exceptions=True)
        both = zip(pairs, there, strict=True)
        pairs = [p for p, old in both if isinstance(old, OSError) or (p[0].is_dir and not links)]
    return distinct(session.client, pairs, session.fail)


def _past_links(session: Session, pairs: list[Pair], target: str, replace: bool) -> list[Pair]:
    """No copy is written through a link inside `target`."""
    from keelfs.client import place

    whole = [pair for pair in pairs if pair[1] in (target, urls.as_directory(target))]
    inside = [(info.name, info) for info, url in pairs if (info, url) not in whole]
    links: Any = "replace" if replace else "refuse"
    return whole + place(session.client, target, inside, session.fail, links=links)


def _chosen(
    session: Session, pairs: list[Pair], operands: tuple[str, ...], *patterns: Any
) -> tuple[list[Pair], dict[str, Selection]]:
    """Apply patterns to the sources' names, and return what they select in each directory.

    A directory that is the only operand, or is given as `dir/.`, is itself their root.
    """
    from keelfs.client.copying import selection

    only = () if operands[1:] else (operands[0], operands[0][:-1])
    named = {i for i, url in pairs if not i.is_dir or not (i.url in only or url.endswith("/"))}
    if not any(patterns):
        return pairs, {}

    def dry_run(info: FileInfo, url: str, **chosen: Any) -> bool:
        """Have a mistaken pattern refused before anything changes. Tell if a file is taken."""
        with contextlib.suppress(OSError):  # the real run reports it
            result = session.client.copytree(info.url, url, overwrite=True, dry_run=True, **chosen)
            return result.copied > 0
        return True

    for info, url in pairs:
        if info not in named and session.client.backend(url).is_link(url):  # it is to be replaced
            dry_run(info, url, include=patterns[0], exclude=patterns[1])
    if not named:
        return pairs, {}
    roots = {urls.parent(info.url) for info in named}
    chosen = selection(session.client, patterns[0], patterns[1], roots)
    left_out = {i for i in named if not (chosen.enters if i.is_dir else chosen.takes)(i.name)}
    below = {info.url: chosen.below(info.name) for info in named if info.is_dir}
    for info, url in (p for p in pairs if p[0].url in below and p[0] not in left_out):
        if not dry_run(info, url, include=below[info.url]) and not chosen.takes(info.name + "/"):
            left_out.add(info)
    chosen.check_understood()
    return [pair for pair in pairs if pair[0] not in left_out], below


def _is_stream(info: FileInfo) -> bool:
    """Whether this is a local pipe or device, or a broken link: those have no version."""
    return info.version is None and not info.is_dir and urls.scheme_of(info.url) == "file"


def _version_pair(
    session: Session, source: str, version_id: str, target: str, no_clobber: bool
) -> list[tuple[FileInfo, str]]:
    info = session.client.stat(source, version_id=version_id)
    if target.endswith("/") or ((found := session.find(target)) and found.is_dir):
        target = urls.join(target, info.name)
    return [] if no_clobber and session.find(target) else [(info, urls.to_url(target))]


def _copy_stream(session: Session, source: Any, target: str, overwrite: bool, extra: Any) -> None:
    with contextlib.suppress(PermissionError):
        if (found := session.find(target)) and found.is_dir:
            raise os_error(errno.EISDIR, target, "Standard input needs a file's name")
        if found and not overwrite:
            return
    with (
        session.bar("copying", enabled=not source.isatty()) as bar,
        session.client.open(target, "wb" if overwrite else "xb", write_args=extra) as file,
    ):
        while data := source.read(STEP):
            file.write(data)
            bar(file.tell(), 0)


@subcommand()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("target")
@click.option("-r", "-R", "--recursive", is_flag=True, help="Copy directories.")
@include_option
@exclude_option
@click.option("--storage-class", metavar="CLASS", help="Store the copies as, say, STANDARD_IA.")
@click.option("--version-id", metavar="ID", help="Copy this version of one file.")
@no_clobber_option
@force_option
@dry_run_option
def cp(
    session: Session,
    sources: tuple[str, ...],
    target: str,
    recursive: bool,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    storage_class: str | None,
    version_id: str | None,
    no_clobber: bool,
    dry_run: bool,
) -> None:
    """Copy files and directories.

    Sources go into TARGET if that is a directory or ends in a slash. DIR/. stands for what DIR
    holds, and - for standard input or output.
    """
    from keelfs.client import Failures

    extra = {"StorageClass": storage_class.upper()} if storage_class else None
    if "-" in sources and (len(sources) > 1 or target == "-"):
        raise click.UsageError("Standard input must be the only source, and go to a file.")
    if version_id is not None and (sources[1:] or "-" in (*sources, target)):
        raise click.UsageError("--version-id copies one file to another.")
    if target == "-" and (include or exclude or extra or dry_run):
        raise click.UsageError("These options do not apply to standard output.")
    if target == "-":
        return print_files(session, sources, [])
    if "-" in sources and dry_run:
        return say(f"copy {shown(redact(target))}")
    if "-" in sources:
        return _copy_stream(session, sys.stdin.buffer, target, not no_clobber, extra)
    client = session.client
    with session.bar("looking"):
        if version_id is None:
            pairs = _pairs(session, sources, target, links=False, no_clobber=no_clobber)
        else:
            pairs = _version_pair(session, sources[0], version_id, target, no_clobber)
    pairs, below = _chosen(session, pairs, sources, include, exclude)
    if recursive and not dry_run:
        pairs = _past_links(session, pairs, target, replace=not no_clobber)
    files = []
    for info, url in (pair for pair in pairs if not pair[0].is_dir):
        if dry_run:
            say(f"copy {shown(redact(url))}")
        elif _is_stream(info) and not (recursive and pairs[1:]):  # a tree waits for no pipe
            with session.going_on(), client.open(info.url, "rb") as stream:
                _copy_stream(session, stream, url, not no_clobber, extra)
        else:
            files.append((info, url))
    with Failures() as failures, session.bar("copying") as bar:
        with failures.attempt():
            client.copy_many(files, overwrite=not no_clobber, progress=bar.part(), write_args=extra)
        for info, url in (pair for pair in pairs if pair[0].is_dir):
            with failures.attempt():
                if not recursive:
                    raise os_error(errno.EISDIR, info.url, "Is a directory; -r copies it")
                client.copytree(
                    info.url,
                    url,
                    overwrite=True,
                    skip_existing=no_clobber,
                    include=below.get(info.url, include),
                    exclude=exclude,
                    dry_run=dry_run,
                    progress=bar.part(),
                    report=functools.partial(_report, bar) if dry_run else None,
                    write_args=extra,
                )


@subcommand()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("target")
@no_clobber_option
@force_option
@dry_run_option
def mv(
    session: Session, sources: tuple[str, ...], target: str, no_clobber: bool, dry_run: bool
) -> None:
    """Move files and directories.

    Sources go into TARGET if that is a directory or ends in a slash. Nothing is deleted before
    all has been copied.
    """
    from keelfs.client.bulk import refuse_all_buckets

    if "-" in (*sources, target):
        raise click.UsageError("Only cp takes - for standard input or output.")
    refuse_all_buckets(sources)
    with session.bar("moving") as bar:
        pairs = _pairs(session, sources, target, links=True, no_clobber=no_clobber)
        if not dry_run:
            return session.client.rename_many(pairs, overwrite=not no_clobber, progress=bar.part())
        for info, url in pairs:
            _report(bar, f"move {shown(redact(info.url))} to", url)


@subcommand()
@click.argument("operands", metavar="URL...", nargs=-1, required=True)
@click.option("-r", "-R", "--recursive", is_flag=True, help="Remove directories too.")
@click.option("-f", "--force", is_flag=True, help="Pass over what is not there.")
@dry_run_option
def rm(
    session: Session, operands: tuple[str, ...], recursive: bool, force: bool, dry_run: bool
) -> None:
    """Remove files and directories. A bucket is emptied, not deleted."""
    from keelfs.client.bulk import refuse_all_buckets, remove_all

    refuse_all_buckets(operands)
    client, chosen = session.client, []
    for info in session.expand(operands, links=True, missing_ok=force):
        backend, url = client.backend(info.url), info.url
        if not info.is_dir or backend.is_link(url):
            chosen.append(info._replace(is_dir=False))
        elif not recursive:
            session.fail(os_error(errno.EISDIR, url, "Is a directory; -r removes it"))
        elif backend.capabilities.flat or (
            backend.resolve(url) != "/" and urls.basename(url) not in (".", "..")
        ):
            chosen.append(info)
        else:
            session.fail(os_error(errno.EINVAL, url, "Refusing to remove '/', '.' or '..'"))
    with session.bar("removing", files=True) as bar:
        if not dry_run:
            return remove_all(client, chosen, parts=bar.part)
        for top in chosen:
            for info in session.below(top, directories=True):
                if not info.is_dir or client.backend(top.url).is_link(info.url):
                    _report(bar, "delete", info.url)
            if top.is_dir:
                _report(bar, "delete", urls.as_directory(top.url))


@subcommand()
@click.argument("source")
@click.argument("target")
@click.option("--delete", is_flag=True, help="Remove from TARGET what SOURCE does not have.")
@click.option("--checksum", is_flag=True, help="Compare again what earlier runs found equal.")
@include_option
@exclude_option
@click.option("-n", "--dry-run", "--dryrun", is_flag=True, help="Only say what would be done.")
@click.option("-q", "--quiet", is_flag=True, help="Print nothing but failures.")
def sync(session: Session, source: str, target: str, quiet: bool, **options: Any) -> None:
    """Make the directory TARGET hold what SOURCE holds.

    A file is copied when it is missing or its bytes differ; times never decide. After an
    interruption, run it again.
    """
    with session.bar("syncing", enabled=not quiet) as bar:
        report = None if quiet else functools.partial(_report, bar)
        result = session.client.sync(source, target, progress=bar.part(), report=report, **options)
    if not quiet and sys.stdout.isatty():
        copied, deleted = ("to copy", "to delete") if options["dry_run"] else ("copied", "deleted")
        size = human_size(result.bytes_copied)
        say(f"{result.copied} {copied} ({size}), {result.deleted} {deleted}")
