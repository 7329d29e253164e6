"""Makes allocating cheap: for large tensors, and for very many small ones."""

import contextlib
import ctypes
import functools
import gc
import mmap
import os
from collections.abc import Iterator
from typing import Any

# Neighbouring allocations of this size share huge pages once both ask for them.
WORTH_HUGE_PAGES = 256 * 1024


def ask_for_huge_pages(address: int, nbytes: int) -> None:
    """Advise the kernel, where it takes such advice. Page faults dominate a large read."""
    advice = getattr(mmap, "MADV_HUGEPAGE", None)
    if advice is not None:
        lead = address % mmap.PAGESIZE
        _madvise()(address - lead, nbytes + lead, advice)


@functools.cache
def _madvise() -> Any:
    # PyDLL keeps the GIL: the call is shorter than handing that over would be.
    function = ctypes.PyDLL(None).madvise
    function.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return function


_pauses: list[None] = []


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For a burst of allocations with no I/O in it.

    Ten thousand tensors would set off several full collections, which with torch imported take
    longer than the load.
    """
    if not gc.isenabled():
        yield
        return
    try:
        _pauses.append(None)
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    if _pauses:
        gc.enable()
        del _pauses[-1:]


os.register_at_fork(after_in_child=_resume)  # the thread that paused does not come along
