import datetime
import gzip
import json
import random
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

from support.datasets import (
    adopt_compressed,
    edit_manifest,
    numbered,
    write_dataset,
    write_manifest,
)
from support.reports import cards, markup_dataset, png, report_of, section, text_of, wav
from support.strategies import odd_array, random_type, random_value
from tfshard.checks.description import describe
from tfshard.errors import ConflictError, DataError, UsageError
from tfshard.format.manifest import BadRows, Shard
from tfshard.report import records, sampling, write_report
from tfshard.report.media import media_type, tensor_as_png
from tfshard.schemas import Feature, Schema
from tfshard.storage import Store

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def report(folder, tmp_path):
    """Of these columns, or of what the folder already holds."""

    def report(columns=None):
        if columns is not None:
            write_dataset(folder, pa.record_batch(columns))
        return report_of(folder, tmp_path / "report.html")

    return report


def heights(card):
    """Each split's bins, as percentages of the highest."""
    return {
        text_of(path): [100 - float(y) for y in re.findall(r"V([\d.]+)h1", path.get("d"))]
        for path in card.iter("path")
    }


def sampled(folder):
    return sampling.sample_splits(Store(), describe(Store(), str(folder)))


def without_manifest(folder):
    (folder / "_manifest.json").unlink()
    for at, shard in enumerate(sorted(folder.glob("*.tfrecord*"))):
        shard.rename(folder / f"d-{shard.name.partition('-')[0]}.tfrecord-{at:05}-of-00006")


def test_splits_are_overlaid_as_shares_of_their_own_values(folder, report):
    train, test = pa.record_batch({"x": [*range(10)] * 30}), pa.record_batch({"x": [0, 9, None]})
    write_dataset(folder, {"train": train, "test": test})
    page = report()
    assert heights(cards(page)["x"]) == {"train": [20] * 10, "test": [100, *[0] * 8, 100]}
    assert "missing 0% 33.3% min 0 0 mean 4.5 4.5 max 9 9" in text_of(cards(page)["x"])
    assert "from all 303 records" in text_of(page)
    assert "train 300 99.0% 3" in text_of(section(page, "shards"))
    assert "x 1 (0.3%)" in text_of(section(page, "missing-values"))


