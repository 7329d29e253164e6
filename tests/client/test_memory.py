"""What `memory://` does beyond the common rules."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import keelfs


def test_every_client_and_spelling_sees_one_tree(memory_place):
    path = memory_place.url.removeprefix("memory://")
    keelfs.Client().write_bytes(f"ram://{path}/a/b", b"1")
    for url in (f"memory:///{path}/a//b", f"MEMORY://{path}/./c/../a/b"):
        assert keelfs.read_bytes(url) == b"1"


def test_bytes_are_never_copied(memory_place):
    keelfs.write_bytes(memory_place / "a", data := bytes(1 << 20))
    keelfs.copy(memory_place / "a", url := memory_place / "b")
    assert keelfs.read_bytes(url) is data and keelfs.memory_map(url).obj is data


def test_a_reader_keeps_its_version(memory_place):
    keelfs.write_bytes(url := memory_place / "file", b"old")
    with keelfs.open(url, "rb") as file:
        keelfs.remove(url)
        assert file.read() == b"old"


def test_directories_follow_posix(memory_place):
    keelfs.write_bytes(memory_place / "d/file", b"")
    for exist_ok in (True, False):
        with pytest.raises(NotADirectoryError):
            keelfs.makedirs(memory_place / "d/file/below", exist_ok=exist_ok)
    keelfs.remove(memory_place / "d/file")
    assert keelfs.isdir(memory_place / "d")


@pytest.mark.parametrize("kind", ["memory", "posix"])
def test_one_of_several_makes_a_new_directory(request, kind):
    place = request.getfixturevalue(f"{kind}_place")

    def make(number):
        try:
            place.client.makedirs(place / f"{number // 8}/a/b", exist_ok=False)
        except FileExistsError:
            return 0
        return 1

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(make, range(400))) == 50
