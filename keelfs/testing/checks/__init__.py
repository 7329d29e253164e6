"""The checks, one topic to a class."""
