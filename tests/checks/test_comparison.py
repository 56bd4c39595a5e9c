import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

from support import steps, stores
from support.datasets import numbered, write_dataset
from support.jobs import cli
from support.reports import cards, report_of, section, text_of
from tfshard.checks import drift
from tfshard.checks.description import describe
from tfshard.cli import tfshard as command
from tfshard.storage import Store

A = pa.table({"x": [1, 2, 3, None], "kind": list("aabb"), "old": [1] * 4, "zip": [7] * 4})
B = pa.table({"x": [1.0, 2, 9, 9], "kind": list("aaab"), "new": [None, 1, 1, 1], "zip": ["7"] * 4})


def printed(*arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def diff(a, b, *flags):
    return json.loads(printed("diff", a, b, "--json", *flags))


def distances(a, b, *flags):
    return {name: each["distance"] for name, each in diff(a, b, *flags)["features"].items()}


def rows(text):
    return [line.split() for line in text.splitlines()]


@pytest.fixture
def pair(tmp_path):
    steps.write(A, tmp_path / "a")
    steps.write(
        B.append_column("s", [["train", "train", "train", "test"]]),
        tmp_path / "b",
        split_column="s",
    )
    return tmp_path / "a", tmp_path / "b"


def test_a_diff_tells_schema_counts_nulls_and_distances(pair):
    found = diff(*pair)
    assert found["schema"] == {"added": ["new", "s"], "removed": ["old"], "changed": ["x", "zip"]}
    assert (found["a"]["splits"], found["b"]["splits"]) == ({"train": 4}, {"test": 1, "train": 3})
    assert found["features"]["x"] == {
        "distance": 0.5,
        "a": {"type": "int64", "nulls": 1, "null_share": 0.25},
        "b": {"type": "float32", "nulls": 0, "null_share": 0},
    }
    expected = {"old": 1, "zip": 1, "s": 1, "new": 0.75, "x": 0.5, "kind": 0.25}
    assert list(distances(*pair).items()) == list(expected.items())
    assert distances(*pair[::-1]) == expected
    done = cli("diff", *pair)
    assert done.returncode == 0
    for row in ("train 4 3 -1", "x changed int64 float32", "new absent 1 (25.0%) 0.750"):
        assert row.split() in rows(done.stdout)


@pytest.mark.parametrize("form", ["gzip", "parquet", "bare", "adopted", "glob", "memory"])
def test_the_same_records_are_at_0_however_they_are_kept(tmp_path, monkeypatch, form):
    monkeypatch.setattr(drift, "MAX_RECORDS", 200)
    rng, other = np.random.default_rng(0), tmp_path / "b"
    data = pa.table({"x": pa.array(rng.random(900, "f"), mask=rng.random(900) < 0.2)})
    data = data.append_column("text", [numbered(900)["text"]])
    steps.write(data, tmp_path / "a")
    options = {"gzip": {"compression": "gzip"}, "parquet": {"to": "parquet"}}.get(form, {})
    other = f"memory://{tmp_path.name}/b" if form == "memory" else other
    steps.write(data, other, num_shards=3, **options)
    if form in ("bare", "adopted"):
        (tmp_path / "bare").mkdir()
        for at, shard in enumerate(sorted(other.glob("*.tfrecord"))):
            shutil.copy(shard, tmp_path / f"bare/{at}.tfrecord")
        other = tmp_path / "bare"
    if form == "adopted":
        steps.index(other)
    found = diff(tmp_path / "a", other / "*.tfrecord" if form == "glob" else other)
    assert [each["distance"] for each in found["features"].values()] == [0, 0]
    assert (found["b"]["records"], found["b"]["sampled"]) == (900, 200)
    exact, own = found["features"]["x"]["a"], found["features"]["x"]["b"]
    assert exact["nulls"] == data["x"].null_count and own["nulls"] in (exact["nulls"], None)
    assert own["null_share"] == pytest.approx(0.2, abs=0.08)
    assert (own["nulls"] is None) == (form in ("bare", "adopted", "glob"))


@pytest.mark.full
def test_a_bucket_gives_the_distances_of_a_disk(tmp_path):
    bucket = stores.direct_bucket("gs")
    steps.write(numbered(11_000), tmp_path / "a")
    steps.write(numbered(11_000), f"{bucket.url}/a", storage_options=bucket.options)
    steps.write(numbered(500, 5000), tmp_path / "b")
    flags = "--storage-options", json.dumps(bucket.options)
    local = distances(tmp_path / "a", tmp_path / "b")
    assert distances(f"{bucket.url}/a", tmp_path / "b", *flags) == local and local["id"] > 0.4


def test_the_order_of_few_records_makes_no_difference(tmp_path):
    words = [f"{n % 97}" for n in np.random.default_rng(0).integers(10**6, size=600)]
    for name, own in {"a": words[:300], "b": words[:300][::-1], "c": words[350:]}.items():
        steps.write(pa.table({"word": [[word, "0"] for word in own]}), tmp_path / name)
    assert distances(tmp_path / "a", tmp_path / "b") == {"word": 0}
    assert distances(tmp_path / "a", tmp_path / "c") == distances(tmp_path / "b", tmp_path / "c")


def test_an_empty_dataset_has_no_distances(tmp_path, pair):
    steps.write(A.slice(0, 0), tmp_path / "empty")
    assert set(distances(tmp_path / "empty", pair[0]).values()) == {None}
    assert "no distances" in printed("diff", pair[0], tmp_path / "empty")
    page = report_of(tmp_path / "empty", tmp_path / "r.html", against=pair[0])
    assert "no distances" in text_of(section(page, "comparison"))


def test_the_sample_is_bounded_in_bytes_even_if_a_few_records_are_large(tmp_path, monkeypatch):
    monkeypatch.setattr(drift, "MAX_BYTES", 100_000)
    blobs = [bytes(20_000 if at % 100 == 0 else 10) for at in range(3000)]
    write_dataset(tmp_path, pa.record_batch({"id": range(3000), "blob": blobs}))
    sample = drift.sample_dataset(Store(), describe(Store(), str(tmp_path)))
    ids = sample.column("id").to_pylist()
    assert sample.column("blob").nbytes < 100_000 and min(ids) < 200 and max(ids) > 2800


def test_names_reach_the_terminal_as_text(tmp_path):
    write_dataset(tmp_path / "a", pa.record_batch({"\x1b[2J\n": [{"\x1b": 1}]}))
    write_dataset(tmp_path / "b", pa.record_batch({"[bold]x": [1]}))
    text = printed("diff", tmp_path / "a", tmp_path / "b")
    assert "\x1b" not in text and r"\x1b[2J\n" in text and "[bold]x" in text


def test_the_report_draws_both_distributions_with_their_distance(tmp_path, pair):
    printed("report", pair[0], "--against", pair[1], "-o", tmp_path / "cli.html")
    drawn = cards(report_of(pair[0], tmp_path / "r.html", against=pair[1]), "comparison")
    assert (tmp_path / "cli.html").read_bytes() == (tmp_path / "r.html").read_bytes()
    assert list(drawn) == list(distances(*pair))
    bars = [(i.get("class"), i.get("style")) for i in drawn["kind"].find("figure").iter("i")]
    widths = [("c2", "66.7%"), ("c3", "100.0%"), ("c2", "66.7%"), ("c3", "33.3%")]
    assert bars == [(colour, f"width:max(1px,{width})") for colour, width in widths]
    assert text_of(drawn["x"]).startswith("x distance 0.500 int64 in A; float32 in B")
    assert "only in B" in text_of(drawn["new"])
    assert [len(drawn[name].findall("figure")) for name in ("x", "zip", "old")] == [1, 2, 1]
