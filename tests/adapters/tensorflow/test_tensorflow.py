import gzip
import math
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support import foreign
from support.datasets import RAW, numbered, write_dataset
from support.frameworks import (
    emitted,
    expected_columns,
    plain,
    random_batch,
    rows_by_column,
    tensor_batch,
)
from support.strategies import SCALARS
from tfshard.schemas import Feature, Schema, Tensor
from tfshard.schemas.layout import kind_of
from tfshard.schemas.tensors import ELEMENT_TYPES
from tfshard.tensorflow.emit import emit_tensorflow

POINT = pa.struct({"x": pa.float32(), "tags": pa.list_(pa.int16())})
NESTED = {
    "ints": pa.list_(pa.uint64()),
    "exact": pa.list_(pa.list_(pa.float64())),
    "pairs": pa.list_(pa.list_(pa.int8(), 2)),
    "grid": pa.list_(pa.list_(pa.float16(), 2), 3),
    "between": pa.list_(pa.list_(pa.list_(pa.int32()), 2)),
    "point": POINT,
    "points": pa.large_list(POINT),
    "scores": pa.map_(pa.string(), pa.uint32()),
    "patches": pa.list_(pa.fixed_shape_tensor(pa.int16(), [2, 2])),
}
STEPS = {
    "single": pa.list_(pa.int32()),
    "exact": pa.list_(pa.float64()),
    "fixed": pa.list_(pa.list_(pa.float32(), 2)),
    "deep": pa.list_(pa.list_(pa.list_(pa.uint8()))),
    "points": pa.list_(POINT),
}


@pytest.fixture(scope="module")
def load(tf):
    from tfshard.tensorflow import load

    return load


@pytest.fixture
def both(load):
    """The columns that `load` gives, which the emitted code must give too."""

    def read(folder, **options):
        ours, theirs = load(folder, **options), emitted(emit_tensorflow(folder))["load"](**options)
        assert ours.element_spec == theirs.element_spec
        assert len(ours) == len(theirs)
        columns = rows_by_column(ours)
        assert columns == rows_by_column(theirs)
        return columns, ours.element_spec

    return read


def spare(type):
    if type == pa.bool_():
        return False
    if pa.types.is_floating(type):
        return math.nan
    if kind_of(type) == "bytes":
        return b""
    limits = np.iinfo(str(type) if pa.types.is_integer(type) else "int64")
    return int(limits.min or limits.max)


def without_marks(columns):
    return {name: rows for name, rows in columns.items() if not name.endswith("_missing")}


@pytest.mark.parametrize("nulls", [False, True])
def test_every_scalar_type_keeps_its_values_and_marks_its_nulls(both, tmp_path, nulls):
    write_dataset(tmp_path, random_batch({str(type): type for type in SCALARS}, nulls=nulls))
    table = tfshard.open(tmp_path).to_arrow()
    columns, specs = both(tmp_path, batch_size=5)

    assert without_marks(columns) == expected_columns(table, spare)
    marks = {
        f"{name}_missing": table[name].is_null().to_pylist()
        for name in table.column_names
        if table[name].null_count and name != "null"
    }
    assert {name: columns[name] for name in columns.keys() - without_marks(columns).keys()} == marks
    assert bool(marks) == nulls
    dtypes = {"halffloat": "float16", "float": "float32", "double": "float64", "binary": "string"}
    dtypes |= {name: name for name in ("bool", "int8", "int32", "uint16", "uint32", "uint64")}
    assert {name: specs[name].dtype.name for name in dtypes} == dtypes
    assert {tuple(spec.shape) for spec in specs.values()} == {(None,)}


def test_nesting_comes_back_with_nulls_at_every_level(both, tmp_path):
    write_dataset(tmp_path, random_batch(NESTED, rows=40))
    columns, specs = both(tmp_path, batch_size=7)
    assert without_marks(columns) == expected_columns(tfshard.open(tmp_path).to_arrow(), spare)
    assert specs["grid"].shape == [None, 3, 2]
    assert specs["between"].shape.as_list() == [None, None, 2, None]
    assert specs["patches"].shape.as_list() == [None, None, 2, 2]


def test_feature_lists_come_back_step_by_step(both, tmp_path):
    features = [Feature(name, type, sequence=True) for name, type in STEPS.items()]
    schema = Schema((Feature("id", pa.int64(), key="single"), *features), "sequence")
    write_dataset(tmp_path, random_batch({"id": pa.int64()} | STEPS, rows=40), schema)
    columns, specs = both(tmp_path, batch_size=7)
    assert without_marks(columns) == expected_columns(tfshard.open(tmp_path).to_arrow(), spare)
    assert specs["fixed"].shape.as_list() == [None, None, 2]


def ramp(dtype, *shape):
    values = np.arange(1, 1 + math.prod(shape)).reshape(shape)
    if dtype == "string":
        return values.astype("S").astype(object)
    return (values % 3).astype(getattr(ml_dtypes, dtype, dtype))


