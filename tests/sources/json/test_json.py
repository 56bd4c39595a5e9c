import bz2
import gzip
import json
import math

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.read_files import read_files
from tfshard.errors import DataError
from tfshard.schemas import Feature, Schema
from tfshard.sources.json import fast_path, values
from tfshard.sources.json import rows as json_rows
from tfshard.sources.json import source as json_source

ROWS = [
    {"id": 1, "name": 'Zoë "}{", \\', "tags": ["a", "]"], "at": {"x": 0.5}},
    {"id": 2, "name": "", "tags": [], "at": None},
    {"id": 0, "name": None, "tags": [None, "b\\"], "at": {"x": -2.0}},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("json")

    def read(*contents, **options):
        paths = [folder / f"part-{number}.jsonl" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_files(json_source.SOURCE, paths, **options)

    return read


def column(*values):
    return "".join(f'{{"a": {value}}}\n' for value in values)


def wanting(**types):
    return Schema(tuple(Feature(name, type) for name, type in types.items()))


SAVED = {
    "lines": LINES,
    "no last line end": LINES.rstrip(),
    "crlf": LINES.replace("\n", "\r\n"),
    "cr": LINES.replace("\n", "\r"),
    "blank lines": "\n \n" + LINES.replace("\n", "\n\t\n\n"),
    "padded": LINES.replace("\n", " " * 40 + "\n" + " " * 30),
    "commas after lines": LINES.replace("\n", ",\n"),
    "one line": LINES.replace("\n", ""),
    "bom": LINES.encode("utf-8-sig"),
    "utf-16": LINES.encode("utf-16"),
    "utf-16 without bom": LINES.encode("utf-16-be"),
    "gzip": gzip.compress(LINES.encode()),
    "bzip2": bz2.compress(LINES.encode()),
    "zstd": pa.compress(LINES.encode(), "zstd", asbytes=True),
    "array": json.dumps(ROWS),
    "pretty array": json.dumps(ROWS, indent=2),
    "deeply indented array": json.dumps(ROWS, indent=40),
    "utf-16 gzip array": gzip.compress(json.dumps(ROWS, indent=1).encode("utf-16")),
    "pretty objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
}


@pytest.mark.parametrize("size", [1, 7, 1 << 20])
@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_rows(read, form, size):
    result = read(SAVED[form], partition_bytes=size * 5, batch_bytes=size)
    assert (result.rows, result.warnings) == (ROWS, ())


@pytest.mark.parametrize("content", ["", "\n\n", "[]", " [\n]\n", b"\xef\xbb\xbf"])
def test_a_file_without_rows_has_no_columns(read, content):
    assert read(content).table.shape == (0, 0)


def test_windows_1252_is_read_with_a_warning(read):
    result = read(LINES.encode("cp1252"), partition_bytes=30)
    assert result.rows == ROWS
    assert "Windows-1252" in result.warnings[0]
    assert read(column('"Юля"').encode("cp1251"), encoding="cp1251").rows == [{"a": "Юля"}]


def test_a_broken_character_in_utf8_spoils_only_its_row(read):
    result = read(column('"é"').encode() + b'{"a": "\xc3"}\n', lenient=True)
    assert result.rows == [{"a": "é"}, {"a": None}]
    assert [(row, origin.text) for row, _, origin in result.bad] == [(1, '{"a": "\\xc3"}')]


TYPED = [
    (["null", "1"], pa.int64(), [None, 1]),
    (["1", "2.5"], pa.float64(), [1.0, 2.5]),
    (["1.0", "2.0"], pa.float64(), [1.0, 2.0]),
    (["3.0", "17031081000.0"], pa.int64(), [3, 17031081000]),
    (["3.0", "16777217"], pa.int64(), [3, 16777217]),
    (["3.0", "9007199254740993.0"], pa.int64(), [3, 9007199254740993]),
    (["3.0", "9007199254740993"], pa.int64(), [3, 9007199254740993]),
    (["17031081000.0", "0.5"], pa.float64(), [17031081000.0, 0.5]),
    (["1.0", "6.02e23"], pa.float64(), [1.0, 6.02e23]),
    (["0.5", "-Infinity"], pa.float64(), [0.5, -math.inf]),
    (["1", "-9223372036854775808"], pa.int64(), [1, -(2**63)]),
    (["false", "null"], pa.bool_(), [False, None]),
    (["null", "null"], pa.null(), [None, None]),
    (['"2026-01-01"', '"02134"'], pa.string(), ["2026-01-01", "02134"]),
    (['"NA"', '"NA"'], pa.string(), ["NA", "NA"]),
    (['"a\\u0000"', '"\\ud83d\\ude00"'], pa.string(), ["a\0", "😀"]),
    (["[]", "[null, 1]"], pa.list_(pa.int64()), [[], [None, 1]]),
    (["[]", "[null, null]"], pa.list_(pa.null()), [[], [None, None]]),
    (["[[1]]", "[[], [0.5]]"], pa.list_(pa.list_(pa.float64())), [[[1.0]], [[], [0.5]]]),
    (["[2.0]", "[null, 17031081000.0]"], pa.list_(pa.int64()), [[2], [None, 17031081000]]),
    (["{}", '{"b": 1}'], pa.struct({"b": pa.int64()}), [{"b": None}, {"b": 1}]),
    (["null", "{}"], pa.struct([]), [None, {}]),
    (
        ["[{}]", '[{"b": true}]'],
        pa.list_(pa.struct({"b": pa.bool_()})),
        [[{"b": None}], [{"b": True}]],
    ),
]


@pytest.mark.parametrize(("texts", "type", "values"), TYPED)
def test_the_last_row_counts_towards_the_type(read, texts, type, values):
    many, last = column(*texts[:1] * 300), column(texts[1])
    for result in (read(many + last), read(many, last)):
        assert result.table["a"].type == type
        assert result.table["a"].to_pylist() == values[:1] * 300 + values[1:]
        assert result.warnings == ()


@pytest.mark.parametrize(
    ("usual", "odd", "text"),
    [
        ("1", "18446744073709551615", None),
        ("1", "123456789012345678901234567890", None),
        ("1", "9" * 5000, None),
        ("0.50", "9007199254740993", None),
        ("0.50", "1.9e308", None),
        ("0.50", "1e999", None),
        ("1.10", '"n/a"', "n/a"),
        ("1", "true", None),
        ("[1.10]", '{"k": [1e3, "é"]}', '{"k":[1e3,"é"]}'),
    ],
)
def test_what_no_type_holds_is_kept_as_exact_text_with_a_warning(read, usual, odd, text):
    result = read(column(*[usual] * 300, odd, usual), partition_bytes=2000)
    assert result.table["a"].to_pylist() == [usual] * 300 + [text or odd, usual]
    (warning,) = result.warnings
    assert '"a"' in warning
    assert "part-0.jsonl, line 301)" in warning


def test_only_the_mixed_part_of_an_object_becomes_text(read):
    result = read(column('{"b": [1], "c": 1}', '{"b": ["x"], "c": 2}'))
    assert result.rows == [{"a": {"b": ["1"], "c": 1}}, {"a": {"b": ["x"], "c": 2}}]
    assert result.warnings[0].startswith('column "a/b" holds numbers (first in ')


def test_nan_is_a_number_and_na_is_missing_among_numbers(read):
    result = read(column("1", "NaN", '"NA"'))
    assert repr(result.table["a"].to_pylist()) == "[1.0, nan, None]"
    assert "line 3" in result.warnings[0]


def test_null_markers_apply_to_text_at_any_depth(read):
    result = read(
        '{"n": 1, "s": ["?", "x"]}\n{"n": "?", "s": "?"}', null=("?", "1"), partition_bytes=9
    )
    assert result.rows == [{"n": 1, "s": [None, "x"]}, {"n": None, "s": None}]


def test_keys_may_come_late_and_in_any_order(read):
    result = read('{"b": 1}\n{}\n', '{"c": "x", "a": null, "b": 2, "b": 2}')
    assert result.table.to_pydict() == {"b": [1, None, 2], "c": [None, None, "x"], "a": [None] * 3}
    assert result.table.column_names == ["b", "c", "a"]


BAD = {
    '{"a": 1.5': "invalid JSON",
    "{'a': 1}": "invalid JSON",
    '{"a": 1} {"a": 2}': "invalid JSON",
    '{"a": Inf}': "invalid JSON",
    '{"a": -NaN}': "invalid JSON",
    "null": "expected a JSON object",
    "[1, 2]": "expected a JSON object",
    '{"a": 1, "a": "x"}': "twice",
    '{"new": {"b": 1, "b": 2}}': "twice",
    '{"new": "\\ud800"}': "surrogate",
    '{"\\udc00": 1}': "surrogate",
    '{"new": ' + "[" * 33 + "]" * 33 + "}": "limit of 32 levels",
    '{"new": ' + "[" * 200_000 + "]" * 200_000 + "}": "limit of 32 levels",
}


@pytest.mark.parametrize("line", BAD, ids=lambda line: line[:20])
def test_a_bad_row_stops_the_survey_or_keeps_its_place(read, line):
    content = column(*[0.5] * 100) + f"\n{line}\n" + column(2)
    with pytest.raises(DataError, match=f"part-0.jsonl, line 102.*{BAD[line]}"):
        read(content, partition_bytes=1000)
    result = read(content, lenient=True)
    assert result.rows == [{"a": 0.5}] * 100 + [{"a": None}, {"a": 2.0}]
    ((row, fault, origin),) = result.bad
    assert (row, origin.place, origin.text) == (100, "line 102", line)
    assert BAD[line] in fault.reason


@pytest.mark.parametrize("first", ["null", '{"a": 1', "[1]", "a title"])
def test_a_bad_first_line_does_not_hide_the_layout(read, first):
    assert read(f"{first}\n{column(1, 2)}", lenient=True).rows == [{"a": None}, {"a": 1}, {"a": 2}]


def test_a_markdown_fence_around_an_array_is_two_bad_rows(read):
    result = read(f"```json\n{json.dumps(ROWS, indent=1)}\n```\n", lenient=True)
    assert result.rows[1:-1] == ROWS
    assert [origin.text for _, _, origin in result.bad] == ["```json", "```"]


def test_two_bad_lines_that_make_two_objects_are_still_bad(read):
    result = read(column(*[1] * 99) + '{"a":\n1}\n{"a": 1}{"a": 1}\n', lenient=True)
    assert [row for row, _, _ in result.bad] == [99, 100, 101]


def test_bad_items_of_an_array_have_their_lines(read):
    result = read('[\n {"a": 1},\n "x,y",\n {"a":\n oops},\n {"a": 2}\n]', lenient=True)
    assert result.table["a"].to_pylist() == [1, None, None, 2]
    places = [(origin.place, origin.text) for _, _, origin in result.bad]
    assert places == [("line 3", '"x,y"'), ("line 4", '{"a":\n oops}')]


@pytest.mark.parametrize("size", [3, 1000])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"a": 1},\n{"a": 2}', "cut short"),
        ('[\n{"a": 1},\n{"a":\n[\n', "line 3: .*cut short"),
        ('[\n{"a": 1},\n{"a": "x},\n{"a": 1}]', "line 3: a quote is never closed"),
        ('[\n{"a": 1}]\n]', "line 3: a bracket closes nothing"),
        ('[\n{"a": 1}]\n{"a": 1}', "line 3: an object follows"),
    ],
)
def test_an_array_whose_rows_cannot_be_counted_is_an_error(read, content, message, size):
    with pytest.raises(DataError, match=message):
        read(content, lenient=True, batch_bytes=size)


