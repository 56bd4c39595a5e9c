import io
import pickle
import random
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from support.read_files import read_files
from support.tensor_columns import assert_same_arrays, tensor_of_field, tensors_in
from tfshard.errors import DataError
from tfshard.schemas import Tensor
from tfshard.sources.npy import source as npy
from tfshard.sources.read_options import ReadOptions

X = np.arange(7 * 2 * 3, dtype=np.float32).reshape(7, 2, 3)
SAVERS = {
    "npy": lambda file, array: np.save(file, array),
    "npz": lambda file, array: np.savez(file, x=array),
    "compressed": lambda file, array: np.savez_compressed(file, x=array),
}


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(*contents, **options):
        paths = [tmp_path / f"{name}.npy" for name in "xyz"[: len(contents)]]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        return read_files(npy.SOURCE, paths, **options)

    return read


@pytest.mark.parametrize("size", [1, 150, 1 << 20])
@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.parametrize(
    "array",
    [X, X.astype(">i8"), np.asfortranarray(X), X.astype(">c8").T, X > 9, X[:, :0], X[:0]],
    ids=["plain", "big-endian", "fortran", "complex", "bool", "empty rows", "no rows"],
)
def test_each_step_of_the_first_axis_is_a_tensor(read, array, saver, size):
    table = read(saved(SAVERS[saver], array), partition_bytes=size * 2, batch_bytes=size).table
    assert tensor_of_field(table.field("x")) == Tensor(array.dtype.name, array.shape[1:])
    assert_same_arrays(tensors_in(table, "x"), array)


def test_a_npy_file_is_cut_by_rows(read):
    result = read(saved(np.save, np.arange(100, dtype=np.int16)), partition_bytes=50)
    assert result.partitions == 4
    assert result.table.equals(pa.table({"x": pa.array(range(100), pa.int16())}))


def test_several_files_share_a_column_and_their_shapes_may_differ(read):
    table = read(saved(np.save, X), saved(np.save, X[:, :1])).table
    assert tensor_of_field(table.field("data")) == Tensor("float32", (None, 3))
    assert_same_arrays(tensors_in(table, "data"), [*X, *X[:, :1]])
    with pytest.raises(DataError, match=r"y\.npy.*int8 tensor.*float32 tensor"):
        read(saved(np.save, X), saved(np.save, X.astype(np.int8)))


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_a_structured_array_gives_a_column_for_each_field(read):
    rows = np.array([(1, "é", [1, 2])], [("id", ">i4"), ("名", "U3"), ("xy", "f4", 2)])
    table = read(saved(np.save, rows)).table
    assert table.select(["id", "名"]).to_pylist() == [{"id": 1, "名": "é"}]
    assert_same_arrays(tensors_in(table, "xy"), rows["xy"])
    names = read(saved(np.savez, a=rows, b=[1])).table.column_names
    assert names == ["a/id", "a/名", "a/xy", "b"]


def test_members_of_unequal_length_are_an_error_unless_left_out(read):
    content = saved(np.savez, x=X, y=np.arange(7), classes=np.arange(1200))
    with pytest.raises(DataError, match='"x" has 7 rows, but "classes" has 1,200'):
        read(content)
    assert read(content, columns=frozenset("xy")).table["y"].to_pylist() == list(range(7))


def test_pickles_are_never_loaded(read, monkeypatch):
    content = saved(np.save, np.array([{"a": 1}]))
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("unpickled"))
    with pytest.raises(DataError, match="pickled Python objects"):
        read(content)


def with_header(text):
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode()


def with_shape(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "expected what np.save"),
        (saved(np.save, X)[:-1], "cut short"),
        (saved(np.save, X) * 2, "np.savez"),
        (saved(np.save, 1.5), "single value"),
        (saved(np.savez, x=X)[:-30], "archive cannot be read"),
        (saved(np.save, np.zeros((2, 2), "M8[s]")), 'column "x": a tensor cannot have the dtype'),
        (with_header("print(1)"), "header is damaged"),
        (with_shape((-1, 0)), "header is damaged"),
        (with_shape((0, 2**40)), "limit"),
        (with_shape((2**60, 0)), "nothing in them"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_refused_by_name(read, content, message):
    with pytest.raises(DataError, match=rf"x\.npy.*{message}"):
        read(content)


@pytest.mark.parametrize("saver", ["npz", "compressed"])
def test_a_damaged_archive_is_an_error_or_gives_the_right_values(read, saver):
    content, rng, refused = saved(SAVERS[saver], X), random.Random(1), 0
    for at in range(len(content)):
        damaged = bytearray(content)
        damaged[at] ^= 1 << rng.randrange(8)
        try:
            table = read(damaged).table
        except DataError:
            refused += 1
        else:
            assert_same_arrays(tensors_in(table, "x"), X)
    assert refused > len(content) // 2


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("saver", ["npy", "compressed"])
def test_memory_does_not_grow_with_the_file(tmp_path, saver, order):
    path = tmp_path / "x.npy"
    path.write_bytes(saved(SAVERS[saver], np.ones((400_000, 10), order=order)))
    options = ReadOptions(batch_bytes=100_000, partition_bytes=1 << 30)
    (partition,) = npy.SOURCE.partitions(options.store.stat(str(path)), options)
    inferred = npy.SOURCE.infer_columns(
        [(partition, npy.SOURCE.survey(partition, options))], options
    )
    tracemalloc.start()
    rows = sum(len(part.batch) for part in npy.SOURCE.read(partition, inferred, options))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 400_000
    assert peak < 8_000_000  # of 32 MB
