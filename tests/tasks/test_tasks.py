import _thread
import threading

import pytest

from keelfs import tasks
from keelfs.tasks.futures import pause


def test_a_coroutine_runs_on_the_calling_thread_until_it_waits():
    gate, threads = tasks.Future(), []

    async def work():
        threads.append(threading.current_thread())
        return await gate + 1

    task = tasks.spawn(work())
    assert (threads, task.done) == ([threading.current_thread()], False)
    gate.finish(1)
    assert task.result() == 2


def test_a_cancelled_task_is_done_only_when_its_work_has_stopped():
    started, release = threading.Event(), threading.Event()

    async def work():
        await tasks.in_thread(lambda: (started.set(), release.wait()))

    task = tasks.spawn(work())
    started.wait()
    task.cancel()
    assert not task.wait(0.05)
    release.set()
    with pytest.raises(tasks.Cancelled):
        task.result()


def test_a_cancelled_job_can_still_wait_while_it_cleans_up():
    started, cleaned = threading.Event(), []

    def job():
        try:
            started.set()
            pause(600)
        finally:
            cleaned.append(tasks.in_thread(lambda: "aborted").result())

    future = tasks.in_thread(job)
    started.wait()
    tasks.stop([future])
    assert (type(future.error), cleaned) == (tasks.Cancelled, ["aborted"])


def test_the_first_failure_cancels_the_others_and_is_the_outcome():
    slow, failing = tasks.sleep(600), tasks.in_thread(int, "not a number")
    with pytest.raises(ValueError, match="not a number"):
        tasks.gather([slow, failing]).result()
    assert isinstance(slow.error, tasks.Cancelled)


def test_cancelling_a_follower_leaves_the_shared_work_alone():
    shared = tasks.Future()
    tasks.follow(shared).cancel()
    assert not shared.done


def test_each_keeps_to_its_limit():
    gates, started = [tasks.Future() for _ in range(5)], []

    async def work(gate):
        started.append(gate)
        await gate

    task = tasks.spawn(tasks.each(work, gates, 2))
    for index, gate in enumerate(gates):
        assert len(started) == min(index + 2, 5)
        gate.finish(None)
    assert task.done and task.error is None


def test_parallel_map_is_ordered_lazy_and_side_by_side():
    together, items = threading.Barrier(3), iter(range(100))
    results = tasks.parallel_map(lambda item: (together.wait(60), item)[1], items, 3)
    assert next(results) == 0
    assert next(items) == 3


def test_for_each_stops_at_the_first_failure():
    seen = []

    def work(item):
        seen.append(item)
        pause(600 * item)
        raise KeyError(item)

    with pytest.raises(KeyError):
        tasks.for_each(work, range(1000), 4)
    assert len(seen) <= 4


def test_waiting_lets_go_of_the_mutex():
    """A signal handler or a finaliser may call in while its thread holds it."""
    with tasks.mutex:
        assert tasks.in_thread(lambda: 7).result() == 7


def test_an_interrupt_in_one_waiter_does_not_strand_the_others():
    shared = tasks.Future()

    def interrupted():
        raise KeyboardInterrupt

    shared.when_done(interrupted)
    other = tasks.follow(shared)
    with pytest.raises(KeyboardInterrupt):
        shared.finish(None)
    assert other.done


def test_ctrl_c_ends_a_wait_even_if_the_signal_does_not_wake_the_thread():
    threading.Timer(0.05, _thread.interrupt_main).start()  # sets the flag, and sends no signal
    with pytest.raises(KeyboardInterrupt):
        tasks.Future().result()
