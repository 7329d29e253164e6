"""What all subcommands share: the client, patterns in operands, and going on after a failure."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from keelfs import urls
from keelfs.cli.progress import Bar
from keelfs.cli.terminal import complain, say, shown
from keelfs.errors import os_error, redact

if TYPE_CHECKING:
    from keelfs.client import Client
    from keelfs.filesystems import FileInfo


def _setting_option(flag: str, setting: str, **details: Any) -> click.Option:
    """An option that gives the client a setting."""

    def remember(context: click.Context, option: click.Parameter, value: object) -> None:
        if value:
            context.ensure_object(Session).settings[setting] = value

    return click.Option([flag, setting], callback=remember, expose_value=False, **details)


def _log_requests(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted:
        os.environ["KEELFS_LOG"] = "debug"


# As with `aws s3`, these may stand before or after the subcommand.
CONNECTION_OPTIONS = (
    _setting_option("--endpoint-url", "endpoint_url", metavar="URL", help="Use this S3 server."),
    _setting_option("--profile", "profile", metavar="NAME", help="Use this AWS profile."),
    _setting_option("--region", "region", metavar="NAME", help="Use this AWS region."),
    _setting_option("--no-sign-request", "anonymous", is_flag=True, help="Use no credentials."),
    click.Option(
        ["-v", "--verbose"],
        is_flag=True,
        callback=_log_requests,
        expose_value=False,
        help="Log each request to standard error.",
    ),
)
CACHE_DIR_OPTION = _setting_option(
    "--cache-dir", "cache_dir", metavar="DIR", help="Use this in place of KEELFS_CACHE_DIR."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


class _Quantity(click.types.StringParamType):
    """A size or a time, written as in the settings."""

    def __init__(self, name: str, *, needs_unit: bool = False) -> None:
        self.name, self._needs_unit = name, needs_unit

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        from keelfs.settings import values

        try:
            amount = getattr(values, self.name)(value)
            if self._needs_unit and amount and not value.strip()[-1].isalpha():
                raise ValueError("expected a unit, as in 90s, 12h or 7d")
            return amount
        except ValueError as error:
            self.fail(f"{value!r}: {error}", param, ctx)


SIZE, SECONDS = _Quantity("size"), _Quantity("seconds")
AGE = _Quantity("seconds", needs_unit=True)  # elsewhere, a bare age is in days


class _Url(click.types.StringParamType):
    def shell_complete(self, ctx: click.Context, param: Any, incomplete: str) -> list[Any]:
        from keelfs.cli.completing import complete_url

        return complete_url(ctx.ensure_object(Session).settings, incomplete)


def subcommand(
    *extra: click.Option, **details: Any
) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command of a function whose first parameter is the `Session`."""

    def make(function: Callable[..., None]) -> click.Command:
        command: click.Command = click.command(**details)(click.pass_obj(function))
        for parameter in command.params:
            if isinstance(parameter, click.Argument) and parameter.type is click.STRING:
                parameter.type = _Url()
        command.params += [*extra, *CONNECTION_OPTIONS]
        return command

    return make


class Session:
    """One run of the command."""

    def __init__(self) -> None:
        self.settings: dict[str, Any] = {}
        self.failed = False
        self.current_bar = Bar("", enabled=False)

    @functools.cached_property
    def client(self) -> Client:
        from keelfs.client import shared_client

        return shared_client(**self.settings)

    def bar(self, label: str, **details: Any) -> Bar:
        self.current_bar = Bar(label, **details)
        return self.current_bar

    def report(self, action: str, url: str) -> None:
        with self.current_bar.aside():
            say(f"{action} {shown(redact(url))}")

    def fail(self, error: Exception) -> None:
        self.failed = True
        with self.current_bar.aside():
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

    def below(self, top: FileInfo, **options: Any) -> Iterable[FileInfo]:
        """A file, or the files below a directory. One that cannot be listed is a failure."""
        if not top.is_dir:
            return [top]
        return self.client.find(urls.as_directory(top.url), onerror=self.fail, **options)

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
