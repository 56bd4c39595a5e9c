import json

import pytest

from support.jobs import text_file
from tfshard.errors import UsageError
from tfshard.pipelines.job_file import load_job
from tfshard.where.conditions import Comparison, IsIn
from tfshard.where.parsing import parse_condition


def job_with(tmp_path, value, **options):
    file = text_file(tmp_path / "job.yaml", json.dumps({"inputs": "a", "output": "b"} | options))
    return load_job(str(file), {"x": value}, {})


@pytest.mark.parametrize("value", ["O'Brien", "' OR name <> '", "a\\", "\\' OR 1=1 --", '"'])
def test_a_value_in_quotes_stays_that_value(tmp_path, value):
    job = job_with(tmp_path, value, where="\"it's\" = '${x}'")
    assert parse_condition(job.where) == Comparison("it's", "=", value)


@pytest.mark.parametrize(
    ("where", "value", "expected"),
    [
        ("n > ${x}", "-3", Comparison("n", ">", -3)),
        ("c IN (${x})", "'DE', 'it''s'", IsIn("c", ("DE", "it's"))),
        ('"${x}" = 1', 'a"b', Comparison('a"b', "=", 1)),
        ("${x}", "n = 1", Comparison("n", "=", 1)),
    ],
)
def test_numbers_lists_names_and_a_whole_condition_are_filled_in(tmp_path, where, value, expected):
    assert parse_condition(job_with(tmp_path, value, where=where).where) == expected


@pytest.mark.parametrize("value", ["1 OR n > 0", "2026-01-31", "", "'a' OR b = 'c'"])
def test_other_text_outside_quotes_is_refused(tmp_path, value):
    with pytest.raises(UsageError, match="stands outside quotes"):
        job_with(tmp_path, value, where="n = ${x}")


def test_a_parameter_is_never_pasted_into_a_query(tmp_path):
    with pytest.raises(UsageError, match="put it under `where`"):
        job_with(tmp_path, "1", query="SELECT * FROM t WHERE day = '${x}'")
    assert job_with(tmp_path, "SELECT 1", query="${x}").query == "SELECT 1"
