"""Replacing and copying files that have ACLs and extended attributes."""

import errno
import os
import stat
import struct

import pytest

import keelfs

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
GUEST = 4321


def acl(owner=6, guest=0, group=0, mask=6, others=0):
    """Linux's form of an ACL that names one more user."""
    entries = [(1, owner, -1), (2, guest, GUEST), (4, group, -1), (16, mask, -1), (32, others, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def access(path):
    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    attributes.pop("security.selinux", None)
    return stat.S_IMODE(path.stat().st_mode), attributes


def stream(fs, file):
    with fs.open(file, "wb") as writer:
        writer.write(b"new")


def copy(fs, file):
    (source := file.with_name("source")).write_bytes(b"new")
    fs.copy(source, file, overwrite=True)


def sync(fs, file):
    fs.write_bytes(source := file.parent.with_name("source") / file.name, b"new")
    fs.sync(source.parent, file.parent)


each_way = pytest.mark.parametrize(
    "replace",
    [
        lambda fs, file: fs.write_bytes(file, b"new"),
        lambda fs, file: fs.write_bytes(file, b"new", if_version=fs.stat(file).version),
        stream,
        copy,
        sync,
    ],
)


@pytest.fixture
def file(tmp_path):
    (file := tmp_path / "d/file").parent.mkdir()
    file.write_bytes(b"old")
    file.chmod(0o600)
    return file


@pytest.fixture
def foreign_group(file, monkeypatch):
    """The file is in another group than new files, and the writer may not give files to it."""
    others = {*os.getgroups(), *([GUEST] if os.geteuid() == 0 else [])} - {os.getegid()}
    os.chown(file, -1, min(others))

    def refuse(*arguments):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "fchown", refuse)


@each_way
def test_replacing_keeps_the_acl_and_attributes(fs, file, replace):
    os.setxattr(file, ACCESS, acl(guest=6))
    os.setxattr(file, "user.origin", b"run 7")
    replace(fs, file)
    assert file.read_bytes() == b"new"
    assert access(file) == (0o660, {ACCESS: acl(guest=6), "user.origin": b"run 7"})


@each_way
def test_a_directorys_default_acl_does_not_open_a_replaced_file(fs, file, replace):
    file.chmod(0o640)
    os.setxattr(file.parent, DEFAULT, acl(owner=7, guest=7, group=7, mask=7, others=5))
    replace(fs, file)
    assert access(file) == (0o640, {})


@pytest.mark.parametrize(
    ("before", "after"), [(0o640, 0o600), (0o664, 0o644), (0o604, 0o600), (0o2755, 0o755)]
)
def test_a_group_that_cannot_be_kept_gains_nobody_anything(fs, file, foreign_group, before, after):
    file.chmod(before)
    fs.write_bytes(file, b"new")
    assert access(file) == (after, {})


def test_a_named_user_stays_when_the_group_cannot(fs, file, foreign_group):
    os.setxattr(file, ACCESS, acl(guest=6, group=4))
    fs.write_bytes(file, b"new")
    assert access(file) == (0o660, {ACCESS: acl(guest=6)})


def test_an_acl_that_cannot_be_kept_stops_the_write(fs, file, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EINVAL, "Invalid argument")  # as for an id that a container lacks

    os.setxattr(file, ACCESS, acl(guest=6))
    monkeypatch.setattr(os, "setxattr", refuse)
    with pytest.raises(OSError) as caught:
        fs.write_bytes(file, b"new")
    assert caught.value.filename == str(file)
    assert (file.read_bytes(), os.listdir(file.parent)) == (b"old", ["file"])


@pytest.mark.parametrize("existed", [True, False])
def test_a_file_made_private_during_the_write_stays_private(fs, file, existed):
    file.chmod(0o644) if existed else file.unlink()
    with fs.open(file, "wb") as writer:
        writer.write(b"new")
        file.touch()
        file.chmod(0o600)
    assert (file.read_bytes(), access(file)) == (b"new", (0o600, {}))


@pytest.mark.parametrize("has_acls", [True, False])
@pytest.mark.parametrize("there", ["nothing", "file", "link"])
def test_a_move_to_another_device_is_as_a_rename(fs, file, monkeypatch, there, has_acls):
    def unsupported(*arguments):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    os.setxattr(file, ACCESS, acl(guest=6))
    os.setxattr(file, "user.origin", b"run 7")
    kept = access(file) if has_acls else (0o600, {})
    moved, other = file.with_name("moved"), file.with_name("other")
    other.write_bytes(b"other")
    if there != "nothing":
        (moved.symlink_to if there == "link" else moved.hardlink_to)(other)
    monkeypatch.setattr(fs.backend(file), "rename", lambda *arguments: False)
    if not has_acls:
        monkeypatch.setattr(os, "setxattr", unsupported)
    fs.rename(file, moved, overwrite=True)
    assert (moved.read_bytes(), other.read_bytes(), access(moved)) == (b"old", b"other", kept)


def test_a_copy_does_not_give_the_group_what_the_acl_gave_one_user(file, umask):
    os.setxattr(file, ACCESS, acl(guest=6))
    keelfs.copy(file, copied := file.with_name("copy"))
    assert access(copied) == (0o600, {})
