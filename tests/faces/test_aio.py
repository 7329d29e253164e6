import asyncio
import contextlib
import gc
import inspect
import io
import os
import random
import threading

import pytest

import keelfs
from keelfs import aio, tasks
from keelfs.aio import bridge
from keelfs.client.files import unclosed
from keelfs.filesystems.memory import MemoryFileSystem
from keelfs.tasks.futures import pause


def in_loop(test):
    def run(*args, **fixtures):
        asyncio.run(test(*args, **fixtures))

    run.__signature__ = inspect.signature(test)
    run.pytestmark = getattr(test, "pytestmark", [])
    return run


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


class Gated(MemoryFileSystem):
    """Memory behind the cache. It notes who calls, and can hold a call until that is cancelled."""

    capabilities = MemoryFileSystem.capabilities._replace(remote=True)

    tree = keelfs.FileSystem.tree  # which goes through `scandir`

    def __init__(self, settings):
        super().__init__(settings)
        self.threads, self.hold, self.held = set(), None, threading.Event()
        self.released = tasks.Future()

    def visit(self, name):
        self.threads.add(threading.get_ident())
        if name == self.hold:
            self.held.set()
            tasks.follow(self.released).result()

    def stat(self, url):
        self.visit("stat")
        return super().stat(url)

    def scandir(self, url):
        self.visit("scandir")
        if url.endswith("forbidden"):
            raise PermissionError(13, "Forbidden", url)
        return super().scandir(url)

    def open_direct(self, url):
        return None

    def read_into(self, url, offset, buffer, version):
        self.visit("far read" if offset + len(buffer) > 1 << 20 else "read")
        return super().read_into(url, offset, buffer, version)

    put = keelfs.FileSystem.put

    def create(self, url, options):
        writer = super().create(url, options)
        write = writer.write
        writer.write = lambda data: (self.visit("write"), write(data))
        return writer


@pytest.fixture
def gated(memory_place):
    keelfs.register("gated", Gated)
    client, url = keelfs.Client(), memory_place.url.replace("memory", "gated")
    yield aio.Client(client), url, client.backend(url)
    for table in (keelfs.registry.table.registered, keelfs.registry.table.resolved):
        del table["gated"]


def test_every_call_is_there():
    calls = {name for name in dir(keelfs.Client) if not name.startswith("_")}
    blocking_only = {"backend", "cached_stat", "configuration", "without_manifests"}
    assert calls - blocking_only <= set(dir(aio.Client))
    assert calls & set(keelfs.__all__) == set(aio.__all__) - {"Client"}
    assert all(getattr(aio, name).__doc__ for name in aio.__all__)
    assert aio.stat.__self__.blocking is keelfs.stat.__self__
    one, other = (aio.Client(stat_ttl=1).blocking for _ in range(2))
    assert one.backend("/") is other.backend("/")
    one.configure(durable=True)
    assert not other.settings().durable


@in_loop
async def test_calls(place):
    client, seen = aio.Client(**place.settings), set()
    await client.write_many({place / "d/a": b"alpha", place / "d/e/b": b"beta"})
    assert await client.read_many([place / "d/a", place / "d/e/b"]) == [b"alpha", b"beta"]
    assert await client.read_ranges(place / "d/a", [(1, 3)]) == [b"lp"]
    assert (await client.stat(place / "d/a")).size == 5
    checks = (client.exists, client.isfile, client.isdir)
    assert [await check(place / "d/a") for check in checks] == [True, True, False]
    await client.sync(
        place / "d", place / "copy", progress=lambda *_: seen.add(threading.get_ident())
    )
    assert seen == {threading.get_ident()}
    assert [info.name async for info in client.find(place / "copy")] == ["a", "b"]
    assert [info.name async for info in client.find(place / "copy", maxdepth=1)] == ["a"]
    for topdown in (True, False):
        expected = list(place.client.walk(place.url, topdown))
        assert [level async for level in client.walk(place.url, topdown)] == expected
    assert [names.clear() async for _, names, _ in client.walk(place.url)] == [None]
    with pytest.raises(FileNotFoundError):
        await client.read_bytes(place / "absent")


@in_loop
async def test_no_backend_call_runs_on_the_loop(gated):
    client, url, backend = gated
    async with client.open(url + "/f", "w") as file:
        await file.write("line\n" * 500_000)
    async with client.open(url + "/f") as file:
        assert sum([1 async for _ in file]) == 500_000
    await client.invalidate()
    assert await client.exists(url + "/f")
    assert len([info async for info in client.find(url)]) == 1
    assert backend.threads and threading.get_ident() not in backend.threads


@in_loop
async def test_a_long_listing_gives_what_came_before_its_failure(gated):
    client, url, _ = gated
    client.blocking.write_many({f"{url}/a/{n}": b"" for n in range(2500)})
    client.blocking.makedirs(url + "/forbidden")
    found = []
    with pytest.raises(PermissionError):
        async for info in client.find(url):
            found.append(info)
    assert len(found) == 2500
    refusals = []
    assert [info async for info in client.find(url, onerror=refusals.append)] == found
    assert [type(error) for error in refusals] == [PermissionError]
    async with contextlib.aclosing(client.find(url)) as entries:
        assert await anext(entries) == found[0]


