"""What `gfile` promises beyond TensorFlow: flushing, errors, and each documented departure."""

import ast
import contextlib
import inspect
import io
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import keelfs
from keelfs import gfile


@pytest.fixture
def url(default_place):
    return default_place / "file"


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keelfs.write_many({"f": b"data", "d/x": b"x"})


def test_it_imports_no_tensorflow():
    code = "import sys, keelfs.gfile as g; g.exists('x'); assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("mode", ["w", "a"])
def test_flush_shows_a_new_file(url, mode):
    with gfile.GFile(url, mode) as file:
        for count in range(1, 4):
            file.write("é")
            file.flush()
            file.flush()
            assert keelfs.read_bytes(url) == "é".encode() * count
            assert file.tell() == file.size() == 2 * count
        file.write(b"!")
    assert keelfs.read_bytes(url) == "ééé!".encode()


@pytest.mark.parametrize("unflushed", ["", "more"])
def test_an_exception_removes_a_new_file_that_was_flushed(url, unflushed):
    with pytest.raises(KeyError), gfile.GFile(url, "w") as file:
        for _ in range(2):
            file.write("event")
            file.flush()
        if unflushed:
            file.write(unflushed)
        raise KeyError
    assert not keelfs.exists(url)


def test_a_file_that_replaced_our_new_one_is_neither_extended_nor_removed(url):
    with pytest.raises((KeyError, gfile.AbortedError)), gfile.GFile(url, "w") as file:
        file.write("ours")
        file.flush()
        keelfs.write_bytes(url, b"theirs")
        file.write("more")
        file.flush()
        raise KeyError
    assert keelfs.read_bytes(url) == b"theirs"


def test_an_existing_file_is_replaced_only_by_closing(url):
    keelfs.write_bytes(url, b"old")
    with pytest.raises(KeyError), gfile.GFile(url, "w") as file:
        file.write("new")
        file.flush()
        assert keelfs.read_bytes(url) == b"old"
        raise KeyError
    with pytest.raises(KeyError), gfile.GFile(url, "w"):
        raise KeyError
    assert keelfs.read_bytes(url) == b"old"
    with gfile.GFile(url, "w") as file:
        file.write("new")
        file.flush()
    assert keelfs.read_bytes(url) == b"new"


def test_an_exception_keeps_an_append(url):
    keelfs.write_bytes(url, b"old ")
    with pytest.raises(KeyError), gfile.GFile(url, "a") as file:
        file.write("flushed")
        file.flush()
        file.write(" pending")
        raise KeyError
    assert keelfs.read_bytes(url) == b"old flushed pending"


@pytest.mark.parametrize("content", [7, "\ud800"])
def test_a_failed_write_keeps_the_old_file(url, content):
    keelfs.write_bytes(url, b"old")
    file = gfile.GFile(url, "w")
    with pytest.raises((TypeError, UnicodeError)):
        file.write(content)
    with pytest.raises(gfile.OpError, match="discarded"):
        file.close()
    assert keelfs.read_bytes(url) == b"old"


def test_a_dropped_writer_is_closed_and_parents_are_created(url):
    gfile.GFile(url + "/a/b", "w").write("kept")
    assert gfile.GFile(url + "/a/b").read() == "kept"


def test_writing_after_close_does_not_empty_the_file(url):
    with gfile.GFile(url, "w") as file:
        file.write("whole")
    with pytest.raises(gfile.FailedPreconditionError):
        file.write("late")
    file.close()
    assert keelfs.read_bytes(url) == b"whole"


def test_r_plus_replaces_only_what_has_been_read(url):
    with gfile.GFile(url, "r+") as file:
        file.write("first")
    with gfile.GFile(url, "r+") as file:
        with pytest.raises(gfile.FailedPreconditionError, match="r\\+"):
            file.write("x")
        text = file.read()
        with pytest.raises(gfile.FailedPreconditionError):
            file.write("x")
        file.seek(0)
        file.write(text.upper()[:3])
    assert keelfs.read_bytes(url) == b"FIR"


def test_a_plus_reads_its_own_appends(url):
    keelfs.write_bytes(url, b"one\n")
    with gfile.GFile(url, "a+") as file:
        assert file.read() == "one\n"
        file.write("two\n")
        assert list(file) == ["two\n"]


def test_carriage_returns_and_characters_are_not_lost(url):
    keelfs.write_bytes(url, "a\rb\r\n€😀z".encode())
    assert gfile.GFile(url, "rb").readline() == b"a\rb\r\n"
    assert gfile.GFile(url).readlines() == ["a\rb\n", "€😀z"]
    binary = gfile.GFile(url, "rb")
    assert next(iter(binary)) and binary.tell() == 5
    file = gfile.GFile(url)
    assert next(iter(file)) == "a\rb\n"
    assert [file.read(1), file.tell(), file.read(2), file.read(9)] == ["€", 8, "😀", "z"]
    keelfs.write_bytes(url, "€".encode()[:2])
    with pytest.raises(UnicodeDecodeError):
        gfile.GFile(url).read(1)


def test_libraries_take_it_for_a_file(url):
    with gfile.GFile(url, "wb") as file:
        np.save(file, np.arange(5))
    with gfile.GFile(url, "rb") as file:
        assert np.load(file).tolist() == [0, 1, 2, 3, 4]
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("name", "text")
    keelfs.write_bytes(url, content.getvalue())
    assert zipfile.ZipFile(gfile.GFile(url, "rb")).read("name") == b"text"


def test_glob_grammar(default_place):
    names = ["a1", "a*", "b2", "d/a1", "d/e/a1"]
    keelfs.write_many({default_place / name: b"" for name in names})
    for pattern, expected in {
        "[^a]?": ["b2"],
        "a\\*": ["a*"],
        "**/a1": ["d/a1"],
        "?[[:digit:]]": ["a1", "b2"],
        "d": ["d"],
        "absent/*": [],
    }.items():
        assert gfile.glob(default_place / pattern) == [default_place / name for name in expected]


