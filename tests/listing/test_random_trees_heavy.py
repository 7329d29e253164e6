"""Random trees of look-alike names on real servers, in pages so small that many pages meet."""

import random

import pytest

import keelfs
from keelfs.filesystems.object_store import lookahead
from keelfs.filesystems.object_store.listing import Listing
from tests.support.places import bucket_place

PAGE = 30
ENDINGS = ["", "", "", "", "-x", ".old", "_b", "0", " 2", "é", "+"]


def tree(seed):
    choose, names = random.Random(seed), set()
    stems = [f"{n:02}" for n in range(choose.choice([3, 10, 30]))]
    while len(names) < 5 * PAGE:
        depth = choose.choice([0, 1, 1, 1, 2, 2, 3])
        folder = "".join(f"{choose.choice(stems)}{choose.choice(ENDINGS)}/" for _ in range(depth))
        names.add(f"{folder}{choose.choice(stems)}.txt")
        names.update(f"{folder}{n:04}.f" for n in range(choose.choice([0, 1, 4, 15, 50])))
    return sorted(names)


@pytest.fixture
def small_pages(monkeypatch):
    page = Listing.page

    def small_page(listing, at_least=1, token=None, after=None, limit=None):
        return page(listing, at_least, token, after, limit or PAGE)

    monkeypatch.setattr(Listing, "page", small_page)
    monkeypatch.setattr(lookahead, "_FULL_PAGE", PAGE // 2)
    monkeypatch.setattr(lookahead, "_TOP_UP", 3)


@pytest.mark.parametrize("kind", ["minio", "seaweedfs", "garage", "rclone"])
def test_no_key_is_lost(request, small_pages, kind):
    place = bucket_place(kind, request.getfixturevalue(f"{kind}_server"))

    def client():  # one that has yet to test the server's order
        return keelfs.Client(**place.settings, concurrency=8)

    for seed in range(12):
        root, names = place / str(seed), tree(seed)
        urls = [f"{root}/{name}" for name in names]
        client().write_many(dict.fromkeys(urls, b""))
        assert [info.url for info in client().find(root)] == urls
        assert client().listdir(root) == sorted({name.split("/")[0] for name in names})
        matches = [f"{root}/{name}" for name in names if name[0] == "0" and "/" in name]
        assert client().glob(f"{root}/0*/**/*.f") == [url for url in matches if url[-1] == "f"]
        client().rmtree(root)
        left = place.server.boto3().list_objects_v2(Bucket=place.url.removeprefix("s3://"))
        assert "Contents" not in left


@pytest.mark.parametrize("kind", ["minio", "seaweedfs", "garage"])
def test_no_key_is_lost_behind_a_marker(request, small_pages, kind):
    place = bucket_place(kind, request.getfixturevalue(f"{kind}_server"))
    client = keelfs.Client(**place.settings)

    def mark(key):
        place.server.boto3().put_object(Bucket=place.url.removeprefix("s3://"), Key=key)

    for pages in (1, 2):  # the marker is the last key of a page
        root = place / str(pages)
        urls = [*(f"{root}/{n:02}" for n in range(pages * PAGE - 1)), f"{root}/z/a"]
        mark(f"{pages}/z/")
        client.write_many(dict.fromkeys(urls, b""))
        assert [info.url for info in client.find(root)] == urls
        client.rmtree(root)
        assert not keelfs.Client(**place.settings).exists(urls[-1])

    urls = [place / f"runs/{name}/a" for name in ("1", "11", "12")]
    mark("runs/11/")
    client.write_many(dict.fromkeys(urls, b""))
    assert client.glob(place / "runs/1*/a") == urls
