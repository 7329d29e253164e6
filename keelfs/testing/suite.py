"""The suite: all checks, less those that a backend's capabilities rule out."""

import inspect
from typing import ClassVar

import pytest

from keelfs.filesystems import Capabilities
from keelfs.testing.checks.conditions import Conditions
from keelfs.testing.checks.directories import Directories
from keelfs.testing.checks.file_objects import FileObjects
from keelfs.testing.checks.freshness import Freshness
from keelfs.testing.checks.listing import Listing
from keelfs.testing.checks.names import Names
from keelfs.testing.checks.reading import Reading
from keelfs.testing.checks.transfers import Transfers
from keelfs.testing.checks.writing import Writing
from keelfs.testing.trial import Sandbox, Trial


class BehaviourSuite(
    Reading, Listing, Freshness, Writing, Conditions, FileObjects, Directories, Transfers, Names
):
    """Tests of every client call on one backend, each run with the cache on and off.

    A subclass sets `capabilities`, and has a fixture `sandbox` that gives a `Sandbox`. For what
    the backend cannot do, the suite checks that it is refused.
    """

    capabilities: ClassVar[Capabilities]

    def __init_subclass__(cls) -> None:
        if not isinstance(getattr(cls, "capabilities", None), Capabilities):
            raise TypeError(f"{cls.__name__} must set `capabilities` to those of its backend")
        for name, check in inspect.getmembers(BehaviourSuite, lambda each: hasattr(each, "needs")):
            if any(getattr(cls.capabilities, key) != value for key, value in check.needs.items()):
                setattr(cls, name, None)
            elif getattr(cls, name) is None and name not in vars(cls):  # ruled out for a base
                setattr(cls, name, check)

    @pytest.fixture(params=[False, True], ids=["uncached", "cached"])
    def trial(self, request: pytest.FixtureRequest, sandbox: Sandbox) -> Trial:
        """What each check works with."""
        return Trial(sandbox, cache=request.param)

    def test_the_capabilities_are_the_backends(self, trial: Trial) -> None:
        assert trial.capabilities == self.capabilities
        assert self.capabilities.writable or trial.sandbox.put, "a read-only sandbox needs `put`"