@pytest.mark.parametrize(
    ("call", "name", "kind"),
    [
        (lambda: gfile.stat("absent"), gfile.NotFoundError, FileNotFoundError),
        (lambda: gfile.listdir("f"), gfile.NotFoundError, NotADirectoryError),
        (lambda: gfile.copy("f", "d/x"), gfile.AlreadyExistsError, FileExistsError),
        (lambda: gfile.remove("d"), gfile.FailedPreconditionError, IsADirectoryError),
        (lambda: gfile.makedirs("f"), gfile.FailedPreconditionError, FileExistsError),
        (lambda: gfile.GFile("f").write(""), gfile.PermissionDeniedError, PermissionError),
        (lambda: gfile.GFile("f", "x"), gfile.InvalidArgumentError, OSError),
        # TensorFlow hides these, or loses data.
        (lambda: gfile.mkdir("f"), gfile.AlreadyExistsError, FileExistsError),
        (lambda: gfile.isdir("nope://x"), gfile.UnimplementedError, keelfs.InvalidURLError),
        (lambda: gfile.GFile("d").readline(), gfile.FailedPreconditionError, IsADirectoryError),
        (lambda: gfile.copy("f", "f", True), gfile.InvalidArgumentError, OSError),
        (lambda: gfile.copy("d", "f", True), gfile.FailedPreconditionError, IsADirectoryError),
    ],
)
def test_errors_have_both_names(here, call, name, kind):
    with pytest.raises(name) as caught:
        call()
    copy = pickle.loads(pickle.dumps(error := caught.value))
    assert isinstance(copy, name) and isinstance(copy, kind) and isinstance(error, kind)
    assert error.filename and error.filename in error.message == copy.message
    assert keelfs.read_bytes("f") == b"data"


def test_errors_are_classes_that_type_checkers_and_help_can_see(here):
    body = ast.parse(inspect.getsource(gfile.errors)).body
    classes = {node.name: ast.get_docstring(node) for node in body if type(node) is ast.ClassDef}
    exported = ast.literal_eval(ast.parse(inspect.getsource(gfile)).body[-1].value)
    assert len(classes) == 17 and all(classes.values()) and classes.keys() <= set(exported)
    with pytest.raises(IsADirectoryError) as caught:
        gfile.remove("d")
    assert caught.value.__doc__ == classes["FailedPreconditionError"]


@pytest.mark.parametrize(("name", "value"), [("name", "d/x"), ("mode", "a"), ("closed", True)])
def test_the_attributes_of_a_file_are_read_only(here, name, value):
    with gfile.GFile("f", "w") as file, pytest.raises(AttributeError):
        setattr(file, name, value)
    assert keelfs.read_many(["f", "d/x"]) == [b"", b"x"]


def test_rmtree_never_follows_a_link(here):
    os.mkdir("tree")
    os.symlink("../d", "tree/link")
    with pytest.raises(gfile.FailedPreconditionError):
        gfile.rmtree("tree/link/")
    gfile.rmtree("tree")
    assert sorted(os.listdir()) == ["d", "f"] and os.listdir("d") == ["x"]


def test_walk_reports_a_missing_top_and_can_be_pruned(here):
    errors = []
    assert list(gfile.walk("absent", onerror=errors.append)) == []
    assert [isinstance(error, gfile.NotFoundError) for error in errors] == [True]
    assert [directories.clear() for _, directories, _ in gfile.walk(".")] == [None]


def test_the_empty_name_and_other_kinds_of_path(here):
    gfile.makedirs("")
    assert not gfile.exists("") and not gfile.isdir("") and gfile.glob("") == []
    assert gfile.stat(b"f") == gfile.stat(keelfs.Path("f")) == (4, os.stat("f").st_mtime_ns, False)
    assert gfile.join(keelfs.Path("s3://bucket/a"), "b") == "s3://bucket/a/b"


def test_rename_between_filesystems(here, memory_place):
    gfile.rename("d", memory_place / "d")
    assert gfile.listdir(memory_place / "d") == ["x"] and not gfile.exists("d")


def test_a_block_that_the_interpreter_cuts_short_publishes_nothing(tmp_path):
    code = "from keelfs import gfile; file = gfile.GFile('f', 'w').__enter__(); file.write('half')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("skipped", [(0, 2), (2, 0), (99, 0)])
def test_r_plus_does_not_take_seeking_for_reading(url, skipped):
    keelfs.write_bytes(url, b"content")
    with gfile.GFile(url, "rb+") as file:
        file.read(1)
        with contextlib.suppress(gfile.OutOfRangeError):
            file.seek(*skipped)
        file.read()
        file.seek(0)
        with pytest.raises(gfile.FailedPreconditionError):
            file.write(b"header")
        assert keelfs.read_bytes(url) == file.read() == b"content"
        file.seek(0)
        file.write(b"new")
    assert keelfs.read_bytes(url) == b"new"


def test_reading_a_whole_file_takes_the_requests_of_read_bytes_and_keeps_its_version(default_place):
    url, data = default_place / "file", os.urandom(1 << 20)
    keelfs.write_bytes(url, data)
    keelfs.invalidate()
    before = keelfs.stats()["requests"]
    with gfile.GFile(url, "rb") as file:
        assert file.read() == data
        assert keelfs.stats()["requests"] - before == 1
        default_place.client.write_bytes(url, b"x" * (2 << 20))
        assert (file.tell(), file.read()) == (len(data), b"")
        file.seek(-3, os.SEEK_END)
        assert file.read() == data[-3:]
