"""Long listings guess where pages begin. Whatever the names, they must be whole and in order."""

import bisect
import random
import re
import threading
import uuid
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote_plus, urlsplit

import boto3
import pytest

import keelfs
from keelfs.filesystems.object_store.listing import Listing
from tests.support.fault_fixtures import run_python

choose = random.Random(0)
WORDS = ["".join(choose.choices("etaoinshrdlu é+%", k=choose.randint(2, 9))) for _ in range(4000)]
NAMES = {
    "counter": [f"part-{n:07}.parquet" for n in range(20_000)],
    "unpadded": [f"{n}.jpg" for n in range(20_000)],
    "hashes": [f"{uuid.UUID(int=choose.getrandbits(128))}" for _ in range(20_000)],
    "small directories": [f"n{n // 70 * 13:08}/img_{n % 70}.JPEG" for n in range(20_000)],
    "large directories": [f"epoch={n // 2500}/{n % 2500:05}" for n in range(20_000)],
    "splits": [f"{split}/{n:06}" for split in ("test", "train", "valid") for n in range(7000)],
    "words": [f"{choose.choice(WORDS)}/{choose.choice(WORDS)}" for _ in range(20_000)],
    "a page and one": [f"{n:04}" for n in range(1001)],
}


def parts(key):
    return key.split("/")


class Server:
    """Answers ListObjectsV2 from a list, through botocore's `before-send` hook."""

    def __init__(self, names, *, order=None, start_after="honoured", guess_takes=0, token_takes=0):
        self.keys = sorted({f"d/{name}" for name in names}, key=order)
        self.start_after = start_after
        self.guesses = self.keys_sent = 0
        self.now, self.guess_takes, self.token_takes = 0, guess_takes, token_takes
        session = boto3.Session()
        session.events.register("before-send.s3", self.answer)
        self.client = keelfs.Client(session=session, clock=lambda: self.now)

    def answer(self, request, **_):
        query = dict(parse_qsl(urlsplit(request.url).query))
        index = int(query.get("continuation-token", 0))
        self.now += self.guess_takes if "start-after" in query else self.token_takes
        if "start-after" in query:
            self.guesses += 1
            if self.start_after == "refused":
                return SimpleNamespace(status_code=400, headers={}, content=b"")
            if self.start_after == "honoured":
                index = bisect.bisect_right(self.keys, query["start-after"])
            if self.start_after == "by directory":
                index = bisect.bisect_right(self.keys, parts(query["start-after"]), key=parts)
        items, last_prefix = [], None
        while index < len(self.keys):
            key = self.keys[index]
            slash = key.find("/", 2) if "delimiter" in query else -1
            prefix = key[: slash + 1]
            if not prefix or prefix != last_prefix:
                if len(items) == int(query.get("max-keys", 1000)):
                    break
                if not prefix:
                    items.append(f"<Contents><Key>{quote_plus(key)}</Key><Size>1</Size></Contents>")
                elif prefix > query.get("start-after", ""):
                    items.append(
                        f"<CommonPrefixes><Prefix>{quote_plus(prefix)}</Prefix></CommonPrefixes>"
                    )
            index, last_prefix = index + 1, prefix
        self.keys_sent += len(items)
        if index < len(self.keys):
            items.append(
                f"<IsTruncated>true</IsTruncated><NextContinuationToken>{index}</NextContinuationToken>"
            )
        body = (
            f"<ListBucketResult><EncodingType>url</EncodingType>{''.join(items)}</ListBucketResult>"
        )
        return SimpleNamespace(status_code=200, headers={}, content=body.encode())

    def found(self):
        return [info.url.removeprefix("s3://bucket/") for info in self.client.find("s3://bucket/d")]


@pytest.mark.parametrize("kind", NAMES)
def test_every_key_comes_once_and_in_order_for_few_extra_requests(kind):
    server = Server(NAMES[kind])
    assert server.found() == server.keys

    assert server.client.stats()["requests"] <= 2 * len(server.keys) // 1000 + 4
    assert server.guesses or kind == "a page and one"
    assert server.client.listdir("s3://bucket/d") == sorted(
        {name.split("/")[0] for name in NAMES[kind]}
    )


@pytest.mark.parametrize("start_after", ["ignored", "refused"])
def test_a_server_without_start_after_is_listed_by_its_tokens(start_after):
    server = Server(NAMES["counter"][:6000], start_after=start_after)
    assert server.found() == server.keys


def test_a_server_with_an_order_of_its_own_loses_no_key():
    server = Server(NAMES["unpadded"][:6000], order=lambda key: (len(key), key))
    assert server.found() == sorted(server.keys)


