"""Each blocking way to open a file, as `open(url, mode)` on the default client."""

import fsspec

import keelfs
from keelfs import gfile


def fsspec_url(url):
    return f"keel+{url}" if "://" in url else f"keel+file://{url}"


def open_in_fsspec(url, mode, **options):
    fs, path = fsspec.url_to_fs(fsspec_url(url))
    return fs.open(path, mode, **options)


def open_path(url, mode, **options):
    return keelfs.Path(url).open(mode, **options)


SELF_CLOSING = {"fsspec": open_in_fsspec, "gfile": gfile.GFile, "path": open_path}
FACES = {"native": keelfs.open, **SELF_CLOSING}
STREAMS = {name: opener for name, opener in FACES.items() if name != "gfile"}


def as_mode(mode, text):
    return text.encode() if "b" in mode else text
