"""What a delete and a compaction share: each examines shards, and then replaces some of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import msgspec
import pyarrow as pa

from tfshard._version import VERSION
from tfshard.errors import NotFoundError, UsageError
from tfshard.format.commits import commit_after, digest_of, read_current
from tfshard.format.manifest import Manifest, Shard
from tfshard.format.names import MANIFEST_NAME
from tfshard.format.origins import origins_of
from tfshard.format.ownership import is_adopted
from tfshard.job.context import JobContext
from tfshard.storage import Store
from tfshard.storage.urls import display_url
from tfshard.writer.commit import Attempt
from tfshard.writer.formats.shard_format import ShardFormat, shard_format_of
from tfshard.writer.shard_plan import ShardPlan
from tfshard.writer.shard_statistics import MeasurePlan, plan_measuring
from tfshard.writer.summary import SumsBySplit

Task = TypeVar("Task")


@dataclass(frozen=True)
class Replacement:
    """Neighbouring shards of a split, and the plans of those that take their places in turn."""

    old: tuple[Shard, ...]
    plans: tuple[ShardPlan, ...]  # no more than there are old shards
    dropped: Mapping[int, int] = field(default_factory=dict)  # records, by their span's number

    @property
    def records_dropped(self) -> int:
        return sum(self.dropped.values())

    @property
    def records_kept(self) -> int:
        return sum(shard.records for shard in self.old) - self.records_dropped


class Reviser(Protocol[Task]):
    """What one kind of revision does. It must pickle, and its repr is the job's identity."""

    def tasks(self, parent: Manifest, context: JobContext) -> Iterator[Task]:
        """Yields the shards to examine, in parts that workers can take."""

    def examine(self, task: Task, revision: "Revision[Task]", context: JobContext) -> Replacement:
        """Decides what replaces a task's shards. It has no old shard if they all stay."""

    def changes_manifest(self, parent: Manifest) -> bool:
        """Whether there is something to commit even if no shard is replaced."""

    def shards_to_measure(self, parent: Manifest, replacements: Sequence[Replacement]) -> set[str]:
        """Returns the names of the shards, new or kept, whose statistics the commit needs."""

    def finish(
        self,
        manifest: Manifest,
        parent: Manifest,
        replacements: Sequence[Replacement],
        sums: SumsBySplit,
    ) -> Manifest:
        """Completes and logs what `revised_manifest` gave. `sums` are of the measured shards."""


@dataclass(frozen=True)
class Revision(Generic[Task]):
    """What every step of a delete or compaction is given."""

    reviser: Reviser[Task]
    attempt: Attempt  # unclaimed until there is something to commit
    format: ShardFormat


def read_revisable(store: Store, output: str) -> tuple[Manifest, str | None]:
    """Returns what `read_current` does, or refuses a dataset whose shards cannot be replaced."""
    manifest, token = read_current(store, output)
    place = display_url(output)
    if manifest is None:
        raise NotFoundError(
            f"{place}: expected the folder of a whole dataset, found no {MANIFEST_NAME} there. "
            "Give the folder that tfshard convert has written."
        )
    if is_adopted(manifest):
        raise UsageError(
            f"{place} has adopted its files, and tfshard never changes those. Copy the records "
            "into a new folder with tfshard convert, and run this command on that."
        )
    if not store.can_swap(output):
        raise UsageError(
            f"{place}: this store cannot replace a manifest safely. Copy the dataset to a disk, "
            "GCS or S3, and run this command there."
        )
    return manifest, token


def begin_revision(
    reviser: Reviser[Task], store: Store, output: str
) -> tuple[Revision[Task], Manifest]:
    """Returns a revision of the dataset as it is now, and its manifest. It writes nothing."""
    parent, token = read_revisable(store, output)
    job = digest_of(repr(reviser), parent.commit)
    # Finished shards are reused only by the same code, since another may write other bytes.
    commit = commit_after(parent, job, VERSION, pa.__version__)
    attempt = Attempt(store, output, commit, job, token)
    return Revision(reviser, attempt, shard_format_of(parent)), parent


def shards_after(
    parent: Manifest, replacements: Sequence[Replacement], written: Sequence[Shard] | None = None
) -> list[Shard]:
    """Returns the revised dataset's shards. Until the new ones are `written`, they have no size."""
    by_name = {shard.path: shard for shard in written or ()}
    successors: dict[str, Shard | None] = {}
    for each in replacements:
        successors |= dict.fromkeys(shard.path for shard in each.old)
        for old, plan in zip(each.old, each.plans, strict=False):
            unwritten = Shard(plan.name, None, plan.split, 0, 0, 0)
            successors[old.path] = unwritten if written is None else by_name[plan.name]
    return list(filter(None, (successors.get(shard.path, shard) for shard in parent.shards)))


def plan_statistics(
    revision: Revision[Task],
    parent: Manifest,
    replacements: Sequence[Replacement],
    shards: Sequence[Shard],
) -> MeasurePlan:
    """Plans the measuring. The files that it adds depend only on the names of `shards`."""
    wanted = revision.reviser.shards_to_measure(parent, replacements)
    old = {shard.path for shard in parent.shards}
    kept = [shard for shard in shards if shard.path in wanted and shard.path in old]
    new = [shard for shard in shards if shard.path in wanted and shard.path not in old]
    return plan_measuring(kept, new, parent.shard_statistics, revision.attempt.commit)


def revised_manifest(
    parent: Manifest, commit: str, shards: Sequence[Shard], measured: Mapping[str, str]
) -> Manifest:
    """Returns the parent with other shards. `measured` has any new files of statistics."""
    files = {**parent.shard_statistics, **measured}
    return msgspec.structs.replace(
        parent,
        written_by=f"tfshard {VERSION}",
        commit=commit,
        shards=tuple(shards),
        earlier_warnings=len(parent.warnings),
        origins=origins_of(parent),  # revised names no longer tell a shard's first commit
        shard_statistics={s.path: files[s.path] for s in shards if s.path in files},
    )