async def compare_reads(file, model, calls):
    for name, *args in calls:
        if name == "readinto":
            ours, theirs = bytearray(*args), bytearray(*args)
            assert (await file.readinto(ours), ours) == (model.readinto(theirs), theirs)
        else:
            assert await getattr(file, name)(*args) == getattr(model, name)(*args), (name, args)


@in_loop
async def test_binary_reads_match_a_built_in_file(place):
    rng = random.Random(0)
    data = rng.randbytes(3 << 20)
    place.client.write_bytes(place / "f", data)
    kinds = [("read", n) for n in (0, 1, 700, 20_000, 65_536, 3 << 20, None)]
    kinds += [("readline",), ("readline", 0), ("readline", 9), ("tell",), ("readlines",)]
    kinds += [("readinto", 100), ("readinto", 600_000), ("seek", 500, 1), ("seek", -9000, 2)]
    kinds += [("seek", at) for at in (0, 0, 5, 1 << 20, 2 << 20, 4 << 20)]
    calls = [call for call in rng.choices(kinds, k=300) for _ in range(rng.choice([1, 2, 7]))]
    async with aio.Client(place.client).open(place / "f", "rb") as file:
        await compare_reads(file, io.BytesIO(data), [*calls, ("seek", 0), ("read", 1), ("read", 1)])
        assert await file.read_ranges([(3, 9)]) == [data[3:9]]
        with pytest.raises((OSError, ValueError)):
            await file.seek(-1)
    assert file.closed
    for call in (file.read(1), file.readline(), file.seek(0), file.tell()):
        with pytest.raises(ValueError, match="closed"):
            await call


@pytest.mark.parametrize("newline", [None, "", "\r\n"])
@in_loop
async def test_text_reads_match_a_built_in_file(tmp_path, newline):
    rng = random.Random(1)
    path = tmp_path / "f"
    path.write_bytes(
        "".join(rng.choices(["é", "word", "😀", "\n", "\r", "\r\n"], k=30_000)).encode()
    )
    kinds = [("read", 0), ("read", 3), ("read", 900), ("readline",), ("readline", 2)]
    async with aio.open(path, newline=newline) as file:
        with path.open(encoding="utf-8", newline=newline) as model:
            marks = [(0, 0)]
            for call in rng.choices(kinds, k=100):
                await compare_reads(file, model, [call] * rng.choice([1, 3, 20]))
                if rng.random() < 0.2:
                    marks.append((await file.tell(), model.tell()))
                elif rng.random() < 0.2:
                    ours, theirs = rng.choice(marks)
                    await file.seek(ours), model.seek(theirs)
            await compare_reads(file, model, [("readlines",)])
            await file.seek(0), model.seek(0)
            assert [line async for line in file] == list(model)


@in_loop
async def test_bad_text_is_reported_where_it_is(tmp_path):
    (tmp_path / "f").write_bytes(b"line\n" * 20_000 + b"\xff\n")
    lines = []
    async with aio.open(tmp_path / "f") as file:
        with pytest.raises(UnicodeDecodeError):
            async for line in file:
                lines.append(line)
    assert len(lines) > 18_000 and set(lines) == {"line\n"}


@in_loop
async def test_small_reads_and_writes_share_hops(tmp_path, monkeypatch):
    hops, in_thread = [], tasks.in_thread
    monkeypatch.setattr(tasks, "in_thread", lambda *args: hops.append(1) or in_thread(*args))
    async with aio.open(tmp_path / "f", "wb") as file:
        for _ in range(1000):
            await file.write(bytes(4096))
    async with aio.open(tmp_path / "f", "rb") as file:
        assert [len(await file.read(4096)) for _ in range(1000)] == [4096] * 1000
    assert len(hops) < 25


@in_loop
async def test_tasks_that_share_a_reader_each_get_their_own_part(tmp_path):
    records = [b"%09d\n" % n for n in range(20_000)]
    (tmp_path / "f").write_bytes(b"".join(records))

    async def consume(read):
        return [await read() for _ in range(5000)]

    async with aio.open(tmp_path / "f", "rb") as file:
        readers = [file.readline, lambda: file.read(10)] * 2
        parts = await asyncio.gather(*map(consume, readers))
    assert sorted(record for part in parts for record in part) == records


@in_loop
async def test_a_pipe_is_not_read_ahead_and_has_a_position():
    source, sink = os.pipe()
    async with aio.open(f"/dev/fd/{source}", "rb") as file:
        for count in range(1, 4):
            os.write(sink, b"ping\n")
            assert await file.readline() == b"ping\n"
            assert await file.tell() == 5 * count
    os.close(source), os.close(sink)


@pytest.mark.parametrize("mode", ["r", "rb"])
@in_loop
async def test_a_cancelled_read_skips_nothing(gated, mode):
    client, url, backend = gated
    content = "".join(f"{n}\n" for n in range(300_000))
    keelfs.write_bytes(url.replace("gated", "memory") + "/f", content.encode())
    backend.hold = "far read"
    async with client.open(url + "/f", mode) as file:
        head = await file.read(5) + await file.read(5)
        task = asyncio.create_task(file.read(1_500_000))
        await asyncio.to_thread(backend.held.wait)
        await cancel(task)
        backend.released.finish(None)
        assert head + await file.read() == (content if mode == "r" else content.encode())


