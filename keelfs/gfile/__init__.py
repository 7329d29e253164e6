"""`tf.io.gfile` without TensorFlow, for any URL that keelfs serves.

It uses the default client; `keelfs.configure` changes its settings.
"""

from keelfs.gfile import errors as errors
from keelfs.gfile.calls import *  # noqa: F403
from keelfs.gfile.errors import *  # noqa: F403
from keelfs.gfile.file import GFile

__all__ = [  # noqa: F405
    "AbortedError",
    "AlreadyExistsError",
    "CancelledError",
    "DataLossError",
    "DeadlineExceededError",
    "FailedPreconditionError",
    "FileStatistics",
    "GFile",
    "InternalError",
    "InvalidArgumentError",
    "NotFoundError",
    "OpError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
    "copy",
    "exists",
    "get_registered_schemes",
    "glob",
    "isdir",
    "join",
    "listdir",
    "makedirs",
    "mkdir",
    "remove",
    "rename",
    "rmtree",
    "stat",
    "walk",
]
