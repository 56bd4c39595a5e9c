"""tfshard.tensorflow.load of a list of paths."""

import gzip

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support import foreign, view_kinds
from support.datasets import numbered, write_dataset
from support.frameworks import rows_by_column, tensor_batch
from support.media import image_file, media_dataset, noise
from support.stores import bucket
from support.view_kinds import A, B, C
from tfshard.storage import Store


@pytest.fixture(scope="module")
def load(tf):
    from tfshard.tensorflow import load

    return load


@pytest.fixture
def written(tmp_path):
    """Writes a dataset for each dict of columns, and returns their paths."""

    def write(*parts):
        for at, columns in enumerate(parts):
            write_dataset(tmp_path / str(at), pa.record_batch(columns))
        return [tmp_path / str(at) for at in range(len(parts))]

    return write


@pytest.mark.parametrize(
    ("names", "ids"), [("a", A), ("ba", B + A), ("acb", A + C + B)], ids=["one", "gzip", "any"]
)
def test_a_list_gives_the_records_of_its_join(load, tmp_path, names, ids):
    paths = [view_kinds.write_parts(tmp_path) / names[0], *(tmp_path / n for n in names[1:])]
    batches = load(iter(paths), batch_size=16)
    assert len(batches) == -(-len(ids) // 16)
    texts = tfshard.open(paths).to_arrow()["text"].to_pylist()
    assert rows_by_column(batches) == {"id": ids, "text": [text.encode() for text in texts]}


def test_a_shuffle_mixes_the_parts_of_one_split(load, tmp_path):
    for name, first in (("a", 0), ("b", 50)):
        write_dataset(tmp_path / name, {"train": numbered(50, first), "test": numbered(5, 900)})
    paths = [tmp_path / "a", tmp_path / "b"]
    ids = rows_by_column(load(paths, "train", ["id"], shuffle=True))["id"]
    assert sorted(ids) == list(range(100)) and min(ids[:20]) < 50 <= max(ids[:20])
    with pytest.raises(tfshard.UsageError, match="a has 2 splits"):
        load(paths)


def test_a_path_that_is_listed_twice_comes_twice(load, written):
    a, b = written({"x": [1]}, {"x": [2]})
    with pytest.warns(UserWarning, match="is listed 2 times"):
        assert rows_by_column(load([a, b, a])) == {"x": [1, 2, 1]}


def test_a_glob_in_a_list_gives_only_its_shards(load, tmp_path):
    view_kinds.write_parts(tmp_path)
    paths = [tmp_path / "a" / "*00001-of-*", tmp_path / "b"]
    assert rows_by_column(load(paths))["id"] == A[13:26] + B


def test_types_and_shapes_hold_for_all_parts(load, tf, written):
    paths = written(
        {"n": pa.array([1], pa.int8()), "same": [[1, 2]], "other": [[1, 2]], "own": [[0.5]]},
        {"n": pa.array([1000], pa.int32()), "same": [[3, 4]], "other": [[3]]},
    )
    batches = load(paths)
    assert batches.element_spec["n"] == tf.TensorSpec([None], tf.int32)
    assert batches.element_spec["same"] == tf.TensorSpec([None, 2], tf.int64)
    assert rows_by_column(batches) == {
        "n": [1, 1000],
        "same": [[1, 2], [3, 4]],
        "other": [[1, 2], [3]],
        "own": [[0.5], []],
    }


@pytest.mark.parametrize("indexed", [True, False])
def test_a_column_that_a_part_lacks_is_missing_there(load, tmp_path, written, indexed):
    paths = written({"id": [1], "age": [30]}, {"id": [2]})
    if not indexed:
        paths[1] = tmp_path / "x.tfrecord"
        foreign.write(paths[1], [foreign.example(id=[2])], gzip.compress)
    found = rows_by_column(load(paths))
    assert found == {"id": [1, 2], "age": [30, -(2**63)], "age_missing": [False, True]}
    assert rows_by_column(load(paths, columns=["age"], defaults=0)) == {"age": [30, 0]}
    with pytest.raises(tfshard.UsageError, match='label: column "age" may be null'):
        load(paths, label="age")


@pytest.mark.parametrize("indexed", [True, False])
def test_parts_must_agree_on_the_columns_and_labels_alone(load, tmp_path, written, indexed):
    paths = written({"x": [1], "y": [0], "odd": [1]}, {"x": [2], "y": [1], "odd": ["one"]})
    if not indexed:
        paths[1] = tmp_path / "x.tfrecord"
        foreign.write(paths[1], [foreign.example(x=[2], y=[1], odd=[b"one"])])
    with pytest.raises(tfshard.DataError) as expected:
        tfshard.open(paths).to_arrow()
    for options in ({}, {"columns": ["odd"]}, {"columns": ["x"], "label": "odd"}):
        with pytest.raises(tfshard.DataError) as found:
            load(paths, **options)
        assert str(found.value) == str(expected.value)
    ((features, label),) = load(paths, columns=["x"], label="y").as_numpy_iterator()
    assert (list(features), features["x"].tolist(), label.tolist()) == (["x"], [1, 2], [0, 1])


def test_a_label_may_be_a_field_outside_the_columns(load, written):
    paths = written({"x": [1], "s": [{"y": 3}]}, {"x": [2], "s": [{"y": 4}]})
    ((features, label),) = load(paths, None, ["x"], label="s/y", defaults=0).as_numpy_iterator()
    assert (features["x"].tolist(), label.tolist()) == ([1, 2], [3, 4])


@pytest.mark.parametrize("indexed", [True, False])
def test_a_null_inside_a_list_of_any_part_is_found_at_once(load, tmp_path, written, indexed):
    paths = written({"tags": [["a"]]}, {"tags": [["b", None]]})
    if not indexed:
        paths[0] = tmp_path / "x.tfrecord"
        foreign.write(paths[0], [foreign.example(tags=[b"a"]), foreign.example(tags=[b"a"] * 2)])
    with pytest.raises(tfshard.DataError, match='column "tags" has 1 null inside a list'):
        load(paths)


def test_images_of_all_parts_are_decoded(load, tmp_path):
    images = [noise(4, 5, 3), 255 - noise(4, 5, 3)]
    write_dataset(tmp_path / "none", numbered(1).slice(0, 0))
    for name, image in zip("ab", images, strict=True):
        media_dataset(tmp_path / name, {"image": [image_file(image)]}, image="image")
    (batch,) = load([tmp_path / name for name in ("none", "a", "b")], decode=True)
    np.testing.assert_array_equal(batch["image"], images)


def test_a_dataset_is_refused_with_advice_that_works(load, tmp_path):
    frames = [np.full((n, 2), n, "float32") for n in (1, 2, 3)]
    write_dataset(tmp_path / "a", *tensor_batch({"frames": ("float32", (None, 2), frames)}))
    view = tfshard.open(tmp_path / "a").select([2, 0])
    for given in (view, [tmp_path / "a", view]):
        with pytest.raises(tfshard.UsageError, match=r"tfshard.write\(dataset.arrow_batches\(\), "):
            load(given)
    tfshard.write(view.arrow_batches(), tmp_path / "saved")
    assert tfshard.open(tmp_path / "saved").schema == view.schema
    saved = rows_by_column(load(tmp_path / "saved"))
    assert saved == {"frames": [frames[2].tolist(), frames[0].tolist()]}


@pytest.mark.full
def test_a_list_may_name_a_bucket_and_a_disk(load, written):
    (local,) = written({"id": [4]})
    with bucket("gs") as remote:
        store, paths = Store(remote.options), [f"{remote.url}/a", f"{remote.url}/b", local]
        write_dataset(paths[0], pa.record_batch({"id": [1, 2]}), compression="gzip", store=store)
        store.write_bytes(f"{paths[1]}/x.tfrecord", foreign.framed([foreign.example(id=[3])]))
        assert rows_by_column(load(paths, storage_options=remote.options)) == {"id": [1, 2, 3, 4]}
