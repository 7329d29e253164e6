"""How wanted spans become requests."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelfs.reading import ranges

KIB, MIB = 1 << 10, 1 << 20


def spaced(gaps, length=10):
    """Spans of one length, with these gaps between them."""
    starts = itertools.accumulate((length + gap for gap in gaps), initial=0)
    return [(start, start + length) for start in starts]


def in_mib(spans):
    return [(int(start * MIB), int(end * MIB)) for start, end in spans]


def apart(largest):
    """Sorted spans that neither touch nor overlap."""
    cuts = st.lists(st.integers(0, largest), unique=True, max_size=12).map(sorted)
    return cuts.map(lambda cuts: list(zip(cuts[::2], cuts[1::2], strict=False)))


def offsets(spans):
    return [offset for span in spans for offset in range(*span)]


def test_bounds_mean_what_they_mean_in_a_slice():
    wanted = [(2, 5), (None, None), (-3, None), (0, -1), (8, 99), (99, None), (5, 2)]
    assert ranges.resolve(wanted, 10) == [
        (2, 5), (0, 10), (7, 10), (0, 9), (8, 10), (10, 10), (5, 5)
    ]  # fmt: skip


def test_numpys_integers_become_ones_that_cannot_wrap_around():
    ((start, end),) = ranges.resolve([(np.uint8(200), np.uint8(250))], 1000)
    assert start + end == 450


@pytest.mark.parametrize(
    ("spans", "runs"),
    [
        ([], []),
        ([(0, 5), (5, 9)], [(0, 9)]),
        ([(0, 5), (3, 9)], [(0, 9)]),
        ([(0, 9), (2, 3)], [(0, 9)]),
        (spaced([16 * KIB]), [(0, 16 * KIB + 20)]),
        (spaced([16 * KIB + 1]), spaced([16 * KIB + 1])),
    ],
    ids=["none", "touching", "overlapping", "inside", "near", "far"],
)
def test_near_spans_merge(spans, runs):
    assert ranges.merge(spans) == runs


def test_among_many_spans_the_narrowest_gaps_close_first():
    gaps = range(100 * KIB, 100 * KIB + 2000)
    runs = ranges.merge(spaced(gaps))
    assert len(runs) == 512
    assert [after[0] - before[1] for before, after in itertools.pairwise(runs)] == [*gaps[-511:]]


def test_no_number_of_spans_closes_a_gap_of_more_than_a_mebibyte():
    assert len(ranges.merge(spaced([MIB] * 2000))) == 1
    assert len(ranges.merge(spaced([MIB + 1] * 2000))) == 2001


@given(apart(30), apart(30))
def test_subtracting_leaves_exactly_what_is_not_covered(runs, covered):
    left = ranges.subtract(runs, covered)
    assert offsets(left) == sorted(set(offsets(runs)) - set(offsets(covered)))
    assert all(start < end for start, end in left)


@pytest.mark.parametrize(
    ("size", "width", "count"),
    [(2, 8, 1), (6, 8, 3), (80, 8, 8), (80, 1, 2), (6400, 8, 100)],
    ids=["small", "none under 2 MiB", "one for each connection", "none over 64 MiB", "huge"],
)
def test_one_buffer_is_split_into_equal_pieces(size, width, count):
    whole = [(0, size * MIB)]
    assert ranges.split(whole, whole, width) == spaced([0] * (count - 1), size * MIB // count)


def test_pieces_end_where_large_buffers_do():
    targets = in_mib([(0, 3), (3, 10), (10, 11)])
    assert ranges.split(in_mib([(0, 11)]), targets, 1) == targets


def test_a_few_bytes_ride_with_the_large_buffer_after_them():
    assert ranges.split([(0, 9 * MIB)], [(0, 100), (100, 9 * MIB)], 1) == [(0, 9 * MIB)]


def test_pieces_that_must_be_copied_into_small_buffers_stay_small():
    targets = spaced([0] * 63, 128 * KIB) + in_mib([(8, 20)])
    pieces = ranges.split(in_mib([(0, 20)]), targets, 1)
    assert pieces == in_mib([(0, 2), (2, 4), (4, 6), (6, 8), (8, 20)])


@settings(max_examples=60)
@given(apart(300), apart(300), st.sampled_from([10 * KIB, MIB // 3, MIB]), st.integers(1, 64))
def test_pieces_cover_the_runs_once(runs, targets, unit, width):
    runs, targets = ([(a * unit, b * unit) for a, b in spans] for spans in (runs, targets))
    pieces = ranges.split(runs, targets, width)
    assert all(0 < end - start <= 64 * MIB for start, end in pieces)
    joined = pieces[:1]
    for start, end in pieces[1:]:
        joined.append((joined.pop()[0] if joined[-1][1] == start else start, end))
    assert joined == runs


@pytest.mark.parametrize(
    ("wanted", "probes"),
    [
        ([(None, None)], [(0, 4 * MIB)]),
        ([(5, 100 * MIB)], [(5, 4 * MIB + 5)]),
        ([(50, 60), (0, 10)], [(0, 60)]),
        (in_mib([(4, 5), (2, 3), (0, 1)]), in_mib([(0, 1), (2, 3)])),
        ([(-8, None), (-100, -8)], [(-100, None)]),
        ([(-100 * MIB, None)], [(-4 * MIB, None)]),
        ([(-100 * MIB, -50 * MIB)], [(0, 0)]),
        ([(7, 7)], [(0, 0)]),
    ],
    ids=["all", "long", "near", "too many", "footer", "long tail", "far from the end", "nothing"],
)
def test_what_is_asked_for_before_the_size_is_known(wanted, probes):
    assert ranges.probes(wanted, limit=2) == probes


@pytest.mark.parametrize(("piece_mib", "connections"), [(256, 16), (16, 18), (2, 20)])
def test_more_connections_make_up_for_those_that_wait_for_a_reply(piece_mib, connections):
    assert ranges.connections(spaced([0] * 50, piece_mib * MIB), 16) == connections
