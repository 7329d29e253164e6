"""Promise 10 for writers: each takes what it holds, and their parts in flight share one bound."""

import threading
from unittest.mock import AsyncMock, Mock

import keelfs
from keelfs import http
from tests.support.fault_fixtures import MIB, content, run_python
from tests.support.fault_kinds import answer


def test_a_writers_memory_follows_what_it_holds(moto_place):
    program = """
        import resource, sys
        import keelfs

        def peak():
            unit = 1 if sys.platform == "darwin" else 1024
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

        keelfs.open(sys.argv[1], "wb").abort()
        # Linux hands the parent's peak down to a child, so begin above it.
        ballast = b"1" * peak()
        before, data = peak(), b"1" * 300_000
        files = [keelfs.open(sys.argv[1], "wb") for _ in range(300)]
        for file in files:
            file.write(data)
        print((peak() - before) / (len(files) * len(data)))
        for file in files:
            file.abort()
    """
    assert float(run_python(program, moto_place / "a", server=moto_place.server)[0]) < 2


def test_streams_share_a_bound_on_parts_in_flight(moto_wire, monkeypatch):
    monkeypatch.setattr(keelfs.Settings, "transfer_bytes", 3 * MIB)
    monkeypatch.setattr("keelfs.filesystems.object_store.writing.part_size", lambda total: MIB)
    lock, waiting, most, parts = threading.Lock(), set(), [], {}

    def slow(call):
        with lock:
            waiting.add(call)
            most.append(len(waiting))
        threading.Event().wait(0.1)
        parts[call.key, int(call.query["partNumber"])] = call.body
        with lock:
            waiting.remove(call)
        return answer(200, headers={"etag": "v"})(call)

    moto_wire.relay.always(slow, "UploadPart")
    moto_wire.relay.always(answer(200, b"<Done><ETag>v</ETag></Done>"), "CompleteMultipartUpload")
    files = [moto_wire.client.open(moto_wire / str(number), "wb") for number in range(4)]
    for part in range(1, 4):
        for number, file in enumerate(files):
            file.write(content(MIB, 10 * number + part))
    for file in files:
        file.write(b"end")
    assert 2 <= max(most) <= 3
    for file in files:
        file.close()
    for number in range(4):
        whole = all(parts[str(number), n] == content(MIB, 10 * number + n) for n in (1, 2, 3))
        assert whole and parts[str(number), 4] == b"end"


def test_streams_that_stay_open_keep_no_more_used_buffers_than_the_budget():
    class Sent(http.Parts):
        send = join = discard = AsyncMock()

    pool, session = http.PartBuffers(2 * MIB), Mock(**{"limits.streams.count": 8})
    session.counters.bytes_written, filling = 0, []
    for _ in range(6):
        (part := pool.take(MIB))[0] = 1
        pool.send(part, Sent(session, "s3://bucket/a"))
        filling.append(pool.take(MIB))
    assert [part[0] for part in filling] == [1, 1, 0, 0, 0, 0]
