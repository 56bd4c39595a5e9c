"""All rows decide a column's type, and no value changes silently."""

import csv
import math
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.csv_files import read_paths
from tfshard.codec.buffers import (
    string_array,
)
from tfshard.errors import DataError
from tfshard.sources.csv import kinds as csv_kinds


def column(cells, delimiter=","):
    """A file whose column x holds these cells, as written."""
    return "".join(
        f"{key}{delimiter}{cell}\n" for key, cell in [("k", "x"), *(("a", c) for c in cells)]
    )


def day(month, day):
    return date(2024, month, day)


def at(*parts, **zone):
    return datetime(2024, 1, 15, *parts, **zone)


INT, FLOAT, TEXT, BOOL, DATE = pa.int64(), pa.float64(), pa.string(), pa.bool_(), pa.date32()
SECONDS = pa.timestamp("s")
COLUMNS = [
    ("0|-7|+8|", INT, [0, -7, 8, None]),
    ("9223372036854775807|-9223372036854775808", INT, [2**63 - 1, -(2**63)]),
    ("1|2.5|.5|5.|1e-3|-inf", FLOAT, [1, 2.5, 0.5, 5, 0.001, -math.inf]),
    ("1.0|480.0", FLOAT, [1, 480]),
    ("17031081000.0|8.0|3", INT, [17031081000, 8, 3]),
    ("9007199254740993.0|1.5e3", INT, [9007199254740993, 1500]),
    ("1.703108100000000000e+10", INT, [17031081000]),
    ("17031081000.0|0.5", FLOAT, [17031081000, 0.5]),
    ("16777217.00000000000000001", FLOAT, [16777217]),
    ("6.02e23|1", FLOAT, [6.02e23, 1]),
    ("\u22125|\u00a06", INT, [-5, 6]),
    ('"1,234,567"|12', INT, [1234567, 12]),
    ('1 234.5|1\'000|"12,34,567"', FLOAT, [1234.5, 1000, 1234567]),
    ('"1,5"|"1.234,25"', FLOAT, [1.5, 1234.25]),
    ('NA|1|N/A|NULL|None|\\N|""|NaN', INT, [None, 1, *[None] * 6]),
    ("NA|0.5", FLOAT, [None, 0.5]),
    ('NA|US||""|null', TEXT, ["NA", "US", None, "", "null"]),
    ("|", pa.null(), [None, None]),
    ("false|TRUE|True|NA", BOOL, [False, True, True, None]),
    ("WAHR|FALSCH", BOOL, [True, False]),
    ("Yes|no|Y|N", BOOL, [True, False, True, False]),
    ("t|F", BOOL, [True, False]),
    ("2024-01-15|2024/2/3|NaT", DATE, [day(1, 15), day(2, 3), None]),
    ("01/02/2024|13/02/2024", DATE, [day(2, 1), day(2, 13)]),
    ("01/02/2024|2/29/2024", DATE, [day(1, 2), day(2, 29)]),
    ("01.01.2024|02.02.2024", DATE, [day(1, 1), day(2, 2)]),
    ('5 Mar 2024|"June 2nd, 2024"|01-SEPT-2024', DATE, [day(3, 5), day(6, 2), day(9, 1)]),
    ("2024-01-15T10:30:05|2024-01-15", SECONDS, [at(10, 30, 5), at()]),
    ("1/15/2024 12:05 AM|1/15/2024 1:05:09 pm", SECONDS, [at(0, 5), at(13, 5, 9)]),
    ("2024-01-15 10:30:05.25", pa.timestamp("ms"), [at(10, 30, 5, 250000)]),
    ("15.01.2024 10:30:05.000001", pa.timestamp("us"), [at(10, 30, 5, 1)]),
    (
        "2024-01-15T10:00:00Z|2024-01-15 10:00-05:30|2024-01-15 10:00:00 UTC",
        pa.timestamp("s", "UTC"),
        [at(10, tzinfo=UTC), at(15, 30, tzinfo=UTC), at(10, tzinfo=UTC)],
    ),
]
STAY_TEXT = [
    *("02134|10001", "12345678901234567890|1", "9223372036854775808", "+4915112345678"),
    *("12345678901234567890.0", "0x1F|10", "12e4567|1", "1_000", "1.2.10", "12:30|13:45"),
    *("NA|NA", "F|F", "NO", "T|N", "true|2", "$5|$6", "2023-02-30", "13/01/2024|01/13/2024"),
    *("2024-01-15T10:00:00Z|2024-01-15T10:00:00", "01/02/24", "nan(1)|1"),
]


