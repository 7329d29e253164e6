"""`keelfs.local`: current, fetched once, and safe from edits and eviction."""

import contextlib
import errno
import hashlib
import json
import os
import pathlib
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import keelfs
from keelfs.cache.disk import copies

MODEL = {"config.json": b"{}", "model.safetensors": b"w" * 100_000, "sub/é a.txt": b"a"}


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def client(cache, moto_place):
    return keelfs.Client(**moto_place.settings, cache_dir=cache)


@pytest.fixture
def url(moto_place):
    put(moto_place, "model", MODEL)
    return moto_place / "model"


def put(place, folder, files):
    place.client.write_many({place / f"{folder}/{name}": data for name, data in files.items()})


def contents(path):
    return {str(p.relative_to(path)): p.read_bytes() for p in path.rglob("*") if p.is_file()}


@contextlib.contextmanager
def fetching(client):
    """The names of the remote files that are copied."""
    names, copy_many = [], client.copy_many

    def spy(pairs, **options):
        names.extend(src.name for src, _ in pairs if isinstance(src, keelfs.FileInfo))
        copy_many(pairs, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client, "copy_many", spy)
        yield names


def end_process():
    """Give up this process's copies, as its exit would."""
    while copies._leases:
        os.close(copies._leases.popitem()[1][0])


def test_a_folder_and_a_file_on_any_backend(place, cache):
    put(place, "model", MODEL)
    place.client.makedirs(place / "model/empty")
    client, reports = keelfs.Client(**place.settings, cache_dir=cache), []
    path = client.local(place / "model", progress=lambda *report: reports.append(report))
    assert isinstance(path, pathlib.Path) and path.name == "model"
    assert contents(path) == MODEL and (path / "empty").is_dir()
    assert client.local(place / "model/") == path
    assert place.kind == "posix" or reports[-1] == (100_003, 100_003)
    file = client.local(place / "model/config.json")
    assert (file.name, file.read_bytes()) == ("config.json", b"{}")
    with pytest.raises(FileNotFoundError):
        client.local(place / "mode")


def test_a_local_url_is_returned_as_it_is(tmp_path):
    assert keelfs.local(tmp_path) == keelfs.local(f"file://{tmp_path}") == tmp_path


def test_a_file_over_http(client, url):
    path = client.local(client.sign(f"{url}/config.json"))
    assert (path.name, path.read_bytes()) == ("config.json", b"{}")


def test_copies_are_in_the_users_cache_by_default(moto_place, url):
    assert moto_place.client.local(url).is_relative_to(f"{os.environ['XDG_CACHE_HOME']}/keelfs")


def test_a_second_call_is_one_listing(client, url):
    path, before = client.local(url), client.stats()["requests"]
    assert (client.local(url), client.stats()["requests"] - before) == (path, 1)


def test_only_what_changed_is_fetched_and_the_old_copy_stays(moto_place, client, url):
    old = client.local(url)
    changes = {"config.json": b"[]", "new": b""}
    put(moto_place, "model", changes)
    moto_place.client.remove(f"{url}/sub/é a.txt")
    with fetching(client) as names:
        new = client.local(url)
    assert sorted(names) == sorted(changes)
    assert contents(new) == changes | {"model.safetensors": MODEL["model.safetensors"]}
    (new / "model.safetensors").write_bytes(b"edited")
    assert contents(old) == MODEL and not (new / "sub").exists()


def test_include_and_exclude(client, url):
    assert list(contents(client.local(url, include="*.json"))) == ["config.json"]
    with fetching(client) as names:
        path = client.local(url, exclude=["sub"])
    assert (names, len(contents(path))) == (["model.safetensors"], 2)
    assert contents(client.local(url)) == MODEL
    with pytest.raises(FileNotFoundError, match="select none"):
        client.local(url, include="*.bin")


def rewrite_keeping_time(path):
    before = (path / "config.json").stat()
    (path / "config.json").write_bytes(b"[]")
    os.utime(path / "config.json", ns=(before.st_atime_ns, before.st_mtime_ns))


