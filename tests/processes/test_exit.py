"""What becomes of open files when the interpreter exits. Each exit is prompt."""

import os

import pytest

from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import run_python

OPEN_WRITERS = """
import sys, keelfs
large = keelfs.open(sys.argv[1] + "/large", "wb")
large.write(bytes(9 << 20))
text = keelfs.open(sys.argv[1] + "/text", "w")
text.write("new")
"""


def test_unclosed_writers_are_discarded_with_their_parts(wire):
    wire.put("text", b"old")
    _, errors = run_python(OPEN_WRITERS, wire.url, server=wire.relay.server)
    assert errors.count("was discarded") == 2
    assert (wire.keys(), wire.get("text"), wire.uploads()) == (["text"], b"old", [])


@pytest.mark.parametrize("mode", ["w", "wb"])
def test_a_with_block_that_a_daemon_thread_never_ends_is_discarded(tmp_path, mode):
    program = """
        import sys, threading, time, keelfs
        url, mode = sys.argv[1:]
        half_written = threading.Event()

        def save():
            with keelfs.open(url, mode) as file:
                file.write(b"half" if "b" in mode else "half")
                half_written.set()
                time.sleep(3600)

        threading.Thread(target=save, daemon=True).start()
        half_written.wait()
    """
    (tmp_path / "a").write_bytes(b"old")
    _, errors = run_python(program, tmp_path / "a", mode)
    assert "was discarded" in errors
    assert (os.listdir(tmp_path), (tmp_path / "a").read_bytes()) == (["a"], b"old")


def test_exit_does_not_wait_for_a_daemon_threads_requests(moto_wire):
    program = """
        import sys, threading, time, keelfs
        keelfs.configure(timeout=3600)
        file = keelfs.open(sys.argv[1] + "/a", "wb")
        file.write(b"data")
        for work in (file.close, lambda: keelfs.read_bytes(sys.argv[1] + "/b")):
            threading.Thread(target=work, daemon=True).start()
        while keelfs.stats()["requests"] < 2:
            time.sleep(0.01)
    """
    moto_wire.relay.always(faults.stall)
    _, errors = run_python(program, moto_wire.url, server=moto_wire.relay.server)
    assert errors.count("\n") == 1 and "/a' may not have been written" in errors