@pytest.mark.parametrize("repeats", [1, 30_000], ids=["small", "large"])
@pytest.mark.parametrize(("cells", "type", "values"), COLUMNS, ids=[c[0] for c in COLUMNS])
def test_cells_become_their_values(read_csv, cells, type, values, repeats):
    repeats = -(-repeats // len(values))
    result = read_csv(column(cells.split("|") * repeats))
    assert result.table["x"].type == type
    assert result.table["x"].equals(pa.chunked_array([pa.array(values * repeats, type)]))
    assert result.faults == []


@pytest.mark.parametrize("cells", STAY_TEXT)
def test_what_a_type_would_alter_stays_text(read_csv, cells):
    assert read_csv(column(cells.split("|"))).columns["x"] == cells.split("|")


def test_nan_is_a_value_among_floats(read_csv):
    values = read_csv(column(["nan", "0.5", ""])).columns["x"]
    assert math.isnan(values[0])
    assert values[1:] == [0.5, None]


def test_nanoseconds_are_kept(read_csv):
    values = read_csv(column(["1970-01-01 00:00:01.000000002"])).table["x"]
    assert (values.type, values.cast(INT).to_pylist()) == (pa.timestamp("ns"), [1_000_000_002])


@pytest.mark.parametrize(
    ("last", "first", "value"),
    [("0.5", 7.0, 0.5), ("007", "7", "007"), ("NA", 7, None), (" 8", 7, 8), ("x", "7", "x")],
)
def test_the_last_row_of_the_last_file_counts(read_csv, last, first, value):
    many = ["7"] * 50_000
    values = read_csv(column(many), column([*many, last]), partition_bytes=60_000).columns["x"]
    assert [(type(v), v) for v in values[::100_000]] == [(type(first), first), (type(value), value)]


def test_a_column_of_nearly_all_numbers_names_its_first_stray(read_csv):
    cells = ["1.50"] * 30 + ["?", "oops"]
    result = read_csv(column(["2"]), "\n" + column(cells), partition_bytes=40)
    assert result.columns["x"] == ["2", *cells]
    [warning] = result.warnings
    assert 'b.csv, line 33, column "x": "?" is no number' in warning
    assert "--null '?'" in warning


def test_a_column_of_nearly_all_dates_names_its_first_stray(read_csv):
    [warning] = read_csv(column(["2024-01-15"] * 9 + ["2023-02-30"])).warnings
    assert 'line 11, column "x": "2023-02-30" is no date' in warning


def test_null_markers_apply_to_every_column(read_csv):
    result = read_csv('a,b,c\n?,?,-999\n1,"?",2\n2,x,"-999"\n', null=("?", "-999"))
    assert result.columns == {"a": [None, 1, 2], "b": [None, None, "x"], "c": [None, 2, None]}


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (column(["9007199254740993", "0.5"]), "were rounded"),
        (column(['"1,234"', "5"]), "Add --decimal ,"),
        (column(['"1,5"']), "Add --decimal ."),
        (column(["1,5", "2.5"], ";"), "more than one form"),
        (column(["3,15"], "\t"), "Add --decimal ."),
        (column(["01/02/24"]), "--date-order"),
        (column(["yes", "no"]), "booleans"),
    ],
)
def test_a_doubtful_reading_is_a_warning(read_csv, content, warning):
    [found] = read_csv(content).warnings
    assert warning in found
    assert '"x"' in found


def test_day_and_month_are_never_guessed(read_csv):
    content = column(["01/01/2024", "01/02/2024"])
    with pytest.raises(DataError, match=r'line 3, column "x": .*"01/02/2024".*--date-order'):
        read_csv(content)
    assert read_csv(content, date_order="dmy").columns["x"][1] == day(2, 1)
    assert read_csv(content, date_order="mdy").columns["x"][1] == day(1, 2)
    assert read_csv(column(["01/02/24"]), date_order="dmy").columns["x"] == [day(2, 1)]


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)]
)
def test_an_ambiguous_decimal_mark_needs_another_cell_or_the_option(read_csv, cell, point, comma):
    with pytest.raises(DataError, match=r'line 3, column "x": .*--decimal'):
        read_csv(column(["5", cell], ";"))
    for decimal, value in ((".", point), (",", comma)):
        assert read_csv(column([cell], ";"), decimal=decimal).columns["x"] == [value]
        assert read_csv(f"x;y\n{cell};0{decimal}5\n").columns["x"] == [value]


def test_a_quoted_list_beside_points_is_no_decimal_comma(read_csv):
    assert read_csv('x,y\n"1,2",0.5\n').columns["x"] == ["1,2"]


