import copy
import errno
import os
import pathlib
import pickle
import random
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

import keelfs
from keelfs import Path

pieces = st.sampled_from(["a", "b.txt", ".c", "d.tar.gz", "é #?", ".", "..", "/", "/"])
# pathlib keeps two leading slashes, which mean nothing on the systems that keelfs runs on.
texts = st.lists(pieces, max_size=5).map("".join).filter(lambda text: not text.startswith("//"))
PURE = ["name", "parts", "anchor", "drive", "root", "parent", "parents"]


def outcome(call):
    try:
        result = call()
    except (ValueError, OSError) as error:
        return type(error)
    if isinstance(result, Path | pathlib.PurePath):
        return str(result)
    return result if isinstance(result, str | bytes | int | None) else list(map(str, result))


@given(texts, texts)
def test_local_names_are_pathlibs(text, other):
    calls = [lambda path, name=name: getattr(path, name) for name in PURE]
    calls += [
        lambda path: path,
        lambda path: path / other,
        lambda path: other / path,
        lambda path: path.relative_to(other),
        lambda path: path.is_relative_to(other),
        lambda path: path.is_absolute(),
        lambda path: path.absolute(),
        lambda path: path.as_uri(),
        lambda path: path.with_name("new"),
        lambda path: path.match("*.txt"),
        lambda path: path.match("/a/*"),
        lambda path: path == type(path)(other),
    ]
    pair = pathlib.Path(text), pathlib.Path(other)
    if pair[0].anchor == pair[1].anchor and all(each.name for each in pair):  # changed in 3.12
        calls += [lambda path: path < type(path)(other)]
    if ".." not in text and not pathlib.Path(text).name.endswith("."):  # these changed in 3.14
        calls += [lambda path: (path.stem, path.suffix, *path.suffixes)]
        calls += [lambda path: path.with_suffix(".new"), lambda path: path.with_stem("new")]
    for index, call in enumerate(calls):
        expected = outcome(lambda: call(pathlib.Path(text)))  # noqa: B023
        assert outcome(lambda: call(Path(text))) == expected, index  # noqa: B023


def test_urls():
    path = Path("s3://bucket/models", "v1.2/model.tar.gz")
    assert path.parts == ("s3://bucket/", "models", "v1.2", "model.tar.gz")
    assert (path.drive, path.root, path.suffixes) == ("s3://bucket", "/", [".tar", ".gz"])
    assert path.parents[-1] == path.parents[-1].parent == Path("s3://bucket/") == Path(path.drive)
    assert str(path / "/top") == "s3://bucket/top" and str(path / "ram://x") == "ram://x"
    assert str(path.relative_to("s3://bucket/models/")) == "v1.2/model.tar.gz"
    assert str(path.relative_to("s3://bucket/x", walk_up=True)).startswith("../models/")
    assert not path.is_relative_to("s3://other") and not path.is_relative_to("/")
    assert path.match("v*/*.gz") and path.full_match("s3://bucket/**/*.gz")
    assert path.resolve() == path.absolute() == Path.from_uri(path.as_uri()) == path
    assert Path("memory://a//b/").parents == (Path("memory://a"), Path("memory://"))
    assert Path("file:///tmp/a%20b") == Path("/tmp/a b")
    assert Path("file:///tmp/a%2520b") == Path("/tmp/a%20b") == Path.from_uri("file:///tmp/a%2520b")
    assert "secret" not in repr(Path("sftp://user:secret@host/x"))


@pytest.mark.parametrize("key", ["a//b", "a/./b", "a/../b", "a%20b?c#d", "dir/", "/x", "x://y"])
def test_keys_are_never_normalised(key):
    path = Path(f"s3://bucket/{key}")
    assert str(path) == str(pickle.loads(pickle.dumps(path))) == f"s3://bucket/{key}"
    assert str(path / "z") == f"s3://bucket/{key.removesuffix('/')}/z"
    assert str(path.with_name(path.name)) == f"s3://bucket/{key.removesuffix('/')}"
    if key in ("/x", "x://y"):  # joined to another directory, these would leave it
        with pytest.raises(ValueError):
            path.relative_to("s3://bucket")
    else:
        moved = Path("s3://other") / path.relative_to("s3://bucket")
        assert str(moved) == f"s3://other/{key.removesuffix('/')}"


