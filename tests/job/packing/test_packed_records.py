import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfshard
from support import steps
from support.jobs import (
    by_split,
    cli,
    columns,
    manifest_of,
    parquet,
    shard_bytes,
    small_pieces,
    text_file,
)
from tfshard import DataError, UsageError
from tfshard.job.packing.documents import frame_documents


def packed(documents, length):
    """The records of these documents, made one value at a time."""
    tokens, lengths = [], []
    for document in documents:
        for at, value in enumerate(document or ()):
            if not tokens or len(tokens[-1]) == length:
                tokens.append([])
                lengths.append([])
            if at == 0 or not lengths[-1]:
                lengths[-1].append(0)
            tokens[-1].append(value)
            lengths[-1][-1] += 1
    if tokens:
        tokens[-1] += [0] * (length - len(tokens[-1]))
    return {"tokens": tokens, "tokens_lengths": lengths}


def documents_of(sizes):
    """Documents of these sizes, in which no value occurs twice. None is a null."""
    values = iter(range(1, 1 << 30))
    return [None if size is None else [next(values) for _ in range(size)] for size in sizes]


def json_lines(path, rows):
    return text_file(path, "".join(json.dumps(row) + "\n" for row in rows))


def small_steps(monkeypatch, task=50, batch=20, chunk=100):
    """Puts the edges of segments, tasks, batches and reads inside documents and records."""
    small_pieces(monkeypatch, 300)
    monkeypatch.setattr("tfshard.job.packing.tasks.TASK_VALUES", task)
    monkeypatch.setattr("tfshard.job.packing.records._BATCH_VALUES", batch)
    monkeypatch.setattr("tfshard.writer.runs.CHUNK_BYTES", chunk)


DOCUMENTS = documents_of([at * 7 % 23 for at in range(60)])


@pytest.fixture
def source(tmp_path):
    return json_lines(
        tmp_path / "in.jsonl", [{"id": at, "tokens": each} for at, each in enumerate(DOCUMENTS)]
    )


@settings(max_examples=40)
@given(
    sizes=st.lists(st.none() | st.integers(0, 9) | st.integers(0, 150), min_size=1, max_size=30),
    length=st.integers(1, 40),
    edges=st.tuples(st.integers(30, 200), st.integers(1, 60), st.integers(1, 400)),
)
def test_no_value_is_lost_at_any_edge(tmp_path_factory, sizes, length, edges):
    folder, documents = tmp_path_factory.mktemp("pack"), documents_of(sizes)
    source = json_lines(folder / "in.jsonl", [{"tokens": each} for each in documents])
    with pytest.MonkeyPatch.context() as monkeypatch:
        small_steps(monkeypatch, *edges)
        steps.convert(source, folder / "out", pack=f"tokens={length}")
    assert columns(folder / "out") == packed(documents, length)


def test_the_command_packs_and_names_the_dropped_columns(tmp_path, source):
    done = cli("convert", source, "-o", tmp_path / "out", "--pack", "tokens=16")
    assert done.returncode == 0, done.stderr
    assert 'keeps only "tokens", and has dropped "id"' in done.stderr
    assert columns(tmp_path / "out") == packed(DOCUMENTS, 16)
    batch = next(tfshard.open(tmp_path / "out").batches(4))
    assert batch["tokens"].shape == (4, 16)


def test_the_shards_do_not_depend_on_workers_or_edges(tmp_path, source, monkeypatch):
    options = {"pack": {"tokens": 16}, "shard_size": "1kB"}
    one = tfshard.convert(source, tmp_path / "one", workers=1, **options)
    small_steps(monkeypatch)
    many = tfshard.convert(source, tmp_path / "many", workers=3, **options)
    assert len(one.shards) > 1
    assert shard_bytes(tmp_path / "one", one) == shard_bytes(tmp_path / "many", many)


