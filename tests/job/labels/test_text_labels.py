"""--labels and a schema file's `labels` store text as integers, and later jobs keep the numbers."""

import json
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import tfshard
from support import steps
from tfshard.errors import ConflictError, DataError, UsageError
from tfshard.format.selection import read_manifest
from tfshard.job import finding_labels
from tfshard.schemas import Feature
from tfshard.schemas.schema_file import dump_schema
from tfshard.storage import Store, normalize
from tfshard.transforms import ReadTables, WriteDataset


def text(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content)
    return path


def csv(path, *cells):
    return text(path, "id,label\n" + "".join(f"{at},{cell}\n" for at, cell in enumerate(cells)))


def parquet(path, values):
    pq.write_table(pa.table({"label": values}), path)
    return path


def entry(settings):
    return text("schema.yaml", f"features: [{{name: label, {settings}}}]")


def stored(folder="out", split=None):
    dataset = tfshard.open(folder, split)
    return list(dataset.schema["label"].labels), dataset.to_arrow()["label"].to_pylist()


def manifest():
    return read_manifest(Store(), normalize("out"))


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        (["dog", None, "cat"], [1, None, 0]),
        (pa.DictionaryArray.from_arrays([2, 0], ["cat", "unused", "dog"]), [1, 0]),
        ([["dog", "cat"], None, [], [None]], [[1, 0], None, [], [None]]),
    ],
)
def test_text_becomes_the_numbers_of_its_sorted_names(values, numbers):
    steps.convert(parquet("in.parquet", values), "out", labels="label")
    assert stored() == (["cat", "dog"], numbers)
    assert manifest().format_version == 2


@pytest.mark.parametrize(
    "cells", [["10", "007", "2"], ["yes", "no"], ["2024-01-02", "2024-01-01"], ["dog", "null x"]]
)
def test_cells_stay_as_they_are_written_also_with_the_printed_schema(cells):
    expected = sorted(cells), [sorted(cells).index(cell) for cell in cells]
    steps.convert(csv("in.csv", *cells), "out", labels="label")
    assert stored() == expected
    assert ("sorted as text" in " ".join(manifest().warnings)) == cells[0].isdigit()
    schema = tfshard.preview("in.csv", labels="label").schema
    for is_sample in (False, True):
        printed = text("printed.yaml", dump_schema(schema, is_sample))
        steps.convert("in.csv", f"again-{is_sample}", schema=printed)
        assert stored(f"again-{is_sample}") == expected


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["a", "b", ""], "labels: [b, c, a]", (["b", "c", "a"], [2, 0, None])),
        (["1", "-1", "0"], "labels: [b, a]", (["b", "a"], [1, -1, 0])),
        (["1", "2"], "labels: [2, 1]", (["2", "1"], [1, 0])),
        (["b", ""], "labels: true, default: a", (["a", "b"], [1, 0])),
        (["b", ""], "type: int8, labels: [b, a], default: a", (["b", "a"], [0, 1])),
        (["['b' 'a']", "[]"], "type: list<string>, labels: true", (["a", "b"], [[1, 0], []])),
        (["['b']", "[1 0]"], "type: list<int64>, labels: [b, a]", (["b", "a"], [[0], [1, 0]])),
    ],
)
def test_a_schema_file_names_text_and_numbers(cells, settings, expected):
    steps.convert(csv("in.csv", *cells), "out", schema=entry(settings))
    assert stored() == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["a", "1"], 'labels "a", "b", found "1"'), (["0", "2"], "below 2"), (["0", "-2"], "below 2")],
)
def test_a_value_outside_the_list_is_a_bad_row(cells, message):
    with pytest.raises(DataError, match=f'line 3, column "label".*{message}'):
        steps.convert(csv("in.csv", *cells), "out", schema=entry("labels: [a, b]"))
    steps.convert("in.csv", "out", schema="schema.yaml", max_bad_rows=1)
    assert stored() == (["a", "b"], [0])


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        ([3], "labels: true", "holds integers already"),
        ([0.5], "labels: true", "holds float64"),
        ([b"x"], "labels: [a]", "labels are for integers or text"),
        (["a"], "type: float32, labels: true", "labels are for integers or text"),
        (["a"], "labels: [a, b, a]", '"a" is listed twice'),
        (["a"], "labels: [a], default: 1", "none of its labels"),
        ([{"x": 1}], "field_labels: {y: [a]}", 'no such field "y"'),
    ],
)
def test_what_cannot_hold_labels_is_refused(values, settings, message):
    with pytest.raises(UsageError, match=message):
        steps.convert(parquet("in.parquet", values), "out", schema=entry(settings))


