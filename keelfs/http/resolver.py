"""Host names to addresses, so that a host's connections spread over all that it has."""

import ipaddress
import itertools
import socket
import time
from urllib.parse import urlsplit

from keelfs import tasks

_FRESH_SECONDS = 5
_GRACE_SECONDS = 30  # for this long, old addresses serve while the new ones are looked up


class Host:
    """The addresses of an origin. One lookup serves all connections of the next few seconds."""

    def __init__(self, origin: str) -> None:
        parts = urlsplit(origin)
        self._name = parts.hostname or ""
        self._port = parts.port or (443 if parts.scheme == "https" else 80)
        self._lookup: tasks.Future[None] | None = None
        self._expires = float("inf") if _needs_no_lookup(self._name) else float("-inf")
        self._families: list[list[str]] = []
        self._turns = itertools.count()
        self.error = ""
        """Why there are no addresses, if so."""

    def refresh(self) -> tasks.Future[None] | None:
        """Look the name up if that is due; return the lookup that a new connection must await."""
        if (self._lookup is None or self._lookup.done) and time.monotonic() >= self._expires:
            self._lookup = tasks.in_thread(self._look_up)
        return None if time.monotonic() < self._expires + _GRACE_SECONDS else self._lookup

    def _look_up(self) -> None:
        try:
            found = socket.getaddrinfo(self._name, self._port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            # While the resolver is away, the addresses that it last gave are the best guess.
            if not self._families:
                self.error = f"Could not resolve host {self._name} ({error})"
            return
        families: dict[int, set[str]] = {}
        for family, _, _, _, (address, *_) in found:
            text = f"[{address}]" if family == socket.AF_INET6 else str(address)
            families.setdefault(family, set()).add(text)
        self._families, self.error = [sorted(each) for each in families.values()], ""
        self._expires = time.monotonic() + _FRESH_SECONDS

    def next_addresses(self) -> str | None:
        """`name:port:addresses` for a new connection, with each address first in its turn."""
        turn, ordered = next(self._turns), []
        for addresses in self._families:
            first = turn % len(addresses)
            ordered += addresses[first:] + addresses[:first]
        return f"{self._name}:{self._port}:{','.join(ordered)}" if ordered else None


def _needs_no_lookup(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name.rpartition(".")[2] == "localhost"  # libcurl knows `bucket.localhost` too
    return True
