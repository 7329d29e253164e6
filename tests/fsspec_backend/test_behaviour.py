"""The suite that every backend passes, on fsspec's local filesystem."""

import pytest

import keelfs
from keelfs.testing import BehaviourSuite, Sandbox


class TestLocal(BehaviourSuite):
    capabilities = keelfs.Client().backend("local:///").capabilities

    @pytest.fixture
    def sandbox(self, tmp_path):
        return Sandbox(f"local://{tmp_path}")
