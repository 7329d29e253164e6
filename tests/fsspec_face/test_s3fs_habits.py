"""Calls that programs written for s3fs make."""

import pytest

import keelfs


def test_mkdir_takes_a_mode(face):
    face.fs.mkdir(face / "a/b", create_parents=True, mode=0o777)
    face.fs.mkdir(face / "a/c", create_parents=False, mode=0o700)
    if face.place.kind == "posix":
        assert keelfs.Path(face / "a/c").stat().st_mode & 0o777 == 0o700
    face.fs.touch(face / "a/c/file")
    assert face.files() == ["a/c/file"]


def test_mkdir_without_parents_needs_the_bucket(s3):
    with pytest.raises(FileNotFoundError):
        s3.fs.mkdir("no-such-bucket/a", create_parents=False)


def test_find_leaves_the_bucket_out(s3):
    s3.fill("d/a")
    for detail in (False, True):
        assert list(s3.fs.find(s3.root, withdirs=True, detail=detail)) == [s3 / "d", s3 / "d/a"]


def test_get_takes_an_empty_key_for_a_directorys_marker(s3, tmp_path):
    s3.fs.pipe({s3 / "d/k": b"", s3 / "d/k/deep/a": b"1", s3 / "d/empty": b""})
    s3.fs.get(s3 / "d/", tmp_path / "out", recursive=True)
    assert keelfs.read_many([tmp_path / "out/k/deep/a", tmp_path / "out/empty"]) == [b"1", b""]


def test_the_endpoint_and_anon_are_attributes(s3):
    assert (s3.fs.endpoint_url, s3.fs.anon) == (s3.options["endpoint_url"], False)
    assert type(s3.fs)(anon=True).anon is True
