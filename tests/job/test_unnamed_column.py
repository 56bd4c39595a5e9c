"""The rows of .npy files stay in one column, however many files each job has."""

import numpy as np
import pytest

import tfshard
from support.jobs import columns, parquet, text_file
from tfshard.pipelines.dry_run import preview
from tfshard.pipelines.job import Job


@pytest.fixture
def npy(tmp_path):
    def save(name, *values):
        path = tmp_path / f"{name}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, np.array(values))
        return path

    return save


def test_one_file_joins_the_column_of_several(tmp_path, npy):
    out = tmp_path / "out"
    npy("in/a", [1, 2]), npy("in/b", [3, 4])
    tfshard.convert(tmp_path / "in", out)
    npy("in/c", [5, 6])
    dry = preview(Job(inputs=[str(tmp_path / "in")], output=str(out), append=True, dry_run=True))
    assert dry.schema.names == ["data"]
    assert tfshard.convert(tmp_path / "in", out, append=True).warnings == ()
    assert columns(out) == {"data": [[1, 2], [3, 4], [5, 6]]}


def test_later_files_join_the_column_of_the_first_with_one_warning(tmp_path, npy):
    out = tmp_path / "out"
    tfshard.convert(npy("day=1/a", 1), out)
    tfshard.convert(npy("day=2/b", 2), out, append=True)
    manifest = tfshard.convert([npy("day=3/c", 3), npy("day=3/d", 4)], out, append=True)
    assert columns(out) == {"a": [1, 2, 3, 4], "day": [1, 2, 3, 3]}
    (warning,) = manifest.warnings
    assert 'were appended to "a"' in warning


@pytest.mark.parametrize(
    "entry", ["{name: x, source: data}", "{name: x, source: data, default: 0}"]
)
def test_a_schema_file_for_several_files_fits_one(tmp_path, npy, entry):
    out, schema = tmp_path / "out", text_file(tmp_path / "s.yaml", f"features: [{entry}]")
    tfshard.convert(npy("a", 1), out, schema=schema)
    tfshard.convert(npy("b", 2), out, schema=schema, append=True)
    assert columns(out) == {"x": [1, 2]}


def test_a_misspelt_name_is_still_refused(tmp_path, npy):
    with pytest.raises(tfshard.UsageError, match='Did you mean "labels"'):
        tfshard.convert(npy("labels", 1), tmp_path / "out", columns=["label"])


def test_an_array_joins_the_column_of_the_tables_beside_it(tmp_path, npy):
    out = tmp_path / "out"
    tfshard.convert(parquet(tmp_path / "a.parquet", {"x": [1]}), out)
    tfshard.convert([parquet(tmp_path / "b.parquet", {"x": [2]}), npy("c", 3)], out, append=True)
    assert columns(out) == {"x": [1, 2, 3]}


def test_a_choice_of_columns_is_refused_until_a_schema_file_makes_it(tmp_path, npy):
    out, more = tmp_path / "out", npy("more", 3)
    tfshard.convert(npy("x", 1), out, zip=npy("y", 2))
    with pytest.raises(tfshard.DataError, match="states no column name") as refusal:
        tfshard.convert(more, out, append=True)
    entry = str(refusal.value).rpartition("such as ")[2].rstrip(".")
    schema = text_file(tmp_path / "s.yaml", f"features: [{entry}]")
    tfshard.convert(more, out, append=True, schema=schema)
    assert columns(out) == {"x": [1, 3], "y": [2, None]}


def test_a_field_of_an_npz_member_has_one_name_whichever_members_are_chosen(tmp_path):
    np.savez(tmp_path / "a.npz", points=np.array([(1, 2)], "i4,i4"), labels=np.array([3]))
    tfshard.convert(tmp_path / "a.npz", tmp_path / "all")
    tfshard.convert(tmp_path / "a.npz", tmp_path / "one", columns=["points/f0"])
    assert columns(tmp_path / "all") == {"points/f0": [1], "points/f1": [2], "labels": [3]}
    assert columns(tmp_path / "one") == {"points/f0": [1]}


def test_a_transform_that_passes_the_name_on_is_refused(tmp_path, npy):
    code = text_file(tmp_path / "passing.py", "def keep(batch):\n    return batch\n")
    options = {"transform": f"{code}:keep", "workers": 1}
    tfshard.convert([npy("a", 1), npy("b", 2)], tmp_path / "out", **options)
    with pytest.raises(tfshard.DataError, match="named after the file"):
        tfshard.convert(npy("c", 3), tmp_path / "out", append=True, **options)
    assert columns(tmp_path / "out") == {"data": [1, 2]}
