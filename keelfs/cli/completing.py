"""Shell completion of subcommands, options and URLs."""

import os
import re
from typing import Any

import click
from click import shell_completion
from click.shell_completion import CompletionItem

from keelfs import urls

_WAIT_SECONDS = 3
# Bash inserts a name as it is, so one that the shell would interpret is not offered.
_HARMLESS = re.compile(r"[\w%+=:,./-]+").fullmatch


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete keelfs's commands.

    In ~/.bashrc, write: eval "$(keelfs completion bash)"
    """
    respond(context.find_root().command, f"{shell}_source")


def respond(command: click.Command, instruction: str) -> int:
    """Answer a shell's request."""
    return shell_completion.shell_complete(command, {}, "keelfs", "_KEELFS_COMPLETE", instruction)


def complete_url(settings: dict[str, Any], start: str) -> list[Any]:
    """List the URLs that begin with `start`. The shell itself completes a local path."""
    if "://" not in start:
        return [CompletionItem(start, type="file")]
    import glob

    from keelfs.client import shared_client

    def names(prefix: str) -> list[str]:
        found = client.glob_entries(glob.escape(prefix) + "*")
        return [urls.as_directory(info.url) if info.is_dir else info.url for info in found]

    try:
        waits = {"timeout": _WAIT_SECONDS, "connect_timeout": _WAIT_SECONDS, "max_attempts": 1}
        client = shared_client(**settings, **waits)
        found = names(start)
        if len(found) == 1 and found[0].endswith("/"):
            # With one choice a shell adds a space. With several, it stops at what they share.
            found += names(found[0])
    except (OSError, ValueError):  # the command itself will say what is wrong
        return []
    return [CompletionItem(url) for url in found if _HARMLESS(url)]


@shell_completion.add_completion_class
class _Bash(shell_completion.BashComplete):
    """Bash breaks words at `:` and `=`, which URLs hold."""

    def get_completion_args(self) -> tuple[list[str], str]:
        words = os.environ["COMP_WORDS"].split("\n")[1 : int(os.environ["COMP_CWORD"]) + 1]
        *before, last = re.sub(r"\n([:=]+)\n?", r"\1", "\n".join(words)).split("\n")
        self._typed = len(re.sub(r"[^:=]*$", "", last))
        return shell_completion.split_arg_string(" ".join(before)), last

    def format_completion(self, item: Any) -> str:
        return f"{item.type},{item.value[self._typed if '://' in item.value else 0 :]}"
