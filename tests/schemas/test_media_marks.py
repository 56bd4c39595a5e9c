"""Which features a job marks as images or audio."""

import pyarrow as pa
import pytest

import tfshard
from support import foreign, steps
from support.jobs import parquet, text_file
from support.media import FILE_STRUCT, media_dataset
from tfshard.errors import UsageError
from tfshard.job import file_groups


def folder_of(folder, *names):
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / name).write_bytes(b"\xff" + name.encode())
    return folder


def mark(path, name="bytes"):
    return tfshard.open(path).schema[name].media


def schema_file(folder, entry):
    return text_file(folder / "schema.yaml", f"features:\n  - {entry}\n")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a.png", "b.JPEG", "c.d.jpg"], "image"),
        (["a.flac", "b.wav"], "audio"),
        (["a.png", "b.png", "c.wav"], None),
        (["a.png", "b.png", "png"], None),
    ],
)
def test_small_files_are_marked_if_all_are_of_one_kind(tmp_path, monkeypatch, names, expected):
    monkeypatch.setattr(file_groups, "_MOST_SMALL_FILES", 1)
    steps.convert(folder_of(tmp_path / "in", *names), tmp_path / "out", format="files")
    assert mark(tmp_path / "out") == expected


def test_only_files_that_meet_the_condition_count(tmp_path):
    folder = folder_of(tmp_path / "in", "a.png", "b.wav")
    steps.convert(folder, tmp_path / "out", format="files", where="path = 'b.wav'")
    assert mark(tmp_path / "out") == "audio"


def test_a_mark_survives_parquet_and_ends_with_its_type(tmp_path):
    steps.convert(folder_of(tmp_path / "in", "a.png"), tmp_path / "table", to="parquet")
    steps.convert(tmp_path / "table", tmp_path / "back")
    assert mark(tmp_path / "back") == "image"
    media_dataset(tmp_path / "ascii", {"bytes": [b"P1"]}, bytes="image")
    schema = schema_file(tmp_path, "{name: bytes, type: string}")
    steps.convert(tmp_path / "ascii", tmp_path / "text", schema=schema)
    assert mark(tmp_path / "text") is None


def test_embedded_columns_are_marked_by_their_paths(tmp_path):
    folder_of(tmp_path, "a.png", "b.wav")
    table = text_file(tmp_path / "t.csv", "x,y,z\na.png,b.wav,a.png\n,b.wav,b.wav\n")
    steps.convert(table, tmp_path / "out", embed=["x", "y", "z"])
    assert [feature.media for feature in tfshard.open(tmp_path / "out").schema] == [
        *("image", "audio", None)
    ]


def test_an_append_keeps_the_mark_or_its_absence(tmp_path, caplog):
    images, other = folder_of(tmp_path / "a", "a.png"), folder_of(tmp_path / "b", "b.bin")
    for first, second, expected in [(other, images, None), (images, other, "image")]:
        out = tmp_path / f"out-{first.name}"
        steps.convert(first, out, format="files")
        manifest = tfshard.convert(second, out, format="files", append=True)
        assert (manifest.records, mark(out)) == (2, expected)
        assert ("stays marked as image" in caplog.text) == bool(expected)


def test_datasets_with_and_without_a_mark_open_together(tmp_path):
    media_dataset(tmp_path / "old", {"bytes": [b"\xff"]})
    media_dataset(tmp_path / "new", {"bytes": [b"\xfe"]}, bytes="image")
    ds = tfshard.open(tmp_path)
    assert (len(ds), ds.schema["bytes"].media) == (2, "image") and ds.manifest is not None


@pytest.mark.parametrize(
    "values", [pa.array([b"a"]), pa.array([[b"a"]]), pa.array([[{}]], pa.list_(FILE_STRUCT))]
)
def test_a_schema_file_sets_and_removes_a_mark(tmp_path, values):
    table = parquet(tmp_path / "t.parquet", pa.table({"x": values}))
    steps.convert(table, tmp_path / "a", schema=schema_file(tmp_path, "{name: x, media: audio}"))
    assert mark(tmp_path / "a", "x") == "audio"
    schema = schema_file(tmp_path, "{name: x, media: false}")
    steps.convert(tmp_path / "a", tmp_path / "b", schema=schema)
    assert mark(tmp_path / "b", "x") is None


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{name: text, media: image}", "this holds string.*--embed"),
        ("{name: number, media: audio}", "this holds int64"),
        ("{name: x, media: true}", "image, gray, rgba, audio or false, not true"),
        ("{name: x, media: video}", "video"),
    ],
)
def test_a_wrong_mark_is_refused(tmp_path, entry, message):
    table = parquet(tmp_path / "t.parquet", pa.table({"text": ["a"], "number": [1], "x": [b"a"]}))
    with pytest.raises(UsageError, match=message):
        steps.convert(table, tmp_path / "out", schema=schema_file(tmp_path, entry))


def test_an_index_takes_a_mark(tmp_path):
    (tmp_path / "in").mkdir()
    foreign.write(tmp_path / "in/a.tfrecord", [foreign.example(x=[b"\xff"])])
    tfshard.index(tmp_path / "in", schema=schema_file(tmp_path, "{name: x, media: image}"))
    assert mark(tmp_path / "in", "x") == "image"
