import gzip
import io
import re
import tarfile
import zlib

import pytest
from hypothesis import given, settings

import keelfs
from keelfs.data import FormatError, Stream
from keelfs.data.formats import format_of
from tests.data.support import label, tar, write_shard
from tests.tensors.support import allocating_under, mutations, noise

LABELS = [b"s%d" % number for number in range(4)]
TAR = tar([(f"{each.decode()}.{suffix}", each) for each in LABELS for suffix in "ab"])
SAMPLES = [{"__key__": each.decode(), "a": each, "b": each} for each in LABELS]


def until_fault(name, data):
    url, samples = f"memory://{name}", []
    keelfs.write_bytes(url, data)
    try:
        samples.extend(Stream([url]))
    except FormatError as error:
        assert error.filename == url
        return samples, error.reason
    finally:
        keelfs.remove(url)
    return samples, None


@pytest.mark.parametrize(
    "suffix",
    [".tar", ".tar.gz", ".tar.zst", ".txt.bz2", ".jsonl.xz", ".tfrecord", ".tfrecord.gz"],
)
def test_the_suffix_tells_format_and_compression(memory_place, suffix):
    url = write_shard(memory_place / f"a{suffix}", LABELS)
    assert list(Stream(url, transform=label)) == LABELS
    keelfs.rename(url, memory_place / "nameless")
    named = Stream(memory_place / "nameless", format_of(url).name, transform=label)
    assert list(named) == LABELS


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("a.TGZ", "tar"),
        ("v1.2/a.v3.tar.zst", "tar"),
        ("https://example.test/a.tar?signature=b.txt", "tar"),
        ("mnist-train.tfrecord-00000-of-00001", "tfrecord"),
        ("a.tar/b.jpg", "file"),
        ("a.tar.json", "file"),
    ],
)
def test_names(name, format):
    assert format_of(name).name == format


def test_content_decides_the_compression():
    assert (
        until_fault("a.tar.gz", TAR) == until_fault("a.tar", gzip.compress(TAR)) == (SAMPLES, None)
    )
    assert until_fault("a.txt.zlib", zlib.compress(b"x^")) == until_fault("a.txt", b"x^")


def test_whole_files(place):
    content = {"a.jpg": b"", "b.jpg": noise(3_000_000, "u1").tobytes(), "c.jpg": b"\x1f\x8b\x08"}
    place.client.write_many({place / name: data for name, data in content.items()})
    place.client.write_bytes(place / "d.json.gz", gzip.compress(b"{}"))
    assert list(Stream(place.url, client=place.client)) == [*content.values(), b"{}"]


def test_a_folder_of_several_formats(memory_place):
    write_shard(memory_place / "a.tar", LABELS)
    keelfs.write_many({memory_place / "a.tar.idx": b"v1.2", memory_place / "_SUCCESS": b""})
    assert list(Stream(memory_place.url)) == SAMPLES
    keelfs.write_bytes(memory_place / "README.md", b"Hello")
    with pytest.raises(ValueError, match=r"a\.tar \(tar\), .*README\.md \(file\)"):
        Stream(memory_place.url)


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_groups_in_every_kind_of_tar(format):
    folder, link = tarfile.TarInfo("d.e"), tarfile.TarInfo("link.jpg")
    folder.type, link.type, link.linkname = tarfile.DIRTYPE, tarfile.SYMTYPE, "x"
    long = "é" * 60 + "/" + "k" * 80
    members = [
        folder,
        ("d.e/1.JPG", b"x" * 512),
        ("d.e/._1.JPG", b"macOS"),
        ("README", b"no suffix"),
        ("d.e/1.seg.png", b""),
        link,
        ("__meta__/a.json", b"{}"),
        (f"{long}.txt", b"long"),
    ]
    expected = [
        {"__key__": "d.e/1", "jpg": b"x" * 512, "seg.png": b""},
        {"__key__": long, "txt": b"long"},
    ]
    assert until_fault("a.tar", tar(members, format)) == (expected, None)


def test_sizes_as_large_members_state_them():
    info = tarfile.TarInfo("a.b")
    info.pax_headers = {"size": "3"}
    pax = info.tobuf(tarfile.PAX_FORMAT)
    gnu = bytearray(tarfile.TarInfo("a.b").tobuf(tarfile.GNU_FORMAT))
    gnu[124:136] = b"\x80" + (3).to_bytes(11)
    gnu[148:155] = b"%06o\0" % tarfile.calc_chksums(gnu)[0]
    for header in pax, gnu:
        data = bytes(header) + b"abc".ljust(1536, b"\0")
        assert until_fault("a.tar", data) == ([{"__key__": "a", "b": b"abc"}], None)


def test_every_cut_of_a_tar_shows_after_the_whole_samples_before_it():
    for at in range(0, 8192 + 512, 170):
        samples, fault = until_fault("a.tar", TAR[:at])
        # The first sample cannot be told to be whole before the next one begins.
        whole = (at + 510) // 2048 if at >= 2560 else 0
        assert samples == SAMPLES[:whole], at
        offset = int(re.search(r"truncated.*at offset (\d+)", fault)[1])
        assert offset % 512 == 0 and abs(at - offset) < 1024


