"""Listing, copying and deleting: what is chosen, and how many requests it takes."""

import io
import os
import urllib.request

import boto3
import fsspec
import pytest
from fsspec.callbacks import Callback

import keelfs

NAMES = [f"d/{index // 4}/{index}" for index in range(12)]


class Recorder(Callback):
    def __init__(self):
        super().__init__()
        self.children = {}

    def branched(self, path_1, path_2, **kwargs):
        return self.children.setdefault(path_1, Callback())


def test_bulk_calls_make_only_the_requests_that_they_need(s3, tmp_path):
    s3.fill(*NAMES, "other")
    session, sent = boto3.Session(), []
    session.events.register("before-send.s3", lambda request, **_: sent.append(request))
    fs = fsspec.filesystem("keel+s3", session=session, **s3.options)
    paths, count = [s3 / name for name in NAMES], len(NAMES)

    def requests(work):
        sent.clear()
        work()
        return len(sent)

    assert requests(lambda: fs.find(s3 / "d", withdirs=True, detail=True)) == 1
    assert requests(lambda: fs.sizes(paths)) == 0
    assert requests(lambda: fs.du(s3 / "d")) == 1
    assert requests(lambda: fs.glob(s3 / "d/1/*")) == 1
    assert requests(lambda: fs.glob(s3 / "d/**")) == 1
    assert requests(lambda: fs.cat_ranges([paths[0]] * 3, [0, 1, 3], [1, 2, 4])) == 1
    assert requests(lambda: fs.cat(paths)) == count
    assert requests(lambda: fs.get(s3 / "d", tmp_path / "d", recursive=True)) == 1 + count
    assert requests(lambda: fs.get_file(paths[0], tmp_path / "one")) == 1
    assert requests(lambda: fs.put(tmp_path / "d", s3 / "up", recursive=True)) == 1 + count
    assert requests(lambda: fs.copy(s3 / "d", s3 / "copy", recursive=True)) == 2 + count
    assert requests(lambda: fs.makedirs(s3 / "a/b", exist_ok=True)) == 0
    assert requests(lambda: fs.rm(paths)) == 1
    assert requests(lambda: fs.rm(s3 / "up", recursive=True)) <= 6  # one looks for what is left
    assert s3.files() == sorted([*(name.replace("d", "copy") for name in NAMES), "other"])


def test_listings_agree_with_fsspecs_own_filesystem(face, tmp_path):
    names = ["a", "d/.hidden", "d/b.txt", "d/e/c.txt", "d/e/f/g", "d.txt", "de/h"]
    face.fill(*names)
    theirs, root = fsspec.filesystem("file", auto_mkdir=True), str(tmp_path)
    theirs.pipe({f"{root}/{name}": name.encode() for name in names})

    def agree(method, path, **options):
        ours = getattr(face.fs, method)(face / path, **options)
        expected = getattr(theirs, method)(f"{root}/{path}", **options)
        if method == "walk":
            ours, expected = (
                sorted((top, sorted(inner), sorted(files)) for top, inner, files in levels)
                for levels in (ours, expected)
            )
        elif method == "ls":
            expected.sort()
        assert repr(ours).replace(face.root, "") == repr(expected).replace(root, "")

    for pattern in ("*", "*/", "d*", "d/**", "*/**", "**/*.txt", "d/*/*", "d/?.tx[t]", "no/*", "d"):
        for maxdepth in (None, 1, 2):
            agree("glob", pattern, maxdepth=maxdepth)
    for maxdepth in (None, 1, 2):
        for path in ("d", "d/", "a", "no"):
            agree("find", path, maxdepth=maxdepth)
            agree("find", path, maxdepth=maxdepth, withdirs=True)
        for path in ("d", "d*", "d/**"):
            agree("expand_path", path, maxdepth=maxdepth, recursive=True)
        agree("walk", "d", maxdepth=maxdepth)
        agree("walk", "d", maxdepth=maxdepth, detail=True, topdown=False)
        agree("du", "d", maxdepth=maxdepth)
    agree("ls", "d", detail=False)
    agree("ls", "a", detail=False)
    assert face.fs.find(face.root, prefix="d/e") == [face / "d/e/c.txt", face / "d/e/f/g"]


def test_an_existing_name_wins_over_a_pattern(face, tmp_path):
    face.fill("a[1]", "a1", "d[1]/f", "d1/f")
    fs = face.fs
    assert fs.cat(face / "a[1]") == b"a[1]"
    assert fs.expand_path(face / "a[1]") == [face / "a[1]"]
    fs.get(face / "d[1]", tmp_path / "got[1]", recursive=True)
    assert (tmp_path / "got[1]/f").read_bytes() == b"d[1]/f"
    fs.put(tmp_path / "got[1]", face / "put", recursive=True)
    fs.copy(face / "a[1]", face / "copied")
    fs.mv(face / "d[1]", face / "moved", recursive=True)
    fs.rm(face / "a[1]")
    assert face.files() == ["a1", "copied", "d1/f", "moved/f", "put/f"]
    assert fs.cat(face / "a[1]") == {face / "a1": b"a1"}


