"""JSON that is not simply a row an object: wrapped rows, lines of arrays, keys that are data."""

import gzip
import json
import re
import shlex
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfshard
from support.jobs import columns, text_file
from support.read_files import read_files
from tfshard.errors import DataError
from tfshard.sources.json import fast_path
from tfshard.sources.json import rows as json_rows
from tfshard.sources.json import source as json_source
from tfshard.sources.read_options import ReadOptions, TextOptions

ROWS = [{"n": 1, "s": 'a"]}'}, {"n": 2, "s": "\\"}]
OTHER = [{"decoy": True}]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("json")

    def read(content, name="a.json", **options):
        text = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_files(json_source.SOURCE, [folder / name], **options)

    return read


WRAPPED = {
    "data": {"version": "1", "before": OTHER, "meta": {"data": OTHER}, "data": ROWS, "z": OTHER},
    "payload.rows": {"rows": OTHER, "payload": {"note": '"rows": [', "rows": ROWS}},
    "a.b": {"a": {"c": OTHER}, "a.b": ROWS},
    "v1.0.hits.hits": {"v1.0": {"hits": {"total": {}, "hits": ROWS}}},
    'é "q" \\': {"x": [[{'é "q" \\': OTHER}]], 'é "q" \\': ROWS},
}


@pytest.mark.parametrize("size", [1, 5, 1 << 20])
@pytest.mark.parametrize("key", WRAPPED)
def test_rows_at_picks_the_list(read, key, size):
    result = read(WRAPPED[key], rows_at=key, batch_bytes=size)
    assert (result.rows, result.warnings) == (ROWS, ())


@pytest.mark.parametrize("key", WRAPPED)
def test_the_one_object_warning_names_keys_that_work(read, key):
    warning = read(WRAPPED[key]).warnings[-1]
    words = shlex.split(warning.partition(" Add ")[2].removesuffix(" for a record a row."))
    assert set(words[::3]) == {"--rows-at"}
    found = {named: read(WRAPPED[key], rows_at=named).rows for named in words[1::3]}
    assert found.pop(key) == ROWS
    assert all(rows == OTHER for rows in found.values())


def test_rows_at_reads_every_page_in_any_encoding_and_compression(read):
    pages = "".join(json.dumps({"é": rows}) + "\r\n" for rows in (ROWS[:1], [], ROWS[1:]))
    plain = pages.replace("\\u00e9", "é")
    for content in (pages, plain.encode("cp1252"), gzip.compress(plain.encode("utf-16"))):
        assert read(content, "a.jsonl", rows_at="é", partition_bytes=9).rows == ROWS


@pytest.mark.parametrize("size", [1, 1000])
def test_a_bad_row_inside_the_list_has_its_line_in_the_file(read, size):
    content = '{"skip": [\n1,\n2],\n\n"rows": [\n{"a": 1},\n7],\n"z": 1}'
    result = read(content, rows_at="rows", lenient=True, batch_bytes=size)
    assert [(origin.place, origin.text) for _, _, origin in result.bad] == [("line 7", "7")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            {"data": [], "b": {"c": [1]}, "rows": 1},
            'no list at "rows".\nThese keys hold lists: "data", "b.c". ',
        ),
        ({f"k{n}": [] for n in range(50)}, '"k9", .... Give'),
        ({"rows": {"a": 1}}, "None of its keys holds a list"),
        ('{"rows": []}\n{"error": "busy"}', 'line 2: this object has no list at "rows"'),
        ([{"rows": ROWS}], "found an array.\nLeave out --rows-at"),
        ('{"rows": [],\n"rows": []}', 'line 2: "rows" names two lists'),
        ('{"rows": []}\noops\n', 'line 2: expected a JSON object for --rows-at, found "oops"'),
        ('{"rows": [{"a": 1}], "more": [', "cut short"),
        ('{"rows": [{"a": 1}', "cut short"),
    ],
)
def test_an_object_without_that_one_list_is_an_error(read, content, message):
    with pytest.raises(DataError, match=re.escape(message)):
        read(content, rows_at="rows", lenient=True)


KEYS = st.text('ab.[{"\\: ', max_size=3)
VALUES = st.recursive(
    KEYS | st.integers(0, 9),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=5,
)
SIBLINGS = st.dictionaries(KEYS, VALUES, max_size=2)


@settings(max_examples=80)
@given(st.lists(st.tuples(SIBLINGS, KEYS, SIBLINGS), min_size=1, max_size=3), st.integers(3, 60))
def test_rows_at_finds_the_list_among_any_other_keys(read, levels, size):
    value, path = ROWS, []
    for before, key, after in levels:
        value, path = {**before, f"x{key}": value, **after}, [f"x{key}", *path]
    assert read(json.dumps(value), rows_at=".".join(path), batch_bytes=size).rows == ROWS


def test_rows_at_holds_neither_the_list_nor_what_it_passes_over(tmp_path, monkeypatch):
    monkeypatch.setattr(json_rows, "MAX_ROW_BYTES", 50_000)
    rows = [{"text": "x" * 100}] * 30_000
    content = json.dumps({"before": [0] * 300_000, "rows": rows, "after": rows}, indent=1)
    options = ReadOptions(text=TextOptions(rows_at="rows"), batch_bytes=20_000)
    file = options.store.stat(str(text_file(tmp_path / "a.json", content)))
    [partition] = json_source.SOURCE.partitions(file, options)
    json_source.SOURCE.survey(partition, options)  # what is imported on first use does not count
    tracemalloc.start()
    try:
        assert json_source.SOURCE.survey(partition, options).rows == len(rows)
        assert tracemalloc.get_traced_memory()[1] < len(content) / 8
    finally:
        tracemalloc.stop()


