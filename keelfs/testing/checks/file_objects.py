"""The `io` contract, and libraries that lean on it."""

import errno
import gzip
import io
import pickle
import random
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

from keelfs.testing.trial import Trial, assert_same, fails, needs, noise

_ARRAY = np.arange(90_000, dtype="float32").reshape(300, 300)
_TEXT = "one\r\ntwo é\nthree"


def _write_zip(file: Any) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("first", b"1")
        archive.writestr("array", _ARRAY.tobytes())


def _write_gzip(file: Any) -> None:
    with gzip.open(file, "wb", compresslevel=1) as packed:
        packed.write(_ARRAY.tobytes())


# For each library: how it writes `_ARRAY` to a file object, and how it reads its bytes back.
_LIBRARIES: dict[str, tuple[Callable[[Any], object], Callable[[Any], bytes]]] = {
    "zip": (_write_zip, lambda file: zipfile.ZipFile(file).read("array")),
    "gzip": (_write_gzip, lambda file: gzip.GzipFile(fileobj=file).read()),
    "pickle": (lambda file: pickle.dump(_ARRAY, file, 5), lambda file: pickle.load(file).tobytes()),
    "npy": (lambda file: np.save(file, _ARRAY), lambda file: np.load(file).tobytes()),
    "npz": (lambda file: np.savez(file, a=_ARRAY), lambda file: np.load(file)["a"].tobytes()),
}


def _move(file: Any, choice: int, size: int, place: int) -> object:
    match choice:
        case 0:
            return file.seek(place)
        case 1:
            return file.seek(-min(size, 500_000), io.SEEK_END)
        case 2:
            return file.seek(size, io.SEEK_CUR)
        case 3:
            return file.readline()
        case 4:
            return file.readinto(buffer := bytearray(size)), buffer
    return file.read(size)


class FileObjects:
    def test_a_reader_does_what_a_built_in_one_does(self, trial: Trial) -> None:
        data, dice = noise(600_000), random.Random(0)
        model = io.BytesIO(data)
        with trial.fs.open(trial.put("data", data), "rb") as file:
            for _ in range(40):
                step = dice.randrange(7), dice.choice([0, 1, 99, 140_000]), dice.randrange(620_000)
                same = _move(file, *step) == _move(model, *step)
                assert same and file.tell() == model.tell(), step

    def test_a_reader_is_a_real_io_object(self, trial: Trial) -> None:
        url = trial.put("lines", b"one\ntwo")
        with trial.fs.open(url, "rb") as file:
            assert isinstance(file, io.BufferedIOBase)
            assert (file.name, file.mode, file.info.size) == (url, "rb", 7)
            assert (file.readable(), file.seekable(), file.writable()) == (True, True, False)
            assert list(file) == [b"one\n", b"two"]
            assert file.read() == b""
            with pytest.raises(io.UnsupportedOperation):
                file.write(b"x")
            for offset, whence in [(-1, io.SEEK_SET), (-8, io.SEEK_CUR), (-8, io.SEEK_END)]:
                with fails(errno.EINVAL):
                    file.seek(offset, whence)
        file.close()
        with pytest.raises(ValueError, match="closed"):
            file.read()

    def test_text_is_utf8_unless_told(self, trial: Trial) -> None:
        url = trial.put("text", _TEXT.encode())
        options: dict[str, Any]
        for options, expected in [
            ({}, "one\ntwo é\nthree"),
            ({"newline": ""}, _TEXT),
            ({"encoding": "ascii", "errors": "ignore"}, "one\ntwo \nthree"),
        ]:
            with trial.fs.open(url, **options) as file:
                assert isinstance(file, io.TextIOBase)
                assert file.read() == expected

    def test_libraries_read_from_it(self, trial: Trial) -> None:
        for name, (write, read) in _LIBRARIES.items():
            write(content := io.BytesIO())
            with trial.fs.open(trial.put(name, content.getvalue()), "rb") as file:
                assert_same(read(file), _ARRAY.tobytes())

    @needs(writable=True)
    def test_libraries_write_to_it(self, trial: Trial) -> None:
        for name, (write, read) in _LIBRARIES.items():
            with trial.fs.open(trial / name, "wb") as file:
                write(file)
            assert_same(read(io.BytesIO(trial.fs.read_bytes(trial / name))), _ARRAY.tobytes())

    @needs(writable=True)
    def test_a_writer_is_a_real_io_object(self, trial: Trial) -> None:
        with trial.fs.open(trial / "file", "wb") as file:
            assert isinstance(file, io.BufferedIOBase)
            assert (file.name, file.mode) == (trial / "file", "wb")
            assert (file.readable(), file.writable()) == (False, True)
            file.writelines([b"one ", bytearray(b"two")])
            with pytest.raises(io.UnsupportedOperation):
                file.read()
        file.close()
        with pytest.raises(ValueError, match="closed"):
            file.write(b"late")
        assert trial.content("file") == b"one two"

    @needs(writable=True)
    def test_text_is_written_as_a_built_in_file_writes_it(self, trial: Trial) -> None:
        for encoding in (None, "utf-16", "utf-8-sig"):
            with trial.fs.open(trial / "text", "w", encoding=encoding, newline="\r\n") as file:
                print("é", file=file)
                file.write("end")
            assert trial.content("text") == "é\r\nend".encode(encoding or "utf-8")
