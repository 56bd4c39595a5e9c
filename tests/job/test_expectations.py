import pickle

import pytest

from support import steps
from support.jobs import text_file
from tfshard.errors import NotFoundError, UsageError
from tfshard.job.context import JobContext
from tfshard.job.expectations import Expectations, FeatureExpectations
from tfshard.options import Options
from tfshard.pipelines.job_file import load_job


def test_a_context_carries_the_file_to_workers_that_lack_it(tmp_path):
    text = "min-records: 1e3\nfeatures:\n  no: {min: -1_000.5}\n  null: {max: 2026-01-31 18:00}\n"
    path = text_file(tmp_path / "expect.yaml", text)
    context = JobContext.of(Options.of({"expect": path}))
    path.unlink()
    features = {
        "no": FeatureExpectations(min="-1000.5"),
        "null": FeatureExpectations(max="2026-01-31 18:00"),
    }
    shipped = pickle.loads(pickle.dumps(context))
    assert shipped.expectations == Expectations(str(path), 1000, features=features)
    assert context.digest == JobContext.of(Options()).digest


def test_a_job_file_holds_them_inline_with_parameters_or_names_their_file(tmp_path):
    inline = "expect:\n  min_records: ${least}\n  features:\n    day:\n      min: ${day}\n"
    job = str(text_file(tmp_path / "job.yaml", f"inputs: a.csv\noutput: out\n{inline}"))
    settings, other = {"least": "5", "day": "2026-01-31"}, tmp_path / "other.yaml"
    assert JobContext.of(load_job(job, settings, {})).expectations == Expectations(
        "expect", 5, features={"day": FeatureExpectations(min="2026-01-31")}
    )
    flags = {"expect": str(text_file(other, "max_drift: 0.5"))}
    assert JobContext.of(load_job(job, settings, flags)).expectations.max_drift == 0.5
    text_file(tmp_path / "job.yaml", f"inputs: a.csv\noutput: out\nexpect: {other}")
    assert JobContext.of(load_job(job, {}, {})).expectations.max_drift == 0.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected KEY: VALUE"),
        ("- min_records: 5", "expected KEY: VALUE"),
        ("min_record: 5", "Did you mean min_records?"),
        ("min_records: 5\nmin-records: 6", "are the same option"),
        ("min_records:", "min_records: expected a whole number such as 1000, found nothing"),
        ("min_records: 1,000", 'found "1,000"'),
        ("min_records: 1.000", 'found "1.000"'),
        ("min_records: -1", 'found "-1"'),
        ("min_records: 5\nmax_records: 4", "No records could pass"),
        ("max_drift: 5%", "a number from 0 to 1"),
        ("max_drift: 20", "a number from 0 to 1"),
        ("max_drift: .nan", "a number from 0 to 1"),
        ("max_null_share: 0.1", "belongs to a feature"),
        ("features: [price]", "each with its limits"),
        ("features:\n  price:\n  min: 0", 'feature "price": expected KEY: VALUE'),
        ("features: {price: {max_nul_share: 0}}", "Did you mean max_null_share?"),
        ("features: {price: {min: 10, max: 9.5}}", "min is 10, which is more than max"),
        ("features: {day: {min: 01/02/2026}}", "or a time such as 2026-01-31"),
        ("features: {day: {min: 2026-02-30}}", "or a time such as 2026-01-31"),
        ("features:\n\tprice: {min: 0}", "line 2: not valid YAML"),
    ],
)
def test_a_wrong_file_is_refused_before_any_work(tmp_path, text, message):
    path = text_file(tmp_path / "expect.yaml", text)
    with pytest.raises(UsageError) as caught:
        steps.convert(tmp_path / "no such input", tmp_path / "out", expect=path)
    assert str(caught.value).startswith(str(path)) and message in str(caught.value)


def test_expectations_that_are_missing_are_no_open_gate(tmp_path):
    for given in ("", {}, 5):
        with pytest.raises(UsageError, match="expect: expected"):
            JobContext.of(Options.of({"expect": given}))
    with pytest.raises(NotFoundError, match="gone.yaml"):
        JobContext.of(Options.of({"expect": tmp_path / "gone.yaml"}))
