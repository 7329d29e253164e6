"""Deleting in a tree of any depth, with no recursion and two descriptors."""

import contextlib
import errno
import os

from keelfs import tasks
from keelfs.filesystems.posix.names import is_staging

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def remove_leftovers(root: str, before: float) -> int:
    """Delete the staging files that are older than a Unix time, and count them."""
    os.stat(root)  # any other directory may have been deleted since its parent was listed
    pending, removed = [root], 0
    while pending:
        directory = pending.pop()
        with contextlib.suppress(FileNotFoundError), os.scandir(directory) as found:
            for entry in found:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif is_staging(entry.name):
                    with contextlib.suppress(FileNotFoundError):
                        if entry.stat(follow_symlinks=False).st_mtime <= before:
                            os.unlink(entry)
                            removed += 1
        if directory != root and is_staging(os.path.basename(directory)):  # see `claims`
            with contextlib.suppress(OSError):  # a live writer is in it
                os.rmdir(directory)
    return removed


def remove_tree(path: str) -> None:
    """As `shutil.rmtree`, but what someone else has deleted counts as deleted."""
    with contextlib.suppress(FileNotFoundError):
        while not _empty(path):
            pass
        os.rmdir(path)


def _empty(path: str) -> bool:
    """Delete what a directory holds; False if a part was moved away while we were in it."""
    # Going by descriptor, no link that takes a directory's place can lead out of the tree.
    descriptor = os.open(path, _DIRECTORY)
    names: list[str] = []
    above: list[tuple[os.stat_result, list[tuple[str, bool]]]] = []
    name = ""
    try:
        entries = _entries(descriptor)
        while entries or above:
            tasks.check_cancelled()
            if not entries:
                name, (status, entries) = "", above.pop()
                descriptor, left = os.open("..", _DIRECTORY, dir_fd=descriptor), descriptor
                os.close(left)
                if not os.path.samestat(os.fstat(descriptor), status):
                    return False
                name = names.pop()
                with contextlib.suppress(FileNotFoundError):
                    os.rmdir(name, dir_fd=descriptor)
                continue
            name, is_dir = entries.pop()
            if (inner := _remove_or_open(descriptor, name, is_dir)) is not None:
                above.append((os.fstat(descriptor), entries))
                descriptor, left = inner, descriptor
                os.close(left)
                names.append(name)
                name = ""
                entries = _entries(descriptor)
        return True
    except FileNotFoundError:
        return False
    except OSError as error:
        error.filename = os.path.join(path, *names, *filter(None, [name]))
        raise
    finally:
        os.close(descriptor)


def _entries(descriptor: int) -> list[tuple[str, bool]]:
    with os.scandir(descriptor) as entries:
        return [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]


def _remove_or_open(descriptor: int, name: str, is_dir: bool) -> int | None:
    """Delete a file or an empty directory; open a directory that holds something."""
    try:
        (os.rmdir if is_dir else os.unlink)(name, dir_fd=descriptor)
    except FileNotFoundError:
        pass
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return os.open(name, _DIRECTORY, dir_fd=descriptor)
    return None
