"""`keel+file://` and `keel+memory://`, with the path forms of fsspec's own."""

import errno
import os
from typing import Any

from fsspec.implementations.local import make_path_posix

from keelfs import urls
from keelfs.errors import os_error
from keelfs.fsspec.base import LOCAL_SPELLINGS
from keelfs.fsspec.filesystem import KeelFileSystem


class KeelFileFileSystem(KeelFileSystem):
    """Local files. Missing parents are always created."""

    protocol = "keel+file"
    root_marker = "/"
    local_file = True
    _url_start = ""
    _spellings = LOCAL_SPELLINGS
    _lists_details = False

    @staticmethod
    def _tidy(path: str) -> str:
        return (path if path[:1] == "/" else make_path_posix(path)).rstrip("/") or "/"

    @classmethod
    def _settings_for(cls, options: dict[str, Any]) -> dict[str, Any]:
        if options.get("auto_mkdir"):
            del options["auto_mkdir"]
        return super()._settings_for(options)

    @property
    def fsid(self) -> str:
        """The same for all instances, since they see the same files."""
        return "local"

    def _isfilestore(self) -> bool:
        return True

    def islink(self, path: Any) -> bool:
        """Tell whether a path is a symbolic link."""
        url = self._to_url(path)
        return self.client.backend(url).is_link(url)

    def mv(self, path1: Any, path2: Any, recursive: bool = True, *args: Any, **more: Any) -> None:
        super().mv(path1, path2, recursive, *args, **more)

    def _update_time(self, url: str) -> None:
        os.utime(url)
        self.client.invalidate(url)

    def _check_removable(self, url: str) -> None:
        # An empty path, as from an unset variable, stands for the working directory.
        if urls.is_within(os.getcwd(), os.path.realpath(url)):
            raise os_error(errno.EINVAL, url, "This would delete the working directory")


class KeelMemoryFileSystem(KeelFileSystem):
    """keelfs's `memory://` files, which are not those of fsspec's own `memory://`."""

    protocol = "keel+memory"
    root_marker = "/"
    _url_start = "memory:/"
    _spellings = ("keel+memory://", "keel+ram://", "memory://", "ram://")

    @staticmethod
    def _tidy(path: str) -> str:
        return "/" + path.strip("/")
