"""The behaviour suite that every backend passes. It needs pytest.

Subclass `BehaviourSuite`, state the backend's capabilities, and supply one fixture:

    class TestMine(BehaviourSuite):
        capabilities = MyFileSystem.capabilities

        @pytest.fixture
        def sandbox(self):
            return Sandbox("mine://an-empty-directory")
"""

import pytest

# Before they are imported, so that a failure shows the values that differ.
pytest.register_assert_rewrite("keelfs.testing.checks", "keelfs.testing.trial")

from keelfs.testing.suite import BehaviourSuite  # noqa: E402
from keelfs.testing.trial import Sandbox  # noqa: E402

__all__ = ["BehaviourSuite", "Sandbox"]
