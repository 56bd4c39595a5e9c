"""--where leaves out whole hive folders, and changes nothing else by that."""

import json
from datetime import date

import pytest

import tfshard
from support import steps
from support.jobs import columns, manifest_of, parquet, text_file
from tfshard.errors import DataError, UsageError
from tfshard.storage import Store


def write_part(folder, kind, **values):
    path = folder / f"part.{kind}"
    if kind == "parquet":
        return parquet(path, {name: [value] for name, value in values.items()})
    lines = ",".join(values) + "\n" + ",".join(map(str, values.values()))
    return text_file(path, (lines if kind == "csv" else json.dumps(values)) + "\n")


def days(root, kind="parquet", inside=False):
    for n in range(1, 5):
        day = {"day": date(2026, 1, n)} if inside else {}
        write_part(root / f"day=2026-01-0{n}", kind, n=n, **day)
    return root


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl"])
def test_one_folder_of_a_hundred_is_opened(tmp_path, kind, monkeypatch):
    for n in range(100):
        write_part(tmp_path / f"in/part={n}", kind, n=n)
    opened, original = set(), Store.open

    def spy(store, file, *arguments, **options):
        opened.add(getattr(file, "url", file))
        return original(store, file, *arguments, **options)

    monkeypatch.setattr(Store, "open", spy)
    steps.convert(tmp_path / "in", tmp_path / "out", where="part = 42 AND n > 0")
    assert {url for url in opened if "/in/" in url} == {f"{tmp_path}/in/part=42/part.{kind}"}
    assert columns(tmp_path / "out") == {"n": [42], "part": [42]}
    assert manifest_of(tmp_path / "out").inputs.count == 1


@pytest.mark.parametrize(
    ("kind", "inside"), [("parquet", False), ("csv", False), ("jsonl", False), ("parquet", True)]
)
def test_a_nightly_append_adds_each_day_although_later_ones_were_there(tmp_path, kind, inside):
    root, out = days(tmp_path / "in", kind, inside), tmp_path / "out"
    for n in (9, 1, 3, 3, 9, 2):
        steps.convert(root, out, where=f"day = '2026-01-0{n}'", append=True)
    assert columns(out) == {"n": [1, 3, 2], "day": [date(2026, 1, n) for n in (1, 3, 2)]}
    assert manifest_of(out).inputs.count == 3
    assert not any("seen" in warning for warning in manifest_of(out).warnings)


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl"])
def test_a_schema_file_may_name_the_key(tmp_path, kind):
    schema = text_file(tmp_path / "s.yaml", "features:\n- {name: day, type: string}\n")
    root = days(tmp_path / "in", kind)
    steps.convert(root, tmp_path / "out", where="day > '2026-01-02' AND n < 4", schema=schema)
    assert columns(tmp_path / "out") == {"day": ["2026-01-03"]}
    assert manifest_of(tmp_path / "out").inputs.count == 2


def test_a_keys_type_follows_from_all_folders(tmp_path):
    for month in ("01", "11", "12"):
        write_part(tmp_path / f"in/month={month}/k={month}", "parquet", n=int(month))
    steps.convert(tmp_path / "in", tmp_path / "out", where="month >= '11'")
    assert columns(tmp_path / "out") == {"n": [11, 12], "month": ["11", "12"], "k": ["11", "12"]}
    with pytest.raises(UsageError, match=r'"month" of the input holds text.*single quotes'):
        steps.convert(tmp_path / "in", tmp_path / "other", where="month = 11")


@pytest.mark.parametrize(
    ("where", "wanted"),
    [("k IS NULL", [2, 3]), ("k <> 'a b'", [4]), ("k = 'a b' OR n = 4", [1, 4]), ("k = 'c'", [4])],
)
def test_null_and_missing_keys_follow_sql(tmp_path, where, wanted):
    for n, folder in enumerate(["k=a%20b", "k=__HIVE_DEFAULT_PARTITION__", "other", "k=c"], 1):
        write_part(tmp_path / "in" / folder, "parquet", n=n)
    steps.convert(tmp_path / "in", tmp_path / "out", where=where)
    assert sorted(columns(tmp_path / "out")["n"]) == wanted


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl"])
def test_a_column_inside_the_files_beats_the_folder(tmp_path, kind):
    for n in (1, 2, 3):
        write_part(tmp_path / f"in/k={n}", kind, n=n, k=4 - n)
    steps.convert(tmp_path / "in", tmp_path / "out", where="k = 1")
    assert columns(tmp_path / "out") == {"n": [3], "k": [1]}


def test_a_key_that_only_some_files_hold_is_refused(tmp_path):
    write_part(tmp_path / "in/k=1", "parquet", n=1)
    write_part(tmp_path / "in/k=2", "parquet", n=2, k=2)
    write_part(tmp_path / "in/k=3", "parquet", n=3, k=1)
    with pytest.raises(
        DataError, match="a folder's key for some files, and a column inside others"
    ):
        steps.convert(tmp_path / "in", tmp_path / "out", where="k < 3", append=True)


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl"])
def test_a_job_without_any_folder_left_has_columns_and_has_seen_no_file(tmp_path, kind):
    root, out, where = days(tmp_path / "in", kind), tmp_path / "out", "day > '2027-01-01'"
    assert tfshard.preview(root, where=where).schema.names == ["n", "day"]
    steps.convert(root, out, where=where)
    assert columns(out) == {"n": [], "day": []}
    assert manifest_of(out).inputs.count == 0
    assert steps.convert(root, out, where=where).unchanged
    with pytest.raises(UsageError, match='names the column "m"'):
        steps.convert(root, tmp_path / "other", where=f"{where} AND m = 1")


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl"])
def test_a_file_outside_the_folders_is_not_ruled_out_by_a_key_that_it_may_hold(tmp_path, kind):
    for n in (1, 2):
        write_part(tmp_path / f"in/k={n}", kind, n=n)
    write_part(tmp_path / "in/late", kind, n=3, k=1)
    with pytest.raises(DataError, match="a folder's key for some files, and a column inside"):
        steps.convert(tmp_path / "in", tmp_path / "out", where="k = 1", append=True)


def test_a_blank_file_does_not_hide_that_the_others_hold_the_key(tmp_path):
    for folder, rows in enumerate([[], [{"k": 2}], [{"k": 3}], [{"k": 0}]], 1):
        text_file(tmp_path / f"in/k={folder}/part.json", json.dumps(rows))
    steps.convert(tmp_path / "in", tmp_path / "out", where="k < 3")
    assert columns(tmp_path / "out") == {"k": [2, 0]}


@pytest.mark.parametrize(("kind", "blank"), [("csv", ""), ("jsonl", "\n")])
def test_a_folder_with_only_a_blank_file_gives_no_record(tmp_path, kind, blank):
    text_file(days(tmp_path / "in", kind) / f"day=2026-01-01/part.{kind}", blank)
    steps.convert(tmp_path / "in", tmp_path / "out", where="day = '2026-01-01' AND n > 0")
    assert manifest_of(tmp_path / "out").records == 0
    steps.convert(tmp_path / "in", tmp_path / "none", where="day > '2027-01-01' AND n > 0")
    assert columns(tmp_path / "none") == {"n": [], "day": []}


def test_a_rerun_ignores_new_folders_that_fail(tmp_path):
    root, where = days(tmp_path / "in"), "day <= '2026-01-02'"
    steps.convert(root, tmp_path / "out", where=where)
    text_file(root / "day=2026-01-09/part.parquet", "half written")
    assert steps.convert(root, tmp_path / "out", where=where).unchanged
