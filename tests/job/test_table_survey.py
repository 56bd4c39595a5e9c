"""Merging surveys on the way decides what all of them would, in any order, and keeps few."""

import json
import pickle
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

import tfshard
from support.jobs import parquet
from support.routes import unindexed
from tfshard.errors import TfshardError
from tfshard.job import hive
from tfshard.job.context import JobContext
from tfshard.job.file_groups import FileGroup
from tfshard.job.input_table import build_input_layout
from tfshard.job.survey import cut_segments, settle_boundaries, survey_segment, surveyed_partitions
from tfshard.job.table_survey import merge_surveys, survey_of_group
from tfshard.options import Options
from tfshard.sources.input_columns import InputColumns
from tfshard.sources.input_file import InputFile
from tfshard.sources.lake.table import LiveFile, LoggedFile
from tfshard.sources.registered import source_named
from tfshard.storage import Store
from tfshard.transforms.merging import _Merge


def mostly(chance, usual, *others):
    return chance.choice(others) if chance.random() < 0.08 else usual


def csv_file(chance, path):
    odd = ("", "NA", "007", "1,5", "1.5", "word", "2026-01-02", "01/02/2026", "café", "true")
    header = mostly(chance, "a;b", "b;a", "a;b;", "a;b;", ";a;b")
    lines = [*mostly(chance, [], ["sep=;"], ["A title", ""]), header]
    for _ in range(mostly(chance, 2, 0, 300)):
        cells = {"a": mostly(chance, "1", *odd), "b": mostly(chance, "café", *odd), "": ""}
        cells[""] = mostly(chance, "", "", "", "5")
        lines.append(mostly(chance, ";".join(cells[name] for name in header.split(";")), ";"))
    path.write_bytes("\n".join([*lines, ""]).encode(chance.choice(["utf-8", "cp1252"])))


def json_file(chance, path):
    def row():
        values = {"a": mostly(chance, 1, None, 1.5, 2**60 + 1, "NA"), "b": "café"}
        values["items"] = [{f"k{chance.randrange(30)}": 1}]
        return values | mostly(chance, {}, {"c": [1]}, {"c": []}, {"c": {"d": 1}})

    rows = [json.dumps(row(), ensure_ascii=False) for _ in range(mostly(chance, 2, 0, 50))]
    path.write_bytes("\n".join(rows).encode(chance.choice(["utf-8", "cp1252"])))


def lines_file(chance, path):
    path.write_bytes(mostly(chance, b"one\ntwo\n", b"caf\xe9\n", b"one\rtwo", b""))


def some_table(chance):
    a = mostly(chance, pa.array([1], pa.int32()), pa.array([1]), pa.nulls(1), pa.array([1.5]))
    b = mostly(chance, pa.array(["x"]), pa.nulls(1), pa.array(["x"], pa.large_string()), a)
    columns = mostly(chance, {"a": a, "b": b}, {"b": b, "a": a}, {"a": a}, {"a": a, "b": b, "c": a})
    return pa.table(columns)[: mostly(chance, 1, 0)]


def record_file(chance, path):
    a = mostly(chance, [[1]], [[1, 2]], [[1, 2, 3]], [[1.5]])
    b = mostly(chance, [b"text"], [b"\xff"], [b"\0"])
    unindexed(path, pa.table(mostly(chance, {"a": a, "b": b}, {"b": b}, {"a": a, "c": b})))
    path.write_bytes(path.read_bytes() * mostly(chance, 2, 0, 100))


def npy_file(chance, path):
    with path.open("wb") as file:
        np.save(file, np.zeros(mostly(chance, (2, 3), (0, 3), (2, 4)), mostly(chance, "i4", "i8")))


WRITERS = {
    "csv": csv_file,
    "json": json_file,
    "lines": lines_file,
    "parquet": lambda chance, path: parquet(path, some_table(chance)),
    "arrow": lambda chance, path: feather.write_feather(some_table(chance), path),
    "tfrecord": record_file,
    "npy": npy_file,
    "lake": lambda chance, path: parquet(path, some_table(chance)),
}


