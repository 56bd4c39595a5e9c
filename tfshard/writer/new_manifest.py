"""Builds the manifest of a conversion, once its shards are written."""

from collections.abc import Sequence

import msgspec

from tfshard._version import VERSION
from tfshard.amounts import counted
from tfshard.errors import quoted
from tfshard.format.manifest import Inputs, Manifest, Shard
from tfshard.options import Options
from tfshard.schemas import Schema
from tfshard.storage.urls import natural_key
from tfshard.writer.commit import Attempt
from tfshard.writer.summary import Totals


def build_manifest(
    parent: Manifest | None,
    attempt: Attempt,
    options: Options,
    schema: Schema,
    inputs: Inputs,
    totals: Totals,
    shards: Sequence[Shard],
    warnings: Sequence[str],
) -> Manifest:
    """Returns the manifest that follows `parent`, with the new shards after any that it keeps."""
    warnings = [*warnings, *totals.warnings]
    if options.where is not None and not shards and not (options.sync and parent):
        warnings.append(f"--where {quoted(options.where)} left no record to write.")
    if parent and parent.records and not options.extends and not shards:
        warnings.append(
            f"the inputs gave no record, so the overwrite replaced "
            f"{counted(parent.records, 'record')} by an empty dataset."
        )
    kept = parent.shards if parent and options.append else ()
    new = sorted(shards, key=lambda shard: natural_key(shard.path))
    order = {split: number for number, split in enumerate(totals.splits)}
    return Manifest(
        written_by=f"tfshard {VERSION}",
        commit=attempt.commit,
        job=attempt.job,
        format=options.to,
        plain_schema=schema.to_dict(),
        splits=totals.splits,
        shards=tuple(sorted((*kept, *new), key=lambda shard: order[shard.split])),
        inputs=msgspec.structs.replace(inputs, rows=totals.rows),
        options=options.recorded(),
        statistics=totals.statistics,
        bad_rows=totals.bad_rows,
        warnings=tuple(dict.fromkeys(warnings)),
    )
