"""Files as people save them give what a clean one gives."""

import gzip
from datetime import date

import pytest

from tfshard.errors import DataError, UsageError

CLEAN = 'id,name,price,day\n1,"Müller, Zoë",1234.5,2024-01-15\n2,Bo Li,-0.25,2024-02-03\n'
GERMAN = "id;name;price;day\n1;Müller, Zoë;1.234,5;15.01.2024\n2;Bo Li;-0,25;03.02.2024\n"
VALUES = {
    "id": [1, 2],
    "name": ["Müller, Zoë", "Bo Li"],
    "price": [1234.5, -0.25],
    "day": [date(2024, 1, 15), date(2024, 2, 3)],
}
HEADER, BODY = CLEAN.split("\n", 1)


def delimited(delimiter):
    return CLEAN.replace(",", delimiter).replace(f"Müller{delimiter}", "Müller,")


# The content, and a part of the one warning that it earns.
FORMS = {
    "clean": (CLEAN, None),
    "bom": (CLEAN.encode("utf-8-sig"), None),
    "crlf": (CLEAN.replace("\n", "\r\n"), None),
    "cr": (CLEAN.replace("\n", "\r"), None),
    "cr cr lf": (CLEAN.replace("\n", "\r\r\n"), None),
    "no last line end": (CLEAN[:-1], None),
    "ctrl-z": (CLEAN + "\x1a", None),
    "utf-16": (delimited("\t").encode("utf-16"), None),
    "utf-16 unmarked": (CLEAN.encode("utf-16-be"), None),
    "gzip": (gzip.compress(CLEAN.encode("utf-8-sig")), None),
    "windows-1252": (CLEAN.encode("cp1252"), "Windows-1252"),
    "semicolons": (delimited(";"), None),
    "tabs": (delimited("\t"), None),
    "bars": (delimited("|"), None),
    "sep line": ("sep=~\r\n" + delimited("~"), None),
    "german": (GERMAN, "thousands separators"),
    "thousands": (CLEAN.replace("1234.5", '"1,234.5"'), "thousands separators"),
    "spaces": (delimited(" , "), "spaces around cells"),
    "space after": (delimited(", "), "spaces around cells"),
    "spaces in rows": (HEADER + "\n" + delimited(", ").split("\n", 1)[1], "spaces around cells"),
    "spaces in a cell": (CLEAN.replace("Bo Li", " Bo Li "), "spaces around cells"),
    "blank lines": ("\n\n" + CLEAN.replace("\n", "\n\n") + "  \n", None),
    "blank rows": (CLEAN + ",,,\n,,,\n", "2 rows with no value were skipped"),
    "title": ("Sales report\n" + CLEAN, '"Sales report" on, was skipped as a title'),
    "title and blank": ("Sales, 2024\n\n" + CLEAN, "above line 3"),
    "padded title": ("Sales;;;\n;;;\n" + delimited(";"), "title"),
    "comments": ("# made: today, by me\n# rows: 2\n" + CLEAN, "title"),
    "trailing delimiters": (CLEAN.replace("\n", ",\n"), None),
    "trailing in the header": (f"{HEADER},,\n{BODY}", None),
    "trailing in the rows": (HEADER + "\n" + BODY.replace("\n", ",\n"), None),
    "empty first column": ("," + CLEAN.replace("\n", "\n,", 2), None),
}


@pytest.mark.parametrize("partition_bytes", [7, 1 << 20])
@pytest.mark.parametrize(("content", "warning"), FORMS.values(), ids=FORMS)
def test_a_saved_form_gives_the_clean_values(read_csv, content, warning, partition_bytes):
    result = read_csv(content, partition_bytes=partition_bytes)
    assert result.columns == VALUES
    assert [warning in text for text in result.warnings] == ([True] if warning else [])


def test_options_settle_the_layout(read_csv):
    result = read_csv("x y z\n1 2\n3 4\n", skip_rows=1, delimiter=" ", header=False)
    assert result.columns == {"column_1": [1, 3], "column_2": [2, 4]}
    assert read_csv("1\t2\n3\t4\n", delimiter="tab", header=True).columns == {"1": [3], "2": [4]}
    assert result.warnings == ()


def test_wrong_options_are_refused(read_csv):
    with pytest.raises(UsageError, match="--delimiter"):
        read_csv(CLEAN, delimiter="||")
    with pytest.raises(DataError, match="fewer lines than --skip-rows 9"):
        read_csv(CLEAN, skip_rows=9)


@pytest.mark.parametrize("content", [BODY, BODY.replace("\n", ",\n")])
def test_a_first_row_of_data_is_kept(read_csv, content):
    result = read_csv(content)
    assert result.columns == {f"column_{i + 1}": v for i, v in enumerate(VALUES.values())}
    assert "Add --header" in result.warnings[0]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (",a\n0,1\n", ["index", "a"]),
        ("Unnamed: 0,a\n0,1\n", ["index", "a"]),
        (",0,1\n0,5,6\n", ["index", "0", "1"]),
        ("0,1\n0.5,0.25\n", ["0", "1"]),
        ("country,2019,2020\nPeru,5,6\n", ["country", "2019", "2020"]),
        ("place,1/22/20\nPeru,5\n", ["place", "1/22/20"]),
        ('"a\nb","c ""d"""\n1,2\n', ["a\nb", 'c "d"']),
        ("a;b,c\n1;2,3\n4,5\n", ["a;b", "c"]),
    ],
)
def test_headers_are_recognised(read_csv, content, names):
    assert read_csv(content).table.column_names == names