def input_file(path, format):
    """A file of the format "lake" is the one file of a table."""
    file, detail = Store().stat(str(path)), None
    if format == "lake":
        detail = LoggedFile(pq.read_schema(path), LiveFile(file.url, file.size))
    return InputFile(file, format, detail=detail)


def surveyed_groups(paths, format, context, files_in_group, partition_bytes=1500):
    inputs = [input_file(path, format) for path in paths]
    options = context.read_options(format)
    groups = [
        FileGroup(at, InputColumns.of(inputs[at : at + files_in_group]), partition_bytes)
        for at in range(0, len(inputs), files_in_group)
    ]
    return [[survey_segment(s, options) for s in cut_segments(g, options)] for g in groups]


def outcome(decide):
    try:
        inferred = decide()
    except TfshardError as error:
        return str(error)
    return inferred.schema.serialize().to_pybytes(), inferred.warnings, inferred.gaps, inferred.plan


def merged_at_random(surveys, chance):
    surveys = list(surveys)
    while len(surveys) > 1:
        chance.shuffle(surveys)
        count = chance.randint(2, 4)
        surveys[:count] = [pickle.loads(pickle.dumps(merge_surveys(surveys[:count])))]
    return surveys[0]


@pytest.mark.parametrize("format", WRITERS)
def test_merged_surveys_give_the_columns_and_messages_of_all_files(tmp_path, format):
    outcomes, kept = [], 0
    for seed in range(16):
        chance = random.Random(seed)
        paths = [tmp_path / f"{seed}-{number}.{format}" for number in range(18)]
        for path in paths:
            WRITERS[format](chance, path)
        given = {"append": seed % 4 > 0, "max_bad_rows": 1000}
        context = JobContext.of(Options.of(given | {"delimiter": ";"} if seed % 2 else given))
        source, options = source_named(format), context.read_options(format)
        # One file to a group, so that no partition has another's schema in place of its own.
        apart = [s for group in surveyed_groups(paths, format, context, 1) for s in group]
        every = surveyed_partitions(settle_boundaries(apart, context.read_options))
        expected = outcome(lambda: source.infer_columns(every, options))  # noqa: B023
        for files_in_group in (1, 5):
            groups = surveyed_groups(paths, format, context, files_in_group)
            merged = merged_at_random((survey_of_group(g, context, None) for g in groups), chance)
            few = merged[0].by_format()[format]
            assert outcome(lambda: source.infer_columns(few, options)) == expected  # noqa: B023
            assert sum(s.rows for s in merged[0].segments) == sum(s.rows for _, s in every)
        outcomes.append(expected)
        kept += len(merged[0].telling_files)
    assert sum(not isinstance(each, str) for each in outcomes) >= 4
    assert kept < 0.9 * 16 * 18


def wide(number):
    """200 columns, of which a few are null, as pandas saves them with its own count of rows."""
    rows = 1 + number % 7
    values = {f"column_{i}": [float(number)] * rows for i in range(196)}
    is_null = [number == 0 or (number > 1 and number >> i & 1) for i in range(4)]
    texts = {f"t{i}": [None if is_null[i] else "x"] * rows for i in range(4)}
    return pd.DataFrame(values | texts)


WIDE_WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "lake": lambda frame, path: frame.to_parquet(path),
    "tfrecord": lambda frame, path: unindexed(path, pa.Table.from_pandas(frame.fillna("y"))),
}


@pytest.mark.parametrize("format", WIDE_WRITERS)
def test_ten_times_the_wide_files_leave_no_larger_a_survey(tmp_path, format):
    paths = [tmp_path / f"{number}.{format}" for number in range(60)]
    for number, path in enumerate(paths):
        WIDE_WRITERS[format](wide(number), path)
    context = JobContext.of(Options())
    groups = surveyed_groups(paths, format, context, 6, 1 << 20)
    surveys = [survey_of_group(group, context, None) for group in groups]
    few, many = (len(pickle.dumps(merge_surveys(some))) for some in (surveys[:1], surveys))
    assert many < 1.5 * few