def test_the_statistics_are_those_of_the_packed_records(tmp_path, source):
    steps.convert(source, tmp_path / "out", pack="tokens=16")
    steps.write(tfshard.open(tmp_path / "out").to_arrow(), tmp_path / "copy")
    assert manifest_of(tmp_path / "out").statistics == manifest_of(tmp_path / "copy").statistics
    assert manifest_of(tmp_path / "out").inputs.rows == len(DOCUMENTS)
    assert cli("verify", tmp_path / "out").returncode == 0


@pytest.mark.parametrize(
    "options",
    [
        {"split": "train=0.6,test=0.4"},
        {"split": "train=0.6,test=0.4", "split_key": "id", "shuffle": True},
        {"shuffle": True, "seed": 3, "compression": "gzip", "num_shards": 3},
        {"where": "id >= 20", "record": "sequence"},
    ],
)
def test_each_split_is_its_unpacked_rows_joined(tmp_path, source, monkeypatch, options):
    small_steps(monkeypatch)
    steps.convert(source, tmp_path / "rows", **options)
    steps.convert(source, tmp_path / "out", pack="tokens=16", **options)
    for split in manifest_of(tmp_path / "rows").splits:
        rows = columns(tmp_path / "rows", split)["tokens"]
        assert columns(tmp_path / "out", split) == packed(rows, 16)


def repeat_id(batch):
    ids = batch["id"].to_pylist()
    return pa.record_batch({"tokens": pa.array([[i] * i for i in ids], pa.list_(pa.uint16()))})


def test_it_packs_what_a_transform_gives(tmp_path, source):
    steps.convert(source, tmp_path / "out", pack="tokens=32", transform=repeat_id)
    assert columns(tmp_path / "out") == packed([[i] * i for i in range(60)], 32)
    assert tfshard.open(tmp_path / "out")[0]["tokens"].dtype == np.uint16


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[1, 2, 3], [4, 5, 6]], pa.list_(pa.int8(), 3)),
        pa.array([[1, 2, 3], [4, 5, 6]], pa.large_list(pa.uint64())),
        pa.array([[1, 2, 3], [4, 5, 6]], pa.list_(pa.float32())),
        pa.array([[1, 2, 3], [4, 5, 6]], pa.list_(pa.float64())),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(1, 7).reshape(2, 3)),
    ],
    ids=lambda column: str(column.type),
)
@pytest.mark.parametrize("options", [{}, {"lossless": True}, {"tensor": "tokens"}])
def test_any_flat_list_of_numbers_packs(tmp_path, column, options):
    steps.write(pa.table({"tokens": column}), tmp_path / "out", pack="tokens=4", **options)
    assert columns(tmp_path / "out") == packed([[1, 2, 3], [4, 5, 6]], 4)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "uint32", "int64", "uint64"])
def test_values_come_back_from_batches_of_every_staged_width(tmp_path, dtype, shuffle):
    limits = np.iinfo(dtype)
    edges = [0, 1, 65_535, 65_536, 2**32 - 1, 2**32, -1, limits.min, limits.max]
    edges = [value for value in edges if limits.min <= value <= limits.max]
    for at, value in enumerate(edges):
        lists = pa.array([[value, 7, value], [], [value]], pa.list_(pa.from_numpy_dtype(dtype)))
        parquet(tmp_path / "in" / f"{at}.parquet", {"tokens": lists})
    with pytest.MonkeyPatch.context() as monkeypatch:
        small_pieces(monkeypatch, 1)
        steps.convert(tmp_path / "in", tmp_path / "rows", shuffle=shuffle)
        steps.convert(tmp_path / "in", tmp_path / "out", shuffle=shuffle, pack="tokens=5")
    assert columns(tmp_path / "out") == packed(columns(tmp_path / "rows")["tokens"], 5)


@pytest.mark.parametrize(("value", "width"), [(65_535, 2), (65_536, 4), (2**32, 8), (-1, 8)])
def test_a_document_is_staged_in_as_few_bytes_as_its_values_need(value, width):
    frames = frame_documents(np.full(1000, value), np.array([0, 1000]))
    assert len(frames.record(0)) // 1000 == width


