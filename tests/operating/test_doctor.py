import re
import time

import pytest

from tests.cli.conftest import run as run
from tests.support import fault_kinds as faults


@pytest.fixture
def doctor(run, moto_wire, monkeypatch):
    for name, value in moto_wire.relay.server.environ.items():
        monkeypatch.setenv(name, value)
    moto_wire.put("d/k", b"data")

    def doctor(*arguments):
        outcome = run("--region", "us-east-1", "doctor", *arguments)
        return outcome.status, re.sub(" +", " ", outcome.out.decode())

    return doctor


def test_it_names_each_source_and_writes_nothing(doctor, moto_wire, monkeypatch, tmp_path):
    (tmp_path / "c.toml").write_text(f'["{moto_wire.url}"]\nstat_ttl = 9\n')
    monkeypatch.setenv("KEELFS_CONFIG", str(tmp_path / "c.toml"))
    monkeypatch.setenv("KEELFS_WRITE_ARGS", '{"Metadata": {"a": "hidden"}}')
    status, told = doctor(moto_wire / "d")
    assert status == 0
    assert f"stat_ttl 9.0 (from {tmp_path}/c.toml, for {moto_wire.url}/)" in told
    assert "write_args *** (from KEELFS_WRITE_ARGS)" in told
    assert "region us-east-1 (from an option)" in told
    assert f"endpoint {moto_wire.relay.server.endpoint} (from AWS_ENDPOINT_URL" in told
    assert re.search("credentials from env\n stat allowed\n list allowed\n round trip .* ms", told)
    assert "hidden" not in told and moto_wire.relay.server.settings["secret_key"] not in told
    assert set(moto_wire.relay.operations()) == {"HeadObject", "ListObjectsV2", "GetObject"}


def test_asked_to_write_it_cleans_up(doctor, moto_wire, monkeypatch):
    monkeypatch.setattr("keelfs.cli.doctor._WRITTEN", 8 << 20)
    status, told = doctor(moto_wire / "d/k", "--write")
    assert status == 0
    assert re.search("write .*/s over 8.0 MiB\n read .*/s .*\n conditions honoured\n delete", told)
    assert moto_wire.keys() == ["d/k"]


def test_it_tells_what_is_wrong(doctor, moto_wire):
    assert "Check the bucket's name" in doctor("s3://no-such-bucket/k")[1]
    moto_wire.relay.inject(faults.refuse(503, "SlowDown"), "GetObject")
    assert "The server throttles" in doctor(moto_wire / "d")[1]
    moto_wire.relay.inject(lambda call: time.sleep(0.11) or call.forward(), "HeadObject", times=6)
    assert "slow or far away" in doctor(moto_wire / "d/k")[1]
    moto_wire.relay.always(faults.refuse(403, "AccessDenied"), "GetObject")
    status, told = doctor(moto_wire / "d")
    assert (status, "read FAILED: AccessDenied" in told, "grant these" in told) == (1, True, True)


def test_it_takes_a_local_directory(run, tmp_path):
    assert "  list             allowed" in run("doctor", tmp_path).lines
