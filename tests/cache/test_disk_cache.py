import errno
import hashlib
import json
import logging
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

import keelfs
from keelfs.cache.disk import DiskCache, locks, tier
from keelfs.reading.plan import Layout

MIB = 1 << 20
DATA = random.Random(0).randbytes(9 * MIB + 123)

READER = """
import hashlib, json, sys, keelfs
keelfs.exists(sys.argv[1] + ".other")
print(flush=True)
sys.stdin.readline()
data = keelfs.read_bytes(sys.argv[1])
print(json.dumps([hashlib.md5(data).hexdigest(), keelfs.stats()["bytes_read"]]))
"""


@pytest.fixture
def cache_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("disk") / "cache"


@pytest.fixture
def url(moto_place):
    moto_place.client.write_bytes(moto_place / "f", DATA)
    return moto_place / "f"


@pytest.fixture
def new_client(moto_place, cache_dir):
    return lambda **settings: keelfs.Client(**moto_place.settings | settings, cache_dir=cache_dir)


def entries(cache_dir):
    return sorted(path for path in cache_dir.glob("*/*") if len(path.name) >= 40)


def downloaded(client, url, expected=DATA):
    assert client.read_bytes(url) == expected
    return client.stats()["bytes_read"]


def read_together(server, cache_dir, urls, **variables):
    environ = os.environ | server.environ | {"KEELFS_CACHE_DIR": str(cache_dir)} | variables
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    readers = [
        subprocess.Popen([sys.executable, "-c", READER, url], env=environ, **pipes) for url in urls
    ]
    for reader in readers:
        reader.stdout.readline()
    for reader in readers:
        reader.stdin.write(b"\n")
        reader.stdin.flush()
    return [json.loads(reader.communicate()[0]) for reader in readers]


def test_a_later_client_downloads_nothing_and_still_sees_changes(place, cached, cache_dir):
    url = place / "f"
    for content in (DATA, DATA[::-1]):
        place.client.write_bytes(url, content)
        assert downloaded(cached(cache_dir=cache_dir), url, content) == len(content)
        later = cached(cache_dir=cache_dir)
        assert downloaded(later, url, content) == 0
        assert later.stats()["requests"] == 1
    place.client.remove(url)
    with pytest.raises(FileNotFoundError):
        cached(cache_dir=cache_dir).read_bytes(url)


def test_a_cold_small_read_is_still_one_request(moto_place, new_client):
    moto_place.client.write_bytes(moto_place / "small", b"abc")
    assert downloaded(client := new_client(), moto_place / "small", b"abc") == 3
    assert client.stats()["requests"] == 1


def test_every_kind_of_read_is_served(new_client, url):
    choose = random.Random(2)
    for _ in range(3):
        starts = [choose.randrange(len(DATA)) for _ in range(8)]
        wanted = [(start, start + choose.choice([1, 5000, 3 * MIB])) for start in starts]
        wanted += [(-10, None), *((step, step + 9) for step in range(0, 2000, 100))]
        assert new_client().read_ranges(url, wanted) == [DATA[start:end] for start, end in wanted]
    with new_client().open(url, "rb") as file:
        assert b"".join(iter(lambda: file.read(50_000), b"")) == DATA


@pytest.mark.parametrize("kind", ["moto", pytest.param("minio", marks=pytest.mark.heavy)])
def test_four_processes_download_a_cold_file_once(kind, request, cache_dir):
    place = request.getfixturevalue(f"{kind}_place")
    place.client.write_bytes(place / "f", DATA * 3)
    results = read_together(place.server, cache_dir, [place / "f"] * 4)
    assert {digest for digest, _ in results} == {hashlib.md5(DATA * 3).hexdigest()}
    assert sum(count for _, count in results) == len(DATA * 3)


