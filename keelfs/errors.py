"""The errors that keelfs adds to the built-in `OSError` kinds."""

import errno
import os
import re

# A password may hold `/` and `@`, unescaped, so in `name:123/a@b` the digits are taken for a port
# only after what is no user's name: `localhost`, an address, or over HTTP a name with a dot.
_HOST = r"localhost|\d+(?:\.\d+){3}|(?:(?<=http://)|(?<=https://))[\w-]+(?:\.[\w-]+)+"
_PASSWORD = rf"(?i)(://(?!\[|(?:{_HOST}):\d{{1,5}}/)[^/:@]*):[^@]*@(?:[^/@]*@)*"
# Over HTTP, a token may stand in the user's place.
_HTTP_USER = r"(?i)(https?://)[^\s/?#]+@"
# Under other schemes, `?` is part of a name.
_QUERY = r"""(?i)(https?://[^\s?'"]*)\?[^\s'"]+"""


class FileChangedError(OSError):
    """The file is no longer at the version that a read or a write asked for."""


class NoSuchBucketError(FileNotFoundError):
    """The bucket is missing: a wrong address, which is never reported as an absent file."""


class InvalidURLError(OSError, ValueError):
    """The URL is malformed, or no filesystem serves its scheme."""


class PluginError(OSError):
    """A filesystem plugin cannot be loaded or registered."""


class SettingError(ValueError, TypeError):
    """A setting has an unknown name or an unusable value."""


class FormatError(ValueError):
    """The file at `filename` is corrupt, cut short or not in the format that its name says.

    It is no `OSError`: those mean that the bytes could not be fetched, and may pass.
    """

    # A `DataLoader` raises a worker's error again by calling its class with one message.
    def __init__(self, filename: str, reason: str = "") -> None:
        filename = redact(filename)
        super().__init__(filename, reason)
        self.filename = filename
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.filename}: {self.reason}" if self.reason else self.filename


def shown(value: object) -> str:
    """A value from a file as it goes into a message: escaped and short."""
    text = repr(value)
    return text if len(text) <= 120 else text[:117] + "..."


def redact(url: str) -> str:
    """Hide the password in `scheme://user:password@host`, and an HTTP URL's user and query."""
    if "@" in url:
        url = re.sub(_HTTP_USER, r"\1***@", re.sub(_PASSWORD, r"\1:***@", url))
    return re.sub(_QUERY, r"\1?***", url) if "?" in url else url


def os_error(
    code: int, url: str, reason: str | None = None, kind: type[OSError] = OSError
) -> OSError:
    """Build the `OSError` kind that belongs to an errno, with `url` as its filename."""
    return kind(code, reason or os.strerror(code), redact(url))


def file_changed(url: str, reason: str = "The file has changed") -> OSError:
    """Build a `FileChangedError`."""
    return os_error(errno.ESTALE, url, reason, FileChangedError)


def invalid_url(url: str, reason: str) -> OSError:
    """Build an `InvalidURLError`."""
    return os_error(errno.EINVAL, url, reason, InvalidURLError)


def is_absence(error: BaseException) -> bool:
    """Tell "nothing has that name" from a failure to find out."""
    return isinstance(error, FileNotFoundError | NotADirectoryError) and not isinstance(
        error, NoSuchBucketError
    )