def test_a_type_too_narrow_for_the_names_is_refused():
    names = [f"name {number}" for number in range(129)]
    steps.convert(parquet("1.parquet", names[1:]), "out", schema=entry("type: int8, labels: true"))
    with pytest.raises(DataError, match="more labels than int8 can number"):
        steps.convert(parquet("2.parquet", names), "out", schema="schema.yaml", append=True)


def test_integers_are_numbered_anew_if_read_as_text():
    steps.convert(parquet("in.parquet", [7, 3]), "out", schema=entry("type: string, labels: true"))
    assert stored() == (["3", "7"], [1, 0])


@pytest.mark.parametrize(
    ("names", "expected"), [("ba", [1, 0]), ("cab", [1, 2]), ("xy", [0, 1])], ids=str
)
def test_a_list_reorders_declared_names_or_renames_them_all(names, expected):
    schema = pa.schema([Feature("label", pa.int64(), labels=("a", "b")).to_arrow()])
    pq.write_table(pa.table([[0, 1]], schema), "in.parquet")
    steps.convert("in.parquet", "out", schema=entry(f"labels: {list(names)}"))
    assert stored() == (list(names), expected)


def test_json_and_records_and_zipped_tables_give_their_names():
    rows = [{"id": 1, "label": ["b"]}, {"id": 2, "label": ["a", "b"]}]
    text("in.jsonl", "\n".join(map(json.dumps, rows)))
    steps.convert("in.jsonl", "json", schema=entry("type: list<int64>, labels: true"))
    steps.convert("in.jsonl", "plain")
    steps.convert("plain", "records", labels="label")
    steps.convert(text("x.csv", "x\n1\n2\n"), "zipped", zip="in.jsonl", labels="label")
    assert stored("json") == stored("records") == stored("zipped") == (["a", "b"], [[1], [0, 1]])


def test_folders_give_names_without_a_file_being_read_for_them(monkeypatch):
    for name in ("10/a", "2/b", "skipped/c"):
        text(f"in/{name}.bin", "content")
    with monkeypatch.context() as patch:
        reads = []
        read = Store.open
        patch.setattr(Store, "open", lambda *a, **k: reads.append(a) or read(*a, **k))

        def run(step):
            before = len(reads)
            result = step()
            assert step.func.__name__ != "find_labels_step" or len(reads) == before
            return result

        options = {"format": "files", "label_from_folder": True, "where": "label <> 'skipped'"}
        steps.convert("in", "out", run, labels="label", **options)
    records = tfshard.open("out").to_arrow()
    assert stored()[0] == ["10", "2"]
    assert dict(zip(records["path"].to_pylist(), stored()[1], strict=True)) == {
        "10/a.bin": 0,
        "2/b.bin": 1,
    }


def test_embedded_files_are_not_read_for_the_names():
    text("in.csv", "file,label\nmissing.bin,b\n")
    found = []

    def run(step):
        result = step()
        found.extend(result if step.func.__name__ == "find_labels_step" else ())
        return result

    with pytest.raises(DataError, match=r"missing\.bin"):
        steps.convert("in.csv", "out", run, labels="label", embed="file")
    assert found == [("", {"label": {"b"}})]


@pytest.mark.parametrize("mode", ["append", "sync"])
def test_a_new_class_is_not_stored_without_its_label(mode):
    text("in/cat/1.png", "content")
    with pytest.raises(UsageError, match="Add --label-from-folder"):
        steps.convert("in", "out", labels="label")
    steps.convert("in", "out", labels="label", label_from_folder=True)
    text("in/bird/1.png", "content")
    with pytest.raises(UsageError, match="Add --label-from-folder.*--columns"):
        steps.convert("in", "out", **{mode: True})
    steps.convert("in", "out", label_from_folder=True, **{mode: True})
    assert stored() == (["cat", "bird"], [0, 1])
    steps.convert(text("more/1.png", "unknown"), "out", append=True, columns="path,bytes")
    assert stored() == (["cat", "bird"], [0, 1, None])


