"""Makes allocating cheap: for large buffers, and for very many small objects."""

import contextlib
import ctypes
import gc
import mmap
import os
import sys
from collections.abc import Iterator

# Neighbouring allocations of this size share huge pages once both ask for them.
WORTH_HUGE_PAGES = 256 * 1024


_MADV_HUGEPAGE: int | None = getattr(mmap, "MADV_HUGEPAGE", None)
_MADV_POPULATE_WRITE = 23 if sys.platform == "linux" else None  # older kernels just refuse it
_ADVICE = (ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
# Asking for huge pages is quicker than handing over the GIL would be; populating is not.
_advise_briefly = ctypes.PYFUNCTYPE(*_ADVICE)(("madvise", ctypes.CDLL(None)))
_advise = ctypes.CFUNCTYPE(*_ADVICE)(("madvise", ctypes.CDLL(None)))


def ask_for_huge_pages(address: int, nbytes: int) -> None:
    """Advise the kernel, where it takes such advice. Page faults dominate a large read."""
    if _MADV_HUGEPAGE is not None:
        lead = address % mmap.PAGESIZE
        _advise_briefly(address - lead, nbytes + lead, _MADV_HUGEPAGE)


def populate(view: memoryview) -> None:
    """Take a buffer's page faults now, without the GIL and without changing its content."""
    if _MADV_POPULATE_WRITE is not None:
        address = ctypes.addressof(ctypes.c_char.from_buffer(view))
        lead = address % mmap.PAGESIZE
        _advise(address - lead, len(view) + lead, _MADV_POPULATE_WRITE)


_pauses: list[None] = []


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For a burst of allocations with no I/O in it.

    Ten thousand tensors or XML elements would set off full collections, which with torch
    imported take longer than the work itself.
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
