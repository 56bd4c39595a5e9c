"""Makes the seeds of parquet_target.c: small Parquet files of one column."""

import io
import random
from itertools import product

import pyarrow as pa
import pyarrow.parquet as pq

LISTS, NULLABLE_LISTS, NULLABLE_VALUES, OTHER_WIDTH, PORTABLE = 1, 2, 4, 8, 16


def _table(rng, type, twist):
    def value():
        if twist & NULLABLE_VALUES and rng.random() < 0.2:
            return None
        number = rng.randrange(20)
        return "ab" * number if type == pa.string() else number

    def values():
        if twist & NULLABLE_LISTS and rng.random() < 0.2:
            return None
        return [value() for _ in range(rng.randrange(6))]

    field = pa.field("x", type, bool(twist & NULLABLE_VALUES))
    if twist & LISTS:
        rows = [values() for _ in range(20)] + [[value()] * rng.choice([1, 1100])]
        field = pa.field("x", pa.list_(field), bool(twist & NULLABLE_LISTS))
    else:
        rows = [value() for _ in range(80)] + [value()] * rng.choice([1, 1100])
    return pa.table([rows], pa.schema([field]))


def seeds():
    rng = random.Random(0)
    shapes = [0, NULLABLE_VALUES, LISTS, LISTS | NULLABLE_VALUES, LISTS | NULLABLE_LISTS]
    shapes.append(LISTS | NULLABLE_LISTS | NULLABLE_VALUES)
    for type, shape, _ in product([pa.int32(), pa.int64(), pa.string()], shapes, range(10)):
        table, sink = _table(rng, type, shape), io.BytesIO()
        pq.write_table(
            table,
            sink,
            row_group_size=rng.choice([len(table), len(table) // 2 + 1]),
            compression=rng.choice(["none", "snappy"]),
            use_dictionary=rng.random() < 0.7,
            data_page_version=rng.choice(["1.0", "2.0"]),
            max_rows_per_page=rng.choice([len(table), len(table) // 3]),
            write_page_checksum=rng.random() < 0.5,
            write_statistics=False,
            store_schema=False,
        )
        twist = shape | rng.choice([0, OTHER_WIDTH]) | rng.choice([0, PORTABLE])
        if sink.tell() < 2000:
            yield bytes([rng.choice([1, 3, 40]), twist]) + sink.getvalue()
