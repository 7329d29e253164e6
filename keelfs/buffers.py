"""Byte buffers that are allocated once and filled in place."""

import ctypes
import mmap
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

from keelfs.allocation import ask_for_huge_pages

# Anything with the buffer protocol; `collections.abc.Buffer` needs Python 3.12.
Buffer: TypeAlias = Any

MAX_COPIED_PREFIX = 32 << 10
"""A reply goes into its last buffer with no copy if at most this many bytes are for others."""

_MAPPED_FROM = 256 << 10
_HUGE_PAGES_FROM = 2 << 20

_allocate = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)
_CONTENT_OFFSET = bytes.__basicsize__ - 1
# One type for every size: ctypes would build and keep a class for each.
_Window: Any = ctypes.c_char * (sys.maxsize // 2)


def memory_at(address: int, owner: object) -> Buffer:
    """Return a buffer of the memory from an address on, which keeps that memory's owner alive."""
    window = _Window.from_address(address)
    window.owner = owner
    return window


def new_bytes(size: int) -> tuple[bytes, memoryview]:
    """Return an unfilled `bytes` and a writable view, to fill before anyone sees the bytes.

    This is how C code builds a `bytes`. Going through a `bytearray` would zero the memory, then
    copy it, and need twice as much.
    """
    data: bytes = _allocate(None, size)
    address = id(data) + _CONTENT_OFFSET
    if size >= _HUGE_PAGES_FROM:
        ask_for_huge_pages(address, size)
    window = memory_at(address, data)
    return data, memoryview(window)[:size].cast("B") if size else memoryview(bytearray())


def scratch(size: int) -> memoryview:
    """Return a working buffer. A large one is mapped, since `malloc` would keep it per thread."""
    if size < _MAPPED_FROM:
        return new_bytes(size)[1]
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    if size >= _HUGE_PAGES_FROM:
        ask_for_huge_pages(ctypes.addressof(ctypes.c_char.from_buffer(memory)), size)
    return memoryview(memory)


def byte_view(buffer: Buffer) -> memoryview:
    """View a contiguous buffer of any shape and item type as flat bytes."""
    view = memoryview(buffer)
    if not view.c_contiguous:
        raise BufferError("the buffer is not C-contiguous")
    return view.cast("B") if view.nbytes else memoryview(bytearray())


def writable_view(buffer: Buffer) -> memoryview:
    """As `byte_view`, for a buffer that is about to be filled."""
    view = byte_view(buffer)
    if view.readonly:
        raise TypeError("cannot read into a read-only buffer")
    return view


def scatter(data: memoryview, views: Sequence[memoryview]) -> None:
    """Copy `data` into consecutive views."""
    position = 0
    for view in views:
        view[:] = data[position : position + len(view)]
        position += len(view)
