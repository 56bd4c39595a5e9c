"""Cuts a Parquet file into ranges of row groups, and marks those that `--where` rules out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import pyarrow as pa

from tfshard.schemas.label_numbers import declared_labels
from tfshard.sources.declared_columns import DeclaredColumns
from tfshard.sources.file_errors import explain_arrow_errors, wrong_format_error
from tfshard.sources.parquet.opening import (
    MAGIC,
    declared_columns,
    open_parquet,
    parse_footer,
    shared_schema,
)
from tfshard.sources.parquet.statistics import groups_to_read
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import Partition
from tfshard.storage import File, FileInfo
from tfshard.where.conditions import Condition, columns_in, loosened

_UNREAD_BUFFER_BYTES = 4 << 10  # with none, pyarrow would fetch each chunk that it is asked about


@dataclass(frozen=True)
class RowGroupRange:
    """What the footer says of a partition's row groups."""

    rows: int  # none if they are ruled out
    columns: DeclaredColumns
    pruned_before: int = 0  # the rows above them that are ruled out, which the job does not count


def cut_row_groups(file: FileInfo, options: ReadOptions) -> Iterator[Partition[RowGroupRange]]:
    """Yields partitions that cover all row groups. Those that are ruled out have no rows."""
    with options.store.open(file) as opened:
        columns, groups, wanted = _describe(opened, options)
    if not groups:
        yield Partition(file, 0, 0, 0, RowGroupRange(0, columns))
    start = pruned = 0
    for is_wanted, run in groupby(wanted):
        end = start + len(list(run))
        if not is_wanted:
            rows = sum(rows for rows, _ in groups[start:end])
            detail = RowGroupRange(0, replace(columns, has_pruned_rows=rows > 0))
            yield Partition(file, start, end, 0, detail)
            start, pruned = end, pruned + rows
            continue
        size = rows = 0
        for stop, (group_rows, group_size) in enumerate(groups[start:end], start + 1):
            size += group_size
            rows += group_rows
            if size >= options.partition_bytes or stop == end:
                yield Partition(file, start, stop, size, RowGroupRange(rows, columns, pruned))
                start, size, rows = stop, 0, 0


def _describe(
    file: File, options: ReadOptions
) -> tuple[DeclaredColumns, list[list[int]], list[bool]]:
    """Returns a file's columns, each row group's rows and bytes, and which groups to read."""
    footer, where = parse_footer(file, range(0)), options.where
    shared = shared_schema(footer.without_rows) if footer else None
    tested = set() if where is None else set(columns_in(where))
    if footer and shared and not (tested and tested.intersection(shared.schema.names)):
        return shared.columns, footer.groups, [True] * len(footer.groups)
    if file.read(max(file.size - 4, 0), file.size) != MAGIC:
        advice = "It may be cut short: copy or write it again."
        raise wrong_format_error(options.store, file.info, "a Parquet footer at its end", advice)
    with explain_arrow_errors(file, "Parquet footer"):
        parquet = open_parquet(file.arrow(), _UNREAD_BUFFER_BYTES)
        columns = declared_columns(parquet)
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        sizes = [[group.num_rows, group.total_byte_size] for group in groups]
        where = None if where is None else _without_labels(where, columns)
        wanted = [True] * len(sizes) if where is None else groups_to_read(parquet, where).tolist()
        return columns, sizes, wanted


def _without_labels(where: Condition, columns: DeclaredColumns) -> Condition:
    """Leaves out the tests of labels, whose numbers in this file may not be those of the job."""
    schema = pa.ipc.read_schema(pa.py_buffer(columns.schema))
    labelled = {field.name for field in schema if declared_labels(field)}
    return loosened(where, lambda test: labelled.isdisjoint(columns_in(test)))
