"""`manifest build` and `manifest diff`."""

import click

import keelfs
from keelfs.cli.session import CONNECTION_OPTIONS, Session, json_option, subcommand
from keelfs.cli.terminal import say, say_json, shown


@subcommand()
@click.argument("url")
@click.argument("where", metavar="MANIFEST")
def build(session: Session, url: str, where: str) -> None:
    """Record every file below URL, and save that as MANIFEST."""
    with session.bar("listing"):
        built = keelfs.Manifest.build(url, client=session.client)
        built.save(where, client=session.client)
    say(f"{len(built):,} file{'s' * (len(built) != 1)} recorded")


@subcommand()
@click.argument("where", metavar="MANIFEST")
@click.argument("other", metavar="[NEWER]", required=False)
@json_option
def diff(session: Session, where: str, other: str | None, as_json: bool) -> None:
    """Show how the store, or a NEWER manifest, differs. The status is 1 if it does."""
    kind, client = keelfs.Manifest, session.client
    with session.bar("listing"):
        old = kind.load(where, client=client)
        new = kind.load(other, client=client) if other else kind.build(old.url, client=client)
    for change, info in old.diff(new):
        session.failed = True
        if as_json:
            say_json(change=change, **info._asdict())
        else:
            say(f"{change:7} {shown(info.url)}")


manifest = click.Group(
    "manifest",
    [build, diff],
    params=list(CONNECTION_OPTIONS),
    help="Record the files below a prefix, or compare with such a record.",
)
