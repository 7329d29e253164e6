import errno
import gzip
import itertools
import pickle
import subprocess
import sys
import threading
import zlib

import numpy as np
import pytest
from hypothesis import given, settings

import keelfs
from keelfs import tensors
from keelfs.data.formats import tfrecord
from keelfs.tensors import FormatError, RecordFile, RecordWriter, read_records
from keelfs.tensors.files import File
from tests.tensors.support import allocating_under, mutations, noise, traffic

RECORDS = [b"", b"a", b"hello" * 9, bytes(300), noise(700_000, "u1").tobytes(), b"end"]
FEW = [b"record %d" % number * number for number in range(8)]


def masked_crc(data):
    """Bit by bit, so that it shares nothing with the code under test."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


def framed(records):
    lengths = [len(record).to_bytes(8, "little") for record in records]
    parts = itertools.chain.from_iterable(zip(lengths, records, strict=True))
    return b"".join(part + masked_crc(part) for part in parts)


def write(url, records, compression=None, client=None):
    with RecordWriter(url, compression, client=client) as writer:
        for record in records:
            writer.write(record)
    return url


@pytest.mark.parametrize("compression", [None, "GZIP", "zlib"])
def test_round_trip(place, compression):
    url = write(place / "r.tfrecord", RECORDS, compression, place.client)
    compression = compression and compression.swapcase()
    assert list(read_records(url, compression=compression, client=place.client)) == RECORDS


@pytest.mark.parametrize(
    ("compression", "decode"), [("", bytes), ("GZIP", gzip.decompress), ("ZLIB", zlib.decompress)]
)
def test_the_bytes_are_the_formats(tmp_path, compression, decode):
    buffers = [bytearray(b"ab"), np.arange(4, dtype="<u2")[::2]]
    path = write(tmp_path / "r", FEW + buffers, compression)
    assert decode(path.read_bytes()) == framed([*FEW, b"ab", b"\0\0\2\0"])
    assert list(read_records(write(path, [], compression), compression=compression)) == []


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_flushing_publishes_nothing(place, compression):
    with RecordWriter(place / "r", compression, client=place.client) as writer:
        writer.write("é")
        writer.flush()
        assert not place.client.exists(place / "r")
        writer.write(b"b")
    found = read_records(place / "r", compression=compression, client=place.client)
    assert list(found) == ["é".encode(), b"b"]
    with pytest.raises(ValueError, match="closed"):
        writer.flush()


def test_joined_gzip_files(tmp_path):
    (tmp_path / "r").write_bytes(gzip.compress(framed(FEW)) * 2)
    assert list(read_records(tmp_path / "r", compression="GZIP")) == FEW * 2


def test_lists_globs_and_literal_names(place):
    for name in "a1", "a2", "a[1]":
        write(place / name, [name.encode()], client=place.client)

    def read(urls):
        return list(read_records(urls, client=place.client))

    assert read(place / "a?") == [b"a1", b"a2"]
    assert read(place / "a[1]") == [b"a[1]"]
    assert read(iter([place / "a2", place / "a[12]"])) == [b"a2", b"a1", b"a2"]
    assert read([]) == []
    for missing in "b*", "b":
        with pytest.raises(FileNotFoundError):
            read(place / missing)


@pytest.mark.parametrize("files", [1, 2, 3, 7])
@pytest.mark.parametrize("world", [1, 2, 3, 5, 8])
def test_every_record_goes_to_exactly_one_reader(memory_place, monkeypatch, files, world):
    monkeypatch.setattr(tfrecord, "_RUN_BYTES", 130)
    content = [[b"%d-%d" % (file, number) for number in range(23)] for file in range(files)]
    urls = [write(memory_place / str(file), records) for file, records in enumerate(content)]
    shares = [list(read_records(urls, shard=(rank, world))) for rank in range(world)]
    assert sorted(itertools.chain(*shares)) == sorted(itertools.chain(*content))
    assert 0 < max(map(len, shares)) <= 2.2 * min(map(len, shares))


@pytest.mark.parametrize(
    "options", [{"shard": (2, 2)}, {"shard": (-1, 2)}, {"shard": (0, 0)}, {"compression": "LZ4"}]
)
def test_wrong_arguments_fail_at_the_call(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        read_records("anything", **options)


def test_later_files_are_fetched_ahead_and_closed_when_abandoned(moto_place, monkeypatch):
    client, handles = moto_place.client, []
    urls = [moto_place / f"r{number:02}" for number in range(24)]
    client.write_many(dict.fromkeys(urls, framed(FEW)))
    second_is_open, real_open = threading.Event(), client.open

    def spy(url, mode):
        handles.append(real_open(url, mode))
        if url == urls[1]:
            second_is_open.set()
        return handles[-1]

    monkeypatch.setattr(client, "open", spy)
    records = read_records(urls, client=client)
    assert next(records) == FEW[0] and second_is_open.wait(30)
    records.close()
    assert len(handles) < len(urls) and all(handle.closed for handle in handles)


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_memory_does_not_grow_with_the_file(tmp_path, compression):
    path = write(tmp_path / "r", [bytes(10_000)] * 2500, compression)
    with allocating_under(5 * 2**20):
        assert sum(map(len, read_records(path, compression=compression))) == 25_000_000


@pytest.mark.parametrize(("actual", "given"), [*itertools.permutations([None, "GZIP", "ZLIB"], 2)])
def test_the_wrong_compression_is_named(tmp_path, actual, given):
    path = write(tmp_path / "r", FEW, actual)
    with pytest.raises(FormatError, match=f"compressed; .* compression={actual!r}"):
        list(read_records(path, compression=given))


def test_a_length_that_looks_like_a_compression_header(tmp_path):
    records = [bytes(0x088B1F)], [bytes(0x9C78)]
    for each in records:
        assert list(read_records(write(tmp_path / "r", each))) == each


def read_until_fault(data, compression=None):
    keelfs.write_bytes("memory://mutant.tfrecord", data)
    records = []
    try:
        records.extend(read_records("memory://mutant.tfrecord", compression=compression))
    except FormatError as error:
        assert error.filename == "memory://mutant.tfrecord"
        return records, error.reason
    finally:
        keelfs.remove("memory://mutant.tfrecord")
    return records, None


def test_every_cut_and_every_flip_shows_after_the_records_before_it():
    data, ends = framed(FEW[:4]), [len(framed(FEW[:count])) for count in range(1, 5)]
    for at in range(1, len(data)):
        whole = sum(end <= at for end in ends)
        records, fault = read_until_fault(data[:at])
        assert records == FEW[:whole]
        assert fault is None if at in ends else "truncated" in fault
        records, fault = read_until_fault(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        assert records == FEW[:whole] and f"record {whole} does not match" in fault


def test_a_huge_length_is_refused_before_allocating():
    length = (2**40).to_bytes(8, "little")
    data = length + masked_crc(length)
    with allocating_under(5 * 2**20):
        assert f"has {2**40} bytes" in read_until_fault(data)[1]
        assert f"has {2**40} bytes" in read_until_fault(gzip.compress(data), "GZIP")[1]


@settings(max_examples=150)
@given(mutations(gzip.compress(framed(FEW), mtime=0)))
def test_a_mutated_gzip_file_never_gives_wrong_records(data):
    records, fault = read_until_fault(data, "GZIP")
    assert records == (FEW[: len(records)] if fault or not data else FEW)


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_a_failed_read_is_not_called_corruption(moto_place, monkeypatch, compression):
    client = moto_place.client
    url = write(moto_place / "r", RECORDS * 5, compression, client)
    fetch = client.backend(url).fetch

    async def failing(url, start, end, *arguments, **options):
        if end > 2_500_000:
            raise ConnectionResetError(104, "reset", url)
        return await fetch(url, start, end, *arguments, **options)

    monkeypatch.setattr(client.backend(url), "fetch", failing)
    with pytest.raises(ConnectionResetError):
        list(read_records(url, compression=compression, client=client))


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_a_writer_publishes_only_when_it_ends_well(tmp_path, compression):
    path = write(tmp_path / "r", [b"old"], compression)
    with pytest.raises(TypeError), RecordWriter(path, compression) as writer:
        writer.write(b"new")
        writer.write(5)
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"late")
    assert list(read_records(path, compression=compression)) == [b"old"]
    RecordWriter(path, compression).write(b"dropped")
    assert list(read_records(path, compression=compression)) == [b"old"]


@pytest.mark.parametrize("ending", ["pass", "1 / 0"])
def test_a_compressed_writer_left_open_at_exit(tmp_path, ending):
    path = write(tmp_path / "r", [b"old"], "GZIP")
    script = (
        "import sys; from keelfs import tensors;"
        f"writer = tensors.RecordWriter(sys.argv[1], 'GZIP'); writer.write(b'new'); {ending}"
    )
    subprocess.run([sys.executable, "-c", script, path], capture_output=True)
    assert list(read_records(path, compression="GZIP")) == [b"old"]


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_closing_after_a_failed_write_raises(memory_place, monkeypatch, compression):
    url = write(memory_place / "r", [b"old"], compression)
    writer = RecordWriter(url, compression)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("keelfs.client.files.drafts.Draft._send", out_of_space)
        writer.write(RECORDS[4])
    with pytest.raises(OSError, match=r"discarded.*No space"):
        writer.close()
    assert list(read_records(url, compression=compression)) == [b"old"]


def out_of_space(*_):
    raise OSError(errno.ENOSPC, "No space")


AT_EXIT = """
import atexit, sys, threading, keelfs.client
paths, compression = sys.argv[1:4], sys.argv[4]
atexit.register(lambda: early.close())
from keelfs.tensors import RecordWriter
atexit.register(lambda: (late.write(b"last"), late.close()))
early, late = RecordWriter(paths[0], compression), RecordWriter(paths[1], compression)
early.write(b"new"), late.write(b"new")

