"""Random tables and `--where` conditions, for comparing with DuckDB and with a full read."""

import random
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa

from tfshard.where.binding import bind
from tfshard.where.evaluation import matching_rows
from tfshard.where.parsing import parse_condition

NAN, INF = float("nan"), float("inf")
_INTEGERS = "0 1 -1 1.5 -0.5 127 128 -129 255 '1' 9223372036854775807 18446744073709551615"
_FLOATS = "0 0.1 -0.0 1.5 -2 3 'nan' 'inf' '-inf' '0.1'"
_TEXTS = "'' 'a' 'A' 'ab' 'b' 'é' '😀' 'it''s' '\uffff'"
_WORDS = ["", "a", "A", "ab", "é", "😀", "it's", "\uffff"]
_DAYS = [date(1969, 12, 31), date(2026, 1, 1), date(2026, 1, 2)]
_MOMENTS = [datetime(1969, 12, 31, 23, 59, 59), datetime(2026, 1, 1), datetime(2026, 1, 1, 10)]
_STAMPS = "'2026-01-01' DATE'2026-01-02' '2026-01-01T10:00:00' TIMESTAMP'2026-01-01T00:00:00.5'"
_IDS = [UUID(int=1), UUID(int=2**127), UUID(int=2**128 - 1)]

# By column: its type, its values, literals for it, and its family of comparable columns.
COLUMNS = {
    "i8": (pa.int8(), [-128, -1, 0, 1, 2, 127], _INTEGERS, "exact"),
    "u8": (pa.uint8(), [0, 1, 2, 128, 255], _INTEGERS, "exact"),
    "u32": (pa.uint32(), [0, 1, 2**31, 2**32 - 1], _INTEGERS, "exact"),
    "i64": (pa.int64(), [-(2**63), -1, 0, 1, 2**63 - 2, 2**63 - 1], _INTEGERS, "exact"),
    "u64": (pa.uint64(), [0, 1, 2**63 - 1, 2**63, 2**64 - 1], _INTEGERS, "exact"),
    "cents": (pa.decimal128(5, 2), [*map(Decimal, ["-0.5", "1", "1.5"])], _INTEGERS, "exact"),
    "wide": (pa.decimal128(30, 3), [*map(Decimal, ["-129", "0", "1.501"])], _INTEGERS, "exact"),
    "f32": (pa.float32(), [-INF, -2, -0.0, 0.0, 0.1, 1.5, INF, NAN], _FLOATS, "float"),
    "f64": (pa.float64(), [-INF, -2, -0.0, 0.0, 0.1, 1.5, INF, NAN, -NAN], _FLOATS, "float"),
    "flag": (pa.bool_(), [True, False], "TRUE FALSE 'true'", "bool"),
    "text": (pa.string(), _WORDS, _TEXTS, "text"),
    "large": (pa.large_string(), _WORDS, _TEXTS, "text"),
    "view": (pa.string_view(), _WORDS, _TEXTS, "text"),
    "coded": (pa.dictionary(pa.int8(), pa.string()), _WORDS, _TEXTS, "text"),
    "raw": (pa.binary(), [b"", b"a", b"ab", b"\xff"], "'' 'a' 'b'", "raw"),
    "id": (pa.uuid(), [id.bytes for id in _IDS], " ".join(f"'{id}'" for id in _IDS), "id"),
    "day": (pa.date32(), _DAYS, "'2026-01-01' DATE'1970-01-01' DATE'2026-01-02'", "moment"),
    "ms": (pa.timestamp("ms"), _MOMENTS, _STAMPS, "moment"),
    "ns": (pa.timestamp("ns"), _MOMENTS, _STAMPS, "moment"),
    "zoned": (
        pa.timestamp("us", "Asia/Tokyo"),
        [moment.replace(tzinfo=UTC) for moment in _MOMENTS],
        "'2026-01-01' '2026-01-01T12:00:00+02:00' '2026-01-01T00:00:00Z'",
        "zoned",
    ),
    "clock": (pa.time32("ms"), [time(0), time(10, 30)], "'10:30' TIME'00:00:00.0005'", "clock"),
}


def random_table(seed, rows, run=1):
    """A table of all COLUMNS, with `row` to number it. Each `run` of rows has few values."""
    rng, columns = random.Random(seed), {"row": pa.array(range(rows))}
    for name, (type, values, _, _) in COLUMNS.items():
        cells = []
        while len(cells) < rows:
            cells += rng.choices(rng.choices([*values, None], k=rng.randint(1, 3)), k=run)
        columns[name] = pa.array(cells[:rows], type)
    return pa.table(columns)


def random_condition(rng, depth=3):
    if depth and (form := rng.choice(["AND", "OR", "NOT", "IS", None, None])):
        left, right = random_condition(rng, depth - 1), random_condition(rng, depth - 1)
        if form == "IS":
            return f"({left}) IS {rng.choice(['', 'NOT '])}{rng.choice(['TRUE', 'FALSE'])}"
        return f"NOT ({left})" if form == "NOT" else f"({left}) {form} ({right})"
    name = rng.choice(list(COLUMNS))
    _, _, literals, family = COLUMNS[name]
    a, b, c = ("NULL" if rng.random() < 0.07 else x for x in rng.choices(literals.split(), k=3))
    sign, no = rng.choice(["=", "<>", "!=", "<", "<=", ">", ">="]), rng.choice(["", "NOT "])
    other = rng.choice([other for other, column in COLUMNS.items() if column[3] == family])
    return rng.choice(
        [
            f'"{name}" {sign} {a}',
            f'{a} {sign} "{name}"',
            f'"{name}" {sign} "{other}"',
            f'"{name}" {no}IN ({a}, {b}, {c})',
            f'"{name}" {no}BETWEEN {a} AND {b}',
            f'"{name}" IS {no}NULL' if name != "flag" else f"{no}flag",
        ]
    )


def rows_meeting(text, table):
    """The numbers of the table's rows that meet a condition."""
    bound = bind(parse_condition(text), table.schema, "the table")
    return matching_rows(bound, table).nonzero()[0].tolist()
