"""The plan of one shard, and writing it. The plan hides where the shard's records come from."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Protocol

import msgspec

from tfshard import storage
from tfshard.codec import Block
from tfshard.errors import NotFoundError
from tfshard.format import names
from tfshard.format.commits import digest_of
from tfshard.format.manifest import Shard
from tfshard.writer.commit import Attempt
from tfshard.writer.formats.shard_format import ShardFormat


class PlannedRecords(Protocol):
    """Ranges of records, with a way to get them, such as from staging. They must pickle."""

    def blocks(self) -> Iterator[Block]:
        """Streams the records in order. Every call gives the same ones."""

    def fingerprint(self) -> str:
        """Returns a text that differs for any other records of the same job."""


@dataclass(frozen=True)
class ShardPlan:
    """One shard that is yet to be written."""

    name: str
    split: str
    records: PlannedRecords


def planned_files(plans: list[ShardPlan], format: ShardFormat) -> list[str]:
    """Returns the paths that these plans will write."""
    shards = [plan.name for plan in plans]
    return [*(map(names.index_path, shards) if format.has_index else ()), *shards]


def write_planned_shard(
    plan: ShardPlan, attempt: Attempt, format: ShardFormat, advance: Callable[[int], None]
) -> Shard:
    """Writes a shard and its index, then a receipt for a rerun. `advance` gets record counts."""

    def blocks() -> Iterator[Block]:
        for block in plan.records.blocks():
            advance(len(block))
            yield block

    index = names.index_path(plan.name)
    written = format.write(
        attempt.store, attempt.staged(plan.name), attempt.staged(index), blocks()
    )
    shard = Shard(plan.name, index if format.has_index else None, plan.split, **asdict(written))
    attempt.store.write_bytes(
        _receipt_url(plan, attempt), msgspec.json.encode(shard), durable=False
    )
    return shard


def finished_shard(plan: ShardPlan, attempt: Attempt) -> Shard | None:
    """Returns the shard that an earlier run wrote for this plan, if it is still there."""
    store = attempt.store
    try:
        # A shard is fsynced before its receipt is written, so a receipt can be believed.
        shard = msgspec.json.decode(store.read_bytes(_receipt_url(plan, attempt)), type=Shard)
    except (NotFoundError, msgspec.DecodeError):
        return None
    paths = [path for path in (shard.path, shard.index) if path]
    files = [store.stat(attempt.staged(path)) or store.stat(attempt.final(path)) for path in paths]
    return shard if all(files) and files[0] and files[0].size == shard.bytes else None


def _receipt_url(plan: ShardPlan, attempt: Attempt) -> str:
    digest = digest_of(plan.name, plan.records.fingerprint())[:16]
    return storage.join(attempt.staging, f"shard-{digest}.json")
