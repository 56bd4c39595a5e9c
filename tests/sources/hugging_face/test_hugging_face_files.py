"""Files that the real `datasets` writes, against what it reads back."""

import io

import numpy as np
import pyarrow.parquet as pq
import pytest

import tfshard
from support import steps
from support.hugging_face import NAMES, our_rows, picture, rich_dataset, samples, stored_rows
from support.jobs import cli, manifest_of, parquet, shard_bytes, text_file
from tfshard.schemas import Tensor
from tfshard.storage import Store

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has the rich dataset as a.parquet, and its conversion as out."""
    folder = tmp_path_factory.mktemp("hf")
    rich_dataset().to_parquet(folder / "a.parquet", batch_size=5)
    steps.convert(folder / "a.parquet", folder / "out")
    return folder


def outcome(out):
    manifest = manifest_of(out)
    return manifest.schema, manifest.warnings, shard_bytes(out, manifest)


def test_values_names_and_shapes_are_those_that_datasets_reads(folder):
    import datasets
    import soundfile
    from PIL import Image

    theirs = datasets.Dataset.from_parquet(str(folder / "a.parquet"), cache_dir=folder / "cache")
    assert our_rows(folder / "out") == stored_rows(theirs)
    schema, warnings, _ = outcome(folder / "out")
    assert warnings == ()
    assert list(schema["label"].labels) == theirs.features["label"].names
    assert {f.name: f.labels for f in schema if f.labels} == dict.fromkeys(
        ["label", "tags", "many_tags", "pair"], NAMES
    )
    assert schema["objects"].field_labels == {"kind": NAMES, "part/of": NAMES}
    assert schema["spans"].field_labels == {"kind": NAMES}
    media = {f.name: f.media for f in schema if f.media}
    assert media == {"image": "image", "views": "image", "audio": "audio"}
    arrays = {name: theirs.features[name] for name in ("grid", "frames", "mask", "deep")}
    assert {f.name: f.tensor for f in schema if f.tensor} == {
        name: Tensor(array.dtype, array.shape) for name, array in arrays.items()
    }
    row = tfshard.open(folder / "out")[0]
    assert (row["label"], row["frames"].shape) == (-1, (0, 2, 2))
    pixels = np.asarray(Image.open(io.BytesIO(row["image"]["bytes"])))
    assert np.array_equal(pixels, theirs.select_columns("image")[0]["image"])
    sound, rate = soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="int16")
    assert (sound.tolist(), rate) == (samples(0).tolist(), 8000)  # not the declared 16,000


def test_a_process_that_has_not_imported_datasets_gives_the_same(folder, tmp_path):
    done = cli("convert", folder / "a.parquet", "-o", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert outcome(tmp_path / "out") == outcome(folder / "out")


def test_a_remote_file_an_arrow_file_and_memory_give_the_same(folder, tmp_path):
    url = f"memory://{tmp_path.name}/a.parquet"  # which pyarrow reads without the core
    Store().write_bytes(url, (folder / "a.parquet").read_bytes())
    steps.convert(url, tmp_path / "remote")
    rich_dataset().save_to_disk(tmp_path / "saved", num_shards=2)
    steps.convert(tmp_path / "saved" / "*.arrow", tmp_path / "arrow")
    steps.write(rich_dataset().with_format("arrow"), tmp_path / "dataset")  # in its stored types
    steps.write(pq.read_table(folder / "a.parquet"), tmp_path / "table")
    for name in ("remote", "arrow", "dataset", "table"):
        assert outcome(tmp_path / name) == outcome(folder / "out"), name


def test_an_image_that_is_only_a_path_is_announced_and_the_advice_works(tmp_path):
    import datasets

    (tmp_path / "a.png").write_bytes(picture(1))
    paths = {"image": [None, str(tmp_path / "a.png")], "whole": [picture(2), None]}
    features = datasets.Features(image=datasets.Image(), whole=datasets.Image())
    path = parquet(tmp_path / "a.parquet", datasets.Dataset.from_dict(paths, features).data.table)
    steps.convert(path, tmp_path / "out")
    (warning,) = manifest_of(tmp_path / "out").warnings
    assert warning.startswith('some rows of "image" have a path and no bytes')
    assert our_rows(tmp_path / "out")[1]["image"] == {"bytes": None, "path": paths["image"][1]}

    steps.write(datasets.Dataset.from_parquet(str(path), cache_dir=tmp_path), tmp_path / "whole")
    assert manifest_of(tmp_path / "whole").warnings == ()
    assert our_rows(tmp_path / "whole")[1]["image"]["bytes"] == picture(1)

    schema = text_file(tmp_path / "s.yaml", "features: [{name: image, media: false}]")
    steps.convert(path, tmp_path / "paths", schema=schema)
    assert manifest_of(tmp_path / "paths").warnings == ()


def test_decoded_images_are_those_of_datasets(folder):
    theirs = rich_dataset().select_columns(["image", "views"])
    for n, ours in enumerate(tfshard.open(folder / "out", decode=True)):
        pairs = zip(*([row["image"], *row["views"]] for row in (ours, theirs[n])), strict=True)
        assert all(np.array_equal(*pair) for pair in pairs)
    assert n == len(theirs) - 1


def test_splits_in_a_folder_or_in_memory_are_those_that_load_from_disk_gives(tmp_path):
    import datasets

    whole = rich_dataset().shuffle(seed=0)
    parts = datasets.DatasetDict(train=whole.select(range(9)), hard=whole.select(range(9, 12)))
    parts.save_to_disk(tmp_path / "saved", num_shards={"train": 3, "hard": 1})
    theirs = datasets.load_from_disk(tmp_path / "saved")
    theirs["train"].select_columns("id").map(lambda row: row)  # leaves a cache among the files
    steps.convert(tmp_path / "saved", tmp_path / "folder", split_from_path=True)
    tfshard.write(theirs, tmp_path / "memory", workers=1)
    for out in (tmp_path / "folder", tmp_path / "memory"):
        manifest = manifest_of(out)
        assert (manifest.schema["label"].labels, manifest.warnings) == (NAMES, ())
        ours = {split: our_rows(out, split) for split in manifest.splits}
        assert ours == {split: stored_rows(rows) for split, rows in theirs.items()}
