"""The plan of an elastic epoch: the same steps for any ranks and workers, in few large reads."""

import hashlib
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from tfshard.reader.elastic import ElasticPlan
from tfshard.reader.epochs import REMAINDERS
from tfshard.reader.extents import FileExtents

WINDOW = 128_000_000


def plan_of(files, record_bytes, batch, window=WINDOW, seed=0, remainder="keep", seekable=True):
    extents = FileExtents.of([(count, count * record_bytes) for count in files], seekable)
    return ElasticPlan(extents, batch, remainder, seed, window)


def batches_of(plan, epoch=0, step=0, workers=1):
    batches = []
    for window in plan.windows(epoch, step, workers):
        numbers = window.numbers()[window.order()].tolist()
        for at, (first, last) in zip(window.steps, pairwise(window.cuts), strict=True):
            if at >= step:
                batches.append([] if plan.is_empty(at) else numbers[first:last])
    return batches


def ranks_of(plan, ranks):
    return [replace(plan, rank=rank, ranks=ranks) for rank in range(ranks)]


def flat(batches):
    return [number for batch in batches for number in batch]


def random_plan(random):
    files = random.integers(0, random.choice([3, 30, 120]), random.integers(1, 14)).tolist()
    return plan_of(
        files,
        int(random.choice([20, 900, 300_000])),
        int(random.choice([1, 2, 5, 8, 13, 64, 200])),
        int(random.choice([32_000, 200_000, WINDOW])),
        [None, 0, 7][random.integers(3)],
        REMAINDERS[random.integers(3)],
        bool(random.integers(4)),
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_ranks_batches_join_into_those_of_one_rank_from_any_step(seed):
    random = np.random.default_rng(seed)
    for _ in range(30):
        plan = random_plan(random)
        whole = batches_of(plan, 3)
        ranks = int(random.integers(1, min(9, plan.global_batch_size) + 1))
        step = int(random.integers(plan.steps + 1))
        parts = [batches_of(one, 3, step, random.integers(1, 5)) for one in ranks_of(plan, ranks)]
        steps = list(zip(*parts, strict=True))
        assert list(map(flat, steps)) == whole[step:]
        assert all(max(map(len, one)) - min(map(len, one)) <= 1 for one in steps)


@pytest.mark.parametrize("seed", range(2))
def test_each_record_comes_once_and_the_remainder_changes_only_the_last_step(seed):
    random = np.random.default_rng(seed)
    for _ in range(30):
        plan = random_plan(random)
        count, size = plan.extents.count, plan.global_batch_size
        keep, drop, pad = (batches_of(replace(plan, remainder=one)) for one in REMAINDERS)
        assert (sorted(flat(keep)) if plan.seed is not None else flat(keep)) == list(range(count))
        assert drop == keep[: count // size] == pad[: count // size]
        assert len(keep) == len(pad) == -(-count // size)
        assert set(map(len, pad)) <= {size} and set(flat(pad)) == set(range(count))
        assert count < size or all(len(set(batch)) == size for batch in pad)


def test_seeds_and_epochs_change_the_order_and_what_is_dropped():
    plan = plan_of([5000], 100, 64, 100_000, remainder="drop")
    epochs = [flat(batches_of(*one)) for one in [(plan, 0), (plan, 1), (replace(plan, seed=1), 0)]]
    for one, other in pairwise(epochs):
        assert np.mean(np.equal(one, other)) < 0.01 and set(one) != set(other)


@pytest.mark.parametrize(
    ("options", "digest"),
    [
        ({"batch": 48, "window": 100_000}, "e2e2c9a407f5"),
        ({"batch": 48, "window": 100_000, "remainder": "pad"}, "63df4b0b5781"),
        ({"batch": 48, "window": 100_000, "seekable": False}, "e0babe664f53"),
        ({"batch": 3000, "window": 300_000}, "02f9640d8670"),
    ],
)
def test_the_order_that_saved_states_rely_on_stays(options, digest):
    batches = batches_of(plan_of(range(900, 920), 100, seed=5, **options), 2)
    assert hashlib.sha256(str(batches).encode()).hexdigest()[:12] == digest


@pytest.mark.parametrize(
    ("batch", "ranks", "least_bytes"), [(256, 8, 1.5e6), (1000, 3, 1.5e6), (4096, 512, 0.5e6)]
)
def test_all_ranks_read_one_pass_in_large_ranges(batch, ranks, least_bytes):
    plan = plan_of([15_001] * 4, 8000, batch)
    ranges = [r for one in ranks_of(plan, ranks) for w in one.windows(0) for r in w.ranges]
    sizes = np.diff(ranges) * 8000
    assert 1 <= sizes.sum() / plan.extents.bytes.sum() < 1.005
    assert sizes.mean() > least_bytes


def test_without_a_shuffle_small_batches_are_read_through_and_large_ones_alone():
    for record_bytes, passes in [(100, 4), (100_000, 1)]:
        plan = plan_of([64_000], record_bytes, 64, seed=None)
        ranges = [r for one in ranks_of(plan, 4) for w in one.windows(0) for r in w.ranges]
        assert np.diff(ranges).sum() == pytest.approx(passes * 64_000, rel=0.01)
        assert np.diff(ranges).mean() * record_bytes > 1e6


def test_files_that_cannot_seek_are_read_forwards_and_mostly_by_one_rank():
    plan, opened = plan_of([500] * 64, 1000, 64, 2_000_000, seekable=False), 0
    for one in ranks_of(plan, 4):
        reached = {}
        for window in one.windows(0, workers=2):
            for file, (start, stop) in zip(window.files, window.ranges, strict=True):
                assert reached.get(file, 0) <= start
                reached[file] = stop
        opened += len(reached)
    assert opened <= 64 + 6


@pytest.mark.parametrize("record_bytes", [100, 8000])
def test_the_end_of_a_billion_records_is_planned_without_the_rest(record_bytes):
    plan = replace(plan_of([25_000] * 40_000, record_bytes, 1024), rank=5, ranks=8)
    tracemalloc.start()
    try:
        window = next(plan.windows(0, plan.steps - 2))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert plan.steps - 2 in window.steps and peak < 20e6


def test_sorted_labels_come_mixed():
    """Prints how far a batch's labels are from even, as the mean total variation distance."""

    def distance(batches):
        counts = [np.bincount(np.array(one) // 32_000, minlength=10) for one in batches]
        return np.mean([np.abs(one / one.sum() - 0.1).sum() / 2 for one in counts])

    plan = plan_of([3200] * 100, 10_000, 256)
    shuffled = np.random.default_rng(0).permutation(320_000)
    full, ours = distance(shuffled.reshape(-1, 256)), distance(batches_of(plan))
    rank = distance(batches_of(replace(plan, ranks=4)))
    full_rank = distance(shuffled.reshape(-1, 64))
    print(f"256: {ours:.3f}, full shuffle {full:.3f}; rank of 4: {rank:.3f}, full {full_rank:.3f}")
    assert ours < full and rank < 1.2 * full_rank
