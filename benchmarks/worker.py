"""One run of one contender, in a process of its own."""

import gc
import json
import mmap
import os
import re
import resource
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from benchmarks.busy import beside_python, busy_core
from benchmarks.data import MiB, digest
from benchmarks.profiling import profiled
from benchmarks.row import Job, SelfTimed
from benchmarks.rows import ROWS
from benchmarks.targets import CEILING


def measure(work: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    """Do the work, and return its result and what it cost."""
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    baseline = _memory("VmRSS")
    counters, faults, cpu, children = _counters(), _faults(), _cpu(), _children()
    start = time.perf_counter()
    result = work()
    cost = {"wall": time.perf_counter() - start, "cpu": _cpu() - cpu, "faults": _faults() - faults}
    if _children().ru_minflt > children.ru_minflt:
        # The work was a command. Linux counts its peak from the size of this process.
        cost["memory"] = _children().ru_maxrss * 1024
    else:
        cost["memory"] = max(0, _memory("VmHWM") - baseline)
    cost |= {name: count - counters[name] for name, count in _counters().items()}
    cost["memory outside the cache"] = cost["memory"] - cost.pop("cached", 0)
    if isinstance(result, SelfTimed):
        cost |= {"wall": result.seconds or cost["wall"], **result.more}
        result = result.value
    return result, cost


def touch_memory(size: int) -> None:
    """Map, touch and free memory, so that the pages handed out next are ready for use.

    A virtual machine may give free memory back to its host. The first touch then costs seconds a
    GiB, at random, which would drown what is being measured.
    """
    size = min(size, _memory("MemAvailable", "/proc/meminfo") * 3 // 4)
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as pages:
        with suppress(OSError):  # A kernel without huge pages only takes longer.
            pages.madvise(mmap.MADV_HUGEPAGE)
        pages[:: mmap.PAGESIZE] = bytes(-(-size // mmap.PAGESIZE))


def _counters() -> dict[str, int]:
    if "keelfs.client" not in sys.modules:
        return {}
    stats = sys.modules["keelfs"].stats()
    return {
        "requests": stats["requests"],
        "fetched": stats["bytes_read"],
        "cached": stats["cached_bytes"],
    }


def _memory(field: str, table: str = "/proc/self/status") -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path(table).read_text())[0]) * 1024


def _children() -> resource.struct_rusage:
    return resource.getrusage(resource.RUSAGE_CHILDREN)


def _cpu() -> float:
    return time.process_time() + _children().ru_utime + _children().ru_stime


def _faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt + _children().ru_minflt


def main(order: dict[str, Any]) -> None:
    row, job = ROWS[order["row"]], Job(**order["job"])
    work = row.contenders[order["contender"]](job)
    name = f"{row.name}-{order['contender']}"
    gc.collect()
    if order["warm_memory"]:
        moved = row.bytes_moved or row.bytes_used
        # Four times the data is more than the hungriest peer holds.
        touch_memory(max(512 * MiB, 4 * moved(job.scale) if moved else 0))
    is_ceiling = order["contender"] == CEILING
    if row.busy and not is_ceiling:
        work = beside_python(work)
    with (
        busy_core() if row.busy and is_ceiling else nullcontext(),
        profiled(order["profile"], name) if order["profile"] else nullcontext(),
    ):
        result, cost = measure(work)
    # The ceiling keeps no bytes, and counts them itself.
    if not is_ceiling and digest(row.observe(job, result)) != order["digest"]:
        raise ValueError("the result is wrong")
    Path(order["output"]).write_text(json.dumps(cost))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
    sys.stdout.flush()
    os._exit(0)  # obstore's threads can abort an interpreter that is shutting down.
