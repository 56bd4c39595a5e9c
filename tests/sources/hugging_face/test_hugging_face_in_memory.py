"""`tfshard.write` of the real library's Dataset and IterableDataset."""

import msgspec
import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support import steps
from support.hugging_face import NAMES, our_rows, picture, rich_dataset, stored_rows
from support.jobs import manifest_of
from tfshard.format.manifest import encode_manifest
from tfshard.sources.memory.objects import to_batches

pytestmark = pytest.mark.full


@pytest.fixture
def hf():
    import datasets

    return datasets


@pytest.fixture
def written(tmp_path):
    def write(data, **options):
        steps.write(data, tmp_path / "out", overwrite=True, **options)
        return our_rows(tmp_path / "out"), manifest_of(tmp_path / "out").schema

    return write


@pytest.mark.parametrize(
    "view",
    [
        lambda ds: ds.shuffle(seed=1).filter(lambda n: n % 4, input_columns="id"),
        lambda ds: ds.select([7, 7, 0]).rename_column("id", "n").remove_columns("audio"),
        lambda ds: ds.select(range(3, 9)),
        lambda ds: ds.filter(lambda n: False, input_columns="id"),
        lambda ds: ds.with_format("numpy", columns=["image", "label", "grid"]),
    ],
)
def test_a_view_gives_its_own_rows_and_columns(written, view):
    dataset = view(rich_dataset())
    rows, schema = written(dataset)
    shown = [name for name in dataset.column_names if name in dataset.format["columns"]]
    assert (rows, schema.names) == (stored_rows(dataset.select_columns(shown)), shown)
    assert (schema["label"].labels, schema["image"].media) == (NAMES, "image")


def test_a_format_may_show_all_columns_or_make_lists_of_lists_tensors(written, hf):
    dataset = hf.Dataset.from_dict({"id": [1], "grid": [[[1, 2], [3, 4]]]})
    rows, schema = written(dataset.with_format("numpy", columns="id", output_all_columns=True))
    assert (rows, schema["grid"].tensor) == (dataset.to_list(), None)
    rows, schema = written(dataset.with_format("numpy"))
    assert (rows, schema["grid"].tensor.shape) == (dataset.to_list(), (2, 2))


def test_rows_are_selected_in_bounded_pieces(hf):
    order = np.random.default_rng(0).integers(0, 900, 300)
    pieces = list(to_batches(hf.Dataset.from_dict({"n": range(900)}).select(order), 200))
    assert pa.Table.from_batches(pieces)["n"].to_pylist() == order.tolist()
    assert max(piece.nbytes for piece in pieces) <= 200


@pytest.mark.parametrize(
    ("format", "more"),
    [(None, "id"), (None, "label"), (None, "time"), ("numpy", "id"), ("arrow", "label")],
)
def test_columns_have_the_types_of_the_rows(written, hf, format, more):
    narrow, small = hf.Value("int32"), hf.Value("float32")
    kinds = {"id": narrow, "label": hf.ClassLabel(names=NAMES), "time": hf.Value("timestamp[s]")}
    features = hf.Features(
        ids=hf.List(narrow), pair=hf.List(small, length=2), x=hf.Value("float64"), more=kinds[more]
    )
    values = {"ids": [[1], [2, 3]], "pair": [[0.1, 2]] * 2, "x": [0.1, 2], "more": [0, 1]}
    dataset = hf.Dataset.from_dict(values, features).with_format(format)
    rows, schema = written(dataset)
    expected, of_rows = written(iter(dataset))
    assert (rows, [f.type for f in schema]) == (expected, [f.type for f in of_rows])


