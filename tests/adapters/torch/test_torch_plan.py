"""The plan of a streaming epoch. It needs no torch."""

from collections import Counter
from itertools import pairwise, zip_longest

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tfshard.errors import UsageError
from tfshard.reader.epochs import REMAINDERS, EpochPlan
from tfshard.reader.extents import FileExtents

MB = 1_000_000


def batches_of(windows):
    return [
        numbers[start:stop].tolist()
        for window in windows
        for numbers in [window.numbers()[window.order()]]
        for start, stop in pairwise(window.cuts)
    ]


def worker_batches(plan, rank, worker, workers, epoch=0, done=0):
    return batches_of(plan.windows(epoch, rank, plan.worker_steps(worker, workers), done))


def rank_batches(plan, rank=0, workers=1, epoch=0):
    """In the order of a loader that asks its workers in turn."""
    shares = [worker_batches(plan, rank, worker, workers, epoch) for worker in range(workers)]
    return [batch for turn in zip_longest(*shares) for batch in turn if batch is not None]


@st.composite
def plans(draw):
    files = draw(st.lists(st.tuples(st.integers(0, 200), st.integers(16, 500)), max_size=12))
    extents = FileExtents.of([(count, count * size) for count, size in files], draw(st.booleans()))
    sizes = draw(st.integers(1, 40)), draw(st.integers(1, 5))
    rest = st.sampled_from(REMAINDERS), st.none() | st.integers(0, 9), st.integers(4000, 200_000)
    try:
        return EpochPlan(extents, *sizes, *map(draw, rest))
    except UsageError:
        assume(False)


@settings(max_examples=80)
@given(plans(), st.lists(st.integers(1, 5), min_size=5, max_size=5))
def test_ranks_share_the_records_and_take_the_same_steps(plan, workers):
    ranks = [rank_batches(plan, rank, workers[rank]) for rank in range(plan.ranks)]
    assert {len(batches) for batches in ranks} == {plan.steps}
    seen = Counter(number for batches in ranks for batch in batches for number in batch)
    count, step = plan.extents.count, plan.ranks * plan.batch_size
    sizes = {len(batch) for batches in ranks for batch in batches}
    if plan.remainder == "keep":
        assert seen == Counter(range(count))
        assert sizes <= set(range(1, plan.batch_size + 1))
        assert all(sum(len(batch) < plan.batch_size for batch in own) <= 2 for own in ranks)
    elif plan.remainder == "drop":
        assert seen.total() == len(seen) == count - count % step
        assert set(seen) <= set(range(count)) and sizes <= {plan.batch_size}
    else:
        assert set(seen) == set(range(count)) and sizes <= {plan.batch_size}
        assert seen.total() == count + -count % step


@settings(max_examples=40)
@given(plans(), st.integers(1, 3), st.integers(0, 30))
def test_a_resumed_worker_gets_the_rest_of_its_batches(plan, workers, done):
    place = plan.ranks - 1, workers - 1, workers
    assert worker_batches(plan, *place, done=done) == worker_batches(plan, *place)[done:]


@pytest.mark.parametrize("workers", [1, 2, 3, 4, 12])
def test_the_short_batch_comes_last(workers):
    plan = EpochPlan(FileExtents.of([(95, 9500)]), 10, 1, "keep", 0, MB)
    assert list(map(len, rank_batches(plan, workers=workers))) == [10] * 9 + [5]


def test_steps_that_cannot_be_equal_need_a_stated_remainder():
    with pytest.raises(UsageError, match=r'5 records .* 2 ranks .* remainder="drop"'):
        EpochPlan(FileExtents.of([(5, 500)]), 1, 2, "keep", 0, MB)


def test_the_order_follows_from_seed_and_epoch():
    def order(seed, epoch):
        return rank_batches(
            EpochPlan(FileExtents.of([(900, 9000)] * 3), 8, 2, "keep", seed, MB), 0, 2, epoch
        )

    assert order(1, 1) == order(1, 1)
    assert len({str(order(*key)) for key in [(0, 0), (0, 1), (1, 0), (1, 1)]}) == 4


def test_without_a_shuffle_one_worker_keeps_the_records_order():
    plan = EpochPlan(FileExtents.of([(900, 90_000)] * 3), 7, 1, "keep", None, 20_000)
    assert np.concatenate(rank_batches(plan)).tolist() == list(range(2700))


def test_each_epoch_drops_other_records():
    plan = EpochPlan(FileExtents.of([(1030, 100_000)]), 100, 1, "drop", 0, MB)
    seen = {int(n) for epoch in range(3) for n in np.ravel(rank_batches(plan, epoch=epoch))}
    assert len(seen) == 1030


@pytest.mark.parametrize("shards", [1, 100])
def test_sorted_labels_are_mixed_nearly_as_by_a_full_shuffle(shards):
    """Ten labels in order, in 100 times the bytes of a window, for two ranks of two workers."""
    count = 1_280_000
    extents = FileExtents.of([(count // shards, 12_800 * MB // shards)] * shards)
    plan = EpochPlan(extents, 256, 2, "drop", 0, 128 * MB)

    def distance_from_even(batches):
        shares = [np.bincount(batch * 10 // count, minlength=10) / 256 for batch in batches]
        return np.abs(np.array(shares) - 0.1).sum(1).mean() / 2

    streamed = distance_from_even(np.array(rank_batches(plan, 1, 2)))
    ideal = distance_from_even(np.random.default_rng(0).permutation(count).reshape(-1, 256))
    print(f"streamed {streamed:.3f}, full shuffle {ideal:.3f}")
    assert streamed < 1.25 * ideal  # chunks in a plainly random order give about twice the ideal


def test_windows_are_bounded_in_bytes_and_read_in_large_ranges_whatever_the_records_sizes():
    files = [(1_000_000, 128 * MB)] * 20 + [(1000, 128 * MB)] * 20 + [(10, 128 * MB)] * 20
    firsts, places = (np.cumsum([0, *column]) for column in zip(*files, strict=True))
    plan = EpochPlan(FileExtents.of(files), 2, 1, "keep", 0, 128 * MB)
    reads = [
        np.diff(np.interp(window.ranges, firsts, places)).ravel()
        for window in plan.windows(0, 0, range(plan.steps))
    ]
    assert max(map(sum, reads)) <= (128 + 2 * 12.8) * MB  # give or take a batch
    assert np.median(np.concatenate(reads)) > 1.5 * MB


def test_files_that_cannot_seek_are_read_forwards_and_a_few_at_a_time():
    plan = EpochPlan(
        FileExtents.of([(1000, 10 * MB)] * 40, seekable=False), 10, 1, "keep", 0, 8 * MB
    )
    reached = {}
    for window in plan.windows(0, 0, range(plan.steps)):
        for start, stop in window.ranges:
            assert reached.get(start // 1000, start) == start
            reached[start // 1000] = stop
        assert len(np.unique(window.numbers() // 1000)) in range(8, 17)
    assert len(reached) == 40
