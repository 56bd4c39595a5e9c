"""Names and marks that an input declares reach the dataset, and numbers follow their names."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import tfshard
from support import steps
from tfshard.errors import DataError, TransformError
from tfshard.format.selection import read_manifest
from tfshard.schemas import Feature, Schema
from tfshard.schemas.schema import declared_feature
from tfshard.schemas.widening import merge_columns
from tfshard.storage import Store, normalize

BOXES = pa.list_(pa.struct({"kind": pa.int32(), "area": pa.int64()}))


def save(path, labels, numbers, type=None):
    path.parent.mkdir(exist_ok=True)
    feature = Feature("label", type or pa.int64(), labels=labels and tuple(labels))
    schema = pa.schema([feature.to_arrow(), pa.field("id", pa.int64())])
    pq.write_table(pa.table([numbers, range(len(numbers))], schema), path)
    return path


def stored(folder):
    dataset = tfshard.open(folder)
    return dataset.schema["label"].labels, dataset.to_arrow()["label"].to_pylist()


def warnings_of(folder):
    return " ".join(read_manifest(Store(), normalize(folder)).warnings)


def test_files_are_renumbered_by_name(tmp_path):
    save(tmp_path / "in/1.parquet", "ba", [0, 1, -1])
    save(tmp_path / "in/2.parquet", "cab", [0, 1, 2, -1, None])
    save(tmp_path / "in/3.parquet", None, [1])
    steps.convert(tmp_path / "in", tmp_path / "out")
    assert stored(tmp_path / "out") == (tuple("bac"), [0, 1, -1, 2, 1, 0, -1, None, 1])


def test_a_number_without_a_name_does_not_get_another_files(tmp_path):
    save(tmp_path / "in/1.parquet", "ab", [0, 2])
    save(tmp_path / "in/2.parquet", "c", [0])
    with pytest.raises(DataError, match=r"1.parquet, row 2.*below 2.*found 2"):
        steps.convert(tmp_path / "in", tmp_path / "out")


def test_narrow_integers_widen_to_number_all_names(tmp_path):
    for file in "ab":
        save(tmp_path / f"in/{file}.parquet", [f"{file}{n}" for n in range(100)], [99], pa.int8())
    steps.convert(tmp_path / "in", tmp_path / "out")
    assert stored(tmp_path / "out")[1] == [99, 199]


def test_fields_of_structs_in_lists_are_renumbered_and_survive_parquet(tmp_path):
    (tmp_path / "in").mkdir()
    for number, names in enumerate(["ab", "ba"]):
        boxes = Feature("boxes", BOXES, field_labels={"kind": tuple(names)})
        schema = Schema((boxes, Feature("image", pa.binary(), media="image"))).to_arrow()
        rows = [[{"kind": 0, "area": 0}, None], None, []]
        pq.write_table(pa.table([rows, [b"x"] * 3], schema), tmp_path / f"in/{number}.parquet")
    steps.convert(tmp_path / "in", tmp_path / "table", to="parquet")
    steps.convert(tmp_path / "table", tmp_path / "out")
    dataset = tfshard.open(tmp_path / "out")
    assert dataset.schema["boxes"].field_labels == {"kind": ("a", "b")}
    assert dataset.schema["image"].media == "image"
    assert dataset.to_arrow()["boxes"].to_pylist() == [
        row for kind in (0, 1) for row in ([{"kind": kind, "area": 0}, None], None, [])
    ]


@pytest.mark.parametrize(
    ("kinds", "merged"),
    [((None, "image"), "image"), (("image", "audio"), None), (("image", "audio", "image"), None)],
)
def test_marks_that_disagree_are_dropped(kinds, merged):
    schemas = [("", pa.schema([Feature("x", pa.binary(), media=k).to_arrow()])) for k in kinds]
    assert declared_feature(merge_columns(schemas).field("x")).media == merged


def test_an_append_keeps_the_numbers(tmp_path):
    steps.convert(save(tmp_path / "1.parquet", "ba", [0, 1]), tmp_path / "out")
    steps.convert(save(tmp_path / "2.parquet", "ca", [0, 1]), tmp_path / "out", append=True)
    steps.convert(save(tmp_path / "3.parquet", None, [2]), tmp_path / "out", append=True)
    assert stored(tmp_path / "out") == (tuple("bac"), [0, 1, 2, 1, 2])


def test_an_append_does_not_name_a_datasets_integers(tmp_path):
    steps.convert(save(tmp_path / "1.parquet", None, [5]), tmp_path / "out")
    steps.convert(save(tmp_path / "2.parquet", "ab", [1]), tmp_path / "out", append=True)
    assert stored(tmp_path / "out") == (None, [5, 1])
    assert "added as they are" in warnings_of(tmp_path / "out")


def test_datasets_with_other_numbers_are_encoded_again_and_never_joined(tmp_path):
    for folder, names in [("alike/1", "ab"), ("alike/2", "abc"), ("all/1", "ab"), ("all/2", "ba")]:
        steps.convert(save(tmp_path / f"{names}.parquet", names, [0, 1]), tmp_path / folder)
    assert stored(tmp_path / "alike") == (tuple("abc"), [0, 1, 0, 1])
    with pytest.raises(DataError, match="number the labels .* differently"):
        tfshard.open(tmp_path / "all")
    steps.convert(tmp_path / "all", tmp_path / "merged")
    assert stored(tmp_path / "merged") == (tuple("ab"), [0, 1, 1, 0])
    steps.convert(tmp_path / "all/2", tmp_path / "all/1", append=True)
    assert stored(tmp_path / "all/1") == (tuple("ab"), [0, 1, 1, 0])


def flipped(batch):
    return pc.subtract(1, batch["label"])


@pytest.mark.parametrize(
    ("transform", "keeps"),
    [
        (lambda batch: batch.slice(1), True),
        (lambda batch: batch.sort_by([("id", "descending")]), True),
        (lambda batch: batch.to_pandas(), True),
        (lambda batch: {"label": batch["label"].cast("int32")}, True),
        (lambda batch: {"label": flipped(batch)}, False),
        (lambda batch: {"label": flipped(batch)[1:]}, False),
        (lambda batch: batch.set_column(0, batch.schema.field(0), flipped(batch)), False),
    ],
)
def test_a_transform_keeps_only_names_that_still_hold(tmp_path, transform, keeps):
    steps.convert(save(tmp_path / "1.parquet", "ab", [0, 1]), tmp_path / "out", transform=transform)
    assert stored(tmp_path / "out")[0] == (("a", "b") if keeps else None)
    assert ("labels are dropped" in warnings_of(tmp_path / "out")) != keeps


def test_a_transform_that_picks_classes_and_renumbers_them_loses_the_names(tmp_path):
    def pick(batch):
        batch = batch.filter(pc.field("label") > 0)
        return batch.set_column(0, batch.schema.field(0), pc.subtract(batch["label"], 1))

    source = save(tmp_path / "1.parquet", "abc", [0, 1, 1, 2])
    steps.convert(source, tmp_path / "out", transform=pick)
    assert stored(tmp_path / "out") == (None, [0, 0, 1])


def test_a_transform_may_turn_no_label_into_null(tmp_path):
    save(tmp_path / "in/1.parquet", "ab", [0, 1])
    save(tmp_path / "in/2.parquet", "ab", [-1])

    def blank(batch):
        return {"label": pc.if_else(pc.less(batch["label"], 0), None, batch["label"])}

    steps.convert(tmp_path / "in", tmp_path / "out", transform=blank)
    assert stored(tmp_path / "out") == (("a", "b"), [0, 1, None])


def test_a_transform_that_changes_only_later_numbers_is_refused(tmp_path):
    save(tmp_path / "in/1.parquet", "abc", [0, 1])
    save(tmp_path / "in/2.parquet", "abc", [2])

    def merge(batch):
        return {"label": pc.min_element_wise(batch["label"], 1)}

    with pytest.raises(TransformError, match="labels: false"):
        steps.convert(tmp_path / "in", tmp_path / "out", transform=merge)
    (schema := tmp_path / "schema.yaml").write_text("features: [{name: label, labels: false}]")
    steps.convert(tmp_path / "in", tmp_path / "out", transform=merge, schema=schema)
    assert stored(tmp_path / "out") == (None, [0, 1, 1])
