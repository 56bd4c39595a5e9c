"""A job that can tell its cuts in advance writes the files of a staged job, without staging."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfshard
from support import steps
from support.jobs import columns, files_in, manifest_of, parquet, small_pieces, table, text_file
from support.routes import blobs, indexed, small_files, unindexed, watched_routes
from tfshard.errors import ChangedError, DataError
from tfshard.job.routes import Foresight
from tfshard.pipelines.job import Job
from tfshard.pipelines.launch import run_convert
from tfshard.transforms import writing
from tfshard.writer.formats.tfrecord import TFRecordShards

SPLITS = [
    {},
    {"split": {"train": 0.8, "test": 0.2}},
    {"split": {"train": 0.9, "dev": 0.07, "test": 0.03}},
]
PACKED = [{"compression": "gzip"}, {"to": "parquet"}]
# Mostly small records, and a few that are larger than a shard.
SIZES = st.lists(st.integers(0, 300) | st.sampled_from([0, 127, 128, 3000, 17_000]), max_size=70)
BY_SIZE = st.integers(300, 30_000).map(lambda size: {"shard_size": size})
BY_COUNT = st.builds(
    lambda count, more: {"num_shards": count} | more,
    st.integers(1, 9),
    st.sampled_from([{}, *PACKED]),
)


def assert_routes_agree(convert, output, foresight):
    with watched_routes() as chosen:
        convert()
    assert chosen == [foresight]
    direct = files_in(output)
    shutil.rmtree(output)
    with watched_routes(staged=True):
        convert()
    assert direct == files_in(output)


def check_property(make_input, foresight, segment_bytes, options):
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        source, output = make_input(Path(name, "in")), Path(name, "out")
        small_pieces(patch, segment_bytes)
        assert_routes_agree(lambda: steps.convert(source, output, **options), output, foresight)


class TestBothRoutesGiveEqualFiles:
    @settings(max_examples=40)
    @given(
        SIZES, st.integers(200, 9000), BY_SIZE | BY_COUNT, st.sampled_from(SPLITS), st.booleans()
    )
    def test_small_files(self, sizes, segment_bytes, cuts, splits, labels):
        options = cuts | splits | {"format": "files", "label_from_folder": labels}
        by_count = "num_shards" in cuts and not splits
        foresight = Foresight.ROW_COUNTS if by_count else Foresight.FILE_SIZES
        data = blobs([1, *sizes])
        check_property(lambda at: small_files(at, data), foresight, segment_bytes, options)

    @settings(max_examples=40)
    @given(
        SIZES,
        st.integers(200, 9000),
        BY_SIZE,
        st.sampled_from(SPLITS),
        st.sampled_from(["a.tfrecord", "a.tfrecord.gz", "none", "gzip"]),
    )
    def test_tfrecords(self, sizes, segment_bytes, cuts, splits, kind):
        def make_input(at):
            data = blobs([1, *sizes])
            if "." in kind:
                return unindexed(at / kind, data)
            return indexed(at, data, num_shards=2, compression=kind, split="a=0.5,b=0.5")

        check_property(make_input, Foresight.RECORD_SIZES, segment_bytes, cuts | splits)

    @settings(max_examples=40)
    @given(st.integers(0, 300), st.integers(1, 90), st.integers(200, 9000), BY_COUNT, st.booleans())
    def test_counted_rows(self, rows, group_rows, segment_bytes, cuts, as_text):
        def make_input(at):
            if as_text:
                return text_file(
                    at / "a.csv", "id,x\n" + "".join(f"{i},{i / 7}\n" for i in range(rows + 1))
                )
            return parquet(at / "a.parquet", table(rows), row_group_size=group_rows)

        check_property(make_input, Foresight.ROW_COUNTS, segment_bytes, cuts)

    @settings(max_examples=25)
    @given(
        st.lists(st.integers(17_000, 60_000), min_size=1, max_size=30),
        st.integers(1, 9),
        st.integers(10_000, 400_000),
        st.sampled_from([*SPLITS, {"split": "a=0.5,b=0.5", "split_key": "bytes"}]),
    )
    def test_large_records(self, sizes, group_rows, shard_size, splits):
        def make_input(at):
            return parquet(at / "a.parquet", blobs(sizes), row_group_size=group_rows)

        check_property(
            make_input, Foresight.SIZING_PASS, 50_000, {"shard_size": shard_size} | splits
        )

    @pytest.mark.parametrize("more", [*SPLITS, *PACKED, SPLITS[1] | PACKED[0]], ids=str)
    def test_data_from_memory(self, tmp_path, monkeypatch, more):
        monkeypatch.setattr("tfshard.job.spool._FILE_BYTES", 5000)
        small_pieces(monkeypatch, 9000)
        batches, output = table(3000).to_batches(100), tmp_path / "out"

        def write():
            tfshard.write(batches, output, shard_size="6kB", **more)

        assert_routes_agree(write, output, Foresight.SIZING_PASS)

    def test_bad_rows_among_large_records(self, tmp_path, monkeypatch):
        small_pieces(monkeypatch, 100_000)
        data = blobs([20_000] * 40).append_column("n", pa.array([i * 4 for i in range(40)]))
        source = parquet(tmp_path / "a.parquet", data, row_group_size=7)
        schema = text_file(
            tmp_path / "s.yaml", "features: [{name: bytes, type: binary}, {name: n, type: int8}]"
        )
        options, output = (
            {"shard_size": "90kB", "schema": schema, "max_bad_rows": 9},
            tmp_path / "o",
        )
        assert_routes_agree(
            lambda: steps.convert(source, output, **options), output, Foresight.SIZING_PASS
        )
        assert manifest_of(output).bad_rows.count == 8

    def test_a_record_that_holds_records_misleads_no_cut(self, tmp_path, monkeypatch):
        inner = unindexed(tmp_path / "inner.tfrecord", blobs([50] * 40)).read_bytes()
        source = unindexed(tmp_path / "a.tfrecord", pa.table({"bytes": [inner] * 9}))
        small_pieces(monkeypatch, 2500)
        output = tmp_path / "out"
        assert_routes_agree(
            lambda: steps.convert(source, output, shard_size=9000), output, Foresight.RECORD_SIZES
        )

    @pytest.mark.parametrize("workers", [2, 7])
    def test_any_number_of_workers(self, tmp_path, monkeypatch, workers):
        small_pieces(monkeypatch)
        source = parquet(tmp_path / "a.parquet", table(5000), row_group_size=70)
        output = tmp_path / "out"
        assert_routes_agree(
            lambda: tfshard.convert(source, output, num_shards=3, workers=workers),
            output,
            Foresight.ROW_COUNTS,
        )


def unchanged(batch):
    return batch


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"shuffle": True}, "shuffle"),
        ({"transform": unchanged}, "transform"),
        ({"compression": "gzip"}, "compress"),
        ({"columns": "id"}, "only once they are encoded"),
        ({"columns": "id", "num_shards": 2, "max_bad_rows": 1}, "only once they are encoded"),
    ],
)
def test_a_job_that_cannot_tell_its_cuts_is_staged(tmp_path, options, reason):
    source = parquet(tmp_path / "a.parquet", blobs([20_000] * 5))
    assert tfshard.preview(source).route == "direct"
    preview = tfshard.preview(source, **options)
    assert preview.route == "staged" and reason in preview.route_reason
    with watched_routes() as chosen:
        steps.convert(source, tmp_path / "out", **options)
    assert chosen == [Foresight.NONE]


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_files_that_data_from_memory_embeds_are_not_read_twice(tmp_path, options):
    data = pa.table({"file": [str(text_file(tmp_path / "a.txt", "text"))]})
    with watched_routes() as chosen:
        tfshard.write(data, tmp_path / "out", embed="file", **options)
    assert chosen == [Foresight.NONE]


def test_sampling_data_from_memory_holds_few_of_its_records(tmp_path, monkeypatch):
    flags = pa.table({f"answer_to_question_{n}": np.zeros(80_000, bool) for n in range(30)})
    real, held, before = TFRecordShards.size_on_disk, [], pa.total_allocated_bytes()

    def measure(self, block):
        held.append(pa.total_allocated_bytes() - before)
        return real(self, block)

    monkeypatch.setattr(TFRecordShards, "size_on_disk", measure)
    tfshard.write(flags.to_batches(2000), tmp_path / "out", compression="gzip")
    assert max(held) < 30 << 20  # the one segment's records take 75 MB


def test_files_whose_content_is_parsed_are_not_sized_from_the_listing(tmp_path):
    for number in (1, 300, 70_000):
        text_file(tmp_path / "in" / f"{number}.n", str(number))
    schema = text_file(tmp_path / "s.yaml", "features: [{name: bytes, type: string}]")
    with watched_routes() as chosen:
        steps.convert(tmp_path / "in", tmp_path / "out", format="files", schema=schema)
    assert chosen == [Foresight.NONE]
    assert columns(tmp_path / "out") == {"bytes": ["1", "300", "70000"]}


def test_sizing_small_files_reads_none_of_them(tmp_path, monkeypatch):
    source, real = small_files(tmp_path / "in", blobs([100] * 20)), writing.plan_writing

    def restore_and_plan(*arguments):
        (tmp_path / "away").rename(source)
        return real(*arguments)

    def hide_and_forecast(*arguments, real=writing.forecast_segment):
        source.rename(tmp_path / "away")
        return real(*arguments)

    monkeypatch.setattr(writing, "forecast_segment", hide_and_forecast)
    monkeypatch.setattr(writing, "plan_writing", restore_and_plan)
    steps.convert(source, tmp_path / "out")
    assert columns(tmp_path / "out")["bytes"] == blobs([100] * 20)["bytes"].to_pylist()


def test_an_input_that_changes_after_it_was_sized_fails_the_job(tmp_path, monkeypatch):
    source, real = parquet(tmp_path / "a.parquet", blobs([20_000] * 9)), writing.plan_writing
    change = blobs([20_001] * 8)
    monkeypatch.setattr(writing, "plan_writing", lambda *a: (parquet(source, change), real(*a))[1])
    with pytest.raises(ChangedError, match="a.parquet"):
        tfshard.convert(source, tmp_path / "out", shard_size="50kB")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("byte", [0, 3, 7])
def test_a_damaged_index_is_named_and_plans_nothing(tmp_path, byte):
    from tfshard.format.index import entry_position

    source = indexed(tmp_path / "in", blobs([100] * 50))
    index = source / manifest_of(source).shards[0].index
    content = bytearray(index.read_bytes())
    content[entry_position(20) + byte] ^= 0x81
    index.write_bytes(content)
    with pytest.raises(DataError, match=r"\.idx"):
        tfshard.convert(source, tmp_path / "out", shard_size=900)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("options", [{"num_shards": 4}, {"one_pass": True, "shard_size": "15kB"}])
def test_a_rerun_keeps_finished_tasks_unless_their_shards_are_gone(tmp_path, monkeypatch, options):
    small_pieces(monkeypatch)
    source = parquet(tmp_path / "a.parquet", table(1000), row_group_size=50)
    job = Job.of({"inputs": source, "output": tmp_path / "out"} | options)
    tfshard.convert(source, tmp_path / "undisturbed", **options)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writing, "add_up", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        run_convert(job)
    staged = sorted((tmp_path / "out").rglob("*.tfrecord"))
    staged[0].unlink()
    counters = run_convert(job).counters
    assert 0 < counters["reused_rows"] < 1000 and 0 < counters["reused_shards"] < len(staged)
    assert (counters["records"], counters["shards"]) == (1000, len(staged))
    assert files_in(tmp_path / "out") == files_in(tmp_path / "undisturbed")


def test_the_dry_run_gives_the_room_that_each_route_takes(tmp_path, monkeypatch):
    rows = np.arange(40_000)
    source = parquet(tmp_path / "a.parquet", {"id": rows, "text": [f"{i:040}" for i in rows]})
    real, found = writing.check_inputs_unchanged, []

    def measure(attempt, inputs):
        found.append(sum(map(len, files_in(attempt.output).values())))
        real(attempt, inputs)

    monkeypatch.setattr(writing, "check_inputs_unchanged", measure)
    cases = [
        ({}, "staged"),
        ({"shuffle": True}, "staged"),
        ({"compression": "gzip"}, "staged"),
        ({"num_shards": 3}, "direct"),
        ({"one_pass": True}, "one-pass"),
        ({"one_pass": True, "compression": "gzip", "split": "a=0.96,b=0.04"}, "one-pass"),
    ]
    for options, route in cases:
        steps.convert(source, tmp_path / str(len(found)), **options)
        preview = tfshard.preview(source, **options)
        assert preview.route == route and f"Route: {route}, because" in str(preview)
        assert preview.room == pytest.approx(found[-1], rel=0.05), options


def test_the_dry_run_sees_past_the_first_row_groups(tmp_path):
    with pq.ParquetWriter(source := tmp_path / "a.parquet", blobs([]).schema) as writer:
        writer.write_table(blobs([50_000] * 100))
        writer.write_table(blobs([300] * 40_000), 15_000)
    preview, manifest = tfshard.preview(source), tfshard.convert(source, tmp_path / "out")
    assert (preview.rows, preview.route) == (40_100, "staged")
    assert preview.splits["train"].bytes == pytest.approx(manifest.bytes, rel=0.02)


def no_rows(batch):
    return batch[:0]


def test_a_dry_run_without_a_record_claims_no_room(tmp_path):
    preview = tfshard.preview(parquet(tmp_path / "a.parquet", table(9)), transform=no_rows)
    assert "gave no record" in preview.warnings[-1] and "Room" not in str(preview)
