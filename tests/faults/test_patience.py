"""Outages, throttling and slow resolvers are sat out; a wrong address is not."""

import logging
import queue
import random
import socket
import threading
import time
from types import SimpleNamespace

import pytest

import keelfs
from keelfs.http import limits, retries
from keelfs.tasks import timers
from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import MIB, content, run_python
from tests.support.fault_relay import Answer, Hangup


@pytest.fixture
def clock(monkeypatch):
    """The clock of the retries, which moves by each wait instead of anyone waiting."""
    clock = SimpleNamespace(now=1000.0)

    def backoff(failures):
        clock.now += min(0.02 * 2 ** min(failures, 10), 4) / 2
        return 0

    monkeypatch.setattr(retries, "backoff", backoff)
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


OUTAGES = [faults.reset, faults.internal_error, faults.bad_gateway]


@pytest.mark.parametrize("fault", OUTAGES)
def test_a_read_waits_for_a_server_that_has_answered(moto_wire, clock, fault):
    client, url = moto_wire.client, moto_wire.put("a", b"data")
    client.stat(url)
    back = clock.now + 170
    moto_wire.relay.always(fault, where=lambda call: clock.now < back)
    assert client.read_bytes(url) == b"data"
    assert clock.now >= back


def test_a_streamed_upload_outlasts_an_outage(moto_wire, clock):
    data = content(9 * MIB)
    moto_wire.client.exists(moto_wire / "a")
    with moto_wire.client.open(moto_wire / "a", "wb") as file:
        back = clock.now + 60
        moto_wire.relay.always(faults.reset, where=lambda call: clock.now < back)
        file.write(data)
    assert moto_wire.get("a") == data and clock.now >= back


def test_a_glitch_after_an_outage_is_not_the_last_straw(moto_wire, clock):
    client, url = moto_wire.client, moto_wire.put("a", b"data")
    client.stat(url)
    script = [faults.reset] * 20 + [faults.expired_token, faults.refuse(400, "RequestTimeout")]
    moto_wire.relay.always(lambda call: script.pop(0)(call), where=lambda call: bool(script))
    assert client.read_bytes(url) == b"data" and not script


def test_a_long_first_request_that_is_cut_is_sent_again(moto_wire, clock):
    def cut_late(call):
        clock.now += 10
        call.reset()

    moto_wire.relay.inject(cut_late, "PutObject")
    moto_wire.client.write_bytes(moto_wire / "a", b"1")
    assert moto_wire.get("a") == b"1"


def test_patience_ends_once_for_all_requests(moto_wire, clock):
    client, url = moto_wire.client, moto_wire.put("a", b"data")
    client.stat(url)
    moto_wire.relay.always(faults.reset)
    waits = []
    for _ in range(2):
        began = clock.now
        with pytest.raises(ConnectionError):
            client.read_bytes(url)
        waits.append(clock.now - began)
    assert 180 <= waits[0] < 185 and waits[1] < 20


def test_a_wrong_address_is_not_waited_for(moto_wire, dead_end, clock):
    moto_wire.relay.always(faults.bad_gateway)  # as a proxy answers for a host that is not there
    for endpoint in (dead_end, moto_wire.relay.server.endpoint):
        began = clock.now
        with pytest.raises(OSError, match=r"failed|502"):
            keelfs.Client(endpoint_url=endpoint).read_bytes("s3://bucket/a")
        assert clock.now - began < 15


@pytest.mark.parametrize("code", ["ThrottlingException", "RequestLimitExceeded", "SlowDownRead"])
def test_throttling_is_known_by_its_code(moto_wire, clock, code):
    moto_wire.relay.inject(faults.refuse(400, code), times=20)
    moto_wire.client.write_bytes(moto_wire / "a", b"1")
    assert moto_wire.get("a") == b"1"


