"""Options, pickling, processes, and taking over a scheme."""

import os
import pickle
import subprocess
import sys
import textwrap

import boto3
import botocore
import fsspec
import pytest

import keelfs
from keelfs.fsspec import KeelS3FileSystem, S3FileSystem


def run(script, server=None):
    environ = os.environ | (server.environ if server else {})
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(script)]
    done = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({"anon": True}, {"anonymous": True}),
        (
            {"key": "k", "secret": "s", "token": "t"},
            {"access_key": "k", "secret_key": "s", "session_token": "t"},
        ),
        ({"username": "k", "password": "s"}, {"access_key": "k", "secret_key": "s"}),
        ({"profile": "p", "requester_pays": True}, {"profile": "p", "requester_pays": True}),
        (
            {"client_kwargs": {"region_name": "eu-west-1", "verify": "/ca.pem"}},
            {"region": "eu-west-1", "ca_bundle": "/ca.pem"},
        ),
        ({"client_kwargs": [("region_name", "eu-west-1")]}, {"region": "eu-west-1"}),
        (
            {"use_ssl": False, "client_kwargs": {"endpoint_url": "http://h:1", "verify": False}},
            {"endpoint_url": "http://h:1", "verify": False},
        ),
        (
            {"config_kwargs": {"read_timeout": 9, "retries": {"max_attempts": 0, "mode": "x"}}},
            {"timeout": 9, "max_attempts": 1},
        ),
        (
            {"config_kwargs": {"s3": {"addressing_style": "path"}, "max_pool_connections": 7}},
            {"addressing_style": "path", "concurrency": 7},
        ),
        ({"config_kwargs": {"proxies": {"https": "http://p:1"}}}, {"proxy": "http://p:1"}),
        ({"config_kwargs": {"signature_version": botocore.UNSIGNED}}, {"anonymous": True}),
        (
            {"s3_additional_kwargs": {"acl": "private", "RequestPayer": "requester"}},
            {"write_args": {"ACL": "private"}, "requester_pays": True},
        ),
        ({"use_listings_cache": False}, {"stat_ttl": 0}),
        ({"cache_bytes": "1MiB"}, {"cache_bytes": 1 << 20}),
    ],
)
def test_s3fs_options_become_settings(options, settings):
    assert KeelS3FileSystem(**options).client.settings() == keelfs.Client(**settings).settings()


def test_options_that_change_nothing_leave_the_default_client():
    fs = S3FileSystem(
        anon=False,
        key=None,
        version_aware=False,
        requester_pays=False,
        default_block_size=2**20,
        default_cache_type="none",
        default_fill_cache=False,
        config_kwargs={"signature_version": "s3v4"},
    )
    assert fs.client is keelfs.client.default_client()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"annon": True}, "annon"),
        ({"client_kwargs": {"api_version": "1"}}, "client_kwargs.api_version"),
        ({"config_kwargs": {"signature_version": "s3"}}, "config_kwargs.signature_version"),
        ({"config_kwargs": {"s3": {"use_accelerate_endpoint": True}}}, "use_accelerate"),
        ({"key": "SECRET", "username": "SECRET2"}, "access_key"),
    ],
)
def test_other_options_are_refused_by_name(options, named):
    with pytest.raises(ValueError, match=named) as refusal:
        KeelS3FileSystem(**options)
    assert "SECRET" not in str(refusal.value)


