"""The error for a file whose content is wrong."""

from keelfs.errors import redact


class FormatError(ValueError):
    """The file at `filename` is corrupt, cut short or not in the format that its name says.

    It is no `OSError`: those mean that the bytes could not be fetched, and may pass.
    """

    def __init__(self, filename: str, reason: str) -> None:
        filename = redact(filename)
        super().__init__(filename, reason)
        self.filename = filename
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.filename}: {self.reason}"


def shown(value: object) -> str:
    """A value from a file as it goes into a message: escaped and short."""
    text = repr(value)
    return text if len(text) <= 120 else text[:117] + "..."
