"""tfshard.open([a, b]): its order, its joint schema, and what it refuses."""

import gzip
import io
import pickle
import threading
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support.datasets import edit_manifest, numbered, record_offsets, write_dataset
from support.foreign import example, flipped, write
from tfshard import DataError, Feature, Schema, UsageError
from tfshard.reader.dataset import reader_of
from tfshard.reader.indexed import IndexedRecords
from tfshard.reader.views import part_reads
from tfshard.schemas.tensors import Tensor


def column(folder, feature, values, record="example"):
    """A dataset of `id` and one more feature."""
    schema = Schema((Feature("id", pa.int64()), feature), record)
    arrays = [pa.array(range(len(values))), pa.array(values, feature.type)]
    write_dataset(folder, pa.record_batch(arrays, schema.names), schema, 1)
    return folder


def x(type, **fields):
    return Feature("x", type, **fields)


@pytest.mark.parametrize("unasked_bytes", [0, 8 << 20])
def test_a_join_reads_as_a_list_of_its_parts_records(tmp_path, monkeypatch, unasked_bytes):
    monkeypatch.setattr(part_reads, "_UNASKED_BYTES", unasked_bytes)
    write_dataset(tmp_path / "a", numbered(40))
    write_dataset(tmp_path / "empty", numbered(1).slice(0, 0))
    write_dataset(tmp_path / "b", numbered(1, 40))
    write_dataset(tmp_path / "c", numbered(30, 41), compression="gzip")
    for at in (0, 1):
        ids = range(71 + 9 * at, 80 + 9 * at)
        write(tmp_path / f"plain-{at}.tfrecord", [example(id=[i], text=[b"t"]) for i in ids])
    paths = [tmp_path / name for name in ("c", "empty", "plain-*.tfrecord", "b", "a")]
    model = [*range(41, 71), *range(71, 89), 40, *range(40)]
    joined = pickle.loads(pickle.dumps(tfshard.open(tuple(paths))))
    payloads = [part.record(at) for part in map(tfshard.open, paths) for at in range(len(part))]
    records, random = reader_of(joined).records, np.random.RandomState(0)

    assert [row["id"] for row in joined] == model
    assert records.extents().records.tolist() == [10, 10, 10, 9, 9, 1, 13, 13, 14]
    for _ in range(60):
        start, stop, most = random.randint(0, 95, 3).tolist()
        picks = random.randint(0, len(model), random.randint(12))
        assert joined[start:stop]["id"].tolist() == model[start:stop]
        assert joined[picks]["id"].tolist() == [model[at] for at in picks]

        asked, wanted = [], payloads[start:stop]

        def limit(sizes, asked=asked, most=most):
            asked.append(sizes.tolist())
            return min(len(sizes), most % 12)

        if len(wanted) > 1:
            assert records.block(start, stop, limit).payloads().to_pylist() == wanted[: most % 12]
            assert asked == [[len(payload) + 16 for payload in wanted]]
        if len(picks) > 1:
            found = records.take(picks, limit).payloads().to_pylist()
            assert found == [payloads[at] for at in picks[: most % 12]]


def test_a_list_of_one_is_that_one_and_datasets_keep_their_columns(tmp_path):
    write_dataset(tmp_path / "a", numbered(10))
    write_dataset(tmp_path / "b", numbered(5, 10))
    assert repr(tfshard.open([tmp_path / "a"])) == repr(tfshard.open(tmp_path / "a"))
    a, b = (tfshard.open(tmp_path / name, columns=["id"]) for name in "ab")
    assert list(tfshard.open([b.select([4, 0]), a.filter("id > 8")])) == [
        {"id": 14},
        {"id": 10},
        {"id": 9},
    ]
    assert tfshard.open([a, tmp_path / "b"], columns=["text"]).schema.names == ["text"]
    with pytest.raises(UsageError, match=r'"text" is read from .*b, and left out of .*a, which'):
        tfshard.open([a, tmp_path / "b"])
    with pytest.raises(UsageError, match='cannot change a Dataset that is open at "train"'):
        tfshard.open([a, b], split="test")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ([], "the list is empty"),
        ({"a", "b"}, "a set has no order"),
        (["a", 3], r"path\[1\]: expected a path or a Dataset, found int"),
        (["a", ["b"]], r"path\[1\]: expected a path or a Dataset, found list"),
        (io.StringIO("a\nb"), "expected a path or a URL, found StringIO"),
        (b"a", "expected a path or a URL, found bytes"),
    ],
)
def test_what_is_no_list_of_parts_is_refused(path, message):
    with pytest.raises(UsageError, match=message):
        tfshard.open(path)