@pytest.mark.parametrize("format", ["npy", "arrow"])
def test_a_surveyed_segment_holds_the_columns_of_like_files_once(tmp_path, format):
    paths = [tmp_path / f"{number}.{format}" for number in range(10)]
    for number, path in enumerate(paths):
        values = {f"column_{i}": [number] for i in range(100)}
        with path.open("wb") as file:
            np.savez(file, **values) if format == "npy" else pd.DataFrame(values).to_feather(file)
    context = JobContext.of(Options())
    few, many = (
        len(pickle.dumps(list(surveyed_groups(some, format, context, 10, 1 << 20))))
        for some in (paths[:1], paths)
    )
    assert many < 2 * few


def test_a_csv_file_that_a_warning_counts_is_kept_without_its_columns(tmp_path):
    paths, context = [tmp_path / f"{n}.csv" for n in range(20)], JobContext.of(Options())
    growth = []
    for frame in (wide(1).iloc[:, -5:], wide(1)):
        for path in paths:
            path.write_bytes(frame.assign(t0="café").to_csv(index=False).encode("cp1252"))
        groups = surveyed_groups(paths, "csv", context, 4, 1 << 20)
        surveys = [pickle.loads(pickle.dumps(survey_of_group(g, context, None))) for g in groups]
        few, many = (len(pickle.dumps(merge_surveys(some))) for some in (surveys[:2], surveys))
        growth.append(many - few)
        [warning] = build_input_layout(merge_surveys(surveys), context, None).warnings
        assert "Windows-1252" in warning and "19 more of the files" in warning
    assert growth[1] < 1.2 * growth[0]


def test_hive_columns_come_from_the_folders_of_all_files(tmp_path):
    context = JobContext.of(Options())
    for seed in range(30):
        chance = random.Random(seed)
        odd = ("01", "2026-01-02", "true", "__HIVE_DEFAULT_PARTITION__")
        folders = [
            f"day={mostly(chance, number, *odd)}/" + mostly(chance, "", "z=1", "y=true/z=2")
            for number in range(8)
        ]
        paths = [tmp_path / str(seed) / folder / f"{n}.txt" for n, folder in enumerate(folders)]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("a line\n")
        groups = surveyed_groups(paths, "lines", context, 3)
        merged = merged_at_random((survey_of_group(g, context, None) for g in groups), chance)
        found = build_input_layout(merged, context, None).columns
        assert list(found)[1:] == hive.key_fields(map(str, paths))


def test_a_dataset_that_lacks_records_is_noticed_among_its_other_shards(tmp_path):
    manifest = tfshard.write({"id": list(range(50))}, tmp_path / "in", num_shards=5)
    path = tmp_path / "in" / manifest.shards[2].path
    path.write_bytes(path.read_bytes()[: manifest.shards[2].bytes // 2])
    warnings = tfshard.convert(tmp_path / "in", tmp_path / "out", max_bad_rows=1).warnings
    assert any(f"{path}: its manifest gives it 10 records, and 5 were" in w for w in warnings)


def test_the_transform_is_tried_until_a_late_file_gives_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("tfshard.job.file_groups._MOST_TABLES", 1)
    for number in range(20):
        parquet(tmp_path / "in" / f"{number}.parquet", {"id": [number]})

    def last_only(batch):
        return {"id": [id for id in batch["id"].to_pylist() if id == 19]}

    tfshard.convert(tmp_path / "in", tmp_path / "out", transform=last_only, workers=1)
    assert tfshard.open(tmp_path / "out").to_arrow().to_pydict() == {"id": [19]}


@pytest.mark.parametrize("count", [1, 15, 16, 17, 300])
def test_the_combiner_merges_each_item_once_and_holds_few(count):
    combiner, parts = _Merge(lambda items: sorted(x for item in items for x in item)), []
    for numbers in (range(0, count, 2), range(1, count, 2)):
        tiers = combiner.create_accumulator()
        for number in numbers:
            tiers = combiner.add_input(tiers, [number])
            assert sum(map(len, tiers)) <= 32
        parts.append(combiner.compact(tiers))
    assert combiner.extract_output(combiner.merge_accumulators(parts)) == list(range(count))
