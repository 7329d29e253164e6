"""What all subcommands share: the client, patterns in operands, and going on after a failure."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from keelfs.cli.progress import Bar
from keelfs.cli.terminal import complain
from keelfs.errors import os_error

if TYPE_CHECKING:
    from keelfs.client import Client
    from keelfs.filesystems import FileInfo


def setting_option(flag: str, setting: str, **details: Any) -> click.Option:
    """An option that gives the client a setting."""

    def remember(context: click.Context, option: click.Parameter, value: object) -> None:
        if value:
            context.obj.settings[setting] = value

    return click.Option([flag, setting], callback=remember, expose_value=False, **details)


def _log_requests(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted:
        os.environ["KEELFS_LOG"] = "debug"


# As with `aws s3`, these may stand before or after the subcommand.
CONNECTION_OPTIONS = (
    setting_option("--endpoint-url", "endpoint_url", metavar="URL", help="Use this S3 server."),
    setting_option("--profile", "profile", metavar="NAME", help="Use this AWS profile."),
    setting_option("--region", "region", metavar="NAME", help="Use this AWS region."),
    setting_option("--no-sign-request", "anonymous", is_flag=True, help="Use no credentials."),
    click.Option(
        ["-v", "--verbose"],
        is_flag=True,
        callback=_log_requests,
        expose_value=False,
        help="Log each request to standard error.",
    ),
)


def subcommand(*extra: click.Option) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command of a function whose first parameter is the `Session`."""

    def make(function: Callable[..., None]) -> click.Command:
        command = click.command()(click.pass_obj(function))
        command.params += [*extra, *CONNECTION_OPTIONS]
        return command

    return make


class Session:
    """One run of the command."""

    def __init__(self) -> None:
        self.settings: dict[str, Any] = {}
        self.failed = False
        self._bar = Bar("", enabled=False)

    @functools.cached_property
    def client(self) -> Client:
        from keelfs.client import shared_client

        return shared_client(**self.settings)

    def bar(self, label: str, **details: Any) -> Bar:
        self._bar = Bar(label, **details)
        return self._bar

    def fail(self, error: Exception) -> None:
        self.failed = True
        with self._bar.aside():
            complain(error)

    @contextlib.contextmanager
    def going_on(self) -> Iterator[None]:
        """As in `cp` and `rm`, a failure with one operand does not stop the others."""
        try:
            yield
        except OSError as error:
            # With no name it is about our output. A server that is away would be so for all.
            if error.filename is None or isinstance(error, ConnectionError | TimeoutError):
                raise
            self.fail(error)

    def find(self, url: str, *, links: bool = False) -> FileInfo | None:
        """Describe what is there now. With `links`, a link is a file, wherever it leads."""
        from keelfs.client import stat_or_none
        from keelfs.filesystems import FileInfo

        if links and self.client.backend(url).is_link(url):
            return FileInfo(url, 0, 0, False, None)
        return stat_or_none(self.client, url, fresh=True)

    def matches(self, operand: str, *, links: bool = False) -> list[FileInfo]:
        """What an operand names: the file of that very name, or else the pattern's matches."""
        from keelfs.client import patterns_among

        if patterns_among(self.client, [operand]):
            return self.client.glob_entries(operand)
        return list(filter(None, [self.find(operand, links=links)]))

    def expand(
        self, operands: Iterable[str], *, links: bool = False, missing_ok: bool = False
    ) -> list[FileInfo]:
        """Describe what operands name, and report those that name nothing."""
        from keelfs.client.globbing import is_pattern

        found = []
        for operand in operands:
            with self.going_on():
                found += (named := self.matches(operand, links=links))
                if not named and not missing_ok:
                    reason = "Nothing matches" if is_pattern(operand) else None
                    raise os_error(errno.ENOENT, operand, reason)
        return found