def test_rows_at_in_a_job_and_its_append(tmp_path):
    for number, row in enumerate(ROWS):
        text_file(tmp_path / "in" / f"{number}.json", json.dumps({"page": {"rows": [row]}}))
        done = tfshard.convert(tmp_path / "in", tmp_path / "o", rows_at="page.rows", append=True)
        assert not done.warnings
    assert columns(tmp_path / "o")["n"] == [1, 2]


@pytest.mark.parametrize("note", ["", "x" * 100_000], ids=["short first line", "long first line"])
@pytest.mark.parametrize("padding", range(0, 24, 3))
def test_a_large_object_with_an_item_on_each_line_is_read_as_a_small_one(read, note, padding):
    items = ",\n".join(['{"ok":false,"k":"oak"}'] * 3500)
    content = f'{{"note":"{note}{"x" * padding}","rows":[\n{items}\n]}}\n'
    result = read(content)
    assert result.rows == [json.loads(content)]
    assert "Add --rows-at rows for" in result.warnings[0]


@pytest.mark.parametrize("first", ['{"a": 1', '{"a": [', '{"a":'])
def test_a_first_line_that_was_cut_short_is_one_bad_row_of_a_large_file(read, first):
    result = read(first + '\n{"a": 1}' * 10_000, lenient=True)
    assert (len(result.rows), len(result.bad)) == (10_001, 1)


def test_an_object_past_the_limit_of_a_row_names_the_option(read, monkeypatch):
    monkeypatch.setattr(json_rows, "MAX_ROW_BYTES", 100)
    with pytest.raises(DataError, match="--rows-at KEY"):
        read({"rows": ROWS * 9}, batch_bytes=10)


@pytest.mark.parametrize("first", [ROWS[:1], ROWS * 3000, [1, 2]], ids=["short", "long", "numbers"])
def test_json_lines_of_arrays_are_refused(read, first):
    with pytest.raises(DataError, match=r"(?s)line 1: expected a JSON object.*--rows-at \. "):
        read(f"{json.dumps(first)}\n{json.dumps(ROWS)}\n", "a.jsonl", lenient=True)


def test_the_advice_for_lines_of_arrays_works(read):
    lines = [json.dumps(ROWS[:1]), json.dumps(ROWS)]
    items = read("\n".join(lines), "a.jsonl", rows_at=".")
    assert (items.rows, items.warnings) == (ROWS[:1] + ROWS, ())
    wrapped = read("\n".join(f'{{"items":{line}}}' for line in lines), "a.jsonl")
    assert wrapped.table["items"].to_pylist() == [ROWS[:1], ROWS]


@pytest.mark.parametrize(("name", "indent"), [("a.json", None), ("a.jsonl", 1)])
def test_other_arrays_that_follow_each_other_are_joined_with_a_warning(read, name, indent):
    result = read("\n".join(json.dumps([row], indent=indent) for row in ROWS), name)
    assert result.rows == ROWS
    assert "several arrays" in result.warnings[0]


def tools(count, names):
    rows = ({"tools": [{"args": {f"arg{n % names}": {"type": "str"}}}]} for n in range(count))
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("partition_bytes", [3000, 1 << 20])
def test_objects_in_a_list_with_few_of_many_keys_get_a_warning(read, partition_bytes):
    (warning,) = read(tools(500, 20), partition_bytes=partition_bytes).warnings
    assert warning.startswith('the objects at "tools/args" have 20 different keys')
    assert read(tools(500, 5), partition_bytes=partition_bytes).warnings == ()
    # Only the rows that pyarrow reads show that most objects have all keys.
    full = json.dumps({"tools": [{"args": {f"arg{n}": {} for n in range(20)}}]}) + "\n"
    assert read(tools(128, 20) + full * 400, partition_bytes=partition_bytes).warnings == ()


def test_the_advice_for_sparse_objects_keeps_them_small_and_as_written(tmp_path):
    source = text_file(tmp_path / "a.jsonl", tools(50, 50))
    schema = text_file(tmp_path / "s.yaml", "features:\n- {name: tools, type: string}")
    done = tfshard.convert(source, tmp_path / "o", schema=schema)
    assert not done.warnings
    assert done.shards[0].bytes < 2 * source.stat().st_size
    expected = [json.loads(line)["tools"] for line in source.read_text().splitlines()]
    assert list(map(json.loads, columns(tmp_path / "o")["tools"])) == expected


@pytest.mark.parametrize("nested", [False, True])
def test_rows_with_one_of_many_keys_do_not_cost_a_cell_for_each_key(read, monkeypatch, nested):
    cells, parse = [], fast_path.parse

    def counted(cut, type, skip_others):
        cells.append(len(cut) * str(type).count(":"))
        return parse(cut, type, skip_others)

    monkeypatch.setattr(fast_path, "parse", counted)
    rows = [{f"k{n % 600}": n} for n in range(3000)]
    rows = [{"by": row} for row in rows] + [{"by": None}] if nested else rows
    table = read("\n".join(map(json.dumps, rows))).table.flatten()
    assert table.shape == (len(rows), 600)
    assert table.column(599).to_pylist()[599::600] == list(range(599, 3000, 600))
    assert sum(column.null_count for column in table.columns) == len(rows) * 600 - 3000
    assert sum(cells) < 3000 * 600 / 10
