import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import keelfs
from keelfs.client import forget_listings


def test_an_answer_lasts_for_the_ttl(place, cached, clock):
    client, url = cached(), place / "f"
    place.client.write_bytes(url, b"1")
    assert client.stat(url).size == 1
    place.client.write_bytes(url, b"22")
    clock.time += 4.9
    assert client.stat(url).size == 1
    assert client.stats()["requests"] == 1
    clock.time += 0.1
    assert client.stat(url).size == 2


def test_the_ttl_counts_from_when_the_request_left(place, cached, clock, gate):
    client, url = cached(), place / "f"
    place.client.write_bytes(url, b"1")
    slow = gate(client.backend(url), "stat")
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(client.stat, url)
        slow.wait_for(1)
        place.client.write_bytes(url, b"22")
        clock.time += 5
        slow.opened.set()
        assert answer.result().size == 1
    assert client.stat(url).size == 2


def test_fresh_asks_and_refreshes(place, cached):
    client, url = cached(), place / "f"
    client.write_bytes(url, b"1")
    place.client.write_bytes(url, b"22")
    assert [client.stat(url, fresh=fresh).size for fresh in (False, True, False)] == [1, 2, 2]
    place.client.remove(url)
    with pytest.raises(FileNotFoundError):
        client.stat(url, fresh=True)
    assert not client.exists(url)


def test_absence_and_listings_are_not_cached_by_default(place, cached):
    client = cached()
    assert not client.exists(place / "f")
    assert client.listdir(place.url) == []
    place.client.write_bytes(place / "f", b"")
    assert client.exists(place / "f")
    assert client.listdir(place.url) == ["f"]


def test_absence_and_listings_can_be_cached(place, cached, clock):
    client = cached(missing_ttl=2, listing_ttl=2)
    assert (client.exists(place / "f"), client.listdir(place.url)) == (False, [])
    place.client.write_bytes(place / "f", b"")
    assert (client.exists(place / "f"), client.listdir(place.url)) == (False, [])
    clock.time += 2
    assert (client.exists(place / "f"), client.listdir(place.url)) == (True, ["f"])


def test_own_changes_show_at_once_in_every_directory_above(place, cached):
    client = cached(missing_ttl=60, listing_ttl=60)
    assert (client.isdir(place / "a"), client.listdir(place.url)) == (False, [])
    client.write_bytes(place / "a/b/f", b"")
    assert (client.isdir(place / "a"), client.listdir(place.url)) == (True, ["a"])
    client.rename(place / "a", place / "z")
    assert (client.exists(place / "a/b/f"), client.exists(place / "z/b/f")) == (False, True)
    client.rmtree(place / "z")
    assert (client.exists(place / "z/b/f"), client.listdir(place.url)) == (False, [])


@pytest.mark.parametrize("filler", ["listdir", "find", "read", "write"])
def test_other_calls_fill_it(place, cached, cost, filler):
    client, url = cached(), place / "f"
    place.client.write_bytes(url, b"abc")
    {
        "listdir": lambda: client.listdir(place.url),
        "find": lambda: list(client.find(place.url)),
        "read": lambda: client.read_bytes(url),
        "write": lambda: client.write_bytes(url, b"xyz"),
    }[filler]()
    assert cost(client, lambda: client.stat(url))["requests"] == 0
    assert client.stat(url).version == place.client.stat(url, fresh=True).version


@pytest.mark.parametrize("other_changes", [0, 5000])
def test_a_lookup_that_began_before_our_change_cannot_undo_it(place, cached, gate, other_changes):
    client, url = cached(), place / "f"
    place.client.write_bytes(url, b"old")
    backend = client.backend(url)
    slow = gate(backend, "stat")
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(client.stat, url)
        slow.wait_for(1)
        del vars(backend)["stat_async" if backend.reads_describe else "stat"]
        client.remove(url)
        for number in range(other_changes):  # enough to push the change out of its table
            client._caches.stat_cache.changed(str(number))
        assert not client.exists(url)  # it does not join the older request
        slow.opened.set()
        assert answer.result().size == 3
    assert not client.exists(url)


def test_32_threads_asking_about_8_keys_make_8_requests_side_by_side(place, cached, gate):
    client, urls = cached(), [place / f"f{number}" for number in range(8)]
    place.client.write_many(dict.fromkeys(urls, b"x"))
    slow = gate(client.backend(place.url), "stat")
    together = threading.Barrier(32)

    def ask(url):
        together.wait()
        return client.stat(url).url

    with ThreadPoolExecutor(32) as pool:
        answers = pool.map(ask, urls * 4)
        slow.wait_for(8)  # all eight are out before any has come back
        slow.opened.set()
        assert list(answers) == urls * 4
    assert client.stats()["requests"] == 8


def test_a_shared_request_cannot_vouch_for_an_absence(place, cached, gate):
    client, url = cached(), place / "f"
    slow = gate(client.backend(url), "stat")
    with ThreadPoolExecutor() as pool:
        early = pool.submit(client.exists, url)
        slow.wait_for(1)
        place.client.write_bytes(url, b"")
        late = pool.submit(client.exists, url)
        time.sleep(0.05)
        slow.opened.set()
        assert (early.result(), late.result()) == (False, True)


def test_invalidate_drops_a_subtree_or_everything(place, cached):
    client, urls = cached(), [place / "a/f", place / "ab/f"]
    client.write_many(dict.fromkeys(urls, b"1"))
    place.client.write_many(dict.fromkeys(urls, b"22"))
    client.invalidate(place / "a")
    assert [info.size for info in client.stat_many(urls)] == [2, 1]
    client.invalidate()
    assert [info.size for info in client.stat_many(urls)] == [2, 2]


def test_the_least_recently_used_answer_goes_first(place, cached, cost):
    client, (a, b, c) = cached(stat_entries=2), (place / name for name in "abc")
    place.client.write_many(dict.fromkeys((a, b, c), b""))
    requests = [
        cost(client, lambda url=url: client.stat(url))["requests"] for url in (a, b, a, c, a, b)
    ]
    assert requests == [1, 1, 0, 1, 0, 1]


def test_a_listing_leaves_a_prefix_its_own_ttl(moto_place):
    client = keelfs.Client(**moto_place.settings, stat_ttl=3600)
    client.configure(moto_place / "live", stat_ttl=0)
    moto_place.client.write_many({moto_place / name: b"" for name in ("live/lock", "other")})
    assert len(list(client.find(moto_place.url))) == 2
    moto_place.client.remove(moto_place / "live/lock")
    assert client.cached_stat(moto_place / "other") is not None
    assert not client.exists(moto_place / "live/lock")


def test_a_listing_under_way_does_not_outlive_a_refresh(place, cached, monkeypatch):
    client = cached(listing_ttl=60)
    backend = client.backend(place.url)
    scan = backend.scandir_prefix

    def overtaken(url, prefix):
        entries = list(scan(url, prefix))
        place.client.write_bytes(place / "f", b"")
        forget_listings(client, place.url)
        return entries

    with monkeypatch.context() as patch:
        patch.setattr(backend, "scandir_prefix", overtaken)
        assert client.listdir(place.url) == []
    assert client.listdir(place.url) == ["f"]
