"""Rows are found exactly, wherever a file is cut, and bad ones are placed by their line."""

import csv
import gzip
import io
import itertools
import subprocess
import sys
import tracemalloc
from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfshard.errors import DataError
from tfshard.sources.csv import rows
from tfshard.sources.csv import source as csv_source
from tfshard.sources.read_options import ReadOptions

TEXTS = dict.fromkeys("ab", pa.string())
SIZES = {"partition_bytes": st.integers(3, 60), "batch_bytes": st.integers(1, 60)}
CELLS = st.text(st.sampled_from('ab1,"\n\r é\0\ufeff'), max_size=12)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(CELLS, CELLS), max_size=8),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.fixed_dictionaries(SIZES),
)
def test_quoted_text_comes_back_however_the_file_is_cut(read_csv, rows, end, sizes):
    def written(cell):
        bare = cell and not cell.startswith('"') and not set(cell) & set(",\n\r ")
        return cell if bare else '"' + cell.replace('"', '""') + '"'

    content = "".join(",".join(map(written, row)) + end for row in [("a", "b"), *rows])
    result = read_csv(content, wanted=TEXTS, delimiter=",", header=True, skip_rows=0, **sizes)
    assert result.good_rows == rows


@settings(max_examples=250)
@given(
    st.sampled_from(["a,b\n", "a, b\n", "a,b,\n", "a\n"]),
    st.lists(st.sampled_from([*'x1.,,""\n\n\r ', "NA", "2024-01-15", "\xe9"]), max_size=30),
    st.sampled_from(["utf-8", "cp1252"]),
    st.fixed_dictionaries(SIZES),
)
def test_any_text_gives_one_result_however_it_is_cut(read_csv, header, parts, encoding, sizes):
    content = (header + "".join(parts)).encode(encoding)

    def outcome(content, **sizes):
        try:
            result = read_csv(content, **sizes)
        except DataError as error:
            return str(error)
        return result.table.schema, result.columns, result.warnings, result.faults

    for lenient in (False, True):
        whole = outcome(content, lenient=lenient)
        assert outcome(content, lenient=lenient, **sizes) == whole
        assert outcome(gzip.compress(content), lenient=lenient, **sizes) == whole


@settings(max_examples=500)
@given(st.text(st.sampled_from('x,""\n\r'), max_size=25))
def test_rows_end_where_the_standard_library_ends_them(text):
    text += 'x"x\n'  # closes any quote that is open
    reader = csv.reader(io.StringIO(text, newline=""))
    last_lines = [reader.line_num for _ in reader]
    buffer = rows.scan_rows(text.encode(), rows.Dialect(b","), final=True)
    assert [buffer.lines_before(end) for end in buffer.offsets[1:]] == last_lines


def test_the_core_follows_quotes_as_the_whole_grammar_does():
    def found(text):
        buffer = rows.scan_rows(text, rows.Dialect(b","), final=True)
        lists = (array.tolist() for array in (buffer.offsets, buffer.edges, buffer.loose))
        return buffer.irregular_edges is None, (buffer.open_quote, *lists)

    every = (bytes(text) for size in range(7) for text in itertools.product(b'x,"\n', repeat=size))
    results = {text: found(text) for text in every if b'"' in text}
    with mock.patch.object(rows, "follow_quotes", return_value=None):
        for text, (_, result) in results.items():
            assert found(text) == (False, result), text
    assert results[b'"x""\n"'] == (True, (None, [0, 6], [0, 5], []))
    assert results[b'x\n"x""'] == (True, (2, [0, 2], [2], []))
    assert not results[b'x"x'][0] and not results[b'"x"x'][0]


@pytest.mark.parametrize("cell", ['"1,x\n2,y\n3,z"', '"one\ntwo ""2""\n"', '5" pipe', "plain"])
def test_guessed_starts_are_right_in_ordinary_files(tmp_path, cell):
    (tmp_path / "a.csv").write_text("a,b\n" + "".join(f"{i},{cell}\n" for i in range(2000)))
    options = ReadOptions(partition_bytes=1009)
    partitions = list(
        csv_source.SOURCE.partitions(options.store.stat(str(tmp_path / "a.csv")), options)
    )
    surveys = [csv_source.SOURCE.survey(partition, options) for partition in partitions]
    assert len(partitions) > 15
    assert [survey.start for survey in surveys[1:]] == [survey.stop for survey in surveys[:-1]]
    assert sum(survey.rows for survey in surveys) == 2000


def test_quotes_that_enclose_no_whole_cell_are_text(read_csv):
    cells = ['5" pipe', '"Yes" she said', 'a ""b""', '"say \\"hi\\""', '""x']
    result = read_csv("a\tb\n" + "".join(f"{cell}\t{cell}\n" for cell in cells))
    assert result.columns == {"a": cells, "b": cells}


@pytest.mark.parametrize("partition_bytes", [50, 1 << 20])
@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("1", "expected 2 cells, found 1"),
        ("1,x,y", "expected 2 cells, found 3"),
        ('1,"open\n2,x', "a quote opens here and is never closed"),
        ('1,"open ""a""\n""b""', "a quote opens here and is never closed"),
        ('1,"open\n2,"x"', "a quote is left open"),
    ],
)
def test_a_broken_row_is_an_error_with_its_physical_line(read_csv, row, reason, partition_bytes):
    content = "A title\n\na,b\n" + '1,"two\r\nlines"\n\n' * 20 + row + "\n3,x\n"
    with pytest.raises(DataError, match=f"a.csv, line 64: {reason}"):
        read_csv(content, partition_bytes=partition_bytes)


@pytest.mark.parametrize("content", ['a,"b\n1,2\n', '"a,b\n1,2\n'])
def test_a_quote_left_open_in_the_header_is_an_error(read_csv, content):
    with pytest.raises(DataError, match="line 2: a quote opens here"):
        read_csv("\n" + content)


def test_a_header_with_too_few_names_is_not_taken_for_a_title(read_csv):
    with pytest.raises(DataError, match="line 2: expected 2 cells, found 3"):
        read_csv("a,b\nx,y,z\nu,v,w\n")


def test_bad_rows_keep_their_place_and_do_not_sway_types(read_csv):
    result = read_csv('a,b\n1,2\nshort\n\n3,4\n"x\ny",y,z\n5,6', lenient=True, partition_bytes=9)
    assert result.columns == {"a": [1, None, 3, None, 5], "b": [2, None, 4, None, 6]}
    places = [(row, origin.place, origin.text) for row, origin, _ in result.faults]
    assert places == [(1, "line 3", "short"), (3, "line 6", '"x\ny",y,z')]


def test_an_unclosed_quote_is_found_without_holding_the_file(read_csv, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROW_BYTES", 1 << 20)
    content = gzip.compress(b"a,b\n" + b"1,x\n" * 20 + b'2,"x\n' + b"3,some text\n" * 4_000_000, 1)
    tracemalloc.start()
    with pytest.raises(DataError, match=r"line 22: a quote opens here .* the limit for a row"):
        read_csv(content, batch_bytes=1 << 16)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


def test_a_cell_may_span_many_partitions(read_csv):
    text = 'some "text", with\nlines ' * 200_000
    cell = text.replace('"', '""')
    result = read_csv(f'a,b\n1,"{cell}"\n2,x\n', partition_bytes=1 << 20, batch_bytes=1 << 18)
    assert result.columns == {"a": [1, 2], "b": [text, "x"]}


def test_thousands_of_columns_keep_their_own_types(read_csv):
    rows = [[f"c{i}" for i in range(3000)], *[["1", "0.5", "x"] * 1000] * 30]
    result = read_csv("\n".join(map(",".join, rows)))
    assert result.table.schema.types == [pa.int64(), pa.float64(), pa.string()] * 1000
    assert result.good_rows == [(1, 0.5, "x") * 1000] * 30


def test_reading_does_not_import_pandas(tmp_path):
    (tmp_path / "a.csv").write_text('a,b,c,d\n"1,234.5",13/1/2024,yes,?\nshort\nNA,,no,x\n')
    script = """if True:
        import sys
        from tfshard.sources.read_options import ReadOptions, TextOptions
        from tfshard.sources.csv.source import SOURCE as csv
        options = ReadOptions(text=TextOptions(null=("?",)), lenient=True)
        [partition] = csv.partitions(options.store.stat(sys.argv[1]), options)
        inferred = csv.infer_columns([(partition, csv.survey(partition, options))], options)
        print(len(next(csv.read(partition, inferred, options)).batch), "pandas" in sys.modules)
    """
    command = [sys.executable, "-c", script, tmp_path / "a.csv"]
    assert subprocess.check_output(command, text=True) == "3 False\n"
