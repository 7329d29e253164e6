"""Listing, keeping and deleting steps; background saves; failures at every moment."""

import errno
import itertools
import logging
import os
import pickle
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest

import keelfs
from keelfs.tensors import Checkpoints
from tests.checkpoints.support import files_below, same


def state(value):
    return {"w": np.full(100, value), "n": value}


def steps_with_files(place):
    return [int(name[5:13]) for name in files_below(place)]


def before_upload(monkeypatch, client, action):
    """Call `action` once, when a background save is about to write its tensors."""
    write, actions = client.write_bytes, [action]

    def write_bytes(url, *arguments, **options):
        if url.endswith(".safetensors") and actions:
            actions.pop()()
        return write(url, *arguments, **options)

    monkeypatch.setattr(client, "write_bytes", write_bytes)


def no_space():
    raise OSError(errno.ENOSPC, "injected fault")


def test_only_the_newest_steps_are_kept(place):
    saved = Checkpoints(place / "run", keep=2, client=place.client)
    assert (saved.steps(), saved.latest()) == ([], None)
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        saved.load()
    for step in 0, 9, np.int64(10), 10**9:
        saved.save(step, state(int(step)))
    assert (saved.steps(), saved.latest()) == ([10, 10**9], 10**9)
    same(pickle.loads(pickle.dumps(saved)).load(10), state(10))
    assert len(files_below(place)) == len(place.client.listdir(place / "run")) == 4
    with pytest.raises(FileNotFoundError, match="no step 9; the latest is 1000000000"):
        saved.load(9)


def test_saving_a_step_again_replaces_it(place):
    saved = Checkpoints(place.url, client=place.client)
    saved.save(5, state(1))
    saved.save(5, state(2))
    same(saved.load(5), state(2))
    assert steps_with_files(place) == [5, 5]


def test_after_a_rollback_neither_the_new_step_nor_the_higher_ones_go(tmp_path):
    saved = Checkpoints(tmp_path, keep=2)
    for step in 20, 30, 1, 2:
        saved.save(step, state(step))
    assert saved.steps() == [2, 20, 30]


def test_other_files_are_never_deleted(memory_place):
    place, saved = memory_place, Checkpoints(memory_place.url, 1, memory_place.client)
    saved.save(1, state(1))
    data = files_below(place)[0].split("/")[0]
    others = ["step-00000001.json", "step-00000001/rank-0.safetensors", f"{data}/notes.txt"]
    place.client.write_many({place / name: b"" for name in others})
    saved.save(2, state(2))
    saved.save(3, state(3))
    assert [name for name in files_below(place) if "00000003" not in name] == sorted(others)
    assert saved.steps() == [3]


@pytest.mark.parametrize("step", [1, 2])
def test_a_run_that_starts_from_links_to_anothers_step_leaves_that_whole(tmp_path, step):
    Checkpoints(tmp_path / "base").save(1, state(1))
    (tmp_path / "fork").mkdir()
    for path in (tmp_path / "base").iterdir():
        (tmp_path / "fork" / path.name).symlink_to(path)
    next((tmp_path / "base").glob("*/rank-0.safetensors")).with_name("scores.json").touch()
    fork = Checkpoints(tmp_path / "fork", keep=1)
    same(fork.load(), state(1))
    fork.save(step, state(2))
    same((fork.steps(), fork.load()), ([step], state(2)))
    same(Checkpoints(tmp_path / "base").load(), state(1))


def test_a_step_whose_data_was_deleted_is_not_listed(tmp_path):
    saved = Checkpoints(tmp_path)
    saved.save(1, state(1))
    saved.save(2, state(2))
    keelfs.rmtree(next(tmp_path.glob("step-00000002.*/")))
    same(saved.load(), state(1))


@pytest.mark.parametrize("step", [-1, 1.0, "1", True, None])
def test_a_step_is_a_whole_number(tmp_path, step):
    with pytest.raises((TypeError, ValueError), match="A step"):
        Checkpoints(tmp_path).save(step, {})


@pytest.mark.parametrize("keep", [0, -1, 1.5, "3", True])
def test_keep_is_a_count(tmp_path, keep):
    with pytest.raises(ValueError, match="keep"):
        Checkpoints(tmp_path, keep)


def test_a_missing_bucket_is_not_a_run_with_no_steps(moto_place):
    with pytest.raises(keelfs.NoSuchBucketError):
        Checkpoints("s3://no-such-bucket/run", client=moto_place.client).latest()