def test_the_limit_holds_across_processes(moto_place, cache_dir):
    urls = [moto_place / f"f{number}" for number in range(3)]
    moto_place.client.write_many(dict.fromkeys(urls, DATA))
    results = read_together(moto_place.server, cache_dir, urls, KEELFS_CACHE_DIR_BYTES="7MiB")
    assert {digest for digest, _ in results} == {hashlib.md5(DATA).hexdigest()}
    assert MIB < sum(path.stat().st_size for path in cache_dir.glob("*/*")) <= 7 * MIB


@pytest.mark.parametrize("damage", ["flip", "truncate", "empty", "delete", "swap"])
def test_a_damaged_entry_is_fetched_again(new_client, url, cache_dir, damage):
    downloaded(new_client(), url)
    paths = entries(cache_dir)
    contents = [path.read_bytes() for path in paths]
    for index, (path, content) in enumerate(zip(paths, contents, strict=True)):
        if damage == "delete":
            path.unlink()
            continue
        flipped = content[:-1] + bytes([content[-1] ^ 1])
        forms = {
            "flip": flipped,
            "truncate": content[:-1],
            "empty": b"",
            "swap": contents[index - 1],
        }
        path.write_bytes(forms[damage])
    assert downloaded(new_client(immutable=True), url) > 0
    downloaded(new_client(), url)
    assert downloaded(new_client(), url) == 0


def test_a_killed_process_blocks_nobody(new_client, url, cache_dir, moto_place):
    dies_holding_locks = (
        "import os, sys, keelfs; "
        "os.replace = lambda *names: os.kill(os.getpid(), 9); keelfs.read_bytes(sys.argv[1])"
    )
    environ = os.environ | moto_place.server.environ | {"KEELFS_CACHE_DIR": str(cache_dir)}
    assert (
        subprocess.run([sys.executable, "-c", dies_holding_locks, url], env=environ).returncode
        == -9
    )
    assert any(path.suffix == ".part" for path in entries(cache_dir))
    assert downloaded(new_client(), url) == len(DATA)
    assert downloaded(new_client(), url) == 0  # so the ledger's lock was to be had
    new_client().disk_cache().clear()
    assert entries(cache_dir) == []


def test_a_stopped_holder_of_the_ledger_is_waited_for_once(cache_dir, monkeypatch):
    def hold(path, number, patience):
        if number == 0 and patience:
            waits.append(patience)
        return real(path, number, 0)

    cache, real, waits = DiskCache(str(cache_dir), 32 * MIB), locks.hold, []
    with cache.reserving(0):
        monkeypatch.setattr(locks, "hold", hold)
        for digit in "012":
            cache.store(digit * 40, memoryview(b"x"))
    assert len(waits) == 1
    for digit in "34":
        cache.store(digit * 40, memoryview(DATA))
    assert cache.usage().blocks == 2
    assert len(waits) == 2  # patience is back once the ledger has been had


def test_ctrl_c_as_a_read_starts_leaves_no_entry_locked(new_client, url, cache_dir, monkeypatch):
    def interrupted(function, size):
        late.append(function)
        raise KeyboardInterrupt

    late = []
    monkeypatch.setattr(tier, "on_disk", interrupted)
    with pytest.raises(KeyboardInterrupt):
        new_client().read_bytes(url)
    late[0]()  # the job may run after the read has ended, and a notebook keeps the traceback
    held = [path for (path, _), lock in locks._thread_locks.items() if lock.locked()]
    assert not [path for path in held if path.startswith(str(cache_dir))]


def test_a_full_disk_only_stops_caching(new_client, url, cache_dir, monkeypatch, caplog):
    def full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "writev", full)
    assert downloaded(new_client(), url) >= len(DATA)
    assert entries(cache_dir) == []
    assert "No space left" in caplog.text


def test_a_disk_that_turns_read_only_fails_no_call(new_client, url, monkeypatch):
    def read_only(path):
        raise OSError(errno.EROFS, "Read-only file system")  # even if there is no such file

    downloaded(client := new_client(), url)
    monkeypatch.setattr(os, "unlink", read_only)
    client.write_bytes(url, b"new")
    assert client.stat(url).size == 3
    with pytest.raises(FileNotFoundError):
        client.read_bytes(url + ".missing")


