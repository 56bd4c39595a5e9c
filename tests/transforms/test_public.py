from datetime import UTC, date, datetime

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.combiners import Count
from apache_beam.utils.timestamp import Timestamp

import tfshard
from support.jobs import columns, parquet, small_pieces, table, text_file
from support.steps import convert
from tfshard.checks.verify import verify
from tfshard.codec.messages import Example
from tfshard.transforms import DecodeRecords, EncodeRecords, ReadTables, ReadTFRecords, WriteDataset

ROWS = [{"id": i, "text": f"t{i}"} for i in range(30)]


def pipeline():
    return beam.Pipeline(FnApiRunner(), argv=[])


def example(row):
    message = Example()
    message.features.feature["id"].int64_list.value.append(row["id"])
    message.features.feature["text"].bytes_list.value.append(row["text"].encode())
    return message


def rows_of(folder):
    return sorted(tfshard.open(folder), key=lambda row: row["id"])


@pytest.mark.parametrize(
    "element",
    [
        lambda row: row,
        lambda row: beam.Row(**row),
        lambda row: pa.RecordBatch.from_pylist([row]),
        example,
        lambda row: example(row).SerializeToString(),
    ],
    ids=["dicts", "rows", "batches", "examples", "bytes"],
)
def test_any_kind_of_element_becomes_a_dataset(tmp_path, element):
    out = tmp_path / "out"
    with pipeline() as p:
        manifest = p | beam.Create(ROWS) | beam.Map(element) | WriteDataset(out, num_shards=4)
        assert_that(manifest | beam.Map(lambda m: (m.records, len(m.shards))), equal_to([(30, 4)]))
    assert rows_of(out) == ROWS
    assert verify(out).problems == [] and not (out / "_staging").exists()


def test_tensorflows_own_messages_and_arrays_are_elements_too(tmp_path, tf):
    records = [example(row).SerializeToString() for row in ROWS]
    with pipeline() as p:
        messages = p | beam.Create(records) | beam.Map(lambda r: tf.train.Example.FromString(r))
        messages | "Messages" >> WriteDataset(tmp_path / "a")
        arrays = p | "Sizes" >> beam.Create([2]) | beam.Map(lambda n: {"x": np.eye(n)})
        arrays | "Arrays" >> WriteDataset(tmp_path / "b")
    assert rows_of(tmp_path / "a") == ROWS
    np.testing.assert_array_equal(tfshard.open(tmp_path / "b")[0]["x"], np.eye(2), strict=True)


def test_an_empty_collection_gives_an_empty_dataset(tmp_path):
    with pipeline() as p:
        p | beam.Create([]) | WriteDataset(tmp_path / "out")
    assert len(tfshard.open(tmp_path / "out")) == 0


def test_tables_are_read_encoded_and_decoded(tmp_path, monkeypatch):
    small_pieces(monkeypatch)
    source = parquet(tmp_path / "a.parquet", table(500), row_group_size=100)
    labels = text_file(tmp_path / "y.csv", "y\n" + "".join(f"{-i}\n" for i in range(500)))
    schema = pa.schema({"id": pa.int16(), "y": pa.int64()})
    with pipeline() as p:
        records = p | ReadTables(source, zip=labels) | EncodeRecords(schema)
        rows = records | DecodeRecords(schema) | beam.FlatMap(lambda batch: batch.to_pylist())
        assert_that(rows, equal_to([{"id": i, "y": -i} for i in range(500)]))


def test_tfrecords_are_read_unchanged(tmp_path):
    tfshard.write(ROWS, tmp_path / "out", num_shards=3, compression="gzip")
    expected = list(map(tfshard.open(tmp_path / "out").record, range(30)))
    with pipeline() as p:
        assert_that(p | ReadTFRecords(tmp_path / "out"), equal_to(expected))


def test_bad_options_are_refused_while_the_graph_is_built():
    with pytest.raises(tfshard.UsageError, match="Did you mean num_shards"):
        WriteDataset("out", numshards=2)
    with pytest.raises(tfshard.UsageError, match="ReadTables has no option shuffle"):
        ReadTables("a.csv", shuffle=True)


def test_beams_timestamps_are_stored_in_utc(tmp_path):
    with pipeline() as p:
        rows = p | beam.Create([1_500_001]) | beam.Map(lambda n: beam.Row(at=Timestamp(micros=n)))
        rows | WriteDataset(tmp_path / "out")
    assert list(tfshard.open(tmp_path / "out")) == [
        {"at": datetime(1970, 1, 1, 0, 0, 1, 500_001, UTC)}
    ]


def test_the_wrong_kind_of_input_is_named(tmp_path):
    tfshard.write(ROWS, tmp_path / "table", to="parquet")
    with pytest.raises(tfshard.UsageError, match="Use ReadTables"), pipeline() as p:
        p | ReadTFRecords(tmp_path / "table")
    with pytest.raises(tfshard.UsageError, match="got a dict"), pipeline() as p:
        p | beam.Create(ROWS) | EncodeRecords(pa.schema({"id": pa.int64()}))


