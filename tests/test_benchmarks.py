"""The benchmarks judge results rightly, and run from end to end."""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from benchmarks import worker
from benchmarks.data import MiB, digest
from benchmarks.row import Job, Row
from benchmarks.rows import ROWS
from benchmarks.runner import contenders_of
from benchmarks.targets import AtMost, Faster, FlatMemory, NearNative, targets_on


def run(*arguments, environ=None):
    return subprocess.run(
        [sys.executable, "-m", *map(str, arguments)],
        cwd=Path(__file__).parents[1],
        env=os.environ | (environ or {}),
        capture_output=True,
        text=True,
    )


def rounds(field, **contenders):
    return {name: [{field: value} for value in values] for name, values in contenders.items()}


def test_the_figure_is_the_median_of_each_rounds_ratio():
    runs = rounds("wall", keelfs=[1, 2, 10], peer=[3, 20, 10])  # Their medians differ by 5x.
    assert Faster("peer", 3).judge(runs, 1, "wall").met is True
    verdict = Faster("peer", 4).judge(runs, 1, "wall")
    assert (verdict.measured, verdict.met) == ("3.00x", False)


def test_a_target_whose_contender_did_not_run_is_not_met():
    runs = rounds("wall", keelfs=[1])
    for target in (Faster("peer"), NearNative("keelfs.aio"), FlatMemory()):
        assert target.judge(runs, 1, "wall").met is None


@pytest.mark.parametrize(("value", "met"), [(1.1, True), (1.3, False)])
def test_limits(value, met):
    face = rounds("wall", keelfs=[1], face=[value])
    assert NearNative("face").judge(face, 1, "wall").met is met
    memory = rounds("memory", keelfs=[value * 10 * MiB]) | {"keelfs-tenth": [{"memory": 4 * MiB}]}
    assert AtMost("memory", lambda scale: 6 * MiB * scale).judge(memory, 2, "wall").met is met
    assert FlatMemory().judge(memory, 1, "wall").met is met


def test_targets_follow_the_link():
    stated = [Faster("s3fs", 3), Faster("CRT"), FlatMemory()]
    contenders, face = ["keelfs", "keelfs.aio", "s3fs", "boto3", "CRT"], NearNative("keelfs.aio")
    assert targets_on("standard", stated, contenders) == [*stated, face]
    ahead = [Faster("s3fs"), Faster("boto3"), FlatMemory(), face]
    assert targets_on("slow", stated, contenders) == ahead


def test_every_target_names_a_contender_of_its_row():
    for row in ROWS.values():
        named = {target.judge({}, 1, row.metric).contender for target in row.targets}
        assert named and named | {"keelfs"} <= set(contenders_of(row)), row.name


def test_a_digest_follows_content_and_not_container():
    assert digest([b"ab", {"x": 1}]) == digest((memoryview(bytearray(b"ab")), {"x": 1}))
    array = np.zeros((2, 3), "f4")
    others = [b"ab", b"ac", [b"a", b"b"], array, array.T, array.view("i4"), array + 1]
    assert len(set(map(digest, others))) == len(others)


def test_wrong_bytes_fail_the_run(monkeypatch, tmp_path):
    contenders = {"right": lambda job: lambda: b"data", "wrong": lambda job: lambda: b"date"}
    monkeypatch.setitem(ROWS, "row", Row("row", str, contenders, lambda scale: b"data", []))
    job, output = asdict(Job(1, "", "", "", "", "", None)), tmp_path / "cost.json"
    order = {"row": "row", "job": job, "digest": digest(b"data"), "profile": None, "output": output}
    order["warm_memory"] = False
    with pytest.raises(ValueError, match="wrong"):
        worker.main(order | {"contender": "wrong"})
    assert not output.exists()
    worker.main(order | {"contender": "right"})
    assert json.loads(output.read_text())["wall"] > 0


def test_peak_memory_counts_what_the_work_freed_and_nothing_earlier():
    worker.touch_memory(256 * MiB)
    _, cost = worker.measure(lambda: worker.touch_memory(64 * MiB))
    assert 60 * MiB < cost["memory"] < 128 * MiB


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no-such"], "no row 'no-such'"),
        (["--only", "nobody"], "no contender 'nobody'"),
        (["--url", "bucket"], "--url takes s3://"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    refused = run("benchmarks", *arguments)
    assert refused.returncode == 2
    assert message in refused.stderr


@pytest.mark.heavy
def test_a_row_runs_from_end_to_end(tmp_path):
    results, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    options = ["--size=tiny", "--rounds=1", "--only=keelfs,peers,ceiling", f"--json={results}"]
    finished = run("benchmarks", "read", *options)
    assert finished.returncode == 0, finished.stderr
    (row,) = json.loads(results.read_text())["rows"]
    assert set(row["runs"]) == {"keelfs", "s3fs", "boto3", "CRT", "ceiling"}
    assert all(costs[0]["wall"] >= 0.025 for costs in row["runs"].values())
    assert row["runs"]["keelfs"][0]["fetched"] >= row["bytes_used"]

    reported = run("benchmarks.report", results, "--chart", chart)
    assert "| Read 10.2 MiB |" in reported.stdout, reported.stderr
    assert "x boto3" in chart.read_text()


@pytest.mark.heavy
def test_a_users_bucket_is_left_as_it_was(minio_server):
    bucket, s3 = minio_server.new_bucket(), minio_server.boto3()
    s3.put_object(Bucket=bucket, Key="prefix/mine", Body=b"mine")
    options = ["--size=tiny", "--rounds=1", "--only=keelfs", f"--url=s3://{bucket}/prefix"]
    finished = run("benchmarks", "write", "read-many", *options, environ=minio_server.environ)
    assert finished.returncode == 0, finished.stderr
    assert [each["Key"] for each in s3.list_objects_v2(Bucket=bucket)["Contents"]] == [
        "prefix/mine"
    ]
