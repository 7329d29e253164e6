"""`http://` behind the client."""

import multiprocessing
import random
import socket
import traceback

import fsspec
import numpy as np
import pytest
import safetensors.numpy

import keelfs
import keelfs.fsspec
from keelfs import tensors

DATA = random.Random(0).randbytes(9_000_000)


@pytest.fixture
def client():
    return keelfs.Client(max_attempts=3)


@pytest.mark.parametrize("style", ["ranges", "capped", "whole", "unsized", "gzip", "always 200"])
@pytest.mark.parametrize("validator", ["ETag", None])
def test_every_kind_of_server_gives_the_right_bytes(web, client, tmp_path, style, validator):
    data = DATA[:1_500_000] if style == "gzip" else DATA
    web.style, web.validator, web.files = style, validator, {"/a": data, "/empty": b""}
    url = web.url + "/a"
    for start, end in [(5, 9), (-7, None), (3, -3), (len(data), None), (len(data) - 1, 10**9)]:
        assert client.read_bytes(url, start, end) == data[start:end]
    assert client.stat(url, fresh=True).size == len(data)
    with client.open(url, "rb") as file:
        file.seek(1_000_000)
        assert file.read(10) == data[1_000_000:1_000_010]
    client.copy(url, tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == data
    assert client.read_bytes(web.url + "/empty") == b""
    assert client.stat(web.url + "/empty", fresh=True).size == 0


def test_a_read_past_the_end_does_not_fetch_the_file(web, client):
    web.style, web.files["/a"] = "streamed", DATA
    assert client.read_bytes(web.url + "/a", len(DATA)) == b""
    assert client.stats()["bytes_read"] == 0


def test_a_server_without_ranges_sends_a_file_once(web, client):
    web.style, web.files["/a"] = "whole", DATA
    with client.open(web.url + "/a", "rb") as file:
        assert b"".join(iter(lambda: file.read(100_000), b"")) == DATA
    assert len(web.seen) == 1


@pytest.mark.parametrize("validator", ["ETag", "Last-Modified"])
def test_cached_content_is_confirmed_and_never_stale(web, client, validator):
    web.validator, web.files["/a"], url = validator, b"old", web.url + "/a"
    assert client.read_bytes(url) == client.read_bytes(url) == b"old"
    assert (len(web.seen), client.stats()["bytes_read"]) == (2, 3)
    web.files["/a"] = b"new"
    assert client.read_bytes(url) == b"new"


def test_without_a_version_nothing_is_cached(web, tmp_path):
    client = keelfs.Client(immutable=True, cache_dir=tmp_path)
    web.validator, web.files["/a"], url = None, b"old", web.url + "/a"
    assert client.read_bytes(url) == b"old"
    web.files["/a"] = b"new"
    assert client.read_bytes(url) == b"new"
    assert client.stat(url).version is None


def test_a_handle_never_mixes_versions(web, client):
    web.files["/a"] = DATA
    with client.open(web.url + "/a", "rb") as file:
        web.files["/a"] = DATA[::-1]
        with pytest.raises(keelfs.FileChangedError):
            file.read()


@pytest.mark.parametrize(
    ("status", "kind"), [(401, PermissionError), (403, PermissionError), (500, OSError)]
)
def test_a_failure_does_not_pass_for_absence(web, client, status, kind):
    client.configure(max_attempts=1)
    assert not client.exists(web.url + "/a")
    web.faults = [status] * 100
    for call in (
        client.exists,
        client.read_bytes,
        client.listdir,
        lambda at: client.glob(at + "*"),
    ):
        with pytest.raises(OSError, match=str(status)) as failure:
            call(web.url + "/a")
        assert type(failure.value) is kind


def test_a_dead_server_is_a_connection_error(client):
    with socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionRefusedError):
            client.exists(f"http://127.0.0.1:{dead_end.getsockname()[1]}/a")
    with pytest.raises(keelfs.InvalidURLError):
        client.exists("http:///a")


def test_a_passing_fault_is_retried_from_where_it_struck(web, client):
    web.files["/a"], web.faults = DATA[:200_000], [503, "cut"]
    assert client.read_bytes(web.url + "/a") == DATA[:200_000]
    assert client.stats()["retries"] == 2
    assert client.stats()["bytes_read"] == 200_000


