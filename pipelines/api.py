"""The jobs as Python functions. Their options are the command line's, as keywords."""

import logging
import os
from collections.abc import Iterable
from typing import Any

from tfshard.errors import UsageError
from tfshard.format.manifest import Manifest
from tfshard.pipelines import jobs
from tfshard.pipelines.job import Job
from tfshard.storage import Store

Path = str | os.PathLike[str]

_INDEX_OPTIONS = ("schema", "overwrite", "workers", "beam", "storage_options")
_ONLY_SUBMIT = ("--no_wait", "--template_location", "--output_executable_path")


def convert(inputs: Path | Iterable[Path], output: Path, **options: Any) -> Manifest:
    """Converts files, folders, globs or URLs into a dataset, and gives its manifest.

    Options are named as the flags of `tfshard convert` are, such as `shard_size="64MB"`.
    `beam` takes Beam's own. Warnings go to the logger "tfshard", and stay in the manifest.
    """
    return _manifest(jobs.run_convert(_job(options, inputs=inputs, output=output)))


def write(data: Any, output: Path, **options: Any) -> Manifest:
    """Writes an Arrow table, a DataFrame or any iterable of dicts, with `convert`'s options."""
    if isinstance(data, str | os.PathLike):
        raise UsageError("tfshard.write takes data in memory. For files, call tfshard.convert.")
    return _manifest(jobs.run_write(data, _job(options, output=output)))


def index(
    path: Path, output: Path | None = None, *, dali: bool = False, **options: Any
) -> Manifest:
    """Adopts TFRecord files where they lie: writes their indexes and a manifest.

    Given a dataset, it makes any damaged index again, and changes nothing else.
    New indexes go beside the files, or to `output`. `dali` also writes DALI's text indexes.
    The other options are `schema`, `overwrite`, `workers`, `beam` and `storage_options`.
    """
    if unknown := [name for name in options if name not in _INDEX_OPTIONS]:
        raise UsageError(f"index has no option {unknown[0]}. It has: {', '.join(_INDEX_OPTIONS)}.")
    output = output or jobs.index_folder(os.fspath(path), Store(options.get("storage_options")))
    return _manifest(jobs.run_index(_job(options, inputs=path, output=output), dali))


def _job(options: dict[str, Any], **places: Any) -> Job:
    job = Job.of(options | places)
    if job.dry_run:
        raise UsageError("a dry run gives no manifest. Run `tfshard convert --dry-run` for one.")
    if only_submits := [flag for flag in job.beam if flag.startswith(_ONLY_SUBMIT)]:
        raise UsageError(
            f"with {only_submits[0].partition('=')[0]} there is no manifest to return. Use the "
            "command line, or tfshard.transforms in a pipeline of your own."
        )
    return job


def _manifest(outcome: jobs.Outcome) -> Manifest:
    assert outcome.manifest
    for warning in outcome.news:
        logging.getLogger("tfshard").warning("%s", warning)
    return outcome.manifest
