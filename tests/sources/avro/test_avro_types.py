"""Avro's types, and the columns that cannot be read."""

import random
import re
import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import count
from uuid import UUID

import pyarrow as pa
import pytest

import tfshard
from tests.support import steps
from tests.support.avro_files import (
    array,
    avro_file,
    batches_of,
    block,
    encoded,
    header,
    judged,
    logical,
    record,
    rows_of,
    saved,
)

BIGNUMERIC = logical("bytes", "decimal", precision=77, scale=38)
ID = UUID("12345678-1234-5678-1234-567812345678")
MOMENT = datetime(9999, 12, 31, 23, 59, 59, 999000)


def fixed(size, name="f", **more):
    return {"type": "fixed", "name": name, "size": size, **more}


def decimal(digits, scale):
    return Decimal(f"{digits}E-{scale}")


# By name: the Avro type, a value to write, its Arrow type, and its value there if that differs.
TYPES = {
    "boolean": ("boolean", True, pa.bool_()),
    "int": ("int", -(2**31), pa.int32()),
    "long": ("long", 2**63 - 1, pa.int64()),
    "float": ("float", float("-inf"), pa.float32()),
    "double": ("double", 0.1, pa.float64()),
    "bytes": ("bytes", b"\0\xff", pa.binary()),
    "string": ("string", "naïve 日本", pa.string()),
    "enum": ({"type": "enum", "name": "e", "symbols": ["A", "B"]}, "B", pa.string()),
    "fixed": (fixed(3), b"abc", pa.binary(3)),
    "numeric": (
        logical("bytes", "decimal", precision=38, scale=9),
        decimal(1 - 10**38, 9),
        pa.decimal128(38, 9),
    ),
    "bignumeric": (BIGNUMERIC, decimal(1 - 10**76, 38), pa.decimal256(76, 38)),
    "spark_decimal": (
        fixed(5, "d", logicalType="decimal", precision=10, scale=2),
        Decimal("-1.28"),
        pa.decimal128(10, 2),
    ),
    "padded_decimal": (
        fixed(40, "p", logicalType="decimal", precision=5),
        Decimal(-300),
        pa.decimal128(5, 0),
    ),
    "date": (logical("int", "date"), date(1, 1, 1), pa.date32()),
    "time_ms": (logical("int", "time-millis"), MOMENT.time(), pa.time32("ms")),
    "time_us": (logical("long", "time-micros"), time(1, 2, 3, 4), pa.time64("us")),
    **{
        f"{prefix[:5]}_{unit}": (
            logical("long", f"{prefix}timestamp-{name}"),
            -(2**40) - 1,
            pa.timestamp(unit, None if prefix else "UTC"),
        )
        for prefix in ("", "local-")
        for name, unit in [("millis", "ms"), ("micros", "us"), ("nanos", "ns")]
    },
    "iceberg_local": (
        logical("long", "timestamp-micros", **{"adjust-to-utc": False}),
        5,
        pa.timestamp("us"),
    ),
    "datetime": (logical("string", "datetime"), MOMENT.isoformat(), pa.timestamp("us"), MOMENT),
    "uuid": (logical("string", "uuid"), ID, pa.string(), str(ID)),
    "fixed_uuid": (fixed(16, "u", logicalType="uuid"), ID.bytes, pa.binary(16)),
    "duration": (
        fixed(12, "t", logicalType="duration"),
        struct.pack("<3I", 1, 2, 2**32 - 1),
        pa.struct([pa.field(n, pa.uint32(), False) for n in ("months", "days", "milliseconds")]),
        (1, 2, 2**32 - 1),
    ),
    "json": ({"type": "string", "sqlType": "JSON"}, '{"a": 1.50}', pa.string()),
    "geography": ({"type": "string", "sqlType": "GEOGRAPHY"}, "POINT(1 2)", pa.string()),
    "unknown_logical": (logical("long", "furlongs"), 3, pa.int64()),
    "map": ({"type": "map", "values": ["long", "null"]}, {"k": 1}, pa.map_("string", "int64")),
    "array": (array(["null", "string"]), ["", None], pa.list_(pa.string())),
}


