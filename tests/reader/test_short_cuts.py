"""Each short cut gives what the general way gives, errors included."""

import datetime as dt
import os
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support.datasets import edit_manifest, numbered, record_offsets, write_dataset
from support.foreign import flipped
from tfshard import TfshardError
from tfshard.codec import Codec, _core
from tfshard.codec.sinks import Sink
from tfshard.codec.values import INT64
from tfshard.reader import local_take
from tfshard.reader.dataset import reader_of
from tfshard.reader.local_take import LocalTake
from tfshard.reader.shard_reader import ShardReader
from tfshard.schemas import Feature, Schema, Tensor

ROWS = 150
PICKS = [149, 3, 70, 3, 0, 100, 101, 49, 50]
VALUES = {
    **{pa.type_for_alias(f"{u}int{bits}"): (0, 127) for u in ("", "u") for bits in (8, 16, 32, 64)},
    pa.bool_(): (True, False),
    pa.float16(): (1.5, -2.0),
    pa.float32(): (0.25, float("nan")),
    pa.float64(): (0.1, -0.0),
    pa.string(): ("", "é\0", "long " * 40),
    pa.large_string(): ("a", "b" * 16),
    pa.binary(): (b"a", b"\xff"),
    pa.large_binary(): (b"",),
    pa.binary(2): (b"ab",),
    pa.timestamp("ns", "UTC"): (1, -(2**62)),
    pa.date32(): (dt.date(2020, 1, 2),),
    pa.date64(): (dt.date(2020, 1, 2),),
    pa.time32("s"): (5,),
    pa.time64("us"): (5,),
    pa.duration("ms"): (-5,),
    pa.decimal128(5, 2): (Decimal("1.25"),),
    pa.null(): (None,),
    pa.list_(pa.int64()): ([], [1, 2]),
    pa.struct([("a", pa.int8()), ("b", pa.string())]): ({"a": 1, "b": "x"},),
}
READS = [
    lambda ds: ds.take(PICKS),
    lambda ds: ds.take([]),
    lambda ds: ds[10:140],
    lambda ds: ds[5:5],
    lambda ds: list(ds.batches(7)),
    lambda ds: list(ds.batches(16, shuffle=True)),
    lambda ds: [ds[i] for i in PICKS],
    list,
]


def described(value):
    if isinstance(value, dict):
        return [(name, described(item)) for name, item in value.items()]
    if isinstance(value, list):
        return list(map(described, value))
    if not isinstance(value, np.ndarray):
        return type(value), repr(value)
    data = np.asarray(value)
    held = described(data.tolist()) if data.dtype.kind == "O" else data.tobytes()
    marks = np.ma.isMA(value) and (value.mask.tolist(), repr(value.fill_value))
    return type(value), value.dtype, value.shape, value.flags.writeable, held, marks


def outcome(read, ds):
    try:
        return described(read(ds))
    except TfshardError as error:
        return f"{type(error).__name__}: {error}"


def refuse(*_):
    raise PermissionError


@pytest.fixture(params=["mapped", "read"])
def both_ways(monkeypatch, request):
    if request.param == "read":
        monkeypatch.setattr(local_take, "gather_mapped", refuse)

    def both_ways(folder, read, damage=lambda: None, **options):
        short, general = tfshard.open(folder, **options), tfshard.open(folder, **options)
        with monkeypatch.context() as patch:
            patch.setattr(LocalTake, "load", lambda _: None)
            outcome(READS[0], general)
        outcome(READS[0], short)
        damage()
        found = outcome(read, short)
        with monkeypatch.context() as patch:
            patch.setattr(LocalTake, "load", lambda _: None)
            patch.setattr(Codec, "decode_into", lambda *_: None)
            assert found == outcome(read, general)
        return found

    return both_ways


def every_type():
    random, columns = np.random.default_rng(0), {}
    for at, (type, values) in enumerate(VALUES.items()):
        for name, choices in ((f"full{at}", values), (f"holed{at}", (*values, None))):
            columns[name] = pa.array(
                [choices[i] for i in random.integers(len(choices), size=ROWS)], type
            )
    return pa.record_batch(columns)


@pytest.mark.parametrize("columns", [None, ["holed12", "holed3", "full10"], ["full25"]])
def test_the_fast_paths_give_the_same_values(tmp_path, both_ways, columns):
    write_dataset(tmp_path, every_type())
    for read in READS:
        assert not isinstance(both_ways(tmp_path, read, columns=columns), str)