@pytest.mark.parametrize("source", ["d", "d/", "d/**", "d/*"])
def test_a_listed_name_cannot_lead_get_outside(s3, tmp_path, source):
    s3.fill("d/fine", "d/../../escaped")
    with pytest.raises(OSError, match="cannot be stored under"):
        s3.fs.get(s3 / source, tmp_path / "a/b", recursive=True)
    assert [info.url for info in keelfs.find(tmp_path)] == [f"{tmp_path}/a/b/fine"]


def test_two_files_with_one_destination_are_refused(face):
    face.fill("a/x", "b/x")
    for call in (face.fs.copy, face.fs.mv):
        with pytest.raises(OSError, match="Both"):
            call([face / "a/x", face / "b/x"], face / "c/")
    with pytest.raises(OSError, match="both a source and a destination"):
        face.fs.mv([face / "a/x", face / "b/x"], [face / "b/x", face / "c/x"])
    assert face.files() == ["a/x", "b/x"]


def test_copying_and_deleting_never_decide_from_the_cache(s3):
    s3.options |= {"listing_ttl": 60, "missing_ttl": 60}
    fs = fsspec.filesystem("keel+s3", **s3.options)
    s3.fill("file", "was/directory", "x1", "d/old")
    assert fs.isdir(s3 / "was") and not fs.exists(s3 / "x[1]") and fs.ls(s3 / "d")
    s3.place.client.remove(s3.place / "was/directory")
    s3.fill("x[1]", "d/new")
    fs.copy(s3 / "file", s3 / "was")
    fs.rm(s3 / "x[1]")
    fs.rm(s3 / "d/*")
    assert s3.files() == ["file", "was", "x1"]


def test_a_failure_is_not_absence(moto_server):
    fs = fsspec.filesystem("keel+s3", max_attempts=1)  # nothing listens at the default endpoint
    calls = [fs.exists, fs.isdir, fs.isfile, fs.find, fs.ls, fs.du, lambda at: list(fs.walk(at))]
    for call in [*calls, lambda at: fs.glob(at + "*"), lambda at: fs.rm(at, recursive=True)]:
        with pytest.raises(ConnectionError):
            call("bucket/key")
    fs = fsspec.filesystem("keel+s3", **moto_server.settings)
    assert not fs.exists("no-such-bucket")
    for call in (fs.exists, fs.find, lambda at: fs.glob(at + "*")):
        with pytest.raises(keelfs.NoSuchBucketError):
            call("no-such-bucket/key")


def test_cat_reports_missing_files_as_told(face):
    face.fill("a", "d/b")
    fs, paths = face.fs, [face / "a", face / "no"]
    with pytest.raises(FileNotFoundError):
        fs.cat(paths)
    assert fs.cat(paths, on_error="omit") == {face / "a": b"a"}
    assert isinstance(fs.cat(paths, on_error="return")[face / "no"], FileNotFoundError)
    assert fs.cat(face.root, recursive=True, start=-1) == {face / "a": b"a", face / "d/b": b"b"}
    with pytest.raises(FileNotFoundError):
        fs.cat(face / "no*")
    with pytest.raises(FileNotFoundError):
        fs.cat_ranges(paths, 0, 1, on_error="raise")


def test_moving(face):
    face.fill("a", "b", "d/e/f", "d/g", "into/d/kept", "p/1.txt", "p/2.txt", "p/3.bin")
    fs = face.fs
    fs.mv(face / "a", face / "b")
    fs.mv(face / "b", face / "b")
    fs.mv(face / "b", face / "into")
    with pytest.raises(IsADirectoryError):
        fs.mv(face / "d", face / "into", recursive=False)
    fs.mv(face / "d", face / "into", recursive=True)
    fs.mv(face / "p/*.txt", face / "texts")
    with pytest.raises(FileNotFoundError):
        fs.mv([face / "p/3.bin", face / "no"], face / "texts")
    with pytest.raises(OSError, match="into itself"):
        fs.mv(face / "into", face / "into/d", recursive=True)
    moved = ["into/b", "into/d/e/f", "into/d/g", "into/d/kept"]
    assert face.files() == [*moved, "p/3.bin", "texts/1.txt", "texts/2.txt"]
    assert face.read("into/b") == b"a"
    assert not fs.exists(face / "d")


