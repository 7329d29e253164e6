"""A name as people type it means what it means elsewhere, or is refused with the cause."""

import os
import pathlib

import pytest

import keelfs
from keelfs import InvalidURLError, Path, gfile

MISTAKES = {
    "s3:/b/k": "needs two slashes",
    "file:/tmp/k": "needs two slashes",
    "s3:b/k": "must be followed by ://",
    "s3:b": "must be followed by ://",
    "gs:b/k": "must be followed by ://",
    "s3//b/k": "must be followed by ://",
    "s3:\\\\b\\k": "must be followed by ://",
    " s3://b/k": "remove the ' '",
    '"s3://b/k"': "remove the '\"'",
    "\ufeffs3://b/k": r"remove the '\\ufeff'",
    "s4://b/k": "Unknown scheme 's4'",
    "out/s3://b/k": "joined to a local path",
    "out/keel+s3:/b/k": "joined to a local path",
    " /data/k": "a blank or a quote",
    "'/data/k'": "a blank or a quote",
    '"~/k"': "a blank or a quote",
    "$HOME/k": "not expanded",
    "${DATA}/k": "not expanded",
    "~alice/k": "Only ~/ is expanded",
    "arn:aws:s3:::b/k": "an ARN",
    "me@host:/data/k": "scp",
    "C:\\data\\k": "Windows",
    "file://data/k": "absolute path",
    "file://~/k": "absolute path",
    "s3:///b/k": "bucket",
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("name", "cause"), MISTAKES.items())
def test_a_mistake_is_named_and_makes_no_folder(name, cause):
    for call in (
        lambda: keelfs.write_bytes(name, b"1"),
        lambda: keelfs.stat(name),
        lambda: gfile.makedirs(name),
        lambda: Path(name).write_bytes(b"1"),
    ):
        with pytest.raises(InvalidURLError, match=cause):
            call()
    assert os.listdir() == []


def test_a_url_that_went_through_abspath_is_refused():
    for name in (os.path.abspath("s3://b/k"), pathlib.Path("s3://b/k").absolute()):
        with pytest.raises(InvalidURLError, match="joined to a local path"):
            keelfs.write_bytes(name, b"1")


@pytest.mark.parametrize(
    "url",
    [
        "https://s3.console.aws.amazon.com/s3/buckets/b?prefix=k/",
        "https://us-east-1.console.aws.amazon.com/s3/object/b?prefix=k",
        "https://console.cloud.google.com/storage/browser/b/k",
    ],
)
def test_a_page_of_a_console_is_not_taken_for_the_file(url):
    with pytest.raises(InvalidURLError, match="web console"):
        keelfs.urls.to_url(url)


@pytest.mark.parametrize("name", ["s3:b/k", "$HOME/k", "~alice/k", "'/k", "me@host:k"])
def test_an_odd_name_can_be_made_and_is_then_taken_as_it_is(name):
    keelfs.write_bytes("./" + name, b"1")
    assert keelfs.read_bytes(name) == pathlib.Path(name).read_bytes() == b"1"


@pytest.mark.parametrize("name", ["run:1/k", "12:30/k", "s3/k", "~$a.docx", "a$HOME/k", "me@2x/k"])
def test_an_ordinary_name_is_left_alone(name):
    keelfs.write_bytes(name, b"1")
    assert pathlib.Path(name).read_bytes() == b"1"


@pytest.mark.parametrize("name", ["my run/a b", "é/日本", "50%/a%20b", "k=v/#1?", "\udcff/x"])
def test_a_uri_names_the_file_that_it_was_made_from(tmp_path, name):
    path = tmp_path / name
    keelfs.write_bytes(path.as_uri(), b"1")
    assert path.read_bytes() == b"1" and os.listdir() == [name.partition("/")[0]]
    assert keelfs.stat(path.as_uri()).size == 1 and Path(path.as_uri()) == Path(path)
    assert gfile.GFile(path.as_uri().replace("file://", "file://localhost")).read() == "1"
    assert keelfs.glob(path.parent.as_uri() + "/*") == [str(path)]


def test_a_name_with_a_percent_sign_stays_what_it_is(tmp_path):
    for name in ("a%20b", "a b"):
        (tmp_path / name).write_text(name)
    for name in ("t=12%3A30", "100%", "a%2Fb", "%2E%2E"):
        keelfs.write_bytes(f"file://{tmp_path}/{name}", name.encode())
    found = {info.name: keelfs.read_bytes(info.url) for info in keelfs.find(f"file://{tmp_path}")}
    assert found == {name: name.encode() for name in os.listdir()} and len(found) == 6


def test_a_tree_keeps_its_names_below_a_uri(tmp_path, memory_place):
    keelfs.write_bytes(memory_place / "a%20b/s3:/c%20d", b"1")
    keelfs.sync(memory_place.url, (tmp_path / "out").as_uri())
    keelfs.copytree(memory_place.url, (tmp_path / "my out").as_uri())
    for folder in ("out", "my out"):
        assert (tmp_path / folder / "a%20b/s3:/c%20d").read_bytes() == b"1"
