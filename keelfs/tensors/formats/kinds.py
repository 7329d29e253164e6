"""Tells a file's format, by its name or by its first bytes."""

import posixpath

from keelfs import urls
from keelfs.tensors.files import File
from keelfs.tensors.formats import npy, zips
from keelfs.tensors.formats.pytorch import legacy

FORMATS = ("safetensors", "pytorch", "npy", "npz", "tensorflow")
SUFFIXES = {
    ".safetensors": "safetensors",
    ".npy": "npy",
    ".npz": "npz",
    **dict.fromkeys((".pt", ".pth", ".bin", ".ckpt"), "pytorch"),
    ".index": "tensorflow",
}


def suffix_of(url: str) -> str:
    """The suffix in lower case; none for a URL that ends with a slash."""
    return "" if url.endswith("/") else posixpath.splitext(urls.basename(url))[1].lower()


def format_by_name(url: str) -> str | None:
    """The format that the suffix names."""
    if url.lower().endswith((".pth.tar", ".pt.tar")):  # never archives, despite the name
        return "pytorch"
    return SUFFIXES.get(suffix_of(url))


def format_by_content(file: File) -> str | None:
    """The format that the file starts as."""
    head = file.head
    if head[8:9] == b"{" and 8 + int.from_bytes(head[:8], "little") <= file.size:
        return "safetensors"
    if head.startswith(npy.MAGIC):
        return "npy"
    if head.startswith(zips.MAGIC):
        first_member = head[zips.LOCAL_HEADER.size :][: int.from_bytes(head[26:28], "little")]
        return "npz" if first_member.endswith(b".npy") else "pytorch"
    return "pytorch" if legacy.is_legacy(file) else None


def check_format(name: str | None) -> None:
    """Refuse a `format=` argument that names none."""
    if name is not None and name not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}; not {name!r}")
