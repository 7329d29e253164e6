import random

from keelfs import FileInfo
from keelfs.filesystems.object_store import sorting


def test_runs_in_a_file_are_merged_and_repeats_dropped(monkeypatch):
    monkeypatch.setattr(sorting, "_RUN", 500)
    urls = [f"s3://b/{number}" for number in random.Random(0).choices(range(2000), k=1800)]
    found = sorting.sorted_once(FileInfo(url, 0, 0, False, None) for url in urls)
    assert [info.url for info in found] == sorted(set(urls))