def test_a_background_save_holds_the_state_as_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    client, go = keelfs.Client(), threading.Event()
    before_upload(monkeypatch, client, go.wait)
    saved, live = Checkpoints("run", client=client), state(1) | {"losses": [0.5]}
    try:
        saved.save(1, live, wait=False)
        live["w"] += 1
        live["losses"].append(0.4)
        monkeypatch.chdir("/")
        assert saved.steps() == []
    finally:
        go.set()
    Checkpoints(tmp_path / "run").save(2, live, wait=False)
    saved.save(3, {"w": np.arange(10_000)}, wait=False)
    same(saved.load(1), state(1) | {"losses": [0.5]})
    same(saved.load(2), live)
    same(saved.load(), {"w": np.arange(10_000)})


def test_later_saves_copy_into_the_same_memory_and_upload_from_it(tmp_path, monkeypatch):
    client, uploaded = keelfs.Client(), []
    write = client.write_bytes

    def write_bytes(url, data, **options):
        if url.endswith(".safetensors"):
            uploaded.append(data.obj)
        return write(url, data, **options)

    monkeypatch.setattr(client, "write_bytes", write_bytes)
    saved, live = Checkpoints(tmp_path, client=client), [np.ones((1024, 1024)).T]
    tracemalloc.start()  # it sees what NumPy allocates, but not the snapshot's mapping
    try:
        for step in range(3):
            saved.save(step, live, wait=step == 2)
        assert tracemalloc.get_traced_memory()[1] < 0.1 * live[0].nbytes
    finally:
        tracemalloc.stop()
    assert uploaded[0] is uploaded[1] is uploaded[2]
    assert uploaded[0].nbytes < 1.05 * live[0].nbytes


@pytest.mark.parametrize("call", [Checkpoints.wait, lambda saved: saved.save(3, state(3))])
def test_a_background_failure_is_raised_once(memory_place, monkeypatch, caplog, call):
    saved = Checkpoints(memory_place.url, keep=1, client=memory_place.client)
    saved.save(1, state(1))
    before_upload(monkeypatch, memory_place.client, no_space)
    saved.save(2, state(2), wait=False)
    with pytest.raises(OSError, match=r"injected fault\nStep 2 was being saved"):
        call(saved)
    saved.wait()
    assert steps_with_files(memory_place) == [1, 1]
    assert [record.levelno for record in caplog.records] == [logging.ERROR]


def test_exit_waits_for_the_save_and_tells_of_a_failure(moto_place, tmp_path):
    (tmp_path / "file").touch()
    code = f"""
import atexit, sys, numpy, keelfs
saved = keelfs.tensors.Checkpoints({moto_place.url!r})
atexit.register(saved.save, 2, [], wait=False)
saved.save(1, numpy.ones(1_200_000), wait=False)
keelfs.tensors.Checkpoints({str(tmp_path / "file")!r}).save(1, [], wait=False)
# Only Python's own shutdown flushes this, after the exit handlers.
sys.stdout = open(1, "w", closefd=False)
atexit.register(print, "never flushed", end="")
"""
    environ = os.environ | moto_place.server.environ
    done = subprocess.run([sys.executable, "-c", code], env=environ, capture_output=True, text=True)
    assert f"Saving step 1 to {tmp_path}/file failed" in done.stderr
    assert (done.returncode, done.stdout) == (1, "never flushed")
    saved = Checkpoints(moto_place.url, client=moto_place.client)
    assert (saved.steps(), saved.load(1).sum()) == ([1, 2], 1_200_000)


def test_a_failure_that_was_handled_leaves_the_exit_status_alone(tmp_path):
    (tmp_path / "file").touch()
    code = f"""
import contextlib, keelfs
failing = keelfs.tensors.Checkpoints({str(tmp_path / "file")!r})
failing.save(1, [], wait=False)
with contextlib.suppress(OSError):
    failing.wait()
keelfs.tensors.Checkpoints({str(tmp_path / "run")!r}).save(1, [], wait=False)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, "failed" in done.stderr) == (0, True)


def test_a_signal_handler_may_save_in_the_middle_of_a_save(tmp_path, monkeypatch):
    saved, copy, interruptions = Checkpoints(tmp_path), np.copyto, [2]

    def interrupted(target, source):
        copy(target, source)
        while interruptions:
            saved.save(interruptions.pop(), state(2), wait=False)

    monkeypatch.setattr(np, "copyto", interrupted)
    saved.save(1, state(1), wait=False)
    same([saved.load(1), saved.load(2)], [state(1), state(2)])


class Killed(BaseException):
    pass


def at_call(patch, client, number, action):
    """Call `action` before the client's `number`-th call, and before each later one."""
    calls = itertools.count(1)

    def counted(call):
        def wrapper(*arguments, **options):
            if next(calls) >= number:
                action()
            return call(*arguments, **options)

        return wrapper

    for name in "listdir", "open", "write_bytes", "rename", "remove_many", "clean", "rmtree":
        patch.setattr(client, name, counted(getattr(client, name)))


