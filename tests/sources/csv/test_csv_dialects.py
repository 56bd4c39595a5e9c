"""Quotes, escapes and short rows: each has an option, and a file that needs one is told so."""

import csv
import gzip
import io
import json
import re
import tracemalloc

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfshard
from support.csv_files import read_paths
from support.jobs import columns, small_pieces, text_file
from tfshard.errors import DataError, UsageError
from tfshard.options import Options
from tfshard.sources.csv import source as csv_source
from tfshard.sources.read_options import ReadOptions, TextOptions

TEXTS = dict.fromkeys("ab", pa.string())
SIZES = st.fixed_dictionaries(
    {"partition_bytes": st.integers(3, 60), "batch_bytes": st.integers(1, 60)}
)
CELLS = st.text(st.sampled_from("ab,\"'\\\n\r表"), min_size=1, max_size=10).map("x{}".format)
# What Python's writer is given, and the options that read what it writes.
WRITERS = [
    ({"quotechar": "'"}, {"quote": "'"}),
    ({"escapechar": "\\", "doublequote": False}, {"escape": "\\"}),
    ({"escapechar": "\\", "quoting": csv.QUOTE_ALL}, {"escape": "\\"}),
    ({"escapechar": "\\", "quoting": csv.QUOTE_NONE}, {"escape": "\\", "quote": "none"}),
    (
        {"escapechar": "\\", "quotechar": "'", "doublequote": False, "quoting": csv.QUOTE_ALL},
        {"escape": "\\", "quote": "'"},
    ),
]


@settings(max_examples=120)
@given(
    st.lists(st.lists(CELLS, min_size=1, max_size=2), max_size=6),
    st.sampled_from(WRITERS),
    st.sampled_from(["utf-8", "utf-16", "shift_jis"]),  # the last has a backslash within 表
    st.sampled_from([bytes, gzip.compress]),
    SIZES,
)
def test_what_python_writes_comes_back_however_it_is_cut(
    read_csv, rows, writer, encoding, pack, sizes
):
    text = io.StringIO()
    csv.writer(text, **writer[0]).writerows([("a", "b"), *rows])
    options = {"wanted": TEXTS, "delimiter": ",", "header": True, "skip_rows": 0} | sizes
    content = pack(text.getvalue().encode(encoding))
    result = read_csv(content, encoding=encoding, fill_short_rows=True, **options, **writer[1])
    assert result.good_rows == [(*row, None)[:2] for row in rows]


@settings(max_examples=120)
@given(
    st.sampled_from(["a\tb\n", "a\t b\n"]),
    st.text(st.sampled_from('x\t\t""\'\\\n\n\r '), max_size=25),
    st.sampled_from([None, "'", "none"]),
    st.sampled_from([None, "\\"]),
    st.booleans(),
    SIZES,
)
def test_any_text_gives_one_result_in_any_dialect(read_csv, head, text, quote, escape, fill, sizes):
    def outcome(**sizes):
        options = {"quote": quote, "escape": escape, "fill_short_rows": fill}
        try:
            result = read_csv(head + text, lenient=True, **options, **sizes)
        except DataError as error:
            return str(error).partition(". Add")[0]
        return result.columns, result.warnings, result.faults

    assert outcome(**sizes) == outcome()


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ("'1,x\n2,y'", {"quote": "'"}),
        ('"open', {"quote": "none"}),
        ('"a \\"b\\",\nc"', {"escape": "\\"}),
        (None, {"fill_short_rows": True}),
    ],
)
def test_guessed_starts_are_right_in_each_dialect(tmp_path, row, options):
    rows = (f"{i},{row},z\n" if row else f"{i}\n" for i in range(100, 1100))
    path = text_file(tmp_path / "a.csv", "a,b,c\n" + "".join(rows))
    options = ReadOptions(text=TextOptions(**options), partition_bytes=509)
    partitions = list(csv_source.SOURCE.partitions(options.store.stat(str(path)), options))
    surveys = [csv_source.SOURCE.survey(partition, options) for partition in partitions]
    assert len(partitions) > 5
    assert [survey.start for survey in surveys[1:]] == [survey.stop for survey in surveys[:-1]]


def test_an_escape_before_an_ordinary_character_is_text(read_csv):
    result = read_csv('path,n\nC:\\new,\\N\n"D:\\x \\"y\\"",2\nend\\\\,3\n', escape="\\")
    assert result.columns == {"path": ["C:\\new", 'D:\\x "y"', "end\\"], "n": [None, 2, 3]}


