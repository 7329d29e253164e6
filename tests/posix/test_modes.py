"""Modes and permissions."""

import functools
import os
import stat

import pytest

from keelfs.client.transfer import failures
from keelfs.fsspec.local import KeelFileFileSystem


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_file_follows_the_umask(fs, tmp_path, umask):
    fs.write_bytes(tmp_path / "new/file", b"")
    assert (mode(tmp_path / "new"), mode(tmp_path / "new/file")) == (0o750, 0o640)


@pytest.mark.parametrize("kept", [0o600, 0o666, 0o755])
def test_replacing_keeps_the_mode_and_never_shows_more(fs, tmp_path, umask, kept):
    (file := tmp_path / "file").touch()
    file.chmod(kept)
    with fs.open(file, "w") as writer:
        writer.write("new")
        assert [mode(each) for each in tmp_path.iterdir()] == [kept, kept]
    assert (file.read_text(), mode(file)) == ("new", kept)


def test_replacing_keeps_the_owner(fs, tmp_path):
    (file := tmp_path / "file").touch()
    owner = (123, 456) if os.geteuid() == 0 else (os.geteuid(), os.getgroups()[-1])
    os.chown(file, *owner)
    fs.write_bytes(file, b"new")
    assert (file.stat().st_uid, file.stat().st_gid) == owner


@pytest.mark.parametrize(("given", "copied"), [(0o600, 0o600), (0o755, 0o750), (0o444, 0o640)])
def test_a_copy_is_no_more_open_than_its_source(fs, tmp_path, umask, given, copied):
    (source := tmp_path / "source").touch()
    source.chmod(given)
    fs.copy(source, tmp_path / "copy")
    assert mode(tmp_path / "copy") == copied


def test_a_read_only_file_is_not_replaced(fs, home):
    (file := home / "file").write_text("old")
    file.chmod(0o444)
    with pytest.raises(PermissionError) as caught:
        fs.write_bytes(file, b"new")
    assert caught.value.filename == str(file)
    assert file.read_text() == "old"


def test_a_file_in_a_read_only_directory_names_the_setting_that_helps(fs, home):
    fs.write_bytes(file := home / "locked/file", b"old")
    file.parent.chmod(0o555)
    with pytest.raises(PermissionError, match="atomic_writes=False"):
        fs.open(file, "w")
    fs.configure(file.parent, atomic_writes=False)
    fs.write_bytes(file, b"new")
    assert file.read_text() == "new"


def test_a_drop_box_can_be_written(fs, home):
    (box := home / "box").mkdir()
    box.chmod(0o300)
    fs.write_bytes(box / "file", b"1", durable=True)
    fs.write_bytes(box / "other", b"2", overwrite=False)
    assert fs.read_many([box / "file", box / "other"]) == [b"1", b"2"]


@pytest.mark.parametrize(
    "call",
    [
        lambda fs, top: fs.exists(f"{top}/closed/file"),
        lambda fs, top: fs.listdir(f"{top}/closed"),
        lambda fs, top: list(fs.walk(top)),
        lambda fs, top: list(fs.find(top)),
        lambda fs, top: fs.glob(f"{top}/*/*"),
        lambda fs, top: fs.glob(f"{top}/**"),
        lambda fs, top: fs.rmtree(f"{top}/closed"),
        lambda fs, top: fs.clean(top),
    ],
)
def test_a_denial_is_raised_with_its_url(fs, home, call):
    fs.write_bytes(home / "closed/file", b"")
    (home / "closed").chmod(0)
    with pytest.raises(PermissionError) as caught:
        call(fs, f"file://{home}")
    assert caught.value.filename.startswith(f"file://{home}/closed")


def test_a_denied_delete_names_the_file(fs, home):
    fs.write_bytes(home / "locked/file", b"")
    (home / "locked").chmod(0o555)
    with pytest.raises(PermissionError) as caught:
        fs.rmtree(home / "locked")
    assert caught.value.filename == f"{home}/locked/file"


def test_walk_hands_a_denial_to_onerror(fs, home):
    fs.write_many({home / "closed/file": b"", home / "open/file": b""})
    (home / "closed").chmod(0)
    errors = []
    assert [files for _, _, files in fs.walk(home, onerror=errors.append)] == [[], ["file"]]
    assert [error.filename for error in errors] == [f"{home}/closed"]


def test_sync_deletes_nothing_when_the_source_cannot_be_listed_in_full(fs, home):
    fs.write_many({home / "source" / name: b"" for name in ("closed/file", "open")})
    fs.write_bytes(kept := home / "target/closed/file", b"1")
    (home / "source/closed").chmod(0)
    with pytest.raises(PermissionError):
        fs.sync(home / "source", home / "target", delete=True)
    (home / "source/closed").chmod(0o700)
    assert [info.url for info in fs.find(home / "target")] == [str(kept), f"{home}/target/open"]


@pytest.mark.parametrize("call", ["sync", "copytree", "fsspec"])
def test_what_is_unreadable_or_unwritable_stops_nothing_else(fs, home, monkeypatch, call):
    monkeypatch.setattr(failures, "_FAILURES_IN_A_ROW", 2)
    names = ["closed/file", "locked/file", "open", "secret1", "secret2", "secret3"]
    fs.write_many({home / "source" / name: b"" for name in names})
    for path, mode in {"target/locked": 0o555, "target/lost+found": 0}.items():
        (home / path).mkdir(mode, parents=True)
    for name in ("closed", *names[3:]):
        (home / "source" / name).chmod(0)
    face = functools.partial(KeelFileFileSystem().copy, recursive=True)
    with pytest.raises(PermissionError, match="5 entries failed"):
        getattr(fs, call, face)(f"{home}/source/", home / "target")
    denied = []
    assert [info.name for info in fs.find(home / "target", onerror=denied.append)] == ["open"]
    assert [error.filename for error in denied] == [f"{home}/target/lost+found"]
    for path in ("source/closed", "target/lost+found"):
        (home / path).chmod(0o700)
