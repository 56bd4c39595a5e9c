"""The base of a source whose inputs declare their types, and which a library reads as Arrow."""

from abc import abstractmethod
from collections.abc import Collection, Iterator

import pyarrow as pa

from tfshard.sources.batch_parts import LEEWAY, cut_to_fit, numbered_parts
from tfshard.sources.columnar import DeclaredColumns, batch_bytes, merge_declared_columns
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import Detail, InferredColumns, Partition, Rows, Source, Survey, Surveys


class TableSource(Source[Detail, DeclaredColumns, None]):
    """Counts rows, merges schemas and bounds batches, for a subclass with three methods.

    Those are `partitions`, `describe` and `batches`.
    """

    @abstractmethod
    def describe(
        self, partition: Partition[Detail], options: ReadOptions
    ) -> tuple[pa.Schema, int | None]:
        """Returns a partition's columns, and its row count if that is known without reading it."""

    @abstractmethod
    def batches(
        self, partition: Partition[Detail], columns: Collection[str], options: ReadOptions
    ) -> Iterator[pa.RecordBatch]:
        """Streams a partition's rows in batches of any size, with at least these columns.

        A column that this file lacks is left out. With no column at all, the rows still count.
        """

    def survey(self, partition: Partition[Detail], options: ReadOptions) -> Survey[DeclaredColumns]:
        schema, rows = self.describe(partition, options)
        if rows is None:
            likely_smallest = [field.name for field in schema if pa.types.is_primitive(field.type)]
            rows = sum(map(len, self.batches(partition, likely_smallest[:1], options)))
        return Survey(partition.start, partition.stop, rows, DeclaredColumns.of(schema))

    def infer_columns(
        self, surveys: Surveys[Detail, DeclaredColumns], options: ReadOptions
    ) -> InferredColumns[None]:
        return merge_declared_columns(surveys, options)

    def read(
        self, partition: Partition[Detail], inferred: InferredColumns[None], options: ReadOptions
    ) -> Iterator[Rows]:
        columns = set(inferred.schema.names)
        batches = self.batches(partition, columns, options)
        return numbered_parts(partition, _resized(batches, batch_bytes(len(columns), options)))


def _resized(batches: Iterator[pa.RecordBatch], target: int) -> Iterator[Iterator[pa.RecordBatch]]:
    """Cuts batches to about `target` bytes. One with rows far above the mean comes in parts."""
    for batch in batches:
        step = max(1, target * len(batch) // max(_plain_size(batch), 1))
        for start in range(0, len(batch), step):
            yield cut_to_fit(batch.slice(start, step), LEEWAY * target)


def _plain_size(batch: pa.RecordBatch) -> int:
    """Estimates a batch's size once its dictionaries are spelt out."""
    dictionaries = [c.dictionary for c in batch.columns if pa.types.is_dictionary(c.type)]
    per_row = sum(d.get_total_buffer_size() // max(len(d), 1) for d in dictionaries)
    return int(batch.get_total_buffer_size() + per_row * len(batch))
