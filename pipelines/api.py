"""The jobs as Python functions. Their options are the command line's, as keywords."""

import inspect
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, TypeVar, Unpack

from tfshard.errors import UsageError
from tfshard.format.manifest import Manifest
from tfshard.option_values import Paths, StrPath
from tfshard.pipelines import launch, revising
from tfshard.pipelines.dry_run import Preview
from tfshard.pipelines.dry_run import preview as preview_job
from tfshard.pipelines.job import CONVERT_KEYWORDS, INDEX_KEYWORDS, Job
from tfshard.pipelines.keywords import ConvertKeywords, IndexKeywords
from tfshard.pipelines.progress import python_progress
from tfshard.storage import Store

F = TypeVar("F", bound=Callable[..., Any])

_SUBMIT_ONLY_FLAGS = ("--no_wait", "--template_location", "--output_executable_path")


def _spell_out(names: list[str]) -> Callable[[F], F]:
    """Lists these options in a function's signature and docstring, for `help` and notebooks."""
    declared = {name: option for name, option in Job.declared().items() if name in names}
    types = ConvertKeywords.__annotations__
    keywords = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=getattr(Job, name), annotation=types[name]
        )
        for name in declared
    ]
    listing = ""
    for topic, options in groupby(declared.items(), lambda item: item[1].topic):
        listing += f"\n\n{topic}:"
        for name, option in options:
            choices = f" One of {', '.join(map(repr, option.choices))}." if option.choices else ""
            listing += f"\n    {name}: {option.help}{choices}"

    def spell_out(function: F) -> F:
        signature = inspect.signature(function)
        *explicit, _options = signature.parameters.values()
        vars(function)["__signature__"] = signature.replace(parameters=[*explicit, *keywords])
        function.__doc__ = f"{inspect.getdoc(function)}{listing}"
        return function

    return spell_out


@_spell_out(CONVERT_KEYWORDS)
def convert(
    inputs: Paths | Mapping[str, Paths],
    output: StrPath,
    *,
    progress: bool | None = None,
    **options: Unpack[ConvertKeywords],
) -> Manifest:
    """Converts files, folders, globs or URLs into a dataset, and returns its manifest.

    A mapping names the inputs' splits, as in `{"train": "a.csv", "test": ["b.csv", "c.csv"]}`.
    Options are named as the flags of `tfshard convert` are, such as `shard_size="64MB"`.
    Progress is shown in a terminal or a notebook; `progress=True` or `False` overrides that.
    Warnings go to the logger "tfshard", and stay in the manifest.
    """
    job = _job(options, inputs=inputs, output=output)
    return _run(partial(launch.run_convert, job), progress)


@_spell_out(CONVERT_KEYWORDS)
def preview(
    inputs: Paths | Mapping[str, Paths],
    output: StrPath | None = None,
    *,
    progress: bool | None = None,
    **options: Unpack[ConvertKeywords],
) -> Preview:
    """Returns the schema and the shards that `convert` would write, judged from a sample.

    It takes the arguments of `convert`, and writes nothing. With `append=True` or `sync=True`, it
    covers only the files that would be read. For a sync, its `changes` lists them.
    """
    job = Job.of({**options, "inputs": inputs, "output": output, "dry_run": True})
    with python_progress(progress) as listener:
        result = preview_job(job, listener)
    _log_warnings(result.warnings)
    return result


@_spell_out(CONVERT_KEYWORDS)
def write(
    data: Any, output: StrPath, *, progress: bool | None = None, **options: Unpack[ConvertKeywords]
) -> Manifest:
    """Writes an Arrow table or Dataset, a DataFrame, a cursor or an iterable of dicts.

    A dict holds columns, but a Hugging Face DatasetDict holds splits.
    It takes the options of `convert`, shows progress in the same way, and returns the manifest.
    """
    if isinstance(data, str | os.PathLike):
        raise UsageError("tfshard.write takes data in memory. For files, call tfshard.convert.")
    job = _job(options, output=output)
    return _run(partial(launch.run_write, data, job), progress)


@_spell_out(INDEX_KEYWORDS)
def index(
    path: StrPath,
    output: StrPath | None = None,
    *,
    dali: bool = False,
    progress: bool | None = None,
    **options: Unpack[IndexKeywords],
) -> Manifest:
    """Writes indexes and a manifest for existing TFRecord files, and returns the manifest.

    Given a dataset, it rebuilds any damaged index, and changes nothing else.
    New indexes go beside the files, or to `output`. `dali` also writes DALI's text indexes.
    Progress is shown as by `convert`.
    """
    if unknown := [name for name in options if name not in INDEX_KEYWORDS]:
        known = ", ".join(["dali", "progress", *INDEX_KEYWORDS])
        raise UsageError(f"index has no option {unknown[0]}. It has: {known}.")
    output = output or launch.index_folder(os.fspath(path), Store(options.get("storage_options")))
    job = _job(options, inputs=path, output=output)
    return _run(partial(launch.run_index, job, dali), progress)


def delete(
    path: StrPath,
    where: str | Sequence[str],
    *,
    progress: bool | None = None,
    workers: int | None = None,
    beam: Mapping[str, Any] | list[str] | tuple[str, ...] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Manifest:
    """Removes a dataset's records that meet a condition in SQL, and returns its manifest.

    The dataset remembers the condition, so later appends and syncs leave such rows out. Any file
    that may still hold their values is named in a warning to the logger "tfshard".
    The other arguments are those of `convert`.
    """
    options = {"where": where, "workers": workers, "beam": beam, "storage_options": storage_options}
    return _run(partial(revising.run_delete, _job(options, output=path)), progress)


def compact(
    path: StrPath,
    *,
    shard_size: int | float | str | None = None,
    progress: bool | None = None,
    workers: int | None = None,
    beam: Mapping[str, Any] | list[str] | tuple[str, ...] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Manifest:
    """Joins a dataset's small shards into even ones, in the same order, and returns its manifest.

    `shard_size` defaults to the one that the dataset was written with, or else to 128MB.
    The other arguments are those of `convert`.
    """
    options = {"workers": workers, "beam": beam, "storage_options": storage_options}
    job = _job(options, output=path, shard_size=shard_size)
    return _run(partial(revising.run_compact, job), progress)


def _job(options: Mapping[str, Any], **paths: Any) -> Job:
    """Returns the Job of a call, and refuses one that would end without a manifest."""
    job = Job.of({**options, **paths})
    if job.dry_run:
        raise UsageError("a dry run gives no manifest. Call tfshard.preview for one.")
    if submit_only := [flag for flag in job.beam if flag.startswith(_SUBMIT_ONLY_FLAGS)]:
        raise UsageError(
            f"with {submit_only[0].partition('=')[0]} there is no manifest to return. Use the "
            "command line, or tfshard.transforms in a pipeline of your own."
        )
    return job


def _run(
    start: Callable[..., launch.JobOutcome | revising.RevisionOutcome], progress: bool | None
) -> Manifest:
    with python_progress(progress) as listener:
        outcome = start(listener)
    assert outcome.manifest
    _log_warnings(outcome.new_warnings)
    return outcome.manifest


def _log_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        logging.getLogger("tfshard").warning("%s", warning)
