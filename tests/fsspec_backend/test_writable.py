"""Writable filesystems of fsspec behind the client: its local one, and a store made here."""

import errno
import gc
import os
import zipfile

import fsspec
import numpy as np
import pytest
from fsspec.implementations.local import LocalFileOpener
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

import keelfs
from keelfs import tensors
from keelfs.filesystems.fsspec_backend.entries import describe


class StoreFile(AbstractBufferedFile):
    """Like the cloud filesystems' files, it publishes whatever it holds when it is closed."""

    def _initiate_upload(self):
        self.parts = []

    def _upload_chunk(self, final=False):
        if self.parts and self.fs.faults:
            raise self.fs.faults.pop()
        self.parts.append(self.buffer.getvalue())
        if final:
            self.fs.objects[self.path] = b"".join(self.parts)

    def _fetch_range(self, start, end):
        return self.fs.objects[self.path][start:end]


class Store(AbstractFileSystem):
    """No versions, no directories, no rename, and listings that are kept for ever."""

    protocol = "plainstore"

    def __init__(self, objects, faults, **options):
        super().__init__(**options)
        self.objects, self.faults = objects, faults

    def ls(self, path, detail=True, **options):
        if path not in self.dircache:
            start, found = f"{path}/".lstrip("/"), {}
            for key, data in list(self.objects.items()):
                if key.startswith(start):
                    name, slash, _ = key[len(start) :].partition("/")
                    kind = "directory" if slash else "file"
                    found[name + slash] = {"name": start + name, "size": len(data), "type": kind}
            self.dircache[path] = list(found.values())
        return self.dircache[path]

    def invalidate_cache(self, path=None):
        self.dircache.pop(path, None)

    def _open(self, path, mode="rb", **options):
        return StoreFile(self, path, mode, **options)

    def _rm(self, path):
        del self.objects[path]


fsspec.register_implementation("plainstore", Store, clobber=True)


@pytest.fixture
def store():
    return {"objects": {}, "faults": []}


@pytest.fixture(params=["local", "plainstore"])
def where(request, tmp_path, store):
    if request.param == "local":
        return keelfs.Client(), f"local://{tmp_path}"
    return keelfs.Client(backend_options=store), "plainstore://top"


def test_everyday_calls(where):
    client, root = where
    names = ["a?b#c", "a", "d/[x]", "d/e/f", "d/x"]
    client.write_many({f"{root}/{name}": name.encode() for name in names})
    assert client.read_many(f"{root}/{name}" for name in names) == [n.encode() for n in names]
    assert client.read_bytes(f"{root}/a?b#c", 1, -1) == b"?b#"
    assert client.listdir(root) == ["a", "a?b#c", "d"]
    assert client.glob(f"{root}/d/**/f") == [f"{root}/d/e/f"]
    client.remove(f"{root}/d/[x]")
    client.remove(f"{root}/a?b#c")
    client.copy(f"{root}/a", f"{root}/b")
    with pytest.raises(FileExistsError):
        client.rename(f"{root}/a", f"{root}/b")
    client.rename(f"{root}/d", f"{root}/new/d")
    found = [info.url[len(root) + 1 :] for info in client.find(root)]
    assert found == ["a", "b", "new/d/e/f", "new/d/x"]
    client.rmtree(f"{root}/new")
    assert client.listdir(root) == ["a", "b"]
    for call, name, kind in [
        (client.read_bytes, "no", FileNotFoundError),
        (client.listdir, "no", FileNotFoundError),
        (client.remove, "no", FileNotFoundError),
        (client.listdir, "a", NotADirectoryError),
    ]:
        with pytest.raises(kind) as failure:
            call(f"{root}/{name}")
        assert failure.value.filename == f"{root}/{name}"


def test_tensors(where):
    client, root = where
    weights = np.arange(3_000_000, dtype=np.float32)
    tensors.save(f"{root}/m.safetensors", {"w": weights}, client=client)
    assert np.array_equal(tensors.load(f"{root}/m.safetensors", client=client)["w"], weights)