@pytest.mark.parametrize(("member", "whole"), [(0, 0), (4, 2), (5, 2), (7, 3)])
@pytest.mark.parametrize("damage", [b"\xff", bytes(512)], ids=["flipped", "zeroed"])
def test_a_damaged_header_is_never_the_end(member, whole, damage):
    at = member * 1024
    samples, fault = until_fault("a.tar", TAR[:at] + damage + TAR[at + len(damage) :])
    assert samples == SAMPLES[:whole] and f"at offset {at})" in fault


def test_other_faults_of_a_tar():
    samples, fault = until_fault("a.tar", TAR * 2)
    assert samples == SAMPLES and "several tars" in fault
    assert "'a.B' twice" in until_fault("a.tar", tar([("a.b", b""), ("a.B", b"")]))[1]
    assert "not a tar" in until_fault("a.tar", b"<html>" * 100)[1]
    assert "LFS" in until_fault("a.tar", b"version https://git-lfs.github.com/spec/v1\n")[1]
    huge, sparse = tarfile.TarInfo("a.b"), tarfile.TarInfo("a.b")
    huge.size, sparse.pax_headers = 2**40, {"GNU.sparse.major": "1"}
    assert "sparse" in until_fault("a.tar", sparse.tobuf())[1]
    with allocating_under(5 * 2**20):
        assert f"{2**40} bytes" in until_fault("a.tgz", gzip.compress(huge.tobuf()))[1]


@settings(max_examples=100)
@given(mutations(tar([("é.a", b"1"), ("é.b", b"2"), ("f.a", b"3")])[:5632]))
def test_a_mutated_tar_is_read_as_tarfile_reads_it_or_refused(data):
    samples, fault = until_fault("a.tar", data)
    if not fault:
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            expected = [archive.extractfile(each).read() for each in archive]
        assert [value for each in samples for value in list(each.values())[1:]] == expected


@pytest.mark.parametrize(
    "text", [b"a\n\nb\n", b"a\n\nb", b"\xef\xbb\xbfa\r\n\r\nb\r\n", b"a\r\rb\r"]
)
def test_lines_as_editors_save_them(text):
    assert until_fault("a.txt", text) == ([b"a", b"", b"b"], None)
    assert until_fault("a.jsonl", text) == ([b"a", b"b"], None)


def test_long_lines_and_other_text():
    lines = [b"x" * (256 * 1024 - 1), b"y" * 600_000, b"\x0b\x0c\x85"]
    assert until_fault("a.txt", b"\r\n".join(lines)) == (lines, None)
    assert until_fault("a.txt", b"") == ([], None)
    assert "UTF-16" in until_fault("a.txt", "a\nb".encode("utf-16"))[1]
    assert "not a whole gzip" in until_fault("a.txt.gz", b"plain\n")[1]


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_lines_across_the_ends_of_reads(monkeypatch, end):
    monkeypatch.setattr("keelfs.data.formats.lines._RUN_BYTES", 5)
    lines = [b"x" * (number * number % 13) for number in range(60)]
    assert until_fault("a.txt", end.join(lines) + end) == (lines, None)


def test_text_without_newlines_is_not_read_whole(memory_place, monkeypatch):
    monkeypatch.setattr("keelfs.data.formats.lines._MAX_LINE_BYTES", 2**20)
    text = (b"x" * 9999 + b"\r") * 1000 + bytes(10**7)
    keelfs.write_bytes(url := memory_place / "a.txt.gz", gzip.compress(text, 1))
    sizes = []
    with allocating_under(4 * 2**20), pytest.raises(FormatError, match=r"longer.*offset 10000000"):
        sizes.extend(Stream(url, transform=len))
    assert sizes == [9999] * 1000


def test_a_whole_file_is_not_decompressed_past_the_limit(monkeypatch):
    monkeypatch.setattr("keelfs.data.shards._MAX_DECOMPRESSED_SAMPLE", 2**21)
    assert until_fault("a.bin.gz", gzip.compress(bytes(2**21), 1)) == ([bytes(2**21)], None)
    packed = gzip.compress(bytes(2**25), 1)
    with allocating_under(2**23):
        samples, fault = until_fault("a.bin.gz", packed)
    assert not samples and "more than the limit" in fault


def test_a_cut_compressed_text_gives_its_whole_lines():
    lines = [b"%09d" % number for number in range(1000)]
    samples, fault = until_fault("a.txt.gz", gzip.compress(b"\n".join(lines), 0)[: 15 + 5005])
    assert samples == lines[:500] and "at offset 5005 of the decompressed" in fault


def test_a_damaged_record_has_an_offset(memory_place):
    data = keelfs.read_bytes(write_shard(memory_place / "a.tfrecord", LABELS))
    samples, fault = until_fault("a.tfrecord", data.replace(b"s2", b"s9"))
    assert samples == LABELS[:2] and "record 2 does not match (at offset 36)" in fault
