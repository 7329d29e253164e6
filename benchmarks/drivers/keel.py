"""keelfs, by its own calls and through each face."""

import asyncio

from benchmarks.data import TAIL, pieces
from benchmarks.drivers.base import Driver, count_names
from benchmarks.drivers.peers import Fsspec


class Native(Driver):
    def __init__(self, url):
        import keelfs

        self.keelfs = keelfs
        self.read, self.write, self.open = keelfs.read_bytes, keelfs.write_bytes, keelfs.open
        self.read_many, self.write_many = keelfs.read_many, keelfs.write_many
        self.read_ranges, self.rmtree = keelfs.read_ranges, keelfs.rmtree
        self.walk, self.glob = keelfs.walk, keelfs.glob

    def size_each(self, urls):
        return [info.size for info in map(self.keelfs.stat, urls)]

    def size_many(self, urls):
        return [info.size for info in self.keelfs.stat_many(urls)]

    def find(self, url):
        return (info.url for info in self.keelfs.find(url))


class ThroughFsspec(Fsspec):
    def __init__(self, url):
        super().__init__(f"keel+{url}" if "://" in url else f"keel+file://{url}")

    def path(self, url):
        return self.fs._strip_protocol(f"keel+{url}" if "://" in url else url)


class ThroughGfile(Driver):
    def __init__(self, url):
        from keelfs import gfile

        self.stat, self.open = gfile.stat, gfile.GFile
        self.walk, self.glob, self.rmtree = gfile.walk, gfile.glob, gfile.rmtree

    def read(self, url):
        with self.open(url, "rb") as file:
            return file.read()

    def write(self, url, data):
        with self.open(url, "wb") as file:
            file.write(data)

    def size_each(self, urls):
        return [status.length for status in map(self.stat, urls)]


class ThroughPath(Driver):
    def __init__(self, url):
        from keelfs import Path

        self.path, self.read, self.write = Path, Path.read_bytes, Path.write_bytes
        self.open, self.walk = Path.open, Path.walk

    def size_each(self, paths):
        return [path.stat().st_size for path in paths]

    def glob_below(self, path, pattern):
        return list(path.glob(pattern))


def _awaited(method):
    def run(self, *arguments):
        return self.loop.run_until_complete(method(self, *arguments))

    return run


class ThroughAio(Driver):
    def __init__(self, url):
        from keelfs import aio

        self.aio, self.loop = aio, asyncio.new_event_loop()

    @_awaited
    async def read(self, url):
        return await self.aio.read_bytes(url)

    @_awaited
    async def write(self, url, data):
        await self.aio.write_bytes(url, data)

    @_awaited
    async def read_each(self, urls):
        return [await self.aio.read_bytes(url) for url in urls]

    @_awaited
    async def read_many(self, urls):
        return await self.aio.read_many(urls)

    @_awaited
    async def write_many(self, files):
        await self.aio.write_many(files)

    @_awaited
    async def read_ranges(self, url, ranges):
        return await self.aio.read_ranges(url, ranges)

    @_awaited
    async def size_each(self, urls):
        return [(await self.aio.stat(url)).size for url in urls]

    @_awaited
    async def size_many(self, urls):
        return [info.size for info in await self.aio.stat_many(urls)]

    @_awaited
    async def open_each(self, urls):
        contents = []
        for url in urls:
            async with self.aio.open(url, "rb") as file:
                contents.append(await file.read())
        return contents

    @_awaited
    async def read_in_steps(self, url, step):
        total, kept = 0, []
        async with self.aio.open(url, "rb") as file:
            while piece := await file.read(step):
                total += len(piece)
                kept.append(piece[TAIL])
        return total, kept

    @_awaited
    async def write_in_steps(self, url, data, step):
        async with self.aio.open(url, "wb") as file:
            for piece in pieces(data, step):
                await file.write(piece)

    @_awaited
    async def seek_and_read(self, url, ranges):
        contents = []
        async with self.aio.open(url, "rb") as file:
            for start, end in ranges:
                await file.seek(start)
                contents.append(await file.read(end - start))
        return contents

    @_awaited
    async def read_lines(self, url, every):
        index, total, kept = 0, 0, []
        async with self.aio.open(url, "r") as file:
            async for line in file:
                total += len(line)
                if not index % every:
                    kept.append(line[TAIL])
                index += 1
        return total, kept

    @_awaited
    async def append_each(self, url, additions):
        for addition in additions:
            async with self.aio.open(url, "ab") as file:
                await file.write(addition)

    @_awaited
    async def count_files(self, url):
        return count_names([info.url async for info in self.aio.find(url)])

    @_awaited
    async def walk_files(self, url):
        return [name async for _, _, names in self.aio.walk(url) for name in names]

    @_awaited
    async def glob_below(self, url, pattern):
        return await self.aio.glob(f"{url}/{pattern}")

    @_awaited
    async def rmtree(self, url):
        await self.aio.rmtree(url)