@pytest.mark.parametrize(
    ("type", "good", "value", "bad"),
    [
        (pa.int8(), "-128.0", -128, "128"),
        (INT, "007", 7, "1.5"),
        (pa.uint64(), "18446744073709551615", 2**64 - 1, "-1"),
        (pa.float32(), "0.1", 0.1, "?"),
        (BOOL, "0", False, "2"),
        (DATE, "15 Jan 2024", day(1, 15), "2024-01-15 10:00"),
        (SECONDS, "2024-01-15", at(), "2024-01-15 10:00:00.5"),
        (pa.timestamp("us", "UTC"), "2024-01-15T01:00+01", at(tzinfo=UTC), "2024-01-15T01:00"),
        (pa.time32("s"), "1:05 PM", time(13, 5), "25:00"),
        (
            pa.decimal128(22, 2),
            "12345678901234567890.10",
            Decimal("12345678901234567890.1"),
            "0.001",
        ),
        (pa.decimal128(10, 2), "1.5e1", Decimal(15), "1e-999999999"),
    ],
    ids=str,
)
def test_a_wanted_type_is_parsed_and_a_misfit_is_a_fault(read_csv, type, good, value, bad):
    result = read_csv(column([good, bad, "NA"]), wanted={"x": type})
    assert result.table["x"].type == (FLOAT if type == pa.float32() else type)
    assert result.columns["x"] == [value, None, None]
    [(row, origin, fault)] = result.faults
    assert (row, origin.place, origin.text, fault.column) == (1, "line 3", f"a,{bad}", "x")
    assert fault.reason.endswith(f'found "{bad}"')
    assert ("--null" if bad == "?" else "--schema") in fault.advice


def test_wanted_text_is_exact(read_csv):
    cells = ["1.50", "NA", "1e3"]
    assert read_csv(column(cells), wanted={"x": TEXT}).columns["x"] == cells
    assert read_csv(column(cells), wanted={"x": pa.binary()}).columns["x"][0] == b"1.50"


def test_dropping_leading_zeros_for_a_wanted_number_is_a_warning(read_csv):
    assert "leading zeros" in read_csv(column(["02134"]), wanted={"x": INT}).warnings[0]


NUMBERS = st.from_regex(r"[-+]?[019]{0,20}(\.[05]{0,4})?([eE][-+]?[0-9]{1,3})?", fullmatch=True)
STAMPS = st.from_regex(
    r"(0000|1969|2024)-(02|13)-(29|30)([T ](00|24)(:(00|60)(:(59|60)(\.[05]{0,7})?)?)?)?"
    r"(Z|[-+](01|24)(:?(30|60))?)?",
    fullmatch=True,
)


@settings(max_examples=400)
@given(
    st.one_of(NUMBERS, STAMPS, st.sampled_from(["NA", "nan", "inf", "1.234", "-12.345", "0.123"]))
)
def test_fast_and_slow_classification_find_the_same_kinds(cell):
    def kinds(expected):
        found = csv_kinds.classify(string_array([cell]), expected)
        return {bit for kind, mask in found if mask[0] for bit in range(63) if kind >> bit & 1}

    kind = csv_kinds.CellKind
    for quick in (kind.NUMBER, kind.NUMBER | kind.MARKER, kind.TIMESTAMP | kind.NO_NUMBER):
        assert kinds(quick) == kinds(0)


@given(st.lists(st.datetimes(datetime(1000, 1, 1)), min_size=1, max_size=5))
@settings(max_examples=30)
def test_spelled_timestamps_match_the_standard_library(read_csv, stamps):
    for spelling in ("%d/%m/%Y %H:%M:%S.%f", '"%a, %d %b %Y %I:%M:%S.%f %p"'):
        content = column([stamp.strftime(spelling) for stamp in stamps])
        assert read_csv(content, date_order="dmy").columns["x"] == stamps


@pytest.mark.parametrize(
    "name", ["penguins_raw", "taxi", "tfx_empty_column", "tfx_multiline", "titanic"]
)
def test_corpus_values_are_those_that_python_reads(corpus, name):
    path = corpus / "tables" / f"{name}.csv"
    result = read_paths(path, null=("?",), partition_bytes=20_000)
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    parsers = {
        TEXT: str,
        INT: Decimal,
        FLOAT: float,
        DATE: date.fromisoformat,
        BOOL: {"Yes": True, "No": False}.get,
        pa.null(): str,
    }
    assert result.table.column_names == list(rows[0])
    for field in result.table.schema:
        missing = ("", "?") if field.type == TEXT else ("", "?", "NA")
        cells = [row[field.name] for row in rows]
        expected = [None if cell in missing else parsers[field.type](cell) for cell in cells]
        assert result.table[field.name].to_pylist() == expected


def test_taxi_census_tracts_are_exact_integers(corpus):
    table = read_paths(corpus / "tables" / "taxi.csv", partition_bytes=100_000).table
    assert table["pickup_census_tract"].type == table["dropoff_census_tract"].type == INT
    assert table["pickup_census_tract"].to_pylist() == [None] * 4999 + [17031081401]
    assert table["dropoff_census_tract"][0].as_py() == 17031081000
    assert table["fare"].type == FLOAT
