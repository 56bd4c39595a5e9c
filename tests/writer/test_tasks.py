"""Every record reaches exactly one task, and tasks are short and repeat little work."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfshard.writer.tasks import SegmentWork, tasks_for_known_cuts, tasks_for_one_pass

COUNTS = st.fixed_dictionaries({"a": st.integers(0, 30), "b": st.integers(0, 4)})


def even_shards(split, total, count):
    edges = sorted({total * number // count for number in range(count + 1)})
    return [(f"{split}{start}", stop - start) for start, stop in pairwise(edges)]


@given(st.lists(COUNTS, min_size=1, max_size=40), st.integers(1, 60), st.integers(1, 9))
def test_each_shard_gets_its_own_records(counts, shards_a, shards_b):
    segments = [SegmentWork((n, 0), 1, records) for n, records in enumerate(counts)]
    shards = {
        split: even_shards(split, sum(each[split] for each in counts), count)
        for split, count in (("a", shards_a), ("b", shards_b))
    }
    tasks = list(tasks_for_known_cuts(segments, shards, 1 / 8))
    assert [work for task in tasks for work in task.segments] == segments
    for split, planned in shards.items():
        assert [shard for task in tasks for shard in task.cuts[split].shards] == planned
        written = []
        for task in tasks:
            read = [
                (work.key, record)
                for work in (*task.segments, *task.overrun)
                for record in range(work.records.get(split, 0))
            ]
            cuts = task.cuts[split]
            assert len(read[cuts.skipped :]) == sum(records for _, records in cuts.shards)
            written += read[cuts.skipped :]
        assert written == [(w.key, record) for w in segments for record in range(w.records[split])]


@given(st.integers(1, 300), st.integers(1, 300))
def test_tasks_are_many_and_repeat_little(segment_count, shard_count):
    segments = [SegmentWork((n, 0), 1000, {"a": 1000}) for n in range(segment_count)]
    shards = {"a": even_shards("a", 1000 * segment_count, shard_count)}
    tasks = list(tasks_for_known_cuts(segments, shards, 1 / 8))
    repeated = sum(work.records["a"] for task in tasks for work in task.overrun)
    assert repeated <= 1000 * segment_count / 8
    assert len(tasks) >= min(segment_count, shard_count) // 9


@pytest.mark.parametrize(("segment_bytes", "direct"), [(1 << 20, {"a", "b"}), (1 << 28, {"b"})])
def test_a_shard_that_spans_another_split_makes_no_huge_task(segment_bytes, direct):
    counts = [{"a": 1000}] * 400 + [{"b": 1000}] * 200 + [{"a": 1000}] * 400
    segments = [SegmentWork((n, 0), segment_bytes, own) for n, own in enumerate(counts)]
    shards = {"a": even_shards("a", 800_000, 701), "b": even_shards("b", 200_000, 175)}
    tasks = list(tasks_for_known_cuts(segments, shards, 1 / 8))
    assert all(set(task.cuts) == direct for task in tasks)
    assert max(len(task.segments) for task in tasks) * segment_bytes < 8 << 30


def test_one_huge_segment_is_no_reason_to_stage():
    segments = [SegmentWork((0, 0), 1 << 40, {"a": 1000})]
    [task] = tasks_for_known_cuts(segments, {"a": even_shards("a", 1000, 100)}, 1 / 8)
    assert len(task.cuts["a"].shards) == 100


@pytest.mark.parametrize("shares", [(1,), (0.6, 0.4), (0.8, 0.2), (0.7, 0.15, 0.15)])
def test_one_pass_tasks_fill_whole_shards_of_every_split(shares):
    segments = [SegmentWork((n, 0), 130) for n in range(1000)]
    *tasks, _ = tasks_for_one_pass(segments, dict(zip("abc", shares, strict=False)), 1000, "0")
    assert len(tasks) >= 15
    for cuts in (cuts for task in tasks for cuts in task.cuts.values()):
        assert cuts.expected_bytes == pytest.approx(round(cuts.expected_bytes, -3), rel=0.08)
