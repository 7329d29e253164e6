"""File objects, failed writes, transactions and chained URLs."""

import asyncio
import gc
import gzip
import inspect
import io
import os
import pickle
import zipfile

import fsspec
import pytest

from keelfs.client import TextWriteFile, WriteFile


def test_open_returns_keelfs_files_with_fsspecs_attributes(face):
    with face.fs.open(face / "a", "wb") as file:
        assert isinstance(file, WriteFile)
        file.write(b"one\ntwo\n")
    with face.fs.open(face / "a") as file:
        assert (file.size, file.path, file.fs) == (8, face / "a", face.fs)
        assert file.readline() == b"one\n"
        with pickle.loads(pickle.dumps(file)) as copy:
            assert copy.read() == b"two\n"
    with face.fs.open(face / "a", "a") as file:
        assert isinstance(file, TextWriteFile)
        file.write("é")
    assert face.fs.read_text(face / "a") == "one\ntwo\né"
    assert face.fs.read_block(face / "a", 1, 4, delimiter=b"\n") == b"two\n"
    assert (face.fs.head(face / "a", 2), face.fs.tail(face / "a", 2)) == (b"on", "é".encode())
    assert face.fs.tail(face / "a", 0) == b""


@pytest.mark.parametrize("mode", ["w", "wb"])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_failure_inside_fsspec_open_leaves_the_old_file_and_warns(face, mode, compression):
    face.fill("a")
    with (
        pytest.warns(RuntimeWarning, match="was not written.*KeyError"),
        pytest.raises(KeyError),
        fsspec.open(face.url("a"), mode, compression=compression, **face.options) as file,
    ):
        file.write("new" * 200_000 if mode == "w" else b"new" * 200_000)
        raise KeyError
    assert (face.files(), face.read("a")) == (["a"], b"a")


@pytest.mark.parametrize("mode", ["w", "wb"])
@pytest.mark.parametrize("compression", [None, "gzip", "bz2", "zip"])
def test_compressed_or_not_a_file_is_published_by_closing_alone(memory, mode, compression):
    fs, path, data = memory.fs, memory / "a", "new" if mode == "w" else b"new"
    memory.fill("a")
    with pytest.raises(KeyError), fs.open(path, mode, compression=compression) as file:
        file.write(data)
        raise KeyError
    del file
    gc.collect()
    assert memory.read("a") == b"a"
    with fs.open(path, mode, compression=compression) as file:
        file.write(data)
    with fs.open(path, mode.replace("w", "r"), compression=compression) as reader:
        assert reader.read() == data


def test_a_compressed_file_reports_a_failed_publication(memory):
    file = memory.fs.open(memory / "a.gz", "xb", compression="infer")
    memory.fill("a.gz")
    with pytest.raises(FileExistsError):
        file.close()


def test_an_exception_from_before_opening_does_not_discard(memory):
    try:
        raise KeyError
    except KeyError:
        with fsspec.open(memory.url("log"), "w") as file:
            file.write("it failed")
        try:
            raise ValueError
        except ValueError:
            inner = memory.fs.open(memory / "inner", "wb")
        inner.close()
    assert memory.files() == ["inner", "log"]


def test_a_dropped_writer_is_published(face):
    face.fs.open(face / "a", "w").write("text")
    assert face.read("a") == b"text"


def test_a_bad_encoding_or_mode_loses_nothing(memory):
    memory.fill("a")
    with pytest.raises(LookupError):
        memory.fs.open(memory / "a", "w", encoding="no-such")
    with pytest.raises(ValueError, match="Invalid mode"):
        memory.fs.open(memory / "a", "w+b")
    with pytest.raises(ValueError, match="Compression"):
        memory.fs.open(memory / "a", "wb", compression="no-such")
    gc.collect()
    assert memory.read("a") == b"a"


def write_several(face):
    with face.fs.open(face / "a", "wb") as file:
        file.write(b"new")
    assert file.closed
    with pytest.raises(ValueError, match="closed"):
        file.write(b"late")
    file.close()
    with fsspec.open(face.url("b"), "w", **face.options) as text:
        text.write("b")
    with face.fs.open(face / "c", "w", compression="gzip") as text:
        text.write("c")
    face.fs.pipe({face / "d": b"d"})
    gc.collect()
    assert (face.files(), face.read("a")) == (["a"], b"a")


def test_a_transaction_publishes_at_its_end(face):
    face.fill("a")
    with face.fs.transaction:
        write_several(face)
    assert [face.read(name) for name in "abd"] == [b"new", b"b", b"d"]
    assert gzip.decompress(face.read("c")) == b"c"


def test_a_failed_transaction_publishes_nothing(face):
    face.fill("a")
    with pytest.raises(KeyError), face.fs.transaction:
        write_several(face)
        raise KeyError
    gc.collect()
    assert (face.files(), face.read("a")) == (["a"], b"a")
    assert face.place.client.clean(face.place.url, older_than=-60) == 0


