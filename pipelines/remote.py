"""Runs a graph on Dataflow, Flink or another of Beam's runners."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import apache_beam as beam
from apache_beam.options import pipeline_options as views

from tfshard.errors import TfshardError, UsageError, printable
from tfshard.pipelines.remote_errors import error_from_report
from tfshard.pipelines.remote_options import parse, refuse_unreachable
from tfshard.transforms.shipping import ship_package, workers_of

_log = logging.getLogger("tfshard")


def check_remote(urls: Iterable[str], arguments: Sequence[str]) -> None:
    """Refuses wrong options, and inputs or an output that the workers could not reach."""
    with _beam_logs_hidden():
        options, runner, unknown = parse(arguments)
    refuse_unreachable(urls, options, runner)
    for name in unknown:
        _log.warning("Beam's --%s goes to the runner unchecked.", printable(name))


def run_remotely(build: Callable[[Any], object], arguments: Sequence[str]) -> Any | None:
    """Runs the graph and returns its PipelineResult, or None if the options only submit it."""
    with _beam_logs_hidden():
        options, runner, _ = parse(arguments)
        name = type(runner).__name__.removesuffix("Runner").replace("Portable", "its runner")
        try:
            pipeline = beam.Pipeline(runner, options)
        except ValueError as error:
            problems = "; ".join(line.rstrip(". ") for line in str(error).splitlines()[1:])
            raise UsageError(f"Beam's options: {printable(problems or str(error))}.") from None
        except Exception as error:  # Dataflow's checks need credentials and a bucket
            raise _submission_error(error, name) from error
        build(pipeline)
        ship_package(pipeline)
        try:
            result = pipeline.run(test_runner_api=False)
        except Exception as error:
            raise _submission_error(error, name) from error
        if not _only_writes_a_file(options):
            _log_dataflow_link(result, options)
            if not options.view_as(views.StandardOptions).no_wait_until_finish:
                _wait(result, name, outlives_us=workers_of(options, runner) != "here")
                return result
        return None


def _only_writes_a_file(options: Any) -> bool:
    """Returns whether the job is written and not run, as for a Flex Template's launcher."""
    template = options.view_as(views.GoogleCloudOptions).template_location
    return bool(template or options.view_as(views.PortableOptions).output_executable_path)


def _submission_error(error: Exception, runner: str) -> TfshardError:
    reason = " ".join(str(error).split())[:600].rstrip(".") or "no answer in time"
    return TfshardError(
        f"the job could not be submitted to {runner}: {printable(reason)} "
        f"({type(error).__name__}).\nSet TFSHARD_TRACEBACK=1 to see Beam's log."
    )


def _log_dataflow_link(result: Any, options: Any) -> None:
    if getattr(result, "has_job", False):
        cloud = options.view_as(views.GoogleCloudOptions)
        _log.info(
            "Dataflow job: https://console.cloud.google.com/dataflow/jobs/%s/%s?project=%s",
            *(cloud.region, result.job_id(), cloud.project),
        )


def _wait(result: Any, runner: str, outlives_us: bool) -> None:
    try:
        state = result.wait_until_finish()
    except KeyboardInterrupt:
        if outlives_us:
            _log.warning("the job may go on and commit by itself. Cancel it on %s.", runner)
        raise
    except Exception as error:
        raise error_from_report(str(error), runner) from error
    if state != "DONE":
        raise TfshardError(f"the job ended on {runner} as {state}. Run it again to go on.")


@contextmanager
def _beam_logs_hidden() -> Iterator[None]:
    """Hides Beam's log records, unless TFSHARD_TRACEBACK is set.

    Beam relays each failure's traceback and all of a job server's output, under many logger names.
    """

    def is_not_beams(record: logging.LogRecord) -> bool:
        return bool(os.environ.get("TFSHARD_TRACEBACK")) or "apache_beam" not in record.pathname

    root = logging.getLogger()
    # Where there is no handler, Beam would add one of its own for good.
    added = [] if root.handlers else [logging.StreamHandler()]
    handlers = [*root.handlers, *added]
    for handler in handlers:
        handler.addFilter(is_not_beams)
        root.addHandler(handler)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_not_beams)
        for handler in added:
            root.removeHandler(handler)