def never_ends():
    with RecordWriter(paths[2], compression) as writer:
        writer.write(b"half")
        written.set()
        threading.Event().wait()

written = threading.Event()
threading.Thread(target=never_ends, daemon=True).start()
written.wait()
"""


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_exit_handlers_can_close_and_an_unfinished_block_is_discarded(tmp_path, compression):
    paths = [write(tmp_path / name, [b"old"], compression) for name in "abc"]
    command = [sys.executable, "-c", AT_EXIT, *paths, compression]
    assert b"Traceback" not in subprocess.run(command, capture_output=True, check=True).stderr
    found = [list(read_records(path, compression=compression)) for path in paths]
    assert found == [[b"new"], [b"new", b"last"], [b"old"]]


def test_random_access_without_an_index(place):
    url = write(place / "r.tfrecord", RECORDS, client=place.client)
    with RecordFile(url, client=place.client) as file:
        assert len(file) == 6 and list(file) == RECORDS
        assert (file[2], file[np.int64(-1)], file[::-2]) == (RECORDS[2], b"end", RECORDS[::-2])
        with pickle.loads(pickle.dumps(file)) as copy:
            assert copy.__getitems__([5, 1, 5]) == [b"end", b"a", b"end"]
        for number in 6, -7:
            with pytest.raises(IndexError):
                file[number]


@pytest.mark.parametrize("name", ["r.tfrecord.idx", "r.idx", "r.index", "r.tfindex", "elsewhere"])
def test_an_index_saves_reading_the_file(moto_place, name):
    client, records = moto_place.client, [bytes([number]) * 50_000 for number in range(40)]
    url = write(moto_place / "r.tfrecord", records, client=client)
    lines = "".join(f"{number * 50_016} 50016\n" for number in range(40))
    client.write_bytes(moto_place / name, lines.encode())
    index = moto_place / name if name == "elsewhere" else None
    with traffic(client) as used, RecordFile(url, index, client=client) as file:
        assert file[31] == records[31]
    assert used["bytes_read"] < 400_000


def by_index(url):
    with RecordFile(url) as file:
        return list(file)


def write_index(url):
    with RecordFile(url) as file:
        file.write_index()


def test_many_files_by_number(place):
    client, content = place.client, [FEW[:3], [], RECORDS[:4], FEW[3:]]
    for number, records in enumerate(content):
        write(place / f"train-{number}.tfrecord", records, client=client)
    client.write_many({place / name: b"" for name in ("_SUCCESS", "train-9.idx", ".DS_Store")})
    client.write_bytes(place / "train-old/.keep", b"x")
    everything, order = list(itertools.chain(*content)), [11, 0, 3, -2, 4, 0]
    for source in place / "train-*", place.url:  # the second finds the indexes of the first
        with RecordFile(source, client=client) as file, pickle.loads(pickle.dumps(file)) as copy:
            assert list(file) == everything == list(read_records(source, client=client))
            assert copy.__getitems__(order) == [everything[number] for number in order]
            file.write_index()
            with pytest.raises(ValueError, match="cannot serve 4 files"):
                file.write_index(place / "one.idx")
    assert client.read_bytes(place / "train-0.tfrecord.idx") == b"0 16\n16 24\n40 32\n"


def test_a_batch_reads_its_files_side_by_side(moto_place, monkeypatch):
    urls = [write(moto_place / name, FEW, client=moto_place.client) for name in "abc"]
    meeting, read_ranges = threading.Barrier(3, timeout=30), File.read_ranges

    def together(*arguments):
        meeting.wait()
        return read_ranges(*arguments)

    with RecordFile(urls, client=moto_place.client) as file:
        monkeypatch.setattr(File, "read_ranges", together)
        assert file.__getitems__([1, 10, 19, 2]) == [FEW[1], FEW[2], FEW[3], FEW[2]]


def test_a_copy_refuses_a_file_that_has_changed(tmp_path):
    with RecordFile(write(tmp_path / "r", [b"a"])) as file:
        copy = pickle.loads(pickle.dumps(file))
    write(tmp_path / "r", [b"b"])
    with pytest.raises(keelfs.FileChangedError):
        copy[0]


def test_writing_an_index(tmp_path):
    for records, text in ([b"a", b"", b"abc"], "0 17\n17 16\n33 19\n"), ([], ""):
        (tmp_path / "r.idx").unlink(missing_ok=True)
        write_index(write(tmp_path / "r", records))
        assert (tmp_path / "r.idx").read_text() == text
        assert by_index(tmp_path / "r") == records


@pytest.mark.parametrize(
    "text", ["\ufeff0 17\r\n17 18\r\n", "0\t17\n\n  17   18", "0 17\r17 18\r\r"]
)
def test_an_index_as_editors_save_it(tmp_path, text):
    (tmp_path / "r.idx").write_bytes(text.encode())
    assert by_index(write(tmp_path / "r", [b"a", b"bc"])) == [b"a", b"bc"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"0 17\n", "covers 17 bytes of 35"),
        (b"", "covers 0 bytes of 35"),
        (b"0 17\n18 17\n", "record 1 does not lie"),
        (b"0 18\n18 17\n", r"r\.idx is wrong: record 0"),
        (b"offset size\n0 17\n17 18\n", "line 1 is 'offset size'"),
        (b"0 17\n\n17\n", "line 3 is '17'"),
        (b"0 17 17 18\n", "line 1"),
        (b"0 99999999999999999999\n", "line 1|not the index"),  # old NumPy takes it for a float
        ("0 17\n17 18\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_wrong_index(tmp_path, data, cause):
    (tmp_path / "r.idx").write_bytes(data)
    with pytest.raises(FormatError, match=cause):
        by_index(write(tmp_path / "r", [b"a", b"bc"]))


@pytest.mark.parametrize("records", [[b"longer", b"bc"], [b"ab", b"c"]])
def test_a_stale_index_names_its_remedy(tmp_path, records):
    write_index(write(tmp_path / "r", [b"a", b"bc"]))
    with pytest.raises(FormatError, match=r"r\.idx.*delete it and call .*write_index"):
        by_index(write(tmp_path / "r", records))
    (tmp_path / "r.idx").unlink()
    write_index(tmp_path / "r")
    assert by_index(tmp_path / "r") == records


def test_random_access_verifies_and_refuses_compression(tmp_path):
    (tmp_path / "r").write_bytes(framed([b"a", b"bc"]).replace(b"bc", b"bd"))
    (tmp_path / "r.idx").write_text("0 17\n17 18\n")
    with RecordFile(tmp_path / "r") as file, pytest.raises(FormatError, match="record 1"):
        assert file[0] == b"a"
        file[1]
    with pytest.raises(FormatError, match="GZIP-compressed"):
        RecordFile(write(tmp_path / "z", FEW, "GZIP"))


@pytest.mark.parametrize("index", [None, "0 17\n"])
def test_a_git_lfs_pointer_is_named(tmp_path, index):
    (tmp_path / "r").write_text("version https://git-lfs.github.com/spec/v1\nsize 17\n")
    if index:
        (tmp_path / "r.idx").write_text(index)
    with pytest.raises(FormatError, match="Git LFS pointer"):
        RecordFile(tmp_path / "r")


def test_examples():
    parsed = tensors.parse_example(
        tensors.encode_example(
            {
                "ints": np.array([[-1, 2**62], [0, 3]]),
                "unsigned": np.uint64([7]),
                "flag": True,
                "floats": [1, 2.5],
                "texts": [b"a\0", "é"],
                "nested": [[b"a\0"], [b""]],
                "array of texts": np.array(["x", "yz"]),
                "one": b"\xff",
                "no floats": np.empty(0),
                "nothing": [],
            }
        )
    )
    plain = {
        name: value if isinstance(value, list) else (value.dtype.name, value.tolist())
        for name, value in parsed.items()
    }
    assert plain == {
        "ints": ("int64", [-1, 2**62, 0, 3]),
        "unsigned": ("int64", [7]),
        "flag": ("int64", [1]),
        "floats": ("float32", [1, 2.5]),
        "texts": [b"a\0", "é".encode()],
        "nested": [b"a\0", b""],
        "array of texts": [b"x", b"yz"],
        "one": [b"\xff"],
        "no floats": ("float32", []),
        "nothing": [],
    }


def test_an_example_with_unpacked_numbers():
    data = bytes.fromhex("0a0d 0a0b 0a016e 1206 1a04 0801 0802")
    assert tensors.parse_example(data)["n"].tolist() == [1, 2]


@pytest.mark.parametrize(
    "value", [None, [1, b"a"], [b"a", 1], 1j, 2**63, 2**70, [-1, 2**63], {"a": 1}]
)
def test_a_value_that_no_feature_can_hold(value):
    with pytest.raises((TypeError, ValueError), match="feature 'x'"):
        tensors.encode_example({"x": value})


def test_a_record_that_is_no_example():
    with pytest.raises(ValueError, match=r"not a tf\.train\.Example"):
        tensors.parse_example(b"\x0a\xff")
