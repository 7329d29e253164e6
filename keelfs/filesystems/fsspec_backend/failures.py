"""Other libraries' exceptions as the built-in `OSError` kinds."""

import errno

from keelfs.errors import FileChangedError, os_error, redact

_BY_KIND: dict[type[Exception], int] = {
    FileNotFoundError: errno.ENOENT,
    FileExistsError: errno.EEXIST,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
    PermissionError: errno.EACCES,
    TimeoutError: errno.ETIMEDOUT,
    ConnectionRefusedError: errno.ECONNREFUSED,
    ConnectionError: errno.ECONNRESET,
    NotImplementedError: errno.ENOTSUP,
}
_BY_STATUS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}


def _status(error: BaseException | None) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status", "status_code", "code"):
            if isinstance(value := getattr(holder, name, None), int) and 400 <= value < 600:
                return value
    return None


def translate(error: BaseException, url: str) -> OSError:
    if isinstance(error, FileChangedError):
        return error
    # Several filesystems report whatever went wrong as "not found", with the truth as its cause.
    cause = error.__cause__
    unreachable = isinstance(cause, ConnectionError | TimeoutError | PermissionError)
    if isinstance(error, FileNotFoundError) and cause and (unreachable or _status(cause)):
        error = cause
    reason = f"{type(error).__name__}: {error}"
    if status := _status(error):
        code = _BY_STATUS.get(status, errno.EIO)
    elif isinstance(error, OSError) and error.errno in errno.errorcode:
        code, reason = error.errno or errno.EIO, error.strerror or reason
    else:
        code = next((code for kind, code in _BY_KIND.items() if isinstance(error, kind)), errno.EIO)
    return os_error(code, url, redact(reason))