def test_an_output_that_was_begun_without_a_log_goes_on_with_rows(tmp_path):
    dataset = rich_dataset().select_columns(["id", "label", "image"])
    steps.write(iter(first := dataset.select(range(3))), tmp_path)
    old = msgspec.structs.replace(manifest_of(tmp_path), commits=(), origins=())  # as 0.1.0's
    (tmp_path / "_manifest.json").write_bytes(encode_manifest(old))
    steps.write(first, tmp_path)
    for data in (first, dataset.select([3]), first, dataset.select([4])):
        steps.write(data, tmp_path, append=True)
    found = [(row["id"], row["image"].shape[-1]) for row in tfshard.open(tmp_path)]
    assert found == [(n, 3) for n in range(5)]
    steps.write(first, tmp_path, overwrite=True)
    steps.write(dataset.select([3]), tmp_path, append=True)
    assert our_rows(tmp_path) == stored_rows(dataset.select(range(4)))


def test_a_stream_gives_what_its_dataset_does(written):
    dataset = rich_dataset()
    rows, schema = written(dataset)
    assert written(dataset.to_iterable_dataset(num_shards=2)) == (rows, schema)
    assert written(dataset.to_iterable_dataset().skip(2).take(3)) == (rows[2:5], schema)
    plain = dataset.remove_columns("audio").to_iterable_dataset().decode(False)
    filtered, _ = written(plain.filter(lambda row: row["id"] % 2))
    assert filtered == stored_rows(dataset.remove_columns("audio"))[1::2]
    assert written(dataset.to_iterable_dataset().take(0))[0] == []


def test_a_generator_with_features_may_have_nulls_and_pillow_images(written, hf):
    from PIL import Image

    def generate():
        yield {"image": None, "label": None, "grid": np.ones((1, 2))}
        yield {"image": {"bytes": picture(1), "path": None}, "label": 1, "grid": np.ones((2, 2))}
        yield {"image": Image.new("L", (2, 2), 7), "label": "lichen", "grid": None}

    features = hf.Features(
        image=hf.Image(), label=hf.ClassLabel(names=NAMES), grid=hf.Array2D((None, 2), "float32")
    )
    rows, schema = written(hf.IterableDataset.from_generator(generate, features))
    assert [row["label"] for row in rows] == [None, 1, 2]
    assert [row["grid"] for row in rows] == [[[1, 1]], [[1, 1]] * 2, None]
    assert (rows[0]["image"], rows[1]["image"]["bytes"]) == (None, picture(1))
    assert rows[2]["image"]["bytes"].startswith(b"\x89PNG")
    assert (schema["label"].labels, schema["image"].media) == (NAMES, "image")


def test_a_transform_or_a_stream_without_features_gives_the_rows_that_it_yields(written):
    dataset = rich_dataset().select_columns("id")
    doubled = [{"id": 2 * n} for n in range(12)]
    assert written(dataset.with_transform(lambda b: {"id": np.array(b["id"]) * 2}))[0] == doubled
    assert written(dataset.to_iterable_dataset().map(lambda r: {"id": r["id"] * 2}))[0] == doubled


@pytest.fixture
def of_paths(tmp_path, hf):
    paths = [str(tmp_path / f"{n}.png") for n in range(30)]
    for n in range(30):
        (tmp_path / f"{n}.png").write_bytes(picture(n))
    features = hf.Features(image=hf.Image(), inside={"views": hf.List(hf.Image())})
    inside = [{"views": paths[: n % 3]} for n in range(31)]
    return hf.Dataset.from_dict({"image": [*paths, None], "inside": inside}, features)


def test_paths_are_stored_as_save_to_disk_stores_them(written, of_paths, tmp_path, hf):
    of_paths.save_to_disk(tmp_path / "saved")
    rows, _ = written(of_paths)
    assert rows == stored_rows(hf.load_from_disk(tmp_path / "saved"))
    assert rows[3]["image"] == {"bytes": picture(3), "path": "3.png"}
    assert max(map(len, to_batches(of_paths, batch_bytes=1000))) <= 8


def test_a_missing_file_is_named_with_its_row(written, of_paths, tmp_path):
    (tmp_path / "17.png").unlink()
    with pytest.raises(tfshard.DataError, match=r'row 18, column "image": .*17.png'):
        written(of_paths)
