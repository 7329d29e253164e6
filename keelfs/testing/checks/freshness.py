"""Promises 1 to 4: what shows when, and that versions never mix."""

import contextlib
import pickle

from keelfs.errors import FileChangedError
from keelfs.testing.trial import Trial, assert_same, fails, needs, noise, refuses


class Freshness:
    def test_a_new_read_sees_the_newest_content(self, trial: Trial) -> None:
        fs, url = trial.fs, trial.put("file", b"first")
        assert fs.stat(url).size == 5 and fs.read_bytes(url) == b"first"
        for content in (b"other", b"much longer", b"s"):
            trial.put("file", content)
            assert fs.read_bytes(url) == content
            with fs.open(url, "rb") as file:
                assert file.read() == content

    @needs(versions=True)
    def test_the_version_changes_with_the_content(self, trial: Trial) -> None:
        fs, url = trial.fs, trial.put("file", b"old")
        old = fs.stat(url).version
        assert fs.read_bytes(url, if_version=old) == b"old"
        trial.put("file", b"new")
        refuses(FileChangedError, fs.read_bytes, url, if_version=old)
        refuses(FileChangedError, fs.read_into, url, bytearray(3), if_version=old)
        refuses(FileChangedError, fs.read_ranges, url, [(0, 1)], if_version=old)
        refuses(FileChangedError, fs.open, url, "rb", if_version=old)
        assert fs.read_bytes(url, if_version=fs.stat(url, fresh=True).version) == b"new"

    @needs(versions=True)
    def test_a_handle_never_mixes_versions(self, trial: Trial) -> None:
        old, new = noise(700_000, 1), noise(700_000, 2)
        url = trial.put("file", old)
        with trial.other.open(url, "rb") as file:
            pickled = pickle.dumps(file)
        with trial.fs.open(url, "rb") as file:
            head = file.read(10)
            trial.put("file", new)
            with contextlib.suppress(FileChangedError):
                assert_same(head + file.read(), old)
            with contextlib.suppress(FileChangedError):
                assert file.read_ranges([(0, 9), (-9, None)]) == [old[:9], old[-9:]]
        with fails(FileChangedError):
            pickle.loads(pickled)
        assert_same(trial.fs.read_bytes(url), new)

    def test_a_file_that_shrinks_gives_no_short_read(self, trial: Trial) -> None:
        old = noise(700_000)
        with trial.fs.open(trial.put("file", old), "rb") as file:
            trial.put("file", old[:400_000])
            with contextlib.suppress(FileChangedError):
                assert_same(file.read(), old)

    def test_a_new_file_shows_at_once(self, trial: Trial) -> None:
        assert not trial.fs.exists(trial / "done")
        assert trial.fs.exists(trial.put("done", b""))

    @needs(listable=True)
    def test_a_new_file_is_listed_at_once(self, trial: Trial) -> None:
        first = trial.put("shard-0", b"")
        assert trial.fs.glob(trial / "shard-*") == [first]
        assert trial.fs.listdir(trial.url) == ["shard-0"]
        second = trial.put("shard-1", b"")
        assert trial.fs.glob(trial / "shard-*") == [first, second]
        assert trial.fs.listdir(trial.url) == ["shard-0", "shard-1"]

    def test_others_changes_show_in_stat_within_its_ttl(self, trial: Trial) -> None:
        fs, url = trial.fs, trial.put("file", b"1")
        assert fs.stat(url).size == 1
        trial.put("file", b"22")
        assert fs.stat(url).size == (1 if trial.cache else 2)
        trial.now += fs.settings(url).stat_ttl
        assert fs.stat(url).size == 2
        trial.put("file", b"333")
        assert fs.stat(url, fresh=True).size == 3
        trial.put("file", b"4444")
        fs.invalidate(url)
        assert fs.stat(url).size == 4

    @needs(versions=True)
    def test_a_second_read_comes_from_the_cache_if_that_is_on(self, trial: Trial) -> None:
        fs, url = trial.fs, trial.put("file", noise(5000))
        assert fs.read_bytes(url) == fs.read_bytes(url)
        counted = fs.stats()
        assert counted["bytes_read"] == (5000 if trial.cache else 10_000)
        assert counted["requests"] >= 2
        assert bool(counted["hits"]) == trial.cache

    @needs(writable=True)
    def test_own_changes_show_at_once(self, trial: Trial) -> None:
        fs, url, moved = trial.fs, trial.put("file", b"1"), trial / "moved"
        assert fs.stat(url).size == 1 and fs.read_bytes(url) == b"1"
        fs.write_bytes(url, b"22")
        assert fs.stat(url).size == 2
        with fs.open(url, "wb") as file:
            file.write(b"333")
        assert fs.stat(url).size == 3
        fs.rename(url, moved)
        assert not fs.exists(url) and fs.stat(moved).size == 3
        fs.remove(moved)
        assert not fs.exists(moved)

    @needs(writable=True)
    def test_a_copy_does_not_go_by_a_cached_answer(self, trial: Trial) -> None:
        url = trial.put("file", b"old")
        assert trial.fs.read_bytes(url) == b"old"
        trial.put("file", b"new and longer")
        trial.fs.copy(url, trial / "copy")
        assert trial.content("copy") == b"new and longer"
