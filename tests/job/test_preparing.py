"""Shuffling, splitting and the user's transform."""

import datetime
import os
import sys
import time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfshard
from support.jobs import (
    cli,
    cold_cli,
    columns,
    files_in,
    parquet,
    python,
    shard_bytes,
    small_pieces,
    table,
    text_file,
)
from tfshard.job.user_transform import call, load_transform
from tfshard.writer import shuffle, splits


@pytest.fixture
def by_label(tmp_path, monkeypatch):
    small_pieces(monkeypatch, 20_000)
    data = {"id": np.arange(20_000), "label": np.arange(20_000) // 5000}
    return parquet(tmp_path / "a.parquet", data, row_group_size=1000)


def test_a_shuffle_keeps_the_records_and_mixes_them_throughout(tmp_path, by_label):
    manifest = tfshard.convert(by_label, tmp_path / "out", shuffle=True, num_shards=5)
    result = columns(tmp_path / "out")
    assert sorted(result["id"]) == list(range(20_000))
    assert result["label"] == [number // 5000 for number in result["id"]]
    assert [shard.records for shard in manifest.shards] == [4000] * 5
    for window in np.reshape(result["label"], (-1, 500)):
        assert np.abs(np.bincount(window, minlength=4) - 125).max() < 45  # 4.6 deviations
    # Neighbours in the input are no nearer in the output than any two records: a third of it.
    assert np.abs(np.diff(np.argsort(result["id"]))).mean() == pytest.approx(20_000 / 3, rel=0.03)


def test_the_seed_alone_decides_the_order(tmp_path, by_label, monkeypatch):
    def run(name, seed):
        manifest = tfshard.convert(by_label, tmp_path / name, shuffle=True, seed=seed)
        return shard_bytes(tmp_path / name, manifest)

    in_one_bucket = run("one", 1)
    assert run("other", 2) != in_one_bucket

    # As for data far larger than memory: three rounds of eight buckets each.
    loaded, load = [], shuffle.RunFolder.load
    monkeypatch.setattr(shuffle, "BUCKET_BYTES", 20_000)
    monkeypatch.setattr(shuffle, "_MOST_BITS", 3)
    monkeypatch.setattr(shuffle.RunFolder, "load", lambda r, p: (loaded.append(p), load(r, p))[1])
    assert run("many", 1) == in_one_bucket
    assert max(sum(part.size for part in parts) for parts in loaded) <= 20_000
    assert sum(part.records for parts in loaded for part in parts) == 3 * 20_000


def test_splits_get_their_shares_their_order_and_their_own_shards(tmp_path, by_label):
    out = tmp_path / "out"
    shares = {"train": 0.8, "train_extra": 0.2 - 1e-9, "tiny": 1e-9}
    manifest = tfshard.convert(by_label, out, split=shares, num_shards=2)
    ids = {name: columns(out, name)["id"] for name in shares}
    assert sorted(ids["train"] + ids["train_extra"]) == list(range(20_000)) and ids["tiny"] == []
    assert len(ids["train"]) == pytest.approx(16_000, abs=250) and ids["train"] == sorted(
        ids["train"]
    )
    assert sorted(p.name for p in out.glob("train-*")) == [s.path for s in manifest.shards[:2]]


def test_no_key_crosses_splits_in_this_run_or_a_later_one(tmp_path):
    found = []
    for number, type in enumerate(["int16", "int64", "float64", "string"]):
        users = pa.array(np.random.default_rng(number).permutation(2000) % 200).cast(type)
        out = tmp_path / type
        shares = "a=0.5,b=0.5" if number % 2 else "b=0.5,a=0.5"
        tfshard.write(
            {"user": users, "site": ["x"] * 2000}, out, split=shares, split_key="user,site"
        )
        found.append([set(map(int, columns(out, name)["user"])) for name in "ab"])
    a, b = found[0]
    assert a.isdisjoint(b) and len(a) > 70 and len(b) > 70
    assert all(each == found[0] for each in found)


def documented_hash(*texts):
    value, mask = 0, 2**64 - 1
    for text in texts:
        value ^= 0xCBF29CE484222325
        for byte in text.encode():
            value = (value ^ byte) * 0x100000001B3 & mask
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & mask
        value = (value ^ value >> 27) * 0x94D049BB133111EB & mask
        value ^= value >> 31
    return value


@pytest.mark.parametrize(
    ("column", "text"),
    [
        (pa.array([-17], pa.int8()), "-17"),
        (pa.array([17031081000.0]), "17031081000"),
        (pa.array([-0.0], pa.float32()), "0"),
        (pa.array([0.5], pa.float16()), "f4602678819172646912"),
        (pa.array([Decimal("10.00")]), "10"),
        (pa.array([Decimal("-0.050")]), "-0.05"),
        (pa.array([datetime.date(1970, 1, 2)]), "86400"),
        (pa.array([86_400_500_000], pa.timestamp("us", "UTC")), "86400.5"),
        (pa.array([0], pa.time32("ms")), "0"),
        (pa.array([True]), "true"),
        (pa.array(["é"], pa.large_string()), "é"),
        (pa.array([None], pa.int64()), ""),
    ],
)
def test_the_key_hash_is_the_documented_one(column, text):
    assert splits.hash_keys([column, pa.array(["x"])]).tolist() == [documented_hash(text, "x")]


def test_a_split_column_names_the_splits_but_never_a_path(tmp_path):
    data = {"id": [0, 1, 2, 3, 4], "part": ["train", "../x", "test", None, "train"]}
    with pytest.raises(tfshard.DataError, match=r'row 2, column "part".*found "../x"'):
        tfshard.write(data, tmp_path / "out", split_column="part")
    options = {"split_column": "part", "columns": "id", "max_bad_rows": 2}
    manifest = tfshard.write(data, tmp_path / "out", **options)
    assert {name: columns(tmp_path / "out", name) for name in manifest.splits} == {
        "test": {"id": [2]},
        "train": {"id": [0, 4]},
    }
    assert os.listdir(tmp_path) == ["out"]


def test_tfrecords_are_shuffled_and_split_as_their_table_is(tmp_path, by_label):
    options = {"shuffle": True, "split": "a=0.7,b=0.3", "split_key": "id"}
    tfshard.convert(by_label, tmp_path / "plain", num_shards=3)
    direct = tfshard.convert(by_label, tmp_path / "direct", **options)
    second = tfshard.convert(tmp_path / "plain", tmp_path / "second", **options)
    assert shard_bytes(tmp_path / "second", second) == shard_bytes(tmp_path / "direct", direct)
    assert second.statistics["b"]["id"].max == direct.statistics["b"]["id"].max


def test_a_transform_may_filter_add_columns_and_multiply_rows(tmp_path, by_label):
    def change(batch):
        kept = batch.filter(pc.greater_equal(batch["id"], 19_000))
        twice = kept.take(np.repeat(np.arange(len(kept)), 2))
        return twice.append_column("half", pc.divide(twice["id"].cast("float32"), 2))

    for workers in (1, 2):
        tfshard.convert(
            by_label, tmp_path / f"{workers}", transform=change, workers=workers, shuffle=True
        )
    result = columns(tmp_path / "1")
    assert sorted(result["id"]) == np.repeat(np.arange(19_000, 20_000), 2).tolist()
    assert result["half"] == [number / 2 for number in result["id"]]
    assert np.mean(np.diff(result["id"]) == 0) < 0.01
    assert files_in(tmp_path / "1") == files_in(tmp_path / "2")


def test_a_pure_python_transform_runs_in_a_process_for_each_worker(tmp_path):
    launcher, seen = os.getpid(), tmp_path / "seen"
    seen.mkdir()

    def wait_for_the_other(batch):
        if batch["id"][0].as_py():  # the first batch is also tried alone, for its types
            (seen / str(os.getpid())).touch()
            for _ in range(1200):
                if len(os.listdir(seen)) < 2:
                    time.sleep(0.05)
        return {"pid": [os.getpid()]}

    tfshard.write(table(20_000), tmp_path / "out", transform=wait_for_the_other, workers=2)
    assert len(set(columns(tmp_path / "out")["pid"]) - {launcher}) == 2


def test_a_transforms_exception_shows_its_own_traceback_and_the_place(tmp_path):
    source = parquet(tmp_path / "a.parquet", table(9000))
    code = "def check(b):\n    if b['id'][-1].as_py() > 8000:\n        1 / 0\n    return b\n"
    text_file(tmp_path / "steps.py", code)
    done = cli("convert", source, "-o", "out", "--transform", "steps:check", cwd=tmp_path)
    assert done.returncode == 1
    assert "steps:check failed on the batch that starts at" in done.stderr
    assert "a.parquet, row " in done.stderr and 'steps.py", line 3, in check' in done.stderr
    assert done.stderr.count("File ") == 1 and "ZeroDivisionError" in done.stderr


def test_a_transform_must_keep_to_its_first_columns(tmp_path):
    def fickle(batch):
        return batch if batch["id"][0].as_py() == 0 else batch.drop_columns("text")

    with pytest.raises(tfshard.TransformError, match='has no column "text"'):
        tfshard.write(table(9000), tmp_path / "out", transform=fickle, workers=1)


def test_a_change_in_a_module_that_the_transform_uses_makes_another_job(tmp_path):
    text_file(tmp_path / "a.csv", "id\n1\n")
    text_file(
        tmp_path / "steps.py", "import rate\ndef scale(batch):\n    return {'x': [rate.of()]}\n"
    )
    command = ["convert", "a.csv", "-o", "out", "--transform", "steps:scale", "--overwrite"]
    for value, said in ((1, "Wrote"), (1, "Nothing to do"), (22, "Wrote")):
        text_file(tmp_path / "rate.py", f"def of():\n    return {value}\n")
        assert cold_cli(*command, "--workers", 1, cwd=tmp_path).stdout.startswith(said)
        assert columns(tmp_path / "out") == {"x": [value]}


FINGERPRINT = """
import sys
from tfshard.job.user_transform import load_transform
print(*(load_transform(reference).fingerprint for reference in sys.argv[1:]))
"""
STEPS = """
import dataclasses, enum, os, re, typing
WORDS = {"the", "a", "of", "and", "to", "in"}
PATTERN, SCALE = re.compile("a+"), os.environ["SCALE"]
T = typing.TypeVar("T")
Mode = enum.Enum("Mode", "ON OFF")
@dataclasses.dataclass
class Drop(typing.Generic[T]):
    letters: frozenset = frozenset("abcdef")
    def __call__(self, batch):
        return Mode.ON, PATTERN, [w for w in WORDS if w in {"x", "y", "z", "w"}]
steady = Drop()
def scaled(batch):
    return SCALE
"""


def test_a_transform_is_known_again_in_another_process_until_what_it_uses_changes(tmp_path):
    text_file(tmp_path / "steps.py", STEPS)
    text_file(tmp_path / "constant.py", "from rate import RATE\nf = lambda batch: RATE")
    text_file(tmp_path / "late.py", "def f(batch):\n    from own.deep import RATE")
    text_file(tmp_path / "tfshard_steps.py", "def f(batch):\n    import rate")
    references = ["steps:steady", "steps:scaled", "constant:f", "late:f", "tfshard_steps:f"]

    def fingerprints(seed, value):
        for name in ("rate.py", "own/deep.py"):
            text_file(tmp_path / name, f"RATE = {value}")
        env = os.environ | {"PYTHONHASHSEED": seed, "SCALE": value}
        return python(FINGERPRINT, *references, cwd=tmp_path, env=env).split()

    first = fingerprints("1", "1")
    assert fingerprints("2", "1") == first
    same = [a == b for a, b in zip(first, fingerprints("3", "22"), strict=True)]
    assert same == [True, False, False, False, False]


def test_a_transform_given_by_its_path_is_that_file_whatever_its_name(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for number, name in enumerate(["a/twin.py", "b/twin.py", "c/tokenize.py", "d/v1.2.py"]):
        file = text_file(tmp_path / name, f"def f(batch):\n    return {{'x': [{number}]}}")
        [output] = call(load_transform(f"{file}:f"), pa.record_batch({"id": [1]}), "")
        assert output.to_pydict() == {"x": [number]}
    with pytest.raises(tfshard.UsageError, match="there is no file"):
        load_transform(f"{tmp_path}/none.py:f")


def test_a_data_frame_keeps_its_named_index_and_no_other():
    batch = pa.record_batch({"k": ["a", "b", "a"], "v": [1, 2, 3]})
    for function, expected in [
        (lambda b: b.to_pandas().groupby("k").sum(), {"k": ["a", "b"], "v": [4, 2]}),
        (lambda b: b.to_pandas().query("v != 2"), {"k": ["a", "a"], "v": [1, 3]}),
        (lambda b: b.to_pandas().set_index("k", drop=False), batch.to_pydict()),
    ]:
        assert call(load_transform(function), batch, "")[0].to_pydict() == expected


def test_a_transform_may_return_an_array_of_tensors(tmp_path):
    def embed(batch):
        return {"e": np.outer(batch["id"], [1, 2, 3]).astype(np.int32)}

    tfshard.write(table(5000), tmp_path / "out", transform=embed, workers=1)
    expected = np.outer(np.arange(5000), [1, 2, 3]).astype(np.int32)
    np.testing.assert_array_equal(tfshard.open(tmp_path / "out")[:]["e"], expected, strict=True)


@pytest.mark.parametrize(
    "name",
    [
        "torchdata_sequence.tfrecord",
        "tft_sequence.gz",
        "agents_antmaze.tfrecord",
        "magenta_plain_strings.tfrecord",
    ],
)
def test_records_keep_their_kind_and_encodings_through_a_transform(tmp_path, corpus, name):
    def rebuilt(batch):
        return {name: batch[name] for name in batch.schema.names}

    source = corpus / "tfrecord" / name
    manifest = tfshard.convert(source, tmp_path / "out", transform=rebuilt, workers=1)
    original = tfshard.open(source).schema
    assert manifest.schema.record == original.record
    stored = [
        [(f.name, f.type, f.tensor, f.sequence) for f in s] for s in (manifest.schema, original)
    ]
    assert stored[0] == stored[1]
    assert columns(tmp_path / "out") == columns(source)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (pa.array([[1]], pa.list_(pa.float32())), pa.array([[2.0**24 + 1]])),
        (pa.array([None]), pa.array([1])),
        (pa.array([1]), pa.array([1.5])),
    ],
)
def test_a_later_output_that_is_wider_is_neither_cut_down_nor_set_aside(tmp_path, first, later):
    def widening(batch):
        return {"v": later if batch["id"][0].as_py() else first}

    with pytest.raises(tfshard.TransformError, match=r'column "v".*Spell the type out'):
        tfshard.write(table(5000), tmp_path / "out", transform=widening, workers=1, max_bad_rows=9)
