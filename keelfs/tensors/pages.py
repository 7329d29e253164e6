"""Huge pages for memory that is about to be filled."""

import ctypes
import functools
import mmap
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
