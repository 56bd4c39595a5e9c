"""The core finds CSV cells as pyarrow does, rounds as Python does, and trusts no argument."""

import itertools
import re
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from tfshard.codec import _core
from tfshard.codec.csv_grid import CsvGrid
from tfshard.codec.quotes import find_bytes, follow_quotes

CELL = rb'(?:"(?:[^"]|"")*+"|[^",\r\n]*+)'
TWO_COLUMNS = re.compile(rb"(?:(?:%b,%b)?+(?:[\r\n]|\Z))*+\Z" % (CELL, CELL))


def by_pyarrow(text):
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(use_threads=False, column_names=["a", "b"]),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types={"a": pa.string(), "b": pa.string()},
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [column.combine_chunks() for column in table.columns]


def short_texts(most):
    for size in range(1, most + 1):
        yield from map(bytes, itertools.product(b'x,"\n\r', repeat=size))


@pytest.mark.parametrize("before", [b"", b"x" * 59 + b",\n"], ids=["start", "across windows"])
def test_just_the_regular_texts_are_split_and_as_pyarrow_splits_them(cpu_level, before):
    for text in (before + text for text in short_texts(5)):
        grids = [grid for rows in range(5) if (grid := CsvGrid.of(text, b",", b'"', rows, 2))]
        assert len(grids) == bool(TWO_COLUMNS.match(text) and text.strip(b"\r\n")), text
        for grid in grids:
            found, expected = grid.texts([0, 1]), by_pyarrow(text + b"\n")
            assert found == expected, text
            assert [array.nbytes for array in found] == [array.nbytes for array in expected]


def test_cells_of_every_length_are_split_as_pyarrow_splits_them(cpu_level):
    random = Random(0)
    for _ in range(100):
        cells = ["".join(random.choices('xé,"\r\n', k=random.randrange(90))) for _ in range(40)]
        written = [
            '"' + cell.replace('"', '""') + '"' if random.random() < 0.5 else "x" * len(cell)
            for cell in cells
        ]
        text = "\r\n".join(map(",".join, zip(written[::2], written[1::2], strict=True))).encode()
        assert CsvGrid.of(text, b",", b'"', 20, 2).texts([1, 0]) == by_pyarrow(text + b"\n")[::-1]


def test_without_a_quote_no_byte_is_one(cpu_level):
    grid = CsvGrid.of(b'"a\0"\xff\n', b"\0", b"", 1, 2)
    assert [array.cast(pa.binary())[0].as_py() for array in grid.texts([0, 1])] == [b'"a', b'"\xff']


@pytest.mark.parametrize("wanted", [b"\n", b" \t", b"\0", b"\xff\x7f\x80"])
def test_bytes_are_found_in_texts_of_every_length(cpu_level, wanted):
    text = np.frombuffer(bytes(Random(0).choices(b"\0\1\n\x0b \t\x7f\x80\xff", k=200)), np.uint8)
    for size in range(len(text)):
        expected = np.flatnonzero(np.isin(text[:size], list(wanted)))
        assert find_bytes(text[:size], wanted).tolist() == expected.tolist()


def followed_slowly(text, places):
    inside, part, states = False, None, []
    for at, byte in enumerate(text):
        if byte == ord('"'):
            outer = text[at + 1 : at + 2] if inside else text[:at][-1:]
            if outer not in b',"\r\n' and outer:
                return None
            part = part if inside or outer == b'"' else at
            inside = not inside
        states.append(inside)
    return [not states[place] for place in places], part if inside else None


def test_quotes_are_followed_across_windows_and_long_gaps(cpu_level):
    random, regular = Random(0), 0
    for _ in range(3000):
        parts = [b'"', b'"', b",", b"\n", b'",', b',"', b"," * random.randrange(200), b"x,\n" * 21]
        text = b"".join(random.choices(parts, k=random.randrange(12)))
        places = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
        found = follow_quotes(text, b",", places)
        assert (found and (found[0].tolist(), found[1])) == followed_slowly(text, places), text
        regular += bool(found)
    assert 1000 < regular < 2900


def floats_of(cells):
    grid = CsvGrid.of("\n".join(cells).encode(), b",", b'"', len(cells), 1)
    return grid.numbers([0], True, ".", ())[0]


def test_floats_are_rounded_to_the_nearest():
    random, cells = Random(0), ["0", "-0.0", "-0e5", "1e22", "1e-22", "9999999999999999999"]
    for _ in range(30_000):
        digits = str(random.randrange(1, 10 ** random.randint(1, 19)))
        cut = random.randrange(len(digits))
        cells.append(f"{random.choice('-0')}{digits[:cut]}.{digits[cut:]}e-{random.randrange(9)}")
        # Halfway between two floats, and the least step to either side.
        places = random.randrange(4)
        halfway = (2 * random.randrange(2**52, 2**53) + 1) * 5**places
        cells.append(f"{halfway + random.randint(-1, 1)}e-{places}")
    expected = np.array([float(cell) for cell in cells])
    assert floats_of(cells).buffers()[1].to_pybytes() == expected.tobytes()


@pytest.mark.parametrize("cell", ["1e23", "1e-28", "1e100", "1" * 20, "1.", "+1", " 1", "-", "nan"])
def test_a_column_with_an_unusual_number_is_left_to_the_caller(cell):
    assert floats_of(["1", cell]) is None


def test_bounds_outside_the_text_give_null_cells():
    bounds = np.array([0, 2**32 - 1, 5, 0, 3, 4, 9, 11], np.uint32)
    [texts] = CsvGrid(4, (b"abc", ord('"'), bounds, 1, True)).texts([0])
    assert texts.to_pylist() == [None] * 4


def test_arguments_that_do_not_fit_the_grid_are_refused():
    grid = CsvGrid.of(b"1,22222222222222222222\n", b",", b'"', 1, 2)
    for columns in ([2], [-1], [1, 1], [0, 0, 0]):
        with pytest.raises(ValueError, match="the core expected"):
            grid.texts(columns)
    bounds, columns, words = np.array([0, 2], np.uint32), np.zeros(1, np.int64), np.int32([0, 2])
    out = np.zeros(1, np.int64), np.zeros(8, np.uint8), np.zeros(1, np.int64)
    with pytest.raises(ValueError, match="offsets within the words"):
        _core.csv_numbers((b"1", -1, bounds, 1, False), columns, (b"x", words), b".", True, *out)
    with pytest.raises(ValueError, match="buffers that fit the grid"):
        parts = (b"1", -1, np.tile(bounds, 2), 1, False)
        _core.csv_numbers(parts, columns, (b"xy", words), b".", True, *out)