def test_hive_keys_are_text_and_later_folders_add_names():
    for key in ("1", "10", "3"):
        text(f"in/label={key}/part.csv", "id\n1\n")
    steps.convert("in", "out", labels="label", where="label < '2'")
    text("more/label=cat/part.csv", "id\n1\n")
    steps.convert("more", "out", append=True)
    assert stored() == (["1", "10", "cat"], [0, 1, 2])


def test_all_splits_share_the_names_and_are_named_by_the_text():
    steps.convert(csv("in.csv", "b", "a"), "out", labels="label", split_column="label")
    assert stored(split="a") == (["a", "b"], [0])
    assert stored(split="b") == (["a", "b"], [1])


def test_a_transform_may_make_the_column_and_keep_a_state():
    seen = []

    def tag(batch):
        seen.append(1)
        return {"label": pc.utf8_upper(batch["label"]), "calls": [len(seen)] * len(batch)}

    steps.convert(csv("in.csv", "b", "a"), "out", labels="label", transform=tag, one_pass=True)
    steps.convert("in.csv", "plain", transform=tag, one_pass=True)
    assert stored() == (["A", "B"], [1, 0])
    assert tfshard.open("out")[0]["calls"] <= tfshard.open("plain")[0]["calls"]


def test_too_many_names_are_refused_in_a_segment_and_between_them(monkeypatch):
    monkeypatch.setattr(finding_labels, "MAX_LABELS", 2)
    with pytest.raises(DataError, match="too many distinct values"):
        steps.convert(csv("in.csv", *"abc"), "out", labels="label")
    with pytest.raises(DataError, match="too many distinct values"):
        finding_labels.merge_names([{"x": frozenset("ab")}, {"x": frozenset("bc")}])


@pytest.mark.parametrize("repeated", [{"labels": "label"}, {}])
def test_an_append_adds_sorted_names_at_the_end(repeated):
    steps.convert(csv("1.csv", "m", "k"), "out", labels="label")
    steps.convert(csv("2.csv", "z", "m", "a"), "out", append=True, **repeated)
    steps.convert(parquet("3.parquet", ["b"]), "out", append=True, **repeated)
    assert stored() == (list("kmazb"), [1, 0, 3, 1, 2, 4])


@pytest.mark.parametrize("mode", ["append", "sync"])
def test_a_job_that_was_launched_before_the_dataset_got_labels_is_refused(mode):
    def run(step):
        if not Path("out").exists():
            steps.convert(csv("in/1.csv", "m"), "out", labels="label")
        return step()

    csv("in/2.csv", "a")
    with pytest.raises(ConflictError, match='--labels "label", which was not known'):
        steps.convert("in", "out", run, **{mode: True})
    assert stored() == (["m"], [0])


def test_of_two_appends_that_add_names_the_loser_numbers_its_own_again():
    def run(step):
        if step.func.__name__ == "commit_step":
            steps.convert(csv("3.csv", "z", "b"), "out", append=True)
        return step()

    steps.convert(csv("1.csv", "m"), "out", labels="label")
    with pytest.raises(ConflictError):
        steps.convert(csv("2.csv", "a", "z"), "out", run, append=True)
    steps.convert("2.csv", "out", append=True)
    assert stored() == (list("mbza"), [0, 2, 1, 3, 2])


def test_no_names_at_all_and_appended_digits_get_a_warning():
    steps.convert(csv("1.csv", ""), "out", labels="label")
    steps.convert(csv("2.csv", "a", "b"), "out", append=True)
    steps.convert(csv("3.csv", "1"), "out", append=True)
    empty, digits = manifest().warnings
    assert "has no labels" in empty and "added as new labels" in digits


def test_an_append_without_the_schema_file_takes_known_names_and_says_how_to_add_others():
    steps.convert(csv("1.csv", "b"), "out", schema=entry("labels: [b, a]"))
    steps.convert(csv("2.csv", "a"), "out", append=True, columns="label")
    with pytest.raises(DataError, match='Add --labels "label"'):
        steps.convert(csv("3.csv", "c"), "out", append=True, columns="label")
    steps.convert("3.csv", "out", append=True, columns="label", labels="label")
    assert stored() == (list("bac"), [0, 1, 2])


