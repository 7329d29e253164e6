"""`s3a://`, `keel+s3://` and their like name the same files as the schemes that they stand for."""

import errno

import pytest

import keelfs
from keelfs import Client, Path
from keelfs.fsspec import KeelS3FileSystem
from tests.support.fault_fixtures import run_python

S3_SPELLINGS = ["s3a", "S3A", "s3n", "keel+s3", "keel+s3a"]


def respelt(url, spelling="keel+s3"):
    if url.startswith("s3://"):
        return spelling + url[2:]
    return "keel+" + url if "://" in url else "keel+file://" + url


@pytest.mark.parametrize("spelling", S3_SPELLINGS)
def test_prefixes_and_caches_are_shared(moto_place, spelling):
    url, other = moto_place / "a", respelt(moto_place / "a", spelling)
    for prefix in (moto_place.url, respelt(moto_place.url, spelling)):
        client = Client(stat_ttl=999)
        client.configure(prefix, **moto_place.settings)
        client.write_bytes(url, b"1")
        assert client.stat(other)[:2] == (other, 1)
        client.write_bytes(other, b"22")
        assert client.stat(url)[:2] == (url, 2)
        moto_place.client.write_bytes(url, b"333")
        client.invalidate(other)
        assert client.stat(url).size == 3
    assert KeelS3FileSystem(**moto_place.settings).cat(other) == b"333"


def test_results_keep_the_form_given(place):
    client, root = place.client, respelt(place.url, "s3a")
    client.write_many({place / "d/a": b"1", f"{root}/d/e/b": b"2"})
    files = [f"{root}/d/a", f"{root}/d/e/b"]
    assert [info.url for info in client.find(root)] == client.glob(f"{root}/**/[ab]") == files
    assert [info.url for info in client.scandir(root)] == [f"{root}/d"]
    assert [level[0] for level in client.walk(root)] == [root, f"{root}/d", f"{root}/d/e"]
    with pytest.raises(FileNotFoundError) as caught:
        client.read_bytes(f"{root}/none")
    assert caught.value.filename == f"{root}/none"


def test_nothing_is_moved_onto_or_into_itself(place):
    client, root = place.client, respelt(place.url, "s3a")
    client.write_bytes(place / "d/a", b"kept")

    def outcome(call, *urls, **options):
        try:
            call(*urls, **options)
        except OSError as error:
            return errno.errorcode[error.errno]

    for call, source, target, options in [
        (client.rename, "d/a", "d/a", {"overwrite": True}),
        (client.copy, "d/a", "d/a", {"overwrite": True}),
        (client.rename, "d", "d/inner", {}),
        (client.copytree, "d", "d/inner", {}),
        (client.sync, "d", "", {"delete": True}),
    ]:
        expected = outcome(call, place / source, place / target, **options)
        assert outcome(call, place / source, f"{root}/{target}", **options) == expected
        assert [info.url for info in client.find(place.url)] == [place / "d/a"]
        assert client.read_bytes(place / "d/a") == b"kept"


def test_paths(place):
    path = Path(place / "d/a", client=place.client)
    other = Path(respelt(place / "d/a", "s3a"), client=place.client)
    other.write_bytes(b"1")
    assert other == path and hash(other) == hash(path) and not other < path and not path < other
    assert other.samefile(path) and other.is_local == path.is_local
    assert other.is_relative_to(place.url) and str(other.relative_to(place.url)) == "d/a"
    assert other.match(place / "*/a") and other.full_match(place / "**/a")
    assert list(map(str, other.parent.iterdir())) == [str(other)]


def test_the_variables_reach_every_face(moto_place):
    moto_place.client.write_bytes(moto_place / "a", b"one")
    program = """
        import os, subprocess, sys
        os.environ["KEELFS_ENDPOINT_URL"], url = sys.argv[1:]
        import fsspec, keelfs.fsspec
        from keelfs import gfile
        keelfs.fsspec.register("s3")
        print(keelfs.read_bytes(url), gfile.GFile(url).read(), fsspec.open(url).open().read())
        print(gfile.glob(url + "*") == [url], flush=True)
        subprocess.run([sys.executable, "-m", "keelfs", "cat", url], check=True)
    """
    output, _ = run_python(program, moto_place.server.endpoint, respelt(moto_place / "a", "s3a"))
    assert output.split() == ["b'one'", "one", "b'one'", "True", "one"]


def test_a_spelling_cannot_be_given_a_backend_of_its_own():
    with pytest.raises(keelfs.InvalidURLError, match="another spelling of 's3'"):
        keelfs.register("s3a", keelfs.FileSystem, replace=True)


def test_a_leading_tilde_is_the_home_directory(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    keelfs.write_bytes("~/runs/a", b"1")
    Path("~", "runs/b").touch()
    keelfs.write_bytes(Path("d") / "~" / "c", b"2")
    assert keelfs.glob("~/runs/*") == [f"{home}/runs/a", f"{home}/runs/b"]
    assert keelfs.stat("~/runs/a").size == Path("~/runs/a").stat().st_size == 1
    with keelfs.gfile.GFile("~/log", "w") as file:
        file.write("3")
    assert (home / "log").read_text() == "3"
    assert Path("~").expanduser() == Path(home) and (tmp_path / "d/~/c").exists()
    assert sorted(keelfs.listdir(".")) == ["d", "home"]

    (Path(".") / "~" / "runs/a").write_bytes(b"stray")
    assert keelfs.read_bytes("~/runs/a") == b"stray"
    keelfs.rmtree("~")
    assert not keelfs.gfile.exists("./~/runs/")
    for bare in ("~", "~/", "~/.", "~/runs/.."):
        with pytest.raises(keelfs.InvalidURLError, match="bare '~'"):
            keelfs.rmtree(bare)
    assert (home / "runs/a").read_bytes() == b"1"