def test_a_dataset_is_packed_in_place(tmp_path, source):
    steps.convert(source, tmp_path / "out")
    steps.convert(tmp_path / "out", tmp_path / "out", pack="tokens=16", overwrite=True)
    assert columns(tmp_path / "out") == packed(DOCUMENTS, 16)


def test_packing_a_packed_dataset_warns_of_its_padding(tmp_path, source):
    steps.convert(source, tmp_path / "out", pack="tokens=16")
    steps.convert(tmp_path / "out", tmp_path / "again", pack="tokens=8")
    assert any("padding included" in each for each in manifest_of(tmp_path / "again").warnings)


def test_it_writes_parquet(tmp_path, source):
    steps.convert(source, tmp_path / "out", pack="tokens=16", to="parquet")
    assert pq.read_table(tmp_path / "out").to_pydict() == packed(DOCUMENTS, 16)


def test_a_schema_file_names_and_types_the_documents(tmp_path, source):
    schema = text_file(
        tmp_path / "schema.yaml", "features:\n- {name: ids, source: tokens, type: list<uint16>}\n"
    )
    steps.convert(source, tmp_path / "out", pack="ids=16", schema=schema)
    dataset = tfshard.open(tmp_path / "out")
    assert dataset.schema.names == ["ids", "ids_lengths"]
    assert dataset[:]["ids"].dtype == np.uint16
    assert dataset[:]["ids"].tolist() == packed(DOCUMENTS, 16)["tokens"]


def test_an_append_starts_a_new_record_in_the_datasets_type(tmp_path):
    first = parquet(tmp_path / "a.parquet", {"tokens": pa.array([[1, 2, 3]], pa.list_(pa.uint8()))})
    steps.convert(first, tmp_path / "out", pack="tokens=2")
    second = json_lines(tmp_path / "b.jsonl", [{"tokens": [4]}, {"tokens": [5, 6]}])
    steps.convert(second, tmp_path / "out", pack="tokens=2", append=True)
    expected = {
        "tokens": [[1, 2], [3, 0], [4, 5], [6, 0]],
        "tokens_lengths": [[2], [1], [1, 1], [1]],
    }
    assert columns(tmp_path / "out") == expected
    too_large = json_lines(tmp_path / "c.jsonl", [{"tokens": [7]}, {"tokens": [300]}])
    with pytest.raises(DataError, match=r'c.jsonl, line 2, column "tokens"'):
        steps.convert(too_large, tmp_path / "out", pack="tokens=2", append=True)
    assert columns(tmp_path / "out") == expected


@pytest.mark.parametrize("upkeep", [None, "reshard", "compact"])
def test_an_append_keeps_the_length(tmp_path, source, upkeep):
    out = tmp_path / "out"
    steps.convert(source, out, pack="tokens=16", num_shards=3)
    if upkeep == "reshard":
        steps.convert(out, out, overwrite=True)
    elif upkeep == "compact":
        tfshard.compact(out)
    assert len(manifest_of(out).shards) == (1 if upkeep else 3)
    more = json_lines(tmp_path / "b.jsonl", [{"tokens": list(range(16))}])  # it would fit as it is
    for pack in ("tokens=8", None):
        with pytest.raises(UsageError, match="was written with --pack tokens=16"):
            steps.convert(more, out, pack=pack, append=True)
    steps.convert(more, out, pack="tokens=16", append=True)
    assert columns(out)["tokens"] == [*packed(DOCUMENTS, 16)["tokens"], list(range(16))]


def test_a_sync_moves_no_document_to_another_split(tmp_path, source):
    def tokens(folder):
        found = by_split(tmp_path / folder, "tokens")
        return {split: set(np.ravel(records)) - {0} for split, records in found.items()}

    options = {"sync": True, "pack": "tokens=16", "split": "train=0.5,test=0.5"}
    steps.convert(source, tmp_path / "keyed", split_key="id", **options)
    steps.convert(source, tmp_path / "out", **options)
    more = json_lines(tmp_path / "more.jsonl", [{"id": 99, "tokens": [9999]}])
    steps.convert([source, more], tmp_path / "out", **options)  # only adds
    before = tokens("keyed")
    source.write_text(source.read_text().partition("\n")[2])  # an empty document goes
    for pack in ("tokens=16", None):
        with pytest.raises(UsageError, match="add --split-key"):
            steps.convert(source, tmp_path / "out", **options | {"pack": pack})
    steps.convert(source, tmp_path / "keyed", split_key="id", **options)
    assert tokens("keyed") == before