def test_the_header_is_read_in_the_dialect(read_csv):
    result = read_csv("'a,''b''',c\\,d,\"e\"\n1,2,3\n", quote="'", escape="\\")
    assert result.table.column_names == ["a,'b'", "c,d", '"e"']


# A file, the option that its error or warning must name, and its second column with that option.
NEEDS = {
    "joined rows": (
        'k\tv\tn\n1\t"Sit down\t0\n2\tNo\t1\n3\tPlease."\t0\n',
        {"quote": "none"},
        ['"Sit down', "No", 'Please."'],
    ),
    "left open": ('k\tv\n1\t"Go\n2\ta "b" c\n', {"quote": "none"}, ['"Go', 'a "b" c']),
    "never closed": ('k\tv\n1\t"Go\n2\tx\n', {"quote": "none"}, ['"Go', "x"]),
    "joined cells": ('k\tv\tw\n1\t"Go\ton"\n', {"quote": "none"}, ['"Go']),
    "some enclose": ('k\tv\n1\t"Hi"\n2\t"Hi" I said\n', {"quote": "none"}, ['"Hi"', '"Hi" I said']),
    "escaped quote": ('k,v\n1,"a \\"b\\" c"\n', {"escape": "\\"}, ['a "b" c']),
    "and a comma": ('k,v\n1,"a \\"b\\", c"\n2,x\n', {"escape": "\\"}, ['a "b", c', "x"]),
    "at the end": ('k,v\n1,"5\\""\n2,x\n', {"escape": "\\"}, ['5"', "x"]),
    "escaped comma": ("k,v\n1,a\\,b\n2,x\n", {"escape": "\\"}, ["a,b", "x"]),
    "escaped line end": ("k,v,n\n1,a\\\nb,2\n2,x,3\n", {"escape": "\\"}, ["a\nb", "x"]),
    "single quotes": ("k,v\n1,'a'\n2,'it''s'\n", {"quote": "'"}, ["a", "it's"]),
    "single and a comma": ("k,v\n1,'a,b'\n2,x\n", {"quote": "'"}, ["a,b", "x"]),
    "short row": ("k\tv\n1\n2\tx\n", {"fill_short_rows": True}, [None, "x"]),
    "spaces": ('"k" "v"\n1 "a b"\n2 "c"\n', {"delimiter": " "}, ["a b", "c"]),
}


@pytest.mark.parametrize(("content", "option", "values"), NEEDS.values(), ids=NEEDS)
def test_a_file_that_needs_an_option_is_told_so(read_csv, content, option, values):
    try:
        said = " ".join(read_csv(content).warnings)
    except DataError as error:
        said = str(error)
    [(name, value)] = option.items()
    spelled = {True: "", "none": " none", "'": ' "\'"'}.get(value, f" '{value}'")
    assert f"--{name.replace('_', '-')}{spelled}" in said
    result = read_csv(content, **option)
    assert (result.columns["v"], result.warnings) == (values, ())


def test_joined_rows_are_counted_and_placed(read_csv):
    content = "k\tv\n" + "1\tx\n" * 30 + '2\t"a\n3\tb\n4\tc"\n' * 2
    [warning] = read_csv(content, partition_bytes=20).warnings
    assert "6 lines that each look like a row into 2 rows, first at line 32" in warning


def test_true_cells_of_several_lines_earn_no_warning(read_csv):
    assert read_csv('k,v\n1,"a\nb"\n2,"c\n\nd"\n3,"Dear Sir\nno, thanks"\n').warnings == ()
    assert read_csv('k\tv\tn\n1\t"a\nb"\t0\n').warnings == ()


def test_punctuation_does_not_make_a_line_look_like_a_row(read_csv):
    result = read_csv('n,address\n1,"1 Main St\nOslo, Norway"\n2,"2 High St\nRome, Italy"\n')
    assert (len(result.table), result.warnings) == (2, ())
    [warning] = read_csv('n,text\n1,"Come in\n2,No one moved\n3,It shut."\n').warnings
    assert "--quote none" in warning


def test_filling_does_not_hide_joined_rows(read_csv):
    result = read_csv('k\tv\tn\n1\t"a\n2\tb"\n3\tc\t1\n', fill_short_rows=True)
    assert "--quote none" in result.warnings[0]


