"""Settings: in code, in the environment, under prefixes, and in pickles."""

import dataclasses
import os
import pickle
import subprocess
import sys

import boto3
import pytest

import keelfs
from keelfs import Client, SettingError
from keelfs.client import default_client, shared_client
from tests.support.fault_fixtures import run_python


def test_the_defaults():
    values = dataclasses.asdict(Client().settings())
    expected = {"stat_ttl": 5, "missing_ttl": 0, "listing_ttl": 0, "cache_bytes": 256 << 20}
    expected |= {"cache_dir": None, "immutable": False, "durable": False}
    assert {name: values[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("stat_ttl", "0.5", 0.5),
        ("cache", "off", False),
        ("immutable", " True ", True),
        ("cache_bytes", "1048576", 1 << 20),
        ("cache_bytes", "1.5GiB", 3 << 29),
        ("cache_bytes", "500 MB", 500_000_000),
        ("concurrency", "7", 7),
        ("write_args", '{"StorageClass": "GLACIER_IR"}', {"StorageClass": "GLACIER_IR"}),
        ("stat_ttl", "", 5),
        ("stat_ttl", "2s", 2),
        ("missing_ttl", "500 ms", 0.5),
        ("block_ttl", "1h30m", 5400),
        ("timeout", "2min", 120),
        ("timeout", "1 Hour 5 secs", 3605),
        ("stat_ttl", ".5s", 0.5),
        ("stat_ttl", '"5s"\r', 5),
        ("stat_ttl", "''", 5),
        ("stat_ttl", "inf", float("inf")),
        ("cache_bytes", "2Gi", 2 << 30),
        ("cache_bytes", "1e9", 10**9),
        ("stat_entries", "100_000", 100_000),
        ("endpoint_url", " 'HTTP://localhost:9000' ", "http://localhost:9000"),
        ("addressing_style", "Path", "path"),
    ],
)
def test_a_variable_sets_a_setting(monkeypatch, name, text, value):
    monkeypatch.setenv(f"KEELFS_{name.upper()}", text)
    assert getattr(Client().settings(), name) == value


@pytest.mark.parametrize("text", ["$HOME/c", "${HOME}/c", "~/c"])
def test_a_directory_is_expanded_as_a_shell_would(monkeypatch, tmp_path, text):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KEELFS_CACHE_DIR", text)
    assert Client().settings().cache_dir == str(tmp_path / "c")
    assert Client(cache_dir=tmp_path / "$HOME").settings().cache_dir == str(tmp_path / "$HOME")


def test_code_wins_over_a_variable(monkeypatch):
    monkeypatch.setenv("KEELFS_STAT_TTL", "9")
    assert Client(stat_ttl=1).settings().stat_ttl == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("stat_ttl", -1),
        ("stat_ttl", "nan"),
        ("stat_ttl", "soon"),
        ("stat_ttl", "-5s"),
        ("stat_ttl", "5s6"),
        ("cache_dir", "$NOT_SET_ANYWHERE/c"),
        ("cache_dir", "s3://bucket/c"),
        ("cache", "maybe"),
        ("cache_bytes", -1),
        ("cache_bytes", "lots"),
        ("concurrency", 0),
        ("endpoint_url", "localhost:9000"),
        ("region", "two\nlines"),
        ("session", "default"),
        ("write_args", "{"),
        ("write_args", "StorageClass=GLACIER"),
        ("stat_ttl", True),
        ("stat_ttl", "1,5s"),
        ("stat_ttl", "00:05:00"),
        ("stat_ttl", "1 month"),
        ("concurrency", 2.5),
        ("cache_bytes", "1,024"),
        ("cache_dir", "~no-such-user/c"),
        ("cache_dir", "s3:/bucket/c"),
        ("cache_dir", "$(pwd)/c"),
        ("cache_dir", "%TEMP%/c"),
        ("cache_dir", "${NOT_SET_ANYWHERE:-/tmp}/c"),
        ("endpoint_url", "s3://bucket"),
    ],
)
def test_a_bad_value_is_named_and_changes_nothing(monkeypatch, name, value):
    with pytest.raises(SettingError, match=name):
        Client(**{name: value})
    client = Client()
    with pytest.raises(SettingError, match=name):
        client.configure(durable=True, **{name: value})
    assert client.settings() == Client().settings()
    monkeypatch.setenv(f"KEELFS_{name.upper()}", str(value))
    with pytest.raises(SettingError, match=f"KEELFS_{name.upper()}"):
        Client()


