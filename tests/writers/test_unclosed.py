"""Writers that are dropped."""

# ruff: noqa: SIM115

import asyncio
import bz2
import gc
import gzip
import io
import json
import logging
import pickle
import tarfile
import zipfile

import fsspec
import pytest

import keelfs
from keelfs import aio, tasks, tensors
from keelfs.client.files import unclosed
from tests.writers.faces import FACES, SELF_CLOSING, STREAMS, as_mode, fsspec_url, open_in_fsspec


@pytest.fixture
def told(capsys):
    """Tells whether one error, with the URL and the remedy, is all that was said."""
    gc.collect(1)
    capsys.readouterr()
    logging.disable()

    def check(url):
        lines = [line for line in capsys.readouterr().err.splitlines() if url in line]
        assert len(lines) < 2
        return bool(lines) and "error" in lines[0] and "Call c" in lines[0]

    yield check
    logging.disable(logging.NOTSET)


def test_a_dropped_writer_is_discarded_with_an_error(url, told):
    with pytest.raises((AttributeError, pickle.PicklingError)):
        pickle.dump([bytes(1 << 20), lambda: 0], keelfs.open(url, "wb"))
    assert told(url)
    with pytest.raises(TypeError):
        keelfs.open(url, "w").write(json.dumps(object()))
    assert told(url)
    json.dump({"step": 1}, keelfs.open(url, "w"))
    assert told(url)
    for compression in (None, "GZIP"):
        tensors.RecordWriter(url, compression).write(b"record")
        assert told(url)
    assert keelfs.read_bytes(url) == b"old"


@pytest.mark.parametrize("face", SELF_CLOSING)
def test_some_faces_publish_one_that_was_written_to(url, told, face):
    for mode, text in ("w", "text"), ("wb", "bytes"), ("w", ""), ("wb", "more"), ("wb", ""):
        FACES[face](url, mode).write(as_mode(mode, text))
        assert keelfs.read_bytes(url) == text.encode()
    assert not told(url)


@pytest.mark.parametrize("mode", ["w", "wb"])
@pytest.mark.parametrize("face", FACES)
def test_none_publishes_one_that_is_unwritten_failed_or_inside_a_block(local, told, face, mode):
    with pytest.raises(TypeError):
        FACES[face](local, mode).write(json.dumps(object()))
    assert told(local)
    file = FACES[face](local, mode)
    file.write(as_mode(mode, "half"))
    with pytest.raises(TypeError):
        file.write(7)
    del file
    assert told(local)
    FACES[face](local, mode).__enter__().write(as_mode(mode, "half"))
    assert told(local)
    assert keelfs.read_bytes(local) == b"old"


@pytest.mark.parametrize("face", FACES)
def test_a_dropped_append_is_kept(url, told, face):
    FACES[face](url, "a").write(" text")
    FACES[face](url, "ab").__enter__().write(b" bytes")
    FACES[face](url + "-unwritten", "a")
    assert keelfs.read_bytes(url) == b"old text bytes"
    assert not told(url) and not keelfs.exists(url + "-unwritten")


class Relay(io.RawIOBase):
    def __init__(self, file):
        self.file, self.write = file, file.write

    def close(self):
        self.file.close()
        super().close()


WRAPPERS = {
    "text": (io.TextIOWrapper, "new"),
    "buffered": (io.BufferedWriter, b"new"),
    "both": (lambda file: io.TextIOWrapper(io.BufferedWriter(file)), "new"),
    "python": (Relay, b"new"),
}


# Of two wrappers, the inner one is finalised twice, since the file below it stays open.
@pytest.mark.filterwarnings("ignore:Exception ignored.*BufferedWriter")
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_finaliser_of_a_wrapper_is_not_the_users_close(local, told, wrapper):
    wrap, data = WRAPPERS[wrapper]
    wrap(keelfs.open(local, "wb")).write(data)
    assert told(local) and keelfs.read_bytes(local) == b"old"
    with keelfs.open(local, "wb") as file:
        wrap(file).write(data)
        file.write(b" and more")
    assert keelfs.read_bytes(local) == b"new and more"
    wrap(keelfs.Path(local).open("wb")).write(data)
    assert not told(local) and keelfs.read_bytes(local) == b"new"


def test_in_a_cycle_wrappers_hand_over_their_last_bytes_first(local, told):
    cycle = [
        fsspec.open(fsspec_url(local + ".txt"), "w").open(),
        io.TextIOWrapper(keelfs.open(local + ".log", "ab")),
        keelfs.open(local, "w"),
    ]
    for file in cycle:
        file.write("all of it")
    cycle.append(cycle)
    del cycle, file
    gc.collect()
    assert keelfs.read_bytes(local + ".txt") == b"all of it"
    assert keelfs.read_many([local + ".log", local]) == [b"all of it", b"old"]
    assert told(local)


