"""Puts fixtures in place, and clears up after each run."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.account import Account
from benchmarks.bucket import Prefix
from benchmarks.row import Fixture, Job


class Stage:
    """The fixtures in an account and in a local directory."""

    def __init__(self, account: Account, directory: Path) -> None:
        self.account, self._directory = account, directory
        self._prefix("common").put([("warm-up", b"warm")])
        self._clear("scratch")  # What an interrupted run left.

    def has(self, fixture: Fixture, scale: float) -> bool:
        return self._receipt(fixture, scale).exists()

    def build(self, fixture: Fixture, scale: float) -> None:
        self.remove(fixture, scale)  # An earlier attempt may have been interrupted.
        folder = _folder(fixture, scale)
        if fixture.local:
            # Older than any copy, so that a sync finds nothing to do.
            earlier = time.time() - 3600
            for name, data in fixture.files(scale):
                path = self._directory / folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
                os.utime(path, (earlier, earlier))
        if fixture.remote:
            self._prefix(folder).put(fixture.files(scale))
        self._directory.mkdir(parents=True, exist_ok=True)
        self._receipt(fixture, scale).touch()

    def remove(self, fixture: Fixture, scale: float) -> None:
        self._receipt(fixture, scale).unlink(missing_ok=True)
        self._clear(_folder(fixture, scale))

    @contextmanager
    def job(self, fixture: Fixture | None, scale: float) -> Iterator[Job]:
        """A job with empty scratch space."""
        folder = _folder(fixture, scale) if fixture else "common"
        scratch = f"scratch/{uuid.uuid4().hex[:8]}"
        (self._directory / scratch).mkdir(parents=True)
        self.account.renew()
        yield Job(
            scale=scale,
            remote=f"{self.account.url}/{folder}",
            local=str(self._directory / folder),
            remote_scratch=f"{self.account.url}/{scratch}",
            local_scratch=str(self._directory / scratch),
            warm_up=f"{self.account.url}/common/warm-up",
            direct_endpoint=self.account.direct_endpoint,
        )
        self._clear(scratch)

    def _clear(self, folder: str) -> None:
        self._prefix(folder).clear()
        if (self._directory / folder).exists():
            shutil.rmtree(self._directory / folder)

    def _prefix(self, folder: str) -> Prefix:
        self.account.renew()
        return Prefix(f"{self.account.url}/{folder}", self.account.direct_endpoint)

    def _receipt(self, fixture: Fixture, scale: float) -> Path:
        return self._directory / f"{_folder(fixture, scale)}.ready"


def _folder(fixture: Fixture, scale: float) -> str:
    return f"{fixture.name}-x{scale:g}"