def test_an_unknown_name_gets_a_hint(monkeypatch):
    with pytest.raises(SettingError, match="'stats_ttl'; did you mean 'stat_ttl'"):
        Client(stats_ttl=1)
    with pytest.raises(SettingError, match="known settings: stat_ttl"):
        Client().configure("memory://a", xyzzy=1)
    monkeypatch.setenv("KEELFS_CACHE_BYTE", "1")
    with pytest.raises(SettingError, match="'KEELFS_CACHE_BYTE'; did you mean 'cache_bytes'"):
        Client()


def test_a_prefix_refuses_what_would_do_nothing():
    with pytest.raises(SettingError, match="'region' for https://; known settings: stat_ttl"):
        Client().configure("https://localhost/data", region="eu-west-1")
    with pytest.raises(SettingError, match="no pattern"):
        Client().configure("s3://bucket/data/*", immutable=True)


def test_the_logging_variable_is_no_setting(monkeypatch):
    monkeypatch.setenv("KEELFS_LOG", "warning")
    assert repr(Client()) == "keelfs.Client()"


def test_a_backend_has_its_own_settings_and_the_client_tells_all(tmp_path):
    client = Client(region="eu-west-1", timeout=7)
    assert client.backend("s3://b").settings.region == "eu-west-1"
    assert client.backend("https://localhost").settings.timeout == 7
    assert not hasattr(client.backend("https://localhost").settings, "region")
    assert {client.settings(url).region for url in (None, "s3://b", tmp_path)} == {"eu-west-1"}


def test_checking_settings_imports_no_backend():
    program = """
        import sys, keelfs
        keelfs.Client(endpoint_url="http://localhost:1").settings("s3://b")
        print([name for name in ("botocore", "pycurl") if name in sys.modules])
    """
    output, _ = run_python(program)
    assert output.strip() == "[]"


def test_a_cache_policy_does_not_make_another_store(moto_place, tmp_path):
    client = moto_place.client
    client.configure(moto_place / "cached", cache_dir=tmp_path, immutable=True)
    client.configure(moto_place / "patient", timeout=99, atomic_writes=False)
    assert client.backend(moto_place / "cached/a") is client.backend(moto_place / "a")
    client.write_bytes(moto_place / "a", b"data")
    client.copy(moto_place / "a", moto_place / "cached/a")
    client.rename(moto_place / "cached/a", moto_place / "patient/a")
    assert client.stats()["bytes_read"] == 0
    client.configure(moto_place / "theirs", access_key="another", secret_key="account")
    client.copy(moto_place / "patient/a", moto_place / "theirs/a")
    assert client.stats()["bytes_read"] == 4


def test_the_longest_prefix_wins_and_inherits():
    client = Client(stat_ttl=1)
    client.configure("s3://bucket/data/raw/", stat_ttl=3)
    client.configure("s3://bucket/data", stat_ttl=2, immutable=True)
    client.configure(durable=True)
    for url, expected in {
        "s3://bucket/other": (1, False),
        "s3://bucket/database": (1, False),
        "s3://bucket/data": (2, True),
        "S3://bucket/data/rawer": (2, True),
        "s3://bucket/data/raw/x": (3, True),
        "memory://bucket/data/x": (1, False),
    }.items():
        values = client.settings(url)
        assert (values.stat_ttl, values.immutable, values.durable) == (*expected, True), url


def test_a_prefix_matches_every_spelling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    client = Client()
    client.configure("data", durable=True)
    client.configure("ram://data", durable=True)
    inside = ["data/x", tmp_path / "data/x", f"file://{tmp_path}/data", "memory:///data/./x"]
    inside.append(f"file://localhost{tmp_path}/data/x")
    assert all(client.backend(url).settings.durable for url in inside)
    assert not client.backend("data/../x").settings.durable


def test_a_prefix_cannot_have_a_budget_of_its_own():
    with pytest.raises(SettingError, match="whole client"):
        Client().configure("s3://bucket", cache_bytes=1)