@pytest.mark.parametrize("condition", ["tokens IS NULL", "id = 3"])
def test_a_remembered_delete_is_not_passed_over(tmp_path, source, condition):
    out = tmp_path / "out"
    steps.convert(source, out)
    tfshard.delete(out, condition)
    options = {"pack": "tokens=16", "overwrite": True, "where": "id <> 3"}
    with pytest.raises(UsageError, match="--pack cannot test its documents"):
        steps.convert(source, out, **options)
    steps.convert(source, out, forget_deletes=True, **options)
    assert columns(out) == packed(DOCUMENTS[:3] + DOCUMENTS[4:], 16)


def test_a_null_value_is_a_bad_row(tmp_path):
    source = json_lines(tmp_path / "in.jsonl", [{"tokens": t} for t in ([1], [2, None], [3])])
    with pytest.raises(DataError, match=r'line 2, column "tokens": expected numbers to pack'):
        steps.convert(source, tmp_path / "out", pack="tokens=4")
    steps.convert(source, tmp_path / "out", pack="tokens=4", max_bad_rows=1)
    assert columns(tmp_path / "out") == packed([[1], [3]], 4)


def test_a_split_of_empty_documents_has_no_record(tmp_path):
    data = pa.table({"tokens": [[1], [], None], "part": ["train", "test", "test"]})
    steps.write(data, tmp_path / "out", pack="tokens=4", split_column="part")
    assert len(tfshard.open(tmp_path / "out", "train")) == 1
    assert len(tfshard.open(tmp_path / "out", "test")) == 0
    assert cli("info", tmp_path / "out").returncode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pack": "text=4"}, "Tokenize it with --transform"),
        ({"pack": "nested=4"}, "expected a list of numbers"),
        ({"pack": "words=4"}, "expected a list of numbers"),
        ({"pack": "token=4"}, '--pack.*"token"'),
        ({"pack": "tokens=4", "columns": "text"}, '--pack.*"tokens"'),
        ({"pack": "tokens"}, "as in tokens=2048"),
        ({"pack": "tokens=0"}, "as in tokens=2048"),
        ({"pack": "tokens=99999999999"}, "as in tokens=2048"),
        ({"pack": "=4"}, "as in tokens=2048"),
        ({"pack": {"tokens": 4, "words": 4}}, "one column"),
        ({"pack": "tokens=4", "one_pass": True}, "not both"),
        ({"pack": "tokens=4", "record": "raw"}, "--record raw"),
    ],
)
def test_what_cannot_be_packed_is_refused(tmp_path, options, message):
    data = pa.table({"tokens": [[1]], "text": ["a"], "nested": [[[1]]], "words": [["a"]]})
    with pytest.raises(UsageError, match=message):
        steps.write(data, tmp_path / "out", **options)
    assert not (tmp_path / "out" / "_manifest.json").exists()


def test_a_preview_estimates_the_packed_records(tmp_path, source):
    preview = tfshard.preview(source, pack="tokens=16")
    manifest = tfshard.convert(source, tmp_path / "out", pack="tokens=16")
    assert preview.schema == manifest.schema
    size = sum(shard.bytes for shard in manifest.shards)
    assert preview.splits["train"].bytes == pytest.approx(size, rel=0.05)


def test_tensorflow_reads_the_records(tmp_path, source, tf):
    from tfshard.tensorflow import load

    steps.convert(source, tmp_path / "out", pack="tokens=16")
    (batch,) = load(tmp_path / "out", batch_size=1000, shuffle=False)
    expected = packed(DOCUMENTS, 16)
    assert batch["tokens"].numpy().tolist() == expected["tokens"]
    assert batch["tokens_lengths"].to_list() == expected["tokens_lengths"]