@pytest.mark.parametrize("step", [1, 2], ids=["again", "next"])
def test_a_kill_at_any_call_leaves_a_whole_step_and_the_next_save_tidies(memory_place, step):
    def kill():
        raise Killed

    place, outcomes = memory_place, set()
    for number in itertools.count(1):
        url, client = place / str(number), keelfs.Client()
        saved = Checkpoints(url, keep=1)
        saved.save(1, state(1))
        with pytest.MonkeyPatch.context() as patch:
            at_call(patch, client, number, kill)
            try:
                Checkpoints(url, keep=1, client=client).save(step, state(2))
                break
            except Killed:
                pass
        for each in saved.steps():
            same(loaded := saved.load(each), state(loaded["n"]))
        outcomes.add(saved.load()["n"])
        saved.save(3, state(3))
        assert len(keelfs.listdir(url)) == len(list(keelfs.find(url))) == 2
    assert outcomes == {1, 2}


def test_a_rival_process_at_any_call_never_leaves_a_broken_step(memory_place):
    from keelfs.tensors.checkpoints import manager

    lost = 0
    for number in itertools.count(1):
        url, client, rivals = memory_place / str(number), keelfs.Client(), [3]

        def rival(url=url, rivals=rivals):
            manager._saves_by_url.clear()  # as in another process
            while rivals:
                Checkpoints(url, keep=2).save(rivals.pop(), state(3))

        Checkpoints(url).save(1, state(1))
        with pytest.MonkeyPatch.context() as patch:
            at_call(patch, client, number, rival)
            try:
                Checkpoints(url, keep=2, client=client).save(2, state(2))
            except keelfs.FileChangedError:
                lost += 1
        for step in Checkpoints(url).steps():
            same(Checkpoints(url).load(step), state(step))
        if rivals:
            break
        assert Checkpoints(url).latest() == 3
    assert lost


def test_a_load_whose_step_is_deleted_meanwhile_takes_the_next(memory_place):
    for number in range(1, 4):
        url, client, later = memory_place / str(number), keelfs.Client(), [2]
        writer = Checkpoints(url, keep=1)
        writer.save(1, state(1))
        with pytest.MonkeyPatch.context() as patch:
            at_call(patch, client, number, lambda: later and writer.save(later.pop(), state(2)))  # noqa: B023
            same(Checkpoints(url, client=client).load(), state(2))


def test_a_killed_upload_is_aborted_by_the_next_save(moto_place):
    s3, bucket = moto_place.server.boto3(), moto_place.url.removeprefix("s3://")
    data = "step-00000001.0123456789abcdef"
    for name in "pending.json", ".metadata":
        s3.put_object(Bucket=bucket, Key=f"{data}/{name}")
    for key in f"{data}/rank-0.safetensors", "log.txt":
        s3.create_multipart_upload(Bucket=bucket, Key=key)
    Checkpoints(moto_place.url, client=moto_place.client).save(2, state(2))
    assert [each["Key"] for each in s3.list_multipart_uploads(Bucket=bucket)["Uploads"]] == [
        "log.txt"
    ]
    assert steps_with_files(moto_place) == [2, 2]


def test_steps_that_cannot_be_deleted_do_not_fail_the_save(memory_place, monkeypatch):
    def refuse(urls):
        raise PermissionError(errno.EACCES, "Access denied")

    saved = Checkpoints(memory_place.url, keep=1, client=memory_place.client)
    saved.save(1, state(1))
    monkeypatch.setattr(memory_place.client, "remove_many", refuse)
    with pytest.warns(RuntimeWarning, match="Step 2 is saved.*Access denied"):
        saved.save(2, state(2))
    assert saved.steps() == [1, 2]