def test_a_file_that_is_never_committed_is_never_published(face):
    with face.fs.open(face / "kept", "wb", autocommit=False) as kept:
        kept.write(b"1")
    face.fs.open(face / "dropped", "wb", autocommit=False).write(b"2")
    gc.collect()
    assert face.files() == []
    kept.commit()
    assert face.files() == ["kept"]


def test_a_local_append_refuses_a_transaction(local):
    with local.fs.transaction, pytest.raises(OSError, match="transaction"):
        local.fs.open(local / "a", "ab")


def test_chained_urls(face, tmp_path):
    protocol = face.url("").partition(":")[0]
    options = {protocol: face.options}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("in/a.txt", "inside")
    face.fs.pipe(face / "a.zip", archive.getvalue())
    with fsspec.open(f"zip://in/a.txt::{face.url('a.zip')}", "r", **options) as file:
        assert file.read() == "inside"
    for cache in ("simplecache", "filecache", "blockcache"):
        own = {cache: {"cache_storage": str(tmp_path / cache)}}
        with fsspec.open(f"{cache}::{face.url('a.zip')}", **own, **options) as file:
            assert file.read() == archive.getvalue()
    with fsspec.open(f"simplecache::{face.url('b')}", "wb", **options) as file:
        file.write(b"through")
    assert face.read("b") == b"through"
    inside, _ = fsspec.url_to_fs(f"dir::{face.url('')}", **options)
    assert inside.cat("a.zip") == archive.getvalue()


def test_a_mapper(face):
    mapper = fsspec.get_mapper(face.url("store"), **face.options)
    mapper["a/[0]"] = b"1"
    mapper.setitems({"b": b"2", "a/0": b"3"})
    assert dict(pickle.loads(pickle.dumps(mapper))) == {"a/[0]": b"1", "a/0": b"3", "b": b"2"}
    assert mapper.getitems(["b", "no", "no[1]"], on_error="omit") == {"b": b"2"}
    assert "a" not in mapper
    with pytest.raises(KeyError):
        mapper["no"]
    del mapper["a/[0]"]
    assert sorted(mapper) == ["a/0", "b"]
    mapper.clear()
    assert len(mapper) == 0


def test_the_asynchronous_methods(face):
    fs = fsspec.url_to_fs(face.url(""), asynchronous=True, **face.options)[0]

    async def main():
        await fs._pipe({face / "d/a": b"0123456789", face / "d/e/b": b"b"})
        assert await fs._cat_file(face / "d/a", start=-3) == b"789"
        found, missing = await fs._cat_ranges([face / "d/a", face / "no"], [1, 0], [-7, None])
        assert found == b"12" and isinstance(missing, FileNotFoundError)
        assert await fs._find(face / "d") == [face / "d/a", face / "d/e/b"]
        assert [level async for level in fs._walk(face / "d")] == list(fs.walk(face / "d"))
        async with await fs.open_async(face / "c", "wb") as writer:
            await writer.write(b"streamed")
        async with await fs.open_async(face / "c") as reader:
            assert (reader.size, await reader.read(6)) == (8, b"stream")
        writer = await fs.open_async(face / "c", "wb")
        await writer.abort()
        await fs._rm(face / "d", recursive=True)

    asyncio.run(main())
    assert (face.files(), face.read("c")) == (["c"], b"streamed")


def test_no_asynchronous_method_is_left_to_fsspecs_default(s3):
    base = fsspec.asyn.AsyncFileSystem
    theirs = {name for name, value in vars(base).items() if inspect.iscoroutinefunction(value)}
    assert {name for name in theirs if getattr(type(s3.fs), name) is getattr(base, name)} == {
        "_process_limits"
    }


def test_a_compressed_writer_in_a_cycle_is_published_whole(memory):
    cycle = [memory.fs.open(memory / "a", "wb", compression="gzip")]
    cycle[0].write(b"all of it")
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert gzip.decompress(memory.read("a")) == b"all of it"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_does_not_finish_its_parents_compressed_stream(local):
    data = os.urandom(1 << 20)
    with local.fs.open(local / "a", "wb", compression="gzip") as file:
        file.write(data)
        if not (child := os.fork()):
            try:
                file.close()
                gc.collect()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    assert gzip.decompress(local.read("a")) == data


def test_lines_and_pickles_come_through_a_block_cache(s3, tmp_path):
    s3.fs.pipe({s3 / "text": b"a\nb\n", s3 / "pickle": pickle.dumps([1])})
    fs = fsspec.filesystem("blockcache", fs=s3.fs, cache_storage=str(tmp_path))
    with fs.open(s3 / "text", "r") as text, fs.open(s3 / "pickle") as binary:
        assert (list(text), pickle.load(binary)) == (["a\n", "b\n"], [1])
    assert len(os.listdir(tmp_path)) == 3  # the two files, and fsspec's index