def test_a_throttled_batch_finishes(moto_wire):
    lock, bucket = threading.Lock(), SimpleNamespace(tokens=20.0, at=time.monotonic())

    def limited(call):
        with lock:
            now = time.monotonic()
            bucket.tokens, bucket.at = min(bucket.tokens + (now - bucket.at) * 100, 20), now
            if bucket.tokens < 1:
                return faults.slow_down(call)
            bucket.tokens -= 1
        return Answer(200, {"etag": '"v"'}, call.key.encode())

    moto_wire.relay.always(limited)
    keys = list(map(str, range(250)))
    assert moto_wire.client.read_many([moto_wire / key for key in keys]) == [
        key.encode() for key in keys
    ]


def sent_in_each_second(pacer, admitted, seconds):
    """Offer a request every millisecond to a server that admits so many in a second."""
    start, counts = time.monotonic(), []
    for second in range(seconds):
        counts.append(0)
        for tenth in range(10):
            room = admitted(second) / 10
            for tick in range(100):
                if not pacer.delay(start + second + tenth / 10 + tick / 1000):
                    counts[-1] += 1
                    pacer.finished += 1
                    pacer.throttled += (room := room - 1) < 0
    return counts


def test_the_rate_follows_what_the_server_admits():
    sent = sent_in_each_second(limits.Pacer(), lambda second: 100 if second < 10 else 5000, 20)
    assert all(80 <= count <= 150 for count in sent[3:10])
    assert sent[-1] == 1000


def test_a_few_refusals_slow_nothing_down():
    assert sent_in_each_second(limits.Pacer(), lambda second: 950, 5) == [1000] * 5


def test_a_dripping_reply_is_asked_for_again(moto_wire):
    client, url = moto_wire.new_client(timeout=0.3), moto_wire.put("a", data := content(5000))

    def drip(call):
        call.send(reply := call.forward(), only=1)
        for index in range(1, len(reply.body)):
            time.sleep(0.05)
            call._connection.sendall(reply.body[index : index + 1])
        raise Hangup

    moto_wire.relay.inject(drip, "GetObject")
    assert client.read_bytes(url) == data
    assert client.stats()["retries"] == 1
    moto_wire.relay.always(drip, "GetObject")
    with pytest.raises(TimeoutError, match="Only"):
        moto_wire.new_client(timeout=0.3, max_attempts=2).read_bytes(url)


def test_a_slow_resolver_is_not_a_connect_timeout(moto_wire, monkeypatch):
    look_up = socket.getaddrinfo

    def slowly(name, *rest, **options):
        if name == "slow.invalid":
            time.sleep(0.5)
        return look_up("127.0.0.1", *rest, **options)

    moto_wire.relay.always(faults.answer(200, b"data"))
    monkeypatch.setattr(socket, "getaddrinfo", slowly)
    endpoint = f"http://slow.invalid:{moto_wire.relay.server.port}"
    client = moto_wire.new_client(endpoint_url=endpoint, connect_timeout=0.3, max_attempts=1)
    assert client.read_bytes(moto_wire / "a") == b"data"


def test_a_retry_leaves_the_programs_random_numbers_alone(moto_wire):
    url = moto_wire.put("a", b"data")
    moto_wire.relay.inject(faults.slow_down)
    before = random.getstate()
    assert moto_wire.client.read_bytes(url) == b"data"
    assert random.getstate() == before and moto_wire.client.stats()["retries"] == 1


