"""Plugins that are loaded by path."""

import importlib.machinery
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import keelfs
from keelfs import PluginError, registry

INIT = """
def keelfs_init_plugin(register):
    register("one", Greeter)
    register("two", Greeter)
"""


def test_a_file_adds_its_schemes_once(tmp_path, source):
    (file := tmp_path / "plugin.py").write_text(source() + INIT + "__version__ = '3'")
    (link := tmp_path / "link.py").symlink_to(file)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(keelfs.load_plugin, [file, str(file), link])) == [["one", "two"]] * 3
    assert keelfs.read_bytes("two://a") == b"hello"
    assert ("one", str(file.resolve()), "3", None) in registry.plugins()


def test_a_file_shadows_no_module_and_its_classes_pickle(tmp_path, source):
    (file := tmp_path / "json.py").write_text(source() + INIT)
    keelfs.load_plugin(file)
    assert sys.modules["json"] is json
    backend = type(keelfs.Client().backend("one://a"))
    assert pickle.loads(pickle.dumps(backend)) is backend


@pytest.mark.parametrize(
    ("interface", "tail", "reason"),
    [
        ("(2, 0)", INIT, r"interface version 2\.0"),
        (None, INIT, "KEELFS_INTERFACE"),
        ("(1, 0)", "", "no function keelfs_init_plugin"),
        ("(1, 0)", INIT + "def (", "SyntaxError"),
        ("(1, 0)", INIT + "    raise RuntimeError('no licence')", "no licence"),
        ("(1, 0)", INIT + "    register('not a scheme', Greeter)", "cannot be a scheme"),
        ("(1, 0)", INIT + "    register('s3', Greeter)", "claimed more than once"),
        ("(1, 0)", INIT + "    register('one', lambda s: Greeter(s))", "claimed more than once"),
    ],
)
def test_a_broken_file_is_named_and_adds_nothing(tmp_path, source, interface, tail, reason):
    (file := tmp_path / "plugin.py").write_text(source(interface=interface) + tail)
    before = keelfs.schemes()
    with pytest.raises(PluginError, match=reason) as caught:
        keelfs.load_plugin(file)
    assert "plugin.py" in str(caught.value)
    assert keelfs.schemes() == before
    file.write_text(source(b"it has been mended") + INIT)
    assert keelfs.load_plugin(file) == ["one", "two"]


def test_a_file_may_replace_a_scheme(tmp_path, source):
    code = source() + INIT + "    register('ram', Greeter, replace=True)"
    (file := tmp_path / "plugin.py").write_text(code)
    keelfs.load_plugin(file)
    assert keelfs.read_bytes("ram://a") == b"hello"


def test_what_is_no_plugin_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError):
        keelfs.load_plugin(tmp_path / "missing.py")
    with pytest.raises(IsADirectoryError):
        keelfs.load_plugin(tmp_path)
    for name, reason in [("plugin.txt", r"must end in one of \.py"), ("plugin.so", "ImportError")]:
        (tmp_path / name).write_text("text")
        with pytest.raises(PluginError, match=reason):
            keelfs.load_plugin(tmp_path / name)


@pytest.mark.heavy
def test_a_compiled_extension_loads(tmp_path, source):
    (file := tmp_path / "compiled.py").write_text(source(b"native") + INIT)
    command = [sys.executable, "-m", "Cython.Build.Cythonize", "--inplace", "-3", file.name]
    subprocess.run(command, cwd=tmp_path, check=True)
    file.unlink()
    extension = tmp_path / f"compiled{importlib.machinery.EXTENSION_SUFFIXES[0]}"
    assert keelfs.load_plugin(extension) == ["one", "two"]
    assert keelfs.read_bytes("one://a", 2) == b"tive"
    assert "cython" in type(type(keelfs.Client().backend("one://")).stat).__name__