def link_directory(path):
    (path / "sub").rename(path.parent / "moved")
    (path / "sub").symlink_to(path.parent / "moved")


@pytest.mark.parametrize(
    "edit",
    [
        rewrite_keeping_time,
        link_directory,
        shutil.rmtree,
        lambda path: shutil.rmtree(path.parents[4]),
        lambda path: (path / "config.json").unlink(),
        lambda path: (path / "adapter_config.json").touch(),
        lambda path: (path / "checkpoint-5").mkdir(),
        lambda path: (path.parents[1] / "record").write_text("[1, 2"),
    ],
)
def test_an_edited_copy_is_not_handed_out(client, url, edit):
    edit(old := client.local(url))
    new = client.local(url)
    assert new != old and contents(new) == MODEL and len(list(new.rglob("*"))) == 4


@pytest.mark.parametrize("key", ["../x", "a/../../../../x", "a//b", "./a"])
def test_no_name_leads_outside_the_copy(client, url, cache, monkeypatch, key):
    info = client.stat(f"{url}/config.json")
    listing = [info._replace(url=f"{url}/{key}")]
    monkeypatch.setattr(client.backend(url), "tree", lambda *_, **__: listing)
    with pytest.raises(OSError, match="cannot be stored"):
        client.local(url)
    assert not [path for path in cache.parent.rglob("*") if path.name in "xab"]


def test_what_an_upload_keeps_beside_the_files_is_left_out(moto_place, client, url):
    names = ".keelfs-0123456789abcdef.staged/w", "sub/.keelfs-probe-0123456789abcdef"
    put(moto_place, "model", dict.fromkeys(names, b""))
    assert contents(client.local(url)) == MODEL


def test_a_file_that_has_a_directorys_name(moto_place, client, url):
    put(moto_place, "model", {"sub": b""})
    assert contents(client.local(url)) == MODEL
    put(moto_place, "model", {"sub": b"data"})
    with pytest.raises(OSError, match="share this name"):
        client.local(url)


def test_a_save_during_the_download_gives_no_mix(moto_place, client, url, monkeypatch):
    copy_many, saves = client.copy_many, [dict.fromkeys(MODEL, b"new")]

    def interrupted(pairs, **options):
        copy_many(pairs[:1], **options)
        if pairs and saves:
            put(moto_place, "model", saves.pop())
        copy_many(pairs[1:], **options)

    monkeypatch.setattr(client, "copy_many", interrupted)
    assert contents(client.local(url)) == dict.fromkeys(MODEL, b"new")
    put(moto_place, "model", MODEL)
    assert contents(client.local(url)) == MODEL


def test_a_failed_download_is_carried_on(client, url, monkeypatch):
    copy_many = client.copy_many

    def failing(pairs, **options):
        copy_many(pairs[:2], **options)
        if pairs:
            raise OSError(errno.EIO, "injected fault")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="injected"):
        patch.setattr(client, "copy_many", failing)
        client.local(url)
    with fetching(client) as names:
        path = client.local(url)
    assert (names, contents(path), len(os.listdir(path.parents[2]))) == (["é a.txt"], MODEL, 1)


def test_threads_fetch_each_file_once(client, url):
    with fetching(client) as names, ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(client.local, [url] * 8))) == 1
    assert len(names) == len(MODEL)


def test_eight_processes_download_each_byte_once_and_hold_the_copy(moto_place, client, url, cache):
    code = f"""
import os, sys, keelfs
keelfs.exists({url!r})
for _ in range(3):
    os.fork()
before = keelfs.stats()["bytes_read"]
path = keelfs.local({url!r})
os.write(1, f"{{keelfs.stats()['bytes_read'] - before}} {{path}}\\n".encode())
sys.stdin.read()
os._exit(0)
"""
    environ = os.environ | moto_place.server.environ | {"KEELFS_CACHE_DIR": str(cache)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], env=environ, **pipes) as ranks:
        counts, paths = zip(*(ranks.stdout.readline().split() for _ in range(8)), strict=True)
        assert sum(map(int, counts)) == 100_003 and len(set(paths)) == 1
        client.disk_cache().clear()
        assert contents(pathlib.Path(paths[0])) == MODEL
        ranks.communicate()
    client.disk_cache().clear()
    assert not os.path.exists(paths[0]) and client.disk_cache().usage().bytes == 0


