"""Real files from other programs, judged by TensorFlow and protobuf."""

import csv

import pytest

import tfshard
from support.tensorflow_view import as_parsed, parsed, read_with_tensorflow
from tfshard.errors import DataError
from tfshard.reader.unindexed import describe
from tfshard.storage import Store
from tfshard.tfrecord.discover import find_shards

pytestmark = pytest.mark.filterwarnings("ignore:The records are not")

RECORD_KINDS = {"example": "example", "sequence_example": "sequence", "other": "raw"}


@pytest.fixture(scope="module")
def listed(corpus):
    """(path, compression, kind, count) of each file of these kinds."""
    with (corpus / "SOURCES.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))

    def listed(*kinds):
        found = [
            (corpus / row["file"], row["compression"], row["record kind"], row["record count"])
            for row in rows
            if row["record kind"] in kinds and row["file"].startswith("tfrecord/")
        ]
        assert found
        return found

    return listed


def test_count_kind_and_compression_are_the_listed_ones(listed):
    for path, compression, kind, count in listed(*RECORD_KINDS, "empty"):
        described = describe(Store(), str(path))
        (file,) = described.files
        assert (file.records, file.compression) == (int(count), compression), path
        assert described.conflict is None, path
        assert kind == "empty" or described.schema.record == RECORD_KINDS[kind], path


def test_records_and_values_are_tensorflows(listed, tf):
    for path, compression, kind, _ in listed(*RECORD_KINDS, "empty"):
        payloads, ds = read_with_tensorflow(tf, [path], compression), tfshard.open(path)
        assert [ds.record(i) for i in range(len(ds))] == payloads, path
        rows = ds.to_arrow().to_pylist()
        if kind == "other":
            assert rows == [{"record": payload} for payload in payloads], path
        else:
            found = [as_parsed(ds.schema, row) for row in rows]
            assert found == [parsed(tf, payload) for payload in payloads], path


def test_a_folder_has_exactly_its_shards(listed, corpus):
    found = {file.url for file in find_shards(Store(), str(corpus / "tfrecord")).files}
    shards = {str(path) for path, *_ in listed(*RECORD_KINDS, "empty", "not_tfrecord")}
    assert found == {path for path in shards if not path.endswith(".spec")}


def test_a_git_lfs_pointer_is_named(listed):
    for path, *_ in listed("not_tfrecord"):
        with pytest.raises(DataError, match="found a Git LFS pointer"):
            len(tfshard.open(path))


def test_text_is_told_from_bytes(corpus):
    def type_of(file, name):
        return str(tfshard.open(corpus / "tfrecord" / file).schema[name].type)

    assert type_of("tfds_c4/*validation*", "text") == "string"
    assert type_of("agents_antmaze.tfrecord", "time_step/step_type") == "binary"
    assert type_of("zoo_mnist.tfrecord", "image/encoded") == "binary"


def test_examples_survive_the_trip_to_parquet_and_back(listed, tf, tmp_path):
    inputs = {}
    for path, compression, *_ in listed("example", "sequence_example"):
        source = path.parent if path.parent.name == "tfds_c4" else path
        inputs.setdefault(source, []).extend(read_with_tensorflow(tf, [path], compression))
    for source, before in inputs.items():
        table, back = tmp_path / source.name / "table", tmp_path / source.name / "back"
        tfshard.convert(source, table, to="parquet")
        manifest = tfshard.convert(table, back)
        after = read_with_tensorflow(tf, [back / shard.path for shard in manifest.shards])
        assert [parsed(tf, one) for one in after] == [parsed(tf, one) for one in before], source


@pytest.mark.filterwarnings("ignore")
def test_merging_files_of_every_kind_leaves_each_records_bytes_unchanged(listed, tf, tmp_path):
    files = listed(*RECORD_KINDS, "empty")
    manifest = tfshard.convert([path for path, *_ in files], tmp_path, compression="gzip")
    before = [one for path, packed, *_ in files for one in read_with_tensorflow(tf, [path], packed)]
    after = read_with_tensorflow(tf, [tmp_path / shard.path for shard in manifest.shards], "gzip")
    assert after == before
