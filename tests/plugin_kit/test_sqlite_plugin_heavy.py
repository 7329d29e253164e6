"""The example plugin, installed in an environment of its own, gets all of keelfs."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import textwrap
import venv
from pathlib import Path

import pytest

import keelfs

EXAMPLE = Path(__file__).parents[2] / "examples" / "sqlite-plugin"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """A new environment that borrows this one's packages, so that nothing is downloaded."""
    home = tmp_path_factory.mktemp("environment")
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    borrowed = [Path(keelfs.__file__).parents[1], *site.getsitepackages()]
    (packages / "borrowed.pth").write_text("".join(f"{path}\n" for path in borrowed))
    source = shutil.copytree(EXAMPLE, home / "source")  # building leaves files behind
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([home / "bin/python", "-m", "pip", "install", *options, source], check=True)
    assert (packages / "keelfs_sqlite.py").exists()
    return home / "bin/python"


@pytest.fixture
def run(python, tmp_path):
    options = json.dumps({"database": str(tmp_path / "files.db")})

    def run(*arguments):
        environ = os.environ | {"KEELFS_BACKEND_OPTIONS": options}
        done = subprocess.run(
            [python, *arguments], cwd=tmp_path, env=environ, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def code(text):
    return "-c", textwrap.dedent(text)


def test_installing_is_what_adds_the_scheme(run):
    listing = code("import keelfs, sys; print(keelfs.schemes(), 'keelfs_sqlite' in sys.modules)")
    assert "'sqlite'] False" in run(*listing)
    assert "sqlite" not in subprocess.check_output([sys.executable, *listing], text=True)


def test_it_passes_the_suite(run, tmp_path):
    shutil.copy(EXAMPLE / "test_keelfs_sqlite.py", tmp_path)
    summary = run("-m", "pytest", "-q", "--basetemp", tmp_path / "temp").splitlines()[-1]
    assert int(summary.split(" passed")[0]) > 100 and "skipped" not in summary


def test_it_gets_the_caches(run):
    reading = """
        import keelfs
        fs = keelfs.Client(cache_dir="cache")
        assert fs.read_bytes("sqlite://file") == fs.read_bytes("sqlite://file") == bytes(100_000)
        requests = fs.stats()["requests"]
        assert fs.stat("sqlite://file").size == 100_000 and fs.stats()["requests"] == requests
        print(fs.stats()["bytes_read"])
    """
    run(*code("import keelfs; keelfs.write_bytes('sqlite://file', bytes(100_000))"))
    assert [int(run(*code(reading))) for _ in range(2)] == [100_000, 0]


def test_it_gets_tensor_io(run):
    program = """
        import numpy as np, safetensors.numpy, keelfs
        from keelfs import tensors
        weight = np.arange(60_000, dtype="float32").reshape(600, 100)
        tensors.save(url := "sqlite://model.safetensors", {"weight": weight})
        assert (safetensors.numpy.load(keelfs.read_bytes(url))["weight"] == weight).all()
        assert (tensors.load(url)["weight"] == weight).all()
        with tensors.open(url) as file:
            print(file["weight"][599:, 98:].tolist())
    """
    assert run(*code(program)).strip() == "[[59998.0, 59999.0]]"


def test_it_gets_fsspec(run):
    program = """
        import fsspec, keelfs.fsspec
        keelfs.fsspec.register("sqlite")
        with fsspec.open("sqlite://notes/a.txt.gz", "wt", compression="gzip") as file:
            file.write("hello")
        (found,) = fsspec.open_files("sqlite://notes/*.gz", "rt", compression="gzip")
        with found as file:
            print(file.read(), keelfs.listdir("sqlite://notes"))
    """
    assert run(*code(program)).strip() == "hello ['a.txt.gz']"


def test_it_gets_the_command(run, tmp_path):
    keelfs.write_bytes(tmp_path / "notes/a.txt", b"hello")
    run("-m", "keelfs", "sync", "notes", "sqlite://notes")
    assert "a.txt" in run("-m", "keelfs", "ls", "sqlite://notes")
    assert run("-m", "keelfs", "cat", "sqlite://notes/a.txt") == "hello"
    rows = [line.split() for line in run("-m", "keelfs", "plugins").splitlines()]
    assert ["sqlite", "keelfs-sqlite", "0.1.0"] in [row[:3] for row in rows]
