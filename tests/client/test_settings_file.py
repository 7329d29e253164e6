"""The settings file."""

import pickle

import pytest

from keelfs import Client, SettingError
from tests.support.fault_fixtures import run_python

TEXT = """\
# Réglages
stat_ttl = "30s"
cache_dir = "blocks"

[write_args]
StorageClass = "GLACIER_IR"

["s3a://my.bucket/data"]
stat_ttl = 60
immutable = true
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("KEELFS_CONFIG", str(path := tmp_path / "keelfs.toml"))
    path.write_text(TEXT, "utf-8")
    return path


def ttls(client):
    return tuple(client.settings(url).stat_ttl for url in (None, "s3://my.bucket/data/a"))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "  \n\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_it_reads_the_same_however_it_is_saved(file, encoding, newline):
    file.write_bytes(TEXT.rstrip().replace("\n", newline).encode(encoding))
    values = Client().settings("s3://my.bucket/data/a")
    assert (values.stat_ttl, values.immutable) == (60, True)
    assert values.cache_dir == str(file.parent / "blocks")
    assert values.write_args == {"StorageClass": "GLACIER_IR"}


def test_code_wins_over_variables_and_those_over_the_file(file, monkeypatch):
    assert ttls(Client()) == (30, 60)
    assert ttls(Client(stat_ttl=1)) == (1, 1)
    for client in (Client(), pickle.loads(pickle.dumps(Client()))):
        client.configure("s3://my.bucket", stat_ttl=2)
        assert ttls(client) == (30, 2)
        client.configure(stat_ttl=None)
        assert ttls(client) == (5, 2)
    monkeypatch.setenv("KEELFS_STAT_TTL", "9")
    assert ttls(Client()) == (9, 9) and ttls(Client(stat_ttl=1)) == (1, 1)


def test_each_setting_remembers_its_source(file, monkeypatch):
    monkeypatch.setenv("KEELFS_STAT_TTL", "9")
    found = Client(durable=True).configuration.explain("s3://my.bucket/data/")
    sources = {given.name: (given.prefix, given.source) for given in found}
    assert sources["immutable"] == ("s3://my.bucket/data/", str(file))
    assert sources["stat_ttl"] == ("", "KEELFS_STAT_TTL") and sources["durable"] == ("", "")


def test_it_is_found_at_home_and_never_in_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / ".config/keelfs").mkdir(parents=True)
    for name in (".config/keelfs/config.toml", "config.toml", "keelfs.toml"):
        (tmp_path / name).write_text(TEXT, "utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KEELFS_CONFIG")
    for home, expected in {tmp_path: 30, tmp_path / "other": 5, ".": 5}.items():
        monkeypatch.setenv("HOME", str(home))
        assert Client().settings().stat_ttl == expected
    for named, cause in {"config.toml": "absolute", f"{tmp_path}/none": "No such file"}.items():
        monkeypatch.setenv("KEELFS_CONFIG", named)
        with pytest.raises(SettingError, match=cause):
            Client()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"stats_ttl = 1", "'stats_ttl' in .*did you mean 'stat_ttl'"),
        (b"endpoint-url = 'x'", "did you mean 'endpoint_url'"),
        (b'["s3://b"]\nstat_ttl = "soon"', r"'stat_ttl' under \['s3://b'\] in .*expected seconds"),
        (b'["s3://b"]\ncache_bytes = 1', "'cache_bytes' under .*whole client"),
        (b'["data/raw"]\ndurable = true', "'durable' under .*absolute path"),
        (b'["s3:/b"]\ndurable = true', "'durable' under .*two slashes"),
        (b"[s3]\nregion = 'x'", "Unknown setting 's3'"),
        (b"[s3://b]\ndurable = true", "line 1.*a prefix takes quotes"),
        (b"\nsecret_key = SECRET", "line 2.*'secret_key' takes the form"),
        (b"durable = true\ndurable = false\n", "'durable' is given twice"),
        ("secret_key = \u201cSECRET\u201d".encode(), "typographic quote"),
        (b'profile = "Zo\xeb"', "'profile' in .*not in UTF-8"),
        (b"#" * (2 << 20), "larger than 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_names_the_file_the_key_and_the_cause(file, content, message):
    file.write_bytes(content)
    with pytest.raises(SettingError, match=message) as caught:
        Client()
    assert str(file) in str(caught.value) and "SECRET" not in str(caught.value)


def test_every_face_and_a_worker_read_it(file, moto_place):
    moto_place.client.write_bytes(url := moto_place / "a", b"one")
    file.write_text(f'["{moto_place.url}"]\nendpoint_url = "{moto_place.server.endpoint}"')
    program = """
        import multiprocessing, subprocess, sys, fsspec, keelfs
        url = sys.argv[1]
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(eval, [f"__import__('keelfs').read_bytes({url!r})"]))
        print(fsspec.filesystem("keel+s3", stat_ttl=1).cat(url), flush=True)
        subprocess.run([sys.executable, "-m", "keelfs", "cat", url], check=True)
    """
    assert run_python(program, url)[0].split() == ["b'one'", "b'one'", "one"]
