"""What a conversion's commit needs once its shards are planned, and the manifest made from that."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import msgspec

from tfshard.amounts import counted
from tfshard.errors import DataError
from tfshard.format.commits import with_commit_logged
from tfshard.format.manifest import Manifest, Shard
from tfshard.format.names import is_revised
from tfshard.job.context import JobContext
from tfshard.job.dedup.search import DedupOutcome
from tfshard.job.encoding_plan import EncodingPlan
from tfshard.job.quoted_values import warnings_with_values
from tfshard.job.spans import origin_of_job
from tfshard.job.start import JobStart
from tfshard.options import DEFAULT_SPLIT
from tfshard.writer.commit import Attempt
from tfshard.writer.history import with_history
from tfshard.writer.new_manifest import build_manifest
from tfshard.writer.summary import Totals

PlanResults = Sequence[Sequence[Shard]]  # the shards that each plan has given

_NAMED_BY_DELETE = "that an earlier tfshard delete has named."

# It has quotes itself, so that a delete drops it with the warnings that it tells of.
_MAY_QUOTE_DELETED = (
    'a warning above may quote a value of the rows that were left out, and "_manifest.json" keeps '
    "it. Run the same tfshard delete again to drop it."
)


@dataclass(frozen=True)
class PendingCommit:
    """What the commit needs besides the planned shards. Its Attempt has listed the new files."""

    attempt: Attempt
    totals: Totals
    direct_shards: Sequence[Shard]
    plan_count: int
    packed_spans: Sequence[bytes]
    left_out: int  # records that a remembered delete names
    dedup: DedupOutcome
    untouched_shards: Sequence[Shard] = ()  # of the dataset that is synced
    shard_statistics: Mapping[str, str] = field(default_factory=dict)

    def written_shards(self, planned: PlanResults) -> list[Shard]:
        """Returns all shards that the job has written."""
        if len(planned) != self.plan_count:
            raise DataError(
                f"{len(planned):,} of {self.plan_count:,} shards were written. Run it again."
            )
        return [*self.direct_shards, *chain.from_iterable(planned)]


def manifest_after(
    parent: Manifest | None,
    pending: PendingCommit,
    planned: PlanResults,
    started: JobStart,
    encoding: EncodingPlan,
    context: JobContext,
) -> Manifest:
    """Returns the manifest that a conversion puts in the place of `parent`."""
    options, history, totals = context.options, started.history, pending.totals
    written = pending.written_shards(planned)
    new = [shard for shard in written if not is_revised(shard.path)]
    shards = [*pending.untouched_shards, *written]
    if started.sync:  # a split that a column named may have lost its last record
        named = {shard.split for shard in shards}.union(options.split or ())
        splits = tuple(split for split in totals.splits if split in named)
        totals = replace(totals, splits=splits or (DEFAULT_SPLIT,))
    warnings = [*started.warnings, *encoding.warnings, *_deleted_rows_warnings(pending, started)]
    warnings += pending.dedup.warnings
    schema = encoding.mapping.schema
    manifest = build_manifest(
        parent, pending.attempt, options, schema, started.inputs, totals, shards, warnings
    )
    paths = {shard.path for shard in manifest.shards}
    measured = {**(parent.shard_statistics if parent else {}), **pending.shard_statistics}
    manifest = msgspec.structs.replace(
        manifest,
        deleted=started.deleted,
        origins=(origin_of_job(pending.packed_spans, started, new, context),),
        shard_statistics={path: measured[path] for path in sorted(paths.intersection(measured))},
        keys=pending.dedup.keys or msgspec.UNSET,
    )
    if pending.left_out and warnings_with_values(manifest.warnings, manifest):
        told = (*manifest.warnings, _MAY_QUOTE_DELETED)
        manifest = msgspec.structs.replace(manifest, warnings=told)
    if history:
        # The log has the counts of earlier commits, which would pile up here night after night.
        earlier = tuple(each for each in history.warnings if not each.endswith(_NAMED_BY_DELETE))
        manifest = with_history(manifest, replace(history, warnings=earlier))
    added = sum(shard.records for shard in new)
    return _logged(manifest, parent if history else None, added, pending, started, context)


def _deleted_rows_warnings(pending: PendingCommit, started: JobStart) -> Iterator[str]:
    for path in pending.totals.bad_rows.files if started.deleted else ():
        yield (
            f"{path} may hold rows that tfshard delete has named, since a condition cannot test "
            "bad rows. Remove the lines in question, or empty that file."
        )
    if count := pending.left_out:
        yield f"left out {counted(count, 'record')} {_NAMED_BY_DELETE}"


def _logged(
    manifest: Manifest,
    parent: Manifest | None,
    added: int,
    pending: PendingCommit,
    started: JobStart,
    context: JobContext,
) -> Manifest:
    counts = {"files_added": started.inputs.count}
    action = "convert" if parent is None else "append" if context.options.append else "rewrite"
    if sync := started.sync:
        action = "sync"
        counts = {
            "files_added": sync.files_added,
            "files_replaced": sync.files_replaced,
            "files_dropped": sync.files_dropped,
        }
    elif parent:  # a rewrite's inputs include the dataset's own shards
        counts["files_added"] = manifest.inputs.count - parent.inputs.count
    dropped = (parent.records if parent else 0) + added - manifest.records
    return with_commit_logged(
        manifest,
        parent,
        action,
        records_added=added,
        records_dropped=dropped,
        records_left_out=pending.left_out,
        duplicates=pending.dedup.duplicates,
        **counts,
    )
