"""Columns of others' extension types, with and without their library."""

import enum
import json
import pickle
import sys
import uuid
from contextlib import contextmanager

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest

import tfshard
from support.jobs import columns, parquet, shard_bytes, text_file
from support.local_ray import local_ray
from tfshard.schemas import Tensor
from tfshard.schemas.extensions import tensor_feature

RAY = "ray.data.arrow_tensor_v2"
RAY_VARIABLE = "ray.data.arrow_variable_shaped_tensor"
ARRAY_2D = "datasets.features.features.Array2DExtensionType"
ARRAY_3D = "datasets.features.features.Array3DExtensionType"
GRID = [[0, 1, 2], [3, 4, 5]]
FLAT = pa.array([range(6), None], pa.large_list(pa.uint8()))
NESTED = pa.array([GRID, None], pa.list_(pa.list_(pa.int32())))


def field_of(name, parameters, type, column="x"):
    """As a process sees a type that it has not registered."""
    serialized = parameters if isinstance(parameters, bytes) else json.dumps(parameters)
    metadata = {"ARROW:extension:name": name, "ARROW:extension:metadata": serialized}
    return pa.field(column, type, metadata=metadata)


def table_of(name, parameters, values):
    return pa.table([values], pa.schema([field_of(name, parameters, values.type)]))


@contextmanager
def registered(name):
    """Stands for a library that is imported."""
    if name.startswith("datasets.") and "datasets" in sys.modules:  # by another test
        yield
        return

    class Registered(pa.ExtensionType):
        def __init__(self, storage, serialized):
            self.serialized = serialized
            super().__init__(storage, name)

        def __arrow_ext_serialize__(self):
            return self.serialized

        @classmethod
        def __arrow_ext_deserialize__(cls, storage, serialized):
            return cls(storage, serialized)

    pa.register_extension_type(Registered(pa.null(), b""))
    try:
        yield
    finally:
        pa.unregister_extension_type(name)


@pytest.fixture
def converted(tmp_path):
    """Checks that every way in gives the same dataset. Returns its manifest and first value."""

    def convert(name, table):
        pq_file, arrow_file = parquet(tmp_path / "a.parquet", table), tmp_path / "a.arrow"
        pyarrow.feather.write_feather(table, arrow_file)
        results = []

        def add(write, source):
            out = tmp_path / str(len(results))
            manifest = write(source, out)
            results.append((manifest.schema, manifest.warnings, shard_bytes(out, manifest)))
            return manifest

        manifest = add(tfshard.convert, arrow_file)
        with registered(name):
            add(tfshard.convert, pq_file)
            add(tfshard.write, pyarrow.feather.read_table(arrow_file))
        assert all(result == results[0] for result in results)
        return manifest, tfshard.open(tmp_path / "0")[0]["x"]

    return convert


@pytest.mark.parametrize(
    ("name", "parameters", "values", "tensor", "first"),
    [
        (RAY, [2, 3], FLAT, Tensor("uint8", (2, 3)), GRID),
        ("ray.data.arrow_tensor", [1, 1], pa.array([[True]]), Tensor("bool", (1, 1)), [[True]]),
        (
            RAY_VARIABLE,
            2,
            pa.array([{"data": [0.1, 2], "shape": [2, 1]}, {"data": [], "shape": [0, 3]}]),
            Tensor("float64", (None, None)),
            [[0.1], [2]],
        ),
        (ARRAY_2D, [[2, 3], "int32"], NESTED, Tensor("int32", (2, 3)), GRID),
        (
            ARRAY_3D,
            [[None, 2, 3], "int64"],
            pa.array([[GRID], []]),
            Tensor("int64", (None, 2, 3)),
            [GRID],
        ),
    ],
)
def test_tensors_have_their_declared_shape(converted, name, parameters, values, tensor, first):
    manifest, value = converted(name, table_of(name, parameters, values))
    assert (manifest.schema["x"].tensor, manifest.warnings) == (tensor, ())
    assert (value.dtype, value.tolist()) == (tensor.dtype, first)


