"""Random operations on one directory, each checked against a dictionary."""

import random

import pytest

import keelfs
from tests.support.fault_fixtures import MIB, content

NAMES = [
    f"{directory}/{name}"
    for directory in ("a", "b c", "é+%")
    for name in ("0", "1#?", "[2]", "<&>", "deep/3")
]


class Workload:
    """Nobody else may write below `url`. `large_share` of the files need several parts."""

    def __init__(self, client, url, seed, large_share=0.004):
        self.files = {}
        self._client = client
        self._root = url + "/"
        self._random = random.Random(seed)
        self._large_share = large_share
        self._weights = {
            self._write: 10, self._stream: 6, self._create: 4, self._write_at_version: 4,
            self._append: 6, self._abort: 2, self._write_many: 2, self._copy: 5, self._rename: 4,
            self._remove: 3, self._remove_many: 1, self._rmtree: 0.5, self._read: 16,
            self._read_ranges: 8, self._seek_and_read: 8, self._read_many: 3, self._stat: 10,
            self._find: 4, self._glob: 3,
        }  # fmt: skip

    def step(self):
        (operation,) = self._random.choices([*self._weights], [*self._weights.values()])
        operation(self._random.choice(NAMES))

    def _data(self):
        rng = self._random
        large = rng.random() < self._large_share
        size = 8 * MIB + 1 if large else rng.choice([0, 1, 100, 100, 5000, 5000, 40_000, 400_000])
        return content(rng.randint(size, 2 * size if size < MIB else size + MIB), rng.random())

    def _some(self):
        return self._random.sample(NAMES, 3)

    def _span(self, name):
        size = len(self.files[name])
        return self._random.randint(-size, size), self._random.randint(0, size + 5)

    def _is_missing(self, name, action):
        """If the file is missing, check that `action(url)` says so."""
        if name not in self.files:
            with pytest.raises(FileNotFoundError):
                action(self._root + name)
        return name not in self.files

    def _write(self, name):
        self.files[name] = data = self._data()
        assert self._client.write_bytes(self._root + name, data).size == len(data)

    def _stream(self, name):
        self.files[name] = data = self._data()
        with self._client.open(self._root + name, "wb") as file:
            for start in range(0, len(data), 300_000):
                file.write(data[start : start + 300_000])

    def _create(self, name):
        data = self._data()
        if name in self.files:
            with pytest.raises(FileExistsError):
                self._client.write_bytes(self._root + name, data, overwrite=False)
        else:
            self._client.write_bytes(self._root + name, data, overwrite=False)
            self.files[name] = data

    def _write_at_version(self, name):
        if not self._is_missing(name, self._client.stat):
            version, data = self._client.stat(self._root + name).version, self._data()
            if (
                self._client.write_bytes(self._root + name, data, if_version=version).version
                != version
            ):
                with pytest.raises(keelfs.FileChangedError):
                    self._client.write_bytes(self._root + name, b"stale", if_version=version)
            self.files[name] = data

    def _append(self, name):
        data = self._data()
        with self._client.open(self._root + name, "ab") as file:
            file.write(data)
        self.files[name] = self.files.get(name, b"") + data

    def _abort(self, name):
        file = self._client.open(self._root + name, "wb")
        file.write(self._data())
        file.abort()

    def _write_many(self, _):
        written = {name: self._data() for name in self._some()}
        self._client.write_many({self._root + name: data for name, data in written.items()})
        self.files |= written

    def _copy(self, name, move=False):
        other, overwrite = self._random.choice(NAMES), self._random.random() < 0.5

        def transfer(url):
            method = self._client.rename if move else self._client.copy
            method(url, self._root + other, overwrite=overwrite)

        if other == name or self._is_missing(name, transfer):
            return
        if other in self.files and not overwrite:
            with pytest.raises(FileExistsError):
                transfer(self._root + name)
        else:
            transfer(self._root + name)
            self.files[other] = self.files.pop(name) if move else self.files[name]

    def _rename(self, name):
        self._copy(name, move=True)

    def _remove(self, name):
        if not self._is_missing(name, self._client.remove):
            self._client.remove(self._root + name)
            del self.files[name]

    def _remove_many(self, _):
        names = self._some()
        self._client.remove_many([self._root + name for name in names])
        self.files = {name: data for name, data in self.files.items() if name not in names}

    def _rmtree(self, name):
        inside = name.partition("/")[0] + "/"
        kept = {name: data for name, data in self.files.items() if not name.startswith(inside)}
        if len(kept) < len(self.files):
            self._client.rmtree(self._root + inside)
            self.files = kept

    def _read(self, name):
        if not self._is_missing(name, self._client.read_bytes):
            assert self._client.read_bytes(self._root + name) == self.files[name], name

    def _read_ranges(self, name):
        if name not in self.files:
            return self._read(name)
        spans = [self._span(name) for _ in range(4)]
        found = self._client.read_ranges(self._root + name, spans)
        assert found == [self.files[name][start:end] for start, end in spans], (name, spans)

    def _seek_and_read(self, name):
        if not self._is_missing(name, self._client.open):
            with self._client.open(self._root + name, "rb") as file:
                start = file.seek(abs(self._span(name)[0]))
                found = b"".join(iter(lambda: file.read(70_000), b""))
            assert found == self.files[name][start:], (name, start)

    def _read_many(self, _):
        names = self._some()
        results = self._client.read_many([self._root + n for n in names], return_exceptions=True)
        found = [None if isinstance(each, FileNotFoundError) else each for each in results]
        assert found == [self.files.get(name) for name in names], names

    def _stat(self, name):
        if not self._is_missing(name, self._client.stat):
            info = self._client.stat(self._root + name, fresh=self._random.random() < 0.5)
            assert info.size == len(self.files[name]), name

    def _find(self, _):
        found = {info.url: info.size for info in self._client.find(self._root)}
        assert found == {self._root + name: len(data) for name, data in self.files.items()}

    def _glob(self, _):
        expected = sorted(self._root + name for name in self.files if name.endswith("/0"))
        assert self._client.glob(self._root + "*/0") == expected
