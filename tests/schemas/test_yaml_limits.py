"""A small schema file or job file cannot stand for a huge one."""

import pytest

import tfshard
from support.jobs import text_file
from tfshard.pipelines.job_file import load_job
from tfshard.schemas.schema_file import load_schema_file


def nested(form):
    """Each of 30 levels has the one before it twice."""
    levels = [f"&a{n + 1} " + form.replace("*", f"*a{n}") for n in range(30)]
    return f"[&a0 {{k: v}}, {', '.join(levels)}]"


@pytest.mark.parametrize(
    "value",
    [nested("[*, *]"), nested("{<<: [*, *]}"), f"{{? {nested('[*, *]')} : 1}}", "&a [*a]"],
    ids=["lists", "merges", "key", "itself"],
)
def test_aliases_that_multiply_are_refused(tmp_path, value):
    with pytest.raises(tfshard.UsageError, match="s.yaml: its aliases"):
        load_schema_file(f"features: [{{name: x, default: {value}}}]".encode(), "s.yaml")
    with pytest.raises(tfshard.UsageError, match="job.yaml: its aliases"):
        load_job(str(text_file(tmp_path / "job.yaml", f"inputs: {value}")), {}, {})


def test_aliases_that_share_an_entry_work():
    others = "".join(f", {{<<: *first, name: x{n}}}" for n in range(300))
    text = f"features: [&first {{name: x, type: int8, default: 0}}{others}]"
    entries = load_schema_file(text.encode(), "s.yaml").entries
    assert [entry.type for entry in entries] == ["int8"] * 301


def test_parameters_that_multiply_are_refused(tmp_path):
    text = f"parameters: {{a: {'x' * 50_000}}}\ninputs: '{'${a}' * 50_000}'"
    with pytest.raises(tfshard.UsageError, match="its parameters fill in more than"):
        load_job(str(text_file(tmp_path / "job.yaml", text)), {}, {})
