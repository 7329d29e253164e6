"""Makes allocating cheap for large buffers."""

import ctypes
import mmap
import sys
import time
from collections.abc import Iterator, Sequence

# Neighbouring allocations of this size share huge pages once both ask for them.
WORTH_HUGE_PAGES = 256 * 1024


_MADV_HUGEPAGE: int | None = getattr(mmap, "MADV_HUGEPAGE", None)
_MADV_POPULATE_WRITE = 23 if sys.platform == "linux" else None  # older kernels just refuse it
_POPULATED_AT_ONCE = 8 << 20
_SLOW_STEP_SECONDS = 0.006  # twice what small pages take
_ADVICE = (ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
# Asking for huge pages is quicker than handing over the GIL would be; populating is not.
_advise_briefly = ctypes.PYFUNCTYPE(*_ADVICE)(("madvise", ctypes.CDLL(None)))
_advise = ctypes.CFUNCTYPE(*_ADVICE)(("madvise", ctypes.CDLL(None)))


def ask_for_huge_pages(address: int, nbytes: int) -> None:
    """Advise the kernel, where it takes such advice. Page faults dominate a large read."""
    if _MADV_HUGEPAGE is not None:
        lead = address % mmap.PAGESIZE
        _advise_briefly(address - lead, nbytes + lead, _MADV_HUGEPAGE)


def _advise_on(view: memoryview, advice: int) -> None:
    address = ctypes.addressof(ctypes.c_char.from_buffer(view))
    lead = address % mmap.PAGESIZE
    _advise(address - lead, len(view) + lead, advice)


def populate(views: Sequence[memoryview]) -> Iterator[None]:
    """Take the buffers' page faults now, without the GIL and without changing their content.

    It yields after each step. Where huge pages turn out slower than small ones, as in a virtual
    machine that hands free ones back to its host, the rest goes without them.
    """
    if _MADV_POPULATE_WRITE is None:
        return
    huge = True
    for view in views:
        for end in range(len(view), 0, -_POPULATED_AT_ONCE):
            began = time.thread_time()
            _advise_on(view[max(end - _POPULATED_AT_ONCE, 0) : end], _MADV_POPULATE_WRITE)
            if huge and time.thread_time() - began > _SLOW_STEP_SECONDS:
                huge = False
                for each in views:
                    _advise_on(each, mmap.MADV_NOHUGEPAGE)
            yield
