import contextlib
import gzip
import io
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support import foreign, stores, view_kinds
from support.datasets import edit_manifest, numbered, write_dataset
from support.frameworks import plain, tensor_batch
from support.go_programs import install_fake_gcs
from support.local_ray import local_ray
from tfshard.errors import ChangedError
from tfshard.storage import Store

BLOCK_BYTES = 512 << 10
ROWS = 6000


@pytest.fixture(scope="module")
def in_ray():
    with local_ray() as run:
        yield run


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """One file of 12 blocks. Its records grow, so equal counts are not equal sizes."""
    folder = tmp_path_factory.mktemp("large")
    texts = [f"{i:05}" * (1 + i // 14) for i in range(ROWS)]
    manifest = write_dataset(folder, pa.record_batch({"id": range(ROWS), "text": texts}), shards=1)
    assert manifest.bytes > 12 * BLOCK_BYTES
    return folder, (folder / manifest.shards[0].path).read_bytes(), texts


def read_blocks(in_ray, path, **options):
    """The count that is known beforehand, the number of read tasks, and the blocks."""

    def work():
        import ray

        import tfshard.ray

        dataset = tfshard.ray.read(path, **options)
        plan = dataset._logical_plan.dag
        known, tasks = plan.infer_metadata().num_rows, plan.num_outputs
        return known, tasks, ray.get(dataset.to_arrow_refs())

    return in_ray(work)


@pytest.mark.full
@pytest.mark.parametrize("form", ["indexed", "gzip", "unindexed", "unindexed gzip", "adopted gzip"])
def test_one_large_file_comes_in_bounded_blocks(in_ray, large, tmp_path, form):
    path, data, texts = large
    if form == "gzip":
        table = tfshard.open(path).to_arrow().combine_chunks()
        write_dataset(path := tmp_path, table.to_batches()[0], shards=1, compression="gzip")
    elif form != "indexed":
        members = gzip.compress(data[:1000], 1) + gzip.compress(data[1000:], 1)
        ((path := tmp_path) / "data.tfrecord").write_bytes(data if form == "unindexed" else members)
        if form == "adopted gzip":
            foreign.adopt(path, path)

    known, tasks, blocks = read_blocks(in_ray, path, block_bytes=BLOCK_BYTES)

    assert known == ROWS
    assert (tasks == 1) if form in ("unindexed gzip", "adopted gzip") else (tasks >= 12)
    assert max(block.nbytes for block in blocks) <= 1.5 * BLOCK_BYTES
    assert pa.concat_tables(blocks).to_pydict() == {"id": list(range(ROWS)), "text": texts}


@pytest.mark.full
@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("type", [pa.binary(), pa.list_(pa.float32(), 2500)], ids=str)
def test_blocks_stay_bounded_when_nulls_come_before_large_values(in_ray, tmp_path, type, indexed):
    value = bytes(10_000) if type == pa.binary() else np.ones(2500, "float32")
    values = pa.array([None] * 300 + [value] * 310, type)
    write_dataset(tmp_path, pa.record_batch({"id": range(610), "x": values}), shards=1)
    path = (
        tmp_path if indexed else shutil.copy(*tmp_path.glob("*.tfrecord"), tmp_path / "a.tfrecord")
    )
    if not indexed:
        (tmp_path / "_manifest.json").unlink()
    _, _, blocks = read_blocks(in_ray, path, block_bytes=BLOCK_BYTES)
    assert max(block.nbytes for block in blocks) <= 1.5 * BLOCK_BYTES
    assert pa.concat_tables(blocks)["id"].to_pylist() == list(range(610))


@pytest.mark.full
def test_a_task_reads_by_the_index_when_small_records_come_first(in_ray, tmp_path):
    values = [None] * 5000 + [bytes(10_000)] * 300
    write_dataset(tmp_path, pa.record_batch({"id": range(5300), "x": values}), shards=1)

    def work():
        from unittest.mock import patch

        from tfshard.ray.tasks import read_records
        from tfshard.reader.dataset import reader_of
        from tfshard.reader.indexed import IndexedRecords

        reads, read = [], IndexedRecords.block

        def noted(*arguments):
            block = read(*arguments)
            reads.append(block.nbytes)
            return block

        with (
            patch("tfshard.reader.record_ranges._LOCAL_BYTES", 100_000),
            patch.object(IndexedRecords, "block", noted),
        ):
            reader = reader_of(tfshard.open(tmp_path))
            batches = list(read_records(reader, BLOCK_BYTES, 7, 5290))
        return max(reads), pa.Table.from_batches(batches)["id"].to_pylist()

    largest, ids = in_ray(work)
    assert 50_000 < largest <= 200_000
    assert ids == list(range(7, 5290))


@pytest.mark.full
def test_nulls_are_decoded_in_parts_of_the_room_that_they_take(in_ray):
    def work():
        from tfshard.codec import Codec
        from tfshard.ray.tasks import bounded_ranges
        from tfshard.schemas import Feature, Schema

        schema = Schema((Feature("x", pa.list_(pa.float32(), 2500)),))
        block = Codec(schema).encode(pa.record_batch({"x": pa.nulls(25, schema.features[0].type)}))
        return list(bounded_ranges(block, schema, 100_000))

    assert in_ray(work) == [(0, 10), (10, 20), (20, 25)]


@pytest.mark.full
def test_tensors_come_as_ndarrays(in_ray, tmp_path):
    def ramp(dtype, *shape):
        return np.arange(np.prod(shape)).reshape(shape).astype(dtype)

    columns = {
        "image": ("uint8", (2, 3), [ramp("uint8", 2, 3) + n for n in range(4)]),
        "vector": ("float32", (3,), [ramp("float32", 3) + n for n in range(4)]),
        "frames": ("float32", (None, 2), [ramp("float32", n, 2) for n in (1, 3, 0, 2)]),
        "tokens": ("int32", (None,), [ramp("int32", 2), None, ramp("int32", 0), ramp("int32", 5)]),
        "absent": ("int16", (2,), [ramp("int16", 2), None, None, ramp("int16", 2) + 1]),
        "mask": ("bool", (None, None), [ramp("bool", n, 4 - n) for n in (1, 2, 3, 2)]),
    }
    write_dataset(tmp_path, *tensor_batch(columns), shards=2)

    def work():
        import tfshard.ray

        return tfshard.ray.read(tmp_path).take_batch(4)

    batch = in_ray(work)

    assert (batch["image"].shape, batch["vector"].shape) == ((4, 2, 3), (4, 3))
    for name, (dtype, _, arrays) in columns.items():
        assert plain(list(batch[name])) == plain(arrays), name
        assert batch[name][0].dtype == dtype


@pytest.mark.full
def test_split_columns_and_an_empty_split(in_ray, tmp_path):
    splits = {"train": numbered(9), "test": numbered(4, 100), "none": numbered(1).slice(0, 0)}
    write_dataset(tmp_path, splits)
    _, _, blocks = read_blocks(in_ray, tmp_path, split="test", columns=["id"])
    assert pa.concat_tables(blocks).to_pydict() == {"id": [100, 101, 102, 103]}
    known, _, blocks = read_blocks(in_ray, tmp_path, split="none")
    assert known == sum(map(len, blocks)) == 0
    with pytest.raises(AssertionError, match=r"UsageError: .* has 3 splits"):
        read_blocks(in_ray, tmp_path)


@pytest.mark.full
def test_damage_is_an_error_that_names_the_record(in_ray, tmp_path):
    shard = tmp_path / write_dataset(tmp_path, numbered(9), shards=1).shards[0].path
    shard.write_bytes(foreign.flipped(shard.read_bytes(), 20))
    with pytest.raises(AssertionError, match=rf"DataError: .*{shard.name}, record 0"):
        read_blocks(in_ray, tmp_path)


def linked_shards(folder, count):
    """Writes a dataset of `count` shards, which are all one file of the ids 0 to 3."""
    (shard,) = write_dataset(folder, numbered(4), shards=1).shards
    shards = tuple(msgspec.structs.replace(shard, path=f"{at:04}.tfrecord") for at in range(count))
    for each in shards:
        os.link(folder / shard.path, folder / each.path)
    (folder / shard.path).unlink()
    edit_manifest(folder, shards=shards, warnings=tuple(f"of {each.path}" for each in shards))


@pytest.mark.full
@pytest.mark.parametrize("path", ["day", "day/*[1-9].tfrecord", "."], ids=["one", "glob", "joined"])
def test_what_a_task_carries_and_fetches_does_not_grow_with_the_shards(in_ray, tmp_path, path):
    def cost_of_a_task(count):
        linked_shards(tmp_path / f"{count:04}" / "day", count)

        def work():
            from unittest.mock import patch

            from ray import cloudpickle

            import tfshard.ray
            from tfshard.storage.local import LocalBackend

            read = tfshard.ray.read(tmp_path / f"{count:04}" / path)._logical_plan.dag
            carried = cloudpickle.dumps(read.datasource.get_read_tasks(1)[-1])
            with patch.object(LocalBackend, "read_bytes", side_effect=AssertionError("a manifest")):
                blocks = list(cloudpickle.loads(carried)())
            return len(carried), pa.concat_tables(blocks)["id"].to_pylist()

        return in_ray(work)

    (few, ids), (many, same_ids) = cost_of_a_task(10), cost_of_a_task(1000)
    assert ids == same_ids == [0, 1, 2, 3]
    assert many == few


@pytest.mark.full
def test_a_read_outlives_an_append_but_not_an_overwrite(in_ray, tmp_path):
    def work():
        import tfshard.ray

        def ids(dataset):
            return [row["id"] for row in dataset.take_all()]

        manifest = write_dataset(tmp_path, numbered(9))
        before_append, before_overwrite = (tfshard.ray.read(tmp_path) for _ in range(2))
        later = write_dataset(tmp_path, numbered(9, 9), commit="000002bbbbbbbbbb").shards
        edit_manifest(tmp_path, shards=manifest.shards + later)
        assert ids(before_append) == list(range(9))
        edit_manifest(tmp_path, shards=later)
        (tmp_path / manifest.shards[1].path).unlink()
        with pytest.raises(ChangedError, match="was overwritten or removed after"):
            ids(before_overwrite)

    in_ray(work)


@pytest.mark.full
def test_every_kind_of_dataset_gives_its_records_in_order(in_ray, tmp_path):
    install_fake_gcs()  # it cannot be fetched from where Ray and its emulator run

    def work():
        import tfshard.ray

        for kind, (dataset, ids) in view_kinds.write_kinds(tmp_path)().items():
            read = tfshard.ray.read(dataset, override_num_blocks=3)
            assert read._logical_plan.dag.infer_metadata().num_rows == len(ids), kind
            rows = read.take_all()
            assert [row["id"] for row in rows] == ids, kind
            assert rows == dataset.to_arrow().to_pylist(), kind

    in_ray(work)


@pytest.mark.full
@pytest.mark.parametrize("columns", [None, ["pair", "id"]])
def test_a_list_is_read_as_its_join_and_only_tasks_scan_it(in_ray, tmp_path, columns):
    pairs = pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2))
    write_dataset(tmp_path / "a", pa.record_batch({"id": pa.array([0, 1], "int8"), "pair": pairs}))
    write_dataset(tmp_path / "b", numbered(3, 1000), compression="gzip")
    foreign.write(tmp_path / "c.tfrecord", [foreign.example(id=[7], pair=[5.0, 6.0])])
    foreign.write(tmp_path / "d.tfrecord", [foreign.example(id=[8])], gzip.compress)
    foreign.write(tmp_path / "empty.tfrecord", [])
    paths = [tmp_path / n for n in ("c.tfrecord", "a", "empty.tfrecord", "d.tfrecord", "b")]

    def work():
        from unittest.mock import patch

        import ray

        import tfshard.ray
        from tfshard.reader.unindexed_records import UnindexedRecords

        with patch.object(UnindexedRecords, "_scan", side_effect=AssertionError("scanned here")):
            read = tfshard.ray.read(paths, columns=columns)
        blocks = [block for block in ray.get(read.to_arrow_refs()) if len(block)]
        assert len(blocks) >= 4 and all(block.schema == blocks[0].schema for block in blocks)
        assert blocks[0].schema.field("pair").type.shape == (2,)
        return [plain(list(row.values())) for block in blocks for row in block.to_pylist()]

    rows = tfshard.open(paths, columns=columns).to_arrow().to_pylist()
    assert in_ray(work) == [plain(list(row.values())) for row in rows]