def test_it_recovers_from_being_deleted(new_client, url, cache_dir):
    downloaded(client := new_client(), url)
    keelfs.rmtree(cache_dir)
    client.invalidate()
    downloaded(client, url)
    downloaded(client := new_client(), url)
    assert downloaded(new_client(), url) == 0


def test_eviction_and_clear_remove_only_the_caches_files(new_client, url, cache_dir):
    client = new_client(cache_dir_bytes="5MiB")
    strangers = [cache_dir / "notes", Path(client.disk_cache().directory) / "notes"]
    for path in strangers:
        path.write_bytes(DATA)
        os.utime(path, (0, 0))
    downloaded(client, url)
    assert 0 < client.disk_cache().usage().bytes <= 5 * MIB
    client.disk_cache().clear()
    assert client.disk_cache().usage() == (0, 0, 5 * MIB)
    assert [path.read_bytes() for path in strangers] == [DATA, DATA]


def test_the_least_recently_used_entry_goes_first(cache_dir):
    cache, data = DiskCache(str(cache_dir), int(3.5 * MIB)), memoryview(DATA[:MIB])
    names = [digit * 40 for digit in "0123"]
    for age, name in enumerate(names[:3]):
        cache.store(name, data)
        os.utime(f"{cache.directory}/{name}", (age, age))
    assert cache.read_into(names[0], MIB, 0, memoryview(bytearray(9)))
    cache.store(names[3], data)
    assert [path.name for path in entries(cache_dir)] == [names[0], names[2], names[3]]


def test_small_entries_seldom_need_the_ledger_and_keep_the_limit(cache_dir, monkeypatch):
    caches, turns, write = [DiskCache(str(cache_dir), 8 * MIB) for _ in range(20)], [], os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda *args: turns.append(write(*args)))
    for number in range(4000):
        caches[number % 20].store(f"{number:040x}", memoryview(b"x"))
        if number % 100 == 0:
            assert caches[0].usage().bytes <= 8 * MIB
    assert caches[0].usage().bytes > 6 * MIB
    assert len(turns) == 1000


def test_the_directory_is_private_and_names_its_format(new_client, url, cache_dir):
    downloaded(client := new_client(), url)
    directory = Path(client.disk_cache().directory)
    assert directory.name.startswith("keelfs-v1-")
    assert {path.stat().st_mode & 0o077 for path in [cache_dir, *cache_dir.rglob("*")]} == {0}
    directory.rename(cache_dir / "planted")
    directory.symlink_to(cache_dir / "planted")
    with pytest.raises(PermissionError, match="belongs to this user"):
        new_client().read_bytes(url)


def test_format_1_stays_readable(cache_dir):
    cache, name = DiskCache(str(cache_dir), MIB), "0123456789" * 4
    Path(cache.directory, name).write_bytes(bytes.fromhex("810be65f") + b"keelfs")
    assert cache.read_small(name) == b"keelfs"


def test_endpoints_do_not_share_entries(new_client, url, moto_place):
    downloaded(new_client(), url)
    alias = moto_place.server.endpoint.replace("127.0.0.1", "localhost")
    assert downloaded(new_client(endpoint_url=alias, immutable=True), url) == len(DATA)


def test_immutable_needs_no_server_once_warm(new_client, url, moto_place):
    moto_place.client.write_bytes(moto_place / "empty", b"")
    reports = []
    assert new_client().warm(moto_place.url, progress=lambda *pair: reports.append(pair)) == len(
        DATA
    )
    assert reports[-1] == (len(DATA), len(DATA))
    client = new_client(immutable=True)
    assert client.stat(url).size == len(DATA)
    assert client.read_bytes(moto_place / "empty") == b""
    with client.open(url, "rb") as file:
        assert file.read() == DATA
    assert client.stats()["requests"] == 0


