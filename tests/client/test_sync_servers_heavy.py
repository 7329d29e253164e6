"""`sync` on servers whose ETags and times follow rules of their own."""

import itertools

import pytest

import keelfs
from keelfs.client.transfer import comparing
from tests.client.test_sync import contents, fill
from tests.support.fault_fixtures import MIB, content
from tests.support.places import bucket_place


@pytest.mark.parametrize("kind", ["garage", "seaweedfs", "rclone"])
def test_it_mirrors_and_then_only_lists(request, tmp_path, monkeypatch, kind):
    place = bucket_place(kind, request.getfixturevalue(f"{kind}_server"))
    chain = [tmp_path / "up", place / "a", place / "b", tmp_path / "down"]
    for seed in (1, 2):
        fill(chain[0], files := {"small": b"%d" % seed, "d/parts": content(9 * MIB, seed)})
        for pair in itertools.pairwise(chain):
            assert place.client.sync(*pair).copied == 2
            assert contents(pair[1], place.client) == files
            with monkeypatch.context() as patch:
                patch.setattr(comparing, "chunks", None)
                for again in (pair, pair[::-1]):
                    assert keelfs.Client(**place.settings).sync(*again) == (0, 0, 0)
