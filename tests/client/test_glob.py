"""`glob` and `walk`, against Python's own."""

import glob
import os
import random

import pytest

import keelfs

NAMES = ["a", "b", "ab", "a.txt", "a-b", ".h", "[a]", "*", "a b", "\n"]
SEGMENTS = ["*", "*", "**", "**", "a", "a*", "*b", "?", "[ab]", "[!a]*", "*.txt", ".*", "a**"]
SEGMENTS += ["[[]a]", "[*]", "[a", "[]a]*", "[a-c]?", "[a\n]", "missing"]


def grow(directory, dice, depth=3):
    for name in dice.sample(NAMES, 5):
        if depth and dice.random() < 0.55:
            (directory / name).mkdir()
            grow(directory / name, dice, depth - 1)
        else:
            (directory / name).touch()
    (directory / "empty").mkdir()


def by_python(pattern, root):
    found = set(glob.glob(pattern, root_dir=root, recursive=True, include_hidden=True))
    if pattern.endswith("**"):  # Python adds the directory in which `**` matches nothing
        return sorted(name for name in found if not name.endswith("/"))
    return sorted(found)


def patterns(dice, count):
    while count:
        pattern = "/".join(dice.choices(SEGMENTS, k=dice.randint(1, 4)))
        if not pattern.endswith("**") and dice.random() < 0.15:
            pattern += "/"
        count -= 1
        yield pattern


@pytest.mark.parametrize("seed", range(4))
def test_glob_agrees_with_python(tmp_path, memory_place, monkeypatch, seed):
    grow(tmp_path, dice := random.Random(seed))
    keelfs.copytree(tmp_path, memory_place.url)
    monkeypatch.chdir(tmp_path)
    matched = 0
    for pattern in patterns(dice, 80):
        expected = by_python(pattern, tmp_path)
        matched += bool(expected)
        for root in ("", f"file://{tmp_path}/", memory_place / ""):
            assert keelfs.glob(root + pattern) == [root + name for name in expected], pattern
        assert keelfs.glob_entries(pattern) == keelfs.stat_many(expected), pattern
    assert matched > 20


def test_glob_on_s3_agrees_with_python(tmp_path, moto_place):
    grow(tmp_path, dice := random.Random(3), depth=1)
    for path in sorted(tmp_path.rglob("*\n"), reverse=True):  # moto cannot route such a key
        path.rename(path.with_name("c"))
    moto_place.client.copytree(tmp_path, moto_place.url)
    for pattern in ["**", "*/", "*/*", "**/a*", *patterns(dice, 15)]:
        expected = [moto_place / name for name in by_python(pattern, tmp_path)]
        assert moto_place.client.glob(moto_place / pattern) == expected, pattern


def test_glob_takes_dots_and_doubled_slashes_literally(tmp_path, monkeypatch):
    keelfs.write_bytes(tmp_path / "d/file", b"")
    monkeypatch.chdir(tmp_path / "d")
    for pattern in ["./*", "../*/f*", "../d/../*", ".", "..", "/", f"{tmp_path}/*/./file"]:
        assert keelfs.glob(pattern) == glob.glob(pattern) != []
    assert keelfs.glob("..//d/*") == ["..//d/file"]


def test_glob_on_s3_asks_only_for_what_can_match(moto_place, monkeypatch):
    client = moto_place.client
    names = [f"{split}/{kind}-{n}" for split in ("train", "test") for kind in "xy" for n in "01"]
    client.write_many({moto_place / f"data/{name}": b"" for name in [*names, "other/deep/x-0"]})
    backend, listed = client.backend(moto_place.url), []
    scandir_prefix = backend.scandir_prefix

    def spy(url, prefix):
        listed.extend(found := list(scandir_prefix(url, prefix)))
        return found

    monkeypatch.setattr(backend, "scandir_prefix", spy)
    for pattern, matches, requests, entries in [
        ("data/train/x-*", 2, 1, 2),
        ("data/t*/x-?", 4, 3, 6),
        ("data/train/[*]x*", 0, 1, 0),
        ("data/train/x-0", 1, 1, 0),
        ("data/**/x-0", 3, 1, 0),
    ]:
        before = client.stats()["requests"]
        listed.clear()
        assert len(client.glob(moto_place / pattern)) == matches
        assert (client.stats()["requests"] - before, len(listed)) == (requests, entries), pattern


def test_a_missing_bucket_is_not_an_empty_result(moto_place):
    for call in (moto_place.client.glob, lambda url: list(moto_place.client.walk(url))):
        with pytest.raises(keelfs.NoSuchBucketError):
            call("s3://no-such-bucket/d/*")


@pytest.mark.parametrize("topdown", [True, False])
@pytest.mark.parametrize("cache", [True, False])
def test_walk_agrees_with_python(tmp_path, topdown, cache):
    grow(tmp_path, random.Random(1))
    found = list(keelfs.Client(cache=cache).walk(tmp_path, topdown))
    expected = [(path, sorted(dirs), sorted(files)) for path, dirs, files in os.walk(tmp_path)]
    assert sorted(found) == sorted(expected)
    order = {path: index for index, (path, _, _) in enumerate(found)}
    for path, dirs, _ in found:
        assert all((order[path] < order[f"{path}/{name}"]) == topdown for name in dirs)


def test_walk_skips_what_the_caller_takes_out(place):
    place.client.write_many({place / name: b"" for name in ("a/x/1", "b/x/2", "c/3")})
    seen = []
    for _, directories, files in place.client.walk(place.url):
        directories[:] = [name for name in reversed(directories) if name != "b"]
        seen += files
    assert seen == ["3", "1"]


def test_a_tree_deeper_than_the_stack_is_listed(memory_place):
    keelfs.write_bytes(url := memory_place / ("d/" * 1100 + "file"), b"")
    assert len(list(keelfs.walk(memory_place.url))) == 1101
    assert keelfs.glob(memory_place / "**/file") == [url]


@pytest.mark.parametrize("cache", [True, False])
def test_no_link_is_followed_from_the_first_double_star_on(tmp_path, cache):
    client = keelfs.Client(cache=cache)
    client.write_bytes(tmp_path / "real/file", b"")
    (tmp_path / "link").symlink_to("real")
    assert client.glob(tmp_path / "l*/**") == [f"{tmp_path}/link/file"]
    assert client.glob(tmp_path / "**/link/*") == []
