"""What the later steps of a sync must know of its comparison."""

from collections.abc import Mapping
from dataclasses import dataclass

from tfshard.errors import DataError
from tfshard.format.manifest import Manifest, Shard
from tfshard.format.names import revised_shard_name
from tfshard.storage.urls import display_url
from tfshard.writer.commit import Attempt
from tfshard.writer.dropping import Edges, ShardRecords, ranges_by_shard
from tfshard.writer.formats.shard_format import ShardFormat
from tfshard.writer.kept_splits import KeptSplits
from tfshard.writer.shard_plan import ShardPlan


@dataclass(frozen=True)
class SyncPlan:
    """The records that a sync drops from the dataset that it builds on."""

    dropped: Mapping[str, Edges]  # by split
    records_before: int
    files_added: int
    files_replaced: int
    files_dropped: int
    # It converts all inputs again, but has none, so a later sync must decide the types anew.
    keeps_old_types: bool = False
    kept_splits: KeptSplits | None = None

    @property
    def records_dropped(self) -> int:
        return sum(int(edges[1::2].sum() - edges[::2].sum()) for edges in self.dropped.values())

    @property
    def records_kept(self) -> int:
        return self.records_before - self.records_dropped

    def dropped_records(
        self, parent: Manifest, attempt: Attempt, format: ShardFormat
    ) -> list[ShardRecords]:
        """Returns those records, for each shard that holds some."""
        return [
            ShardRecords(attempt.store, attempt.output, format, shard, edges)
            for shard, edges in ranges_by_shard(parent.shards, self.dropped)
        ]

    def revise(
        self, parent: Manifest, attempt: Attempt, format: ShardFormat
    ) -> tuple[list[Shard], list[ShardPlan]]:
        """Returns the shards that stay, and a plan for what is left of each other one, if any."""
        dropped = self.dropped_records(parent, attempt, format)
        changed = {each.shard for each in dropped}
        plans = [
            ShardPlan(revised_shard_name(each.shard.path, attempt.commit), each.shard.split, left)
            for each in dropped
            if (left := each.others()).count
        ]
        return [shard for shard in parent.shards if shard not in changed], plans

    def shrinks(self, records_added: int) -> bool:
        """Whether under half as many records would be left."""
        return 2 * (self.records_kept + records_added) < self.records_before

    def refuse_shrinking(self, records_added: int, output: str) -> None:
        if self.shrinks(records_added):
            raise DataError(
                f"{display_url(output)}: this sync would drop {self.records_dropped:,} of "
                f"{self.records_before:,} records and add {records_added:,}, which leaves under "
                "half, so nothing was changed. Check the inputs and any --where; --dry-run lists "
                "the files that would go. If it is meant, add --allow-shrink."
            )