@pytest.mark.parametrize("nest", ["null first", "null last", "in records"])
def test_every_type_keeps_its_values_and_nulls_through_a_job(tmp_path, nest):
    def optional(name, type):
        if nest == "in records":
            return ["null", record({"x": type}, f"r_{name}")]
        return ["null", type] if nest == "null first" else [type, "null"]

    def nested(value):
        return {"x": value} if nest == "in records" else value

    schema = record({name: optional(name, case[0]) for name, case in TYPES.items()})
    full = {name: nested(case[1]) for name, case in TYPES.items()}
    path = avro_file(tmp_path / "a.avro", schema, [full, dict.fromkeys(TYPES), full])
    steps.convert(path, tmp_path / "out", lossless=True)
    found = tfshard.open(tmp_path / "out").to_arrow()
    assert found.column_names == list(TYPES)
    for name, (_, written, type, *differing) in TYPES.items():
        value, column = (*differing, written)[0], found[name].combine_chunks()
        assert column.is_null().to_pylist() == [False, True, False], name
        column = column.flatten()[0] if nest == "in records" else column
        assert column.equals(pa.array([value, None, value], type)), name


def random_type(rng, names, depth=0):
    """Returns a schema, and a function that makes values of it."""

    def number(bits):
        return rng.randrange(-(2 ** rng.randrange(bits)), 2 ** rng.randrange(bits))

    def moment():
        return datetime(2000, 1, 1) + timedelta(microseconds=number(55))

    def text():
        return "".join(rng.choices("aé日\0", k=rng.choice([0, 1, 5, 20])))

    kind = rng.choice(
        ["leaf", "leaf", "optional", "array", "map", "record"][: 2 if depth > 3 else 6]
    )
    if kind == "leaf":
        digits, size = rng.randint(2, 76), rng.randint(1, 20)
        sizes = {"logicalType": "decimal", "precision": digits, "scale": 2}

        def amount():
            return decimal(rng.choice([1, -1]) * rng.randrange(10 ** rng.randint(0, digits)), 2)

        return rng.choice(
            [
                ("boolean", lambda: rng.random() < 0.5),
                ("int", lambda: number(32)),
                ("long", lambda: number(64)),
                ("float", rng.random),
                ("double", rng.random),
                ("string", text),
                ("bytes", lambda: rng.randbytes(rng.randrange(20))),
                (fixed(size, next(names)), lambda: rng.randbytes(size)),
                (
                    {"type": "enum", "name": next(names), "symbols": ["A", "Bb"]},
                    lambda: rng.choice(["A", "Bb"]),
                ),
                ({"type": "bytes", **sizes}, amount),
                (fixed(digits // 2 + 1, next(names), **sizes), amount),
                (logical("int", "date"), lambda: moment().date()),
                (logical("long", "time-micros"), lambda: moment().time()),
                (logical("long", "timestamp-micros"), lambda: moment().replace(tzinfo=UTC)),
                (logical("long", "local-timestamp-micros"), moment),
            ]
        )
    if kind == "record":
        return random_record(rng, names, depth + 1)
    inner, make = random_type(rng, names, depth + 1)
    if kind == "array":
        return array(inner), lambda: [make() for _ in range(rng.randrange(4))]
    if kind == "map":
        schema = {"type": "map", "values": inner}
        return schema, lambda: {text(): make() for _ in range(rng.randrange(3))}
    union = inner if isinstance(inner, list) else rng.sample(["null", inner], 2)
    return union, lambda: make() if rng.random() < 0.7 else None


def random_record(rng, names, depth=0):
    fields = {f"c{n}": random_type(rng, names, depth) for n in range(rng.randint(1, 4))}
    if rng.random() < 0.2:
        fields = {"nothing": ("null", lambda: None)} | fields
    schema = record({name: type for name, (type, _) in fields.items()}, next(names))
    return schema, lambda: {name: make() for name, (_, make) in fields.items()}


@pytest.mark.parametrize("seed", range(5))
def test_random_schemas_are_read_as_fastavro_reads_them(tmp_path, seed):
    rng = random.Random(seed)
    for number in range(30):
        schema, make = random_record(rng, (f"n{n}" for n in count()))
        rows = [make() for _ in range(rng.choice([1, 9, 40]))]
        path = avro_file(tmp_path / f"{number}.avro", schema, rows, sync_interval=200)
        expected = judged(path)
        assert rows_of(path, partition_bytes=rng.choice([900, 10**6])) == expected, schema
        name = rng.choice(schema["fields"])["name"]
        assert rows_of(path, [name]) == [{name: row[name]} for row in expected], schema
        if number < 8:
            out = tmp_path / f"out{number}"
            steps.convert(path, out, lossless=True)
            found = tfshard.open(out).to_arrow().to_pylist(maps_as_pydicts="strict")
            assert found == expected, schema


def test_types_are_found_by_their_short_and_full_names(tmp_path):
    point = record({"x": "int", "tag": fixed(1, "tag")}, "point") | {"namespace": "geo"}
    fields = {"a": point, "b": ["null", "geo.point"], "c": fixed(2, "tag"), "d": "tag"}
    schema = record(fields | {"e": array("geo.tag")}) | {"namespace": "top"}
    one = {"x": 1, "tag": b"t"}
    rows = [{"a": one, "b": one, "c": b"cc", "d": b"dd", "e": [b"e"]}]
    assert rows_of(avro_file(tmp_path / "a.avro", schema, rows)) == rows


def test_names_need_not_be_ones_that_avro_or_polars_would_take(tmp_path):
    names = ["*", "^a.*$", "é z", "f1", ""]
    schema = record(dict.fromkeys(names, "int"))
    path = saved(tmp_path / "a.avro", header(schema), block(1, encoded("int", *range(5))))
    assert rows_of(path) == [dict(zip(names, range(5), strict=True))]
    assert rows_of(path, ["*"]) == [{"*": 0}]


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        ("string", ["a", ""]),
        (array("long"), [[1], []]),
        (["null", record({"a": "int"})], [{"a": 1}, None]),
        ("null", [None, None]),
        (["null"], [None, None]),
        (["long"], [1, 2]),
    ],
)
def test_a_schema_that_is_no_record_gives_one_column(tmp_path, schema, values):
    path = avro_file(tmp_path / "a.avro", schema, values)
    assert rows_of(path) == [{"value": value} for value in values]


