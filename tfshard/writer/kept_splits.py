"""Keeps a record in its split when a sync reads its row again.

Without --split-key a row's number decides its split, and that changes with the files around it. So
the records that a sync drops are hashed, and a new record with the same bytes gets the same split.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tfshard import storage
from tfshard.codec import Block, hash_bytes
from tfshard.codec.keys import Keys, mix
from tfshard.storage import Store
from tfshard.writer.commit import Attempt
from tfshard.writer.dropping import ShardRecords
from tfshard.writer.splits import MOST_SPLITS

MOST_RECORDS = 250_000_000  # every worker holds 10 bytes of each
_NUMBER = np.min_scalar_type(MOST_SPLITS)


def _hash_records(block: Block) -> Keys:
    return hash_bytes(block.payloads(), np.zeros(len(block), np.uint64))


def save_hashes(records: ShardRecords, attempt: Attempt) -> tuple[str, str]:
    """Stages the hashes of some dropped records. Returns their split and the file's URL."""
    url = storage.join(attempt.staging, f"hashes-{records.shard.path}")
    with attempt.store.create(url, durable=False) as out:
        for block in records.blocks():
            out.write(_hash_records(block).tobytes())
    return records.shard.split, url


@dataclass(frozen=True)
class KeptSplits:
    """A staging file with the sorted hashes of the dropped records, and then each one's split."""

    store: Store
    url: str

    @staticmethod
    def of(
        saved: Iterable[tuple[str, str]], splits: Sequence[str], attempt: Attempt
    ) -> "KeptSplits":
        """Joins the files of `save_hashes`. A split is known by its position in `splits`."""
        store, saved = attempt.store, sorted(saved)
        parts = [np.frombuffer(store.read_bytes(url), np.uint64) for _, url in saved]
        numbers = np.array([splits.index(split) for split, _ in saved], _NUMBER)
        numbers, hashes = numbers.repeat(list(map(len, parts))), np.concatenate(parts)
        del parts
        order = hashes.argsort(kind="stable")
        url = storage.join(attempt.staging, "kept-splits")
        with store.create(url, durable=False) as out:
            out.write(hashes[order].view(np.uint8).data)
            out.write(numbers[order].view(np.uint8).data)
        return KeptSplits(store, url)

    @cached_property
    def _table(self) -> tuple[Keys, np.ndarray]:
        data = self.store.read_bytes(self.url)
        count = len(data) // (8 + _NUMBER.itemsize)
        return np.frombuffer(data, np.uint64, count), np.frombuffer(data, _NUMBER, count, 8 * count)

    def restore(self, block: Block, row_ids: Keys, numbers: NDArray[np.intp]) -> NDArray[np.intp]:
        """Returns the `numbers` of new records' splits, with the old one of each that had one."""
        (known, splits), hashes = self._table, _hash_records(block)
        firsts = known.searchsorted(hashes)
        copies = known.searchsorted(hashes, "right") - firsts
        found = np.flatnonzero(copies)
        # Equal records may have been in several splits. Each takes that of any one of them.
        chosen = mix(row_ids[found]) % copies[found].astype(np.uint64)
        restored = numbers.copy()
        restored[found] = splits[firsts[found] + chosen.astype(np.intp)]
        return restored
