"""Folders that TFDS has written give the values, splits and names that TFDS reads back."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support import steps
from support.tfds_folders import library, plain, prepare, read_back
from support.tfds_toy import IMAGES, all_rows, kinds, rows, shard
from tfshard.errors import DataError
from tfshard.tfrecord import scan

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_folder_opens_with_the_values_of_tfds_and_no_scan(folder, expected, monkeypatch):
    monkeypatch.setattr(scan.FileScan, "__iter__", None)
    assert all_rows(folder) == all_rows(folder.parent) == expected
    assert len(tfshard.open(folder, "train")) == 7
    batches = list(tfshard.open(folder, "train").batches(3))
    assert [plain(batch["pixels"]) for batch in batches] == [
        [row["pixels"] for row in expected["train"][at : at + 3]] for at in (0, 3, 6)
    ]


def test_dtypes_names_and_marks_are_the_declared_ones(folder):
    dataset = tfshard.open(folder, "train")
    info = library().builder_from_directory(folder).info.features
    batch, schema = dataset[1:3], dataset.schema
    for name in ("id", "big", "half", "wide", "matrix", "columns", "pixels", "flags", "mask"):
        assert batch[name][0].dtype == info[name].np_dtype, name
    assert schema["label"].labels == tuple(info["label"].names)
    assert schema["objects/kind"].labels == tuple(info["objects"]["kind"].names)
    assert schema["unnamed"].labels is None
    assert {f.name: f.media for f in schema if f.media} == dict.fromkeys(IMAGES, "image")
    assert (schema["text"].type, schema["blob"].type) == (pa.string(), pa.binary())


def test_look_ups_globs_and_single_shards(folder, expected):
    dataset = pickle.loads(pickle.dumps(tfshard.open(folder, "train")))
    assert [plain(dataset[at]) for at in (6, 0)] == [expected["train"][6], expected["train"][0]]
    assert [n for batch in dataset.batches(2, start=1) for n in batch["id"]] == [1, 2, 3, 4, 5, 6]
    assert sorted(next(dataset.batches(7, shuffle=True))["id"]) == list(range(7))
    assert rows(folder / "*hard_test*", None) == expected["hard_test"]
    assert rows(shard(folder)) + rows(shard(folder, 1)) == expected["train"]


def test_reading_imports_neither_tensorflow_nor_tfds(folder):
    code = "import sys, tfshard; list(tfshard.open(sys.argv[1], 'train')); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, folder], text=True).split()
    assert "tfshard.tfrecord.tfds" in modules
    assert [name for name in modules if name.startswith("tensorflow")] == []


def test_the_older_forms_of_features_json(folder, copy):
    def node(name, **content):
        return {"type": f"tensorflow_datasets.core.features.{name}", "content": content}

    def sequence(feature):
        return node("sequence_feature.Sequence", feature=feature, length=None)

    features = {
        "label": node("class_label_feature.ClassLabel", num_classes=3),
        "rows": node("feature.Tensor", shape=[None, 2], dtype="uint8"),
        "ragged": sequence(sequence(node("feature.Tensor", shape=[], dtype="int64"))),
        "says": node("translation_feature.Translation", languages=["de", "en"]),
        "mask": kinds()["mask"].to_json(),
        "objects": kinds()["objects"].to_json(),
    }
    (copy / "features.json").write_text(json.dumps(node("features_dict.FeaturesDict", **features)))
    expected = read_back(copy, "train")
    names = list(expected[0])
    assert rows(copy, columns=names) == expected
    assert tfshard.open(copy, "train", names).schema == tfshard.open(folder, "train", names).schema


def test_optional_values_are_null_and_lazy_audio_is_marked(tmp_path):
    f = library().features
    (clip := tmp_path / "clip.wav").write_bytes(b"RIFF\xff")
    features = {
        "score": f.Scalar(np.float32, optional=True),
        "note": f.Text(optional=True),
        "clip": f.Audio(file_format="wav", lazy_decode=True),
        "depth": f.Image(shape=(1, 1, 1), dtype=np.float32),
    }
    depth = np.ones((1, 1, 1), np.float32)
    given = [
        {"score": s, "note": n, "clip": clip, "depth": depth} for s, n in [(1, "a"), (None, None)]
    ]
    dataset = tfshard.open(prepare(tmp_path, f.FeaturesDict(features), {"train": given}))
    assert [(r["score"], r["note"], r["clip"]) for r in dataset] == [
        (1, "a", b"RIFF\xff"),
        (None, None, b"RIFF\xff"),
    ]
    assert (dataset.schema["clip"].media, dataset.schema["depth"].media) == ("audio", None)


def test_later_records_may_lack_a_text_or_hold_bytes(tmp_path):
    f = library().features
    features = f.FeaturesDict({"note": f.Text(optional=True), "blob": f.Text()})
    given = [{"note": "a", "blob": ""}, {"note": None, "blob": b"\xff"}]
    folder = prepare(tmp_path, features, {"train": given}, shards=2)
    assert rows(folder, columns=["note"]) == [{"note": b"a"}, {"note": None}]
    with pytest.raises(DataError, match=r'"blob": expected text.*run tfshard index'):
        rows(folder)
    steps.index(folder)
    assert [row["blob"] for row in rows(folder)] == [b"", b"\xff"]


def test_images_decode_to_the_channels_that_are_declared(tmp_path):
    f, random = library().features, np.random.default_rng(0)
    forms = {"gray": (1, np.uint8), "rgba": (4, np.uint8), "deep": (1, np.uint16)}

    def folder_of(name, forms):
        features = {key: f.Image(shape=(2, 3, n), dtype=dtype) for key, (n, dtype) in forms.items()}
        given = {
            key: random.integers(np.iinfo(dtype).max, size=(2, 3, n), dtype=dtype)
            for key, (n, dtype) in forms.items()
        }
        return prepare(tmp_path / name, f.FeaturesDict(features), {"train": [given]})

    folder, coloured = folder_of("a", forms), folder_of("b", forms | {"gray": (3, np.uint8)})
    steps.convert(folder, out := tmp_path / "out")
    assert rows(folder, decode=True) == rows(out, decode=True) == read_back(folder, "train")
    steps.convert(coloured, out, append=True)
    steps.convert([folder, coloured], both := tmp_path / "both")
    for path in (out, both):
        assert rows(path, decode=True)[1:] == read_back(coloured, "train")


def test_torch_gets_tensors_of_the_declared_shapes(folder, expected):
    from tfshard.torch import MapDataset

    item = MapDataset(tfshard.open(folder, "train", ["mask", "pixels", "steps/depth"]))[2]
    assert plain(dict(item)) == {name: expected["train"][2][name] for name in item}


def test_tensorflow_gives_the_same_values(folder, expected):
    from tfshard.tensorflow import load
    from tfshard.tensorflow.emit import emit_tensorflow

    emitted = {}
    exec(emit_tensorflow(folder, "train"), emitted)
    records = [tfshard.open(folder, "train").record(at) for at in range(7)]
    columns = {name: [row[name] for row in expected["train"]] for name in expected["train"][0]}
    assert plain(emitted["parse"](records)) == columns
    (batch,) = load(folder, "train", ["big", "mask", "pair", "pixels", "steps/depth"], batch_size=8)
    assert plain(batch) == {name: columns[name] for name in batch}
    assert (batch["pair"].shape, batch["pixels"].dtype.name) == ((7, 2, 2), "uint8")
