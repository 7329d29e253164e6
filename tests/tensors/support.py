"""What the tensor tests share."""

import errno
import itertools
import json
import os
import resource
import struct
import tracemalloc
from contextlib import contextmanager

import numpy as np
from hypothesis import strategies as st


def noise(shape, dtype="float32", seed=0):
    """An array of arbitrary bits, NaNs included."""
    dtype = np.dtype(dtype)
    count = int(np.prod(shape, dtype=np.int64))
    data = np.random.default_rng(seed).integers(0, 256, count * dtype.itemsize, np.uint8)
    if dtype.kind == "b":
        data &= 1
    return data.view(dtype).reshape(shape).copy()


def same(actual, expected):
    """Assert equal names, dtypes, shapes and bits, and that each array stands on its own."""
    if isinstance(expected, dict):
        assert sorted(actual) == sorted(expected)
        for name in expected:
            same(actual[name], expected[name])
        return
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.hasobject or expected.dtype.names:
        assert np.array_equal(actual, expected)
    else:
        assert actual.tobytes() == expected.tobytes()
    assert actual.flags.owndata and actual.flags.writeable and actual.flags.aligned


def safetensors_bytes(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


class Reports(list):
    """A `progress=` callback."""

    def __call__(self, done, total):
        self.append((done, total))

    def check(self, total):
        assert {each for _, each in self} == {total}
        assert self == sorted(self) and self[-1] == (total, total)


@contextmanager
def traffic(client):
    """The change in a client's counters."""
    change, before = {}, client.stats()
    yield change
    change.update({name: value - before[name] for name, value in client.stats().items()})


@contextmanager
def allocating_under(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


@contextmanager
def few_descriptors():
    """Room for about 200 more open files."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 200, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def refuse_conditions(patch, place):
    """As a server that claims conditional writes until one is tried."""
    backend = place.client.backend(place.url)

    def refusing(call):
        def write(*arguments):
            if arguments[-1].conditional:
                raise OSError(errno.ENOTSUP, "this server ignores conditions")
            return call(*arguments)

        return write

    for name in "create", "put":
        patch.setattr(backend, name, refusing(getattr(backend, name)))


@st.composite
def mutations(draw, data):
    """`data` after a few of the things that happen to files."""
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        if not data:
            break
        at = draw(st.integers(0, 2**32)) * 7919 % len(data)
        kind = draw(st.sampled_from(["flip", "flip", "set", "digit", "huge", "cut", "drop", "add"]))
        if kind == "flip":
            data[at] ^= 1 << draw(st.integers(0, 7))
        elif kind == "set":
            data[at] = draw(st.integers(0, 255))
        elif kind == "digit":
            data[at] = draw(st.sampled_from(b'0123456789-[]{}(),"'))
        elif kind == "huge":
            data[at : at + 4] = b"\xff\xff\xff\x7f"
        elif kind == "cut":
            del data[at:]
        elif kind == "drop":
            del data[at : at + draw(st.integers(1, 9))]
        else:
            data[at:at] = draw(st.binary(min_size=1, max_size=9))
    return bytes(data)


class Faults:
    """Makes the `step`-th call to a backend fail.

    "before" fails in place of the call, "after" loses the reply of one that worked, and "crash"
    fails it and every later one, so that nothing can be cleaned up.
    """

    def __init__(self, patch, backend, step, kind):
        self.countdown, self.kind, self.struck = itertools.count(step, -1), kind, False
        for name in "stat", "scandir", "remove", "open_direct", "put":
            patch.setattr(backend, name, self._wrap(getattr(backend, name)))
        create = self._wrap(backend.create)

        def faulty_create(*arguments):
            writer = create(*arguments)
            writer.write, writer.commit = self._wrap(writer.write), self._wrap(writer.commit)
            return writer

        patch.setattr(backend, "create", faulty_create)

    def _wrap(self, call):
        def faulty(*arguments):
            left = next(self.countdown)
            if left == 0 or (left < 0 and self.kind == "crash"):
                self.struck = True
                if self.kind == "after" and call.__name__ in ("commit", "remove"):
                    call(*arguments)
                raise OSError(errno.ENOSPC, "injected fault")
            return call(*arguments)

        return faulty
