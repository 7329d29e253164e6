"""Symbolic and hard links."""

import errno
import os
import shutil
from pathlib import Path

import pytest

import keelfs


@pytest.fixture
def top(tmp_path, fs):
    """`tree` has a file, and links to a file and a directory that are outside it."""
    fs.write_many({tmp_path / "tree/own": b"own", tmp_path / "outside/file": b"outside"})
    (tmp_path / "tree/to-file").symlink_to("../outside/file")
    (tmp_path / "tree/to-dir").symlink_to("../outside")
    return tmp_path


def test_replacing_keeps_a_link(fs, top):
    fs.write_bytes(top / "tree/to-file", b"new")
    assert (top / "tree/to-file").is_symlink()
    assert (top / "outside/file").read_bytes() == b"new"


def test_a_link_that_leads_nowhere(fs, tmp_path):
    (link := tmp_path / "link").symlink_to("later/target")
    assert not fs.exists(link)
    assert fs.listdir(tmp_path) == [info.name for info in fs.scandir(tmp_path)] == ["link"]
    with pytest.raises(FileExistsError):
        fs.open(link, "x")
    with pytest.raises(OSError, match="leads nowhere"):
        fs.copytree(tmp_path, "memory://never-made")
    fs.write_bytes(link, b"1")
    assert (tmp_path / "later/target").read_bytes() == b"1"


@pytest.mark.parametrize("followlinks", [False, True])
def test_walk_treats_links_as_os_does(fs, top, followlinks):
    (top / "tree/loop").symlink_to("loop")
    expected = os.walk(top / "tree", followlinks=followlinks)
    found = fs.walk(top / "tree", followlinks=followlinks)
    assert list(found) == [(path, sorted(dirs), sorted(files)) for path, dirs, files in expected]


def test_deep_listings_do_not_follow_links(fs, top):
    (top / "tree/to-itself").symlink_to(".")
    assert [info.name for info in fs.find(top / "tree")] == ["own", "to-file"]
    assert fs.glob(top / "tree/**/file") == []
    assert fs.glob(top / "tree/*/file") == [f"{top}/tree/to-dir/file"]


def test_copytree_follows_links_and_refuses_a_loop(fs, top):
    fs.copytree(top / "tree", top / "copy")
    assert not any(path.is_symlink() for path in (top / "copy").iterdir())
    assert (top / "copy/to-dir/file").read_bytes() == b"outside"
    (top / "tree/to-itself").symlink_to(".")
    with pytest.raises(OSError) as caught:
        fs.copytree(top / "tree", top / "second")
    assert caught.value.errno == errno.ELOOP and seen(top / "second") == seen(top / "copy")


@pytest.mark.parametrize(
    "delete",
    [
        lambda fs, top, away: fs.rmtree(top / "tree"),
        lambda fs, top, away: fs.remove(top / "tree/to-dir"),
        lambda fs, top, away: fs.rename(top / "tree", away),
        lambda fs, top, away: fs.rename(top / "tree/to-dir", away),
        lambda fs, top, away: fs.rename(f"{top}/tree/to-dir/", away),
        lambda fs, top, away: fs.sync(top / "empty", top / "tree", delete=True),
    ],
)
def test_deleting_takes_the_link_and_not_what_it_leads_to(fs, top, memory_place, delete):
    (top / "empty").mkdir()
    delete(fs, top, memory_place / "away")
    assert not os.path.lexists(top / "tree/to-dir")
    assert (top / "outside/file").read_bytes() == b"outside"


@pytest.mark.parametrize("slash", ["", "/"])
def test_rmtree_refuses_a_link(fs, top, slash):
    with pytest.raises(NotADirectoryError):
        fs.rmtree(f"{top}/tree/to-dir{slash}")
    assert (top / "outside/file").exists()


def seen(top):
    """Every file's bytes, as a reader that follows links finds them."""
    return {
        os.path.relpath(path := os.path.join(directory, name), top): Path(path).read_bytes()
        for directory, _, names in os.walk(top, followlinks=True)
        for name in names
    }


MIRRORS = {
    "sync": lambda fs, *trees: fs.sync(*trees),
    "delete": lambda fs, *trees: fs.sync(*trees, delete=True),
    "include": lambda fs, *trees: fs.sync(*trees, include=["file", "to-file", "new"]),
    "copytree": lambda fs, *trees: fs.copytree(*trees, overwrite=True),
}


@pytest.mark.parametrize("how", MIRRORS)
@pytest.mark.parametrize(("scheme", "atomic"), [("", True), ("", False), ("local://", False)])
def test_nothing_is_written_through_a_link_in_the_target(top, how, scheme, atomic):
    fs = keelfs.Client(atomic_writes=atomic)
    links = {"broken": "../outside/made", "loop": "loop", "up": ".", "was-file": "../outside/file"}
    for name, leads_to in links.items() if not scheme else ():
        (top / "tree" / name).symlink_to(leads_to)
    names = ["to-file", "to-dir/file", "to-dir/d/new", *(f"{name}/new" for name in links)]
    fs.write_many({top / "source" / name: b"7 bytes" for name in names})
    MIRRORS[how](fs, top / "source", f"{scheme}{top}/tree")
    assert seen(top / "tree").items() >= seen(top / "source").items()
    assert os.listdir(top / "outside") == ["file"] and seen(top / "outside") == {"file": b"outside"}


