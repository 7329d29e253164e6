import sys

import pytest

from keelfs.registry import table

BACKEND = """
from keelfs import Capabilities, FileInfo, FileSystem

class Greeter(FileSystem):
    capabilities = Capabilities(writable=False, versions=False, listable=False)
    greeting = {greeting!r}

    def stat(self, url):
        return FileInfo(url, len(self.greeting), 0, False, None)

    def scandir(self, url):
        raise NotADirectoryError(url)

    def read_into(self, url, offset, buffer, version):
        data = self.greeting[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        return len(data)
"""


@pytest.fixture(autouse=True)
def restore_the_registry():
    before = table.registered.copy()
    yield
    table.registered.clear()
    table.registered.update(before)
    table.resolved.clear()


@pytest.fixture
def source():
    """The text of a module whose backend `Greeter` has one content at every URL."""

    def text(greeting=b"hello", interface="(1, 0)"):
        stated = f"KEELFS_INTERFACE = {interface}\n" if interface else ""
        return stated + BACKEND.format(greeting=greeting)

    return text


@pytest.fixture
def greeter(source):
    def build(greeting=b"hello"):
        exec(source(greeting), namespace := {"__name__": "greeters"})
        return namespace["Greeter"]

    return build


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a distribution as an installer does. Its module is named after it."""
    modules = []

    def lay_out(name, code, entries, site="site"):
        modules.append(module := name.replace("-", "_"))
        (details := tmp_path / site / f"{module}-2.5.dist-info").mkdir(parents=True)
        (details / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 2.5\n")
        (details / "entry_points.txt").write_text(f"[keelfs.filesystems]\n{entries}\n")
        (tmp_path / site / f"{module}.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path / site)

    yield lay_out
    for module in modules:
        sys.modules.pop(module, None)
