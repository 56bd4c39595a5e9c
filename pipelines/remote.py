"""Runs a graph on Dataflow, Flink or another of Beam's runners."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, TypeVar

import apache_beam as beam
from apache_beam.options import pipeline_options as views

from tfshard.errors import TfshardError, UsageError, printable
from tfshard.pipelines.beam_output import (
    beam_log_hidden,
    embedded_workers_hidden,
    hide_output_at_exit,
)
from tfshard.pipelines.grpc_exit import wait_for_grpc_at_exit
from tfshard.pipelines.remote_errors import error_from_report, submission_error
from tfshard.pipelines.remote_options import parse, refuse_unreachable
from tfshard.transforms.shipping import ship_package, workers_of

T = TypeVar("T")

_log = logging.getLogger("tfshard")


def check_remote(urls: Iterable[str], arguments: Sequence[str]) -> None:
    """Refuses wrong options, and inputs or an output that the workers could not reach."""
    with _unless_asked_for(beam_log_hidden):
        options, runner, unknown = parse(arguments)
        refuse_unreachable(urls, options, runner)
    for name in unknown:
        _log.warning("Beam's --%s goes to the runner unchecked.", printable(name))


def run_remotely(
    build: Callable[[Any], object], arguments: Sequence[str], summarise: Callable[[Any], T]
) -> T | None:
    """Runs the graph and summarises its PipelineResult. Returns None if it is only submitted."""
    with ExitStack() as hidden:
        hidden.enter_context(_unless_asked_for(beam_log_hidden))
        options, runner, _ = parse(arguments)
        name = type(runner).__name__.removesuffix("Runner").replace("Portable", "its runner")
        is_embedded = workers_of(options, runner) == "here"
        pipeline = _new_pipeline(runner, options, name)
        build(pipeline)
        ship_package(pipeline)
        if is_embedded:
            hidden.enter_context(_unless_asked_for(embedded_workers_hidden()))
        result = _submit(pipeline, name)
        if not _only_writes_a_file(options):
            _log_dataflow_link(result, options)
            if not options.view_as(views.StandardOptions).no_wait_until_finish:
                _wait(result, name, outlives_us=not is_embedded)
                return summarise(result)
        return None


def _shows_beams_output() -> bool:
    return bool(os.environ.get("TFSHARD_TRACEBACK"))


def _unless_asked_for(hiding: AbstractContextManager[None]) -> AbstractContextManager[None]:
    return nullcontext() if _shows_beams_output() else hiding


def _new_pipeline(runner: Any, options: Any, name: str) -> beam.Pipeline:
    try:
        return beam.Pipeline(runner, options)
    except ValueError as error:
        problems = "; ".join(line.rstrip(". ") for line in str(error).splitlines()[1:])
        raise UsageError(f"Beam's options: {printable(problems or str(error))}.") from None
    except Exception as error:  # Dataflow's checks need credentials and a bucket
        raise submission_error(error, name) from error


def _submit(pipeline: beam.Pipeline, runner: str) -> Any:
    wait_for_grpc_at_exit()
    try:
        return pipeline.run(test_runner_api=False)
    except Exception as error:
        raise submission_error(error, runner) from error
    finally:
        if not _shows_beams_output():
            hide_output_at_exit()


def _only_writes_a_file(options: Any) -> bool:
    """Returns whether the job is written and not run, as for a Flex Template's launcher."""
    template = options.view_as(views.GoogleCloudOptions).template_location
    return bool(template or options.view_as(views.PortableOptions).output_executable_path)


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
