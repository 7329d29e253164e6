"""`cp`, `mv`, `rm`, `sync` and `local`."""

from __future__ import annotations

import contextlib
import errno
import sys
from typing import TYPE_CHECKING, Any

import click

from keelfs import urls
from keelfs.cli.printing import STEP, print_files
from keelfs.cli.session import CACHE_DIR_OPTION, Session, subcommand
from keelfs.cli.terminal import human_size, say, shown
from keelfs.errors import os_error, redact

if TYPE_CHECKING:
    from keelfs.client.transfer.batch import Batch
    from keelfs.client.transfer.trees import Pair
    from keelfs.filesystems import FileInfo, WriteOptions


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


def _sources(session: Session, operands: tuple[str, ...], *, links: bool) -> list[Pair]:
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


def _past_markers(session: Session, sources: list[Pair]) -> list[Pair]:
    """Some tools mark a directory with an empty key of its name, which would hide it."""
    client = session.client
    empty = [info.url for info, _ in sources if not (info.size or info.is_dir)]
    prefixes = [url + "/" for url in empty if client.backend(url).capabilities.flat]
    found = client.stat_many(prefixes, fresh=True, return_exceptions=True)
    marked = {info.url[:-1] for info in found if not isinstance(info, OSError) and info.is_dir}
    return [(i._replace(is_dir=True) if i.url in marked else i, name) for i, name in sources]


def _is_one_tree(info: FileInfo, operands: tuple[str, ...]) -> bool:
    """Whether a source is a directory and the only operand, and not what a pattern has matched."""
    if not info.is_dir or len(operands) > 1:
        return False
    return info.url in (url := urls.to_url(operands[0]), url[:-1])


def _refuse_file(session: Session, target: str) -> None:
    """A store would take keys below a file's name, and MinIO then lists none of them."""
    with contextlib.suppress(PermissionError):  # writing may be allowed where looking is not
        found = session.find(name := urls.without_slash(target))
        # Some tools mark a directory with an empty key.
        if found and found.size and not found.is_dir and not session.find(name + "/"):
            raise os_error(errno.ENOTDIR, target)


def _pairs(
    session: Session,
    operands: tuple[str, ...],
    target: str,
    no_clobber: bool,
    *,
    recursive: bool = True,
    links: bool = False,
    version_id: str | None = None,
) -> list[Pair]:
    """Decide where each source goes, by the rules of `cp`."""
    from keelfs.client import distinct
    from keelfs.client.selecting import takes_entries

    if version_id is not None:
        sources = [(info := session.client.stat(operands[0], version_id=version_id), info.name)]
    elif not (sources := _sources(session, operands, links=links)):
        return []
    elif recursive:
        sources = _past_markers(session, sources)
    first, several = sources[0][0], len(sources) > 1 or len(operands) > 1
    may_be_new = not several and _is_one_tree(first, operands)  # `cp -r dir new/` makes `new`
    into = takes_entries(session.client, urls.without_slash(target) if may_be_new else target)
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


def _is_stream(info: FileInfo) -> bool:
    """Whether this is a local pipe or device, or a broken link: those have no version."""
    return info.version is None and not info.is_dir and urls.scheme_of(info.url) == "file"


def _copy_stream(session: Session, source: Any, target: str, options: WriteOptions) -> None:
    with contextlib.suppress(PermissionError):
        if (found := session.find(target)) and found.is_dir:
            raise os_error(errno.EISDIR, target, "Standard input needs a file's name")
        if found and not options.overwrite:
            return
    mode, progress = "wb" if options.overwrite else "xb", session.current_bar.part()
    with session.client.open(target, mode, write_args=options.write_args) as file:
        while data := source.read(STEP):
            file.write(data)
            if progress:
                progress(file.tell(), 0)


def _copy_files(
    session: Session, batch: Batch, pairs: list[Pair], include: Any, exclude: Any
) -> None:
    """Copy as with no `-r`, which reads pipes and writes through links."""
    from keelfs.client.transfer.patterns import Selection

    roots = {urls.parent(name) for info, url in pairs for name in (info.url, url)}
    selection = Selection(session.client, include, exclude, roots)
    taken, jobs = [(info, url) for info, url in pairs if selection.admits(info)], []
    selection.check_understood()
    for info, url in taken:
        if info.is_dir:
            session.fail(os_error(errno.EISDIR, info.url, "Is a directory; -r copies it"))
        elif _is_stream(info) and not batch.dry_run:
            with session.going_on(), session.client.open(info.url, "rb") as stream:
                _copy_stream(session, stream, url, batch.options)
        else:
            jobs.append(batch.job(info, url))
    batch.run_checked(jobs)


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
    from keelfs.client.transfer.batch import Batch
    from keelfs.client.transfer.tree_copy import copy_recursively
    from keelfs.filesystems import WriteOptions

    extra = {"StorageClass": storage_class.upper()} if storage_class else None
    options = WriteOptions(not no_clobber, write_args=extra)
    if "-" in sources and (len(sources) > 1 or target == "-"):
        raise click.UsageError("Standard input must be the only source, and go to a file.")
    if version_id is not None and (sources[1:] or "-" in (*sources, target)):
        raise click.UsageError("--version-id copies one file to another.")
    if target == "-" and (include or exclude or extra or dry_run):
        raise click.UsageError("These options do not apply to standard output.")
    if target == "-":
        return print_files(session, sources, [])
    if "-" in sources and dry_run:
        return session.report("copy", target)
    if "-" in sources:
        with session.bar("copying", enabled=not sys.stdin.isatty()):
            return _copy_stream(session, sys.stdin.buffer, target, options)
    target = urls.to_url(target)
    with session.bar("looking"):
        pairs = _pairs(
            session, sources, target, no_clobber, recursive=recursive, version_id=version_id
        )
    if not pairs:
        return
    (first, url), bar = pairs[0], session.bar("copying")
    batch = Batch(session.client, options, dry_run, bar.part(), session.report if dry_run else None)
    with bar, batch.failures:
        # For one file, `-r` matters only if there is a link to replace inside the target.
        replaces_link = recursive and url != target and session.client.backend(url).is_link(url)
        if recursive and version_id is None and (first.is_dir or pairs[1:] or replaces_link):
            by_name = not _is_one_tree(first, sources)
            copy_recursively(batch, pairs, target, include, exclude, by_name)
        else:
            _copy_files(session, batch, pairs, include, exclude)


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
        pairs = _pairs(session, sources, urls.to_url(target), no_clobber, links=True)
        if not dry_run:
            return session.client.rename_many(pairs, overwrite=not no_clobber, progress=bar.part())
        for info, url in pairs:
            session.report(f"move {shown(redact(info.url))} to", url)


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
                    session.report("delete", info.url)
            if top.is_dir:
                session.report("delete", urls.as_directory(top.url))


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
        report = None if quiet else session.report
        result = session.client.sync(source, target, progress=bar.part(), report=report, **options)
    if not quiet and sys.stdout.isatty():
        copied, deleted = ("to copy", "to delete") if options["dry_run"] else ("copied", "deleted")
        size = human_size(result.bytes_copied)
        say(f"{result.copied} {copied} ({size}), {result.deleted} {deleted}")


@subcommand(CACHE_DIR_OPTION)
@click.argument("url")
@include_option
@exclude_option
def local(session: Session, url: str, **patterns: Any) -> None:
    """Print the path of a current local copy of a file or a folder."""
    with session.bar("fetching") as bar:
        path = session.client.local(url, progress=bar.part(), **patterns)
    say(shown(str(path)))
