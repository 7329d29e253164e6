import threading

from keelfs import tasks
from keelfs.cache.disk.worker import on_disk


def test_jobs_behind_a_stuck_one_run_side_by_side():
    together = threading.Barrier(5, timeout=30)
    jobs = [on_disk(together.wait) for _ in range(5)]
    assert sorted(job.result() for job in jobs) == [0, 1, 2, 3, 4]


def test_a_cancelled_job_is_done_only_once_it_has_stopped():
    began, may_end = threading.Event(), threading.Event()
    job = on_disk(lambda: began.set() or may_end.wait(30))
    began.wait(30)
    job.cancel()
    assert not job.done
    may_end.set()
    tasks.stop([job])
    assert job.done