@pytest.mark.parametrize("url", ["s3://bucket/key", "memory://key"])
def test_a_remote_path_never_passes_for_a_local_one(url):
    path = Path(url)
    for use in (os.fspath, open, pathlib.Path, os.makedirs, bytes):
        with pytest.raises(TypeError):
            use(path)
    with pytest.raises(OSError, match="Only a local path"):
        path.chmod(0o600)
    with pytest.raises(ValueError, match="working directory"):
        path.rename("new-name")
    with pytest.raises(ValueError, match="two slashes"):
        os.fspath(Path(pathlib.Path(url)))
    assert os.fspath(Path("file:///tmp/x")) == "/tmp/x" and not path.is_symlink()


def test_settings_follow_paths(moto_place):
    path = Path(moto_place.url, **moto_place.settings) / "a/b"
    path.write_text("é")
    derived = [path.parent / "b", Path(path), next(path.parent.iterdir()), copy.deepcopy(path)]
    assert all(each.client is path.client and each == path for each in derived)
    client = keelfs.Client()
    client.configure(moto_place.url, **moto_place.settings)
    assert pickle.loads(pickle.dumps(Path(path, client=client))).read_text() == "é"
    assert moto_place.client.read_bytes(path) == "é".encode()


def test_calls_are_pathlibs(place, tmp_path):
    def below(root, paths):
        return sorted(str(path.relative_to(root)) for path in paths)

    calls = {
        "write": lambda root, path, other: path.write_text("é\r\n"),
        "touch": lambda root, path, other: path.touch(exist_ok=other.name == "a"),
        "mkdir": lambda root, path, other: path.mkdir(exist_ok=other.name == "a"),
        "makedirs": lambda root, path, other: path.mkdir(parents=True, exist_ok=other.name == "a"),
        "rename": lambda root, path, other: below(root, [path.rename(other)]),
        "read": lambda root, path, other: (path.read_bytes(), path.read_text()),
        "type": lambda root, path, other: (path.exists(), path.is_dir(), path.is_file()),
        "stat": lambda root, path, other: stat.S_ISDIR(path.stat().st_mode) or path.stat().st_size,
        "list": lambda root, path, other: below(root, path.iterdir()),
        "glob": lambda root, path, other: below(root, path.glob("*/*.x")),
        "rglob": lambda root, path, other: below(root, path.rglob("*")),
        "trees": lambda root, path, other: below(root, path.glob("**/")),
        "unlink": lambda root, path, other: path.unlink(missing_ok=other.name == "a"),
        "rmdir": lambda root, path, other: path.rmdir(),
    }
    names = ["a", "[b]", "a/a", "a/.c.x", "[b]/d.x", "a/a/e.x"]
    roots = (tmp_path, Path(place.url, client=place.client))
    rng = random.Random(0)
    for _ in range(120 if place.server else 1500):
        call, name, other = rng.choice(list(calls)), rng.choice(names), rng.choice(names)
        made = tmp_path / (other if call == "rename" else name)
        creates = call in ("write", "touch", "rename")
        if creates and not made.parent.is_dir():  # keelfs creates the parents
            continue
        # On S3 a file and a directory may share a name, and a moved tree has no markers.
        if place.server and (
            any(parent.is_file() for parent in made.parents)
            or (creates and (made.is_dir() or (tmp_path / name).is_dir()))
        ):
            continue
        expected, got = (outcome(lambda: calls[call](r, r / name, r / other)) for r in roots)  # noqa: B023
        if call == "rename" and isinstance(expected, type):  # several things may be wrong at once
            assert issubclass(got, OSError)
        else:
            assert got == expected, (call, name, other)


def test_relative_paths_and_local_calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("d/f").touch(0o600)
    Path("link").symlink_to("d")
    os.mkfifo("pipe")
    assert list(map(str, Path().iterdir())) == ["d", "link", "pipe"]
    assert list(map(str, Path().glob("**"))) == [".", "d", "d/f", "link", "pipe"]
    assert list(map(str, Path().glob("./d//*"))) == list(map(str, Path().rglob("f"))) == ["d/f"]
    assert [str(top) for top, _, _ in Path().walk()] == [".", "d"]
    assert Path("link/f").resolve() == Path.cwd() / "d/f" and Path("link/f").samefile("d/f")
    assert Path("link").readlink() == Path("d") and not Path("link").is_dir(follow_symlinks=False)
    assert Path("d/f").stat().st_mode & 0o777 == 0o600 and not Path("pipe").is_file()
    with pytest.raises(NotImplementedError):
        Path().glob("/absolute")


