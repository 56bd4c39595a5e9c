"""Checks Beam's options for a remote run, before anything is staged or billed."""

from collections.abc import Iterable, Sequence
from typing import Any

from apache_beam.options import pipeline_options as views
from apache_beam.runners import create_runner

from tfshard import storage
from tfshard.errors import UsageError, quoted
from tfshard.extras import MissingExtraError
from tfshard.pipelines.beam_flags import unknown_names
from tfshard.storage.urls import display_url, scheme
from tfshard.transforms.shipping import workers_of

_RUNNERS = "DataflowRunner, FlinkRunner or PortableRunner"


def parse(arguments: Sequence[str]) -> tuple[Any, Any, list[str]]:
    """Returns Beam's options, its runner, and the option names that only the runner may know."""
    unknown = unknown_names(arguments)
    options = views.PipelineOptions(list(arguments), pipeline_type_check=False)
    standard, setup = options.view_as(views.StandardOptions), options.view_as(views.SetupOptions)
    try:
        runner = create_runner(standard.runner)
    except (ValueError, ImportError, AttributeError):
        raise UsageError(
            f"Beam has no runner {quoted(standard.runner)}. Give {_RUNNERS}, or none to run here."
        ) from None
    workers = workers_of(options, runner)
    if workers == "dataflow":
        _require_dataflow()
    if options.view_as(views.TestOptions).dry_run:
        raise UsageError("for a dry run, give tfshard's --dry-run, before `--`.")
    if standard.streaming:
        raise UsageError("a conversion is a batch job. Leave out --streaming.")
    if standard.no_wait_until_finish and workers == "here":
        raise UsageError(
            "this job's workers run inside this process, so it has to wait for them. Leave out "
            "--no_wait_until_finish."
        )
    # Dataflow's default would pickle the caller's globals, and all the data in them.
    setup.save_main_session = bool(setup.save_main_session)
    # It runs `pip freeze`, which complains where there is no pip.
    options.view_as(views.DebugOptions).add_experiment("disable_logging_submission_environment")
    return options, runner, unknown


def _require_dataflow() -> None:
    try:
        import apache_beam.runners.dataflow.internal.apiclient  # noqa: F401
    except ImportError:
        raise MissingExtraError(
            "Dataflow needs apache-beam[gcp], which is not installed. "
            'Run pip install ".[dataflow]" in a clone of tfshard.'
        ) from None


def refuse_unreachable(urls: Iterable[str], options: Any, runner: Any) -> None:
    """Refuses URLs that the workers cannot reach.

    Workers that the user starts may share a disk with us. Dataflow's and Docker's never do.
    """
    workers = workers_of(options, runner)
    if workers == "here":
        return
    for url in urls:
        if scheme(url) == "memory" or (workers != "external" and storage.is_local(url)):
            raise UsageError(
                f"{display_url(storage.normalize(url))} is on this machine, and the job's workers "
                "are not. Give inputs and output in a bucket, such as gs://BUCKET/FOLDER."
            )
