"""Turns a segment into blocks of records: read, transform, assign to splits, encode."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard.codec import Block, Codec, RecordError
from tfshard.codec.digests import Digests
from tfshard.codec.keys import Keys
from tfshard.codec.part_means import measure_part_means
from tfshard.errors import DataError, RowFault, RowsError
from tfshard.job import user_transform
from tfshard.job.array_columns import read_arrays
from tfshard.job.bad_rows import BadRowCollector, GoodRows
from tfshard.job.context import JobContext
from tfshard.job.dedup.key import DedupKey, FeatureKey
from tfshard.job.encoding_plan import EncodingPlan
from tfshard.job.record_condition import RecordCondition
from tfshard.job.row_filter import bind_to_input
from tfshard.job.survey import Segment
from tfshard.job.table_reader import read_segment_joined
from tfshard.job.tiny_batches import JoinedRows
from tfshard.job.transform_batches import conform_output, output_origin, transform_inputs
from tfshard.options import DEFAULT_SPLIT
from tfshard.schemas.conform import Conformer, batch_of
from tfshard.schemas.media_paths import media_lacking_bytes
from tfshard.schemas.statistics import PartMeans, Statistics, add_statistics, mean_after
from tfshard.sources.source import RecordSource, Rows, record_origin
from tfshard.where.conditions import Condition, columns_in
from tfshard.where.evaluation import matching_rows
from tfshard.writer import splits


@dataclass(frozen=True)
class EncodedBlock:
    """Consecutive records of one split, with their statistics."""

    split: str
    block: Block
    row_ids: Keys  # each row's number in the dataset's whole input, which decides its shuffle key
    statistics: dict[str, Statistics]
    changed_ids: Sequence[str] = ()  # the features whose whole numbers float32 has changed
    part_means: Mapping[str, PartMeans] = field(default_factory=dict)  # of JoinedRows
    batch_row: int | None = None  # of a transform's output: where in the input its batch starts
    lacking_bytes: frozenset[str] = frozenset()  # the media features that have a mere path
    digests: Digests | None = None  # of each record's key, for --dedup
    batch_number: int = 0  # the blocks of one batch's splits share it

    def input_rows(self, first_row_id: int) -> NDArray[np.int64]:
        """Returns for each record a row of the job's input, in the file that it came from."""
        if self.batch_row is None:
            return self.row_ids.view(np.int64) - first_row_id
        return np.full(len(self.block), self.batch_row)

    def statistics_after(self, before: Mapping[str, Statistics]) -> dict[str, Statistics]:
        """Returns the sum of its statistics and those of the split's earlier blocks."""
        total = add_statistics([before, self.statistics])
        for name, parts in self.part_means.items():
            mean = mean_after(before.get(name, Statistics()), parts)
            total[name] = msgspec.structs.replace(total[name], mean=mean)
        return total


