"""The `huggingface` metadata in old, stale and damaged forms, which need no `datasets`."""

import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfshard
from support import steps
from support.jobs import columns, manifest_of, parquet
from tfshard.schemas import Tensor
from tfshard.schemas.schema import declared_feature
from tfshard.sources.hugging_face.features import with_declared_features

NAMES = ("moss", "fern")
LABEL = {"_type": "ClassLabel", "names": NAMES}
IMAGE = {"_type": "Image"}
FILE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
INTS = pa.list_(pa.int64())


def metadata(**features):
    return {"huggingface": json.dumps({"info": {"features": features}})}


def read(type, declared):
    schema, warnings = with_declared_features(pa.schema({"x": type}, metadata(x=declared)))
    return declared_feature(schema.field("x")), warnings


def sequence(feature):
    return {"_type": "Sequence", "feature": feature, "length": -1}


@pytest.mark.parametrize(
    ("type", "declared", "marks"),
    [
        (INTS, sequence(LABEL), {"labels": NAMES}),
        (pa.list_(INTS), sequence([LABEL]), {"labels": NAMES}),
        (pa.struct({"a": INTS}), sequence({"a": LABEL}), {"field_labels": {"a": NAMES}}),
        (pa.list_(pa.struct({"a": pa.int64()})), [{"a": LABEL}], {"field_labels": {"a": NAMES}}),
        (pa.struct({"_type": pa.int64()}), {"_type": LABEL}, {"field_labels": {"_type": NAMES}}),
        (pa.struct({"a": pa.int64()}), {"a": LABEL, "b": IMAGE}, {"field_labels": {"a": NAMES}}),
        (pa.int64(), LABEL | {"names": [10, 5]}, {"labels": ("10", "5")}),
        (pa.list_(FILE), sequence(IMAGE), {"media": "image"}),
    ],
)
def test_old_and_odd_forms(type, declared, marks):
    assert read(type, declared) == (tfshard.schemas.Feature("x", type, **marks), ())


@pytest.mark.parametrize(
    ("type", "declared", "warning"),
    [
        (pa.string(), LABEL, '"x" does not have the type of the ClassLabel'),
        (pa.int8(), LABEL, '"x" does not have the type of the ClassLabel'),
        (pa.int64(), sequence(LABEL), '"x" does not have the type of the ClassLabel'),
        (pa.binary(), IMAGE, '"x" does not have the type of the Image'),
        (pa.struct({"a": FILE}), {"a": IMAGE}, '"x/a" keeps its bytes, but decode=True leaves'),
        (pa.int64(), LABEL | {"names": ["a", "a"]}, "no list of distinct names"),
        (pa.int64(), LABEL | {"names": "ab"}, "no list of distinct names"),
        (pa.int64(), LABEL | {"names": ["\ud800"]}, "metadata is damaged"),
    ],
)
def test_what_cannot_be_kept_is_announced(type, declared, warning):
    feature, (found,) = read(type, declared)
    assert feature is None
    assert warning in found


@pytest.mark.parametrize(
    "text", [b"", b"\xff", b"[]", b'{"info": {"features": 3}}', b'{"x":' * 100_000]
)
def test_damaged_metadata_marks_nothing(text):
    schema = pa.schema({"x": pa.int64()}, {"huggingface": text})
    marked, (warning,) = with_declared_features(schema)
    assert marked.equals(schema, check_metadata=True)
    assert "metadata is damaged" in warning


_WORDS = st.sampled_from(["ClassLabel", "Image", "Sequence", "List", "Array2D", None, 2, -1])
_KEYS = st.sampled_from(["_type", "_type", "feature", "names", "shape", "a"])


@settings(max_examples=40)
@given(st.recursive(_WORDS, lambda x: st.lists(x, max_size=2) | st.dictionaries(_KEYS, x)))
def test_any_json_leaves_a_column_its_type(declared):
    for type in (pa.int64(), pa.list_(INTS), FILE, pa.struct({"a": INTS}), pa.struct([])):
        feature, _ = read(type, declared)
        assert feature is None or feature.type == type


def test_names_do_not_pass_to_another_column(tmp_path):
    table = pa.table({"renamed": [1, -1], "kept": [0, 1]}, metadata=metadata(old=LABEL, kept=LABEL))
    steps.convert(parquet(tmp_path / "a.parquet", table), tmp_path / "out")
    manifest = manifest_of(tmp_path / "out")
    assert [feature.labels for feature in manifest.schema] == [None, NAMES]
    assert (manifest.warnings, columns(tmp_path / "out")) == ((), table.to_pydict())


def test_an_array_whose_type_is_an_old_pickle_has_the_shape_in_the_metadata(tmp_path):
    pickled = {"ARROW:extension:name": "arrow.py_extension_type", "ARROW:extension:metadata": "?"}
    declared = metadata(x={"_type": "Array2D", "shape": [None, 2], "dtype": "int64"})
    schema = pa.schema([pa.field("x", pa.list_(INTS), metadata=pickled)], declared)
    steps.convert(parquet(tmp_path / "a.parquet", pa.table([[[[1, 2]]]], schema)), tmp_path / "out")
    manifest = manifest_of(tmp_path / "out")
    assert (manifest.schema["x"].tensor, manifest.warnings) == (Tensor("int64", (None, 2)), ())
    assert tfshard.open(tmp_path / "out")[0]["x"].tolist() == [[1, 2]]


def test_a_transform_keeps_the_names_of_a_column_that_it_passes_on(tmp_path):
    path = parquet(tmp_path / "a.parquet", pa.table({"x": [1, 0]}, metadata=metadata(x=LABEL)))
    steps.convert(path, tmp_path / "out", transform=lambda batch: {"x": batch["x"]})
    assert manifest_of(tmp_path / "out").schema["x"].labels == NAMES


def test_a_dataset_that_was_made_without_the_metadata_takes_an_append(tmp_path):
    table = pa.table({"x": [1], "image": pa.array([{"bytes": b"a", "path": None}], FILE)})
    steps.convert(parquet(tmp_path / "a.parquet", table), tmp_path / "out")
    declared = table.replace_schema_metadata(metadata(x=LABEL, image=IMAGE))
    steps.convert(parquet(tmp_path / "b.parquet", declared), tmp_path / "out", append=True)
    assert columns(tmp_path / "out") == pa.concat_tables([table] * 2).to_pydict()