def test_any_other_type_gives_its_storage_and_a_warning_at_any_depth(converted):
    lists = pa.array([[1, 2]], pa.list_(field_of("shop.money", "EUR", pa.int64(), "item")))
    manifest, value = converted("shop.money", pa.table({"x": lists}))
    assert list(value) == [1, 2]
    (warning,) = manifest.warnings
    assert 'the type "shop.money" is not kept in "x"' in warning


def test_pickled_parameters_are_not_loaded(converted, tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "loaded").touch, ()

    manifest, value = converted(RAY, table_of(RAY, pickle.dumps(Touch()), FLAT))
    assert not (tmp_path / "loaded").exists()
    assert list(value) == list(range(6))
    assert "without their shape" in manifest.warnings[0]
    schema = text_file(tmp_path / "s.yaml", "features: [{name: x, tensor: {shape: [2, 3]}}]")
    assert tfshard.convert(tmp_path / "a.parquet", tmp_path / "out", schema=schema).warnings == ()
    assert tfshard.open(tmp_path / "out")[0]["x"].tolist() == GRID


@pytest.mark.parametrize("parameters", [[-2, -3], [2**20, 2**20], ["2", 3], [True], {}, []])
def test_parameters_that_are_no_shape_declare_no_tensor(parameters):
    assert tensor_feature(field_of(RAY, parameters, FLAT.type), FLAT.type) is None


def test_a_row_of_another_size_than_declared_is_bad(tmp_path):
    with pytest.raises(tfshard.DataError, match=r"row 1.*tensor of shape \[2, 2\]"):
        tfshard.write(table_of(RAY, [2, 2], FLAT), tmp_path / "out")


def test_each_file_keeps_its_own_shape(tmp_path):
    varying = pa.array([{"data": [7], "shape": [1, 1]}], Tensor("uint8", None).arrow_type())
    tables = [table_of(RAY, [2, 3], FLAT), table_of(RAY, [3, 2], FLAT)]
    tables += [table_of(RAY_VARIABLE, 2, varying), table_of(RAY, [6, 1], FLAT)]
    files = [parquet(tmp_path / f"{n}.parquet", table[:1]) for n, table in enumerate(tables)]
    tfshard.convert(files, tmp_path / "out")
    shapes = [row["x"].shape for row in tfshard.open(tmp_path / "out")]
    assert shapes == [(2, 3), (3, 2), (1, 1), (6, 1)]


@pytest.mark.parametrize(
    ("name", "parameters", "values"),
    [(RAY, [[2, 3], [3, 2]], FLAT), (ARRAY_2D, [[[2, 3], "int32"]] * 2, NESTED)],
)
def test_a_dataset_that_holds_the_lists_gets_more_of_them(tmp_path, name, parameters, values):
    out = tmp_path / "out"
    tfshard.write({"x": values}, out)  # what 0.1.0 wrote from such files
    tables = [table_of(name, each, values) for each in parameters]
    files = [parquet(tmp_path / f"{n}.parquet", table) for n, table in enumerate(tables)]
    tfshard.convert(files, out, append=True)
    with registered(name):
        manifest = tfshard.convert(parquet(tmp_path / "c.parquet", tables[0]), out, append=True)
    assert columns(out) == {"x": values.to_pylist() * 4}
    (warning,) = manifest.warnings
    assert "An append keeps the dataset's types" in warning


@pytest.mark.parametrize("entry", ["type: large_list<uint8>", "tensor: false"])
def test_a_schema_file_may_ask_for_the_lists(tmp_path, entry):
    schema = text_file(tmp_path / "s.yaml", f"features: [{{name: x, {entry}}}]")
    manifest = tfshard.write(table_of(RAY, [2, 3], FLAT), tmp_path / "out", schema=schema)
    assert manifest.schema["x"] == tfshard.Feature("x", FLAT.type)


def test_the_rows_of_a_matrix_are_steps(tmp_path):
    table = table_of(ARRAY_2D, [[2, 3], "int32"], NESTED)
    manifest = tfshard.write(table, tmp_path / "out", record="sequence")
    assert manifest.schema["x"] == tfshard.Feature("x", NESTED.type, sequence=True)


