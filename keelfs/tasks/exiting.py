"""The one thing that keelfs does when the interpreter exits."""

import atexit
from collections.abc import Callable

at_exit: list[Callable[[], object]] = []
"""Called in order, after every `atexit` handler: any of those can still use keelfs."""


class WhenFreed:
    """Calls a function when the last reference to this object goes."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._call = (function, args)

    def __del__(self) -> None:
        for function, args in vars(self).values():  # none, if Ctrl-C cut `__init__` short
            function(*args)


def _call_all() -> None:
    for function in at_exit:
        function()


# `atexit` frees its arguments once all handlers have run, while threads and modules still work.
atexit.register(id, WhenFreed(_call_all))