@pytest.mark.parametrize("last", ['9\tsay "no" now\t1', '9\tx\t1"'], ids=["loose", "closed"])
def test_each_line_that_a_quote_swallows_counts_as_a_bad_row(tmp_path, monkeypatch, last):
    small_pieces(monkeypatch)
    lines = ['1\t"Wait\t0', *(f"{i}\tplain\t1" for i in range(898)), last]
    path = text_file(tmp_path / "a.tsv", "\n".join(["id\ttext\tn", *lines, "7\tgood\t1\n"]))
    with pytest.raises(DataError, match=r"(?s)900 lines were read as one row.*--quote none"):
        tfshard.convert(path, tmp_path / "few", max_bad_rows=100)
    manifest = tfshard.convert(path, tmp_path / "all", max_bad_rows=900)
    assert columns(tmp_path / "all")["text"] == ["good"]
    assert any(re.search("900 lines .* --quote none", text) for text in manifest.warnings)
    [listing] = (tmp_path / "all" / "_bad_rows").iterdir()
    entries = [json.loads(line) for line in listing.read_text().splitlines()]
    assert [(e["place"], e["text"]) for e in entries] == [
        (f"line {number}", line) for number, line in enumerate(lines, 2)
    ]
    tfshard.convert(path, tmp_path / "plain", quote="none")
    assert columns(tmp_path / "plain")["text"] == [*(x.split("\t")[1] for x in lines), "good"]


@pytest.mark.parametrize("quote", ["", '"'])
def test_each_line_that_a_stray_escape_joins_counts_as_a_bad_row(read_csv, quote):
    path = "C:\\one\\"
    content = f'n,path\n1,{quote}{path}{quote}\n2,"x"\n'
    result = read_csv(content + "3,y\n", escape="\\", lenient=True)
    assert ["Leave out --escape" in fault.advice for _, _, fault in result.faults] == [True] * 2
    assert ["leave out --escape" in warning for warning in result.warnings] == [True] * len(quote)
    assert read_csv(content).columns["path"] == [path, "x"]


def test_one_bad_row_of_several_lines_says_how_many(read_csv):
    result = read_csv('a,b,c\n1,2,3\n4,"x\ny\nz"\n5,6,7\n', lenient=True)
    [(_, _, fault)] = result.faults
    assert "3 lines were read as one row" in fault.reason
    assert "3 lines are in bad rows" in result.warnings[0]


@pytest.mark.parametrize("footer", ["```", "(2 rows)"])
def test_a_footer_is_shown_before_filling_is_advised(read_csv, footer):
    with pytest.raises(DataError, match=f'If "{re.escape(footer)}" is a footer or a note'):
        read_csv(f"a,b\n1,2\n3,4\n{footer}\n")


def test_filling_leaves_long_rows_bad_and_widens_a_file_with_no_header(read_csv):
    with pytest.raises(DataError, match="line 3: expected 2 cells, found 3"):
        read_csv("a,b\n1\n2,3,4\n5,6\n", fill_short_rows=True)
    result = read_csv("1,2\n3,4,5\n6", fill_short_rows=True)
    assert result.good_rows == [(1, 2, None), (3, 4, 5), (6, None, None)]


def test_filled_rows_come_in_batches_of_bounded_size(tmp_path):
    path = text_file(tmp_path / "a.csv", ",".join(f"c{i}" for i in range(50)) + "\n1" * 5000)
    options = ReadOptions(text=TextOptions(fill_short_rows=True), batch_bytes=5000)
    [partition] = csv_source.SOURCE.partitions(options.store.stat(str(path)), options)
    inferred = csv_source.SOURCE.infer_columns(
        [(partition, csv_source.SOURCE.survey(partition, options))], options
    )
    parts = list(csv_source.SOURCE.read(partition, inferred, options))
    assert max(len(rows.batch) for rows in parts) < 1000
    assert sum(len(rows.batch) for rows in parts) == 5000
    assert parts[-1].origin(len(parts[-1].batch) - 1).place == "line 5,001"


@pytest.mark.parametrize(
    "options",
    [
        {"quote": ";", "delimiter": ";"},
        {"escape": "|", "delimiter": "|"},
        {"escape": "'", "quote": "'"},
        {"escape": '"'},
        {"quote": "''"},
        {"escape": "n"},
    ],
    ids=str,
)
def test_characters_that_clash_are_refused(options):
    with pytest.raises(UsageError, match=f"--{next(iter(options))}"):
        Options.of(options)