@pytest.mark.parametrize("source", ["d", "d/", "d/*"])
@pytest.mark.parametrize("target", ["new", "new/", "full"])
def test_mv_puts_files_where_copy_does(memory, source, target):
    names = ["d/a", "d/e/b", "full/e/c"]
    memory.fill(*(f"{side}/{name}" for side in ("copy", "mv") for name in names))
    for side in ("copy", "mv"):
        call = getattr(memory.fs, side)
        call(memory / f"{side}/{source}", memory / f"{side}/{target}", recursive=True)
    memory.fs.rm(memory / "copy/d", recursive=True)
    copied, moved = (memory.fs.find(memory / side) for side in ("copy", "mv"))
    assert moved == [path.replace("/copy/", "/mv/") for path in copied]


def test_rm_to_a_depth(face):
    face.fill("d/a", "d/e/b", "d/e/f/c", "d/g/h")
    face.fs.rm(face / "d", recursive=True, maxdepth=2)
    assert face.files() == ["d/e/f/c"]
    assert face.fs.ls(face / "d", detail=False) == [face / "d/e"]
    with pytest.raises(FileNotFoundError):
        face.fs.rm(face / "no", recursive=True)


@pytest.mark.parametrize("maxdepth", [None, 3])
@pytest.mark.parametrize("path", ["d", "d/link", "d/link/", "d/*", "d/**"])
def test_rm_does_not_follow_links(local, path, maxdepth):
    local.fill("outside/kept", "d/file")
    os.symlink(local / "outside", local / "d/link")
    os.symlink(local / "nowhere", local / "d/broken")
    local.fs.rm(local / path, recursive=True, maxdepth=maxdepth)
    assert not os.path.lexists(local / "d/link")
    assert os.listdir(local / "outside") == ["kept"]


@pytest.mark.parametrize("maxdepth", [None, 3])
def test_rm_refuses_the_working_directory(local, monkeypatch, maxdepth):
    local.fill("a")
    monkeypatch.chdir(local.root)
    with pytest.raises(OSError, match="working directory"):
        local.fs.rm("", recursive=True, maxdepth=maxdepth)
    assert local.fs.cat("a") == b"a"


def test_a_key_and_a_prefix_with_one_name(s3):
    s3.fill("a", "a/x", "b", "b/x")
    assert s3.fs.isfile(s3 / "a") and s3.fs.isdir(s3 / "a/")
    s3.fs.rm(s3 / "a")
    s3.fs.rm(s3 / "b/", recursive=True)
    assert s3.files() == ["a/x", "b"]


def test_markers_and_doubled_slashes(s3, tmp_path):
    s3.fill("d//x")
    s3.place.client.makedirs(s3.place / "d/empty")
    assert s3.fs.ls(s3 / "d") == [s3 / "d//", s3 / "d/empty"]
    assert s3.fs.ls(s3 / "d//") == s3.fs.find(s3 / "d") == [s3 / "d//x"]
    assert s3.fs.ls(s3 / "d/empty") == []
    s3.fs.get(s3 / "d", tmp_path / "d", recursive=True)
    assert sorted(os.listdir(tmp_path / "d")) == ["empty", "x"]
    s3.fs.rm(s3 / "d", recursive=True)
    assert s3.fs.ls(s3.root) == []


def test_callbacks_count_files_and_their_branches_bytes(face, tmp_path, monkeypatch):
    monkeypatch.setattr("keelfs.fsspec.transfers._WATCHED", 1000)
    sizes = {"a.txt": 3, "b.json": 0, "large": 5000}
    for name, size in sizes.items():
        (tmp_path / name).write_bytes(bytes(size))
    up, down, one = Recorder(), Recorder(), Callback()
    face.fs.put(f"{tmp_path}/", face / "d", recursive=True, callback=up)
    face.fs.get(face / "d", tmp_path / "back", recursive=True, callback=down)
    for callback, source in ((up, tmp_path), (down, face / "d")):
        assert (callback.size, callback.value) == (3, 3)
        followed = {name: (child.size, child.value) for name, child in callback.children.items()}
        assert followed == {f"{source}/{name}": (size, size) for name, size in sizes.items()}
    face.fs.get_file(face / "d/large", buffer := io.BytesIO(), callback=one)
    assert (one.size, one.value, buffer.getvalue()) == (5000, 5000, bytes(5000))
    face.fs.put_file(tmp_path / "a.txt", face / "a", callback=(one := Callback()))
    assert (one.size, one.value) == (3, 3)
    with pytest.raises(FileExistsError):
        face.fs.put_file(tmp_path / "a.txt", face / "a", mode="create")


def test_sign(s3):
    s3.fill("a b")
    with urllib.request.urlopen(s3.fs.sign(s3 / "a b", expiration=60)) as reply:
        assert reply.read() == b"a b"


def test_a_copy_whose_result_would_depend_on_its_order_is_refused(face):
    face.fill("a", "b", "c")
    with pytest.raises(OSError, match="both a source and a destination"):
        face.fs.copy([face / "a", face / "b"], [face / "b", face / "c"])
    assert [face.read(name) for name in "abc"] == [b"a", b"b", b"c"]


