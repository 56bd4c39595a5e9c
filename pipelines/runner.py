"""Runs a graph: on Beam's local engine, offline and without a port, or where the options say."""

import gc
import logging
import re
import shutil
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from tfshard.errors import TfshardError, UsageError
from tfshard.pipelines.beam_output import beam_log_hidden

if TYPE_CHECKING:
    from tfshard.job.run_state import RunState

_LOCAL_RUNNERS = ("direct", "switchingdirect", "bundlebaseddirect", "fnapi")
_PATCHING_BEAM = threading.Lock()


def runner_name(arguments: Sequence[str]) -> str | None:
    """Returns the runner's name in lower case and without "Runner", or None for a local run."""
    given = re.findall(r"(?:^|\0)--runner[=\0]([^\0]*)", "\0".join(arguments))
    name = given[-1].rpartition(".")[2].lower().removesuffix("runner") if given else "direct"
    return None if name in _LOCAL_RUNNERS else name


def import_beam() -> None:
    with beam_log_hidden, _garbage_collection_paused():
        import tfshard.transforms.writing  # noqa: F401  (Beam logs while it is imported)


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Spares an import the collector's repeated looks through objects that all stay alive."""
    with ExitStack() as paused:
        if gc.isenabled():
            paused.callback(gc.enable)
            gc.disable()
        yield


def beam_flags_of(options: Mapping[Any, Any]) -> list[str]:
    """Returns the flags that set these options. It imports Beam, which alone knows its switches."""
    with beam_log_hidden:
        from tfshard.pipelines.beam_flags import flags_of

        return flags_of(options)


def run_graph(
    build: Callable[[Any], object], arguments: Sequence[str], state: "RunState"
) -> dict[str, int] | None:
    """Runs the graph and returns its counters, or None if the job was only submitted."""
    import_beam()
    if "IPython" in sys.modules:
        build = _without_interactive_beam()(build)
    try:
        if runner_name(arguments) is None:
            with beam_log_hidden:
                return _counters(_run_locally(build, arguments))
        from tfshard.pipelines.remote import run_remotely

        return run_remotely(build, arguments, _remote_counters)
    except Exception as error:
        raise _unwrapped_error(state.error or error) from None


@contextmanager
def _without_interactive_beam() -> Iterator[None]:
    """Keeps Beam from starting Interactive Beam when a transform is applied under IPython.

    That fails without pandas and with pandas 3, and makes a notebook load scripts from the web.
    Beam has no option to turn it off, so this replaces its hook for the moment.
    """
    from apache_beam import pipeline

    with _PATCHING_BEAM:
        hook = pipeline.alter_label_if_ipython
        pipeline.alter_label_if_ipython = lambda *_: None
        try:
            yield
        finally:
            pipeline.alter_label_if_ipython = hook


def _run_locally(build: Callable[[Any], object], arguments: Sequence[str]) -> Any:
    import apache_beam as beam
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    from tfshard.pipelines.beam_flags import unknown_names
    from tfshard.pipelines.local_options import LocalOptions

    if any(a.startswith(("--direct_running_mode", "--direct_num_workers")) for a in arguments):
        raise UsageError("a local run has its own threads. Set their number with --workers.")
    if arguments:
        unknown_names(arguments, local=True)
    options = LocalOptions(list(arguments), pipeline_type_check=False, save_main_session=False)
    # Named directly: DirectRunner would first try to download another engine.
    pipeline = beam.Pipeline(FnApiRunner(), options)
    try:
        build(pipeline)
        # Pipeline.run would parse every option again, and keep its temporary folder in IPython.
        return pipeline.runner.run_pipeline(pipeline, options)
    finally:
        shutil.rmtree(pipeline.local_tempdir, ignore_errors=True)


def _counters(result: Any) -> dict[str, int]:
    from apache_beam.metrics import MetricsFilter

    from tfshard.transforms.for_each import COUNTERS

    totals: dict[str, int] = {}
    for counter in result.metrics().query(MetricsFilter().with_namespace(COUNTERS))["counters"]:
        name = counter.key.metric.name
        totals[name] = totals.get(name, 0) + (counter.result or 0)
    return totals


def _remote_counters(result: Any) -> dict[str, int]:
    try:
        return _counters(result)
    except Exception:  # the job has committed, so this must not fail it
        logging.getLogger("tfshard").warning("the runner gave no counters, so they are shown as 0.")
        return {}


def _unwrapped_error(error: BaseException) -> BaseException:
    """Returns the error as it was raised, without what Beam wraps around it."""
    # Beam makes a RuntimeError of an exception that has no message to add the step's name to.
    wrapped = error.__context__
    if isinstance(error, RuntimeError) and isinstance(wrapped, KeyboardInterrupt | MemoryError):
        return wrapped
    if isinstance(error, TfshardError) and error.args and isinstance(error.args[0], str):
        message = re.sub(r"\s*\[while running '.*", "", error.args[0], flags=re.DOTALL)
        error.args = (message, *error.args[1:])
    return error
