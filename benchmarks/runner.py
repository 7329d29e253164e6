"""Runs rows: a new process for each run, with the contenders taking turns."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.account import Account
from benchmarks.data import digest
from benchmarks.relay import LINKS
from benchmarks.row import Fixture, Job, Row
from benchmarks.stage import Stage
from benchmarks.targets import CEILING, FACES, KEELFS, TENTH, FlatMemory, targets_on

ROOT = Path(__file__).resolve().parents[1]
TIMEOUT = 1800
WORKER_SETTINGS = {
    "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    # Its threads spin for a while after NumPy is imported, which would count as the client's CPU.
    "OPENBLAS_NUM_THREADS": "1",
}


@dataclass(frozen=True)
class Plan:
    """How rows are to be run."""

    scale: float
    rounds: int
    link: str
    only: Sequence[str] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    profile: str | None = None
    keep_fixtures: bool = False
    warm_memory: bool = True
    environ: Mapping[str, str] = field(default_factory=dict)


def contenders_of(row: Row) -> list[str]:
    """Everyone who takes a turn in a row."""
    flat = any(isinstance(target, FlatMemory) for target in row.targets)
    return [*row.contenders, *([TENTH] if flat else [])]


def group_of(contender: str) -> str:
    """The word that `--only` takes for a contender and its like."""
    if contender in FACES:
        return "faces"
    return contender if contender in (KEELFS, TENTH, CEILING) else "peers"


def run_rows(stage: Stage, rows: Sequence[Row], plan: Plan) -> Iterator[dict[str, Any]]:
    """Each row's results, as plain data."""
    built: set[tuple[Fixture, float]] = set()
    for index, row in enumerate(rows):
        scale = min(plan.scale, row.max_scale)
        scales = {
            name: scale / 10 if name == TENTH else scale
            for name in contenders_of(row)
            if not plan.only or name in plan.only or group_of(name) in plan.only
        }
        if not scales or (row.server and plan.link == "bucket"):
            continue
        for size in set(scales.values()):
            if row.fixture and not stage.has(row.fixture, size):
                _say(f"making {row.fixture.name} at scale {size:g}")
                stage.build(row.fixture, size)
                built.add((row.fixture, size))
        with row.server(LINKS.get(plan.link), scale) if row.server else nullcontext({}) as own:
            results = _run_row(stage, row, scale, scales, replace(plan, environ=own))
        yield results
        if not plan.keep_fixtures:  # They may be taking up memory.
            needed = {later.fixture for later in rows[index + 1 :]}
            for spent in [entry for entry in built if entry[0] not in needed]:
                stage.remove(*spent)
                built.remove(spent)


def _run_row(
    stage: Stage, row: Row, scale: float, scales: dict[str, float], plan: Plan
) -> dict[str, Any]:
    digests = {size: digest(row.expect(size)) for size in set(scales.values())}
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in scales}
    errors: dict[str, str] = {}
    for turn in range(plan.rounds):
        names = [name for name in scales if name not in errors]
        for name in names[turn:] + names[:turn]:
            label = f"{row.name} {turn + 1}/{plan.rounds} {name}"
            with stage.job(row.fixture, scales[name]) as job:
                try:
                    cost = _run_once(job, row, name, digests[job.scale], stage.account, plan)
                except ChildProcessError as error:
                    _say(f"{label} failed:\n{error}")
                    errors[name] = str(error).splitlines()[-1]
                    del runs[name]
                else:
                    _say(f"{label}: {cost['wall']:.3f} s, {cost['cpu']:.3f} s of CPU")
                    runs[name].append(cost)
    targets = targets_on(plan.link, row.targets, row.contenders)
    return {
        "name": row.name,
        "title": row.title(scale),
        "scale": scale,
        "metric": row.metric,
        "bytes_used": row.bytes_used(scale) if row.bytes_used else None,
        "runs": runs,
        "errors": errors,
        "verdicts": [asdict(target.judge(runs, scale, row.metric)) for target in targets],
    }


def _run_once(
    job: Job, row: Row, contender: str, expected: str, account: Account, plan: Plan
) -> dict[str, float]:
    output = Path(job.local_scratch, "cost.json")
    order = {
        "row": row.name,
        "contender": KEELFS if contender == TENTH else contender,
        "job": asdict(job),
        "digest": expected,
        "profile": plan.profile,
        "warm_memory": plan.warm_memory,
        "output": str(output),
    }
    environ = os.environ | WORKER_SETTINGS | {"XDG_CACHE_HOME": f"{job.local_scratch}/home"}
    environ |= {f"KEELFS_{name.upper()}": value for name, value in plan.settings.items()}
    environ |= plan.environ
    if account.endpoint:
        environ["AWS_ENDPOINT_URL"] = environ["S3_ENDPOINT_URL"] = account.endpoint
    try:
        worker = subprocess.run(
            [sys.executable, "-m", "benchmarks.worker", json.dumps(order)],
            cwd=ROOT,
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            stderr=subprocess.PIPE,
            text=True,
            timeout=TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise ChildProcessError(f"no result within {TIMEOUT} s") from None
    if worker.returncode:
        raise ChildProcessError(worker.stderr.strip() or f"exit status {worker.returncode}")
    return json.loads(output.read_text())


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
