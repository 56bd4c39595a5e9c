"""The advice in a message of the Python functions works."""

import pandas as pd
import pytest

import tfshard
from support.jobs import columns, text_file


def test_a_float32_from_a_schema_file_is_changed_there(tmp_path):
    table = text_file(tmp_path / "a.csv", "x\n0.1\n")

    def convert(type):
        schema = text_file(tmp_path / f"{type}.yaml", f"features:\n- {{name: x, type: {type}}}\n")
        return tfshard.convert(table, tmp_path / type, schema=schema, lossless=True).warnings

    assert "say float64 in the schema file" in convert("float32")[0]
    assert convert("float64") == ()
    assert columns(tmp_path / "float64") == {"x": [0.1]}


@pytest.mark.parametrize("job", [tfshard.convert, tfshard.preview])
def test_a_data_frame_is_not_taken_for_a_list_of_paths(tmp_path, job):
    with pytest.raises(tfshard.UsageError, match="tfshard.write takes data in memory"):
        job(pd.DataFrame({"a": [1]}), tmp_path / "out")


def test_a_misspelt_keyword_of_index_gets_all_of_its_keywords(tmp_path):
    with pytest.raises(tfshard.UsageError, match="no option dalli. It has: dali, progress, "):
        tfshard.index(tmp_path, dalli=True)
