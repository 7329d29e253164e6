"""Making and removing directories, and deleting files."""

import errno

from keelfs.testing.trial import Trial, needs, refuses

_HAS_DIRECTORIES = needs(writable=True, listable=True, directories=True)


@needs(writable=True, listable=True)
class Directories:
    @needs(writable=True)
    def test_remove_deletes_one_file(self, trial: Trial) -> None:
        url, _ = trial.fill({"file": b"1", "file2": b"2"})
        trial.fs.remove(url)
        assert (trial.content("file"), trial.content("file2")) == (None, b"2")
        refuses(FileNotFoundError, trial.fs.remove, url)

    @needs(writable=True)
    def test_remove_many_passes_over_what_is_gone(self, trial: Trial) -> None:
        a, b, _ = trial.fill({"a": b"", "b": b"", "c": b""})
        assert trial.fs.exists(a)
        trial.fs.remove_many([a, trial / "missing", b])
        assert [trial.fs.exists(trial / name) for name in "abc"] == [False, False, True]

    def test_rmtree_deletes_a_directory_and_not_its_neighbours(self, trial: Trial) -> None:
        neighbours = {"d.txt": b"1", "d2/file": b"2"}
        inner, *_ = trial.fill({"d/e/f": b"", "d/g": b""} | neighbours)
        assert trial.fs.isdir(trial / "d") and trial.fs.exists(inner)
        trial.fs.rmtree(trial / "d")
        assert not trial.fs.exists(trial / "d") and not trial.fs.exists(inner)
        assert trial.tree() == neighbours

    def test_the_wrong_call_deletes_nothing(self, trial: Trial) -> None:
        fs, file, directory = trial.fs, trial.put("d/file", b"1"), trial / "d"
        refuses(IsADirectoryError, fs.remove, directory)
        refuses(errno.ENOTEMPTY, fs.rmdir, directory)
        for call in (fs.rmdir, fs.rmtree):
            refuses(NotADirectoryError, call, file)
            refuses(FileNotFoundError, call, trial / "missing")
        assert trial.tree() == {"d/file": b"1"}

    def test_a_directory_is_not_made_over_something(self, trial: Trial) -> None:
        file = trial.put("d/file", b"1")
        for url in (file, trial / "d"):
            refuses(FileExistsError, trial.fs.mkdir, url)
        refuses(FileExistsError, trial.fs.makedirs, file)
        refuses(FileExistsError, trial.fs.makedirs, trial / "d", exist_ok=False)
        trial.fs.makedirs(trial / "d")
        assert trial.tree() == {"d/file": b"1"}

    @_HAS_DIRECTORIES
    def test_an_empty_directory_is_one_to_every_call(self, trial: Trial) -> None:
        fs, url = trial.fs, trial / "a/b"
        refuses(FileNotFoundError, fs.mkdir, url)
        fs.makedirs(url)
        fs.mkdir(url + "/c")
        assert fs.isdir(trial / "a") and fs.isdir(url + "/c") and not fs.isfile(url + "/c")
        assert list(fs.walk(url)) == [(url, ["c"], []), (url + "/c", [], [])]
        assert list(fs.find(url)) == []
        assert fs.glob(url + "/*") == [url + "/c"]
        fs.rmdir(url + "/c")
        assert not fs.exists(url + "/c")
        assert fs.listdir(url) == []
        fs.rmtree(trial / "a")
        assert not fs.exists(trial / "a")

    @_HAS_DIRECTORIES
    def test_empty_directories_are_copied_and_moved(self, trial: Trial) -> None:
        trial.fs.makedirs(trial / "source/empty")
        trial.fs.copytree(trial / "source", trial / "copy")
        trial.fs.rename(trial / "copy", trial / "moved")
        assert trial.other.isdir(trial / "moved/empty")
        assert trial.other.listdir(trial.url) == ["moved", "source"]

    @needs(writable=True, directories=False)
    def test_making_a_directory_is_accepted_and_stores_nothing(self, trial: Trial) -> None:
        trial.fs.makedirs(trial / "a/b")
        assert not trial.fs.isfile(trial / "a/b")
        trial.fs.write_bytes(trial / "a/b/c", b"1")
        assert trial.content("a/b/c") == b"1"
