"""Listing and matching names."""

import errno

from keelfs.testing.trial import Trial, fails, needs, refuses

# `-` and `.` sort before `/`, and `0` after it.
_TREE = {"a.txt": b"1", "a/x.txt": b"22", "a/y/z.bin": b"333", "a-b/.hidden": b"", "a0": b"4444"}


@needs(listable=True)
class Listing:
    def test_every_listing_agrees_with_stat(self, trial: Trial) -> None:
        fs, files = trial.fs, sorted(trial.fill(_TREE))
        assert fs.listdir(trial.url) == ["a", "a-b", "a.txt", "a0"]
        assert fs.listdir(trial / "a") == fs.listdir(trial / "a/") == ["x.txt", "y"]
        file, directory = fs.scandir(trial / "a")
        assert file == trial.other.stat(trial / "a/x.txt")
        assert (directory.url, directory.is_dir) == (trial / "a/y", True)
        assert list(fs.find(trial.url)) == trial.other.stat_many(files)
        assert [info.url for info in fs.find(trial / "a/")] == files[2:4]

    def test_a_directory_is_there_once_it_holds_a_file(self, trial: Trial) -> None:
        trial.put("a/b/c", b"1")
        for url in (trial.url, trial / "a", trial / "a/b/"):
            info = trial.fs.stat(url)
            assert (info.url, info.is_dir, info.version) == (url, True, None)
            assert trial.fs.exists(url) and trial.fs.isdir(url) and not trial.fs.isfile(url)
        assert not trial.fs.exists(trial / "a/b/c/")
        assert not trial.fs.exists(trial / "a/b/c/d")

    def test_only_a_directory_can_be_listed(self, trial: Trial) -> None:
        file, missing = trial.put("file", b"1"), trial / "fil"
        for url, kind in [(missing, FileNotFoundError), (file, NotADirectoryError)]:
            refuses(kind, trial.fs.listdir, url)
            with fails(kind, url):
                list(trial.fs.find(url))
        assert list(trial.fs.walk(missing)) == []

    def test_walk_is_as_in_os(self, trial: Trial) -> None:
        trial.fill(_TREE)
        assert list(trial.fs.walk(trial.url)) == [
            (trial.url, ["a", "a-b"], ["a.txt", "a0"]),
            (trial / "a", ["y"], ["x.txt"]),
            (trial / "a/y", [], ["z.bin"]),
            (trial / "a-b", [], [".hidden"]),
        ]

    def test_glob_finds_sorted_matches(self, trial: Trial) -> None:
        trial.fill(_TREE)
        for pattern, names in {
            "*": ["a", "a-b", "a.txt", "a0"],
            "a?": ["a0"],
            "a[!0]*": ["a-b", "a.txt"],
            "*/": ["a-b/", "a/"],
            "*/x.txt": ["a/x.txt"],
            "**/*.txt": ["a.txt", "a/x.txt"],
            "a/**": ["a/x.txt", "a/y", "a/y/z.bin"],
            "a0": ["a0"],
            "a0/*": [],
            "missing/*": [],
        }.items():
            assert trial.fs.glob(trial / pattern) == [trial / name for name in names], pattern

    @needs(listable=False)
    def test_listing_is_refused(self, trial: Trial) -> None:
        trial.put("a/b", b"1")
        with fails(errno.ENOTSUP):
            trial.fs.listdir(trial / "a")
        with fails(errno.ENOTSUP):
            trial.fs.glob(trial / "a/*")
