import logging
import pickle
import re
import time

import pytest

import keelfs
from keelfs import gfile
from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import run_python


def lines(caplog):
    told = [record.getMessage() for record in caplog.records if record.name == "keelfs.s3"]
    return [line for line in told if "attempt=" in line]


def slow(call):
    time.sleep(0.15)
    return call.forward()


def test_each_attempt_is_one_line(wire, caplog, no_backoff):
    caplog.set_level(logging.DEBUG, "keelfs")
    client = wire.new_client()
    client.write_bytes(wire / "k", bytes(1000))
    wire.relay.inject(faults.refuse(500, "InternalError"), "GetObject")
    client.read_bytes(wire / "k", 10, 110)
    put, failed, get = lines(caplog)
    assert put.startswith(f"PutObject '{wire / 'k'}' status=200 sent=1000 received=0 attempt=1")
    assert re.search("range=10-109 status=500 .* attempt=1", failed)
    assert re.search(r"range=10-109 status=206 sent=0 received=100 attempt=2 request_id=\S", get)
    times = {name: float(ms) for name, ms in re.findall(r"(\w+)=([\d.]+)ms", put)}
    assert 0 < times["connect"] <= times["first_byte"] <= times["total"]
    assert wire.relay.server.settings["secret_key"] not in caplog.text


@pytest.mark.parametrize("call", ["read_bytes", "stat", "write_bytes", "listdir", "remove"])
def test_a_refusal_has_its_request_id(moto_wire, call):
    body, head = faults.error_xml("AccessDenied"), {"x-amz-request-id": "ABC123"}
    moto_wire.relay.always(faults.answer(403, body, head))
    with pytest.raises(PermissionError, match="request ABC123") as raised:
        getattr(moto_wire.client, call)(moto_wire / "k", *[b"x"] * (call == "write_bytes"))
    assert pickle.loads(pickle.dumps(raised.value)).request_id == "ABC123"
    assert gfile.errors.translated(raised.value).request_id == "ABC123"


def test_the_variable_and_the_flag_log_to_standard_error(moto_place, monkeypatch):
    url, server = moto_place / "k", moto_place.server
    program = "import sys, keelfs.cli; keelfs.cli.main(sys.argv[1:])"
    assert "attempt=" not in run_python(program, "cat", url, server=server, status=1)[1]
    assert "status=404" in run_python(program, "cat", "-v", url, server=server, status=1)[1]
    monkeypatch.setenv("KEELFS_LOG", "DEBUG")
    program = "import sys, keelfs; keelfs.write_bytes(sys.argv[1], b'x')"
    assert run_python(program, url, server=server)[1].count("PutObject") == 1
    monkeypatch.setenv("KEELFS_LOG", "loud")
    with pytest.raises(keelfs.SettingError, match="KEELFS_LOG"):
        keelfs.Client()


def test_a_handler_that_writes_through_keelfs_does_not_feed_itself(moto_place):
    program = """
        import logging, sys, time, keelfs
        log = logging.getLogger("keelfs")
        log.addHandler(logging.StreamHandler(stream := keelfs.open(sys.argv[1], "a")))
        log.setLevel("DEBUG")
        for _ in range(2):
            keelfs.write_bytes(sys.argv[1] + ".other", b"x")
            while keelfs.stats()["requests"] != (time.sleep(0.3), keelfs.stats()["requests"])[1]:
                pass
    """
    run_python(program, moto_place / "log", server=moto_place.server, timeout=60)
    logged = moto_place.client.read_bytes(moto_place / "log").decode().splitlines()
    assert [".other" in line for line in logged] == [True, True]


def test_stats_tell_a_slow_server_from_throttling_and_a_cold_cache(moto_wire):
    url = moto_wire.put("k", b"data")

    def stats_under(fault):
        client = moto_wire.new_client()
        moto_wire.relay.inject(fault, "GetObject")
        before = client.stats()["wait_seconds"]
        for _ in range(4):
            client.read_bytes(url)
        return client.stats() | {"wait_seconds": client.stats()["wait_seconds"] - before}

    stats = stats_under(slow)
    assert stats["read_p99_ms"] >= 140 and stats["wait_seconds"] >= 0.14
    assert 0 < stats["read_p50_ms"] <= stats["read_p99_ms"]
    assert (stats["throttled"], stats["write_p50_ms"], stats["misses"], stats["hits"]) == (
        0,
        0,
        1,
        3,
    )
    assert stats_under(faults.refuse(503, "SlowDown"))["throttled"] == 1
    stats = stats_under(faults.refuse(500, "InternalError"))
    assert (stats["throttled"], stats["retries"]) == (0, 1)


def test_percentiles_are_within_a_twentieth():
    counters = keelfs.counters.Counters()
    for milliseconds in range(1, 1001):
        counters.note_latency("list", milliseconds / 1000)
    stats = keelfs.counters.summary(counters.totals())
    assert [stats[f"list_p{n}_ms"] for n in (50, 90, 99)] == pytest.approx([500, 900, 990], 0.05)


def test_threads_that_count_at_once_lose_nothing():
    counters = keelfs.counters.Counters()

    def count(_):
        for _ in range(20_000):
            counters.requests += 1

    keelfs.tasks.for_each(count, range(8), 8)
    assert counters.totals()["requests"] == 160_000


def test_workers_are_counted_once_however_they_start(tmp_path, monkeypatch):
    (script := tmp_path / "main.py").write_text(
        "import multiprocessing, sys, keelfs\n"
        "def work():\n"
        "    keelfs.read_bytes(sys.argv[1]), keelfs.Client().read_bytes(sys.argv[1])\n"
        "if __name__ == '__main__':\n"
        "    keelfs.read_bytes(sys.argv[1]), keelfs.stats(workers=True)\n"
        "    for method in ('fork', 'spawn', 'forkserver'):\n"
        "        (worker := multiprocessing.get_context(method).Process(target=work)).start()\n"
        "        worker.join()\n"
        "        print(keelfs.stats(workers=True)['bytes_read'], keelfs.stats()['bytes_read'])\n"
    )
    (tmp_path / "f").write_bytes(bytes(10))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert run_python(script, tmp_path / "f")[0].splitlines() == ["30 10", "50 10", "70 10"]
    assert list(tmp_path.glob("keelfs-*")) == []
