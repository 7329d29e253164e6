"""Staging files, syncing, and mounts that fall short."""

import errno
import fcntl
import os
import resource
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import keelfs
from keelfs import tasks
from keelfs.filesystems.posix import publish

LEFTOVER = ".keelfs-0123456789abcdef.tmp"


def failing(code):
    def fail(*args, **options):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.fixture
def old(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    return tmp_path / "file"


def assert_untouched(old):
    assert os.listdir(old.parent) == ["file"]
    assert old.read_bytes() == b"old"


def test_a_file_is_staged_beside_its_destination(fs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "n" * 255
    with fs.open(name, "wb") as file:
        (staged,) = os.listdir(tmp_path)
        assert staged.startswith(".keelfs-")
        monkeypatch.chdir("/")
        file.write(b"1")
    assert os.listdir(tmp_path) == [name]


def test_a_large_write_goes_straight_to_the_staging_file(fs, tmp_path):
    with fs.open(tmp_path / "model", "wb") as file:
        file.write(bytes(1 << 20))
        assert [path.stat().st_size for path in tmp_path.iterdir()] == [1 << 20]
    assert os.listdir(tmp_path) == ["model"]


def test_leftovers_are_not_data(fs, tmp_path):
    fs.write_many({tmp_path / "d/file": b"", tmp_path / "d/.keelfs-mine.tmp": b""})
    (tmp_path / "d" / LEFTOVER).write_bytes(b"half")
    names = [".keelfs-mine.tmp", "file"]
    assert fs.listdir(tmp_path / "d") == [info.name for info in fs.find(tmp_path)] == names
    assert fs.glob(tmp_path / "d/.*") == [f"{tmp_path}/d/{names[0]}"]
    fs.copytree(tmp_path / "d", tmp_path / "copy")
    assert sorted(os.listdir(tmp_path / "copy")) == names
    fs.remove_many(tmp_path / "d" / name for name in names)
    with pytest.raises(OSError, match=r"keelfs\.clean"):
        fs.rmdir(tmp_path / "d")
    fs.rmtree(tmp_path / "d")
    assert os.listdir(tmp_path) == ["copy"]


def test_clean_takes_old_leftovers_and_spares_a_live_writer(fs, tmp_path):
    for name in (LEFTOVER, ".keelfs-mine.tmp"):
        (tmp_path / "d").mkdir(exist_ok=True)
        (tmp_path / "d" / name).touch()
        os.utime(tmp_path / "d" / name, (0, time.time() - 2 * 86400))
    with fs.open(tmp_path / "d/live", "wb"):
        assert fs.clean(tmp_path) == 1
    assert sorted(os.listdir(tmp_path / "d")) == [".keelfs-mine.tmp", "live"]


@pytest.fixture
def events(monkeypatch):
    """The syncs, and the renames that publish."""
    seen, fsync, replace, link = [], os.fsync, os.replace, publish.rename_to_free_name

    def sync(descriptor):
        seen.append("directory" if stat.S_ISDIR(os.fstat(descriptor).st_mode) else "data")
        fsync(descriptor)

    def noting(rename):
        def noted(source, target):
            seen.extend([] if ".keelfs-" in target else ["rename"])
            rename(source, target)

        return noted

    monkeypatch.setattr(os, "fsync", sync)
    monkeypatch.setattr(os, "replace", noting(replace))
    monkeypatch.setattr(publish, "rename_to_free_name", noting(link))
    return seen


@pytest.mark.parametrize(
    ("name", "durable", "expected"),
    [
        ("new", False, ["rename"]),
        ("file", False, ["data", "rename"]),
        ("new", True, ["data", "rename", "directory"]),
        ("a/b/new", True, ["directory", "directory", "data", "rename", "directory"]),
    ],
)
def test_what_is_synced_and_when(old, events, name, durable, expected):
    keelfs.Client(durable=durable).write_bytes(old.parent / name, b"new")
    assert events == expected


def test_a_move_from_elsewhere_is_durable_before_the_source_goes(tmp_path, memory_place, events):
    memory_place.client.write_bytes(memory_place / "file", b"1")
    memory_place.client.rename(memory_place / "file", tmp_path / "file")
    assert events == ["data", "rename", "directory"]


@pytest.mark.parametrize("how", ["write_bytes", "stream", "copy"])
def test_a_write_past_the_room_there_is_keeps_the_old_file(fs, old, tmp_path_factory, how):
    (source := tmp_path_factory.mktemp("source") / "large").write_bytes(data := bytes(9 << 20))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            if how == "write_bytes":
                fs.write_bytes(old, data)
            elif how == "copy":
                fs.copy(source, old, overwrite=True)
            else:
                with fs.open(old, "wb") as file:
                    file.write(data)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(old))
    assert_untouched(old)


@pytest.mark.parametrize("call", ["write", "fsync"])
def test_a_full_disk_keeps_the_old_file_however_late_it_shows(fs, old, monkeypatch, call):
    file = fs.open(old, "w")
    file.write("new")
    with monkeypatch.context() as patch, pytest.raises(OSError) as caught:
        patch.setattr(os, call, failing(errno.ENOSPC))
        file.close()
    assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, str(old))
    assert_untouched(old)