def test_a_row_past_the_size_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(json_rows, "MAX_ROW_BYTES", 100)
    with pytest.raises(DataError, match=r"line 2: .*limit of 100 bytes"):
        read(column(1, list(range(99))), batch_bytes=10)


def test_a_table_saved_as_one_object_gets_a_warning(read):
    assert 'orient="records"' in read('{"a": {"0": 1, "1": 2}, "b": {"0": 3}}').warnings[0]


KEYED = "".join(f'{{"id": {n}, "by": {{"user{n}": {n}}}}}\n' for n in range(10_100))


@pytest.mark.parametrize("partition_bytes", [100_000, 1 << 30])
def test_keys_that_are_data_are_refused_past_the_limit(read, partition_bytes):
    with pytest.raises(DataError, match=r'(?s)more than 10,000 different keys.*keys of "by"'):
        read(KEYED, partition_bytes=partition_bytes)


def test_keys_that_are_data_can_be_a_map_or_text_or_be_left_out(read):
    as_map = wanting(by=pa.map_(pa.string(), pa.int64()))
    assert read(KEYED, wanted=as_map).table["by"][-1].as_py() == [("user10099", 10099)]
    assert read(KEYED, wanted=wanting(by=pa.string())).table["by"][1].as_py() == '{"user1":1}'
    assert read(KEYED, columns=frozenset(["id"])).table.to_pydict() == {"id": list(range(10_100))}


