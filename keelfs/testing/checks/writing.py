"""Promise 5: a write is whole or absent."""

import array
import errno
import gc
import json
from pathlib import Path

import pytest

from keelfs.testing.trial import Trial, assert_same, fails, needs, noise, refuses

# More than a file object buffers, so that the backend has seen some of it.
_UNBUFFERED = 300_000


@needs(writable=True)
class Writing:
    def test_a_write_creates_parents_and_describes_the_file(self, trial: Trial) -> None:
        url = trial / "new/parents/file"
        for content in (b"the first content", b"shorter", b""):
            info, found = trial.fs.write_bytes(url, content), trial.other.stat(url)
            assert (info.url, info.size, info.is_dir) == (url, len(content), False)
            assert info.version == found.version
            assert trial.content("new/parents/file") == content

    def test_a_buffer_may_be_reused_once_it_is_written(self, trial: Trial) -> None:
        buffer = bytearray(b"a" * _UNBUFFERED)
        trial.fs.write_bytes(trial / "whole", buffer)
        with trial.fs.open(trial / "streamed", "wb") as file:
            assert file.write(buffer) == _UNBUFFERED
            buffer[:] = b"b" * _UNBUFFERED
            assert file.write(array.array("H", [0x6363])) == 2
            assert file.tell() == _UNBUFFERED + 2
        assert_same(trial.content("whole"), b"a" * _UNBUFFERED)
        assert_same(trial.content("streamed"), b"a" * _UNBUFFERED + b"cc")

    def test_write_many_answers_in_the_order_asked(self, trial: Trial) -> None:
        files = {trial / f"d/{size}": b"x" * size for size in (3, 0, 2, 1)}
        infos = trial.fs.write_many(files)
        assert [(info.url, info.size) for info in infos] == [
            (url, len(data)) for url, data in files.items()
        ]
        assert trial.other.read_many(files) == list(files.values())

    def test_a_large_file_arrives_whole(self, trial: Trial) -> None:
        data = noise((9 << 20) + 1)
        with trial.fs.open(trial / "large", "wb") as file:
            for start in range(0, len(data), 1_000_003):
                file.write(data[start : start + 1_000_003])
        assert file.info is not None and file.info.size == len(data)
        assert_same(trial.fs.read_bytes(trial / "large"), data)

    def test_nobody_sees_a_file_before_it_is_closed(self, trial: Trial) -> None:
        url, data = trial.put("old", b"old"), noise(_UNBUFFERED)
        with trial.fs.open(url, "wb") as replacing, trial.fs.open(trial / "new", "wb") as creating:
            for file in (replacing, creating):
                file.write(data)
                file.flush()
            assert_same(trial.content("old"), b"old")
            assert not trial.fs.exists(trial / "new")
            assert not trial.capabilities.listable or trial.fs.listdir(trial.url) == ["old"]
        assert_same(trial.content("old"), data)
        assert_same(trial.content("new"), data)

    def test_an_exception_inside_with_leaves_the_old_file(self, trial: Trial) -> None:
        url = trial.put("file", b"old")
        for mode, data in [("wb", b"x" * _UNBUFFERED), ("w", "x" * _UNBUFFERED)]:
            with pytest.raises(KeyboardInterrupt), trial.fs.open(url, mode) as file:
                file.write(data)
                raise KeyboardInterrupt
            assert file.closed
            assert_same(trial.content("file"), b"old")

    def test_abort_leaves_nothing(self, trial: Trial) -> None:
        trial.put("old", b"old")
        for name in ("old", "new"):
            with trial.fs.open(trial / name, "w") as file:
                file.write("x" * _UNBUFFERED)
                file.abort()
        assert_same(trial.content("old"), b"old")
        assert not trial.other.exists(trial / "new")

    def test_a_failed_write_is_never_published(self, trial: Trial) -> None:
        file = trial.fs.open(url := trial.put("file", b"old"), "w", encoding="ascii")
        file.write("fine")
        with pytest.raises(UnicodeEncodeError):
            file.write("né")
        with fails(OSError, url):
            file.close()
        assert trial.content("file") == b"old"

    def test_a_dropped_writer_is_discarded(self, trial: Trial) -> None:
        json.dump({"step": 1}, trial.fs.open(trial.put("state.json", b"old"), "w"))
        gc.collect(0)
        assert trial.content("state.json") == b"old"

    def test_of_two_writers_the_last_to_close_wins(self, trial: Trial) -> None:
        url = trial / "file"
        with trial.fs.open(url, "wb") as last:
            last.write(b"l" * _UNBUFFERED)
            with trial.fs.open(url, "wb") as first:
                first.write(b"f" * (_UNBUFFERED + 5))
        assert_same(trial.fs.read_bytes(url), b"l" * _UNBUFFERED)

    @needs(writable=True, listable=True, flat=False)
    def test_a_file_and_a_directory_cannot_share_a_name(self, trial: Trial) -> None:
        trial.fill(files := {"d/file": b"1"})
        refuses(IsADirectoryError, trial.fs.write_bytes, trial / "d", b"")
        refuses(NotADirectoryError, trial.fs.write_bytes, trial / "d/file/below", b"")
        assert trial.tree() == files

    def test_a_name_that_ends_in_a_slash_is_no_file(self, trial: Trial) -> None:
        refuses(IsADirectoryError, trial.fs.write_bytes, trial / "name/", b"1")
        assert not trial.fs.exists(trial / "name")

    @needs(writable=False)
    def test_every_change_is_refused(self, trial: Trial, tmp_path: Path) -> None:
        fs, url = trial.fs, trial.put("file", b"old")
        (local := tmp_path / "local").write_bytes(b"local")
        for call in (fs.remove, fs.mkdir, fs.makedirs, fs.rmdir, fs.rmtree):
            refuses(errno.EROFS, call, url)
        refuses(errno.EROFS, fs.write_bytes, url, b"")
        refuses(errno.EROFS, lambda url: fs.write_many({url: b""}), url)
        refuses(errno.EROFS, fs.open, url, "w")
        refuses(errno.EROFS, fs.open, url, "a")
        refuses(errno.EROFS, lambda url: fs.copy(local, url, overwrite=True), url)
        refuses(errno.EROFS, fs.rename, url, tmp_path / "moved")
        refuses(errno.EROFS, lambda url: fs.sync(tmp_path, url), url)
        assert trial.content("file") == b"old"
        assert list(tmp_path.glob("moved")) == []
