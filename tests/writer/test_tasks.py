"""Every record of known shards reaches exactly one task, and little work is done twice."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from tfshard.writer.tasks import SegmentWork, tasks_for_known_cuts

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
