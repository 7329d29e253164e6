"""`compression=` on every face, against each format's own program."""

import asyncio
import gzip
import io
import pickle
import random
import subprocess
import sys
import tracemalloc

import fsspec
import pytest

import keelfs
from keelfs import aio
from tests.support.servers import find_tool
from tests.writers.faces import STREAMS, open_in_fsspec

SUFFIXES = {"gzip": ".gz", "zstd": ".zst", "bz2": ".bz2", "xz": ".xz"}
each_format = pytest.mark.parametrize("name", SUFFIXES)
DATA = random.Random(0).randbytes(100_000) + b"line\n" * 250_000


def tool(name, data, *arguments):
    command = [find_tool("bzip2" if name == "bz2" else name), "-c", *arguments]
    return subprocess.run(command, input=data, capture_output=True, check=True).stdout


def read(url, name):
    with keelfs.open(url, "rb", compression=name) as file:
        return file.read()


@each_format
def test_the_formats_own_program_reads_ours_and_we_read_its(local, name):
    with keelfs.open(local, "wb", compression=name) as file:
        assert file.write(DATA[:9]) + file.write(DATA[9:]) == file.tell() == len(DATA)
        assert not file.seekable()
    assert file.info.size < len(DATA) // 8
    with keelfs.open(local, "ab", compression=name) as file:
        file.write(b"more")
    assert tool(name, keelfs.read_bytes(local), "-d") == DATA + b"more"
    keelfs.write_bytes(local, b"".join(tool(name, part, "-1") for part in (DATA, b"", b"more")))
    assert read(local, name) == DATA + b"more"


@each_format
def test_text_is_written_appended_and_read_on_every_face(url, name):
    url += SUFFIXES[name].upper()

    async def add_and_read():
        async with aio.open(url, "a", compression="infer") as file:
            await file.write("aio é\n")
        async with aio.open(url, compression="infer") as file:
            return [line async for line in file]

    for mode, (face, opener) in zip("xaa", STREAMS.items(), strict=True):
        with opener(url, mode, compression="infer") as file:
            file.write(f"{face} é\n")
    lines = [f"{face} é\n" for face in (*STREAMS, "aio")]
    assert asyncio.run(add_and_read()) == lines
    for opener in STREAMS.values():
        with opener(url, "r", compression=name) as file:
            assert list(file) == lines


@each_format
@pytest.mark.parametrize("mode", ["x", "a"])
def test_an_empty_file_is_a_valid_stream(local, name, mode):
    keelfs.open(local + "-new", mode, compression=name).close()
    assert tool(name, keelfs.read_bytes(local + "-new"), "-d") == read(local + "-new", name) == b""


@each_format
def test_a_cut_or_damaged_file_raises(memory_place, name):
    url, first, second = memory_place / "file", tool(name, b"first" * 9), tool(name, b"second" * 9)
    whole = first + second
    cut = [whole[:end] for end in range(len(whole)) if end != len(first)]
    flipped = [bytearray(whole), bytearray(whole)]
    flipped[0][len(first)] ^= 1
    flipped[1][-3] ^= 1
    for data in [*cut, *flipped, b"plain text, of some length"]:
        keelfs.write_bytes(url, data)
        with keelfs.open(url, "rb", compression=name) as file:
            for _ in range(2):
                with pytest.raises(OSError, match=f"not a whole {name} file") as caught:
                    file.read()
        # `except EOFError` is how a loop over `pickle.load` ends well.
        assert caught.value.filename == url and not isinstance(caught.value, EOFError)


@pytest.mark.parametrize("name", ["gzip", "xz"])
def test_padding_hides_nothing(local, name):
    keelfs.write_bytes(local, tool(name, b"one") + bytes(1 << 17) + tool(name, b"two") + bytes(4))
    assert read(local, name) == b"onetwo"


@each_format
def test_a_reader_seeks_and_pickles(local, name):
    keelfs.write_bytes(local, tool(name, DATA, "-1"))
    with keelfs.open(local, "rb", compression=name) as file:
        assert (file.seek(-5, io.SEEK_END), file.read()) == (len(DATA) - 5, b"line\n")
        assert (file.seek(7), file.read(3), file.seek(600_000, 1)) == (7, DATA[7:10], 600_010)
        assert pickle.loads(pickle.dumps(file)).read() == file.read() == DATA[600_010:]
        with pytest.raises(io.UnsupportedOperation):
            file.read_ranges([(0, 1)])


@pytest.mark.parametrize("name", ["gzip", "zstd"])
def test_memory_does_not_grow_with_the_content(local, name):
    with keelfs.open(local, "wb", compression=name) as file:
        file.write(bytes(20 << 20))
    tracemalloc.start()
    try:
        with keelfs.open(local, "rb", compression=name) as file:
            assert sum(map(len, iter(lambda: file.read(1 << 16), b""))) == 20 << 20
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


def test_a_local_append_is_readable_after_each_flush(local):
    url = local + ".gz"
    one, other = (keelfs.open(url, "a", compression="infer") for _ in range(2))
    with one, other:
        for number, file in enumerate([one, other, one]):
            print(number, end="", file=file, flush=True)
            assert gzip.decompress(keelfs.read_bytes(url)) == b"012"[: number + 1]


def test_one_byte_order_mark(memory_place):
    url = memory_place / "file"
    for mode in "wa":
        with keelfs.open(url, mode, encoding="utf-16", compression="xz") as file:
            file.write(mode)
    assert read(url, "xz") == "wa".encode("utf-16")


def test_only_infer_goes_by_the_name_and_a_bad_name_loses_nothing(local):
    for suffix, compression in (".gz", None), (".gz.txt", "infer"):
        with keelfs.open(local + suffix, "w", compression=compression) as file:
            file.write("plain")
        assert keelfs.read_bytes(local + suffix) == b"plain"
    with pytest.raises(ValueError, match="Invalid compression 'gz': use gzip"):
        keelfs.open(local, "w", compression="gz")
    with pytest.raises(ValueError, match="zip file cannot be appended"):
        open_in_fsspec(local, "ab", compression="zip")
    with pytest.raises(KeyError), keelfs.open(local, "w", compression="zstd") as file:
        file.write("half")
        raise KeyError
    assert keelfs.read_bytes(local) == b"old"


def test_fsspecs_asynchronous_files_and_other_codecs(local):
    fs = fsspec.filesystem("keel+file")

    async def main():
        async with await fs.open_async(local, "wb", compression="zstd") as file:
            await file.write(DATA)
        async with await fs.open_async(local, "rb", compression="zstd") as file:
            return await file.read(9) + await file.read(9) + await file.read()

    assert asyncio.run(main()) == DATA
    for suffix in (".zip", ".lzma"):
        with fs.open(local + suffix, "wb", compression="infer") as file:
            file.write(DATA[:300_000])
        with fsspec.open(local + suffix, compression="infer") as file:
            assert file.read() == DATA[:300_000]


def test_no_codec_is_imported_before_it_is_used():
    program = (
        "import shutil, sys; before = set(sys.modules);"  # it imports all that Python comes with
        "import keelfs; keelfs.open('memory://a', 'w').close(); print(*set(sys.modules) - before)"
    )
    imported = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "keelfs.client.files.compression" in imported and "zstd" not in imported
