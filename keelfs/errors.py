"""The errors that keelfs adds to the built-in `OSError` kinds."""

import errno
import os
import re

_USERINFO = re.compile(r"(?<=://)([^/:@]*):[^@]*@")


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


def redact(url: str) -> str:
    """Hide the password in a `scheme://user:password@host` URL."""
    return _USERINFO.sub(r"\1:***@", url)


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
