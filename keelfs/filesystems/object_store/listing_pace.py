"""Whether a long listing goes faster by guessed starting points or by tokens.

MinIO reads the whole directory again for each guess, but only once for a chain of tokens. With
200,000 keys in one directory, guessing costs it more than the round trips save.
"""

from collections import deque

_WINDOW = 24
_SLOW_SECONDS = 0.045  # for one page, with a dozen under way; a token from nearby takes less
_TRIAL_PAGES = 3


class Pace:
    """When guessed pages come slowly, tokens are tried once, and kept if they are faster."""

    def __init__(self) -> None:
        self.by_tokens = False
        self._waits: deque[float] = deque(maxlen=_WINDOW)
        self._trial_pages = _TRIAL_PAGES

    def _mean_wait(self) -> float:
        return sum(self._waits) / _WINDOW

    def note(self, seconds: float, *, guessed: bool) -> None:
        """Take in how long the reader had to wait for a page."""
        if not self._trial_pages:
            return
        if guessed and not self.by_tokens:
            self._waits.append(seconds)
            self.by_tokens = len(self._waits) == _WINDOW and self._mean_wait() > _SLOW_SECONDS
        elif self.by_tokens and not guessed:
            faster = seconds < self._mean_wait()
            self._trial_pages = 0 if faster else self._trial_pages - 1
            self.by_tokens = faster or self._trial_pages > 0
