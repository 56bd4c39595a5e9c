"""Datasets that earlier releases wrote. They must open, whole, for ever: never write them anew."""

import datetime
import shutil
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import tfshard
from tfshard.checks.verify import verify
from tfshard.format.manifest import FORMAT_VERSION

DATASETS = Path(__file__).parents[1] / "datasets"
DATA = pa.table(
    {
        "id": pa.array([0, 1, 2**64 - 1], pa.uint64()),
        "text": ["é", "", None],
        "exact": [0.1, None, -2.5],
        "price": [Decimal("1.50"), None, Decimal("-0.01")],
        "day": [datetime.date(2026, 1, 31), None, None],
        "list": pa.array([[0.5, None], [], None], pa.list_(pa.float32())),
        "nested": [[{"a": [1], "b": None}, None], None, []],
        "map": pa.array([[("k", True)], None, []], pa.map_(pa.string(), pa.bool_())),
        "tensor": pa.array([[1, 2], [3, 4], [5, 6]], pa.fixed_shape_tensor(pa.int16(), [2, 1])),
    }
)
WRITTEN_WITH = {"plain": {}, "gzip-sequence": {"compression": "gzip", "record": "sequence"}}


@pytest.mark.parametrize("kind", WRITTEN_WITH)
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_dataset_of_a_released_format_opens_whole_and_takes_an_append(tmp_path, version, kind):
    folder = shutil.copytree(DATASETS / f"v{version}-{kind}", tmp_path / "copy")
    assert verify(folder).problems == []
    assert tfshard.open(folder).manifest.format_version == version
    assert tfshard.open(folder).to_arrow().equals(DATA)
    tfshard.write(DATA[:1], folder, append=True, lossless=True, **WRITTEN_WITH[kind])
    assert tfshard.open(folder).to_arrow().equals(pa.concat_tables([DATA, DATA[:1]]))


def test_a_dataset_with_labels_media_and_encodings_opens_whole_and_takes_an_append(tmp_path):
    folder = shutil.copytree(DATASETS / "v2-marked", tmp_path / "copy")
    assert verify(folder).problems == []
    tfshard.write([{"label": "ant"}], folder, append=True, labels="label")
    ds = tfshard.open(folder, decode=True)
    assert ds.schema["label"].labels == ("fern", "moss", "ant")
    assert ds.schema["box"].field_labels == {"kind": ("leaf", "stem")}
    assert [row["label"] for row in ds] == [1, 0, 2]
    assert ds[1]["box"] == {"kind": 1}
    assert ds[1]["image"].tolist() == [[[7], [9]]]
    for name in ("bytes", "zlib", "list"):
        assert ds[1][name].tolist() == [[1, -2], [3, 4]]
