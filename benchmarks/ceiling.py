"""The limit that server and link set: the same bytes over bare connections, thrown away.

Requests are signed before the clock starts, nothing waits for a size, and nothing is kept.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from benchmarks.bucket import Prefix, split
from benchmarks.data import KiB, MiB, pieces
from benchmarks.row import Job

CONNECTIONS = 32
CONNECTIONS_FOR_SMALL = 128


@dataclass(frozen=True)
class Request:
    """A GET, unless it has a body."""

    url: str
    span: tuple[int, int] | None = None
    body: memoryview | None = None


class Bare:
    """Bare connections, of which one is open before the clock starts, as for any contender."""

    def __init__(self, job: Job) -> None:
        import boto3
        import pycurl
        from botocore.config import Config

        self._s3 = boto3.client("s3", config=Config(signature_version="s3v4"))
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, CONNECTIONS_FOR_SMALL)
        self.get([(job.warm_up, 0, 1)], 1)()

    def get(self, ranges: Iterable[tuple[str, int, int]], connections: int) -> Callable[[], None]:
        requests = [Request(self._sign("get_object", url), (a, b)) for url, a, b in ranges]
        return lambda: self._perform(requests, connections)

    def put(self, files: Iterable[tuple[str, Any]], connections: int) -> Callable[[], None]:
        requests = [Request(self._sign("put_object", url), body=data) for url, data in files]
        return lambda: self._perform(requests, connections)

    def pages(self, url: str, names: list[str]) -> Callable[[], None]:
        """Every page at once, as if the first name of each were known."""
        bucket, prefix = split(url)
        requests = []
        for last in ["", *names[999:-1:1000]]:
            query = {"Bucket": bucket, "Prefix": f"{prefix}/", "StartAfter": f"{prefix}/{last}"}
            requests.append(Request(self._s3.generate_presigned_url("list_objects_v2", query)))
        return lambda: self._perform(requests, CONNECTIONS)

    def _sign(self, operation: str, url: str) -> str:
        bucket, key = split(url)
        return self._s3.generate_presigned_url(operation, {"Bucket": bucket, "Key": key})

    def _perform(self, requests: list[Request], connections: int) -> None:
        import pycurl

        waiting = requests[::-1]
        idle = [_new_handle() for _ in range(min(connections, len(waiting)))]
        active = {}
        while waiting or active:
            while waiting and idle:
                handle, request = idle.pop(), waiting.pop()
                _aim(handle, request)
                active[handle] = request
                self._multi.add_handle(handle)
            self._multi.perform()
            _, done, failed = self._multi.info_read()
            if failed:
                raise OSError(failed[0][2])
            for handle in done:
                span = active.pop(handle).span
                if span and handle.getinfo(pycurl.SIZE_DOWNLOAD_T) != span[1] - span[0]:
                    raise OSError(f"the reply for bytes {span} has another length")
                self._multi.remove_handle(handle)
                idle.append(handle)
            if not done and (milliseconds := self._multi.timeout()):
                self._multi.select(min(milliseconds, 10) / 1000 if milliseconds > 0 else 0.01)


def _new_handle() -> Any:
    import pycurl

    handle = pycurl.Curl()
    handle.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
    handle.setopt(pycurl.BUFFERSIZE, 512 * KiB)
    handle.setopt(pycurl.FAILONERROR, True)
    handle.setopt(pycurl.WRITEFUNCTION, len)
    handle.setopt(pycurl.HTTPHEADER, ["Expect:"])
    if "AWS_CA_BUNDLE" in os.environ:
        handle.setopt(pycurl.CAINFO, os.environ["AWS_CA_BUNDLE"])
        handle.unsetopt(pycurl.CAPATH)  # With one, libcurl parses the bundle for each connection.
    return handle


def _aim(handle: Any, request: Request) -> None:
    import pycurl

    handle.setopt(pycurl.URL, request.url)
    if request.span:
        handle.setopt(pycurl.RANGE, f"{request.span[0]}-{request.span[1] - 1}")
    if request.body is not None:
        rest = request.body

        def read(size: int) -> memoryview:
            nonlocal rest
            piece, rest = rest[:size], rest[size:]
            return piece

        handle.setopt(pycurl.UPLOAD, True)
        handle.setopt(pycurl.UPLOAD_BUFFERSIZE, 512 * KiB)
        handle.setopt(pycurl.INFILESIZE_LARGE, len(rest))
        handle.setopt(pycurl.READFUNCTION, read)


def _part_size(total: int) -> int:
    return min(max(total // CONNECTIONS + 1, MiB), 16 * MiB)


def _connections(total: int, requests: int) -> int:
    return CONNECTIONS if total / requests >= MiB else CONNECTIONS_FOR_SMALL


def download_fixture(job: Job) -> Callable[[], None]:
    """Every byte of the job's fixture."""
    listing = Prefix(job.remote, job.direct_endpoint).listing()
    total = sum(entry["size"] for entry in listing.values())
    ranges = [
        (f"{job.remote}/{name}", part.start, part.stop)
        for name, entry in listing.items()
        for part in pieces(range(entry["size"]), _part_size(total))
    ]
    ranges.sort(key=lambda each: each[1] - each[2])
    return Bare(job).get(ranges, _connections(total, len(ranges)))


def upload(job: Job, contents: list[memoryview]) -> Callable[[], None]:
    """The given bytes, each part as an object of its own."""
    total = sum(map(len, contents))
    parts = [part for data in contents for part in pieces(data, _part_size(total))]
    parts.sort(key=len, reverse=True)
    files = [(f"{job.remote_scratch}/{index}", part) for index, part in enumerate(parts)]
    return Bare(job).put(files, _connections(total, len(parts)))


def read_local(paths: list[str]) -> Callable[[], None]:
    """A plain read of local files, into one buffer that is used again and again."""
    buffer = bytearray(MiB)

    def read() -> None:
        for path in paths:
            with open(path, "rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    return read