SIZED = b"Content-Length: 4\r\n\r\ndata"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (b"HTTP/1.1 200OK\r\n" + SIZED, b"data"),
        (b"HTTP/1.1 100 Continue\n\nHTTP/1.1 200 OK\nContent-Length: 4\n\ndata", b"data"),
        (b"HTTP/1.1 200 OK\r\nContent-Encoding: UTF-8\r\n" + SIZED, b"data"),
        (b"HTTP/1.1 200 OK\r\nLast-Modified: 1 Jan 99999 00:00:00 GMT\r\n" + SIZED, b"data"),
        (b"HTTP/1.1 200 OK\r\n" + CHUNKED + b"0\r\nTrailer: 1\r\n\r\n", b""),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n" + CHUNKED + b"2\r\nab\r\n0\r\n\r\n", b"ab"),
    ],
)
def test_an_odd_head_is_understood(web, client, reply, expected):
    web.faults = [reply] * 3
    assert client.read_bytes(web.url + "/a") == expected
    assert client.stats()["retries"] == 0


def test_a_body_that_cannot_be_decoded_is_no_outage(web, monkeypatch):
    monkeypatch.setattr("keelfs.http.retries.backoff", lambda failures: 0)
    web.faults = [b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n" + SIZED] * 20
    with pytest.raises(OSError, match="encoding"):
        keelfs.Client().read_bytes(web.url + "/a")
    assert len(web.seen) == 12


def test_a_query_is_sent_as_written_and_never_shown(web, client):
    target = "/a%2Fb/../c?sig=SECRET%2B%2F%3D&x=1+2&path=/a/"
    web.files[target] = web.files["/with%20space"] = b"content"
    web.redirects["/moved"] = "/with%20space"
    for path in (target, "/with space", "/moved"):
        assert client.read_bytes(web.url + path) == b"content"
        assert client.isfile(web.url + path)
    web.faults = [403]
    with pytest.raises(PermissionError) as failure:
        client.read_bytes(web.url.replace("//", "//user:SECRET@") + target)
    assert "SECRET" not in "".join(traceback.format_exception(failure.value, limit=0))


def test_backend_options_hold_under_their_prefix(web, client):
    web.files = {"/private/a": b"1", "/public/a": b"2"}
    client.configure(web.url + "/private", backend_options={"headers": {"Authorization": "x"}})
    assert client.exists(web.url + "/private/a") and client.exists(web.url + "/public/a")
    assert [headers["Authorization"] for _, headers in web.seen] == ["x", None]


def test_index_pages_are_directories(web, client, tmp_path):
    links = ["a.txt", "./b.bin", "/d/sub/", "../", "%2e%2e/", "?C=N", "gone", "/elsewhere"]
    web.files = {
        "/d/": "".join(f'<a href="{link}">x</a>' for link in links).encode(),
        "/d/sub/": b'<a href="c.txt">c</a>',
        **{f"/d/{name}": b"123" for name in ("a.txt", "b.bin", "sub/c.txt")},
    }
    web.redirects = {"/d": "/d/", "/d/sub": "/d/sub/"}
    assert client.listdir(web.url + "/d") == ["a.txt", "b.bin", "sub"]
    assert client.glob(web.url + "/d/**/*.txt") == [web.url + "/d/a.txt", web.url + "/d/sub/c.txt"]
    assert client.copytree(web.url + "/d", tmp_path).bytes_copied == 9
    with pytest.raises(OSError, match="Read-only"):
        client.write_bytes(web.url + "/d/new", b"")


def test_tensors_and_the_fsspec_face(web, client):
    weights = np.arange(100_000, dtype=np.float32)
    web.files["/m.safetensors?download=1"] = saved = safetensors.numpy.save({"w": weights})
    url = web.url + "/m.safetensors?download=1"
    assert np.array_equal(tensors.load(url, client=client)["w"], weights)
    keelfs.fsspec.register("keel+http")
    fs, path = fsspec.url_to_fs("keel+" + url, headers={"X-Mine": "1"})
    assert (path, fs.cat(path), web.seen[-1][1]["X-Mine"]) == (url, saved, "1")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_read(web, client):
    web.files["/a"] = b"content"

    def read():
        assert client.read_bytes(web.url + "/a") == b"content"

    read()
    child = multiprocessing.get_context("fork").Process(target=read, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
    read()
