import gc
import random

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from support.conditions import random_condition, random_table, rows_meeting
from tfshard.where.binding import bind
from tfshard.where.comparable import comparable
from tfshard.where.evaluation import matching_rows
from tfshard.where.parsing import parse_condition
from tfshard.where.pruning import ValueRanges, may_match


def test_a_condition_means_what_it_means_to_duckdb():
    table, rng = random_table(1, 200), random.Random(2)
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as judge:
        judge.register("given", table)
        judge.execute("SET TimeZone = 'UTC'; CREATE TABLE t AS SELECT * FROM given")
        for _ in range(1000):
            text = random_condition(rng)
            found = judge.execute(f'SELECT "row" FROM t WHERE {text} ORDER BY 1').fetchall()
            assert rows_meeting(text, table) == [row for (row,) in found], text


def ranges_of_runs(column, run):
    """The ranges that a writer would note: they leave NaN out."""
    parts = [comparable(column).slice(at, run) for at in range(0, len(column), run)]
    bounds = [pc.min_max(part) for part in parts]
    return ValueRanges(
        pa.array([each["min"] for each in bounds], parts[0].type),
        pa.array([each["max"] for each in bounds], parts[0].type),
        np.array([part.null_count > 0 for part in parts]),
        np.array([part.null_count < len(part) for part in parts]),
    )


def test_pruning_never_drops_a_matching_row_and_drops_most_others():
    table, rng = random_table(3, 200, run=4), random.Random(4)
    ranges = {name: ranges_of_runs(table[name], 4) for name in table.column_names}
    needless = dropped = 0
    for _ in range(1000):
        text = random_condition(rng)
        kept = may_match(bind(parse_condition(text), table.schema, "t"), 50, ranges.get)
        needed = {row // 4 for row in rows_meeting(text, table)}
        assert needed <= set(kept.nonzero()[0]), text
        needless, dropped = needless + 50 - len(needed), dropped + 50 - kept.sum()
    assert dropped > 0.7 * needless


def test_a_batch_is_freed_without_the_garbage_collector():
    where = bind(parse_condition("a > 1 AND (a < 5 OR a = 7)"), pa.schema({"a": pa.int64()}), "t")
    gc.disable()
    try:
        before = pa.total_allocated_bytes()
        matching_rows(where, pa.record_batch({"a": pa.repeat(1, 1_000_000)}))
        assert pa.total_allocated_bytes() - before < 1_000_000
    finally:
        gc.enable()