def test_copies_and_blocks_share_the_limit_and_the_oldest_go(moto_place, cache):
    client = keelfs.Client(**moto_place.settings, cache_dir=cache, cache_dir_bytes=400_000)
    for name in "abcdef":
        put(moto_place, name, {"w": name.encode() * 100_000})
    paths = [client.local(moto_place / name) for name in "abca"]
    assert 300_000 < client.disk_cache().usage().bytes <= 400_000
    end_process()
    held = client.local(moto_place / "d")
    assert (paths[0].exists(), paths[1].exists()) == (True, False)
    for name in "abcef":
        client.read_bytes(moto_place / f"{name}/w")
    assert not any(path.exists() for path in paths) and contents(held) == {"w": b"d" * 100_000}
    assert sum(path.stat().st_size for path in cache.rglob("*") if path.is_file()) <= 400_000


def test_without_room_for_two_an_unused_copy_becomes_the_new_one(moto_place, url, cache):
    client = keelfs.Client(**moto_place.settings, cache_dir=cache, cache_dir_bytes=150_000)
    first = client.local(url)
    put(moto_place, "model", {"config.json": b"1"})
    client.local(url)
    assert contents(first) == MODEL  # in use, so the limit gives way
    end_process()
    put(moto_place, "model", {"config.json": b"2"})
    with fetching(client) as names:
        assert contents(client.local(url)) == MODEL | {"config.json": b"2"}
    assert names == ["config.json"] and client.disk_cache().usage().bytes <= 150_000


def test_a_copy_past_the_limit_that_the_user_set_is_refused(moto_place, url, cache):
    with pytest.raises(keelfs.SettingError, match="cache_dir_bytes"):
        keelfs.Client(**moto_place.settings, cache_dir=cache, cache_dir_bytes=50_000).local(url)


def test_any_number_of_copies_take_one_descriptor(memory_place, cache):
    put(memory_place, "files", {str(number): b"" for number in range(30)})
    client = keelfs.Client(cache_dir=cache)
    client.local(memory_place / "files")
    before = len(os.listdir("/dev/fd"))
    for number in range(30):
        client.local(memory_place / f"files/{number}")
    assert len(os.listdir("/dev/fd")) <= before


def test_the_stored_sample_of_format_1_is_used(moto_place, client, cache):
    put(moto_place, "model", {"config.json": b"{}\n"})
    address = f"{moto_place.settings['endpoint_url']}\n{moto_place / 'model'}"
    source = hashlib.sha256(address.encode()).hexdigest()[:40]
    home = cache / f"keelfs-v1-{os.geteuid()}" / "copies-v1" / source
    shutil.copytree(pathlib.Path(__file__).with_name("format-1"), home)
    copy = home / "0123456789abcdef-8192"
    # The one part of a record that no other disk can have.
    found = (copy / "files/model/config.json").stat()
    stamp = f"{found.st_ino}-3-{found.st_mtime_ns}-{found.st_ctime_ns}"
    (copy / "record").write_text((copy / "record").read_text().replace("STAMP", stamp))
    assert client.local(moto_place / "model") == copy / "files/model"


def test_the_command_prints_the_path(moto_place, url, cache):
    command = [sys.executable, "-m", "keelfs", "local", url, "--exclude=sub", "--cache-dir", cache]
    output = subprocess.check_output(command, env=os.environ | moto_place.server.environ, text=True)
    path = pathlib.Path(output.removesuffix("\n"))
    assert path.is_relative_to(cache) and len(contents(path)) == 2


def test_the_cache_command_sees_copies_in_the_default_place(moto_place, url, tmp_path):
    def run(*words):
        environ = os.environ | moto_place.server.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-m", "keelfs", *words], env=environ)

    path = run("local", url).strip()
    assert json.loads(run("cache", "show", "--json"))["bytes"] > 100_000
    run("cache", "clear")
    assert not os.path.exists(path)