def test_names_that_end_in_another_script_show_the_order_too():
    names = [f"{first}{n:04}é" for first in "ab" for n in range(1000)]
    server = Server(names, order=lambda key: (key[2] == "a", key), start_after="ignored")
    assert server.found() == sorted(server.keys)


def test_a_guessed_page_that_leaves_a_directory_early_is_not_used():
    class SkippingServer(Server):
        def answer(self, request, **_):
            reply = super().answer(request)
            if "start-after" in request.url:
                reply.content = reply.content.replace(b"<Key>d%2F1%2F999<", b"<Key>d%2F2<")
            return reply

    server = SkippingServer([f"{n // 1000}/{n % 1000:03}" for n in range(2000)] + ["2", "3"])
    assert server.found() == server.keys


def test_a_directory_that_ends_with_a_page_hides_no_other():
    names = [f"a/{n:04}" for n in range(2000)] + ["a-x/1", "a-x/2"]
    server = Server(names, order=parts, start_after="by directory")
    assert server.found() == sorted(server.keys)


@pytest.mark.heavy
def test_a_directory_that_starts_like_another_does_not_end_minios_listing(minio_place):
    directories = sorted([f"{n:02}/" for n in range(31)] + ["19.old/"])
    urls = [minio_place / f"{directory}{n:02}" for directory in directories for n in range(100)]
    minio_place.client.write_many(dict.fromkeys(urls, b""))
    assert [info.url for info in minio_place.client.find(minio_place.url)] == urls


@pytest.mark.parametrize("page_size", [1000, 10], ids=["guesses", "tokens"])
def test_a_forked_child_goes_on_without_its_parents_requests(page_size):
    program = """
        import os, signal, sys, keelfs
        from keelfs import tasks
        from keelfs.filesystems.object_store.listing import Listing
        from keelfs.filesystems.object_store.objects import Page

        parent, size = os.getpid(), int(sys.argv[1])
        files = [keelfs.FileInfo(f"s3://b/{n:04}", 0, 0, False, "v") for n in range(size + 1)]

        async def page(listing, token=None, after=None):
            if not (token or after):
                return Page(files[:-1], "token", True, listing.blame)
            if os.getpid() == parent:
                await tasks.Future()
            return Page(files[-1:], None, True, listing.blame)

        Listing.page, Listing._in_order = page, lambda *_: True
        next(found := keelfs.Client().backend("s3://b").tree("s3://b"))
        if not os.fork():
            signal.alarm(20)
            os._exit(list(found) != files[1:])
        sys.exit(os.wait()[1] != 0)
    """
    run_python(program, page_size)


def test_the_pages_of_a_counter_do_not_overlap():
    server = Server(NAMES["counter"])
    assert server.found() == server.keys
    assert server.keys_sent == len(server.keys) + 1  # which shows the server's order


@pytest.mark.parametrize(
    ("guess_takes", "token_takes", "by_token"),
    [(0.01, 0.04, range(1)), (0.2, 0.04, range(75, 95)), (0.06, 0.5, range(1, 5))],
    ids=["quick guesses", "a directory read for each guess", "a slow link"],
)
def test_the_faster_of_guesses_and_tokens_is_kept(guess_takes, token_takes, by_token):
    names = [f"{n:06}" for n in range(100_000)]
    server = Server(names, guess_takes=guess_takes, token_takes=token_takes)
    assert server.found() == server.keys
    assert server.client.stats()["requests"] - server.guesses - 1 in by_token


class DeletingServer(Server):
    """Its tokens are positions, which deleting shifts."""

    def __init__(self, names, **options):
        super().__init__(names, **options)
        self.has_deleted, self.lock = threading.Event(), threading.Lock()

    def answer(self, request, **_):
        if request.method == "GET":
            return super().answer(request)
        body = request.body.read().decode() if request.body else ""
        gone = set(re.findall("<Key>(.*?)</Key>", body))
        with self.lock:
            self.keys = [key for key in self.keys if key not in gone]
        self.has_deleted.set()
        return SimpleNamespace(status_code=200, headers={}, content=b"<DeleteResult/>")


@pytest.mark.parametrize("start_after", ["ignored", "refused"])
def test_deleting_before_the_order_is_known_leaves_no_key(start_after, monkeypatch):
    server = DeletingServer(NAMES["counter"][:3000], start_after=start_after)
    in_order = Listing._in_order

    def once_deleting_has_begun(listing, page):
        assert server.has_deleted.wait(5)
        return in_order(listing, page)

    monkeypatch.setattr(Listing, "_in_order", once_deleting_has_begun)
    server.client.rmtree("s3://bucket/d")
    assert server.keys == []