def test_a_uuid_is_announced_as_bytes(tmp_path):
    id = uuid.UUID(int=7)
    table = pa.table({"a": pa.array([id.bytes], pa.uuid()), "other": [1]})
    pyarrow.feather.write_feather(table, tmp_path / "a.arrow")
    files = [parquet(tmp_path / "a.parquet", table, store_schema=False), tmp_path / "a.arrow"]
    expected = 'UUIDs in "a" come back as 16 bytes, which uuid.UUID(bytes=...) takes.'
    for file in files:
        assert tfshard.convert(file, tmp_path / file.suffix[1:]).warnings == (expected,)
    assert tfshard.convert(files, tmp_path / "without", columns=["other"]).warnings == ()
    assert tfshard.write([{"a": [{"id": id}]}], tmp_path / "nested").warnings == (expected,)
    assert tfshard.write([{"a": None}, {"a": id}], tmp_path / "out").warnings == (expected,)
    assert uuid.UUID(bytes=tfshard.open(tmp_path / "out")[1]["a"]) == id


def test_a_parquet_interval_is_announced_as_bytes(tmp_path):
    duckdb.sql(f"copy (select interval 3 day as x) to '{tmp_path}/a.parquet'")
    (warning,) = tfshard.convert(tmp_path / "a.parquet", tmp_path / "out").warnings
    assert "months, days and milliseconds" in warning
    assert np.frombuffer(columns(tmp_path / "out")["x"][0], "<u4").tolist() == [0, 3, 0]


def test_an_enum_is_announced_unless_it_equals_its_value(tmp_path):
    row = {"a": enum.Enum("Color", "red").red, "b": enum.IntEnum("Size", "small").small}
    manifest = tfshard.write([row], tmp_path / "out")
    assert manifest.warnings == ('enum members in "a" come back as their values.',)
    assert columns(tmp_path / "out") == {"a": [1], "b": [1]}


def test_an_append_to_float16_announces_its_rounding(tmp_path):
    tfshard.write({"x": np.ones(1, np.float16)}, tmp_path / "out")
    manifest = tfshard.write({"x": np.float32([0.1])}, tmp_path / "out", append=True)
    assert "rounded to the dataset's float16" in manifest.warnings[0]


@pytest.mark.full
def test_the_types_of_the_real_ray(tmp_path):
    def write_and_convert():
        import pyarrow.parquet as pq
        from ray.data.extensions import ArrowTensorArray, ArrowTensorType, ArrowTensorTypeV2

        flat = pa.array([range(6)], pa.list_(pa.uint8()))
        arrays = {
            "v1": ArrowTensorType((2, 3), pa.uint8()).wrap_array(flat),
            "v2": ArrowTensorTypeV2((2, 3), pa.uint8()).wrap_array(FLAT[:1]),
            "default": ArrowTensorArray.from_numpy(np.uint8([GRID])),
            "varying": ArrowTensorArray.from_numpy([np.uint8(GRID), np.uint8([[7]])])[:1],
        }
        pq.write_table(pa.table(arrays), tmp_path / "ray.parquet")
        tfshard.convert(tmp_path / "ray.parquet", tmp_path / "imported", workers=1)
        tfshard.write(pa.table(arrays), tmp_path / "written", workers=1)
        try:
            tfshard.convert(tmp_path / "pickled.parquet", tmp_path / "refused", workers=1)
        except tfshard.DataError as error:
            return str(error)

    parquet(tmp_path / "pickled.parquet", table_of(RAY, pickle.dumps((2, 3)), FLAT))
    with local_ray() as run:
        refusal = run(write_and_convert)
    assert "Convert the file with the tfshard command" in refusal
    plain = tfshard.convert(tmp_path / "ray.parquet", tmp_path / "plain")
    for out in (tmp_path / name for name in ("plain", "imported", "written")):
        dataset = tfshard.open(out)
        assert dataset.schema == plain.schema
        values = {name: (value.dtype, value.tolist()) for name, value in dataset[0].items()}
        assert values == dict.fromkeys(["v1", "v2", "default", "varying"], (np.uint8, GRID))