def test_configure_takes_effect_at_once_and_for_that_client_alone(memory_place):
    client, url = Client(cache=True, stat_ttl=999), memory_place / "file"
    client.write_bytes(url, b"1")
    keelfs.write_bytes(url, b"22")
    assert client.stat(url).size == 1
    client.configure(memory_place.url, cache=False)
    assert client.stat(url).size == 2
    assert default_client().settings(url).cache is None


def test_a_change_under_one_prefix_shows_under_another(memory_place):
    client = Client(stat_ttl=999)
    client.configure(memory_place / "d/cached", cache=True)
    client.write_bytes(url := memory_place / "d/cached/file", b"1")
    assert client.exists(url)
    client.rmtree(memory_place / "d")
    assert not client.exists(url)


def test_a_prefix_leads_to_a_server_of_its_own(moto_place):
    client = Client()
    client.configure(moto_place.url, **moto_place.settings)
    client.write_bytes(moto_place / "file", b"1")
    assert pickle.loads(pickle.dumps(client)).read_bytes(moto_place / "file") == b"1"


def test_the_modules_functions_are_the_default_clients():
    for name in keelfs.__all__:
        if hasattr(Client, name):
            assert getattr(keelfs, name) == getattr(default_client(), name)


def test_equal_settings_share_their_backends_until_one_is_configured():
    assert shared_client() is default_client()
    one, same, other = (shared_client(stat_ttl=ttl) for ttl in (7, "7", 8))
    assert one.backend("/") is same.backend("/") is not other.backend("/")
    one.configure(durable=True)
    assert not same.backend("/").settings.durable


def test_a_pickle_takes_settings_and_handles_to_another_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEELFS_STAT_TTL", "9")
    client = Client(durable=True)
    client.configure("s3://bucket", immutable=True)
    client.write_bytes("file", "one\ntwo é".encode("latin-1"))
    with client.open("file", encoding="latin-1") as file:
        file.readline()
        parcel = pickle.dumps((client, file))
    code = """if True:
        import pickle, sys
        client, file = pickle.load(sys.stdin.buffer)
        values = client.settings("s3://bucket/x")
        print(ascii((values.stat_ttl, values.durable, values.immutable, file.read())))
    """
    environ = os.environ | {"KEELFS_STAT_TTL": "1"}
    output = subprocess.check_output(
        [sys.executable, "-c", code], input=parcel, cwd="/", env=environ
    )
    assert output.decode().strip() == ascii((9.0, True, True, "two é"))


@pytest.mark.parametrize(
    "client",
    [
        b"ckeelfs.client.client\n_configured\n((dV\n(dVregion\nVeu-west-1\nsstR",
        b"ckeelfs.client.client\n_sharing\n((l(Vregion\nVeu-west-1\nVs3://bucket/\nV\ntatR",
    ],
)
def test_stored_pickles_open(client, tmp_path, monkeypatch):
    assert pickle.loads(client + b".").settings("s3://bucket").region == "eu-west-1"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_bytes(b"one two")
    for text, rest in ((b"N", b"two"), (b"(dVencoding\nVascii\ns", "two")):
        stored = b"ckeelfs.client.client\n_reopen\n(%bVfile\nNI4\n%btR." % (client, text)
        with pickle.loads(stored) as file:
            assert file.read() == rest


def test_what_cannot_be_pickled_says_so(memory_place):
    client = Client()
    client.configure("s3://bucket", session=boto3.Session())
    with pytest.raises(pickle.PicklingError, match="boto3 session"):
        pickle.dumps(client)
    with client.open(memory_place / "file", "wb") as file, pytest.raises(TypeError):
        pickle.dumps(file)


def test_no_secret_shows():
    secrets = {"secret_key": "SECRET", "session_token": "SECRET", "proxy": "http://u:SECRET@host"}
    client = Client(backend_options={"password": "SECRET"}, **secrets)
    assert "SECRET" not in repr(client) + repr(client.settings())
    for bad in ({"endpoint_url": "http://u:SECRET@host"}, {"secret_key": "SECRET\nline"}):
        with pytest.raises(SettingError) as caught:
            Client(**bad)
        assert "SECRET" not in str(caught.value)
