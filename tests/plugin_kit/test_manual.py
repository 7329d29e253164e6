"""The backend in the manual passes the suite, with the fixture that the manual gives."""

import re
from pathlib import Path

import pytest

import keelfs
from keelfs.registry import table

PAGE = Path(__file__).parents[2] / "docs" / "plugins.md"

backend, *_, suite = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
exec(backend.partition("keelfs.register(")[0] + suite, manual := {"__name__": __name__})
TestArchive = manual["TestArchive"]


@pytest.fixture(autouse=True)
def registered():
    keelfs.register("archive", manual["ArchiveFileSystem"], replace=True)
    yield
    table.registered.pop("archive")
    table.resolved.pop("archive", None)
