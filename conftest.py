"""Keeps what `sync` remembers during the tests out of the user's home."""

import os
import tempfile


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="keelfs-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["XDG_CACHE_HOME"] = cache.name
