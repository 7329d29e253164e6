"""`if_version` where several hosts mount one filesystem, and no lock reaches across them."""

import fcntl
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import keelfs
from keelfs.filesystems.posix import claims, publish
from tests.support.fault_fixtures import run_python


@pytest.fixture
def file(tmp_path, tmp_path_factory, monkeypatch):
    """A file on what the kernel says is NFS, where each writer has its locks to itself."""
    device = tmp_path.stat().st_dev
    mounts = tmp_path_factory.mktemp("proc") / "mountinfo"
    mounts.write_text(
        "21 1 999:9 / / rw - ext4 /dev/root rw\n"
        f"22 21 {os.major(device)}:{os.minor(device)} / /data rw shared:5 - nfs4 filer:/data rw\n"
    )
    monkeypatch.setattr(claims, "_MOUNTS", mounts)
    monkeypatch.setattr(claims, "_PATIENCE_SECONDS", 0.02)
    for name in ("flock", "lockf"):
        monkeypatch.setattr(fcntl, name, lambda *arguments: None)
    claims.is_shared.cache_clear()
    (tmp_path / "file").write_bytes(b"0")
    yield tmp_path / "file"
    claims.is_shared.cache_clear()


def before_publishing(monkeypatch, file, action):
    """Have `action` happen once, between a writer's check and its rename."""
    replace, pending = os.replace, [action]

    def delayed(source, target):
        if target == str(file) and pending:
            pending.pop()()
        replace(source, target)

    monkeypatch.setattr(os, "replace", delayed)


def move_over(fs, file):
    fs.write_bytes(other := file.with_name("other"), b"rival")
    fs.rename(other, file, overwrite=True)


@pytest.mark.parametrize(
    "rival",
    [
        lambda fs, file: fs.write_bytes(file, b"rival", if_version=fs.stat(file).version),
        lambda fs, file: fs.write_bytes(file, b"rival"),
        move_over,
    ],
)
def test_a_write_between_the_check_and_the_rename_is_not_lost(fs, file, monkeypatch, rival):
    before_publishing(monkeypatch, file, lambda: rival(fs, file))
    with pytest.raises(keelfs.FileChangedError):
        fs.write_bytes(file, b"slow", if_version=fs.stat(file).version)
    assert (file.read_bytes(), os.listdir(file.parent)) == (b"rival", ["file"])


def test_a_writer_that_was_passed_over_tries_again(fs, file, monkeypatch):
    def stale_rival():
        with pytest.raises(keelfs.FileChangedError):
            rival.close()

    rival = fs.open(file, "wb", if_version=fs.stat(file).version)
    version = fs.write_bytes(file, b"1").version
    before_publishing(monkeypatch, file, stale_rival)
    fs.write_bytes(file, b"slow", if_version=version)
    assert (file.read_bytes(), os.listdir(file.parent)) == (b"slow", ["file"])


@pytest.mark.parametrize("patience", [1.0, 0.0])
def test_no_update_is_lost(fs, file, monkeypatch, patience):
    monkeypatch.setattr(claims, "_PATIENCE_SECONDS", patience)

    def increment(_):
        while True:
            with fs.open(file, "rb") as reader:
                value, version = int(reader.read()), reader.info.version
            try:
                return fs.write_bytes(file, b"%d" % (value + 1), if_version=version)
            except keelfs.FileChangedError:
                continue

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(100)))
    assert (file.read_bytes(), os.listdir(file.parent)) == (b"100", ["file"])


@pytest.mark.parametrize("then", ["write", "clean"])
def test_a_killed_writer_blocks_nobody_and_shows_nowhere(fs, file, then):
    program = """
        import os, signal, sys, keelfs
        writer = keelfs.open(sys.argv[1], "wb", if_version=keelfs.stat(sys.argv[1]).version)
        os.replace = lambda *names: os.kill(os.getpid(), signal.SIGKILL)
        writer.close()
    """
    run_python(program, file, status=-signal.SIGKILL)
    top = file.parent
    assert len(os.listdir(top)) == 2
    assert fs.listdir(top) == [info.name for info in fs.find(top, directories=True)] == ["file"]
    assert fs.glob(top / "**") == [str(file)] and list(fs.walk(top)) == [(str(top), [], ["file"])]
    if then == "write":
        fs.write_bytes(file, b"1", if_version=fs.stat(file).version)
        assert file.read_bytes() == b"1"
    assert fs.clean(top, older_than=0) == 1
    assert os.listdir(top) == ["file"]


def test_other_users_of_the_directory_can_take_over(fs, file, monkeypatch):
    file.parent.chmod(0o770)
    modes = []
    before_publishing(
        monkeypatch, file, lambda: modes.extend(p.stat().st_mode for p in file.parent.glob(".*"))
    )
    fs.write_bytes(file, b"1", if_version=fs.stat(file).version)
    assert modes == [file.parent.stat().st_mode]


def test_an_exclusive_write_waits_its_turn_where_there_are_no_links(fs, file, monkeypatch):
    def no_link(*arguments, **options):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(publish, "_renameat2", None)
    monkeypatch.setattr(os, "link", no_link)
    monkeypatch.setattr(claims, "_PATIENCE_SECONDS", 10)

    def write(number):
        try:
            return fs.write_bytes(file.with_name(str(number // 4)), b"1", overwrite=False).size
        except FileExistsError:
            return 0

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(write, range(200))) == 50