def test_a_quote_that_is_the_files_own_delimiter_is_refused(read_csv):
    with pytest.raises(UsageError, match=r"--quote .* also the file's delimiter"):
        read_csv("a|b\n1|2\n", quote="|")
    assert read_csv("|a|,|b|\n|x,y|,2\n", quote="|").columns == {"a": ["x,y"], "b": [2]}


@pytest.mark.parametrize(
    "content",
    [
        '"h"\t"kind"\n"r1"\t1.5\t"oak"\n"r2"\t2\t"elm"\n',
        '"h","kind"\n"r1",1.5,"oak"\n"r2",2,"elm"\n',
        "h\tkind\nr1\t1.5\toak\nr2\t2\telm\n",
    ],
)
def test_row_names_that_the_header_leaves_out_become_the_index(read_csv, content):
    result = read_csv(content)
    assert result.columns == {"index": ["r1", "r2"], "h": [1.5, 2], "kind": ["oak", "elm"]}
    assert ["row names" in warning for warning in result.warnings] == [True]


@pytest.mark.parametrize("content", ["id,price\n1,2,50\n2,3,75\n", "a\tb\nx\t1\t2\nx\t3\t4\n"])
def test_a_further_cell_in_each_row_is_not_always_a_row_name(read_csv, content):
    with pytest.raises(DataError, match="expected 2 cells, found 3"):
        read_csv(content)


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("The mill burned\nNo one came\n", ["--no-header", "--format lines", "--delimiter"]),
        ("5::8::1\n5::9::2\n", ["--no-header", "--format lines", "--delimiter"]),
        ("fruit\npear\n", []),
        ("Good day.\tBonjour.\nThanks\tMerci\n", ["--no-header"]),
        ("img/1.jpg,cat\nimg/2.jpg,dog\n", ["--no-header"]),
        ("user.name,user.city\nann,Oslo\nbob,Rome\n", []),
        ("Name,Where do you live?\nann,Oslo\nbob,Rome\n", []),
        ("Item No.,Dept. name\nA1,pens\nB2,ink\n", []),
        ("Sale price\n1\n2\n", []),
        ("question,right answer\nWhy?,Because.\n", []),
    ],
)
def test_a_first_line_that_may_be_data_earns_a_warning(read_csv, content, flags):
    said = " ".join(read_csv(content).warnings)
    assert set(re.findall(r"--no-header|--format lines|--delimiter", said)) == set(flags)
    assert len(read_csv(content, header=False).table) == content.count("\n")


def test_a_word_list_with_no_table_extension_gets_the_header_warning(tmp_path):
    [warning] = read_paths(text_file(tmp_path / "words.txt", "apple\npear\n")).warnings
    assert "--no-header" in warning and "--format lines" in warning


def test_a_comma_in_a_line_of_text_names_the_lines_format(read_csv):
    with pytest.raises(DataError, match="--format lines"):
        read_csv("The mill burned\nNo one came\nWell, few did\nIt rained\n")


@pytest.mark.parametrize("cell", [b"1,", b",", b'"",'])
@pytest.mark.parametrize(("above", "line"), [(b"", 1), (b"a,b\n" + b"1,2\n" * 20, 22)])
def test_a_row_of_too_many_cells_is_refused_before_its_end(read_csv, above, line, cell):
    # Members of a gzip file follow one another, so a hundred million cells are quick to make.
    content = gzip.compress(above) + gzip.compress(cell * 1_000_000) * 100 + gzip.compress(b"\n")
    tracemalloc.start()
    with pytest.raises(DataError, match=f"line {line}: the row has more than 100,000 cells"):
        read_csv(content, lenient=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 << 20


def test_a_row_wider_than_any_table_can_still_be_set_aside(read_csv):
    rows = ["a,b", "1,2", "5," * 150_000 + "5", "3,4" + "," * 150_000]
    result = read_csv("\n".join(rows), lenient=True)
    assert result.columns == {"a": [1, None, 3], "b": [2, None, 4]}
    assert [fault.reason for _, _, fault in result.faults] == ["expected 2 cells, found 150,001"]


def test_delimiters_within_quotes_do_not_count_as_cells(read_csv):
    text = 'a,"b",' * 600_000
    cell = text.replace('"', '""')
    assert read_csv(f'k,v\n1,"{cell}"\n', batch_bytes=1 << 16).columns["v"] == [text]