@pytest.mark.parametrize("how", MIRRORS)
@pytest.mark.parametrize("leads_to", ["../outside/made", "file", "../outside", "/dev/null"])
def test_a_file_replaces_a_link_wherever_that_leads(fs, top, how, leads_to):
    (top / "tree/file").symlink_to(leads_to)
    fs.write_bytes(top / "source/file", b"")
    MIRRORS[how](fs, top / "source", top / "tree")
    assert not (top / "tree/file").is_symlink() and (top / "tree/file").read_bytes() == b""
    assert os.listdir(top / "outside") == ["file"]


@pytest.mark.parametrize("skip_existing", [False, True])
def test_copytree_replaces_a_link_only_when_told(fs, top, skip_existing):
    fs.write_many({top / "source" / name: b"" for name in ("a", "to-dir/new")})
    with pytest.raises(FileExistsError, match="link is in the way"):
        fs.copytree(top / "source", top / "tree", skip_existing=skip_existing)
    assert os.listdir(top / "outside") == ["file"] and (top / "tree/a").exists() == skip_existing


def test_sync_leaves_the_links_that_show_the_right_bytes(fs, top, memory_place):
    fs.sync(top / "tree", memory_place.url)
    fs.write_bytes(memory_place / "own", b"new")
    assert fs.sync(memory_place.url, top / "tree", delete=True) == (1, 3, 0)
    assert (top / "tree/to-dir").is_symlink() and (top / "tree/to-file").is_symlink()
    fs.write_bytes(top / "outside/extra", b"")
    assert fs.sync(memory_place.url, top / "tree", delete=True) == (1, 7, 0)
    assert os.listdir(top / "tree/to-dir") == ["file"] and (top / "outside/extra").exists()


@pytest.mark.parametrize(
    "source",
    [
        {"step1/f": b"1", "step2/f": b"2", "latest/f": b"2"},
        {"step1/f": b"2", "latest/f": b"1"},
        {"latest/f": b"1"},
    ],
)
def test_a_link_within_the_target_ends_up_with_the_sources_bytes(fs, tmp_path, source):
    fs.write_bytes(tmp_path / "target/step1/f", b"1")
    (tmp_path / "target/latest").symlink_to("step1")
    fs.write_many({tmp_path / "source" / name: data for name, data in source.items()})
    fs.sync(tmp_path / "source", tmp_path / "target", delete=True)
    assert seen(tmp_path / "target") == source


@pytest.mark.parametrize("how", ["sync", "delete", "copytree"])
def test_the_link_that_leads_to_the_source_is_not_removed(fs, top, how):
    fs.write_bytes(top / "outside/to-dir/new", b"")
    with pytest.raises(OSError, match="source"):
        MIRRORS[how](fs, top / "tree/to-dir", top / "tree")
    assert (top / "tree/to-dir").is_symlink() and not (top / "outside/new").exists()


def test_sync_replaces_a_linked_directory_by_a_file_and_spares_its_content(fs, top):
    fs.write_bytes(top / "source/to-dir", b"a file now")
    fs.sync(top / "source", top / "tree", delete=True)
    assert (top / "tree/to-dir").read_bytes() == b"a file now"
    assert os.listdir(top / "outside") == ["file"]


@pytest.mark.parametrize("call", ["copy", "rename"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_file_and_a_link_to_it_are_one_file(fs, top, call, order):
    with pytest.raises(shutil.SameFileError):
        getattr(fs, call)(*[top / "outside/file", top / "tree/to-file"][::order], overwrite=True)
    assert (top / "tree/to-file").read_bytes() == b"outside"


@pytest.mark.parametrize("call", ["copytree", "sync", "rename"])
def test_a_link_does_not_hide_that_a_tree_goes_into_itself(fs, top, call):
    with pytest.raises(OSError, match="into itself"):
        getattr(fs, call)(top / "outside", top / "tree/to-dir/inner")
    assert os.listdir(top / "outside") == ["file"]


@pytest.mark.parametrize("old", ["outside", "tree"])
def test_a_link_is_switched_by_renaming_another_over_it(fs, top, old):
    (top / "latest").symlink_to(old)
    (top / "next").symlink_to("outside")
    fs.rename(top / "next", top / "latest", overwrite=True)
    assert os.readlink(top / "latest") == "outside" and not os.path.lexists(top / "next")


def test_dots_after_a_link_are_the_kernels(top):
    fs = keelfs.Client(cache=True)
    fs.write_bytes(top / "own", b"beside the target")
    assert fs.stat(top / "tree/own").size == 3
    assert fs.stat(f"{top}/tree/to-dir/../own").size == 17


def test_a_copy_in_place_onto_a_hard_link_does_not_empty_the_source(top):
    os.link(top / "tree/own", top / "twin")
    with pytest.raises(shutil.SameFileError):
        keelfs.Client(atomic_writes=False).copy(top / "tree/own", top / "twin", overwrite=True)
    assert (top / "twin").read_bytes() == b"own"


@pytest.mark.parametrize("atomic", [True, False])
def test_a_writer_can_replace_a_link_and_leave_its_target(top, atomic):
    client = keelfs.Client(atomic_writes=atomic)
    with client.open(top / "tree/to-file", "wb", follow_symlinks=False) as file:
        file.write(b"new")
    assert not (top / "tree/to-file").is_symlink()
    assert (top / "tree/to-file").read_bytes() == b"new"
    assert (top / "outside/file").read_bytes() == b"outside"
