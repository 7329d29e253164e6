"""The `keelfs` command. The client is imported only once a subcommand needs it."""

import atexit
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

import keelfs
from keelfs.cli.session import CONNECTION_OPTIONS, Session
from keelfs.cli.terminal import complain, is_closed_pipe

# A subcommand's module is imported only when it is wanted, so that the others cost no time.
_MODULES = {
    "listing": "ls stat du find",
    "printing": "cat head tail",
    "transfers": "cp mv rm sync local",
    "stores": "presign mb rb",
    "manifest": "manifest",
    "doctor": "doctor",
    "tools": "tensors plugins cache clean",
    "completing": "completion",
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names.split()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULE_OF)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For a misspelt name, click needs them all to suggest one.
        for name in [cmd_name] if cmd_name in _MODULE_OF else _MODULE_OF:
            module = importlib.import_module(f"keelfs.cli.{_MODULE_OF[name]}")
            self.add_command(getattr(module, name), name)
        return self.commands.get(cmd_name)


@click.group(cls=_LazyGroup, params=list(CONNECTION_OPTIONS))
@click.version_option(keelfs.__version__, message="keelfs %(version)s")
def command() -> None:
    """Work with files at any URL: a local path, s3://, gs://, az://, hf:// and others.

    Quote patterns, so that the shell leaves them alone. Settings come from KEELFS_* variables,
    and S3 credentials from wherever the AWS tools find them.
    """


class _Terminated(KeyboardInterrupt):
    """Unwinds as Ctrl-C does, so that unfinished writes are discarded."""


def _terminate(number: int, frame: object) -> NoReturn:
    raise _Terminated


def _run(arguments: list[str]) -> int:
    if instruction := os.environ.get("_KEELFS_COMPLETE"):
        from keelfs.cli.completing import respond

        return respond(command, instruction)
    session = Session()
    try:
        with command.make_context("keelfs", arguments or ["--help"], obj=session) as context:
            command.invoke(context)
    except click.exceptions.Exit as done:
        return done.exit_code
    finally:
        sys.stdout.flush()
    return int(session.failed)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command and exit. Every failure is one line on standard error, and status 1."""
    if arguments is None:  # the process is ours, and too short-lived to gain from collecting
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, _terminate)
    try:
        status = _run(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt as stop:
        status = 128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)
    except Exception as error:
        status = 128 + signal.SIGPIPE if is_closed_pipe(error) else 1
        if status == 1:
            complain(error)
    try:
        sys.stdout.flush()
    except OSError:  # reported above; the interpreter would try again, and print a trace
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)