def test_use_ssl_false_needs_an_endpoint(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    with pytest.raises(ValueError, match="use_ssl"):
        KeelS3FileSystem(use_ssl=False, skip_instance_cache=True)


def test_options_of_a_call_are_honoured_or_refused(s3, memory, tmp_path):
    fs = s3.fs
    with fs.open(s3 / "a", "wb", block_size=2**23, ContentType="a/b", Metadata={"k": "v"}) as file:
        file.write(b"1")
    fs.pipe(s3 / "b", b"", StorageClass="STANDARD_IA")
    (tmp_path / "page.html").write_text("<p>")
    fs.put(tmp_path / "page.html", s3 / "c")
    fs.copy(s3 / "a", s3 / "d")
    assert [fs.info(s3 / name)["ContentType"] for name in "acd"] == ["a/b", "text/html", "a/b"]
    assert fs.ls(s3.root, detail=True)[1].get("StorageClass") == "STANDARD_IA"
    assert (fs.metadata(s3 / "a"), fs.getxattr(s3 / "d", "k")) == ({"k": "v"}, "v")
    for call in (memory.fs.open, memory.fs.info, memory.fs.cat_file):
        with pytest.raises((OSError, ValueError), match="version"):
            call(memory / "a", version_id="1")
    with pytest.raises(ValueError, match="ContentType"):
        memory.fs.pipe(memory / "a", b"", ContentType="a/b")


def test_each_session_gets_its_own_instance():
    one, other = (boto3.Session(key, "secret") for key in ("one", "other"))
    for session in (one, other):
        assert KeelS3FileSystem(session=session).client.settings().session is session
    with pytest.raises(pickle.PicklingError, match="session"):
        pickle.dumps(KeelS3FileSystem(session=one))


def test_no_secret_in_a_repr(s3):
    s3.fill("a")
    with s3.fs.open(s3 / "a") as reader, s3.fs.open(s3 / "b", "wb") as writer:
        shown = repr([s3.fs, s3.fs.client, reader, writer, s3.fs.info(s3 / "a")])
    assert s3.options["secret_key"] not in shown


def test_pickling_and_json_give_the_same_instance(face):
    assert pickle.loads(pickle.dumps(face.fs)) is face.fs
    assert fsspec.AbstractFileSystem.from_json(face.fs.to_json()) is face.fs


def test_buckets(moto_server):
    fs = KeelS3FileSystem(**moto_server.settings)
    with pytest.raises(keelfs.NoSuchBucketError):
        fsspec.open("keel+s3://made-here/a", "wb", **moto_server.settings).open()
    fs.mkdir("made-here")
    with pytest.raises(FileExistsError):
        fs.mkdir("made-here")
    fs.touch("made-here/a")
    assert "made-here" in fs.ls("")
    with pytest.raises(FileExistsError):
        fs.rmdir("made-here")
    fs.rm("made-here", recursive=True)
    assert fs.ls("made-here") == []
    fs.rmdir("made-here")
    assert not fs.exists("made-here")


def test_register_without_s3fs_and_across_processes(moto_server):
    run(
        f"""
        import asyncio, os, pickle, sys
        sys.modules["s3fs"] = None
        import fsspec
        assert not any(name.startswith("keelfs") for name in sys.modules)
        assert fsspec.get_filesystem_class("keel+s3").__module__.startswith("keelfs")
        for untouched in ("file", "memory"):
            assert fsspec.get_filesystem_class(untouched).__module__.startswith("fsspec")

        import keelfs.fsspec
        keelfs.fsspec.register("s3", "file", "memory")
        keelfs.configure(stat_ttl=1.5)
        url = "s3://{moto_server.new_bucket()}/a"
        with fsspec.open(url, "w") as file:
            file.write("text")
        fs = fsspec.filesystem("s3")
        assert fs.unstrip_protocol(fs.ls(url)[0]) == url
        fsspec.filesystem("memory").pipe("/a", b"1")
        assert keelfs.read_bytes("memory://a") == b"1"
        assert isinstance(fsspec.url_to_fs("/tmp")[0], keelfs.fsspec.KeelFileSystem)

        def read():
            assert fs.cat(url) == asyncio.run(fs._cat_file(url)) == b"text"
            assert fsspec.asyn.sync(fs.loop, fs._cat_file, url) == b"text"

        read()
        if not (child := os.fork()):
            try:
                read()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        read()

        pickled = pickle.dumps([fs, fsspec.filesystem("file")])
        keelfs.configure(stat_ttl=5)
        for restored in pickle.loads(pickled):
            assert restored.client.settings().stat_ttl == 1.5
        """,
        moto_server,
    )


def test_register_takes_a_plugins_scheme_and_one_of_fsspecs(tmp_path):
    run(
        f"""
        import pickle, fsspec, keelfs, keelfs.fsspec, pytest
        from fsspec.implementations.local import LocalFileSystem
        from keelfs.filesystems.memory import MemoryFileSystem

        keelfs.register("toy", MemoryFileSystem)
        class Other(LocalFileSystem):
            protocol = "other"
            _strip_protocol = classmethod(lambda cls, path: path.removeprefix("other://"))
        fsspec.register_implementation("other", Other)
        for _ in range(2):
            keelfs.fsspec.register("toy", "other", "keel+toy")
        with pytest.raises(OSError, match="Unknown scheme"):
            keelfs.fsspec.register("nothing")

        for root in ("toy://d", "keel+toy://e", "other://{tmp_path}"):
            with fsspec.open(root + "/a", "w") as file:
                file.write("text")
            fs, path = fsspec.url_to_fs(root)
            assert isinstance(fs, keelfs.fsspec.KeelFileSystem)
            assert pickle.loads(pickle.dumps(fs)).cat(path + "/*") == {{path + "/a": b"text"}}
            assert fsspec.AbstractFileSystem.from_json(fs.to_json()) is fs
        assert keelfs.read_bytes("toy://d/a") == b"text"
        with pytest.raises(OSError, match="Unknown scheme"):
            keelfs.stat("keel+toy://d/a")
        """
    )
    assert (tmp_path / "a").read_text() == "text"