def test_rows_with_few_of_many_keys_come_in_small_batches(read):
    result = read("".join(f'{{"k{n % 500}": {n}}}\n' for n in range(20_000)))
    assert result.table["k499"].drop_null().to_pylist() == list(range(499, 20_000, 500))
    assert max(batch.nbytes for batch in result.batches) < 40 << 20


def test_a_late_key_inside_a_chosen_column_is_found(read):
    content = '{"a": {"b": 1}, "c": 1}\n' * 300 + '{"a": {"late": 2}, "c": "x"}'
    result = read(content, columns=frozenset("a"))
    assert (result.rows[-1], result.warnings) == ({"a": {"b": None, "late": 2}}, ())


def test_a_schema_gets_exact_text_and_floats_without_warnings(read):
    wanted = wanting(s=pa.string(), d=pa.decimal128(9, 2), f=pa.float32(), n=pa.int32())
    content = '{"s": 1.10, "d": 0.10, "f": 16777217.0, "n": 1}\n{"n": "2"}'
    result = read(content, wanted=wanted)
    assert result.rows[0] == {"s": "1.10", "d": "0.10", "f": 16777217.0, "n": "1"}
    assert (result.table["f"].type, result.warnings) == (pa.float64(), ())


@pytest.mark.parametrize("size", [1, 1000])
def test_text_for_a_schemas_integers_can_be_cast(read, size):
    content = column('"3"', "40.00", '"NA"', 2**64 - 1)
    values = read(content, wanted=wanting(a=pa.uint64()), batch_bytes=size).table["a"]
    assert values.cast(pa.uint64()).to_pylist() == [3, 40, None, 2**64 - 1]