def test_what_the_other_filesystem_cannot_decide_is_refused(where):
    client, root = where
    info = client.write_bytes(f"{root}/a", b"old")
    for attempt in (
        lambda: client.open(f"{root}/b", "xb"),
        lambda: client.open(f"{root}/a", "ab"),
        lambda: client.write_bytes(f"{root}/a", b"", if_version=info.version or "1"),
    ):
        with pytest.raises(OSError) as refusal:
            attempt()
        assert refusal.value.errno == errno.ENOTSUP


def test_an_exception_in_the_callers_code_leaves_the_old_file(where):
    client, root = where
    client.write_bytes(f"{root}/a", b"old")
    with pytest.raises(KeyError), client.open(f"{root}/a", "wb") as file:
        file.write(bytes(12 << 20))
        assert client.read_bytes(f"{root}/a") == b"old"
        raise KeyError
    assert client.read_bytes(f"{root}/a") == b"old"


def test_an_upload_that_fails_halfway_is_not_completed(store):
    client = keelfs.Client(backend_options=store)
    store["objects"]["a"] = b"old"
    store["faults"].append(RuntimeError("the link broke"))
    with pytest.raises(OSError, match="the link broke"):
        client.write_bytes("plainstore://a", bytes(20 << 20))
    gc.collect()
    assert store["objects"] == {"a": b"old"}


def test_a_staged_upload_that_fails_halfway_leaves_nothing(tmp_path, monkeypatch):
    def write_some(self, data):
        self.f.write(data[:1])
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "a").write_bytes(b"old")
    monkeypatch.setattr(LocalFileOpener, "write", write_some)
    with pytest.raises(OSError, match="No space"):
        keelfs.Client().write_bytes(f"local://{tmp_path}/a", b"new")
    assert (os.listdir(tmp_path), (tmp_path / "a").read_bytes()) == (["a"], b"old")


def test_others_changes_show_although_fsspec_keeps_listings(store):
    client = keelfs.Client(backend_options=store, immutable=True)
    store["objects"]["d/a"] = b"old"
    assert client.read_bytes("plainstore://d/a") == b"old"
    assert not client.exists("plainstore://d/b")
    store["objects"] |= {"d/a": b"new", "d/b": b""}
    assert client.read_bytes("plainstore://d/a") == b"new"
    assert client.listdir("plainstore://d") == ["a", "b"]


def test_content_is_cached_by_version_and_a_handle_keeps_to_one(tmp_path):
    client, url = keelfs.Client(), f"local://{tmp_path}/a"
    (tmp_path / "a").write_bytes(b"old")
    assert client.read_bytes(url) == client.read_bytes(url) == b"old"
    assert client.stats()["bytes_read"] == 3
    (tmp_path / "a").write_bytes(bytes(1 << 20))
    with client.open(url, "rb") as file:
        (tmp_path / "a").write_bytes(bytes(2 << 20))
        with pytest.raises(keelfs.FileChangedError):
            file.read()


def test_rmtree_does_not_follow_links(tmp_path):
    for name in ("outside", "tree"):
        (tmp_path / name).mkdir()
    (tmp_path / "outside/kept").touch()
    (tmp_path / "tree/link").symlink_to(tmp_path / "outside")
    client = keelfs.Client()
    with pytest.raises(NotADirectoryError):
        client.rmtree(f"local://{tmp_path}/tree/link")
    client.rmtree(f"local://{tmp_path}/tree")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["kept", "outside"]


def test_not_found_with_a_failure_behind_it_is_a_failure(store, monkeypatch):
    class Denied(Exception):
        status = 403

    def hide(self, path):
        raise FileNotFoundError(path) from Denied()

    monkeypatch.setattr(Store, "info", hide)
    with pytest.raises(PermissionError):
        keelfs.Client(backend_options=store).exists("plainstore://a")