@pytest.mark.full
def test_a_view_of_large_records_comes_in_bounded_blocks(in_ray, large):
    path, _, texts = large
    order = np.random.default_rng(0).permutation(ROWS // 2)
    view = tfshard.open(path).filter(f"id >= {ROWS // 2}").select(order)
    known, tasks, blocks = read_blocks(in_ray, view, block_bytes=BLOCK_BYTES, columns=["text"])
    assert known == ROWS // 2 and tasks >= 9
    assert max(block.nbytes for block in blocks) <= 1.5 * BLOCK_BYTES
    assert pa.concat_tables(blocks).to_pydict() == {"text": [texts[ROWS // 2 + i] for i in order]}


@pytest.mark.full
def test_tasks_share_a_views_indices_scan_and_manifests(in_ray, tmp_path):
    linked_shards(tmp_path, 200)

    def work():
        from unittest.mock import patch

        from ray import cloudpickle

        import tfshard.ray
        from tfshard.reader.views.filtering import FilterView
        from tfshard.storage.local import LocalBackend

        def tasks(view, count):
            return tfshard.ray.read(view)._logical_plan.dag.datasource.get_read_tasks(count)

        twos = tfshard.open(tmp_path).filter("id = 2")
        assert len(tasks(twos, 4)) <= 5  # not one for each shard
        carried = list(map(cloudpickle.dumps, tasks(twos.select(np.arange(50_000) % 200), 100)))
        with patch.object(FilterView, "_scan_on", side_effect=AssertionError("a scan")):
            blocks = list(cloudpickle.loads(carried[0])())
            with patch.object(LocalBackend, "read_bytes", side_effect=AssertionError("a manifest")):
                blocks += cloudpickle.loads(carried[-1])()
        return max(map(len, carried)), set(pa.concat_tables(blocks)["id"].to_pylist())

    largest, ids = in_ray(work)
    assert largest < 4000 and ids == {2}


@pytest.mark.full
def test_workers_fill_and_use_a_datasets_cache(in_ray, tmp_path):
    install_fake_gcs()

    def work():
        import tfshard.ray

        with stores.bucket("gs") as bucket:
            write_dataset(f"{bucket.url}/a", numbered(30), store=Store(bucket.options))
            options = {"storage_options": bucket.options, "cache": tmp_path, "cache_size": "9MB"}
            dataset, downloads = tfshard.open(f"{bucket.url}/a", **options), []
            for source in (dataset, dataset, dataset.select(slice(None))):
                bucket.proxy.reset()
                rows = tfshard.ray.read(source, override_num_blocks=1).take_all()
                assert [row["id"] for row in rows] == list(range(30))
                targets = (request.target for request in bucket.proxy.requests)
                downloads.append(sum(".tfrecord" in t and "alt=media" in t for t in targets))
            return downloads

    first, *later = in_ray(work)
    assert first >= 3 and later == [0, 0]


@pytest.mark.full
def test_an_empty_view_keeps_its_columns(in_ray, tmp_path):
    write_dataset(tmp_path, numbered(9))

    def work():
        import tfshard.ray

        read = tfshard.ray.read(tfshard.open(tmp_path).filter("id < 0"))
        return read.columns(), read.take_all()

    assert in_ray(work) == (["id", "text"], [])


@pytest.mark.full
def test_what_cannot_be_honoured_is_refused(in_ray, tmp_path):
    write_dataset(tmp_path / "a", pa.record_batch({"id": [1], "file": [b"x"]}))
    foreign.write(tmp_path / "b.tfrecord", [foreign.example(id=[b"one"])])

    def work():
        from tfshard.ray import read

        path = tmp_path / "a"
        for source, options, message in [
            (tfshard.open(path), {"split": "train"}, "Pass split= to tfshard.open"),
            ([tfshard.open(path)], {"storage_options": {}}, "Pass storage_options= to"),
            (tfshard.open(path, decode={"file": "image"}), {}, "Leave decode= out"),
            (path, {"decode": True}, "Leave decode= out"),
            (path, {"cache": tmp_path}, "cache: this is an option of tfshard.open"),
            ([], {}, "the list is empty"),
        ]:
            with pytest.raises(tfshard.UsageError, match=message):
                read(source, **options)
        with pytest.raises(tfshard.DataError, match=r'column "id": .*a has .*b.tfrecord has'):
            read([path, tmp_path / "b.tfrecord"])
        return read([path, tmp_path / "b.tfrecord"], columns=["file"]).take_all()

    assert in_ray(work) == [{"file": b"x"}, {"file": None}]


@pytest.mark.full
def test_the_example_runs_without_tensorflow(in_ray, large, tmp_path):
    (tmp_path / "data.tfrecord").write_bytes(large[1])
    example = str(Path(__file__).parents[3] / "examples" / "read_with_ray.py")

    def work():
        with pytest.raises(ModuleNotFoundError):
            import tensorflow  # noqa: F401
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            runpy.run_path(example)["main"](str(tmp_path), BLOCK_BYTES)
        return printed.getvalue()

    found = re.search(r"read 6,000 rows in (\d+) blocks of at most ([\d,]+) bytes", in_ray(work))
    assert int(found[1]) >= 12
    assert int(found[2].replace(",", "")) <= 1.5 * BLOCK_BYTES


@pytest.mark.parametrize("extra", ["ray", "tensorflow"])
def test_a_missing_extra_is_named(extra):
    code = f"import sys; sys.modules[{extra!r}] = None; from tfshard.{extra} import *"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"[{extra}]" in result.stderr.splitlines()[-1]