@in_loop
async def test_writes(place):
    client, buffer = aio.Client(place.client), bytearray(b"ab")
    file = await client.open(place / "f", "xb")
    assert await file.write(buffer) == 2
    buffer[:] = b"cd"
    await file.write(memoryview(buffer))
    await file.writelines([b"e", bytes(2 << 20)])
    await file.write(b"f")
    assert await file.tell() == (2 << 20) + 6 and not await client.exists(place / "f")
    await file.close()
    await file.close()
    assert file.info.size == (2 << 20) + 6
    with pytest.raises(ValueError, match="closed"):
        await file.write(b"late")
    async with client.open(place / "f", "a") as file:
        await file.write("é")
    assert await client.read_bytes(place / "f") == b"abcde" + bytes(2 << 20) + "fé".encode()


@pytest.mark.parametrize("block", [True, False])
@in_loop
async def test_a_writer_whose_task_is_cancelled_publishes_nothing(place, block):
    place.client.write_bytes(place / "f", b"old")
    opening, written = aio.Client(place.client).open(place / "f", "wb"), asyncio.Event()

    async def write():
        async with contextlib.AsyncExitStack() as stack:
            file = await (stack.enter_async_context(opening) if block else opening)
            await file.write(bytes(2 << 20))
            written.set()
            await asyncio.Event().wait()

    task = asyncio.create_task(write())
    await written.wait()
    await cancel(task)
    task = opening = None
    await asyncio.sleep(0)
    await settle_dropped()
    assert place.client.read_bytes(place / "f") == b"old"


async def settle_dropped():
    gc.collect()
    await asyncio.to_thread(unclosed.wait_for_dropped)


@pytest.mark.parametrize("step", ["write_bytes", "write", "close"])
@in_loop
async def test_a_write_cancelled_in_the_backend_publishes_nothing(gated, step):
    client, url, backend = gated
    file = await client.open(url + "/f", "wb")
    await file.write(b"start")
    backend.hold = "write"
    calls = {
        "write_bytes": lambda: client.write_bytes(url + "/f", b"data"),
        "write": lambda: file.write(bytes(2 << 20)),
        "close": file.close,
    }
    task = asyncio.create_task(calls[step]())
    await asyncio.to_thread(backend.held.wait)
    await cancel(task)
    if step == "write":
        with pytest.raises(OSError, match="discarded"):
            await file.close()
    await file.abort()
    assert await client.listdir(url) == []


@in_loop
async def test_a_cancelled_open_leaves_no_empty_file(tmp_path):
    client, opened, go = keelfs.Client(), threading.Event(), threading.Event()
    blocking_open = client.open
    client.open = lambda *args: (blocking_open(*args), opened.set(), go.wait())[0]
    task = asyncio.ensure_future(aio.Client(client).open(tmp_path / "f", "w"))
    await asyncio.to_thread(opened.wait)
    asyncio.get_running_loop().call_later(0.01, go.set)
    await cancel(task)
    gc.collect()
    assert os.listdir(tmp_path) == []


@in_loop
async def test_threads_are_bounded_and_cancelling_waits_for_them(monkeypatch):
    monkeypatch.setattr(bridge, "THREADS_PER_LOOP", 3)
    started, stopped = threading.Semaphore(0), []

    def work():
        try:
            started.release()
            pause(60)
        finally:
            pause(0.02)
            stopped.append(1)

    jobs = [asyncio.create_task(bridge.offload(work)) for _ in range(10)]
    await asyncio.to_thread(lambda: [started.acquire() for _ in range(3)])
    for job in jobs:
        job.cancel()
    await asyncio.wait(jobs)
    assert len(stopped) == 3 and all(job.cancelled() for job in jobs)
    del job, jobs  # their tracebacks hold the loop's allowance
    await asyncio.sleep(0)
    gc.collect(1)
    assert not bridge._slots


@in_loop
async def test_a_cancelled_readlines_loses_no_line(memory_place, monkeypatch):
    keelfs.write_bytes(url := memory_place / "f", b"one\ntwo\n")

    async def cancelled_at_the_end(function, *args):
        result = await bridge.offload(function, *args)
        if "two" in str(result) and "one\\ntwo" not in str(result):  # the lines, not the content
            raise asyncio.CancelledError
        return result

    async with aio.open(url, "rb") as file:
        with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
            patch.setattr("keelfs.aio.readers.offload", cancelled_at_the_end)
            await file.readlines()
        assert await file.readlines() == [b"one\n", b"two\n"]
        assert await file.tell() == 8


@in_loop
async def test_finished_is_called_on_the_loop(memory_place):
    keelfs.write_bytes(memory_place / "a", b"")
    threads = []
    pairs = [(memory_place / "a", memory_place / "b")]
    await aio.copy_many(pairs, finished=lambda url: threads.append(threading.get_ident()))
    assert threads == [threading.get_ident()]