def test_every_part_must_have_the_split_and_one_listed_twice_comes_twice(tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    write_dataset(a, {"train": numbered(3), "test": numbered(2, 3)})
    write_dataset(b, numbered(1, 5))
    assert tfshard.open([a, b], "train")[:]["id"].tolist() == [0, 1, 2, 5]
    with pytest.raises(UsageError, match='b has no split "test"'):
        tfshard.open([a, b], "test")
    with pytest.warns(UserWarning, match="is listed 2 times") as caught:
        assert tfshard.open([a, f"{a}/"], "test")[:]["id"].tolist() == [3, 4, 3, 4]
    assert caught[0].filename == __file__


def tensor(*shape):
    return x(pa.fixed_shape_tensor(pa.int32(), shape), tensor=Tensor("int32", shape))


@pytest.mark.parametrize(
    ("one", "ours", "other", "theirs", "type"),
    [
        (x(pa.int8()), [-1], x(pa.int64()), [1 << 40], pa.int64()),
        (x(pa.uint8()), [255], x(pa.int8()), [-1], pa.int16()),
        (
            x(pa.decimal128(5, 1)),
            [Decimal("1.5")],
            x(pa.decimal128(4, 2)),
            [Decimal("1.25")],
            pa.decimal128(6, 2),
        ),
        (x(pa.null()), [None], x(pa.string()), ["a"], pa.string()),
        (x(pa.string()), ["a"], x(pa.large_string()), ["b"], pa.large_string()),
        (x(pa.list_(pa.int8(), 2)), [[1, 2]], x(pa.list_(pa.int32())), [[3]], pa.list_(pa.int32())),
    ],
)
def test_types_widen_as_in_an_append(tmp_path, one, ours, other, theirs, type):
    a, b = column(tmp_path / "a", one, ours), column(tmp_path / "b", other, theirs)
    for paths, values in (([a, b], ours + theirs), ([b, a], theirs + ours)):
        assert tfshard.open(paths).to_arrow()["x"].combine_chunks() == pa.array(values, type)


def test_tensors_of_two_shapes_keep_theirs(tmp_path):
    a, b = column(tmp_path / "a", tensor(2), [[1, 2]]), column(tmp_path / "b", tensor(1), [[3]])
    assert [row["x"].tolist() for row in tfshard.open([a, b])] == [[1, 2], [3]]


@pytest.mark.parametrize(
    ("one", "ours", "other", "theirs"),
    [
        (x(pa.int64()), [1], x(pa.string()), ["a"]),
        (x(pa.int64()), [1], x(pa.float32()), [1.0]),
        (x(pa.float32()), [1.0], x(pa.float64()), [1.0]),
        (x(pa.int64()), [-1], x(pa.uint64()), [1 << 63]),
        (x(pa.timestamp("s")), [1], x(pa.timestamp("ms")), [1]),
        (x(pa.decimal128(5, 1)), [1], x(pa.string()), ["1"]),
        (x(pa.int64()), [1], x(pa.list_(pa.int64())), [[1]]),
        (x(pa.int64()), [1], x(pa.int64(), key="other"), [1]),
        (x(pa.list_(pa.int32(), 2)), [[1, 2]], tensor(2), [[1, 2]]),
        (x(pa.int64(), labels=("a", "b")), [0], x(pa.int64(), labels=("b", "a")), [0]),
    ],
)
def test_a_column_that_is_stored_in_two_ways_is_refused_unless_left_out(
    tmp_path, one, ours, other, theirs
):
    a, b = column(tmp_path / "a", one, ours), column(tmp_path / "b", other, theirs)
    for paths in ([a, b], [b, a]):
        with pytest.raises(DataError, match=rf'"x": {paths[0]} .*{paths[1]} .* with columns='):
            tfshard.open(paths)
        joined = tfshard.open(paths, columns=["id"])
        assert list(joined) == [{"id": 0}, {"id": 0}]
    with pytest.raises(DataError, match='column "x"'):  # an outer view sees it too
        tfshard.open([joined, a], columns=["x"])


def test_record_kinds_and_keys_must_agree(tmp_path):
    a = column(tmp_path / "a", x(pa.int64()), [1])
    b = column(tmp_path / "b", x(pa.int64()), [1], "sequence")
    c = column(tmp_path / "c", Feature("y", pa.int64(), key="x"), [1])
    with pytest.raises(DataError, match=r"a holds Example records, and .*b holds SequenceExample"):
        tfshard.open([a, b])
    with pytest.raises(DataError, match='are both stored as "x"'):
        tfshard.open([a, c], columns=["y"])


def test_labels_and_media_marks_are_those_that_hold_for_all(tmp_path):
    def joint(one, other, value):
        folders = [tmp_path / f"{at}-{type(value).__name__}" for at in (0, 1)]
        return tfshard.open(list(map(column, folders, (one, other), ([value], [value])))).schema

    short, long = x(pa.int8(), labels=("a",)), x(pa.int64(), labels=("a", "b"))
    assert joint(short, long, 0)["x"] == long
    gray, rgba = x(pa.binary(), media="gray"), x(pa.binary(), media="rgba")
    assert joint(gray, rgba, b"")["x"].media == "image"


@pytest.mark.parametrize("has_statistics", [True, False])
def test_every_batch_has_the_masks_and_shapes_that_all_parts_need(tmp_path, has_statistics):
    a = pa.record_batch({"id": [0, 1], "only": [5, 6], "same": [[1]] * 2, "varies": [[1]] * 2})
    b = pa.record_batch({"id": [2, 3], "same": [[2]] * 2, "varies": [[1, 2]] * 2})
    write_dataset(tmp_path / "a", a)
    required = Schema(tuple(Feature(f.name, f.type, required=True) for f in b.schema))
    write_dataset(tmp_path / "b", b, required)
    if not has_statistics:
        edit_manifest(tmp_path / "b", statistics={})
    batches = list(tfshard.open([tmp_path / "a", tmp_path / "b"]).batches(2))
    assert [batch["only"].tolist() for batch in batches] == [[5, 6], [None, None]]
    for batch in batches:
        assert isinstance(batch["only"], np.ma.MaskedArray) and type(batch["id"]) is np.ndarray
        assert batch["varies"].dtype == object
        assert batch["same"].shape == ((2, 1) if has_statistics else (2,))


def test_unindexed_files_are_scanned_late_and_typed_as_one_glob(tmp_path):
    a, b = tmp_path / "a.tfrecord", tmp_path / "b.tfrecord"
    write(a, [example(name=[b"text"], tags=[1], n=[1])])
    write(b, [example(name=[b"\xff"], tags=[2, 3])] * 2, gzip.compress)
    joined = tfshard.open([a, b])
    assert "not counted yet" in str(joined) and "records" not in repr(joined)
    assert joined.to_arrow().select(["n", "name", "tags"]) == tfshard.open(tmp_path).to_arrow()
    assert tfshard.open([b, a], columns=["n"])[:]["n"].tolist() == [None, None, 1]


def test_remote_parts_are_read_at_the_same_time(tmp_path, monkeypatch):
    write_dataset(tmp_path / "a", numbered(3))
    write_dataset(tmp_path / "b", numbered(3, 3))
    both, block = threading.Barrier(2, timeout=60), IndexedRecords.block

    def once_both_have_begun(*arguments):
        both.wait()
        return block(*arguments)

    monkeypatch.setattr(IndexedRecords, "is_remote", True)
    monkeypatch.setattr(IndexedRecords, "block", once_both_have_begun)
    assert tfshard.open([tmp_path / "a", tmp_path / "b"])[1:5]["id"].tolist() == [1, 2, 3, 4]


def test_an_error_names_the_file_and_its_own_record(tmp_path):
    write_dataset(tmp_path / "a", numbered(10))
    shard = write_dataset(tmp_path / "b", numbered(9)).shards[1]
    file = tmp_path / "b" / shard.path
    file.write_bytes(flipped(file.read_bytes(), record_offsets(tmp_path / "b", shard)[2] + 15))
    with pytest.raises(DataError, match=f"{file}, record 2,"):
        list(tfshard.open([tmp_path / "a", tmp_path / "b"]))