def test_tensors_of_every_dtype_keep_dtype_and_shape(load, tmp_path):
    tensors = {d: (d, (2, 3), [ramp(d, 2, 3), ramp(d, 2, 3)[::-1]]) for d in ELEMENT_TYPES}
    for dtype in ("uint64", "bfloat16", "complex64", "string", "bool"):
        tensors[f"{dtype}s"] = (dtype, (None,), [ramp(dtype, 1), ramp(dtype, 2)])
    write_dataset(tmp_path, *tensor_batch(tensors))
    (batch,) = load(tmp_path, pad=0, drop_remainder=True, batch_size=2)
    for name, (dtype, shape, arrays) in tensors.items():
        assert batch[name].dtype.name == dtype
        found = plain(batch[name].numpy())
        if None in shape:
            assert not found[0].pop()
        assert found == plain(arrays), name


def test_tensors_of_varying_shape_are_ragged(both, tmp_path):
    tensors = {
        "rows": ("float32", (None, 2), [ramp("float32", n, 2) for n in (2, 0, 3)]),
        "columns": ("int32", (2, None), [ramp("int32", 2, n) for n in (1, 3, 0)]),
        "same": ("int32", (None, 2), [ramp("int32", 3, 2)] * 3),
        "any": ("int64", None, [ramp("int64"), ramp("int64", 2, 2), ramp("int64", 0)]),
        "absent": ("float64", (2,), [None, np.array([0.1, 0.2]), None]),
    }
    write_dataset(tmp_path, *tensor_batch(tensors))
    columns, specs = both(tmp_path, batch_size=2)
    for name in ("rows", "columns", "same"):
        assert columns[name] == plain(tensors[name][2])
    shapes = {name: specs[name].shape.as_list()[1:] for name in ("rows", "columns", "same")}
    assert shapes == {"rows": [None, 2], "columns": [2, None], "same": [3, 2]}
    assert columns["any"] == [[1], [1, 2, 0, 1], []]
    assert columns["any_shape"] == [[], [2, 2], [0]]
    assert columns["absent"] == [["NaN", "NaN"], [0.1, 0.2], ["NaN", "NaN"]]
    assert columns["absent_missing"] == [True, False, True]


def test_reading_tensors_logs_no_warning(tf, tmp_path):
    rows = [
        {"varying": np.ones((n, 3), "float32"), "fixed": np.ones(2), "text": np.array(["a"] * n)}
        for n in (1, 2, 3)
    ]
    tfshard.write(rows, tmp_path)
    code = "import sys, tfshard.tensorflow as t; list(t.load(sys.argv[1], shuffle=True, pad=0))"
    done = subprocess.run(
        [sys.executable, "-P", "-c", code, tmp_path],
        env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "1"},  # warnings and errors
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    # What TensorFlow says as it starts depends on the machine, such as that there is no GPU.
    lines = done.stderr.splitlines()
    assert [line for line in lines if line[:2] in ("W0", "E0") and "cuda" not in line] == []
    assert "Type inference failed" not in done.stderr


def test_padding_is_that_of_tfshard_open(both, tmp_path):
    batch, schema = tensor_batch(
        {
            "image": ("int32", (None, None), [ramp("int32", n, 4 - n) for n in (1, 3, 2)]),
            "wide": ("float32", (2, None), [ramp("float32", 2, n) for n in (1, 3, 2)]),
        }
    )
    lists = pa.record_batch(
        {
            "words": [["a"], [], ["b", "c"]],
            "deep": [[[1], [2, 3]], [], [[]]],
            "deep_length": list("abc"),
        }
    )
    schema = Schema((*schema, *(Feature(field.name, field.type) for field in lists.schema)))
    write_dataset(tmp_path, pa.record_batch([*batch.columns, *lists.columns], schema.names), schema)
    (expected,) = tfshard.open(tmp_path).batches(3, pad=-1)
    assert both(tmp_path, pad=-1)[0] == {name: plain(rows) for name, rows in expected.items()}


def test_defaults_replace_nulls_and_their_marks(load, tmp_path):
    batch = {
        "n": [1, None],
        "flags": [[True], [None, False]],
        "who": [{"name": None}, {"name": "x"}],
    }
    write_dataset(tmp_path, pa.record_batch(batch))
    found = rows_by_column(load(tmp_path, defaults={"n": -1, "flags": True, "who/name": "?"}))
    assert found == {"n": [1, -1], "flags": [[True], [True, False]], "who/name": [b"?", b"x"]}


@pytest.mark.parametrize("items", [[None, False], ["a", None]])
def test_a_null_that_nothing_could_mark_is_an_error(load, tmp_path, items):
    write_dataset(tmp_path, pa.record_batch({"items": [items]}))
    with pytest.raises(tfshard.DataError, match=r"items.*1 null inside a list"):
        load(tmp_path)