def test_a_value_without_the_schemas_nesting_is_a_bad_row(read):
    result = read(column("[1]", "2"), wanted=wanting(a=pa.list_(pa.int8())), lenient=True)
    assert result.rows == [{"a": [1]}, {"a": None}]
    assert result.bad[0][1].reason == 'expected a list, found "2"'


@pytest.mark.parametrize("columns", [None, frozenset(["id"]), frozenset(["at"])])
@pytest.mark.parametrize("content", [LINES * 2000, json.dumps(ROWS * 2000, indent=1)], ids="la")
def test_ordinary_rows_are_not_parsed_in_python(read, monkeypatch, content, columns):
    calls, parse_row = [], values.parse_row
    monkeypatch.setattr(values, "parse_row", lambda *a: calls.append(a) or parse_row(*a))
    assert read(content, columns=columns).table.num_rows == 6000
    assert 0 < len(calls) <= 128


@pytest.mark.parametrize("name", ["coco_boxes.jsonl", "titanic_passengers.jsonl"])
def test_real_files_equal_what_python_reads(corpus, name):
    path = corpus / "tables" / name
    expected = [json.loads(line) for line in path.read_bytes().splitlines()]
    assert read_files(json_source.SOURCE, [path], partition_bytes=50_000).rows == expected


NUMBERS = ["0", "-0", "7", "16777217", "9007199254740993", "18446744073709551616", "2.0", "0.1"]
NUMBERS += ["17031081000.0", "9007199254740993.0", "1e15", "1E30", "999999999999999.99", "NaN"]
STRINGS = ['"x"', '"NA"', '"?"', '"\\\\"', '"\\"}"', '"é"', '"2026-01-01"', '"1234567890123456"']


def objects(values):
    members = st.lists(
        st.tuples(st.sampled_from("abc"), values), max_size=3, unique_by=lambda p: p[0]
    )
    return members.map(lambda pairs: "{" + ",".join(f'"{k}":{v}' for k, v in pairs) + "}")


@st.composite
def documents(draw):
    # Few scalars in each document, so that its columns are often of one kind.
    pool = draw(st.lists(st.sampled_from([*NUMBERS, *STRINGS, "true"]), min_size=1, max_size=3))
    scalars = st.sampled_from([*pool, "null"])
    lists = st.lists(scalars, max_size=3).map(lambda items: f"[{','.join(items)}]")
    nested = st.lists(objects(lists), max_size=2).map(lambda items: f"[{','.join(items)}]")
    values = draw(st.sampled_from([scalars, lists, objects(scalars), nested, scalars | lists]))
    return draw(st.lists(objects(values), min_size=2, max_size=12))


def outcome(result):
    bad = [(row, fault.reason, origin) for row, fault, origin in result.bad]
    return result.table.schema, repr(result.rows), result.warnings, bad


@settings(max_examples=250)
@given(
    documents(),
    st.integers(5, 200),
    st.integers(1, 200),
    st.sampled_from([None, frozenset("a"), frozenset("ab")]),
    st.sampled_from(["lines", "array", "damaged"]),
    st.data(),
)
def test_neither_partitions_nor_the_fast_path_change_the_result(
    read, rows, partition_bytes, batch_bytes, columns, form, data
):
    content = "[" + ",\n".join(rows) + "]" if form == "array" else "\n".join(rows)
    if form == "damaged":
        at = data.draw(st.integers(0, len(content)))
        content = (
            f"{{}}\n{{}}\n{content[:at]}{data.draw(st.sampled_from('x1 .'))}{content[at + 1 :]}"
        )
    options = {"columns": columns, "null": ("?",), "lenient": True}

    def decline(*_):
        raise fast_path.DeclinedError

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_source, "_FEW_ROWS", 1)
        found = read(content, partition_bytes=partition_bytes, batch_bytes=batch_bytes, **options)
        patch.setattr(fast_path, "parse", decline)
        expected = read(content, **options)
    if columns:
        for result in (found, expected):
            result.table = result.table.select(
                [n for n in result.table.column_names if n in columns]
            )
    assert outcome(found) == outcome(expected)
