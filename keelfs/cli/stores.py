"""`presign`, `mb` and `rb`."""

import errno
import math

import click

from keelfs.cli.session import SECONDS, Session, subcommand
from keelfs.cli.terminal import say
from keelfs.errors import os_error


@subcommand()
@click.argument("operands", metavar="URL...", nargs=-1, required=True)
@click.option(
    "--expires-in", "--expires", metavar="TIME", type=SECONDS, default="1h", show_default=True
)
@click.option(
    "--method",
    type=click.Choice(["GET", "HEAD", "PUT", "DELETE"], case_sensitive=False),
    default="GET",
    help="What the holder may do. The default is to get.",
)
def presign(session: Session, operands: tuple[str, ...], expires_in: float, method: str) -> None:
    """Print HTTP URLs that work without credentials for a while."""
    from keelfs.client import patterns_among

    # A name need not exist yet, and looking at it may not be allowed.
    patterns = () if method == "PUT" else patterns_among(session.client, operands)
    for operand in operands:
        matches = session.expand([operand]) if operand in patterns else None
        for url in [operand] if matches is None else (i.url for i in matches if not i.is_dir):
            with session.going_on():
                if url.endswith("/"):
                    raise os_error(errno.EISDIR, url)
                say(session.client.sign(url, expires=math.ceil(expires_in), method=method))


@subcommand()
@click.argument("operands", metavar="BUCKET...", nargs=-1, required=True)
def mb(session: Session, operands: tuple[str, ...]) -> None:
    """Make buckets, as in s3://my-bucket."""
    for url in operands:
        with session.going_on():
            session.client.create_bucket(url)


@subcommand()
@click.argument("operands", metavar="BUCKET...", nargs=-1, required=True)
@click.option("--force", is_flag=True, help="First remove all that the bucket holds.")
def rb(session: Session, operands: tuple[str, ...], force: bool) -> None:
    """Remove buckets, which must be empty."""
    for url in operands:
        with session.going_on(), session.bar("removing", files=True) as bar:
            session.client.remove_bucket(url, force=force, progress=bar.part())