def test_a_label_is_taken_out_of_the_features(load, tmp_path):
    write_dataset(tmp_path, pa.record_batch({"x": [1, 2], "y": [3, 4], "z": [5, 6]}))
    ((features, label),) = load(tmp_path, columns=["x"], label="y").as_numpy_iterator()
    assert (list(features), label.tolist()) == (["x"], [3, 4])
    ((features, labels),) = load(tmp_path, label=["y", "z"])
    assert (list(features), list(labels)) == (["x"], ["y", "z"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "n"}, 'column "n" may be null'),
        ({"label": "nn"}, 'label: there is no column "nn". Did you mean "n"'),
        ({"defaults": {"m": 0}}, 'defaults: there is no column "m"'),
        ({"defaults": 0.5}, 'column "n" holds int64, which "0.5" is not'),
        ({"pad": -1}, 'column "bytes" holds uint8, which "-1" is not'),
        ({"pad": {"bytes": "x"}}, 'column "bytes" holds uint8, which "x" is not'),
        ({"batch_size": 0}, "batch_size: expected a whole number of 1 or more"),
        ({"split": "test"}, 'has no split "test"'),
    ],
)
def test_wrong_options_are_refused_before_any_read(load, tmp_path, options, message):
    lists = pa.array([[1], []], pa.list_(pa.uint8()))
    write_dataset(tmp_path, pa.record_batch({"n": [1, None], "bytes": lists}))
    with pytest.raises(tfshard.UsageError, match=message):
        load(tmp_path, **options)


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_records_come_in_order_from_tensorflows_own_ops(load, tf, tmp_path, compression):
    write_dataset(tmp_path, numbered(50), shards=12, compression=compression)
    (tmp_path / "train-stray.tfrecord").write_bytes(b"")
    dataset = load(tmp_path, batch_size=8)
    assert len(dataset) == 7
    assert rows_by_column(dataset)["id"] == list(range(50))
    assert b"PyFunc" not in dataset._as_serialized_graph().numpy()


def test_each_epoch_has_its_own_order_and_the_seed_fixes_them(load, tmp_path):
    write_dataset(tmp_path, numbered(200), shards=5)

    def epochs(seed):
        dataset = load(tmp_path, columns=["id"], shuffle=True, seed=seed)
        return [rows_by_column(dataset)["id"] for _ in range(2)]

    first, second = epochs(0)
    assert sorted(first) == sorted(second) == list(range(200))
    assert len({row // 40 for row in first[:32]}) == 5
    assert first != second
    assert epochs(0) == [first, second] != epochs(1)


def test_a_shard_cut_between_records_is_an_error(load, tf, tmp_path):
    (tmp_path / write_dataset(tmp_path, numbered(9)).shards[1].path).write_bytes(b"")
    with pytest.raises(tf.errors.FailedPreconditionError, match="9 elements"):
        list(load(tmp_path))


def test_raw_records_and_an_empty_split_load(both, load, tmp_path):
    raw = pa.record_batch({"record": [b"\0a", b""]}, RAW.to_arrow())
    write_dataset(tmp_path, {"train": raw, "test": raw.slice(0, 0)}, RAW)
    assert both(tmp_path, split="train")[0] == {"record": [b"\0a", b""]}
    assert list(load(tmp_path, "test", shuffle=True)) == []


def test_unindexed_files_of_other_programs_load(both, tf, tmp_path):
    typed = tf.make_tensor_proto(7, "int32", [2]).SerializeToString()  # int_val, not the raw bytes
    usual = tf.io.serialize_tensor([1, 2]).numpy()
    one = tf.io.serialize_tensor([3]).numpy()
    first = foreign.example(n=1, pair=typed, some=typed, x=float)
    foreign.write(tmp_path / "part-2.tfrecord", [first])
    foreign.write(
        tmp_path / "part-10.tfrecord", [foreign.example(n=2, pair=usual, some=one, x=0.5)]
    )
    expected = {"n": [1, 2], "pair": [[7, 7], [1, 2]], "some": [[7, 7], [3]]}
    columns = both(tmp_path)[0]
    assert {name: columns[name] for name in expected} == expected
    assert columns["x"] == [plain(row["x"]) for row in tfshard.open(tmp_path)]


@pytest.mark.parametrize("adopted", [False, True])
def test_a_file_of_several_gzip_members_is_read_in_full(load, tmp_path, adopted):
    members = [gzip.compress(foreign.framed([foreign.example(n=n)] * 2)) for n in range(3)]
    (tmp_path / "data.tfrecord.gz").write_bytes(b"".join(members))
    if adopted:
        foreign.adopt(tmp_path, tmp_path)
    assert rows_by_column(load(tmp_path)) == {"n": [0, 0, 1, 1, 2, 2]}


def test_a_store_that_tensorflow_lacks_is_read_through_ours(load, tmp_path):
    url = f"memory://{tmp_path.name}"
    write_dataset(url, numbered(20), compression="gzip")
    assert rows_by_column(load(url, batch_size=6))["id"] == list(range(20))


def test_steps_that_are_tensors_load(both, tmp_path):
    feature = Feature("x", pa.list_(pa.list_(pa.int16())), Tensor("int16", (None,)), sequence=True)
    rows = [[[1, 2], []], [], [[3]]]
    batch = pa.record_batch({"x": pa.array(rows, feature.type)})
    write_dataset(tmp_path, batch, Schema((feature,), "sequence"))
    assert both(tmp_path, batch_size=1)[0] == {"x": rows}