def test_immutable_still_shows_our_own_changes(new_client, moto_place):
    url = moto_place / "d/f"
    moto_place.client.write_bytes(url, b"one")
    downloaded(client := new_client(immutable=True), url, b"one")
    client.write_bytes(url, b"two")
    downloaded(new_client(immutable=True), url, b"two")
    (client := new_client(immutable=True)).rmtree(moto_place / "d")
    assert not client.exists(url)


@pytest.mark.parametrize("change", ["rmtree", "rename", "invalidate", "invalidate all"])
def test_a_changed_tree_stays_changed_for_later_clients(new_client, moto_place, change):
    tree, url, client = moto_place / "d", moto_place / "d/e/f", new_client(immutable=True)
    moto_place.client.write_bytes(url, b"one")
    downloaded(client, url, b"one")
    if change == "rmtree":
        client.rmtree(tree)
    elif change == "rename":
        client.rename(tree, moto_place / "moved")
    else:
        moto_place.client.remove(url)
        client.invalidate(tree if change == "invalidate" else None)
    for reader in (new_client(immutable=True), client):
        assert not reader.exists(url)
        with pytest.raises(FileNotFoundError):
            reader.read_bytes(url)


def test_a_changed_tree_costs_other_files_no_request(new_client, url, moto_place):
    downloaded(new_client(), url)
    client = new_client(immutable=True)
    client.write_bytes(moto_place / "old/checkpoint", b"1")
    client.rmtree(moto_place / "old")
    before = client.stats()["requests"]
    assert client.read_bytes(url) == DATA
    assert client.stats()["requests"] == before


def test_a_record_of_format_1_is_found_by_its_name(new_client, moto_place, cache_dir):
    url, client = moto_place / "only-recorded", new_client(immutable=True)
    identity = json.dumps([moto_place.server.endpoint, url]).encode()
    name = hashlib.blake2b(identity, digest_size=20).hexdigest()
    DiskCache(str(cache_dir), MIB).store(name, memoryview(b'[7, 1000000000, "v"]'))
    assert client.stat(url) == keelfs.FileInfo(url, 7, 10**9, False, "v")


def test_blocks_on_disk_cannot_vouch_for_blocks_in_memory(new_client, url, moto_place):
    downloaded(new_client(), url)
    client = new_client()
    client.read_bytes(url, 0, 100)
    moto_place.client.write_bytes(url, DATA[::-1])
    assert client.read_bytes(url, 0, 5 * MIB) == DATA[::-1][: 5 * MIB]


def test_scattered_ranges_damage_no_block(new_client, url, caplog):
    """The bytes between near ranges are read and checked too, by several threads at once."""
    new_client().warm(url)
    spans = [(at, at + 1024) for at in range(0, len(DATA) - 1024, len(DATA) // 3)]
    layout = Layout()
    for start, _ in spans:
        layout.add(start, memoryview(bytearray(1024)))
    one, other = (layout.buffers(0, spans[1][1])[1] for _ in range(2))
    one[:1], other[:1] = b"1", b"2"
    assert one[:1] == b"1"
    client = new_client()
    with caplog.at_level(logging.INFO, "keelfs"):
        assert client.read_ranges(url, spans) == [DATA[start:end] for start, end in spans]
    assert (client.stats()["disk_misses"], caplog.messages) == (0, [])


@pytest.mark.heavy
def test_processes_that_share_a_damaged_cache(minio_place, cache_dir):
    minio_place.client.write_bytes(url := minio_place / "f", DATA)
    for _ in range(2):
        results = read_together(minio_place.server, cache_dir, [url] * 3)
        assert {digest for digest, _ in results} == {hashlib.md5(DATA).hexdigest()}
        large = [path for path in entries(cache_dir) if path.stat().st_size > 100_000]
        assert large
        for path in large:
            with path.open("r+b") as file:
                file.seek(90_000)
                file.write(b"damage")
