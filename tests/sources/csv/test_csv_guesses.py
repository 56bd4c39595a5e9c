"""Text that only looks like a value stays text, and each doubtful reading is a warning."""

import re
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfshard
from support.jobs import columns, text_file
from tfshard.errors import DataError
from tfshard.schemas.casting import cast
from tfshard.schemas.type_names import parse_type


def column(cells):
    """A file whose column x holds these cells."""
    return "k,x\n" + "".join('1,"{}"\n'.format(cell.replace('"', '""')) for cell in cells)


def utc(*parts):
    return datetime(2020, 1, 1, *parts, tzinfo=UTC)


@pytest.mark.parametrize(
    "cell",
    [
        *("Wedding 2024-06-01", "Monitor 2024-06-03", "Saturn, 1 June 2024", "Sun 2024-06-01"),
        *("Marketing 5 2024", "5 Mayor 2024", "2020-01-01 09:00-17:00", "2020-01-01 09:00-10:15"),
    ],
)
def test_words_and_ranges_beside_a_date_stay_text(read_csv, cell):
    assert read_csv(column([cell])).columns["x"] == [cell]


# The cells, and the first one's value with the type that the warning names.
STAY_TEXT = {
    "2020-01-01 10:00-11:00|2020-01-01 08:00-09:30": utc(21),
    "2020-01-01 10-11": utc(21),
    "4567-10-11|1234-05-06": date(4567, 10, 11),
    "12e4|3e10|5512": 120_000,
    "12e-456|17": 0,
    "0e462097|5": 0,
}


@pytest.mark.parametrize("size", [1, 9000], ids=["small", "large"])
@pytest.mark.parametrize(("cells", "value"), STAY_TEXT.items())
def test_a_likely_code_stays_text_and_the_warning_names_its_type(read_csv, cells, value, size):
    cells = cells.split("|")
    result = read_csv(column(cells * size))
    assert result.columns["x"] == cells * size
    [warning] = result.warnings
    named = parse_type(re.search(r'"x" stayed text.* the type (.+) in a --schema', warning)[1])
    assert read_csv(column(cells), wanted={"x": named}).columns["x"][0] == value


@pytest.mark.parametrize(
    ("cells", "value", "warning"),
    [
        ("2020-01-01 10:00-05:00|2020-01-01 01:00-05:00", utc(15), "offset from UTC"),
        ("2020-01-01 10", datetime(2020, 1, 1, 10), "read as the hour"),
        ("4567-10-11|2024-01-15", date(4567, 10, 11), "outside the years"),
        ("1066-10-14|1215-06-15", date(1066, 10, 14), "outside the years"),
        ("2567-01-15|20.02.2567", date(2567, 1, 15), "outside the years"),
        ("1e5|200", 100_000, "exponent"),
        ("10e6|250e3|1e6", 10_000_000, "exponent"),
        ("0E0|5", 0, "exponent"),
        ("25e-4|1", 0.0025, "exponent"),
        ("1.2e-456|0.5", 0, "too small"),
        ("+44|+1", 44, "plus signs"),
        ("faux|faux", False, "true or false"),
        ("yes|no", True, "booleans"),
        ("101 202 303|7", 101_202_303, "thousands separators"),
        ("1,234|7", 1234, "thousands"),
    ],
)
def test_a_doubtful_value_is_kept_and_the_warning_says_how_not(read_csv, cells, value, warning):
    cells = cells.split("|")
    result = read_csv(column(cells))
    assert result.columns["x"][0] == value
    [found] = result.warnings
    assert warning in found and "the type string in a --schema file" in found
    kept = read_csv(column(cells), wanted={"x": pa.string()})
    assert (kept.columns["x"], kept.warnings) == (cells, ())


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        ("Sat 2024-06-01|Saturday, 1 June 2024|Thurs 6/6/2024", date(2024, 6, 1)),
        ("9999-12-31|0001-01-01", date(9999, 12, 31)),
        ("2020-01-01 10:00:00-11:00|2020-01-01T10:00-11:00|2020-01-01 10:00 -11:00", utc(21)),
        ("2020-01-01T10|2020-01-01 10 AM", datetime(2020, 1, 1, 10)),
        ("12e4|0.5", 120_000),
        ("1e+05|1e-3|0.000000", 100_000),
        ("+3|-2", 3),
    ],
)
def test_an_evident_value_earns_no_warning(read_csv, cells, value):
    result = read_csv(column(cells.split("|")))
    assert (result.columns["x"][0], result.warnings) == (value, ())


def test_points_that_may_separate_thousands_earn_a_warning(read_csv):
    content = "k\tx\na\t12.000\nb\t45\n"
    result = read_csv(content)
    [warning] = result.warnings
    assert result.columns["x"] == [12, 45] and "Add --decimal ," in warning
    assert read_csv(content, decimal=",").columns["x"] == [12_000, 45]
    assert read_csv(content, decimal=".").warnings == ()
    for evident in (content + "c\t0.5\n", content.replace("45", "45.000"), "k,x\na,1.125\nb,4\n"):
        assert read_csv(evident).warnings == ()


