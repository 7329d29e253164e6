"""One run of one contender, in a process of its own."""

import gc
import json
import os
import re
import resource
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from benchmarks.data import digest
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
    if isinstance(result, SelfTimed):
        result, cost["wall"] = result.value, result.seconds
    return result, cost


def _counters() -> dict[str, int]:
    if "keelfs.client" not in sys.modules:
        return {}
    stats = sys.modules["keelfs"].stats()
    return {"requests": stats["requests"], "fetched": stats["bytes_read"]}


def _memory(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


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
    with profiled(order["profile"], name) if order["profile"] else nullcontext():
        result, cost = measure(work)
    # The ceiling keeps no bytes, and counts them itself.
    if order["contender"] != CEILING and digest(row.observe(job, result)) != order["digest"]:
        raise ValueError("the result is wrong")
    Path(order["output"]).write_text(json.dumps(cost))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
    sys.stdout.flush()
    os._exit(0)  # obstore's threads can abort an interpreter that is shutting down.
