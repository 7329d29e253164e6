"""The URLs of a model's files: what they are named, and what lies beside them."""

import re
import urllib.parse

from keelfs import urls
from keelfs.client import Client, stat_or_none
from keelfs.errors import FormatError, shown


def is_file(client: Client, url: str) -> bool:
    """Whether a file that may or may not lie beside another can be seen right now."""
    try:
        info = stat_or_none(client, url, fresh=True)
    except PermissionError:  # S3's answer about a missing key, to one who may not list there
        return False
    return info is not None and not info.is_dir


def _is_http(url: str) -> bool:
    return urls.scheme_of(url) in ("http", "https")


def without_query(url: str) -> str:
    """The part of a URL that names the file. Only over HTTP is that not all of it."""
    return re.split("[?#]", url, maxsplit=1)[0] if _is_http(url) else url


def root_as_directory(client: Client, url: str, *, named_as_file: bool) -> str:
    """End a bucket's or a host's URL with a slash, so that no suffix makes it another's name."""
    scheme, path = urls.split_scheme(without_query(url))
    if not scheme or "/" in path or not client.backend(url).capabilities.remote:
        return url
    # A plugin may have no buckets, and keep a file at `scheme://name`.
    if named_as_file and not _is_http(url) and not client.isdir(url):
        return url
    return f"{scheme}{path}/"


def beside(index_url: str, name: object) -> str:
    """The URL of a file that an index names. It must lie in or below the index's directory."""
    if isinstance(name, str) and name.isprintable():
        parts = [part for part in name.split("/") if part != "."]
        if parts and "\\" not in name and name[1:2] != ":" and not {"", ".."} & set(parts):
            if _is_http(index_url):
                parts = [urllib.parse.quote(part) for part in parts]
            return urls.join(urls.parent(without_query(index_url)), *parts)
    raise FormatError(index_url, f"it names {shown(name)}, which is no file inside its directory")


def stem_of(url: str) -> str:
    """The file's name without its suffix."""
    name = urls.basename(without_query(url))
    return name.rpartition(".")[0] or name
