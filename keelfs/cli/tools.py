"""`tensors`, `plugins`, `cache` and `clean`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import click

from keelfs.cli.session import (
    AGE,
    CACHE_DIR_OPTION,
    CONNECTION_OPTIONS,
    Session,
    json_option,
    subcommand,
)
from keelfs.cli.terminal import human_size, say, say_json, say_table, shown

if TYPE_CHECKING:
    from keelfs.cache.disk import DiskCache


@subcommand()
@click.argument("url")
@click.option("--format", metavar="NAME", help="safetensors, pytorch, npy, npz or tensorflow.")
@click.option("--variant", metavar="NAME", help="Choose among a directory's models, such as fp16.")
@json_option
def tensors(
    session: Session, url: str, format: str | None, variant: str | None, as_json: bool
) -> None:
    """List the tensors in a file or a model, from headers alone."""
    from keelfs.tensors import open as open_tensors

    with (
        session.bar("reading headers"),
        open_tensors(url, format=format, variant=variant, client=session.client) as file,
    ):
        rows = [(name, str(t.dtype), list(t.shape), t.nbytes) for name, t in file.items()]
    if as_json:
        for name, dtype, shape, size in rows:
            say_json(name=name, dtype=dtype, shape=shape, size=size)
        return
    cells = [(name, dtype, str(shape), human_size(size)) for name, dtype, shape, size in rows]
    say_table([("NAME", "DTYPE", "SHAPE", "SIZE"), *cells], "<<<>")
    elements, size = sum(math.prod(row[2]) for row in rows), sum(row[3] for row in rows)
    say(f"{len(rows):,} tensor{'s' * (len(rows) != 1)}, {elements:,} elements, {human_size(size)}")


@click.command()
@json_option
def plugins(as_json: bool) -> None:
    """List the schemes, where each comes from, and why one failed."""
    import keelfs.registry

    statuses = keelfs.registry.plugins()
    if as_json:
        for status in statuses:
            say_json(**status._asdict())
        return
    rows = [
        (scheme, origin, version or "-", " ".join(f"failed: {error}".split()) if error else "ok")
        for scheme, origin, version, error in statuses
    ]
    say_table([("SCHEME", "ORIGIN", "VERSION", "STATUS"), *rows], "<<<<")


def _disk_cache(session: Session) -> DiskCache:
    """With no `cache_dir`, this is the user's cache folder, where `local` keeps its copies."""
    from keelfs.cache.disk import DiskCache

    settings = session.client.settings()
    return DiskCache(settings.cache_dir, settings.cache_dir_bytes)


@click.group(invoke_without_command=True, params=[CACHE_DIR_OPTION, *CONNECTION_OPTIONS])
@click.pass_context
def cache(context: click.Context) -> None:
    """Show, clear or warm the disk cache."""
    if context.invoked_subcommand is None:
        context.invoke(show)


@subcommand(CACHE_DIR_OPTION)
@json_option
def show(session: Session, as_json: bool) -> None:
    """Show where the cache is and how full."""
    disk = _disk_cache(session)
    usage = disk.usage()
    if as_json:
        return say_json(directory=str(disk.directory), **usage._asdict())
    say(f"Directory: {shown(str(disk.directory))}")
    say(f"     Used: {human_size(usage.bytes)} of {human_size(usage.limit)}")
    say(f"   Blocks: {usage.blocks}")


@subcommand(CACHE_DIR_OPTION)
def clear(session: Session) -> None:
    """Empty the cache."""
    with session.bar("clearing"):
        _disk_cache(session).clear()


@subcommand(CACHE_DIR_OPTION)
@click.argument("operands", metavar="URL...", nargs=-1, required=True)
def warm(session: Session, operands: tuple[str, ...]) -> None:
    """Bring files and directories into the cache."""
    if session.client.disk_cache() is None:
        raise click.ClickException("There is no disk cache: give --cache-dir or KEELFS_CACHE_DIR")
    total = 0
    with session.bar("warming") as bar:
        for url, progress in [(i.url, bar.part(i.size)) for i in session.expand(operands)]:
            with session.going_on():
                total += session.client.warm(url, progress=progress)
    if not session.failed:
        say(f"{human_size(total)} cached")


for _action in (show, clear, warm):
    cache.add_command(_action)


@subcommand()
@click.argument("url")
@click.option(
    "--older-than",
    metavar="AGE",
    default="1d",
    show_default=True,
    type=AGE,
    help="Spare younger ones, whose writers may be alive.",
)
def clean(session: Session, url: str, older_than: float) -> None:
    """Discard what crashed writers left below a directory."""
    with session.bar("cleaning"):
        count = session.client.clean(url, older_than=older_than)
    say(f"{count} unfinished write{'s' * (count != 1)} discarded")
