"""All the tests that the plugin needs. Run `pip install . pytest && pytest` here."""

import pytest
from keelfs_sqlite import SQLiteFileSystem

from keelfs.testing import BehaviourSuite, Sandbox


class TestSQLite(BehaviourSuite):
    capabilities = SQLiteFileSystem.capabilities

    @pytest.fixture
    def sandbox(self, tmp_path):
        return Sandbox("sqlite://sandbox", {"backend_options": {"database": tmp_path / "files.db"}})