def test_a_write_cancelled_while_it_syncs_is_not_published(fs, old, monkeypatch):
    syncing, cancelled = threading.Event(), threading.Event()
    monkeypatch.setattr(os, "fsync", lambda descriptor: (syncing.set(), cancelled.wait()))
    job = tasks.in_thread(fs.write_bytes, old, b"new")
    syncing.wait()
    job.cancel()
    cancelled.set()
    job.wait()
    assert_untouched(old)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.EPERM, errno.ENOTSUP])
def test_a_mount_without_rename_fails_at_open_and_names_the_setting(fs, old, monkeypatch, code):
    monkeypatch.setattr(os, "replace", failing(code))
    with pytest.raises(OSError, match="atomic_writes=False") as caught:
        fs.open(old, "wb")
    assert caught.value.filename == str(old)
    assert_untouched(old)
    fs.configure(old.parent, atomic_writes=False)
    fs.write_bytes(old, b"new")
    assert old.read_bytes() == b"new"
    with pytest.raises(FileExistsError):
        fs.write_bytes(old, b"newer", overwrite=False)
    with pytest.raises(OSError, match="cannot decide"):
        fs.write_bytes(old, b"newer", if_version=fs.stat(old).version)


@pytest.mark.parametrize("has_links", [True, False])
def test_an_exclusive_write_holds_on_a_mount_with_less(fs, tmp_path, monkeypatch, has_links):
    monkeypatch.setattr(publish, "_renameat2", None)
    if not has_links:
        monkeypatch.setattr(os, "link", failing(errno.EPERM))
    slower = fs.open(tmp_path / "file", "x")
    fs.write_bytes(tmp_path / "file", b"old", overwrite=False)
    with pytest.raises(FileExistsError):
        slower.close()
    assert_untouched(tmp_path / "file")


def test_a_mount_without_locks_refuses_only_if_version(fs, old, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))
    with pytest.raises(OSError, match="Cannot lock"):
        fs.write_bytes(old, b"new", if_version=fs.stat(old).version)
    assert_untouched(old)
    assert fs.write_bytes(old, b"new").size == 3


def test_a_directory_that_another_program_keeps_locked_hangs_nobody(fs, old, monkeypatch, caplog):
    monkeypatch.setattr(publish, "_LOCK_SECONDS", 0.02)
    fcntl.flock(descriptor := os.open(old.parent, os.O_RDONLY), fcntl.LOCK_EX)
    with pytest.raises(OSError, match="another program keeps it locked"):
        fs.write_bytes(old, b"new", if_version=fs.stat(old).version)
    fs.write_bytes(old, b"new")
    os.close(descriptor)
    assert old.read_bytes() == b"new" and "locked" in caplog.text


def test_a_rename_across_devices_copies(fs, tmp_path, monkeypatch):
    def within_a_directory(rename):
        def limited(source, target):
            if os.path.dirname(source) != os.path.dirname(target):
                failing(errno.EXDEV)()
            rename(source, target)

        return limited

    for module, name in [(os, "replace"), (publish, "rename_to_free_name")]:
        monkeypatch.setattr(module, name, within_a_directory(getattr(module, name)))
    monkeypatch.setattr(os, "copy_file_range", failing(errno.EXDEV), raising=False)
    fs.write_many({tmp_path / "one/tree/file": b"1", tmp_path / "one/file": b"2"})
    fs.rename(tmp_path / "one/tree", tmp_path / "two/tree")
    fs.rename(tmp_path / "one/file", tmp_path / "two/file", overwrite=True)
    assert os.listdir(tmp_path / "one") == []
    assert fs.read_many([tmp_path / "two/tree/file", tmp_path / "two/file"]) == [b"1", b"2"]


def test_if_version_loses_no_update(fs, tmp_path):
    fs.write_bytes(counter := tmp_path / "counter", b"0")

    def increment(_):
        while True:
            with fs.open(counter, "rb") as file:
                value, version = int(file.read()), file.info.version
            try:
                return fs.write_bytes(counter, b"%d" % (value + 1), if_version=version)
            except keelfs.FileChangedError:
                continue

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(40)))
    assert counter.read_bytes() == b"40"
    assert os.listdir(tmp_path) == ["counter"]


def test_a_file_that_is_deleted_as_the_write_begins_is_not_called_read_only(tmp_path, monkeypatch):
    (path := tmp_path / "a").touch()
    access = os.access

    def delete_first(name, *args, **options):
        os.unlink(name)
        return access(name, *args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "access", delete_first)
        keelfs.Client().write_bytes(path, b"new")
    assert path.read_bytes() == b"new"
