"""Reading and describing files."""

import array
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from keelfs.testing.trial import Trial, assert_same, fails, needs, noise, refuses

_DIGITS = b"0123456789"
_SLICES: list[tuple[int, int | None]] = [
    (2, 5),
    (-3, None),
    (9, 99),
    (10, None),
    (99, None),
    (4, 4),
    (7, 3),
    (-99, 2),
    (-4, -1),
    (1, -99),
    (0, None),
]


class Reading:
    def test_stat_describes_a_file(self, trial: Trial) -> None:
        url = trial.put("file.bin", _DIGITS)
        info = trial.fs.stat(url)
        assert (info.url, info.name, info.size, info.is_dir) == (url, "file.bin", 10, False)
        assert isinstance(info.mtime_ns, int)
        assert isinstance(info.version, str) if trial.capabilities.versions else not info.version
        assert trial.fs.stat(url, fresh=True) == info
        assert trial.fs.exists(url) and trial.fs.isfile(url) and not trial.fs.isdir(url)

    def test_a_missing_file_is_an_error_that_names_it(self, trial: Trial) -> None:
        trial.put("missing-not", b"shares the start of the name")
        fs, url = trial.fs, trial / "missing"
        for call in (fs.stat, fs.open, fs.read_bytes, fs.memory_map):
            refuses(FileNotFoundError, call, url)
        refuses(FileNotFoundError, fs.read_bytes, url, 0, 0)
        refuses(FileNotFoundError, fs.read_into, url, bytearray(1))
        refuses(FileNotFoundError, fs.read_ranges, url, [(0, 1)])
        assert not fs.exists(url) and not fs.isfile(url) and not fs.isdir(url)

    def test_bounds_work_as_in_a_slice(self, trial: Trial) -> None:
        url = trial.put("digits", _DIGITS)
        expected = [_DIGITS[start:end] for start, end in _SLICES]
        found = [trial.fs.read_bytes(url, start, end) for start, end in _SLICES]
        assert found == expected
        assert {type(each) for each in found} == {bytes}
        assert trial.fs.read_ranges(url, _SLICES) == expected
        assert trial.fs.read_ranges(url, []) == []

    def test_an_empty_file_is_a_file(self, trial: Trial) -> None:
        fs, url = trial.fs, trial.put("empty", b"")
        assert fs.isfile(url) and fs.stat(url).size == 0
        assert fs.read_bytes(url) == fs.read_bytes(url, -5) == bytes(fs.memory_map(url)) == b""
        assert fs.read_into(url, bytearray(4)) == 0
        with fs.open(url) as file:
            assert list(file) == []

    def test_read_into_fills_the_buffer_and_stops_at_the_end(self, trial: Trial) -> None:
        url = trial.put("digits", _DIGITS)
        for offset, count, content in [(3, 4, b"3456"), (8, 2, b"89.."), (99, 0, b"....")]:
            buffer = bytearray(b"....")
            assert trial.fs.read_into(url, buffer, offset) == count
            assert buffer == content
        words = array.array("H", [0, 0])
        assert trial.fs.read_into(url, words) == 4
        assert words.tobytes() == b"0123"
        with pytest.raises(TypeError):
            trial.fs.read_into(url, b"read-only")

    def test_ranges_may_overlap_repeat_and_come_in_any_order(self, trial: Trial) -> None:
        data = noise(300_000)
        url = trial.put("data", data)
        ranges = [(250_000, 300_000), (0, 10), (5, 70_000), (0, 10), (70_100, 70_101), (9, 9)]
        into = [bytearray(end - start) for start, end in ranges]
        trial.fs.read_ranges(url, ranges, into=into)
        expected = b"".join(data[start:end] for start, end in ranges)
        assert_same(b"".join(into), expected)
        assert_same(b"".join(trial.fs.read_ranges(url, ranges)), expected)
        with pytest.raises(ValueError, match="buffer"):
            trial.fs.read_ranges(url, [(0, 4)], into=[bytearray(5)])

    def test_many_files_come_in_the_order_asked(self, trial: Trial) -> None:
        a, b, c = trial.fill({"a": b"1", "b": b"22", "c": b""})
        assert trial.fs.read_many([b, c, a, b]) == [b"22", b"", b"1", b"22"]
        found = [(info.url, info.size) for info in trial.fs.stat_many([b, c, a, b])]
        assert found == [(b, 2), (c, 0), (a, 1), (b, 2)]
        assert trial.fs.read_many([]) == [] and trial.fs.stat_many([]) == []

    def test_one_missing_among_many_is_reported(self, trial: Trial) -> None:
        urls = [trial.put("a", b"1"), trial / "missing"]
        with fails(FileNotFoundError, urls[1]):
            trial.fs.read_many(urls)
        with fails(FileNotFoundError, urls[1]):
            trial.fs.stat_many(urls)
        data, error = trial.fs.read_many(urls, return_exceptions=True)
        assert data == b"1" and isinstance(error, FileNotFoundError)

    def test_memory_map_is_a_read_only_view(self, trial: Trial) -> None:
        view = trial.fs.memory_map(trial.put("digits", _DIGITS))
        assert isinstance(view, memoryview) and view.readonly
        assert bytes(view) == _DIGITS

    @needs(listable=True)
    def test_a_directory_cannot_be_read(self, trial: Trial) -> None:
        trial.put("d/file", b"1")
        refuses(IsADirectoryError, trial.fs.read_bytes, trial / "d")
        refuses(IsADirectoryError, trial.fs.open, trial / "d")

    def test_threads_share_a_client_and_a_handle(self, trial: Trial) -> None:
        data = noise(400_000)
        url = trial.put("data", data)
        with trial.fs.open(url, "rb") as file, ThreadPoolExecutor(4) as pool:

            def read(start: int) -> bool:
                span = (start, start + 1000)
                found = [trial.fs.read_bytes(url, *span), *file.read_ranges([span])]
                return found == [data[start : start + 1000]] * 2

            assert all(pool.map(read, range(0, len(data), 99_000)))

    def test_clients_and_handles_pickle(self, trial: Trial) -> None:
        url = trial.put("digits", _DIGITS)
        assert pickle.loads(pickle.dumps(trial.other)).read_bytes(url) == _DIGITS
        with trial.other.open(url, "rb") as file:
            file.read(4)
            with pickle.loads(pickle.dumps(file)) as twin:
                assert twin.read() == file.read() == b"456789"