def test_an_archive_is_read_only(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("d/a", "inside")
    client = keelfs.Client(backend_options={"fo": str(tmp_path / "a.zip")})
    assert [client.read_bytes(info.url) for info in client.find("zip://")] == [b"inside"]
    with pytest.raises(OSError, match="Read-only"):
        client.write_bytes("zip://b", b"")


def test_a_missing_package_is_named_and_keelfs_is_not_its_own_backend():
    fsspec.register_implementation("absent", "no_such_package.Class", True, "Install absentfs")
    with pytest.raises(keelfs.PluginError, match="Install absentfs"):
        keelfs.Client().stat("absent://a")
    for imported in (False, True):
        if imported:
            fsspec.get_filesystem_class("keel+memory")
        assert type(keelfs.Client().backend("keel+memory://a")).__name__ == "MemoryFileSystem"


@pytest.mark.parametrize(
    ("entry", "version", "seconds"),
    [
        ({"generation": "17", "etag": "x", "updated": "1970-01-01T00:00:02.000Z"}, "17", 2),
        ({"etag": '"0x8D"', "last_modified": None}, "0x8D", 0),
        ({"blob_id": "abc"}, "abc", 0),
        ({"modify": "19700101000003"}, "3000000000-5", 3),
        ({"modificationTime": 4000}, "4000000000-5", 4),
        ({"modify": "Jan 1 00:00"}, None, 0),
    ],
)
def test_the_version_is_the_best_that_is_offered(entry, version, seconds):
    info = describe("x://a", {"type": "file", "size": 5, **entry})
    assert (info.version, info.mtime_ns) == (version, seconds * 10**9)


def test_a_file_and_a_directory_with_one_name_are_both_listed(store):
    store["objects"] |= {"top/a": b"1", "top/a/b": b"2"}
    client = keelfs.Client(backend_options=store)
    found = [info.url for info in client.find("plainstore://top")]
    assert found == ["plainstore://top/a", "plainstore://top/a/b"]
    assert client.glob("plainstore://top/*") == ["plainstore://top/a"]
    assert client.listdir("plainstore://top") == ["a"]


@pytest.mark.parametrize("by", ["us", "another"])
def test_moving_a_new_link_away_leaves_what_it_leads_to(tmp_path, memory_place, by):
    client, root = keelfs.Client(), f"local://{tmp_path}"
    keelfs.write_bytes(tmp_path / "outside/kept", b"1")
    (tmp_path / "link").symlink_to(tmp_path / "outside")
    client.listdir(root)
    if by == "us":
        client.rename(f"{root}/link", f"{root}/new")
        assert client.backend(root).is_link(f"{root}/new")
    else:
        os.rename(tmp_path / "link", tmp_path / "new")
    client.rename(f"{root}/new", memory_place / "moved")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["kept", "outside"]


def test_what_is_known_of_links_expires(tmp_path):
    now = [0.0]
    backend = keelfs.Client(clock=lambda: now[0]).backend("local://")
    assert not backend.is_link(url := f"local://{tmp_path}/link")
    (tmp_path / "link").symlink_to(tmp_path)
    now[0] += 2
    assert backend.is_link(url)


@pytest.mark.parametrize("shown", [None, b"", b"same"], ids=["nothing", "empty", "the old file"])
def test_a_move_does_not_take_a_begun_copy_for_a_whole_one(store, monkeypatch, shown):
    def begin_copy(self, source, target):
        if shown is not None:
            self.objects[target] = shown

    monkeypatch.setattr(
        "keelfs.filesystems.fsspec_backend.filesystem._OBJECT_STORES", {"plainstore"}
    )
    monkeypatch.setattr(Store, "cp_file", begin_copy)
    store["objects"].update({"top/a": b"data"} | ({"top/b": shown} if shown else {}))
    client = keelfs.Client(backend_options=store)
    client.rename("plainstore://top/a", "plainstore://top/b", overwrite=True)
    assert store["objects"] == {"top/b": b"data"}


def test_a_move_keeps_a_source_that_arrived_short(store, monkeypatch, tmp_path):
    def lose_a_byte(self, final=False):
        self.fs.objects[self.path] = self.buffer.getvalue()[:-1]

    monkeypatch.setattr(StoreFile, "_upload_chunk", lose_a_byte)
    (tmp_path / "a").write_bytes(b"data")
    with pytest.raises(OSError, match="3 of the source's 4 bytes"):
        keelfs.Client(backend_options=store).rename(tmp_path / "a", "plainstore://top/b")
    assert (tmp_path / "a").read_bytes() == b"data"


def test_a_replaced_file_keeps_its_mode(tmp_path):
    (path := tmp_path / "key").touch(0o700)
    keelfs.Client().write_bytes(f"local://{path}", b"secret")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"secret", 0o700)
