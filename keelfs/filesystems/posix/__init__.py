"""Local files: plain paths and `file://`."""
