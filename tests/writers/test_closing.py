"""A `close()` of the user's publishes. Only the end of a failing `with` block discards."""

import asyncio
import contextlib
import errno
import io

import fsspec
import pytest

import keelfs
from keelfs import aio, tensors
from keelfs.filesystems.spool import SpooledWriter
from tests.writers.faces import FACES, STREAMS, as_mode, fsspec_url

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

OPENERS = FACES | {"fsspec.open": lambda url, mode: fsspec.open(fsspec_url(url), mode).open()}


def in_except(file):
    try:
        next(iter(()))
    except StopIteration:
        file.close()


def in_finally(file):
    with contextlib.suppress(KeyError):
        try:
            raise KeyError
        finally:
            file.close()


def in_own_exit(file):
    class Report:
        def __enter__(self):
            pass

        def __exit__(self, *failure):
            file.close()
            return True

    with Report():
        raise KeyError


def by_a_block_that_succeeds_in_except(file):
    try:
        raise KeyError
    except KeyError:
        with contextlib.closing(file):
            pass


@pytest.mark.parametrize(
    "close", [in_except, in_finally, in_own_exit, by_a_block_that_succeeds_in_except]
)
@pytest.mark.parametrize("face", OPENERS)
def test_the_users_close_always_publishes(local, face, close):
    for mode in ("w", "wb"):
        file = OPENERS[face](local, mode)
        file.write(as_mode(mode, mode))
        close(file)
        assert keelfs.read_bytes(local) == mode.encode()


@contextlib.contextmanager
def as_callback(file):
    with contextlib.ExitStack() as stack:
        stack.callback(file.close)
        yield file


@pytest.mark.parametrize("block", [contextlib.closing, as_callback])
@pytest.mark.parametrize("face", OPENERS)
def test_a_failing_block_that_calls_close_discards(local, face, block):
    for mode in ("w", "wb"):
        with (
            pytest.warns(RuntimeWarning, match="file' was not written.*KeyError"),
            pytest.raises(KeyError),
            block(OPENERS[face](local, mode)) as file,
        ):
            file.write(as_mode(mode, "half"))
            raise KeyError
        assert file.closed and keelfs.read_bytes(local) == b"old"


@pytest.mark.parametrize(("wrap", "data"), [(io.TextIOWrapper, "new"), (io.BufferedWriter, b"new")])
@pytest.mark.parametrize("face", STREAMS)
def test_the_block_of_a_wrapper(local, face, wrap, data):
    with (
        pytest.warns(RuntimeWarning, match="was not written"),
        pytest.raises(KeyError),
        wrap(FACES[face](local, "wb")) as file,
    ):
        file.write(data)
        raise KeyError
    assert keelfs.read_bytes(local) == b"old"
    with wrap(FACES[face](local, "wb")) as file:
        file.write(data)
    assert keelfs.read_bytes(local) == b"new"


def test_a_record_writer_in_other_blocks(local):
    with (
        pytest.warns(RuntimeWarning, match="was not written"),
        pytest.raises(KeyError),
        contextlib.closing(tensors.RecordWriter(local)) as writer,
    ):
        writer.write(b"half")
        raise KeyError
    assert keelfs.read_bytes(local) == b"old"
    writer = tensors.RecordWriter(local, "GZIP")
    writer.write(b"new")
    in_except(writer)
    assert list(tensors.read_records(local, compression="GZIP")) == [b"new"]


def test_a_library_may_write_a_file_while_a_block_fails(local):
    library = {}
    source = "def report(open, url): file = open(url, 'w'); file.write('failed'); file.close()"
    exec(compile(source, "/lib/site-packages/reporter.py", "exec"), library)
    with pytest.raises(KeyError), contextlib.ExitStack() as stack:
        stack.callback(library["report"], keelfs.open, local)
        raise KeyError
    assert keelfs.read_bytes(local) == b"failed"


@pytest.mark.parametrize("face", ["aio", "fsspec"])
def test_asynchronous_writers(local, face):
    fs = fsspec.filesystem("keel+file")

    async def start():
        file = await (aio.open if face == "aio" else fs.open_async)(local, "wb")
        await file.write(b"new")
        return file

    async def main():
        with pytest.warns(RuntimeWarning, match="was not written"), pytest.raises(KeyError):
            async with contextlib.AsyncExitStack() as stack:
                stack.push_async_callback((await start()).close)
                raise KeyError
        assert keelfs.read_bytes(local) == b"old"
        file = await start()
        try:
            raise KeyError
        except KeyError:
            await file.close()
        assert keelfs.read_bytes(local) == b"new"

    asyncio.run(main())


@pytest.mark.parametrize("cache", ["simplecache", "filecache"])
def test_a_caching_layer_does_not_upload_after_a_failure(local, cache):
    def opened(mode):
        return fsspec.open(f"{cache}::{fsspec_url(local)}", mode)

    with (
        pytest.warns(RuntimeWarning, match="was not written"),
        pytest.raises(KeyError),
        opened("wb") as file,
    ):
        file.write(b"half")
        raise KeyError
    assert keelfs.read_bytes(local) == b"old"
    with opened("wb") as file:
        file.write(b"new")
    assert keelfs.read_bytes(local) == b"new"


def test_a_failing_block_keeps_an_append(url):
    blocks = [
        *FACES.values(),
        lambda url, mode: fsspec.open(fsspec_url(url), mode),
        lambda url, mode: contextlib.closing(keelfs.open(url, mode)),
    ]
    for number, block in enumerate(blocks):
        with pytest.raises(KeyboardInterrupt), block(url, "a") as file:
            file.write(str(number))
            raise KeyboardInterrupt
        with pytest.raises(KeyError), block(url + "-unwritten", "ab"):
            raise KeyError

    async def time_out():
        async with aio.open(url, "a") as file, asyncio.timeout(0):
            await file.write("async")
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(time_out())
    assert keelfs.read_bytes(url) == b"old012345async"
    assert not keelfs.exists(url + "-unwritten")


@pytest.mark.parametrize("face", FACES)
def test_a_refused_write_costs_an_append_nothing_else(url, face):
    with FACES[face](url, "a") as file:
        file.write(" before")
        for bad in ("\ud800", 7):
            with pytest.raises((UnicodeError, TypeError)):
                file.write(bad)
        file.write(" after")
    assert keelfs.read_bytes(url) == b"old before after"


def test_an_append_keeps_what_came_before_a_full_disk(moto_place, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space")

    file = moto_place.client.open(moto_place / "log", "ab")
    file.write(b"before")
    file.flush()
    monkeypatch.setattr(SpooledWriter, "write", no_space)
    with pytest.raises(OSError, match="No space"):
        file.write(bytes(1 << 20))
    with pytest.raises(OSError, match="rest of the append was discarded"):
        file.close()
    assert moto_place.client.read_bytes(moto_place / "log") == b"before"


def test_abort_and_a_failed_transaction_discard_an_append(memory_place):
    keelfs.write_bytes(url := memory_place / "log", b"old")
    with keelfs.open(url, "a") as file:
        file.write("more")
        file.abort()
    fs, path = fsspec.url_to_fs(fsspec_url(url))
    with pytest.raises(KeyError), fs.transaction, fs.open(path, "a") as file:
        file.write("more")
        raise KeyError
    assert keelfs.read_bytes(url) == b"old"
