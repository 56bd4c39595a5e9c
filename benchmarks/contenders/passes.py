"""The two ways to go through a reader's batches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from benchmarks.fingerprint import Fingerprint, as_arrow, fingerprint, fingerprint_by_id
from benchmarks.workers import resolve


def _length(batch: pa.RecordBatch | Mapping[str, Any]) -> int:
    if isinstance(batch, pa.RecordBatch):
        return len(batch)
    return len(batch["id" if "id" in batch else "path"])


def in_lists(records: Iterable[Mapping[str, Any]]) -> Iterator[dict[str, list[Any]]]:
    """Gather a reader's single records into batches, for the passes below."""
    remaining = iter(records)
    while some := list(islice(remaining, 256)):
        yield {name: [record[name] for record in some] for name in some[0]}


def count(reader: str, arguments: Sequence[Any]) -> int:
    return sum(map(_length, resolve(reader)(*arguments)))


def digest(reader: str, arguments: Sequence[Any], any_order: bool) -> Fingerprint:
    batches = map(as_arrow, resolve(reader)(*arguments))
    return fingerprint_by_id(batches) if any_order else fingerprint(batches)
