"""A server's rows as a Source, once a job has saved them as Arrow streams."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tfshard.sources.batch_parts import numbered_parts
from tfshard.sources.input_file import InputFile
from tfshard.sources.memory.spooled import SpooledSource
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import InferredColumns, Partition, Rows


class FetchedSource(SpooledSource):
    """Reads files whose batches were cut to size, and whose rows were counted, as they were saved.

    A core is idle then, waiting for the server. An input's detail is its row count.
    """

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

    def read(
        self, partition: Partition[bool], inferred: InferredColumns[None], options: ReadOptions
    ) -> Iterator[Rows]:
        batches = self.batches(partition, set(inferred.schema.names), options)
        return numbered_parts(partition, ([batch] for batch in batches))


SOURCE = FetchedSource()
