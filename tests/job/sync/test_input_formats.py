"""Each kind of input tells a sync which file a record came from."""

import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

import tfshard
from support.avro_files import avro_file
from support.jobs import manifest_of, small_pieces, text_file
from support.syncs import day, file_counts, sync
from tfshard.codec import Codec
from tfshard.schemas import Feature, Schema


def _json_lines(table, path):
    path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))


def _gzip_csv(table, path):
    pa.csv.write_csv(table, path)
    path.write_bytes(gzip.compress(path.read_bytes()))


def _avro(table, path):
    fields = [{"name": "id", "type": "long"}, {"name": "name", "type": "string"}]
    schema = {"type": "record", "name": "row", "fields": fields}
    avro_file(path, schema, table.to_pylist(), sync_interval=100)


def _tfrecord(table, path):
    codec = Codec(Schema((Feature("id", pa.int64()), Feature("name", pa.string()))))
    path.write_bytes(b"".join(bytes(codec.encode(batch).data) for batch in table.to_batches()))


WRITERS = {
    "csv": pa.csv.write_csv,
    "csv.gz": _gzip_csv,
    "jsonl": _json_lines,
    "json": lambda table, path: path.write_text(json.dumps(table.to_pylist(), indent=1)),
    "parquet": lambda table, path: pq.write_table(table, path, row_group_size=7),
    "avro": _avro,
    "orc": lambda table, path: pa.orc.write_table(table, path, batch_size=7, stripe_size=64),
    "arrow": lambda table, path: pa.feather.write_feather(table, path, chunksize=7),
    "npz": lambda table, path: np.savez(path, id=table["id"].to_numpy()),
    "tfrecord": _tfrecord,
    "npy": lambda table, path: np.save(path, table["id"].to_numpy()),
    "txt": lambda table, path: np.savetxt(path, table["id"].to_numpy()),
}
MIXED = ["csv", "parquet", "jsonl", "arrow", "csv.gz"]


def write(kind, number, count, first=0):
    kind = MIXED[number % len(MIXED)] if kind == "mixed" else kind
    ids = range(1000 * number + first, 1000 * number + first + count)
    names = pa.array([f"name\n{id}" if kind == "csv" else f"name {id}" for id in ids], pa.string())
    path = Path("in", f"{number}.{kind}")
    path.parent.mkdir(exist_ok=True)
    WRITERS[kind](pa.table({"id": pa.array(ids, pa.int64()), "name": names}), path)
    return path


def some_twice(batch):
    rows = np.arange(len(batch))
    return batch.take(rows.repeat(batch["id"].to_numpy() % 3))


@pytest.mark.parametrize("kind", [*WRITERS, "mixed"])
def test_only_the_records_of_a_changed_file_go(kind, monkeypatch):
    small_pieces(monkeypatch, 400)  # which cuts the large files, and joins the small ones
    options = {"npy": {}, "txt": {"format": "lines"}}.get(kind, {"transform": some_twice})
    files = [write(kind, number, count) for number, count in enumerate([0, 40, 3, 0, 1, 50, 20])]
    sync(**options)
    files[1].unlink()
    write(kind, 3, 5)
    write(kind, 5, 45, first=100)
    assert file_counts(sync(**options)) == (0, 2, 1)
    write(kind, 4, 0)
    assert file_counts(sync(**options)) == (0, 1, 0)


def test_a_file_that_is_cut_into_slices(monkeypatch):
    monkeypatch.setattr("tfshard.job.slicing._LEAST_FILES", 4)
    text_file(Path("in/image.bin"), "x")

    def listing(number, count):
        lines = (f"{100 * number + row},image.bin\n" for row in range(count))
        text_file(Path(f"in/{number}.csv"), "id,image\n" + "".join(lines))

    for number, count in enumerate([7, 0, 9, 1, 0, 13, 6]):
        listing(number, count)
    sync(embed="image")
    listing(2, 3)
    listing(3, 2)
    assert file_counts(sync(embed="image")) == (0, 2, 0)


NAMING_COLUMNS = {
    "split-key": {"split": "a=0.5,b=0.5", "split_key": "id"},
    "split-column": {"split_column": "id"},
    "columns": {"columns": "id"},
    "embed": {"embed": "image"},
    "tensor": {"tensor": "id"},
}


@pytest.mark.parametrize("name", NAMING_COLUMNS)
def test_a_file_that_is_emptied_needs_no_columns(name):
    options = NAMING_COLUMNS[name]
    text_file(Path("in/image.bin"), "x")
    for id in range(3):
        text_file(Path(f"in/{id}.jsonl"), json.dumps({"id": id, "image": "image.bin"}))
    sync(**options)
    text_file(Path("in/1.jsonl"), "")
    assert tfshard.preview("in", "out", sync=True, **options).changes["records_dropped"] == 1
    assert file_counts(sync(**options)) == (0, 1, 0)


def test_the_only_changed_file_may_have_only_bad_rows():
    day(1)
    day(2)
    sync(max_bad_rows=5)
    text_file(Path("in/day-2.csv"), "id,value,name\n1,2,3,4\n")
    assert sync(max_bad_rows=5).records == 10
    assert manifest_of("out").bad_rows.count == 1


def test_small_files_that_are_given_through_another_folder_get_its_paths():
    for name in ("cats/1.jpg", "cats/2.jpg", "cats/3.jpg", "dogs/1.jpg"):
        text_file(Path("in", name), name)
    sync("in/cats")
    assert file_counts(sync(["in/cats", "in/dogs"])) == (1, 0, 0)
    Path("in/cats/3.jpg").unlink()
    assert file_counts(sync(["in/cats", "in/dogs"])) == (0, 0, 1)
    assert file_counts(sync("in")) == (0, 3, 0)
    assert "paths started at" in manifest_of("out").warnings[0]
    assert file_counts(sync("in/cats")) == (0, 2, 1)
