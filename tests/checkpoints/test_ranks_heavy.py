"""Jobs of several ranks, and jobs that are killed."""

import json
import os
import pathlib
import random
import signal
import subprocess
import sys

import pytest
import torch

from keelfs.tensors import Checkpoints
from tests.checkpoints.support import files_below, same
from tests.support.ranks import GLOO_ON_LOOPBACK

SAMPLE = pathlib.Path(__file__).with_name("format-1-ranks")


@pytest.fixture(scope="module")
def run(minio_server):
    command = [sys.executable, "-m", "tests.checkpoints.jobs"]
    environ = os.environ | minio_server.environ | GLOO_ON_LOOPBACK
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    root = pathlib.Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, env=environ, **pipes) as launcher:

        def run(job, ranks, *arguments, killed_after=None):
            order = [job, ranks, killed_after, *map(str, arguments)]
            print(json.dumps(order), file=launcher.stdin, flush=True)
            statuses = set(json.loads(launcher.stdout.readline()))
            assert statuses == {0} or (killed_after is not None and -signal.SIGKILL in statuses)
            return statuses != {0}

        yield run


def losses(log):
    """Every loss that each rank has had at each step: a step that is repeated must repeat it."""
    return set(log.read_text().splitlines())


@pytest.mark.parametrize(("ranks", "kind"), [(1, "posix"), (1, "minio"), (2, "minio")])
def test_a_run_that_is_killed_and_resumed_has_the_same_losses(run, request, tmp_path, ranks, kind):
    place = request.getfixturevalue(f"{kind}_place")
    run("train", ranks, tmp_path / "calm", tmp_path / "calm.log")
    saved, chance, resumed_from = Checkpoints(place.url, client=place.client), random.Random(0), []
    longest = 0.03 if kind == "posix" else 0.2
    for _ in range(6):
        seconds = chance.uniform(0, longest)
        run("train", ranks, place.url, tmp_path / "killed.log", killed_after=seconds)
        for step in saved.steps():
            assert saved.load(step)["scheduler"]["last_epoch"] == step
        resumed_from.append(saved.latest() or 0)
        # However slow the machine, some kills must come after a step is published.
        longest *= 1 if resumed_from[-1] else 3
        if resumed_from[-1] > 14:
            break
    assert resumed_from == sorted(resumed_from) and resumed_from[-1]
    run("train", ranks, place.url, tmp_path / "killed.log")
    assert losses(tmp_path / "killed.log") == losses(tmp_path / "calm.log")
    assert len(losses(tmp_path / "calm.log")) == 24 * ranks
    saved.save(25, {})
    assert len(place.client.listdir(place.url)) == 2 * len(saved.steps())
    assert place.client.clean(place.url, older_than=0) == 0


def test_each_part_is_stored_once_and_loads_on_another_number_of_ranks(run, minio_place):
    run("save_parts", 2, minio_place.url)
    stored = sum(info.size for info in minio_place.client.find(minio_place.url))
    assert 2 * 14_000_000 < stored < 2 * 14_100_000
    run("load_parts", 3, minio_place.url)


def test_a_failure_on_one_rank_is_raised_on_all(run, minio_place, tmp_path):
    run("fail_on_one_rank", 2, minio_place.url, tmp_path)
    assert Checkpoints(minio_place.url, client=minio_place.client).steps() == [2]
    assert {name[:13] for name in files_below(minio_place)} == {"step-00000002"}


def test_a_rank_that_dies_fails_the_save_at_once(run, minio_place):
    run("lose_a_rank", 2, minio_place.url)
    assert files_below(minio_place) == []


def test_the_stored_sample_of_two_ranks_opens():
    expected = {
        "sharded": torch.arange(12.0).reshape(4, 3),
        "shared": torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16)),
        "own": torch.tensor(0),
        "types": (torch.float16, torch.device("cpu"), torch.Size([2])),
        "rank 0": 0,
        "rank 1": torch.tensor(1),
    }
    same(Checkpoints(SAMPLE).load(1), expected)
