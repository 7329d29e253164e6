"""Patterns and trees that take a naive matcher for ever, or overflow its stack."""

import inspect
import itertools
import random
import sys

import fsspec
from pathlib_abc import JoinablePath

import keelfs
from keelfs import Path, gfile

# Backtracking would try some 10^16 ways to match either.
DEEP, STARS = "**/a/" * 30, "*a" * 30


def test_full_match_agrees_with_pathlibs_rules():
    rng = random.Random(0)
    names, segments = ["a", "b", "ab", ".a", ""], ["a", "*", "**", "**", "?b", "[ab]", "a*", ""]
    outcomes = set()
    for root, start in itertools.product(["", "/", "s3://b/"], ["", "/", "s3://*/", "**/"]):
        for _ in range(400):
            path = Path(root + "/".join(rng.choices(names, k=rng.randrange(5))))
            pattern = start + "/".join(rng.choices(segments, k=rng.randrange(1, 5)))
            outcomes.add(expected := JoinablePath.full_match(path, pattern))
            assert path.full_match(pattern) == expected, (path, pattern)
    assert outcomes == {True, False}


def test_matching_does_not_backtrack():
    deep, long = Path("a/" * 60 + "c"), Path("a" * 60 + "c")
    assert deep.full_match(DEEP + "c") and not deep.full_match(DEEP + "b")
    assert not deep.match(DEEP + "b")
    for match in (long.match, long.full_match):
        assert match(STARS + "c") and not match(STARS + "b")


def test_globbing_does_not_backtrack(memory_place):
    root, fs = memory_place.url, fsspec.filesystem("keel+memory")
    keelfs.write_many({f"{root}/{'a/' * 60}c": b"", f"{root}/{'a' * 60}c": b""})
    for pattern, (last, count) in itertools.product((DEEP, STARS), (("b", 0), ("c", 1))):
        whole = f"{root}/{pattern}{last}"
        found = [keelfs.glob(whole), keelfs.glob_entries(whole), fs.glob(whole, detail=True)]
        found += [Path(root).glob(pattern + last), Path(root).rglob(pattern + last)]
        assert [len(list(each)) for each in found] == [count] * 5
    assert gfile.glob(f"{root}/{STARS}b") == []


def test_a_tree_may_be_deeper_than_the_stack(memory_place):
    root, fs, depth = memory_place.url, fsspec.filesystem("keel+memory"), 200
    keelfs.write_bytes(url := f"{root}/{'d/' * depth}file", b"")
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + depth // 2)
    try:
        walks = [keelfs.walk(root), keelfs.walk(root, False), Path(root).walk(), gfile.walk(root)]
        walks += [fs.walk(root, detail=True), fs.walk(root, maxdepth=999, topdown=False)]
        assert [len(list(walk)) for walk in walks] == [depth + 1] * 6
        assert keelfs.glob(f"{root}/**/file") == keelfs.glob(f"{root}/{'*/' * depth}file") == [url]
        assert len(fs.find(root, maxdepth=999)) == 1 and Path(url).full_match("**/file")
    finally:
        sys.setrecursionlimit(limit)
