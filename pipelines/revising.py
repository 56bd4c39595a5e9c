"""Runs a delete or a compaction, and says what it did."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfshard import storage
from tfshard.errors import UsageError
from tfshard.format.manifest import Manifest
from tfshard.job.monitor import ProgressListener
from tfshard.job.record_condition import RecordCondition
from tfshard.job.revising.compaction import Compaction
from tfshard.job.revising.deletion import Deletion
from tfshard.job.revising.leftovers import (
    Leftover,
    find_leftovers,
    leftover_warnings,
    link_targets,
)
from tfshard.job.revising.revision import read_revisable
from tfshard.options import DEFAULT_SHARD_SIZE
from tfshard.pipelines.job import Job
from tfshard.pipelines.launch import JobOutcome, run_revision
from tfshard.sources.queries.addresses import server_kind
from tfshard.storage import Store
from tfshard.where.parsing import parse_condition

_CHANGES = ("records_dropped", "shards_removed", "shards_written")
_ONLY_SUBMITTED = (
    "when the job has finished, run this command again and let it wait, to learn whether any file "
    "may still hold values of the deleted records."
)


@dataclass(frozen=True)
class RevisionOutcome:
    """What a delete or a compaction has done, or would do."""

    job: JobOutcome
    parent: Manifest
    is_dry_run: bool
    leftovers: Sequence[Leftover] | None = None  # of a delete that has finished
    notes: Sequence[str] = ()

    @property
    def manifest(self) -> Manifest | None:
        return self.job.manifest

    @property
    def changes(self) -> dict[str, int]:
        """How many records were dropped, and how many shards removed and written."""
        if not self.is_dry_run and self.manifest:
            # Its own counters would lack what a twin has done.
            for commit in self.manifest.commits[len(self.parent.commits) :][:1]:
                return {name: getattr(commit, name) for name in _CHANGES}
        return {name: self.job.counters.get(name, 0) for name in _CHANGES}

    @property
    def new_warnings(self) -> list[str]:
        own = [] if self.is_dry_run else self.job.new_warnings
        return [*own, *leftover_warnings(self.leftovers or ()), *self.notes]

    def summary(self) -> dict[str, Any]:
        """Returns what --json prints."""
        summary = self.job.summary() | {"warnings": self.new_warnings}
        if self.manifest is None:
            return summary
        summary["counters"] = {"reused_shards": self.job.counters["reused_shards"]}
        if self.is_dry_run:
            summary |= {"status": "dry_run", "changes": self.changes}
        if self.leftovers is not None:
            summary["may_remain_in"] = [
                {"file": storage.redact(each.url), "kind": each.kind} for each in self.leftovers
            ]
        return summary


def dataset_of(job: Job) -> tuple[Store, str, Manifest]:
    """Returns the store, URL and manifest of the dataset to revise, before Beam is started."""
    if server_kind(job.output):  # not shown, since it may hold a password
        raise UsageError("expected a dataset, found a database. Give a folder or a bucket.")
    store, output = Store(job.storage_options), storage.normalize(job.output)
    return store, output, read_revisable(store, output)[0]


def deletion_of(job: Job, parent: Manifest) -> Deletion:
    """Returns the job's Deletion, or refuses a condition that does not fit the dataset."""
    if job.where is None:
        raise UsageError('say which records to delete, as in --where "user = 3".')
    RecordCondition([job.where], parent.schema)
    return Deletion(job.where)


def compaction_of(job: Job, parent: Manifest) -> Compaction:
    return Compaction(job.shard_size or parent.options.get("shard_size", DEFAULT_SHARD_SIZE))


def run_delete(job: Job, listener: ProgressListener | None = None) -> RevisionOutcome:
    store, output, parent = dataset_of(job)
    deletion, links = deletion_of(job, parent), link_targets(output, parent)
    outcome = run_revision(deletion, job, listener)
    if job.dry_run:
        return RevisionOutcome(outcome, parent, is_dry_run=True)
    if outcome.manifest is None:
        return RevisionOutcome(outcome, parent, is_dry_run=False, notes=[_ONLY_SUBMITTED])
    condition = parse_condition(deletion.where)
    leftovers = find_leftovers(store, output, outcome.manifest, condition, links)
    return RevisionOutcome(outcome, parent, is_dry_run=False, leftovers=leftovers)


def run_compact(job: Job, listener: ProgressListener | None = None) -> RevisionOutcome:
    _, _, parent = dataset_of(job)
    outcome = run_revision(compaction_of(job, parent), job, listener)
    return RevisionOutcome(outcome, parent, job.dry_run)
