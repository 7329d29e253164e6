"""Promise 6: conditional writes, and the appends that rest on them."""

import errno
from concurrent.futures import ThreadPoolExecutor

from keelfs.errors import FileChangedError
from keelfs.testing.trial import Trial, fails, needs, refuses


@needs(writable=True, conditional_writes=True)
class Conditions:
    def test_an_exclusive_write_spares_a_file_that_is_there(self, trial: Trial) -> None:
        url = trial / "file"
        trial.fs.write_bytes(url, b"first", overwrite=False)
        refuses(FileExistsError, trial.fs.write_bytes, url, b"second", overwrite=False)
        refuses(FileExistsError, trial.fs.open, url, "x")
        assert trial.content("file") == b"first"

    def test_an_exclusive_write_is_decided_when_it_closes(self, trial: Trial) -> None:
        file = trial.fs.open(trial / "file", "xb")
        file.write(b"slower")
        url = trial.put("file", b"quicker")
        with fails(FileExistsError, url):
            file.close()
        assert trial.fs.read_bytes(url) == b"quicker"

    def test_if_version_replaces_only_that_version(self, trial: Trial) -> None:
        fs, url = trial.fs, trial / "file"
        first = fs.write_bytes(url, b"one")
        second = fs.write_bytes(url, b"two", if_version=first.version)
        refuses(FileChangedError, fs.write_bytes, url, b"bad", if_version=first.version)
        assert trial.content("file") == b"two"
        fs.remove(url)
        refuses(FileChangedError, fs.write_bytes, url, b"bad", if_version=second.version)
        assert trial.content("file") is None

    def test_if_version_is_decided_when_the_writer_closes(self, trial: Trial) -> None:
        url = trial / "file"
        for mode in ("wb", "ab"):
            file = trial.fs.open(url, mode, if_version=trial.fs.write_bytes(url, b"one").version)
            file.write(b"slower")
            trial.put("file", b"two")
            with fails(FileChangedError, url):
                file.close()
            assert trial.fs.read_bytes(url) == b"two"

    def test_append_adds_to_the_end(self, trial: Trial) -> None:
        url = trial / "logs/file"
        with trial.fs.open(url, "a") as text:
            text.write("one\n")
        with trial.fs.open(url, "ab") as file:
            assert file.tell() == 4
            file.write(b"two\n")
            assert file.tell() == 8
        trial.fs.open(url, "a").close()
        assert trial.fs.stat(url).size == 8
        assert trial.content("logs/file") == b"one\ntwo\n"

    def test_overlapping_appends_each_land_once(self, trial: Trial) -> None:
        url = trial.put("log", b"start ")
        with trial.fs.open(url, "a") as outer, trial.other.open(url, "a") as inner:
            outer.write("outer ")
            inner.write("inner ")
        assert sorted(trial.fs.read_bytes(url).split()) == [b"inner", b"outer", b"start"]

    def test_one_of_several_racing_writers_wins(self, trial: Trial) -> None:
        url = trial / "lock"

        def race(version: str | None) -> str | None:
            def write(content: bytes) -> bytes | None:
                try:
                    trial.fs.write_bytes(url, content, overwrite=bool(version), if_version=version)
                except (FileExistsError, FileChangedError):
                    return None
                return content

            with ThreadPoolExecutor(4) as pool:
                contents = [f"{number} after {version}".encode() for number in range(4)]
                winners = list(filter(None, pool.map(write, contents)))
            assert winners == [trial.content("lock")]
            return trial.other.stat(url).version

        race(race(None))

    @needs(writable=True, conditional_writes=False)
    def test_conditional_writes_are_refused(self, trial: Trial) -> None:
        url = trial / "file"
        refuses(errno.ENOTSUP, trial.fs.open, url, "x")
        refuses(errno.ENOTSUP, trial.fs.write_bytes, url, b"", overwrite=False)
        refuses(errno.ENOTSUP, trial.fs.write_bytes, url, b"", if_version="any")
        assert trial.content("file") is None
