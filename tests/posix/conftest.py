import os
import shutil
import tempfile
from pathlib import Path

import pytest

import keelfs

NOBODY = 65534


@pytest.fixture
def fs():
    return keelfs.Client()


@pytest.fixture
def umask():
    before = os.umask(0o027)
    yield
    os.umask(before)


@pytest.fixture
def home(fs):
    """A directory, with the test running as a user whom permissions bind."""
    directory = Path(tempfile.mkdtemp())
    # Imports come first: that user may be unable to read the installation.
    fs.write_bytes(directory / "warm-up", b"")
    fs.remove(directory / "warm-up")
    if root := os.geteuid() == 0:
        os.chown(directory, NOBODY, NOBODY)
        os.seteuid(NOBODY)
    yield directory
    if root:
        os.seteuid(0)
    for child in directory.iterdir():
        child.chmod(0o700)
    shutil.rmtree(directory)
