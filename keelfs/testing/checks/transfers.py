"""Copying and moving, within the backend and to and from local disk."""

import errno
from pathlib import Path

from keelfs.testing.trial import Trial, assert_same, fails, needs, noise, refuses

_TREE = {"a": b"1", "d/b": b"22", "d/e/empty": b""}
_HAS_TREES = needs(writable=True, listable=True)


def _under(directory: str) -> dict[str, bytes]:
    return {f"{directory}/{name}": data for name, data in _TREE.items()}


def _local_tree(root: Path) -> dict[str, bytes]:
    files = filter(Path.is_file, root.rglob("*"))
    return {str(file.relative_to(root)): file.read_bytes() for file in files}


class Transfers:
    def test_a_file_is_copied_to_local_disk(self, trial: Trial, tmp_path: Path) -> None:
        data, steps = noise(5 << 20), []
        url = trial.put("file", data)
        trial.fs.copy(url, tmp_path / "new/copy", progress=lambda *step: steps.append(step))
        assert_same((tmp_path / "new/copy").read_bytes(), data)
        assert steps == sorted(steps) and steps[-1] == (len(data), len(data))

    @needs(listable=True)
    def test_a_tree_is_copied_to_local_disk(self, trial: Trial, tmp_path: Path) -> None:
        trial.fill(_under("source"))
        assert trial.fs.copytree(trial / "source", tmp_path / "copy") == (3, 3, 0)
        assert _local_tree(tmp_path / "copy") == _TREE
        assert trial.fs.sync(trial / "source", tmp_path / "copy").copied == 0

    @needs(writable=True)
    def test_copy_overwrites_only_when_told(self, trial: Trial) -> None:
        source, target = trial.fill({"source": b"new", "target": b"old"})
        trial.fs.copy(source, trial / "new/copy")
        with fails(FileExistsError, target):
            trial.fs.copy(source, target)
        refuses(FileNotFoundError, trial.fs.copy, trial / "missing", target, overwrite=True)
        assert trial.fs.read_bytes(target) == b"old"
        trial.fs.copy(source, target, overwrite=True)
        assert trial.fs.read_many([source, target, trial / "new/copy"]) == [b"new"] * 3

    @needs(writable=True)
    def test_rename_overwrites_only_when_told(self, trial: Trial) -> None:
        source, target = trial.fill({"source": b"new", "target": b"old"})
        with fails(FileExistsError, target):
            trial.fs.rename(source, target)
        assert trial.fs.read_many([source, target]) == [b"new", b"old"]
        trial.fs.rename(source, target, overwrite=True)
        refuses(FileNotFoundError, trial.fs.rename, source, target, overwrite=True)
        trial.fs.rename(target, trial / "new/name")
        assert [trial.content(name) for name in ("target", "new/name")] == [None, b"new"]

    @needs(writable=True)
    def test_a_file_put_onto_itself_is_not_lost(self, trial: Trial) -> None:
        url = trial.put("file", b"1")
        scheme, _, path = url.partition("://")
        for same in {url, f"{scheme.upper()}://{path}" if path else f"file://{url}"}:
            with fails(errno.EINVAL):
                trial.fs.copy(url, same, overwrite=True)
            trial.fs.rename(url, same, overwrite=True)
        assert trial.content("file") == b"1"

    @_HAS_TREES
    def test_a_tree_put_into_itself_is_not_lost(self, trial: Trial) -> None:
        trial.put("d/file", b"1")
        for call in (trial.fs.rename, trial.fs.copytree, trial.fs.sync):
            with fails(errno.EINVAL):
                call(trial / "d", trial / "d/inner")
        refuses(IsADirectoryError, trial.fs.copy, trial / "d", trial / "copy")
        assert trial.tree() == {"d/file": b"1"}

    @_HAS_TREES
    def test_rename_takes_a_directory(self, trial: Trial) -> None:
        inner, *_ = trial.fill(_under("old") | {"older/file": b"stays"})
        with fails(FileExistsError):
            trial.fs.rename(trial / "old", trial / "older")
        with fails(errno.ENOTEMPTY):
            trial.fs.rename(trial / "old", trial / "older", overwrite=True)
        assert trial.fs.exists(inner)
        trial.fs.rename(trial / "old", trial / "new")
        assert not trial.fs.exists(inner) and not trial.fs.exists(trial / "old")
        assert trial.tree() == _under("new") | {"older/file": b"stays"}

    @_HAS_TREES
    def test_a_tree_moves_to_local_disk_and_back(self, trial: Trial, tmp_path: Path) -> None:
        trial.fill(_under("out"))
        trial.fs.rename(trial / "out", tmp_path / "local")
        assert _local_tree(tmp_path / "local") == _TREE
        trial.fs.rename(tmp_path / "local", trial / "back")
        assert trial.tree() == _under("back")
        assert not (tmp_path / "local").exists()

    @_HAS_TREES
    def test_copytree_overwrites_only_when_told(self, trial: Trial) -> None:
        kept = {"d/b": b"old", "extra": b""}
        trial.fill(_under("source") | {f"target/{name}": data for name, data in kept.items()})
        with fails(FileExistsError, trial / "target/d/b"):
            trial.fs.copytree(trial / "source", trial / "target")
        assert trial.tree("target") == kept
        trial.fs.copytree(trial / "source", trial / "target", overwrite=True)
        assert trial.tree("target") == kept | _TREE

    @_HAS_TREES
    def test_sync_copies_what_differs(self, trial: Trial, tmp_path: Path) -> None:
        fs, source, target = trial.fs, tmp_path / "source", trial / "target"
        fs.write_many({source / name: data for name, data in _TREE.items()})
        assert fs.sync(source, target) == (3, 3, 0)
        assert fs.sync(source, target) == (0, 0, 0)
        trial.fill({"target/a": b"longer", "target/extra/file": b""})
        assert fs.sync(source, target, delete=True) == (1, 1, 1)
        assert trial.tree("target") == _TREE
        assert fs.listdir(target) == ["a", "d"]
