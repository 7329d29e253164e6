"""What calls report, count and hold in memory."""

import pytest

import keelfs
from keelfs.client.transfer import comparing, transfers


def test_rmtree_reports_its_files(moto_place, monkeypatch):
    monkeypatch.setattr("keelfs.client.writing._REPORTED_EVERY", 2)
    client, seen = moto_place.client, []
    client.write_many({moto_place / name: b"" for name in ("d/a", "d/b", "d/e/c", "kept")})
    client.makedirs(moto_place / "d/empty")
    client.rmtree(moto_place / "d", progress=lambda *counts: seen.append(counts))
    assert seen == [(0, 2), (2, 3), (3, 3)]
    assert client.listdir(moto_place.url) == ["kept"]


def test_rmtree_is_the_same_with_progress(place):
    place.client.write_many({place / "d/e/a": b"", place / "kept": b""})
    place.client.rmtree(place / "d", progress=lambda done, total: None)
    assert place.client.listdir(place.url) == ["kept"]
    with pytest.raises(FileNotFoundError):
        place.client.rmtree(place / "d", progress=lambda done, total: None)


def test_every_direct_read_is_counted(posix_place):
    client, url = posix_place.client, posix_place / "file"
    client.write_bytes(url, bytes(10))
    client.read_bytes(url)
    client.read_into(url, bytearray(20), 6)
    client.read_ranges(url, [(0, 2)])
    client.read_many([url, url], ranges=[(0, 1), (5, 7)])
    assert client.stats()["bytes_read"] == 10 + 4 + 2 + 3


@pytest.mark.parametrize("count", [1, 8])
def test_comparing_contents_keeps_to_the_memory_of_copies(memory_place, monkeypatch, count):
    chunk, windows = 1024, []
    monkeypatch.setattr(comparing, "CHUNK", chunk)
    monkeypatch.setattr(transfers, "CHUNK", chunk)
    monkeypatch.setattr(keelfs.Settings, "transfer_bytes", 64 * chunk)
    client = keelfs.Client()
    for side in "ab":
        client.write_many({memory_place / f"{side}/{n}": bytes(40 * chunk) for n in range(count)})
    monkeypatch.setattr(client.backend(memory_place.url), "open_direct", lambda url: None)
    scratch = transfers.buffers.scratch

    def noted(size):
        windows.append(size)
        return scratch(size)

    monkeypatch.setattr(transfers.buffers, "scratch", noted)
    assert client.sync(memory_place / "a", memory_place / "b", checksum=True).copied == 0
    assert 32 * chunk < sum(windows) <= 64 * chunk
