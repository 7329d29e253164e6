"""The checks, one topic to a class."""

from keelfs.testing.checks.conditions import Conditions
from keelfs.testing.checks.directories import Directories
from keelfs.testing.checks.file_objects import FileObjects
from keelfs.testing.checks.freshness import Freshness
from keelfs.testing.checks.listing import Listing
from keelfs.testing.checks.names import Names
from keelfs.testing.checks.reading import Reading
from keelfs.testing.checks.transfers import Transfers
from keelfs.testing.checks.writing import Writing

__all__ = [
    "Conditions",
    "Directories",
    "FileObjects",
    "Freshness",
    "Listing",
    "Names",
    "Reading",
    "Transfers",
    "Writing",
]
