"""The suite on backends that rely on every default, with the capabilities that ours have not."""

import pytest

from keelfs.testing import BehaviourSuite
from tests.behaviour import toys


class TestReadOnly(BehaviourSuite):
    backend = toys.ReadOnly
    capabilities = backend.capabilities

    @pytest.fixture
    def sandbox(self, serve_toy):
        return serve_toy(self.backend)


class TestUnlisted(TestReadOnly):
    backend = toys.Unlisted
    capabilities = backend.capabilities


class TestWritable(TestReadOnly):
    backend = toys.Writable
    capabilities = backend.capabilities


class TestUnconditional(TestReadOnly):
    backend = toys.Unconditional
    capabilities = backend.capabilities


def test_capabilities_choose_the_checks():
    assert TestReadOnly.test_every_change_is_refused
    assert TestReadOnly.test_append_adds_to_the_end is None
    assert TestWritable.test_every_change_is_refused is None
    assert TestWritable.test_append_adds_to_the_end
    assert TestUnconditional.test_conditional_writes_are_refused


def test_a_suite_must_state_capabilities():
    with pytest.raises(TypeError, match="must set `capabilities`"):
        type("TestNothing", (BehaviourSuite,), {})
