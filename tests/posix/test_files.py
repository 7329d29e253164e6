"""What local files do beyond the common rules."""

import mmap
import os
import random

import pytest

import keelfs


def test_every_spelling_of_a_path_is_one_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fs, path = keelfs.Client(cache=True), tmp_path / "a%20b"
    spellings = ["a%20b", "./a%20b", path, bytes(path), f"file://{path}", f"FILE://localhost{path}"]
    for size, spelling in enumerate(spellings):
        fs.write_bytes(spelling, bytes(size))
        assert {fs.stat(each).size for each in spellings} == {size}
    assert os.listdir(tmp_path) == ["a%20b"]


def test_a_name_that_is_not_utf8_survives(fs, tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9")).write_bytes(b"1")
    fs.copytree(tmp_path, copy := f"{tmp_path}-copy")
    assert os.listdir(os.fsencode(copy)) == [b"caf\xe9"]
    assert fs.read_many(fs.glob(f"{copy}/caf?")) == [b"1"]


def test_absolute_paths_work_after_the_working_directory_is_deleted(fs, tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    fs.write_bytes(tmp_path / "a", b"1")
    fs.rename(tmp_path / "a", tmp_path / "b")
    assert fs.listdir(tmp_path) == ["b"]


def test_a_handle_follows_its_descriptor(fs, tmp_path):
    fs.write_bytes(path := tmp_path / "log", b"one\n")
    with fs.open(path, "rb") as following, fs.open(path, "rb") as ranged:
        assert following.read() == b"one\n"
        with fs.open(path, "ab") as appending:
            appending.write(b"two\n")
            appending.flush()
            assert following.read() == b"two\n"
        with pytest.raises(keelfs.FileChangedError):
            ranged.read_ranges([(0, 2)])
    with fs.open(path, "rb") as file:
        fs.write_bytes(path, b"replaced")
        fs.remove(path)
        assert file.read_ranges([(0, 3)]) == [b"one"] and file.read() == b"one\ntwo\n"


def test_append_is_in_place(fs, tmp_path):
    fs.write_bytes(path := tmp_path / "log", b"one")
    inode = path.stat().st_ino
    with fs.open(path, "a") as file:
        file.write("two")
    assert (path.stat().st_ino, path.read_bytes()) == (inode, b"onetwo")
    fs.open(tmp_path / "never", "a").abort()
    assert os.listdir(tmp_path) == ["log"]


def test_a_writer_can_seek(fs, tmp_path):
    with fs.open(tmp_path / "file", "wb") as file:
        file.write(b"????body")
        file.seek(0)
        file.write(b"head")
        assert file.seek(0, os.SEEK_END) == 8
        file.write(b"tail")
    assert (tmp_path / "file").read_bytes() == b"headbodytail"


def test_a_rewrite_that_restores_size_and_time_is_a_new_version(tmp_path):
    fs = keelfs.Client(cache=True)
    fs.write_bytes(path := tmp_path / "file", b"old")
    assert fs.read_bytes(path) == b"old"
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # until the kernel's clock has moved
        path.write_bytes(b"new")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert fs.read_bytes(path) == b"new"


def test_a_map_is_no_copy_and_outlives_the_file(fs, tmp_path):
    fs.write_bytes(tmp_path / "file", b"old")
    view = fs.memory_map(tmp_path / "file")
    fs.write_bytes(tmp_path / "file", b"new")
    assert isinstance(view.obj, mmap.mmap) and view == b"old"


def test_many_ranges_and_long_ones(fs, tmp_path):
    dice = random.Random(0)
    fs.write_bytes(tmp_path / "file", data := dice.randbytes(20 << 20))
    ranges = [(start, start + 7) for start in range(0, 300_000, 50)] + [(5, 19 << 20)]
    ranges += [(start := dice.randrange(len(data)), start + 99) for _ in range(3000)]
    found = fs.read_ranges(tmp_path / "file", ranges)
    assert all(piece == data[start:end] for piece, (start, end) in zip(found, ranges, strict=True))
    assert hash(fs.read_bytes(tmp_path / "file")) == hash(data)


def test_short_reads_and_writes_are_carried_on(fs, tmp_path, monkeypatch):
    write, preadv, pread = os.write, os.preadv, os.pread
    monkeypatch.setattr(os, "write", lambda file, data: write(file, data[:3]))
    monkeypatch.setattr(os, "pread", lambda file, size, at: pread(file, min(size, 3), at))
    monkeypatch.setattr(os, "preadv", lambda file, views, at: preadv(file, [views[0][:3]], at))
    fs.write_bytes(path := tmp_path / "file", b"0123456789")
    assert fs.read_bytes(path) == b"0123456789"
    assert fs.read_ranges(path, [(0, 4), (5, 10)]) == [b"0123", b"56789"]