class SegmentEncoder:
    """Streams one segment as EncodedBlocks, and collects its bad rows. Not thread-safe."""

    def __init__(
        self,
        segment: Segment,
        encoding: EncodingPlan,
        context: JobContext,
        stage: str = "encode",
        key: DedupKey | None = None,
    ) -> None:
        """Takes the `stage` whose progress its rows count for, and any `key` to give digests of."""
        self._segment, self._encoding, self._context = segment, encoding, context
        self._stage, self._key, self._batches = stage, key, 0
        self._most_faults = context.options.max_bad_rows + 1
        self._codec = Codec(encoding.mapping.schema)
        mapping = encoding.packing.documents if encoding.packing else encoding.mapping
        self._conform = Conformer(mapping, self._most_faults, read_arrays)
        position = encoding.layout.segment_positions[segment.key]
        self._first_row_id = encoding.first_row_id + position.first_row
        self.bad_rows = BadRowCollector(context.options.max_bad_rows)
        self.rows_read = self.left_out = 0

    def _count_rows(self, rows: int) -> None:
        self.rows_read += rows
        self._context.advance(self._stage, rows)

    def __iter__(self) -> Iterator[EncodedBlock]:
        deleted = self._encoding.deleted
        return self._without(deleted, self._all()) if deleted else self._all()

    def _without(
        self, deleted: RecordCondition, blocks: Iterable[EncodedBlock]
    ) -> Iterator[EncodedBlock]:
        """Leaves out the records that a delete would remove, by testing them just as it does."""
        for each in blocks:
            rows = np.flatnonzero(~deleted.matches(each.block))
            self.left_out += len(each.block) - len(rows)
            if len(rows) == len(each.block):
                yield each
            elif len(rows):
                block = each.block.take(rows)
                left = replace(each, block=block, row_ids=each.row_ids[rows], part_means={})
                digests = None if each.digests is None else each.digests[rows]
                yield replace(left, statistics=self._codec.measure(block), digests=digests)

    def _all(self) -> Iterator[EncodedBlock]:
        if self._encoding.keeps_records:
            return self._keep_records()
        if self._context.transform:
            return self._encode_transformed()
        layout = self._encoding.layout
        return self._encode_rows(read_segment_joined(self._segment, layout, self._context))

    def _encode_rows(self, batches: Iterable[Rows]) -> Iterator[EncodedBlock]:
        for rows in batches:
            good = self.bad_rows.good_rows(rows)
            work = partial(self._encode_batch, self._first_row_id + self.rows_read)
            blocks = None
            if isinstance(rows, JoinedRows):
                bounds = rows.bounds
                if rows.matches is not None:
                    bounds = np.searchsorted(good.rows, bounds).tolist()
                with suppress(DataError):
                    blocks = work(good, bounds)
                if blocks is None:
                    yield from self._encode_rows(rows.apart())
                    continue
            self._count_rows(len(rows.batch))
            yield from blocks or self.bad_rows.retry_without_bad(good, work)

    def _encode_transformed(self) -> Iterator[EncodedBlock]:
        context, encoding = self._context, self._encoding
        assert context.transform
        inputs = transform_inputs(self._segment, encoding.layout, context, self.bad_rows)
        outputs_from: Counter[int] = Counter()  # rows so far, by their batch's first row
        results = user_transform.apply(context.transform, inputs, context.workers)
        for outputs, place, (row, count) in results:
            self._count_rows(count)
            # Output rows have no id of their own, so they count on from a hash of the batch's.
            first = np.array([encoding.first_row_id + row], np.uint64)
            base = int(splits.hash_row_ids(first)[0] >> np.uint64(2)) + outputs_from[row]
            done = 0
            for output in filter(len, outputs):
                batch = conform_output(output, encoding.columns, place)
                origin = partial(output_origin, context.transform.name, place, done)
                good = GoodRows.all(batch, origin)
                work = partial(self._encode_batch, base + done)
                for each in self.bad_rows.retry_without_bad(good, work):
                    yield replace(each, batch_row=row)
                done += len(output)
            outputs_from[row] += done
        if context.where is not None:  # the last batches may have had no row that meets it
            rows = encoding.layout.segment_positions[self._segment.key].rows
            self._count_rows(max(rows - self.rows_read, 0))

    def _encode_batch(
        self, first_row_id: int, good: GoodRows, bounds: Sequence[int] = ()
    ) -> list[EncodedBlock]:
        """Encodes rows into a block for each split. Raises RowsError for those that are bad.

        `bounds` are those of JoinedRows.
        """
        if not len(good.batch):
            return []
        conformed = self._conform(good.batch)
        row_ids = (good.rows + first_row_id).astype(np.uint64)
        encoded = []
        assigned = self._assign_splits(
            good.batch, row_ids, lambda: self._encode(conformed.batch)[0]
        )
        changed_ids = conformed.changed_ids
        digests = self._key.of_rows(good.batch, conformed.batch) if self._key else None
        if bounds:  # a manifest lists splits and warnings in the order that batches show them
            assigned.sort(key=lambda own: 0 if own[1] is None else bisect_right(bounds, own[1][0]))
            if len(changed_ids) > 1:
                changed_ids = self._changed_ids_by_part(good.batch, bounds, len(changed_ids))
        for split, rows in assigned:
            batch = conformed.batch if rows is None else conformed.batch.take(rows)
            try:
                block, statistics = self._encode(batch)
            except RowsError as error:
                if rows is None:
                    raise
                raise RowsError([replace(f, row=int(rows[f.row])) for f in error.faults]) from None
            ids = row_ids if rows is None else row_ids[rows]
            own = bounds if rows is None else np.searchsorted(rows, bounds).tolist()
            means = {
                feature.name: measure_part_means(feature, batch[feature.name], own)
                for feature in (self._codec.schema if bounds and statistics else ())
                if statistics[feature.name].count
            }
            lacking = media_lacking_bytes(self._codec.schema, batch)
            encoded.append(
                EncodedBlock(
                    split, block, ids, statistics, changed_ids, means, lacking_bytes=lacking
                )
            )
        return self._with_keys(encoded, [rows for _, rows in assigned], digests)

    def _with_keys(
        self, blocks: list[EncodedBlock], rows: list[np.ndarray | None], digests: Digests | None
    ) -> list[EncodedBlock]:
        """Gives one batch's blocks the `digests` of their `rows`, or else of their records."""
        if self._key is None:
            return blocks
        self._batches += 1
        keyed = []
        for each, own in zip(blocks, rows, strict=True):
            if digests is None:
                assert isinstance(self._key, FeatureKey)
                found = self._key.of_records(each.block)
            else:
                found = digests if own is None else digests.take(own, axis=0)
            keyed.append(replace(each, digests=found, batch_number=self._batches))
        return keyed

    def _changed_ids_by_part(
        self, batch: pa.RecordBatch, bounds: Sequence[int], count: int
    ) -> list[str]:
        """Returns a joined batch's `count` changed ids in the order that its parts give them."""
        found: dict[str, None] = {}
        for start, stop in pairwise(bounds):
            found |= dict.fromkeys(self._conform(batch[start:stop]).changed_ids)
            if len(found) == count:
                break
        return list(found)

    def _encode(self, batch: pa.RecordBatch) -> tuple[Block, dict[str, Statistics]]:
        if packing := self._encoding.packing:  # its records are made later, and measured then
            return packing.frame(batch), {}
        return self._codec.encode_measured(batch)

    def _assign_splits(
        self, batch: pa.RecordBatch, row_ids: Keys, records: Callable[[], Block]
    ) -> list[tuple[str, np.ndarray | None]]:
        """Returns each split with its rows, or None for all. Only a sync needs `records`."""
        options = self._context.options
        keys = [batch[name] for name in self._context.split_columns]
        if options.split_column:
            names, numbers = splits.assign_by_column(
                keys[0], options.split_column, self._most_faults
            )
        elif options.split:
            hashes = splits.hash_keys(keys) if keys else splits.hash_row_ids(row_ids)
            names, numbers = splits.assign_by_share(hashes, options.split)
            if kept := self._encoding.kept_splits:
                numbers = kept.restore(records(), row_ids, numbers)
        else:
            return [(self._segment.split or DEFAULT_SPLIT, None)]
        found = np.flatnonzero(np.bincount(numbers)).tolist()
        return [(names[number], np.flatnonzero(numbers == number)) for number in found]

    def _keep_records(self) -> Iterator[EncodedBlock]:
        """Passes on a source's records with their bytes unchanged."""
        context, layout = self._context, self._encoding.layout
        row_id, source = self._first_row_id, self._segment.source
        assert isinstance(source, RecordSource)
        options = context.read_options(self._segment.format)
        for partition in layout.partitions_of(self._segment):
            row = partition.first_row
            for records in source.records(partition, options):
                self._count_rows(count := len(records.block) + len(records.damage))
                origin = partial(record_origin, partition.file, row)
                # A batch of no columns keeps count of the records that are still in.
                good = GoodRows.all(batch_of([], pa.schema([]), len(records.block)), origin)
                if context.where is not None:
                    matching = partial(self._matching_records, records.block)
                    good = self.bad_rows.retry_without_bad(good, matching)
                work = partial(self._split_records, records.block, row_id)
                yield from self.bad_rows.retry_without_bad(good, work)
                for where, reason in records.damage:
                    self.bad_rows.add(where, RowFault(0, None, reason))
                row, row_id = row + count, row_id + count

    def _matching_records(self, whole: Block, good: GoodRows) -> GoodRows:
        """Returns the unchanged records that meet --where. Only its columns are decoded."""
        block = whole if len(good.rows) == len(whole) else whole.take(good.rows)
        try:
            tested = self._codec.decode(block, columns_in(self._records_where))
        except RecordError as error:
            raise RowsError([RowFault(error.row, None, error.reason)]) from None
        return good.only(matching_rows(self._records_where, tested))

    @cached_property
    def _records_where(self) -> Condition:
        """The condition in the output's types, which an append may have widened."""
        assert self._context.where is not None
        return bind_to_input(self._context.where, self._encoding.columns, ())

    def _split_records(self, whole: Block, first_row_id: int, good: GoodRows) -> list[EncodedBlock]:
        """Assigns unchanged records to their splits, and measures them."""
        if not len(good.rows):
            return []
        block = whole if len(good.rows) == len(whole) else whole.take(good.rows)
        row_ids = (good.rows + first_row_id).astype(np.uint64)
        rows, encoded = None, []
        try:
            names = self._context.split_columns
            keys = self._codec.decode(block, names) if names else good.batch
            for split, rows in self._assign_splits(keys, row_ids, lambda: block):
                own = block if rows is None else block.take(rows)
                ids = row_ids if rows is None else row_ids[rows]
                encoded.append(EncodedBlock(split, own, ids, self._codec.measure(own)))
        except RecordError as error:
            row = error.row if rows is None else int(rows[error.row])
            raise RowsError([RowFault(row, None, error.reason)]) from None
        return self._with_keys(encoded, [None] * len(encoded), None)
