"""A program that interrupts `with open(...)` at random moments: `URL COUNT [FACE...]`.

It prints how often each face was interrupted, and fails if a file is ever anything but a whole
one whose block had finished.
"""

import asyncio
import contextlib
import gzip
import io
import json
import random
import signal
import sys
import time
import warnings

import fsspec

import keelfs
from keelfs import aio, tensors
from tests.writers.faces import FACES, fsspec_url, open_in_fsspec


@contextlib.contextmanager
def in_transaction(url):
    # fsspec's own bookkeeping does not survive an interrupt, so the instance is not shared.
    fs, path = fsspec.url_to_fs(fsspec_url(url), skip_instance_cache=True)
    with fs.transaction, fs.open(path, "w") as file:
        yield file


def one_record(data):
    return data[12:-4]


# Each face's block, what it writes, and what decodes its file.
BLOCKS = {
    **{name: (lambda url, face=face: face(url, "w"), str, bytes) for name, face in FACES.items()},
    "binary": (lambda url: keelfs.open(url, "wb"), str.encode, bytes),
    "compressed": (lambda url: open_in_fsspec(url, "w", compression="gzip"), str, gzip.decompress),
    "fsspec.open": (lambda url: fsspec.open(fsspec_url(url), "w"), str, bytes),
    "fsspec.open gzip": (
        lambda url: fsspec.open(fsspec_url(url), "wt", compression="gzip"),
        str,
        gzip.decompress,
    ),
    "wrapped": (lambda url: io.TextIOWrapper(keelfs.open(url, "wb")), str, bytes),
    "buffered": (lambda url: io.BufferedWriter(keelfs.Path(url).open("wb")), str.encode, bytes),
    "transaction": (in_transaction, str, bytes),
    "records": (tensors.RecordWriter, str.encode, one_record),
    "aio": (lambda url: aio.open(url, "w"), str, bytes),
}


class Trials:
    def __init__(self, url, face):
        self.url, self.face = url, face
        self.block, self.encode, self.decode = BLOCKS[face]
        self.finished = set()
        self.loop = asyncio.new_event_loop()
        self.armed, self.task = False, None
        signal.signal(signal.SIGALRM, self.interrupt)

    def interrupt(self, *_):
        if self.task:  # what `asyncio.run` makes of Ctrl-C
            self.loop.call_soon_threadsafe(self.task.cancel)
        elif self.armed:
            raise KeyboardInterrupt

    def save(self, text):
        with self.block(self.url) as file:
            if self.face != "records":
                file.write(self.encode(text[:3]))
            file.write(self.encode(text if self.face == "records" else text[3:]))
            self.finished.add(text.encode())

    async def save_async(self, text):
        async with self.block(self.url) as file:
            await file.write(text[:3])
            await file.flush()
            await file.write(text[3:])
            self.finished.add(text.encode())

    def run(self, text, delay):
        """Return whether the interrupt came in time."""
        try:
            if self.face == "aio":
                self.task = self.loop.create_task(self.save_async(text))
                signal.setitimer(signal.ITIMER_REAL, delay)
                self.loop.run_until_complete(self.task)
            else:
                self.armed = True
                signal.setitimer(signal.ITIMER_REAL, delay)
                self.save(text)
            self.armed = False
        except (KeyboardInterrupt, asyncio.CancelledError):
            return True
        except OSError as error:  # a wrapper closes even after its last write was interrupted
            assert isinstance(error.__context__, KeyboardInterrupt)
            return True
        finally:
            self.armed = False
            signal.setitimer(signal.ITIMER_REAL, 0)
        return False

    def check(self):
        content = self.decode(keelfs.read_bytes(self.url))
        assert content in self.finished, (self.face, content)


def main(url, count, *faces):
    rng, interrupted = random.Random(0), {}
    warnings.simplefilter("ignore")
    for face in faces or BLOCKS:
        trials, durations = Trials(f"{url}/{face}", face), []
        for _ in range(5):
            began = time.perf_counter()
            trials.run("the old file", 0)
            durations.append(time.perf_counter() - began)
        interrupted[face] = 0
        for number in range(20 * int(count)):
            with contextlib.redirect_stderr(io.StringIO()):  # discards are told there
                delay = rng.uniform(1e-6, 1.2 * min(durations))
                interrupted[face] += trials.run(f"new file {number}", delay)
            trials.check()
            if interrupted[face] == int(count):
                break
    print(json.dumps(interrupted))


if __name__ == "__main__":
    main(*sys.argv[1:])
