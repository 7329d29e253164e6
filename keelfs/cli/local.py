"""`local`."""

import os
import sys

import click

from keelfs.cli.session import Session, setting_option, subcommand
from keelfs.cli.terminal import shown


@subcommand(setting_option("--cache-dir", "cache_dir", metavar="DIR", help="Keep the copy here."))
@click.argument("url")
@click.option("--include", metavar="PATTERN", multiple=True, help="Take only what matches.")
@click.option("--exclude", metavar="PATTERN", multiple=True, help="Leave out what matches.")
def local(session: Session, url: str, include: tuple[str, ...], exclude: tuple[str, ...]) -> None:
    """Print the path of a current local copy of a file or a folder."""
    with session.bar("fetching") as bar:
        path = session.client.local(url, include=include, exclude=exclude, progress=bar.part())
    # A program that reads the path needs its very bytes; a terminal must not act on them.
    line = shown(str(path)).encode() if sys.stdout.isatty() else os.fsencode(path)
    sys.stdout.buffer.write(line + b"\n")
