"""Inputs that share no column are told about --zip."""

import numpy as np
import pandas as pd
import pytest

import tfshard
from support.jobs import columns, text_file

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "npy": lambda frame, path: np.save(path, frame.to_numpy()[:, 0]),
    "npz": lambda frame, path: np.savez(path, **frame),
}


def save(path, **values):
    WRITERS[path.suffix[1:]](pd.DataFrame(values), path)
    return path


@pytest.mark.parametrize(
    ("one", "other"),
    [("csv", "csv"), ("parquet", "parquet"), ("npz", "npz"), ("jsonl", "npy"), ("npy", "csv")],
)
def test_the_refusal_suggests_zip_and_that_works(tmp_path, one, other):
    x, y = save(tmp_path / f"x.{one}", x=[1, 2]), save(tmp_path / f"y.{other}", y=[3, 4])
    with pytest.raises(tfshard.DataError, match=f"no column in common.*{x} with --zip {y}"):
        tfshard.convert([x, y], tmp_path / "out")
    tfshard.convert(x, tmp_path / "out", zip=y)
    assert columns(tmp_path / "out") == {"x": [1, 2], "y": [3, 4]}


def test_row_labels_are_no_column_in_common(tmp_path):
    x, y = text_file(tmp_path / "x.csv", ",x\n0,5\n"), text_file(tmp_path / "y.csv", ",y\n0,6\n")
    with pytest.raises(tfshard.DataError, match="--zip"):
        tfshard.convert([x, y], tmp_path / "out")


def test_inputs_that_share_a_column_are_not_told_of_it(tmp_path):
    x, y = save(tmp_path / "x.csv", id=[1], x=[2]), save(tmp_path / "y.csv", id=[1], y=[3])
    with pytest.raises(tfshard.DataError, match="has no column") as refusal:
        tfshard.convert([x, y], tmp_path / "out")
    assert "--zip" not in str(refusal.value)


@pytest.mark.parametrize(("format", "schema"), [("jsonl", None), ("csv", "features: [x, y]")])
def test_inputs_that_may_differ_get_a_warning(tmp_path, format, schema):
    x, y = save(tmp_path / f"x.{format}", x=[1]), save(tmp_path / f"y.{format}", y=[2])
    schema = schema and text_file(tmp_path / "s.yaml", schema)
    (warning,) = tfshard.convert([x, y], tmp_path / "out", schema=schema).warnings
    assert "--zip" in warning
    assert columns(tmp_path / "out") == {"x": [1, None], "y": [None, 2]}


def test_an_append_with_no_column_of_the_dataset_gets_a_warning(tmp_path):
    tfshard.convert(save(tmp_path / "x.csv", x=[1]), tmp_path / "out")
    manifest = tfshard.convert(save(tmp_path / "y.csv", y=[2]), tmp_path / "out", append=True)
    assert "--zip" in manifest.warnings[-1]


def test_arrays_of_different_kinds_and_one_length_are_told_of_it(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((2, 3)))
    labels, weights = save(tmp_path / "y.npy", y=[0, 1]), save(tmp_path / "w.npy", w=[0.5, 2])
    with pytest.raises(tfshard.DataError, match="equally many rows.*--zip"):
        tfshard.convert([tmp_path / "x.npy", labels], tmp_path / "out")
    assert "--zip" in tfshard.convert([weights, labels], tmp_path / "mixed").warnings[0]
    more = save(tmp_path / "z.npy", y=[1, 1])
    assert tfshard.convert([labels, more], tmp_path / "alike").warnings == ()