def test_numbered_columns_over_integers_are_ambiguous(read_csv):
    with pytest.raises(DataError, match=r"line 1: .* Add --header or --no-header"):
        read_csv("0\n1\n0\n")


def test_repeated_and_empty_names_get_stable_ones(read_csv):
    result = read_csv(",a,a,,a_2,index\n1,2,3,4,5,6\n")
    assert result.table.column_names == ["index_2", "a", "a_3", "column_4", "a_2", "index"]
    assert '"index_2", "a_3"' in result.warnings[0]
    assert '"column_4"' in result.warnings[1]


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("y\n1,5\n2,25\n", [1.5, 2.25]),
        ("y\na|b\nc|d\n", ["a|b", "c|d"]),
        ("My labels\n\ny\n1\n2\n", [1, 2]),
        ('y\n1\n""\n2\n', [1, None, 2]),
    ],
)
def test_a_single_column_is_read(read_csv, content, values):
    assert read_csv(content).columns == {"y": values}


def test_empty_lines_of_a_single_column_are_reported(read_csv):
    assert "1 row with no value was skipped" in read_csv("y\n1\n\n2\n").warnings[0]


def test_a_space_on_one_side_of_a_text_is_kept(read_csv):
    assert read_csv("id,token\n1, the\n2,end \n").columns["token"] == [" the", "end "]


def test_quotes_keep_spaces_in_a_padded_file(read_csv):
    assert read_csv('a, b\n1, " x, y " \n2,  \n').columns["b"] == [" x, y ", None]


@pytest.mark.parametrize("content", ["", "\n\n", b"\xef\xbb\xbf", gzip.compress(b"")])
def test_an_empty_file_has_no_rows_and_fits_any_other(read_csv, content):
    assert read_csv(content).table.shape == (0, 0)
    assert read_csv(content, CLEAN, content).columns == VALUES


@pytest.mark.parametrize("content", [HEADER, HEADER + "\n"])
def test_a_header_alone_gives_columns_and_no_rows(read_csv, content):
    assert read_csv(content).columns == {name: [] for name in VALUES}
    assert read_csv(content, CLEAN).columns == VALUES


def test_files_may_differ_in_order_and_locale(read_csv):
    result = read_csv("a,b\n1.5,x\n", "b;a\ny;2,5\n", "a,b\n3,z\n")
    assert result.columns == {"a": [1.5, 2.5, 3.0], "b": ["x", "y", "z"]}


def test_files_whose_columns_disagree_are_named(read_csv):
    files = "a,b\n1,2\n", "a,c\n3,4\n"
    with pytest.raises(DataError, match=r'b\.csv has no column "b", which .*a\.csv has'):
        read_csv(*files)
    with pytest.raises(DataError, match=r'a\.csv has no column "c", which .*b\.csv has'):
        read_csv(*files, columns=frozenset("ac"))
    assert read_csv(*files, columns=frozenset("a")).columns == {"a": [1, 3]}
    assert read_csv(*files, missing_ok=True).columns == {
        "a": [1, 3],
        "b": [2, None],
        "c": [None, 4],
    }


def test_rows_count_even_if_no_column_is_selected(read_csv):
    assert read_csv(CLEAN, columns=frozenset({"other"})).table.shape == (2, 0)


def test_many_files_share_one_warning(read_csv):
    [warning] = read_csv(*[CLEAN.encode("cp1252")] * 3).warnings
    assert "a.csv" in warning
    assert "2 more of the files" in warning


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_the_last_byte_of_a_large_file_still_decides_the_encoding(read_csv, encoding, pack):
    content = "id,name\n" + "1,plain\n" * 40_000 + "2,café €"
    result = read_csv(pack(content.encode(encoding)), partition_bytes=50_000)
    assert result.table["name"][-1].as_py() == "café €"
    assert len(result.warnings) == (encoding == "cp1252")


def test_utf8_with_a_broken_row_is_not_taken_for_windows_1252(read_csv):
    result = read_csv("a,b\n1,é\n".encode() + b"2,\xe9\n3,x\n", partition_bytes=5)
    [(row, origin, fault)] = result.faults
    assert (row, origin.place, origin.text) == (1, "line 3", "2,\\xe9")
    assert "--encoding" in fault.advice
    assert result.good_rows == [(1, "é"), (3, "x")]


@pytest.mark.parametrize(("word", "encoding"), [("Москва", "cp1251"), ("東京都の表", "shift_jis")])
def test_another_script_needs_its_encoding_named(read_csv, word, encoding):
    content = f"id,city\n1,{word}\n".encode(encoding)
    assert "--encoding" in read_csv(content).faults[0][2].advice
    assert read_csv(content, encoding=encoding).columns["city"] == [word]
    with pytest.raises(DataError, match="--encoding"):
        read_csv(f"id,{word}\n1,2\n".encode(encoding))


def test_a_binary_file_is_refused(read_csv):
    with pytest.raises(DataError, match="zero byte"):
        read_csv(b"PAR1\0\0\x15\x04\n\x01\x02")
