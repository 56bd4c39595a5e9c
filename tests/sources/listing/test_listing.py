import pytest

import tfshard
from support.jobs import parquet, table, text_file
from tfshard.codec import Block
from tfshard.errors import NotFoundError
from tfshard.sources.listing.inputs import list_inputs
from tfshard.storage import Store


def listed(folder, names, path="", format=None):
    """The names and formats of the inputs, and the warnings."""
    for name in names:
        text_file(folder / name, "a,b\n1,2\n")
    warnings = []
    inputs = list_inputs(Store(), [str(folder / path)], format, None, warnings)
    return {each.file.url.removeprefix(f"{folder}/"): each.format for each in inputs}, warnings


def test_tables_with_beam_shard_names_are_detected_by_content(tmp_path):
    name = "out-00000-of-00001"
    assert listed(tmp_path, [name], name)[0] == {name: "csv"}
    parquet(tmp_path / name, table(1))
    assert listed(tmp_path, [], name)[0] == {name: "parquet"}
    for damaged in (b"", b"\x05\0\0\0\0\0\0\0junk\n"):
        (tmp_path / name).write_bytes(damaged)
        assert listed(tmp_path, [], name)[0] == {name: "tfrecord"}


def test_a_table_beside_tfrecords_is_not_dropped_in_silence(tmp_path):
    (tmp_path / "a.tfrecord").write_bytes(Block.frame([b"x"]).data.tobytes())
    found, (warning,) = listed(tmp_path, ["new.csv", "dataset_info.json"])
    assert found == {"a.tfrecord": "tfrecord"}
    assert 'passed over "new.csv", and read only TFRecords' in warning


def test_an_underscore_does_not_make_a_file_a_marker(tmp_path):
    names = ["_DSC1.NEF", "_a.json", "b.NEF", "_SUCCESS", ".DS_Store"]
    assert listed(tmp_path, names, format="files") == (dict.fromkeys(names[:3], "files"), [])


@pytest.mark.parametrize("pattern", ["", "*", "**", "**/*.csv"])
def test_unfinished_files_are_not_reached_by_a_wildcard(tmp_path, pattern):
    names = ["a.csv", "_temporary/0/b.csv", "x/beam-temp-1/c.csv", "x/.hidden/d.csv"]
    assert listed(tmp_path, names, pattern) == ({"a.csv": "csv"}, [])


@pytest.mark.parametrize("pattern", ["_temporary/*/*.csv", "_temp*"])
def test_a_folder_that_the_pattern_names_is_entered(tmp_path, pattern):
    assert list(listed(tmp_path, ["_temporary/0/b.csv"], pattern)[0]) == ["_temporary/0/b.csv"]


@pytest.mark.parametrize("pattern", ["", "*"])
@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/x", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_a_folder_that_holds_a_table_with_a_log_is_refused(tmp_path, log, kind, pattern):
    with pytest.raises(tfshard.TfshardError, match=f"{kind} table"):
        listed(tmp_path, ["t/data/a.parquet", f"t/{log}"], pattern)


def test_hugging_face_map_caches_do_not_repeat_the_rows(tmp_path):
    names = ["data-00000-of-00001.arrow", "cache-0123456789abcdef.arrow"]
    found, (warning,) = listed(tmp_path, names)
    assert list(found) == names[:1] and names[1] in warning


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["train.csv", "test.csv"], "files named test and train are read as one table"),
        (["train/a.csv", "validation/a.csv"], "files named train and validation"),
        (["a-00000-of-00003.csv", "a-00002-of-00003.csv"], "Missing: 00001."),
        (["a.parquet", "old/_manifest.json", "old/b.parquet"], '"old" is an earlier output'),
        (["split=train/a.csv", "split=test/a.csv"], None),
        ([f"train-0000{i}-of-00002-{str(i) * 16}.parquet" for i in range(2)], None),
    ],
)
def test_names_that_suggest_splits_or_missing_files_get_a_warning(tmp_path, names, expected):
    _, warnings = listed(tmp_path, names)
    assert [expected in warning for warning in warnings] == ([True] if expected else [])


def test_the_first_of_two_bad_inputs_is_reported(tmp_path):
    (tmp_path / "link.csv").symlink_to(tmp_path / "gone")
    paths = [str(tmp_path / name) for name in ("absent.csv", "link.csv")]
    with pytest.raises(NotFoundError, match=r"absent\.csv"):
        list(list_inputs(Store(), paths, None, None, []))