def test_a_masked_column_is_what_numpy_makes_and_shares_nothing(tmp_path):
    write_dataset(tmp_path, pa.record_batch({"x": [None, 1] * 75}))
    ds = tfshard.open(tmp_path)
    one, other = ds.take([0, 149])["x"], ds.take([0, 149])["x"]
    made = np.zeros(2, np.int64).view(np.ma.MaskedArray)
    made.mask, made.fill_value = [True, False], -(2**63)
    assert repr(sorted(vars(one).items())) == repr(sorted(vars(made).items()))
    one.fill_value, one[1] = 7, np.ma.masked
    assert other.filled().tolist() == ds.take([0, 149])["x"].filled().tolist() == [-(2**63), 1]


def test_the_fast_paths_give_the_same_padded_batches(tmp_path, both_ways):
    write_dataset(tmp_path, every_type().select(["holed3", "full25", "holed12"]))
    assert not isinstance(both_ways(tmp_path, lambda ds: list(ds.batches(9, pad=0))), str)


@pytest.mark.parametrize("refused", [False, True])
def test_sound_data_never_needs_the_general_way(tmp_path, monkeypatch, refused):
    if refused:
        monkeypatch.setattr(local_take, "gather_mapped", refuse)
    write_dataset(tmp_path, every_type())
    ds = tfshard.open(tmp_path)
    ds.take(PICKS)
    monkeypatch.setattr(Codec, "decode", None)
    monkeypatch.setattr(type(reader_of(ds).records), "_fetch", None)
    assert ds.take(PICKS)["holed12"].tolist() == every_type()["holed12"].take(PICKS).to_pylist()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux maps shards")
@pytest.mark.parametrize(("record_bytes", "mapped"), [(100, True), (5000, False)])
def test_only_small_records_are_mapped_and_only_until_closing(tmp_path, record_bytes, mapped):
    write_dataset(tmp_path, pa.record_batch({"x": [bytes(record_bytes)] * ROWS}))
    with tfshard.open(tmp_path) as ds:
        ds.take(PICKS)
        assert (str(tmp_path) in Path("/proc/self/maps").read_text()) == mapped
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize(
    ("feature", "fails"),
    [
        (Feature("x", pa.int8()), True),
        (Feature("x", pa.int64(), required=True), True),
        (Feature("x", pa.string()), True),
        (Feature("y", pa.string(), required=True), True),
        (Feature("z", pa.string()), True),
        (Feature("absent", pa.float32()), False),
    ],
)
def test_records_that_break_the_schema_fail_alike(tmp_path, both_ways, feature, fails):
    data = {"x": [None, 300, 1] * 50, "y": ["a", None, "b"] * 50, "z": [b"\xff"] * ROWS}
    write_dataset(tmp_path, pa.record_batch(data))
    edit_manifest(tmp_path, plain_schema=Schema((feature,)).to_dict())
    for read in (READS[0], READS[2], *READS[4:]):
        assert isinstance(both_ways(tmp_path, read), str) == fails


def test_nulls_that_the_statistics_deny_are_masked(tmp_path, both_ways):
    honest = write_dataset(tmp_path / "full", pa.record_batch({"x": [1] * ROWS}))
    write_dataset(tmp_path / "holed", pa.record_batch({"x": [None, 1] * 75}))
    edit_manifest(tmp_path / "holed", statistics=honest.statistics)
    for read in READS:
        both_ways(tmp_path / "holed", read)
    assert tfshard.open(tmp_path / "holed").take([0, 149])["x"].tolist() == [None, 1]


@pytest.mark.parametrize("within", [0, 9, 20, -2, "cut", "emptied"])
def test_a_shard_damaged_while_open_fails_alike(tmp_path, both_ways, within):
    shard = write_dataset(tmp_path, numbered(ROWS)).shards[1]
    path, offsets = tmp_path / shard.path, record_offsets(tmp_path, shard)

    def damage():
        if within in ("cut", "emptied"):
            os.truncate(path, offsets[20] + 5 if within == "cut" else 0)
        else:
            path.write_bytes(flipped(path.read_bytes(), offsets[20 + (within < 0)] + within))

    assert shard.path in both_ways(tmp_path, READS[0], damage)


@pytest.mark.parametrize(("record", "fails"), [(20, True), (30, False)])
@pytest.mark.parametrize("within", [0, 7, 8])
def test_a_damaged_index_fails_only_the_same_reads(tmp_path, both_ways, record, fails, within):
    path = tmp_path / write_dataset(tmp_path, numbered(ROWS)).shards[1].index
    path.write_bytes(flipped(path.read_bytes(), 52 + 12 * record + within))
    assert isinstance(both_ways(tmp_path, READS[0]), str) == fails


