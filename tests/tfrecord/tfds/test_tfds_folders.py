"""Folders that TFDS has written give the values, splits and names that TFDS reads back."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support import revising_steps, steps
from support.tfds_folders import library, plain, prepare, read_back
from tfshard.checks.verify import verify
from tfshard.codec.messages import Example
from tfshard.errors import DataError, TfshardError
from tfshard.reader import declared_counts
from tfshard.reader.dataset import reader_of
from tfshard.schemas.schema_file import dump_schema
from tfshard.tfrecord import scan
from tfshard.tfrecord.stream import read_blocks

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

SPLITS = {"train": range(7), "hard_test": range(7, 10)}
IMAGES = ("image", "video")


def kinds():
    f = library().features
    step = {
        "action": f.Tensor(shape=(3,), dtype=np.float32),
        "depth": f.Tensor(shape=(2, 2), dtype=np.float64, encoding="zlib"),
        "cloud": f.Tensor(shape=(None, None), dtype=np.int16, encoding="bytes"),
        "is_last": np.bool_,
        "reward": np.float64,
        "touched": f.Sequence(np.int32),
    }
    return f.FeaturesDict(
        {
            "id": f.Scalar(np.int32),
            "big": np.uint64,
            "half": np.float16,
            "wide": np.float64,
            "text": f.Text(),
            "blob": f.Tensor(shape=(), dtype=np.str_),
            "label": f.ClassLabel(names=["cat", "dog", "naïve owl"]),
            "unnamed": f.ClassLabel(num_classes=4),
            "image": f.Image(shape=(2, 2, 3)),
            "video": f.Video(shape=(None, 2, 2, 3)),
            "audio": f.Audio(sample_rate=8000),
            "matrix": f.Tensor(shape=(2, 2), dtype=np.int32),
            "rows": f.Tensor(shape=(None, 2), dtype=np.uint8),
            "columns": f.Tensor(shape=(2, None), dtype=np.int64),
            "pixels": f.Tensor(shape=(4,), dtype=np.uint8, encoding="bytes"),
            "exact": f.Tensor(shape=(), dtype=np.float64, encoding="bytes"),
            "flags": f.Tensor(shape=(None,), dtype=np.bool_, encoding="zlib"),
            "mask": f.Tensor(shape=(None, None, 1), dtype=np.uint16, encoding="zlib"),
            "ragged": f.Sequence(f.Sequence(np.int64)),
            "words": f.Sequence(f.Sequence(f.Sequence(f.Text()))),
            "paths": f.Sequence(f.Sequence(f.Tensor(shape=(2,), dtype=np.float32))),
            "pair": f.Sequence(f.Tensor(shape=(2,), dtype=np.int8, encoding="bytes"), length=2),
            "objects": f.Sequence({"box": f.BBoxFeature(), "kind": f.ClassLabel(names=["a", "b"])}),
            "says": f.Translation(["de", "en"]),
            "any": f.TranslationVariableLanguages(["de", "en"]),
            "steps": f.Dataset(step),
        }
    )


def example(n):
    picture, few = np.full((2, 2, 3), n, np.uint8), range(n % 3)
    box = library().features.BBox(0.0, 0.25, 0.5, 1.0)
    return {
        "id": n,
        "big": 2**63 + n,
        "half": n / 4,
        "wide": n / 10,
        "text": f"née {n}",
        "blob": b"\xff" + bytes([n + 1]),
        "label": n % 3,
        "unnamed": n % 4,
        "image": picture,
        "video": [picture] * (1 + n % 2),
        "audio": np.arange(n + 1),
        "matrix": [[n, 1], [2, 3]],
        "rows": np.full((n % 3, 2), 200, np.uint8),
        "columns": np.arange(2 * (n + 1)).reshape(2, -1),
        "pixels": [65, 66, 67, 68 + n],
        "exact": n / 10,
        "flags": [at == 1 for at in few],
        "mask": np.arange(2 * n + 2, dtype=np.uint16).reshape(-1, 2, 1),
        "ragged": [list(range(at)) for at in few],
        "words": [[["a", "b"], []], [[str(n)]]],
        "paths": [[[at, n]] * at for at in range(3)],
        "pair": [[-1, n], [2, 3]],
        "objects": {"box": [box for _ in few], "kind": list(few)},
        "says": {"de": "ja", "en": "yes"},
        "any": {"en": ["one", "two"], "de": "eins"},
        "steps": [
            {
                "action": [at, n, 0.5],
                "depth": np.full((2, 2), at / 3),
                "cloud": np.full((at + 1, 2), -n, np.int16),
                "is_last": at == n % 3,
                "reward": at / 2,
                "touched": list(range(at)),
            }
            for at in range(n % 3 + 1)
        ],
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    splits = {name: list(map(example, numbers)) for name, numbers in SPLITS.items()}
    return prepare(tmp_path_factory.mktemp("tfds"), kinds(), splits, shards=2)


@pytest.fixture(scope="module")
def expected(folder):
    return {split: read_back(folder, split, IMAGES) for split in SPLITS}


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


def rows(path, split="train", **options):
    return [plain(row) for row in tfshard.open(path, split, **options)]


def all_rows(path):
    return {split: rows(path, split) for split in SPLITS}


def shard(folder, number=0):
    return folder / f"toy-train.tfrecord-{number:05}-of-00002"


def one_by_one(file, **_):
    """Reads a file as if each record were large enough to fill a block."""
    for block in read_blocks(file):
        yield from (block.slice(at, at + 1) for at in range(len(block)))


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def declared(content, name):
    return content["featuresDict"]["features"][name]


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


def test_a_conversion_keeps_the_records_and_gains_their_types(folder, expected, tmp_path):
    steps.convert(folder, out := tmp_path / "out")
    assert all_rows(out) == expected
    ours, theirs = tfshard.open(out, "train"), tfshard.open(folder, "train")
    assert [ours.record(at) for at in range(7)] == [theirs.record(at) for at in range(7)]
    assert ours.schema == reader_of(theirs).records.sampled_schema
    assert (ours.manifest.format_version, ours.manifest.warnings) == (2, ())
    assert ours.manifest.statistics["train"]["pixels"].max == 74
    revising_steps.delete(out, "id = 2")
    revising_steps.compact(out)
    assert rows(out) == [row for row in expected["train"] if row["id"] != 2]
    assert not verify(out).problems


def test_records_that_are_written_anew_equal_those_of_tfds(folder, tmp_path):
    (file := tmp_path / "s.yaml").write_text(dump_schema(tfshard.open(folder, "train").schema))
    steps.convert(shard(folder), out := tmp_path / "out", schema=file)
    assert tfshard.open(out).schema == tfshard.open(folder, "train").schema
    ours, theirs = tfshard.open(out), tfshard.open(shard(folder))
    for at in range(len(theirs)):
        assert Example.FromString(ours.record(at)) == Example.FromString(theirs.record(at))


def test_parquet_and_back_and_an_append_of_it(folder, expected, tmp_path):
    steps.convert(folder / "*hard_test*", table := tmp_path / "table", to="parquet")
    steps.convert(table, tmp_path / "back")
    assert rows(tmp_path / "back", None) == expected["hard_test"]
    steps.convert(folder / "*train*", out := tmp_path / "out")
    steps.convert(table, out, append=True)
    assert all_rows(out) == expected


def test_columns_and_casts_start_from_the_declared_types(folder, expected, tmp_path):
    (file := tmp_path / "s.yaml").write_text(
        "features: [mask, {name: label, type: int8}, {name: pixels, type: 'list<int32>'},\n"
        "  {name: ragged, type: 'list<list<int8>>'},\n"
        "  {name: steps/action, tensor: {dtype: float32, shape: [null, 3]}}]"
    )
    steps.convert(folder, out := tmp_path / "out", schema=file, where="big > 9223372036854775808")
    names = ["mask", "label", "pixels", "ragged", "steps/action"]
    assert rows(out) == [{name: row[name] for name in names} for row in expected["train"][1:]]
    assert tfshard.open(out, "train").schema["label"].labels == ("cat", "dog", "naïve owl")


def test_an_index_has_the_declared_types_and_follows_a_change(copy, expected):
    steps.index(copy)
    assert all_rows(copy) == expected
    commit = tfshard.open(copy, "train").manifest.commit
    steps.index(copy)
    assert tfshard.open(copy, "train").manifest.commit == commit
    (copy / "label.labels.txt").write_bytes(b"\xef\xbb\xbfx\r\ny\r\nz")
    steps.index(copy)
    assert tfshard.open(copy, "train").schema["label"].labels == ("x", "y", "z")


def test_other_class_names_make_another_job_and_merge_by_name(folder, copy, expected, tmp_path):
    steps.convert(copy, out := tmp_path / "out")
    steps.convert(copy, out)
    (copy / "label.labels.txt").write_text("dog\ncat\nfox\n")
    with pytest.raises(TfshardError, match="--overwrite"):
        steps.convert(copy, out)
    steps.convert([folder, copy], both := tmp_path / "both")
    dataset = tfshard.open(both, "train")
    names = [dataset.schema["label"].labels[row["label"]] for row in dataset]
    assert (names[:3], names[7:10]) == (["cat", "dog", "naïve owl"], ["dog", "cat", "fox"])
    assert [row["mask"] for row in rows(both)] == [row["mask"] for row in expected["train"]] * 2


def test_a_sync_follows_changed_class_names(copy, tmp_path):
    def names():
        steps.convert(copy / "*train*", out := tmp_path / "out", sync=True, allow_shrink=True)
        dataset = tfshard.open(out, "train", ["label"])
        return [dataset.schema["label"].labels[row["label"]] for row in dataset][:3]

    assert names() == ["cat", "dog", "naïve owl"]
    shard(copy, 1).unlink()  # so that the next sync writes the origins anew
    assert names() == ["cat", "dog", "naïve owl"]
    (copy / "label.labels.txt").write_text("dog\ncat\nfox\n")
    assert names() == ["dog", "cat", "fox"]
    commit = tfshard.open(tmp_path / "out").manifest.commit
    assert (names()[0], tfshard.open(tmp_path / "out").manifest.commit) == ("dog", commit)


def test_a_dataset_with_a_column_for_each_key_takes_an_append(folder, copy, tmp_path):
    (copy / "features.json").unlink()  # which gives the columns of version 0.1.0
    steps.convert(copy / "*train*", out := tmp_path / "out")
    before = tfshard.open(out, "train")
    steps.convert(folder / "*train*", out, append=True, allow_duplicates=True)
    after = tfshard.open(out, "train")
    assert (after.schema, after.manifest.format_version) == (before.schema, 1)
    assert rows(out) == rows(out)[:7] * 2


@pytest.mark.parametrize("command", ["convert", "index"])
def test_a_job_of_the_first_release_is_still_done(copy, tmp_path, command):
    out = tmp_path / "out"
    (copy / "features.json").rename(tmp_path / "aside")
    getattr(steps, command)(copy / "*train*", out)
    edit(out / "_manifest.json", lambda content: content.update(written_by="tfshard 0.1.0"))
    manifest = (out / "_manifest.json").read_bytes()
    (tmp_path / "aside").rename(copy / "features.json")
    getattr(steps, command)(copy / "*train*", out)
    assert (out / "_manifest.json").read_bytes() == manifest
    getattr(steps, command)(copy / "*train*", out, overwrite=True)
    assert "ragged" in tfshard.open(out).schema.names


def test_a_shard_that_is_cut_between_records_is_caught(copy, tmp_path):
    size = 16 + len(tfshard.open(shard(copy, 1)).record(0))
    shard(copy, 1).write_bytes(shard(copy, 1).read_bytes()[:size])
    for attempt in (
        lambda: rows(copy),
        lambda: tfshard.open(copy, "train")[6],
        lambda: steps.index(copy, tmp_path / "index"),
        lambda: steps.convert(copy, tmp_path / "out"),
    ):
        with pytest.raises(DataError, match=r"00001-of-00002: dataset_info.json gives it 3 "):
            attempt()
    assert len(verify(copy).problems) == 1
    steps.convert(copy, tmp_path / "rest", max_bad_rows=1)
    (copy / "dataset_info.json").rename(tmp_path / "aside")
    assert len(rows(tmp_path / "rest")) == 5
    assert rows(copy) == rows(tmp_path / "rest")


def test_a_pass_that_stops_at_a_shards_declared_end_notices_more_records(copy, monkeypatch):
    shard(copy).write_bytes(shard(copy).read_bytes() * 2)
    monkeypatch.setattr(declared_counts, "read_blocks", one_by_one)
    with pytest.raises(DataError, match="gives it 4 records, and 8 were found"):
        reader_of(tfshard.open(copy, "train")).records.block(0, 4, len)


def test_missing_shards_and_several_versions_are_warned_of(copy, tmp_path):
    for version in ("1.0.0", "2.0.0"):
        shutil.copytree(copy, tmp_path / "toy" / version)
    with pytest.warns(UserWarning, match="has 2 versions"):
        assert len(rows(tmp_path / "toy")) == 14
    for path in copy.glob("*hard_test*"):
        path.unlink()
    with pytest.warns(UserWarning, match="lacks 2 files that its dataset_info.json lists"):
        assert len(rows(copy)) == 7


def test_the_declared_names_decide_the_splits(copy, tmp_path):
    def rename(content):
        split = next(each for each in content["splits"] if each["name"] == "hard_test")
        split.update(name="dev-clean", filepathTemplate="part.{FILEFORMAT}-{SHARD_INDEX}")

    edit(copy / "dataset_info.json", rename)
    for number, path in enumerate(sorted(copy.glob("*hard_test*"))):
        path.rename(copy / f"part.tfrecord-{number:05}")
    steps.convert(copy, out := tmp_path / "out")
    (warning,) = tfshard.open(out, "dev_clean").manifest.warnings
    assert 'the split "dev-clean" is named "dev_clean"' in warning
    for inputs in (copy, sorted(copy.glob("*.tfrecord-*"))):
        steps.convert(inputs, by_path := tmp_path / "by_path", split_from_path=True, overwrite=True)
        assert rows(by_path, "dev_clean") == rows(out, "dev_clean")
    revising_steps.delete(out, "id = 8")
    assert [row["id"] for row in rows(out, "dev_clean")] == [7, 9]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"encoding": "none"}, r'features.json, feature "pixels": expected int64_list.*rename it'),
        ({"dtype": "int16"}, r'00000-of-00002, record 0.*"pixels": expected 8 bytes.*found 4'),
        ({"encoding": "zlib"}, r'record 0.*"pixels": expected zlib data'),
    ],
)
def test_features_that_do_not_fit_the_records_are_refused(copy, tmp_path, setting, message):
    edit(copy / "features.json", lambda c: declared(c, "pixels")["tensor"].update(setting))
    for attempt in (rows, steps.index, lambda path: steps.convert(path, tmp_path / "out")):
        with pytest.raises(DataError, match=message):
            attempt(copy / "*train*")
    assert rows(copy, columns=["id"]) == [{"id": n} for n in range(7)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("features.json", '{"pythonClassName": '),
        ("features.json", '{"pythonClassName": 3}'),
        ("dataset_info.json", '{"name": "toy", "splits": [{"name": "a", "shardLengths": ["x"]}]}'),
        ("label.labels.txt", "cat\ndog\n"),
    ],
)
def test_a_damaged_side_file_is_named_and_can_be_done_without(copy, name, content):
    (copy / name).write_text(content)
    with pytest.raises(DataError, match=f"{name}: .*rename it"):
        rows(copy)
    (copy / name).unlink()
    assert [row["id"] for row in rows(copy / "*train*")] == list(range(7))


def test_an_unknown_kind_keeps_its_inferred_type(copy, expected):
    edit(copy / "features.json", lambda c: declared(c, "matrix").update(pythonClassName="my.Own"))
    with pytest.warns(UserWarning, match='declares "matrix" in a way.*"my.Own"'):
        assert rows(copy)[1] == expected["train"][1] | {"matrix": [1, 1, 2, 3]}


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


@pytest.mark.parametrize("file_format", ["parquet", "array_record"])
def test_other_file_formats_are_refused_with_advice(tmp_path, file_format):
    features = library().features.FeaturesDict({"id": np.int64})
    folder = prepare(tmp_path, features, {"train": [{"id": 1}]}, file_format=file_format)
    for attempt in (tfshard.open, lambda path: steps.convert(path, tmp_path / "out")):
        with pytest.raises(DataError, match=f'stored as "{file_format}".*file_format=.tfrecord'):
            attempt(folder)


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