def add_member(archive):
    member = tarfile.TarInfo("a")
    member.size = 3
    archive.addfile(member, io.BytesIO(b"new"))


ARCHIVES = {
    "gzip": (lambda file: gzip.open(file, "wb"), lambda file: file.write(b"new")),
    "gzip text": (lambda file: gzip.open(file, "wt"), lambda file: file.write("new")),
    "bz2": (lambda file: bz2.open(file, "wb"), lambda file: file.write(b"new")),
    "zip": (lambda file: zipfile.ZipFile(file, "w"), lambda file: file.writestr("a", b"new")),
    "tar": (lambda file: tarfile.open(fileobj=file, mode="w"), add_member),
    "tar.gz": (lambda file: tarfile.open(fileobj=file, mode="w:gz"), add_member),
    "tar stream": (lambda file: tarfile.open(fileobj=file, mode="w|gz"), add_member),
}


def unpacked(kind, data):
    if kind == "zip":
        return zipfile.ZipFile(io.BytesIO(data)).read("a")
    if kind.startswith("tar"):
        return tarfile.open(fileobj=io.BytesIO(data)).extractfile("a").read()
    return (bz2 if kind == "bz2" else gzip).decompress(data)


@pytest.mark.parametrize("kind", ARCHIVES)
@pytest.mark.parametrize("face", STREAMS)
def test_a_wrapper_that_never_closes_the_file_below_it(local, told, face, kind):
    def save(failure):
        wrap, fill = ARCHIVES[kind]
        with wrap(FACES[face](local, "wb")) as archive:
            fill(archive)
            if failure:
                raise failure

    with pytest.raises(KeyError):
        save(KeyError)
    gc.collect(1)
    assert told(local) and keelfs.read_bytes(local) == b"old"
    save(None)
    gc.collect(1)
    if face == "native":
        assert told(local) and keelfs.read_bytes(local) == b"old"
    else:
        assert not told(local) and unpacked(kind, keelfs.read_bytes(local)) == b"new"


def test_dropped_asynchronous_writers(url, told):
    fs, path = fsspec.url_to_fs(fsspec_url(url))

    async def drop(opening, data):
        file = await opening()
        await file.write(data)
        draft = file._draft
        del file
        async with asyncio.timeout(30):
            while not draft.closed:  # it is ended in the background
                gc.collect(0)  # without the GIL, an idle thread may have yet to drop it
                await asyncio.sleep(0.005)
        return keelfs.read_bytes(url), told(url)

    async def main():
        assert await drop(lambda: aio.open(url, "w"), "new") == (b"old", True)
        assert await drop(lambda: aio.open(url, "a"), " more") == (b"old more", False)
        assert await drop(lambda: fs.open_async(path, "wb"), b"new") == (b"new", False)

    asyncio.run(main())


def test_a_file_that_waits_for_commit_is_never_published_without(memory_place, told):
    url = memory_place / "file"
    for mode in ("wb", "ab"):
        with open_in_fsspec(url, mode, autocommit=False) as file:
            assert file.writable()
            file.write(b"new")
        with pytest.raises(ValueError, match="closed"):
            file.write(b"late")
        del file
        gc.collect(1)
        assert told(url) and not keelfs.exists(url)


def test_a_failure_to_publish_a_dropped_writer_is_told(local, told):
    file = keelfs.Path(local + "-new").open("x")
    file.write("ours")
    keelfs.write_bytes(local + "-new", b"theirs")
    del file
    assert told(local + "-new") and keelfs.read_bytes(local + "-new") == b"theirs"


def test_a_writer_may_be_dropped_where_nothing_can_wait(url):
    file = keelfs.open(url, "a")
    file.write(" more")
    with tasks.mutex:
        del file
    unclosed.wait_for_dropped()
    assert keelfs.read_bytes(url) == b"old more"


def test_a_binary_file_outlives_the_text_file_that_it_came_from(local):
    text = keelfs.open(local, "w")
    text.write("one ")
    with text.detach() as binary:
        del text
        binary.write(b"two")
    assert keelfs.read_bytes(local) == b"one two"


def test_a_reconfigured_text_file_holds_nothing_back(local):
    file = keelfs.Path(local).open("w")
    file.reconfigure(write_through=False, newline="\r\n")
    file.write("new\n")
    del file
    assert keelfs.read_bytes(local) == b"new\r\n"