def test_awkward_numbers_are_drawn_or_accounted_for(report):
    columns = {
        "constant": [7.5] * 200,
        "nan": [np.nan] * 200,
        "mixed": [np.nan, np.inf, -np.inf, *range(197)],
        "null": [None] * 200,
        "outlier": [*range(199), 10**9],
        "huge": [1.7e308 * (at / 99.5 - 1) for at in range(200)],
        "tiny": [5e-324 * at for at in range(200)],
        "ids": [2**62 + at % 10 for at in range(200)],
        "wide": [-(2**63) + (2**64 - 1) * at // 199 for at in range(200)],
        "unsigned": pa.array([2**64 - 1 - at % 10 for at in range(200)], pa.uint64()),
        "bytes": pa.array([at - 100 for at in range(200)], pa.int8()),
    }
    found = cards(report(columns))
    assert "7.5 100%" in text_of(found["constant"])
    assert "Not drawn: 200 NaN." in text_of(found["nan"])
    assert "Not drawn: 1 NaN, 2 infinite." in text_of(found["mixed"])
    assert "nothing to draw" in text_of(found["null"])
    assert "Not drawn: 2 above 197." in text_of(found["outlier"])
    assert heights(found["ids"]) == heights(found["unsigned"]) == {"train": [100] * 10}
    for name in ("huge", "tiny", "wide", "bytes"):
        assert min(heights(found[name])["train"]) > 70, name


def test_evenly_spread_whole_numbers_look_even(report):
    assert set(heights(cards(report({"id": range(500)}))["id"])["train"]) == {100}


def test_each_type_gets_the_chart_that_suits_it(report):
    day = datetime.datetime(2026, 3, 1)
    columns = {
        "label": ["cat", "cat", "", "dog"] * 5,
        "unique": [str(at) * at for at in range(20)],
        "blob": [b"\xff" * (1 + at % 2) for at in range(20)],
        "flag": [True, True, True, False] * 5,
        "day": [day.date() + datetime.timedelta(at) for at in range(20)],
        "moment": pa.array([day] * 20, pa.timestamp("ns", "UTC")),
        "wait": [datetime.timedelta(milliseconds=100 * (1 + at % 2)) for at in range(20)],
        "price": [Decimal("1.25")] * 20,
        "tokens": [[5, 6, 7], None, [], [5]] * 5,
        "point": [{"x": 1, "tags": ["a"]}, None] * 10,
        "map": pa.array([[("k", 2)]] * 20, pa.map_(pa.string(), pa.int64())),
    }
    page = report(columns)
    expected = {
        "label": "3 distinct values cat 50.0% empty 25.0% dog 25.0%",
        "unique": "sizes, 20 distinct",
        "blob": "1 B 50.0% 2 B 50.0%",
        "flag": "false 25.0% true 75.0%",
        "day": "2026-03-01 2026-03-10 2026-03-20",
        "moment": "2026-03-01 00:00:00+00:00 100%",
        "wait": "0:00:00.1 50.0% 0:00:00.2 50.0%",
        "price": "1.25 100%",
        "tokens": "5 50.0% 6 25.0% 7 25.0% items in a record 0 33.3% 1 33.3% 3 33.3%",
        "point": "x: values 1 100% tags: 1 distinct value a 100%",
        "map": "key: 1 distinct value k 100% value: values 2 100%",
    }
    for name, text in expected.items():
        assert text in text_of(cards(page)[name])
    assert '{x: 1, tags: ["a"]}' in text_of(section(page, "sample-records"))


@pytest.mark.parametrize("unindexed", [False, True])
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_the_sample_is_seeded_bounded_and_labelled(
    folder, report, monkeypatch, unindexed, compression
):
    monkeypatch.setattr(sampling, "MAX_RECORDS", 100)
    write_dataset(folder, {"train": numbered(3000), "test": numbered(40)}, compression=compression)
    if unindexed:
        without_manifest(folder)
    splits = {split.name: split for split in sampled(folder)}
    ids = splits["train"].sample["id"].to_pylist()
    assert ids == splits["train"].numbers.tolist()
    assert len(set(ids)) == 100
    assert np.histogram(ids, 3, (0, 3000))[0].min() > 20
    text = text_of(report())
    assert "random sample" in text and "100 of 3,000 in train" in text and "40 of 40 in" in text
    assert ("from that sample too" if unindexed else "are from all records") in text
    assert text_of(report()) == text


def test_a_sample_that_is_cut_by_bytes_still_spans_the_split(folder, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_BYTES", 100_000)
    monkeypatch.setattr("tfshard.checks.sampling._READ_BYTES", 2000)
    # On disk these look small, and nothing says how large they are.
    adopt_compressed(
        folder.parent, [b"%04d" % at + bytes(980) for at in range(2000)], gzip.compress
    )
    (split,) = sampled(folder.parent)
    ids = [int(value[:4]) for value in split.sample["record"].to_pylist()]
    assert ids == split.numbers.tolist()
    assert len(ids) == 100
    assert np.histogram(ids, 2, (0, 2000))[0].min() > 35


def test_data_stays_text(folder, report):
    markup = markup_dataset(folder, "x")
    page = report()
    for anchor in ("warnings", "bad-rows", "features", "missing-values", "sample-records"):
        assert markup in text_of(section(page, anchor))
    assert page.find(".//script") is None
    assert {image.get("src")[:15] for image in page.iter("img")} == {"data:image/png;"}
    assert "<svg xmlns" in text_of(section(page, "sample-records"))


def test_control_characters_are_visible(report, tmp_path):
    page = report({"a\x1b[2J": ["b\0\u202e\n"]})
    assert r"a\x1b[2J" in cards(page)
    assert r"b\x00\u202e\n" in text_of(section(page, "sample-records"))
    assert (tmp_path / "report.html").read_text().replace("\n", "").isprintable()


def test_media_are_told_by_content_wherever_they_lie(report):
    columns = {
        "image.png": [b"BMW is a make of car, not a bitmap"],
        "text": [wav(0.1)],
        "nested": [{"frames": [png(8, 8)] * 9}],
    }
    page = report(columns)
    assert [audio.get("src")[:15] for audio in page.iter("audio")] == ["data:audio/wav;"]
    assert [image.get("alt") for image in page.iter("img")] == ["nested: image/png"] * 4


def test_only_tensors_shaped_like_images_are_shown_as_such():
    for shape in [(28, 28), (28, 28, 1), (3, 28, 28), (2000, 9, 4)]:
        assert media_type(tensor_as_png(np.zeros(shape, "u1"))) == "image/png"
    for shape in [(784,), (2, 100), (28, 28, 28), (0, 9, 3), (2, 28, 28, 3)]:
        assert tensor_as_png(np.zeros(shape, "u1")) is None
    assert tensor_as_png(np.zeros((28, 28), "f4")) is None


def test_the_page_is_bounded_whatever_the_values_hold(report, tmp_path, monkeypatch):
    image = png(60, 60)
    monkeypatch.setattr(records, "MAX_MEDIA_BYTES", 3 * len(image))
    columns = {"image": [image] * 12, "text": ["x" * 10**5] * 12, "list": [[[1] * 99] * 99] * 12}
    page = report(columns)
    assert len(list(page.iter("img"))) == 3
    assert text_of(page).count("too large to include") == 9
    assert (tmp_path / "report.html").stat().st_size < 80_000


def test_two_thousand_features_are_all_listed(report, tmp_path):
    page = report({f"f{at}": [at, None] for at in range(2000)})
    assert len(cards(page)) == 200
    assert "f1999 int64 50.0% 1999 1999 1999" in text_of(section(page, "features"))
    assert "Only 40 of the 2,000 features" in text_of(page)
    assert (tmp_path / "report.html").stat().st_size < 1_000_000


def test_parquet_gets_what_the_manifest_knows_even_of_many_shards(folder, report, tmp_path):
    write_dataset(folder, numbered(10))
    shards = [Shard(f"{at}.parquet", None, "train", 5, 1000 + at, 0) for at in range(20_000)]
    edit_manifest(folder, format="parquet", shards=tuple(shards))
    page = report()
    assert "These are Parquet files" in text_of(page)
    assert "min 0 mean 4.5 max 9" in text_of(cards(page)["id"])
    assert "shards 19,875 to 19,999: 20.9 kB to 21.0 kB" in text_of(section(page, "shards"))
    assert section(page, "sample-records") is None
    assert (tmp_path / "report.html").stat().st_size < 100_000


def test_only_the_largest_of_many_splits_are_drawn(folder, report):
    write_dataset(folder, {f"s{at}": numbered(10 * at + 1)[1:] for at in range(9)}, shards=1)
    page = report()
    assert list(heights(cards(page)["id"])) == [f"s{at}" for at in range(3, 9)]
    assert "Only the 6 largest splits" in text_of(page)
    assert "s0 0 0% 0" in text_of(section(page, "shards"))


@pytest.mark.parametrize("unindexed", [False, True])
def test_an_empty_dataset_says_so(folder, report, unindexed):
    folder.mkdir()
    if unindexed:
        (folder / "empty.tfrecord").touch()
    else:
        write_manifest(folder, Schema((Feature("x", pa.int64()),)), [])
    text = text_of(section(report(), "features"))
    assert "has no records" in text
    assert unindexed or "x int64" in text


def test_the_first_bad_rows_are_shown_and_a_lost_list_is_no_error(folder, report):
    write_dataset(folder, numbered(3))
    entry = {"file": "/in/a.csv", "column": None, "reason": "too few cells", "text": "1,2"}
    lines = [json.dumps(entry | {"place": f"line {at}"}) + "\n" for at in range(30)]
    edit_manifest(folder, bad_rows=BadRows(30, ("bad.jsonl",)))
    assert "30 bad rows, in bad.jsonl. They could not be read." in text_of(report())
    (folder / "bad.jsonl").write_text("".join(lines))
    assert text_of(section(report(), "bad-rows")).endswith("a.csv line 19 too few cells 1,2")


def test_damage_is_an_error_that_names_the_shard(folder, tmp_path):
    shard = folder / write_dataset(folder, numbered(9)).shards[1].path
    shard.write_bytes(shard.read_bytes().replace(b"row 4", b"row 5"))
    with pytest.raises(DataError, match=shard.name):
        write_report(folder, tmp_path / "report.html")
    assert not (tmp_path / "report.html").exists()


def test_only_an_earlier_report_is_replaced(folder, report, tmp_path):
    assert "first" in cards(report({"first": [1]}))
    assert "second" in cards(report({"second": [1]}))
    (tmp_path / "mine.html").write_text("<!doctype html>\n<p>mine")
    for kept in (tmp_path / "mine.html", folder / "_manifest.json"):
        before = kept.read_bytes()
        with pytest.raises(ConflictError, match="is not a tfshard report"):
            write_report(folder, kept)
        assert kept.read_bytes() == before
    with pytest.raises(UsageError, match="is a folder"):
        write_report(folder, tmp_path)


def test_the_command_writes_the_page(folder, tmp_path):
    from tfshard.cli import tfshard

    write_dataset(folder, numbered(5))
    result = CliRunner().invoke(tfshard, ["report", str(folder), "-o", str(tmp_path / "r.html")])
    assert result.exit_code == 0
    assert "<h1>data</h1>" in (tmp_path / "r.html").read_text()


def test_every_sound_file_of_the_corpus_gets_a_report(corpus, tmp_path):
    paths = sorted((corpus / "tfrecord").iterdir())
    paths = [path for path in paths if "lfs_pointer" not in path.name and path.suffix != ".spec"]
    assert len(paths) > 20
    for path in paths:
        page = report_of(path, tmp_path / "report.html")
        assert section(page, "sample-records") is not None or not path.stat().st_size, path


@pytest.mark.parametrize("seed", range(8))
def test_features_of_random_types_each_get_a_card(folder, report, seed):
    rng = random.Random(seed)
    types = {f"f{at}": random_type(rng) for at in range(25)}

    def batch(rows):
        values = {name: [random_value(rng, t) for _ in range(rows)] for name, t in types.items()}
        return pa.record_batch({n: odd_array(rng, types[n], own) for n, own in values.items()})

    write_dataset(folder, {"train": batch(30), "test": batch(1)})
    assert list(cards(report())) == list(types)


def test_one_shard_of_a_dataset_gets_its_own_figures(folder, tmp_path):
    shard = write_dataset(folder, numbered(30)).shards[1]
    page = report_of(folder / shard.path, tmp_path / "report.html")
    assert "min 10 mean 14.5 max 19" in text_of(cards(page)["id"])


def test_it_reads_and_writes_urls():
    write_dataset("memory://reported/data", numbered(3000))
    for _ in range(2):
        write_report("memory://reported/data", "memory://reported/report.html")
    assert b"2,000 of 3,000 in train" in Store().read_bytes("memory://reported/report.html")
