"""Lets an adapter that scans unindexed files itself join them by the rules of `tfshard.open`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from tfshard.reader.records import Records
from tfshard.reader.views.joined import JoinedView
from tfshard.schemas import Schema


@dataclass(frozen=True)
class ScanSummary:
    """What a scan found in one split of unindexed files: all that a join's schema depends on."""

    url: str
    split: str
    schema: Schema
    records: int

    is_indexed = False
    manifest = None

    def count(self) -> int:
        return self.records


def join_summarized(parts: Sequence[Records | ScanSummary], columns: list[str] | None) -> Records:
    """Returns the parts' join, which gives its schema and statistics but cannot be read."""
    records = cast(Sequence[Records], parts)
    return records[0] if len(records) == 1 else JoinedView(records, columns)
