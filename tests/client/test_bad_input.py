"""Malformed URLs and arguments: one clear error, and nothing changed."""

import os
import pathlib
import pickle

import pytest

import keelfs
from keelfs import InvalidURLError, urls
from keelfs.errors import redact

CALLS = [
    keelfs.exists,
    keelfs.read_bytes,
    keelfs.listdir,
    keelfs.glob,
    keelfs.makedirs,
    keelfs.rmtree,
    lambda url: list(keelfs.walk(url)),
    lambda url: keelfs.write_bytes(url, b""),
    lambda url: keelfs.open(url, "w"),
    lambda url: keelfs.rename("file", url),
]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "empty"),
        ("://bucket/key", "not a scheme"),
        (" s3://bucket/key", "not a scheme"),
        ("s3:/bucket/key", "two slashes"),
        (pathlib.Path("s3://bucket/key"), "pathlib.Path drops one"),
        ("s3:///key", "bucket's name"),
        ("s3://two words/key", "bucket's name"),
        ("file://relative/path", "absolute path"),
        ("null\0byte", "null character"),
        ("s4://bucket/key", "Unknown scheme 's4'; known: .*file, .*memory, .*s3"),
    ],
)
def test_a_malformed_url_names_its_cause(tmp_path, monkeypatch, url, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    for call in CALLS:
        with pytest.raises(InvalidURLError, match=cause):
            call(url)
    assert os.listdir(tmp_path) == ["file"]


@pytest.mark.parametrize("url", [None, 3, ["a"]])
def test_what_is_no_url_is_a_type_error(url):
    for call in CALLS:
        with pytest.raises(TypeError):
            call(url)


@pytest.mark.parametrize("call", [keelfs.read_many, keelfs.stat_many, keelfs.remove_many])
def test_one_url_is_not_taken_for_its_letters(call):
    with pytest.raises(TypeError, match="put a single one in a list"):
        call("memory://a")


@pytest.mark.parametrize(
    ("mode", "options", "error"),
    [
        ("w+", {}, ValueError),
        ("rw", {}, ValueError),
        ("wb", {"encoding": "utf-8"}, ValueError),
        ("w", {"encoding": "no-such-encoding"}, LookupError),
        ("w", {"newline": "x"}, ValueError),
        ("x", {"if_version": "1"}, ValueError),
        ("w", {"write_args": {"ContentType": "a/b"}}, OSError),
    ],
)
def test_bad_arguments_to_open_leave_the_file(tmp_path, mode, options, error):
    (tmp_path / "file").write_text("old")
    with pytest.raises(error):
        keelfs.open(tmp_path / "file", mode, **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_bad_data_among_many_writes_nothing(tmp_path):
    with pytest.raises(TypeError):
        keelfs.write_many({tmp_path / "a": b"fine", tmp_path / "b": "text"})
    with pytest.raises(InvalidURLError):
        keelfs.write_many({tmp_path / "a": b"fine", "s4://b": b""})
    with pytest.raises(BufferError):
        keelfs.write_bytes(tmp_path / "a", memoryview(b"strided")[::2])
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("ftp://me:SECRET@host/a@b", "ftp://me:***@host/a@b"),
        ("s3://key:SEC/RET@bucket/a", "s3://key:***@bucket/a"),
        ("ftp://me:SEC@RET@host/a", "ftp://me:***@host/a"),
        ("https://host/a?X-Amz-Signature=SECRET&b=1", "https://host/a?***"),
        ("s3://bucket/a?b=1@c:d", "s3://bucket/a?b=1@c:d"),
        ("abfs://container@account/a", "abfs://container@account/a"),
    ],
)
def test_secrets_in_a_url_are_hidden(url, shown):
    assert redact(url) == shown


def test_an_error_hides_a_password_and_survives_pickling():
    with pytest.raises(InvalidURLError) as caught:
        keelfs.stat("s4://me:SECRET@host/a")
    twin = pickle.loads(pickle.dumps(caught.value))
    assert (type(twin), str(twin)) == (InvalidURLError, str(caught.value))
    assert "SECRET" not in str(twin) + repr(twin)


@pytest.mark.parametrize(
    ("url", "scheme", "parent", "name"),
    [
        ("S3://bucket/a/b", "s3", "S3://bucket/a", "b"),
        ("s3://bucket/a/", "s3", "s3://bucket", "a"),
        ("s3://bucket/a//b", "s3", "s3://bucket/a//", "b"),
        ("s3://bucket", "s3", "s3://", "bucket"),
        ("memory://", "memory", "memory://", ""),
        ("file:///a", "file", "file:///", "a"),
        ("/", "file", "/", ""),
        ("12:30", "file", ".", "12:30"),
        ("./s3://a", "file", "./s3://", "a"),
    ],
)
def test_the_parts_of_a_url(url, scheme, parent, name):
    assert (urls.scheme_of(url), urls.parent(url), urls.basename(url)) == (scheme, parent, name)
