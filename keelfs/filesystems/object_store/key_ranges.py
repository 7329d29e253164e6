"""Guessing where a listing's later pages begin, so that they can be asked for at once.

Keys are read as numbers, with the characters seen so far at each position as its digits. A
guess only costs time when it is wrong: the listing never relies on one.
"""

import bisect
import itertools
import string
from collections.abc import Sequence

from keelfs.filesystems.types import FileInfo

_PAGE = 1000
_POSITIONS = 160
_SAMPLED_EVERY = 7  # a prime, so that counters show all their digits
_CLASSES = (string.digits, string.hexdigits[:16], string.ascii_lowercase, string.ascii_uppercase)
# Less than a page, so that one request usually reaches the next guess.
_PAGE_PERCENT = 94


class KeySpace:
    def __init__(self, base: str) -> None:
        """Every URL starts with `base`."""
        self._base = base
        self._seen: list[set[str]] = []
        self._alphabets: list[str] = []
        self._step = 0

    def learn(self, page: Sequence[FileInfo]) -> None:
        """Take the keys of the newest full page as the model for those that follow."""
        page, skip = page[-_PAGE:], len(self._base)
        sample = [i.url[skip : skip + _POSITIONS] for i in (*page[::_SAMPLED_EVERY], page[-1])]
        for position, column in enumerate(itertools.zip_longest(*sample, fillvalue="")):
            if position == len(self._seen):
                self._seen.append(set())
            self._seen[position].update(column)
        self._alphabets, leading = [], True
        for seen in self._seen:
            characters = seen - {""} or {"0"}
            # Up to the first position that varies, a counter has not shown its range yet.
            if leading and (len(characters) > 1 or characters <= set(string.digits)):
                wider = (each for each in _CLASSES if characters <= set(each))
                characters = set(next(wider, characters))
            leading = leading and len(seen) == 1
            self._alphabets.append("".join(sorted(characters)))
        span = self._number(page[-1].url) - self._number(page[0].url)
        if span == len(page) - 1:  # a counter with no gaps
            self._step = len(page)
        else:
            self._step = span * _PAGE_PERCENT // 100

    def _number(self, url: str) -> int:
        number = 0
        for position, alphabet in enumerate(self._alphabets, len(self._base)):
            digit = bisect.bisect_right(alphabet, url[position : position + 1]) - 1
            number = number * len(alphabet) + max(digit, 0)
        return number

    def after(self, url: str) -> str | None:
        """A URL about a page later than `url`; None if there is no telling."""
        number, characters = self._number(url) + self._step, []
        for alphabet in reversed(self._alphabets):
            number, digit = divmod(number, len(alphabet))
            characters.append(alphabet[digit])
        guess = self._base + "".join(reversed(characters))
        return guess if not number and guess > url else None