class TestADatasetThatPassesThroughAPipeline:
    DAY = date(2026, 1, 1)

    @pytest.fixture
    def source(self, tmp_path):
        rows = f"id,day,part\n1,{self.DAY},train\n2,{self.DAY},test\n3,{self.DAY},test\n"
        convert(text_file(tmp_path / "a.csv", rows), tmp_path / "ds", split_column="part")
        return tmp_path / "ds"

    def test_keeps_its_splits(self, tmp_path, source, caplog):
        with pipeline() as p:
            batches = p | ReadTables(source) | beam.Map(lambda b: b.filter(pc.field("id") < 3))
            batches | WriteDataset(tmp_path / "out")
        assert [columns(tmp_path / "out", split)["id"] for split in ("train", "test")] == [[1], [2]]
        assert "are read into one PCollection" in caplog.text

    def test_may_be_read_one_split_at_a_time(self, tmp_path, source, caplog):
        with pipeline() as p:
            p | ReadTables(source, split="test") | WriteDataset(tmp_path / "out")
            assert_that(p | ReadTFRecords(source, split="test") | Count.Globally(), equal_to([2]))
        assert columns(tmp_path / "out", "test")["id"] == [2, 3]
        assert "PCollection" not in caplog.text
        with (
            pytest.raises(tfshard.UsageError, match='no records in a split "val"'),
            pipeline() as p,
        ):
            p | ReadTables(source, split="val")

    def test_is_told_that_a_split_which_was_not_named_becomes_train(self, tmp_path, source, caplog):
        with pipeline() as p:
            p | ReadTables(source / "test-*") | WriteDataset(tmp_path / "out")
        assert columns(tmp_path / "out", "train")["id"] == [2, 3]
        assert 'pass split="test"' in caplog.text

    def test_keeps_its_types_when_decoded_and_encoded(self, tmp_path, source):
        before = tfshard.open(source, "train")
        with pipeline() as p:
            batches = p | ReadTFRecords(source, split="train") | DecodeRecords(before.schema)
            batches | EncodeRecords(before.schema) | WriteDataset(tmp_path / "out")
        after = tfshard.open(tmp_path / "out")
        assert (after[0]["day"], after.record(0)) == (self.DAY, before.record(0))
        assert after.manifest.warnings == ()

    @pytest.mark.parametrize("declared", [False, True])
    def test_as_bytes_is_told_to_need_its_schema(self, tmp_path, source, declared):
        schema = text_file(tmp_path / "s.yaml", "features: [{name: day, type: date32}]")
        with pipeline() as p:
            records = p | ReadTFRecords(source, split="train")
            records | WriteDataset(tmp_path / "out", schema=schema if declared else None)
        after = tfshard.open(tmp_path / "out")
        told = any("pass schema=" in warning for warning in after.manifest.warnings)
        assert (after[0]["day"] == self.DAY, told) == (declared, not declared)


def test_elements_that_the_dataset_already_holds_are_told(tmp_path, caplog):
    for _ in range(2):
        assert "nothing was appended" not in caplog.text
        with pipeline() as p:
            p | beam.Create([table(3)]) | WriteDataset(tmp_path / "out", append=True)
    assert "nothing was appended" in caplog.text


class TestEncodedRecords:
    ROW = pa.table({"ok": [True], "at": pa.array([3000], pa.timestamp("ms")), "s": [{"n": 1}]})

    def write(self, output, row, is_typed=True, **options):
        with pipeline() as p:
            records = p | beam.Create([row]) | EncodeRecords(row.schema)
            if not is_typed:
                records |= beam.Map(bytes)
            records | WriteDataset(output, **options)
        return tfshard.open(output)

    def test_are_the_same_job_as_their_bytes(self, tmp_path):
        before = self.write(tmp_path, self.ROW, is_typed=False).manifest
        assert self.write(tmp_path, self.ROW).manifest == before
        assert self.write(tmp_path, self.ROW, append=True).manifest == before

    def test_keep_their_values_under_a_declared_unit(self, tmp_path):
        (schema := tmp_path / "s.yaml").write_text("features:\n- {name: at, type: 'timestamp[s]'}")
        written = self.write(tmp_path / "out", self.ROW, schema=schema).to_arrow()
        assert written["at"].to_pylist() == self.ROW["at"].to_pylist()

    def test_keep_their_sign_when_another_column_disagrees(self, tmp_path):
        self.write(tmp_path, pa.table({"x": pa.array([1], pa.uint64()), "y": [1]}))
        with pytest.raises(Exception, match='expected uint64, found "-2"'):
            self.write(tmp_path, pa.table({"x": [-2], "y": [True]}), append=True)

    def test_join_a_dataset_whose_types_were_inferred(self, tmp_path):
        before = self.write(tmp_path, self.ROW, is_typed=False).schema
        after = self.write(tmp_path, self.ROW.set_column(0, "ok", [[False]]), append=True)
        assert (after.schema, after.to_arrow()["ok"].to_pylist()) == (before, [1, 0])

    def test_take_the_unit_of_the_dataset(self, tmp_path):
        self.write(tmp_path, self.ROW)
        in_seconds = self.ROW.set_column(1, "at", pa.array([3], pa.timestamp("s")))
        after = self.write(tmp_path, in_seconds, append=True)
        assert after.to_arrow().to_pylist() == self.ROW.to_pylist() * 2