@pytest.mark.parametrize("first", ["a", "0"])
def test_an_append_cannot_turn_a_column_into_labels(first):
    steps.convert(csv("1.csv", first), "out")
    with pytest.raises(DataError, match="without labels"):
        steps.convert(csv("2.csv", "a"), "out", append=True, labels="label")


def test_a_sync_keeps_the_numbers_even_if_it_converts_all_again():
    csv("in/1.csv", "m", "k")
    steps.convert("in", "out", labels="label", sync=True)
    csv("in/2.csv", "a")
    steps.convert("in", "out", sync=True)
    assert stored() == (list("kma"), [1, 0, 2])
    assert not manifest().warnings
    csv("in/1.csv", "m", "b")
    steps.convert("in", "out", sync=True, columns="label")
    assert stored() == (list("kmab"), [1, 3, 2])


@pytest.mark.parametrize(
    ("where", "numbers"),
    [
        ("label = 'a'", [1]),
        ("label <> 'a'", [0, 2, -1]),
        ("label IN ('c', 'none', 0)", [0, 2]),
        ("label < 'c'", [0, 1]),
        ("label = '1'", [1]),
        ("label = 'none'", []),
    ],
)
def test_a_condition_takes_names_and_numbers(where, numbers):
    schema = pa.schema([Feature("label", pa.int64(), labels=tuple("bac")).to_arrow()])
    pq.write_table(pa.table([[0, 1, 2, -1]], schema), "in.parquet")
    steps.convert("in.parquet", "out", where=where)
    assert stored()[1] == numbers


def test_a_footer_does_not_rule_out_rows_by_its_own_numbers():
    Path("in").mkdir()
    for names in ("ab", "ba"):
        schema = pa.schema([Feature("label", pa.int64(), labels=tuple(names)).to_arrow()])
        pq.write_table(pa.table([[0]], schema), f"in/{names}.parquet")
    steps.convert("in", "out", where="label = 1")
    assert stored() == (["a", "b"], [1])


@pytest.mark.parametrize("where", ["label = 'm'", "label = 1"])
def test_a_delete_keeps_its_label_out_when_the_names_change(where):
    steps.convert(csv("1.csv", "k", "m"), "out", labels="label")
    tfshard.delete("out", where=where, workers=1)
    assert stored() == (["k", "m"], [0])
    steps.convert(csv("2.csv", "a", "k", "m"), "out", labels="label", overwrite=True)
    names, numbers = stored()
    assert [names[number] for number in numbers] == ["a", "k"]
    if where == "label = 1":
        with pytest.raises(UsageError, match="gives those numbers other labels"):
            steps.convert("2.csv", "out", schema=entry("labels: [m, k, a]"), overwrite=True)


def test_a_pipeline_finds_the_names_also_for_an_append():
    for names, options in [("cb", {"labels": "label"}), ("a", {"append": True})]:
        with beam.Pipeline("FnApiRunner") as pipeline:
            rows = pipeline | beam.Create([{"label": name} for name in names])
            rows | WriteDataset("out", **options)
    names, numbers = stored()
    assert (names, sorted(numbers[:2]), numbers[2:]) == (list("bca"), [0, 1], [2])


@pytest.mark.parametrize(
    ("inputs", "options"),
    [("in", {"split_from_path": True}), ({"train": "in/train.csv", "test": "in/test.csv"}, {})],
)
def test_a_pipeline_reads_splits_that_share_their_names(inputs, options):
    csv("in/train.csv", "b")
    csv("in/test.csv", "a")
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | ReadTables(inputs, **options) | WriteDataset("out", labels="label")
    assert [stored(split=name) for name in ("test", "train")] == [(["a", "b"], [n]) for n in (0, 1)]


@pytest.mark.parametrize("labels", [(), "label"])
def test_only_a_job_with_labels_has_their_step(labels):
    pipeline = beam.Pipeline("FnApiRunner")
    pipeline | beam.Create([{"label": "a"}]) | WriteDataset("out", labels=labels, append=True)
    assert any("Labels" in step for step in pipeline.applied_labels) == bool(labels)
