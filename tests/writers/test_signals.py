"""Ctrl-C at any moment, and signal handlers that use the writer that they have interrupted."""

import json
import signal
import sys

import pytest

import keelfs
from keelfs import tensors
from keelfs.http import Parts
from tests.support.fault_fixtures import MIB, content, run_python
from tests.writers.faces import FACES, as_mode
from tests.writers.interrupted import BLOCKS

INTERRUPTED = "import sys; from tests.writers.interrupted import main; main(*sys.argv[1:])"


def interrupt(place, count, *faces):
    output, _ = run_python(
        INTERRUPTED, place.url, str(count), *faces, server=place.server, timeout=3000
    )
    assert json.loads(output) == dict.fromkeys(faces or BLOCKS, count)


def test_interrupts_never_change_the_old_file(memory_place):
    interrupt(memory_place, 300)


@pytest.mark.heavy
def test_interrupts_on_disk_and_on_s3(posix_place, minio_place):
    interrupt(posix_place, 300)
    interrupt(minio_place, 30)


@pytest.mark.soak
@pytest.mark.timeout(3000)
@pytest.mark.parametrize("face", BLOCKS)
@pytest.mark.parametrize("kind", ["posix", "memory"])
def test_twenty_thousand_interrupts(request, kind, face):
    interrupt(request.getfixturevalue(f"{kind}_place"), 20_000, face)


def test_a_handler_that_flushes_during_an_upload(moto_place, monkeypatch):
    data, drain, refused = content(9 * MIB), Parts.drain, []

    def handler(*_):
        try:
            file.flush()
        except RuntimeError as error:
            refused.append(str(error))

    def slow_drain(*arguments):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGUSR1)
        drain(*arguments)

    monkeypatch.setattr(Parts, "drain", slow_drain)
    earlier = signal.signal(signal.SIGUSR1, handler)
    try:
        with moto_place.client.open(moto_place / "a", "wb") as file:
            file.write(data[:100])
            file.write(data[100:])
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert len(refused) == 1 and "reentrant" in refused[0]
    assert moto_place.client.read_bytes(moto_place / "a") == data


def at_step(step, handler, work):
    """Run `handler` where a signal could: as `work` enters a function, or a C call returns."""
    left = step

    def count(frame, event, _):
        nonlocal left
        if event in ("call", "c_return") and (left := left - 1) == -1:
            handler()

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return left < 0


def attempt(done, name, call, *arguments):
    try:
        call(*arguments)
        done.append(name)
    except (RuntimeError, ValueError, OSError):
        pass


@pytest.mark.parametrize("call", ["write", "flush", "close", "abort"])
@pytest.mark.parametrize(
    ("face", "mode"),
    [*((face, mode) for face in FACES for mode in ("w", "wb")), ("native", "a"), ("records", "wb")],
)
def test_a_handler_at_every_step_gives_the_right_bytes_or_an_error(memory_place, face, mode, call):
    url, pieces = memory_place / "file", {"a": "a" * 9, "b": "b" * 300_000, "write": "!"}

    def trial(step):
        keelfs.write_bytes(url, b"")
        file = tensors.RecordWriter(url) if face == "records" else FACES[face](url, mode)
        done = []

        def handler():
            arguments = [as_mode(mode, "!")] if call == "write" else []
            attempt(done, call, getattr(file, call, file.close), *arguments)

        def work():
            for name in "ab":
                attempt(done, name, file.write, as_mode(mode, pieces[name]))
            attempt(done, "end", file.close)

        reached = at_step(step, handler, work)
        stored = keelfs.read_bytes(url)
        found = b"".join(tensors.read_records(url)) if face == "records" else stored
        written = "".join(pieces.get(name, "") for name in done).encode()
        if not found:  # someone must have asked for that, or been told
            assert not written or "abort" in done or not {"end", "close"} & set(done)
        else:
            assert found.count(b"!") == written.count(b"!")
            assert found.replace(b"!", b"") == written.replace(b"!", b"")
            assert b"a!a" not in found and b"b!b" not in found
        return reached

    steps = 0
    while trial(steps):
        steps += 1
    assert steps > 20
