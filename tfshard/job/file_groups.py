"""Groups neighbouring input files, so that one step cuts each group into segments."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfshard.job.input_chunks import InputChunk
from tfshard.sources.input_columns import InputColumns
from tfshard.sources.input_file import InputFile
from tfshard.sources.packed_inputs import PackedInputs, PackedRange, pack
from tfshard.sources.registered import source_named

_MOST_SMALL_FILES, _MOST_TABLES = 4096, 256  # in one FileGroup
_MOST_COPIES = 8  # of a whole chunk, in the groups that share it


@dataclass(frozen=True)
class FileGroup:
    """Neighbouring input files of one kind: one large file, or many small ones."""

    number: int
    inputs: Sequence[InputFile]
    partition_bytes: int
    first_input: int = 0  # the number of its first file among all


def partition_bytes_for(total_bytes: int) -> int:
    """Returns a size that spreads a small input over all cores, and gives a large one few Runs."""
    return max(4 << 20, min(total_bytes // 64, 16 << 20), min(total_bytes // 1024, 256 << 20))


def group_inputs(chunks: Iterable[InputChunk], partition_bytes: int) -> Iterator[FileGroup]:
    """Groups neighbouring files of one format, split and table, up to `partition_bytes`."""
    ranges: list[PackedRange] = []  # of the open group
    group_kind = None
    number = first = count = total = 0
    for chunk in chunks:
        offsets = np.append(0, chunk.sizes().cumsum())
        start, range_of = 0, _range_maker(chunk)
        for run in chunk.kinds:
            kind, end = (run.format, run.split, run.table), start + run.files
            most = _most_files(run.format)
            while start < end:
                last_offset = int(offsets[start]) + partition_bytes - total
                fitting = int(offsets.searchsorted(last_offset, "right")) - 1
                stop = min(end, fitting, start + most - count)
                if count and (kind != group_kind or stop <= start):
                    yield FileGroup(number, PackedInputs(ranges), partition_bytes, first)
                    ranges, number, first, count, total = [], number + 1, first + count, 0, 0
                    continue
                stop = max(stop, start + 1)  # a larger file is a group by itself
                ranges.append(range_of(start, stop))
                count, total = count + stop - start, total + int(offsets[stop] - offsets[start])
                group_kind, start = kind, stop
    if count:
        yield FileGroup(number, PackedInputs(ranges), partition_bytes, first)


def _range_maker(chunk: InputChunk) -> Callable[[int, int], PackedRange]:
    """Returns a function that gives a range of a chunk. It unpacks one that many groups share."""
    copies = 0
    columns: InputColumns | None = None

    def range_of(start: int, stop: int) -> PackedRange:
        nonlocal copies, columns
        if (copies := copies + 1) <= _MOST_COPIES:
            return PackedRange(chunk.packed_columns, start, stop)
        columns = columns or chunk.columns()
        return PackedRange(pack(columns[start:stop]), 0, stop - start)

    return range_of


def _most_files(format: str) -> int:
    return _MOST_SMALL_FILES if source_named(format).is_record_per_file else _MOST_TABLES
