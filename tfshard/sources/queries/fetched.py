"""A server's rows as a Source, once a job has saved them as Arrow streams."""

from collections.abc import Sequence

import pyarrow as pa

from tfshard.sources.input_file import InputFile
from tfshard.sources.memory.spooled import SpooledSource
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import Partition


class FetchedSource(SpooledSource):
    """An input's detail is its row count, which spares the survey a pass over the rows."""

    has_quick_survey = True

    def partition_all(
        self, inputs: Sequence[InputFile], options: ReadOptions
    ) -> list[Partition[bool]]:
        partitions = []
        for each in inputs:
            assert isinstance(each.detail, int)
            partitions.append(Partition(each.file, 0, each.detail, each.file.size, detail=True))
        return partitions

    def describe(
        self, partition: Partition[bool], options: ReadOptions
    ) -> tuple[pa.Schema, int | None]:
        return super().describe(partition, options)[0], partition.stop


SOURCE = FetchedSource()