def test_fields_that_take_no_bytes_keep_their_rows(tmp_path):
    schema = record({"a": "null", "b": record({"c": "null"}, "inner")})
    rows = [{"a": None, "b": {"c": None}}] * 3
    assert rows_of(avro_file(tmp_path / "a.avro", schema, rows)) == rows


def test_an_array_may_come_in_parts_that_state_their_sizes(tmp_path):
    data = encoded("long", -2, 2, 7, 8, 1, 9, 0, 5)
    path = saved(
        tmp_path / "a.avro", header(record({"a": array("int"), "b": "int"})), block(1, data)
    )
    assert rows_of(path) == judged(path) == [{"a": [7, 8, 9], "b": 5}]
    assert rows_of(path, ["b"]) == [{"b": 5}]


def nested(levels):
    schema, value = "int", 1
    for level in range(levels):
        schema, value = ["null", record({"x": schema}, f"r{level}")], {"x": value}
    return schema, value


def chain(length):
    return {"next": chain(length - 1)} if length else None


LINKED = ["null", record({"next": ["null", "node"]}, "node")]
TREE = record({"left": ["null", "tree"], "others": array("tree")}, "tree")
LEAF = {"left": None, "others": []}
UNREADABLE = {
    "union": (["null", "string", "bytes", "int"], b"b", "a union of null, string, bytes, int"),
    "inner union": (array(["long", array("int")]), [1, [2]], "a union of long, array"),
    "list": (LINKED, chain(20), "a type that contains itself"),
    "tree": (TREE, {"left": LEAF, "others": [LEAF, LEAF]}, "a type that contains itself"),
    "nulls": (array("null"), [None, None], "an array whose items are always null"),
    "empty": (["null", record({}, "e")], {}, "an optional record that is always empty"),
    "no bytes": (fixed(0), b"", "a fixed of no bytes"),
    "big-decimal": (logical("bytes", "big-decimal"), b"\2\1\0", "a big-decimal"),
    "deep": (nested(31)[0], {"x": {"x": None}}, "types that nest deeper than 30"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_an_unreadable_column_is_refused_by_name_and_can_be_left_out(tmp_path, case, capfd):
    type, value, reason = UNREADABLE[case]
    odd = b"" if case == "no bytes" else encoded(type, value)  # fastavro 1.15 refuses that type
    rows = b"".join(encoded("int", n) + odd + encoded("string", "z") for n in range(3))
    schema = record({"a": "int", "odd": type, "z": "string"})
    path = saved(tmp_path / "a.avro", header(schema), block(3, rows))
    message = f'{path}, column "odd": a record cannot hold {reason}'
    with pytest.raises(tfshard.DataError, match=re.escape(message) + ".*out with --columns"):
        steps.convert(path, tmp_path / "out")
    steps.convert(path, tmp_path / "out", columns="z,a")
    assert tfshard.open(tmp_path / "out").to_arrow().to_pydict() == {"z": ["z"] * 3, "a": [0, 1, 2]}
    assert "panic" not in capfd.readouterr().err


def test_the_deepest_type_allowed_is_read(tmp_path):
    schema, value = nested(30)
    path = avro_file(tmp_path / "a.avro", record({"a": schema}), [{"a": value}])
    assert rows_of(path) == [{"a": value}]


def test_a_recursive_value_that_is_too_deep_to_skip_is_an_error(tmp_path):
    schema = record({"odd": LINKED, "a": "int"})
    path = avro_file(tmp_path / "a.avro", schema, [{"odd": chain(25), "a": 1}])
    with pytest.raises(tfshard.DataError, match='column "odd" nests too deeply even to be left'):
        rows_of(path, ["a"])


def test_a_short_schema_cannot_stand_for_billions_of_types(tmp_path):
    type = record({"x": "int"}, "r0")
    for level in range(1, 20):
        type = record({"a": type} | dict.fromkeys("bcdefgh", f"r{level - 1}"), f"r{level}")
    for odd in (type, fixed(2**40)):
        with pytest.raises(tfshard.DataError, match='column "odd": .* too large to hold'):
            rows_of(saved(tmp_path / "a.avro", header(record({"odd": odd}))))


@pytest.mark.parametrize(
    ("type", "good", "bad"),
    [("string", b"a", b"\xff"), (BIGNUMERIC, b"\1", (10**76).to_bytes(32, "big"))],
)
def test_broken_text_and_a_77th_digit_make_bad_rows(tmp_path, type, good, bad):
    data = encoded("bytes", good, bad, good)
    path = saved(tmp_path / "a.avro", header(record({"a": type})), block(3, data))
    with pytest.raises(tfshard.DataError, match='a.avro, row 2, column "a"'):
        steps.convert(path, tmp_path / "out")
    steps.convert(path, tmp_path / "out", max_bad_rows=1)
    assert len(tfshard.open(tmp_path / "out")) == 2


@pytest.mark.parametrize(
    ("type", "value", "reason"),
    [
        (logical("string", "datetime"), b"2026-01-01T00:00:00+02:00", 'found "2026-01-01T00'),
        (logical("string", "datetime"), b"2026-01-01T00:00:00.1234567", "expected a datetime"),
        (logical("bytes", "decimal", precision=3), b"\1" + bytes(16), "more than 3 digits"),
        (logical("bytes", "decimal", precision=3), b"\0" + b"\xff" * 16, "more than 3 digits"),
    ],
)
def test_a_value_that_is_not_of_its_logical_type_is_refused(tmp_path, type, value, reason):
    parts = block(1, b"\0"), block(2, b"\0\2" + encoded("bytes", value))
    path = saved(tmp_path / "a.avro", header(record({"a": ["null", type]})), *parts)
    with pytest.raises(tfshard.DataError, match=rf'\(from row 2\), column "a": .*{reason}'):
        rows_of(path)


def test_a_decimal_without_a_precision_is_its_bytes(tmp_path):
    schema = record({"a": logical("bytes", "decimal")})
    path = saved(tmp_path / "a.avro", header(schema), block(1, b"\2x"))
    assert rows_of(path) == [{"a": b"x"}]


def test_only_a_union_with_null_is_nullable(tmp_path):
    path = avro_file(tmp_path / "a.avro", record({"a": "int", "b": ["int", "null"]}), [{"a": 1}])
    assert [field.nullable for field in next(batches_of(path)).schema] == [False, True]