def test_a_key_and_a_prefix_that_share_a_name(moto_place):
    moto_place.client.write_many({moto_place / key: b"" for key in ("x", "x/y", "x//z")})
    file, directory = Path(moto_place.url, client=moto_place.client).iterdir()
    if file.is_dir():
        file, directory = directory, file
    assert file.is_file() and directory.is_dir() and file.name == directory.name == "x"
    assert [str(path) for path in directory.iterdir()] == [moto_place / "x//", moto_place / "x/y"]


def test_copying_and_moving_between_backends(place, tmp_path):
    (source := Path(tmp_path, "tree")).joinpath("a/b").write_bytes(b"data")
    copied = source.copy_into(Path(place.url, client=place.client))
    assert copied.client is place.client and (copied / "a/b").read_bytes() == b"data"
    moved = (copied / "a/b").move_into(tmp_path)
    assert pathlib.Path(moved).read_bytes() == b"data" and not (copied / "a/b").exists()
    status = moved.copy(copied / "c").stat()
    assert status.st_mtime_ns == place.client.stat(copied / "c").mtime_ns
    assert abs(status.st_mtime - moved.stat().st_mtime) < 60
    copied.rmtree()
    assert not copied.exists()


def test_each_side_of_a_copy_keeps_its_own_settings(moto_place):
    source = Path(moto_place / "a", client=moto_place.client)
    typed = keelfs.Client(**moto_place.settings, write_args={"ContentType": "text/x-own"})
    source.write_bytes(b"data")
    source.copy(Path(moto_place / "b", client=typed))
    head = moto_place.server.boto3().head_object(Bucket=source.drive[5:], Key="b")
    assert head["ContentType"] == "text/x-own"
    with pytest.raises(OSError) as caught:
        source.move(Path(source, client=typed))
    assert caught.value.errno == errno.EXDEV and source.read_bytes() == b"data"


@pytest.mark.parametrize("url", ["S3://bucket/Key", "MEMORY://Directory/Name"])
def test_the_case_of_a_scheme_does_not_count(url):
    scheme, _, rest = url.partition("://")
    usual = f"{scheme.lower()}://{rest}"
    assert keelfs.Path(url) == keelfs.Path(usual)
    assert keelfs.Path(url).parts == keelfs.Path(usual).parts
    assert str(keelfs.Path(url)) == usual


def test_a_plugins_paths_keep_their_own_stores(tmp_path, moto_place):
    class Shelves(keelfs.FileSystem):
        def _real(self, url):
            return pathlib.Path(self.settings.backend_options["root"], self.path(url))

        def stat(self, url):
            return keelfs.stat(self._real(url))._replace(url=url)

        def scandir(self, url):
            return [self.stat(f"{url}/{name}") for name in os.listdir(self._real(url))]

        def read_into(self, url, offset, buffer, version):
            return keelfs.read_into(self._real(url), buffer, offset)

        def create(self, url, options):
            return keelfs.Client().backend(tmp_path).create(str(self._real(url)), options)

        def remove(self, url):
            self._real(url).unlink()

    keelfs.register("shelf", Shelves, replace=True)
    one, two = (Path("shelf://d", backend_options={"root": tmp_path / name}) for name in "12")
    (one / "a").write_bytes(b"data")
    with pytest.raises(OSError) as caught:
        (one / "a").rename(two / "b")
    assert caught.value.errno == errno.EXDEV
    (one / "a").copy(two / "b")
    assert [os.listdir(tmp_path / name / "d") for name in "12"] == [["a"], ["b"]]
    one.copy(Path(moto_place / "tree", client=moto_place.client))
    assert moto_place.client.read_bytes(moto_place / "tree/a") == b"data"


@pytest.mark.parametrize("method", ["copy", "rename"])
def test_a_local_target_keeps_its_own_settings(place, tmp_path_factory, method):
    source, target = Path(place / "tree", client=place.client), tmp_path_factory.mktemp("to")
    (source / "a").write_bytes(b"new")
    (target / "a").write_bytes(b"old")
    os.link(target / "a", target / "same")
    in_place = Path(target, atomic_writes=False)
    if method == "copy":
        source.copy(in_place)
    elif place.kind == "posix":  # a rename within the disk writes nothing
        (source / "a").copy(in_place / "a")
    else:
        (source / "a").rename(in_place / "a")
    assert (target / "same").read_bytes() == b"new"