@pytest.mark.parametrize(
    "target",
    [
        (np.empty(1, np.int64), None, b""),
        (np.empty(2, np.int64), np.empty(1, np.bool_), bytes(8)),
        (np.empty(2, np.int64), np.empty(2, np.bool_), bytes(4)),
        (np.empty(2, np.int64),),
    ],
)
def test_the_core_refuses_a_target_of_the_wrong_size(target):
    block = Codec(Schema((Feature("id", pa.int64()),))).encode(numbered(2).select(["id"]))
    with pytest.raises(ValueError, match="the core expected"):
        _core.decode(block.data, block.offsets, 0, (Sink("id", False, INT64, 1),), [target])


@pytest.mark.parametrize("type", [pa.binary(), pa.large_binary(), pa.string()])
def test_long_strings_that_skip_a_copy_keep_their_rows(tmp_path, both_ways, type):
    sizes = [0, 3, None, 511, 512, 513, 20_000]
    values = [size and f"{row}é".ljust(size, "x") for row, size in enumerate(sizes * 22)][:ROWS]
    column = pa.array([value if value != 0 else "" for value in values], type)
    write_dataset(tmp_path, pa.record_batch({"x": column, "y": column[::-1]}))
    for read in READS:
        assert not isinstance(both_ways(tmp_path, read), str)
    assert tfshard.open(tmp_path)[:]["x"].tolist() == column.to_pylist()


def test_a_long_string_that_is_not_text_fails_alike(tmp_path, both_ways):
    write_dataset(tmp_path, pa.record_batch({"x": [b"a" * 600 + b"\xff"] * ROWS}))
    edit_manifest(tmp_path, plain_schema=Schema((Feature("x", pa.string()),)).to_dict())
    assert "not UTF-8" in both_ways(tmp_path, READS[0])


@pytest.mark.parametrize("tensor", [None, Tensor("int32", (None,))])
def test_a_change_to_one_row_of_a_batch_reaches_no_other(tmp_path, tensor):
    lists = [None if row % 7 == 0 else [row] * (row % 5) for row in range(ROWS)]
    feature = Feature("x", pa.list_(pa.int32()), tensor)
    write_dataset(
        tmp_path, pa.record_batch({"x": pa.array(lists, feature.type)}), Schema((feature,))
    )
    with tfshard.open(tmp_path) as ds:
        rows = [row for batch in ds.batches(16) for row in batch["x"]] + [*ds.take([3, 3])["x"]]
        assert all(row["x"] is None or row["x"].flags.owndata for row in ds)
    for row, expected in zip(rows, [*lists, lists[3], lists[3]], strict=True):
        assert (row if row is None else row.tolist()) == expected
        if row is not None:
            row[:] = -1


@pytest.mark.parametrize(
    ("type", "choices"),
    [
        (pa.list_(pa.bool_()), [None, [], [True, False]]),
        (pa.large_list(pa.float16()), [[], [1.5], [2.0, 3.0]]),
        (pa.list_(pa.list_(pa.int8(), 2)), [None, [], [[1, 2]], [[3, 4], [5, 6]]]),
        (pa.list_(pa.list_(pa.int64())), [None, [[], None], [[1, 2], [3]]]),
        (pa.list_(pa.int64()), [None, [1], [2, None]]),
        (pa.struct([("a", pa.list_(pa.uint16(), 2))]), [None, {"a": None}, {"a": [1, 2]}]),
    ],
)
def test_lists_that_the_core_makes_equal_those_of_single_rows(tmp_path, type, choices):
    values = [choices[row % len(choices)] for row in range(ROWS)]
    write_dataset(tmp_path, pa.record_batch({"x": pa.array(values, type)}))
    ds = tfshard.open(tmp_path)
    expected = described([ds[row]["x"] for row in range(ROWS)])
    assert described([row["x"] for row in ds]) == expected
    assert described([row for batch in ds.batches(40) for row in batch["x"]]) == expected


@pytest.mark.parametrize("kind", ["path", "index"])
def test_a_range_of_one_shard_meets_any_damage_as_the_general_way_does(tmp_path, monkeypatch, kind):
    (shard,) = write_dataset(tmp_path, numbered(5), shards=1).shards
    file = tmp_path / getattr(shard, kind)
    sound = file.read_bytes()

    def outcomes():
        for at in range(0, len(sound), 1 if kind == "index" else 3):
            file.write_bytes(sound[:at] + bytes([sound[at] ^ 0x80]) + sound[at + 1 :])
            yield outcome(lambda ds: ds[1:4], tfshard.open(tmp_path))

    with monkeypatch.context() as patch:
        patch.setattr(type(reader_of(tfshard.open(tmp_path)).records), "_fetch", None)
        assert tfshard.open(tmp_path)[1:4]["id"].tolist() == [1, 2, 3]
    quick = list(outcomes())
    monkeypatch.setattr(ShardReader, "read_range", lambda *_: None)
    assert quick == list(outcomes()) and len(set(map(repr, quick))) > 3