def test_one_late_id_keeps_a_large_column_as_text(read_csv):
    cells = ["5512"] * 30_000 + ["12e4"]
    assert read_csv(column(cells), partition_bytes=100_000).columns["x"] == cells


def test_lists_of_labels_stay_text_with_the_option_that_is_named(read_csv):
    cells = ["2,10", "27", "2,1"]
    assert "Add --decimal . to keep" in read_csv(column(cells)).warnings[0]
    assert read_csv(column(cells), decimal=".").columns["x"] == cells


def test_a_number_too_small_for_a_float_is_no_whole_number(read_csv):
    [(_, _, fault)] = read_csv(column(["12e-456", "0e-456"]), wanted={"x": pa.int64()}).faults
    assert fault.reason == 'expected a whole number, found "12e-456"'


@pytest.mark.parametrize("size", [1, 30_000], ids=["small", "large"])
@pytest.mark.parametrize(("word", "flag"), [("NA", "--null NA"), ("\\N", "--null '\\N'")])
def test_a_null_word_that_stays_text_names_the_option(read_csv, word, flag, size):
    content = f"n,kind\n{word},oak\n" + "1,elm\n" * size + f"2,{word}\n"
    result = read_csv(content, partition_bytes=50_000)
    assert result.columns["kind"][-1] == word
    [warning] = result.warnings
    assert flag in warning and '"kind"' in warning
    result = read_csv(content, null=(word,))
    assert (result.columns["kind"][-1], result.warnings) == (None, ())


def test_a_word_that_is_missing_nowhere_else_is_plain_text(read_csv):
    assert read_csv("n,country,roof\n1,NA,None\nNULL,US,tile\n").warnings == ()


@pytest.mark.parametrize("size", [1, 9000], ids=["small", "large"])
@pytest.mark.parametrize(
    ("cells", "note"),
    [
        ("$12.50|-$1,000|7|(€3)|4,50 €", "currency or percent"),
        ("5%|0.5 %", "currency or percent"),
        ("[0.5, 1]|[]|['a' 'b']", "look like lists"),
        ("$5|$5 off", None),
        ("[deleted]|[1] Smith", None),
    ],
)
def test_amounts_and_lists_stay_text_with_a_note(read_csv, cells, note, size):
    cells = cells.split("|") * size
    result = read_csv(column(cells))
    assert result.columns["x"] == cells
    assert [note in warning for warning in result.warnings] == [True] * bool(note)


def test_long_lists_stay_text_with_a_note(read_csv):
    assert "look like lists" in read_csv(column([str([0.125] * 500)])).warnings[0]


def read_lists(read_csv, cells, type):
    result = read_csv(column(cells), wanted={"x": type})
    assert result.faults == []
    return cast(result.table["x"].combine_chunks(), type).to_pylist()


@settings(max_examples=40)
@given(st.lists(st.lists(st.text(max_size=6), max_size=4), min_size=1, max_size=3))
def test_printed_lists_of_text_come_back(read_csv, lists):
    arrays = [np.array(each, object) for each in lists]
    cells = [*map(str, lists), *map(str, arrays)]
    assert read_lists(read_csv, cells, pa.list_(pa.string())) == lists * 2


@pytest.mark.parametrize(
    ("printed", "values", "type"),
    [
        (np.arange(40) / 4, [i / 4 for i in range(40)], "list<float32>"),
        (np.array([1e-9, -np.inf]), [1e-9, -np.inf], "list<float64>"),
        (np.array([[1.0, 2], [3, -4]]), [[1, 2], [3, -4]], "list<list<int64>>"),
        ([np.float32(0.5), None], [0.5, None], "list<float32>"),
        ([True, np.False_], [True, False], "list<bool>"),
    ],
)
def test_printed_lists_of_numbers_come_back(read_csv, printed, values, type):
    assert read_lists(read_csv, [str(printed), ""], parse_type(type)) == [values, None]


@pytest.mark.parametrize(
    "cell", [str(np.arange(5000)), "[1,5 2,5]", "[1 000]", "[1] [2]", "[len('a')]", "[1-2]", "['a]"]
)
def test_what_is_no_whole_list_is_a_fault_that_shows_the_syntax(read_csv, cell):
    [(row, _, fault)] = read_csv(column(["[1]", cell]), wanted={"x": pa.list_(pa.int8())}).faults
    assert row == 1 and "a list such as [1, 2], [1 2] or ['a', 'b']" in fault.reason


def test_a_schema_file_turns_printed_lists_into_lists(tmp_path):
    path = text_file(tmp_path / "a.csv", 'v,w\n[0.5  2. ],"[\'a\', ""it\'s""]"\n')
    entries = "features:\n- {name: v, type: 'list<float32, 2>'}\n- {name: w, type: list<string>}"
    schema = text_file(tmp_path / "schema.yaml", entries)
    tfshard.convert(path, tmp_path / "out", schema=schema)
    assert columns(tmp_path / "out") == {"v": [[0.5, 2]], "w": [["a", "it's"]]}
    with pytest.raises(DataError, match='line 2, column "v"'):
        tfshard.convert(text_file(path, "v,w\n[1 2 3],[]\n"), tmp_path / "other", schema=schema)
