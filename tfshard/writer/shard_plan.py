"""The plan of one shard whose records are ready, and writing it."""

from collections.abc import Callable, Iterator, Sequence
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
from tfshard.writer.formats.shard_format import ShardFormat, WrittenShard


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


def shard_files(shards: Sequence[str], format: ShardFormat) -> list[str]:
    """Returns the paths of the shards of these names, and of their indexes."""
    return [*(map(names.index_path, shards) if format.has_index else ()), *shards]


def shard_entry(name: str, split: str, format: ShardFormat, written: WrittenShard) -> Shard:
    """Returns a written shard's entry in the manifest."""
    return Shard(
        name, names.index_path(name) if format.has_index else None, split, **asdict(written)
    )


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
    shard = shard_entry(plan.name, plan.split, format, written)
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
    return shard if is_in_place(shard, attempt) else None


def is_in_place(shard: Shard, attempt: Attempt) -> bool:
    """Whether a shard that was written is still there, with its index."""
    store = attempt.store
    paths = [path for path in (shard.path, shard.index) if path]
    files = [store.stat(attempt.staged(path)) or store.stat(attempt.final(path)) for path in paths]
    return all(files) and files[0] is not None and files[0].size == shard.bytes


def _receipt_url(plan: ShardPlan, attempt: Attempt) -> str:
    digest = digest_of(plan.name, plan.records.fingerprint())[:16]
    return storage.join(attempt.staging, f"shard-{digest}.json")
