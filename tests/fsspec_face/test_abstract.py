"""fsspec's own suite, on each of the three protocols."""

import pytest
from fsspec.tests import abstract


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture(params=["local", "memory", pytest.param("minio", marks=pytest.mark.heavy)])
    def subject(self, request):
        return request.getfixturevalue(request.param)

    @pytest.fixture
    def fs(self, subject):
        return subject.fs

    @pytest.fixture
    def fs_path(self, subject):
        return subject.root

    @pytest.fixture
    def supports_empty_directories(self, subject):
        return subject.place.server is None


# One class each: two of them have a test of the same name.
class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass
