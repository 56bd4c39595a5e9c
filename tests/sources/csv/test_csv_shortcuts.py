"""Whatever the core's grid does to save time, the result is that of pyarrow and NumPy alone."""

from random import Random
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

from tests.support import csv_cells
from tests.support.csv_files import read_paths
from tfshard.codec.buffers import string_array
from tfshard.codec.csv_grid import CsvGrid
from tfshard.errors import DataError
from tfshard.sources.csv import kinds
from tfshard.sources.csv.parsing import TextColumns
from tfshard.sources.csv.values import CellFormat, read_values

TYPES = (
    *(pa.int64(), pa.int8(), pa.uint64(), pa.float32(), pa.float64()),
    *(pa.string(), pa.bool_(), pa.date32(), pa.timestamp("ms", "UTC")),
)


def exactly(array):
    """Returns the values in a form in which a NaN equals itself, and 0.0 differs from -0.0."""
    if array.type == pa.float64():
        array = array.view(pa.int64())
    return array.type, array.cast(pa.string()).to_pylist()


def outcome(path, options):
    try:
        result = read_paths(path, **options)
    except DataError as error:
        return str(error)
    evidence = [
        (
            *(array.tolist() for array in (seen.kinds, seen.counts, seen.null_words)),
            sorted(
                (firsts.kind, *first)
                for firsts in seen.firsts
                for first in zip(
                    firsts.columns, firsts.lines, firsts.texts.to_pylist(), strict=True
                )
            ),
        )
        for seen in (survey.evidence for _, survey in result.partitions)
    ]
    batches = [list(map(exactly, batch.columns)) for batch in result.table.to_batches()]
    return result.table.schema, batches, result.warnings, result.faults, evidence


def random_case(seed):
    random = Random(seed)
    delimiter, quote = random.choice(",,;\t"), random.choice(['"', '"', '"', "'", ""])
    options = {
        "delimiter": delimiter,
        "header": True,
        "quote": quote or "none",
        "escape": random.choice([None, None, None, "\\"]),
        "null": random.choice([(), (), ("-999", "?"), ("", "0", 'an "inner" quote')]),
        "decimal": random.choice([None, None, ".", ","]),
        "lenient": random.random() < 0.8,
        "wanted": random.choice([None, {name: random.choice(TYPES) for name in "abc"}]),
        "batch_bytes": random.choice([1000, 1 << 20]),
        "partition_bytes": random.choice([5000, 1 << 20]),
    }
    text = csv_cells.table_text(random, delimiter, quote)
    return text.encode(random.choice(["utf-8", "utf-8", "cp1252"]), "replace"), options


@pytest.mark.parametrize("seed", range(150))
def test_a_file_gives_the_same_evidence_batches_and_messages(tmp_path, seed):
    content, options = random_case(seed)
    (tmp_path / "a.csv").write_bytes(content)
    quick = outcome(tmp_path / "a.csv", options)
    with mock.patch.object(CsvGrid, "of", return_value=None):
        assert quick == outcome(tmp_path / "a.csv", options)


def test_an_empty_cell_at_the_very_end_is_read_as_pyarrow_reads_it(tmp_path):
    (tmp_path / "a.csv").write_bytes(b'a,b\n"x",y\n"x",')
    quick = outcome(tmp_path / "a.csv", {})
    with mock.patch.object(CsvGrid, "of", return_value=None):
        assert quick == outcome(tmp_path / "a.csv", {})


def grid_of(*rows):
    text = "\n".join(",".join('"' + cell.replace('"', '""') + '"' for cell in row) for row in rows)
    return CsvGrid.of(text.encode(), b",", b'"', len(rows), len(rows[0]))


def kinds_of(cells):
    found = np.zeros(len(cells), np.int64)
    for kind, mask in kinds.classify(string_array(cells), 0):
        found[mask] |= int(kind)
    return found


@pytest.mark.parametrize("make", [csv_cells.number, csv_cells.timestamp, csv_cells.odd_cell])
def test_a_sample_stands_only_for_cells_of_its_own_kinds(make):
    random = Random(0)
    cells = [make(random) for _ in range(30_000)]
    grid = grid_of(*(cells[at : at + 30] for at in range(0, len(cells), 30)))
    samples, stood_for = grid.samples(range(30), ()), 0
    sampled, every = kinds_of(samples.texts.to_pylist()), kinds_of(cells)
    for column, own in enumerate(np.split(np.arange(len(sampled)), samples.stops[:-1])):
        assert samples.texts.take(own).to_pylist() == [
            cells[30 * row + column] for row in samples.rows[own]
        ]
        repeated = np.repeat(sampled[own], samples.counts[own])
        assert sorted(repeated) == sorted(every[column::30])
        stood_for += len(repeated) - len(own)
    assert stood_for > 1000


@pytest.mark.parametrize("make", csv_cells.ORDINARY[:-2])
def test_an_ordinary_column_has_few_samples(make):
    random = Random(0)
    assert len(grid_of(*([make(random)] for _ in range(2000))).samples([0], ()).texts) < 40


@pytest.mark.parametrize("decimal", ".,")
@pytest.mark.parametrize("type", [pa.float64(), pa.int64(), pa.uint8()], ids=str)
def test_each_cell_becomes_the_same_number_or_the_same_fault(type, decimal):
    random = Random(0)
    cells = [csv_cells.odd_cell(random) for _ in range(6000)]
    grid, columns = grid_of(cells), range(len(cells))  # a column each, so none hides another
    general = TextColumns(dict(enumerate(grid.texts(columns))))
    formats = [CellFormat(type, decimal)] * len(cells)
    (quick, quick_faults), (slow, slow_faults) = (
        read_values(table, columns, cells, formats, ("-999",)) for table in (grid, general)
    )
    assert exactly(pa.concat_arrays(quick)) == exactly(pa.concat_arrays(slow))
    assert quick_faults == slow_faults
    read = grid.numbers(columns, type == pa.float64(), decimal, ())
    assert sum(array is not None for array in read) > 500


@pytest.mark.parametrize(
    "type", [pa.date32(), pa.timestamp("s"), pa.timestamp("us", "UTC")], ids=str
)
def test_dates_that_are_cast_untidied_give_the_same_values_and_faults(type):
    random = Random(0)
    usual = ["2024-01-15", "2024-01-15 10:30:00", "2024-01-15T10:30:00.5Z", " 2024-01-15", "", "NA"]
    for cell in [*usual, *(csv_cells.timestamp(random) for _ in range(150))]:
        table = TextColumns({0: string_array([cell])})
        quick, slow = (
            read_values(table, [0], ["a"], [CellFormat(type, plain=plain)], ())
            for plain in (True, False)
        )
        assert quick == slow


@pytest.mark.parametrize(
    ("cells", "values", "bad_rows"),
    [
        ([None, None], [None, None], []),
        (["NA", "", None], [None, None, None], []),
        ([" TRUE", "x", None, "0", "NaN", "x"], [True, None, None, False, None, None], [1, 5]),
    ],
)
def test_each_spelling_of_a_boolean_counts_for_all_of_its_cells(cells, values, bad_rows):
    table = TextColumns({0: pa.array(cells, pa.string())})
    [found], faults = read_values(table, [0], ["a"], [CellFormat(pa.bool_())], ())
    assert (found.to_pylist(), [fault.row for fault in faults]) == (values, bad_rows)