def test_retry_after_is_honoured(moto_wire, monkeypatch):
    waits, sleep = [], keelfs.tasks.sleep
    monkeypatch.setattr(keelfs.tasks, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    moto_wire.relay.inject(faults.answer(429, headers={"retry-after": "7"}))
    moto_wire.client.write_bytes(moto_wire / "a", b"1")
    assert 7 <= max(waits) < 8


def test_a_log_handler_may_write_through_keelfs(moto_wire):
    program = """
        import logging, sys, keelfs

        class Upload(logging.Handler):
            def emit(self, record):
                keelfs.write_bytes(f"{sys.argv[1]}/{record.name}", record.getMessage().encode())

        logging.basicConfig(level=logging.INFO, handlers=[Upload()])
        logging.info("step 1")
        while not keelfs.exists(f"{sys.argv[1]}/keelfs.s3"):
            pass
    """
    moto_wire.relay.inject(faults.slow_down, "PutObject")
    run_python(program, moto_wire.url, server=moto_wire.relay.server, timeout=60)
    assert moto_wire.get("root") == b"step 1"
    assert b"SlowDown" in moto_wire.get("keelfs.s3")


def test_a_handlers_own_retries_are_not_logged_without_end(moto_wire, no_backoff):
    client, records = moto_wire.new_client(max_attempts=2), []

    class Upload(logging.Handler):
        def emit(self, record):
            records.append(record)
            with pytest.raises(OSError):
                client.write_bytes(moto_wire / "log", b"")

    moto_wire.relay.always(faults.slow_down)
    log = logging.getLogger("keelfs.s3")
    log.addHandler(handler := Upload())
    log.setLevel(logging.INFO)
    try:
        with pytest.raises(OSError):
            client.read_bytes(moto_wire / "a")
        for _ in range(5):
            keelfs.tasks.logs_written().result()
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
    assert len(records) == 1


def test_a_handler_that_fails_silences_no_later_record(capsys):
    log, seen = keelfs.tasks.logger("keelfs.test"), queue.SimpleQueue()

    class Fragile(logging.Handler):
        def emit(self, record):
            seen.put(1 / record.args[0])

    log.addHandler(Fragile())
    log.addFilter(lambda record: record.args != (1,))
    for number in range(3):
        keelfs.tasks.in_thread(log.warning, "%d", number).result()
    assert seen.get(timeout=30) == 1 / 2
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_a_waiter_that_fails_ends_no_later_wait(capsys):
    (failing := keelfs.tasks.Future()).when_done(lambda: 1 / 0)
    timers.finish_after(0, failing)
    assert keelfs.tasks.sleep(0.01).wait(30)
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_a_debug_handler_may_write_while_a_role_is_assumed(moto_server, tmp_path):
    (tmp_path / "config").write_text(
        "[profile keys]\naws_access_key_id = a\naws_secret_access_key = b\n"
        "[profile role]\nsource_profile = keys\nrole_arn = arn:aws:iam::123456789012:role/job\n"
    )
    program = """
        import logging, os, sys, keelfs
        url, os.environ["AWS_CONFIG_FILE"] = sys.argv[1:]

        class Upload(logging.Handler):
            def emit(self, record):
                if record.name == "root":
                    print(keelfs.Client(profile="role").write_bytes(url, b"line").size)

        logging.basicConfig(level=logging.DEBUG, handlers=[Upload()])
        logging.info("step 1")
    """
    url = f"s3://{moto_server.new_bucket()}/log"
    assert run_python(program, url, tmp_path / "config", server=moto_server, timeout=30)[0] == "4\n"


def test_a_slow_credential_program_holds_up_nothing_else(moto_wire, tmp_path):
    (tmp_path / "keys.sh").write_text(
        f"mkdir {tmp_path}/asked; while [ ! -e {tmp_path}/go ]; do sleep 0.02; done\n"
        """echo '{"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "b"}'"""
    )
    (tmp_path / "config").write_text(f"[profile slow]\ncredential_process = sh {tmp_path}/keys.sh")
    program = """
        import os, sys, threading, time, keelfs
        url, folder = sys.argv[1:]
        os.environ["AWS_CONFIG_FILE"] = f"{folder}/config"
        client = keelfs.Client(profile="slow")
        reader = threading.Thread(target=lambda: print(client.read_bytes(url), flush=True))
        reader.start()
        while not os.path.exists(f"{folder}/asked"):
            time.sleep(0.01)
        keelfs.Client().read_bytes(f"{folder}/config")
        if not (child := os.fork()):
            keelfs.write_bytes(f"{folder}/go", b"")
            os._exit(client.read_bytes(url) != b"data")
        assert os.waitpid(child, 0)[1] == 0
    """
    url = moto_wire.put("a", b"data")
    output, _ = run_python(program, url, tmp_path, server=moto_wire.relay.server, timeout=60)
    assert output == "b'data'\n"