def test_a_scheme_may_be_in_upper_case(face, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(here := tmp_path_factory.mktemp("here"))
    scheme, _, rest = face.url("a").partition("://")
    face.fs.pipe(f"{scheme.upper()}://{rest}", b"1")
    face.fs.get(face / "a", f"FILE://{here}/copy")
    assert face.read("a") == b"1"
    assert os.listdir() == ["copy"]


@pytest.mark.parametrize("remote", ["memory://b/k", keelfs.Path("memory://b/k")])
def test_a_url_never_passes_for_a_local_path(face, tmp_path_factory, monkeypatch, remote):
    monkeypatch.chdir(tmp_path_factory.mktemp("here"))
    face.fill("a")
    for attempt in (
        lambda: face.fs.get(face / "a", remote),
        lambda: face.fs.get_file(face / "a", remote),
        lambda: face.fs.put(remote, face / "b"),
        lambda: fsspec.filesystem("keel+file").pipe(remote, b"1"),
    ):
        with pytest.raises(OSError, match="A local path is needed"):
            attempt()
    assert os.listdir() == []


@pytest.mark.parametrize("method", ["get", "put", "copy", "mv"])
@pytest.mark.parametrize("spelling", ["b", "d/../b"])
def test_no_local_file_is_both_a_source_and_a_destination(local, method, spelling):
    local.fill("a", "b", "d/e")
    with pytest.raises(OSError, match="both a source and a destination"):
        getattr(local.fs, method)([local / "a", local / "b"], [local / spelling, local / "c"])
    assert (local.files(), local.read("b")) == (["a", "b", "d/e"], b"b")


def test_directories_in_two_lists_take_their_contents_along(face, tmp_path_factory):
    face.fill("d/a", "d/e/b", "f")
    fs, here = face.fs, tmp_path_factory.mktemp("here")
    fs.get([face / "d", face / "f"], [here / "d", here / "f"], recursive=True)
    assert (here / "d/e/b").read_bytes() == b"d/e/b"
    fs.put([here / "d"], [face / "put"], recursive=True, maxdepth=1)
    fs.copy([face / "d/"], [face / "copy"], recursive=True)
    with pytest.raises(IsADirectoryError):
        fs.mv([face / "f", face / "d"], [face / "g", face / "moved"], recursive=False)
    fs.mv([face / "f", face / "d"], [face / "g", face / "moved"], recursive=True)
    assert face.files() == ["copy/a", "copy/e/b", "g", "moved/a", "moved/e/b", "put/a"]
    assert not fs.exists(face / "d")


def test_a_listed_source_inside_another_goes_to_its_own_destination(face):
    face.fill("d/a", "d/s/b", "d/c")
    with pytest.raises(OSError, match="two places"):
        face.fs.mv([face / "d/a", face / "d/a"], [face / "x", face / "y"])
    sources, targets = ([face / name for name in names] for names in (["d", "d/a", "d/s"], "exy"))
    face.fs.mv(sources, targets, recursive=True)
    assert face.files() == ["e/c", "x", "y/b"]


@pytest.mark.parametrize("several", [True, False])
def test_mv_of_a_listed_link_leaves_what_it_leads_to(local, several):
    local.fill("outside/kept", "into/other")
    os.symlink(local / "outside", local / "link")
    local.fs.mv([local / "link"], [local / "into/link"] if several else local / "into/")
    assert os.path.islink(local / "into/link")
    assert local.files() == ["into/other", "outside/kept"]


def test_put_guesses_a_content_type_unless_the_prefix_has_one(s3, tmp_path):
    fs = fsspec.filesystem("keel+s3", **s3.options)
    fs.client = keelfs.Client(**s3.options)
    fs.clear_instance_cache()
    fs.client.configure(s3.place / "typed", write_args={"ContentType": "text/x-own"})
    expected = {"a.html": "text/html", "b.json": "application/json", "typed/c.html": "text/x-own"}
    keelfs.write_many({tmp_path / name: b"" for name in expected})
    fs.put(f"{tmp_path}/", s3.root, recursive=True)
    assert {name: fs.info(s3 / name)["ContentType"] for name in expected} == expected


def test_a_fresh_listing_keeps_cached_content(s3):
    fs = fsspec.filesystem("keel+s3", listing_ttl=60, **s3.options)
    s3.fill("a")
    assert fs.cat(s3 / "a") == b"a" and len(fs.ls(s3.root)) == 1
    cached = fs.client.stats()["cached_bytes"]
    s3.fill("b")
    assert len(fs.ls(s3.root, refresh=True)) == 2
    assert fs.client.stats()["cached_bytes"] == cached > 0
