import traceback

import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tfshard.errors import (
    ConflictError,
    DataError,
    RowFault,
    RowsError,
    TfshardError,
    TransformError,
    UsageError,
)
from tfshard.pipelines.remote_errors import error_from_report


def report_of(error):
    """The traceback that a worker sends, inside the stack trace of a runner in Java."""
    import apache_beam as beam

    def step(_):
        try:
            raise DataError("an earlier error, which was handled")
        except DataError:
            raise error  # noqa: B904

    pipeline = beam.Pipeline(FnApiRunner())
    pipeline | beam.Impulse() | beam.Map(step)
    with pytest.raises(Exception, match="while running") as raised:
        pipeline.run()
    sent = "".join(traceback.format_exception(raised.value))
    return f"java.lang.RuntimeException: Error from SDK harness: {sent}\n\tat org.apache.beam.X\n"


@pytest.mark.parametrize(
    "error",
    [
        DataError('a.csv, line 3: found "tfshard.errors.UsageError: x".\nAdd --null x.'),
        UsageError("--columns: there is no such column."),
        ConflictError("out holds another dataset."),
        TransformError(
            "f failed:\nKeyError: 1\n\nDuring handling of the above exception, another exception "
            'occurred:\n\n  File "f.py", line 2\nZeroDivisionError: division by zero'
        ),
    ],
)
def test_our_error_comes_back_as_it_was_raised(error):
    found = error_from_report(report_of(error), "Flink")
    assert (type(found), str(found)) == (type(error), str(error))


def test_an_error_that_holds_rows_comes_back_as_a_data_error():
    error = RowsError([RowFault(2, "price", "expected a number")])
    found = error_from_report(report_of(error), "Flink")
    assert (type(found), str(found)) == (DataError, str(error))


def test_any_other_failure_is_its_last_line():
    found = error_from_report(report_of(OSError("no space\x1b[2J")), "Flink")
    assert type(found) is TfshardError
    assert str(found).splitlines()[0] == r"the job failed on Flink: OSError: no space\x1b[2J"


def test_workers_without_tfshard_are_told_of():
    report = "Traceback (most recent call last):\nModuleNotFoundError: No module named 'tfshard'\n"
    assert "deploy/Dockerfile" in str(error_from_report(report, "Flink"))


def test_a_failure_outside_python_keeps_the_runners_words():
    report = "Dataflow pipeline failed. State: FAILED, Error:\nWorkflow failed. Causes: no quota."
    assert "Workflow failed. Causes: no quota." in str(error_from_report(report, "Dataflow"))
