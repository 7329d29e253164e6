"""The peers, on their defaults, called as their documentation advises."""

import asyncio
import io
import os
from functools import partial

from benchmarks.bucket import open_store, split
from benchmarks.data import pieces, sample
from benchmarks.drivers.base import THREADS, Driver, on_threads


class Fsspec(Driver):
    """The filesystem that fsspec has for the URL: s3fs, or its own local or memory one."""

    def __init__(self, url):
        import fsspec

        self.fs = fs = fsspec.url_to_fs(url)[0]
        self.read, self.write, self.open, self.size = fs.cat_file, fs.pipe_file, fs.open, fs.size
        self.find, self.walk, self.glob = fs.find, fs.walk, fs.glob
        self.size_many, self.write_many = fs.sizes, fs.pipe
        self.rmtree = partial(fs.rm, recursive=True)

    def path(self, url):
        return url.removeprefix("s3://")

    def read_many(self, paths):
        contents = self.fs.cat(paths)
        return [contents[path] for path in paths]

    def read_ranges(self, path, ranges):
        starts, ends = map(list, zip(*ranges, strict=True))
        return self.fs.cat_ranges([path] * len(ranges), starts, ends)


class _InBucket(Driver):
    def __init__(self, url):
        self.bucket = split(url)[0]
        self.endpoint = os.environ.get("AWS_ENDPOINT_URL")

    def path(self, url):
        return split(url)[1]


class Boto3(_InBucket):
    """Managed transfers for large objects, and plain requests for small ones."""

    def __init__(self, url):
        import boto3.s3.transfer
        from botocore.config import Config

        super().__init__(url)
        self.s3 = boto3.client("s3", config=Config(max_pool_connections=THREADS))

    def read(self, key):
        buffer = io.BytesIO()
        self.s3.download_fileobj(self.bucket, key, buffer)
        return buffer.getvalue()

    def write(self, key, data):
        self.s3.upload_fileobj(io.BytesIO(data), self.bucket, key)

    def read_each(self, keys):
        return list(map(self._get, keys))

    def read_many(self, keys):
        return on_threads(self._get, keys)

    def read_ranges(self, key, ranges):
        return on_threads(partial(self._get_range, key), ranges)

    def seek_and_read(self, key, ranges):
        return [self._get_range(key, span) for span in ranges]

    def read_in_steps(self, key, step):
        body = self.s3.get_object(Bucket=self.bucket, Key=key)["Body"]
        return sample(body.iter_chunks(step))

    def size(self, key):
        return self.s3.head_object(Bucket=self.bucket, Key=key)["ContentLength"]

    def find(self, key):
        pages = self.s3.get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=self.bucket, Prefix=f"{key}/"):
            yield from (entry["Key"] for entry in page.get("Contents", ()))

    def _get(self, key, **options):
        return self.s3.get_object(Bucket=self.bucket, Key=key, **options)["Body"].read()

    def _get_range(self, key, span):
        return self._get(key, Range=f"bytes={span[0]}-{span[1] - 1}")


class Obstore(_InBucket):
    """obstore, with asyncio for many objects at once."""

    def __init__(self, url):
        super().__init__(url)
        self.store = open_store(self.bucket, self.endpoint)
        self.write = self.store.put

    def read(self, key):
        return self.store.get(key).bytes()

    def read_many(self, keys):
        async def read(key, slots):
            async with slots:
                return await (await self.store.get_async(key)).bytes_async()

        async def read_all():
            slots = asyncio.Semaphore(THREADS)
            return await asyncio.gather(*(read(key, slots) for key in keys))

        # Not asyncio.run, which formats the result while it restores the SIGINT handler.
        return asyncio.new_event_loop().run_until_complete(read_all())

    def read_ranges(self, key, ranges):
        starts, ends = zip(*ranges, strict=True)
        return self.store.get_ranges(key, starts=starts, ends=ends)

    def open(self, key, mode):
        import obstore

        return obstore.open_writer(self.store, key)

    def size(self, key):
        return self.store.head(key)["size"]

    def find(self, key):
        return (entry["path"] for page in self.store.list(key, chunk_size=1000) for entry in page)


class Crt(_InBucket):
    """The AWS Common Runtime, as the S3 connector for PyTorch drives it."""

    def __init__(self, url):
        from s3torchconnectorclient._mountpoint_s3_client import MountpointS3Client

        super().__init__(url)
        self.client = MountpointS3Client(
            os.environ["AWS_REGION"], endpoint=self.endpoint, force_path_style=bool(self.endpoint)
        )

    def read(self, key):
        buffer = io.BytesIO()
        buffer.writelines(self.client.get_object(self.bucket, key))
        return buffer.getvalue()

    def write(self, key, data):
        self.write_in_steps(key, data, len(data))

    def read_in_steps(self, key, step):
        # Its parts are whole multiples of any step used here.
        parts = self.client.get_object(self.bucket, key)
        return sample(piece for part in parts for piece in pieces(part, step))

    def write_in_steps(self, key, data, step):
        stream = self.client.put_object(self.bucket, key)
        for piece in pieces(data, step):
            stream.write(piece)
        stream.close()
