"""Calls that programs written for s3fs make."""

import asyncio
import pickle
import urllib.request

import fsspec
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


def test_options_go_by_position_too(s3):
    fs = pickle.loads(pickle.dumps(type(s3.fs)(False, "http://127.0.0.1:1", "k", "s")))
    assert (fs.endpoint_url, fs.key, fs.secret) == ("http://127.0.0.1:1", "k", "s")


def test_after_makedirs_an_empty_directory_is_found_though_nothing_is_written(s3):
    fs = s3.fs
    fs.makedirs(s3 / "d/e", exist_ok=True)
    assert fs.isdir(s3 / "d/e") and fs.exists(s3 / "d/e/") and fs.ls(s3 / "d/e") == []
    assert s3.place.client.listdir(s3.place.url) == []
    assert not fs.client.exists(s3.place / "d/e")


@pytest.mark.parametrize("end", ["rm", "rm above", "rmdir", "a file that comes and goes"])
def test_how_such_a_directory_ends(s3, end):
    fs = s3.fs
    fs.makedirs(s3 / "d/e")
    if end == "rmdir":
        fs.rmdir(s3 / "d/e")
    elif end.startswith("rm"):
        fs.rm(s3 / ("d/e" if end == "rm" else "d"), recursive=True)
    else:
        fs.touch(s3 / "d/e/f")
        s3.place.client.remove(s3.place / "d/e/f")
    assert not fs.exists(s3 / "d/e")


def test_fsspec_open_makes_no_directory_and_no_bucket(s3):
    fsspec.open(s3.url("d/a"), "wb", **s3.options)
    assert not s3.fs.exists(s3 / "d")
    with pytest.raises(keelfs.NoSuchBucketError):
        fsspec.open(f"keel+s3://{s3.root}-new/a", "wb", **s3.options)
    for _ in range(2):
        s3.fs.makedirs(f"{s3.root}-new", exist_ok=True)
    assert s3.fs.ls(f"{s3.root}-new") == []


def test_the_session_of_an_asynchronous_program(s3):
    async def main():
        fs = type(s3.fs)(asynchronous=True, **s3.options)
        session = await fs.set_session()
        await fs._pipe_file(s3 / "a", b"1")
        assert (await session.head_object(Bucket=s3.root, Key="a"))["ContentLength"] == 1
        await session.close()
        assert await fs._cat_file(s3 / "a") == b"1"

    asyncio.run(main())


def test_setxattr_keeps_the_content_type_and_chmod_reaches_a_tree(s3):
    fs = s3.fs
    fs.pipe(s3 / "d/a b+é", b"1", ContentType="a/b", Metadata={"old": "1"})
    with fs.open(s3 / "d/a b+é") as file:
        file.setxattr(new="2")
    assert fs.metadata(s3 / "d/a b+é") == {"old": "1", "new": "2"}
    assert fs.info(s3 / "d/a b+é")["ContentType"] == "a/b"
    fs.chmod(s3 / "d", "public-read", recursive=True)
    grants = fs.call_s3("get_object_acl", Bucket=s3.root, Key="d/a b+é")["Grants"]
    assert "READ" in [grant["Permission"] for grant in grants]


def test_a_merge_that_fails_leaves_the_old_object_and_no_upload(s3):
    s3.fill("a")
    with pytest.raises(FileNotFoundError):
        s3.fs.merge(s3 / "a", [s3 / "a", s3 / "missing"])
    assert (s3.read("a"), s3.fs.list_multipart_uploads(s3.root)) == (b"a", [])


def test_a_url_takes_boto3s_arguments(s3):
    s3.fill("a")
    url = s3.fs.url(s3 / "a", 60, ResponseContentType="text/x")
    with urllib.request.urlopen(url) as reply:
        assert (reply.read(), reply.headers["Content-Type"]) == (b"a", "text/x")


@pytest.mark.heavy
def test_a_checksum_algorithm_reaches_the_server(minio):
    fs = type(minio.fs)(s3_additional_kwargs={"ChecksumAlgorithm": "SHA256"}, **minio.options)
    fs.pipe(minio / "a", b"abc")
    head = fs.call_s3("head_object", Bucket=minio.root, Key="a", ChecksumMode="ENABLED")
    assert head["ChecksumSHA256"] == "ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0="


def test_a_reader_with_a_size_ends_there_also_when_pickled(face):
    face.fill("abcdef")
    with face.fs.open(face / "abcdef", size=4) as file:
        assert file.read(1) == b"a"
        with pickle.loads(pickle.dumps(file)) as copy:
            assert file.read() == copy.read() == b"bcd"
    with face.fs.open(face / "abcdef", "r", size=4) as file:
        assert list(file) == ["abcd"]
    with face.fs.open(face / "abcdef", size=100) as file:
        assert (file.size, file.read()) == (6, b"abcdef")


def test_rm_returns_the_paths(s3):
    s3.fill("a", "b.txt", "c.txt", "d/e/f", "d/g", "k", "k/below")
    assert s3.fs.rm(s3 / "a") == [s3 / "a"]
    assert s3.fs.rm(s3 / "*.txt") == [s3 / "b.txt", s3 / "c.txt"]
    removed = s3.fs.rm([s3 / "d", s3 / "k"], recursive=True)
    assert removed == [s3 / name for name in ("d", "d/e", "d/e/f", "d/g", "k", "k/below")]
    assert s3.fs.rm([]) == s3.files() == []


def test_one_reader_may_pay(moto_wire):
    payers = []
    url = moto_wire.put("a", b"1")
    moto_wire.relay.always(
        lambda call: payers.append(call.headers.get("x-amz-request-payer")) or call.forward()
    )
    fs = fsspec.filesystem("keel+s3", **moto_wire.relay.server.settings)
    for pays in (True, None):
        with fs.open(url, requester_pays=pays) as file:
            assert file.read() == b"1"
    assert payers == ["requester", None]


@pytest.mark.parametrize("path", ["", "/", "/*", "s3://**", "*/a"])
@pytest.mark.parametrize("maxdepth", [None, 3])
def test_an_empty_variable_does_not_empty_every_bucket(s3, path, maxdepth):
    s3.fill("a")
    with pytest.raises(ValueError, match="name a bucket"):
        s3.fs.rm(path, recursive=True, maxdepth=maxdepth)
    with pytest.raises(ValueError, match="name a bucket"):
        s3.fs.mv(path, s3 / "moved/", recursive=True, maxdepth=maxdepth)
    assert s3.files() == ["a"]


def test_a_directive_is_for_a_copy_on_the_server(s3, tmp_path):
    s3.fs.pipe(s3 / "d/a", b"1", Metadata={"old": "1"})
    s3.fs.copy(s3 / "d", s3 / "e", recursive=True, MetadataDirective="REPLACE", ContentType="a/b")
    assert (s3.fs.metadata(s3 / "e/a"), s3.fs.info(s3 / "e/a")["ContentType"]) == ({}, "a/b")
    (tmp_path / "file").touch()
    with pytest.raises(keelfs.SettingError, match="within S3"):
        s3.fs.put(tmp_path / "file", s3 / "d/a", preserve_etag=True)
    assert s3.read("d/a") == b"1"
