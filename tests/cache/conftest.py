import threading

import pytest

import keelfs
from keelfs import tasks


class Clock:
    def __init__(self):
        self.time = 1000.0

    def __call__(self):
        return self.time


class Gate:
    """Holds the answers of a backend's method back, so that a test decides what overlaps."""

    def __init__(self, backend, method):
        self.calls = []
        self.opened = threading.Event()
        self._arrivals = threading.Semaphore(0)
        real = getattr(backend, method)
        if method == "stat" and backend.reads_describe:  # there, it only runs `stat_async`
            ask = backend.stat_async
            backend.stat_async = lambda url: tasks.in_thread(self._call, url)
            real = lambda url: tasks.run(ask(url))  # noqa: E731
        else:
            setattr(backend, method, self._call)
        self._real = real

    def _call(self, url, *args):
        self.calls.append(url)
        try:
            return self._real(url, *args)
        finally:
            self._arrivals.release()
            assert self.opened.wait(60)

    def wait_for(self, count):
        for _ in range(count):
            assert self._arrivals.acquire(timeout=60)


@pytest.fixture(autouse=True)
def exact_counts(no_hedges):
    pass


@pytest.fixture
def gate():
    return Gate


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def cached(place, clock):
    """Makes clients with the cache on. `place.client` plays the other program."""
    return lambda **settings: keelfs.Client(**place.settings, cache=True, clock=clock, **settings)


@pytest.fixture
def cost():
    """`cost(client, action)` runs the action, and returns what it added to each counter."""

    def measure(client, action):
        before = client.stats()
        action()
        return {name: count - before[name] for name, count in client.stats().items()}

    return measure
