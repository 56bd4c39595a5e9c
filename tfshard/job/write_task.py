"""Runs a WriteTask: encodes its segments, writes its shards, and stages what else they hold."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass

from tfshard.codec.keys import Keys
from tfshard.errors import ChangedError
from tfshard.format.commits import digest_of
from tfshard.job.context import JobContext
from tfshard.job.dedup.chunks import KeyStager
from tfshard.job.dedup.key import DedupKey
from tfshard.job.encode import EncodedBlock, SegmentEncoder
from tfshard.job.encoding_plan import EncodingPlan
from tfshard.job.read_ahead import Stream, chain_ahead
from tfshard.job.spans import SpanCounter
from tfshard.job.survey import Segment
from tfshard.options import Options
from tfshard.schemas.statistics_sum import StatisticsSum
from tfshard.storage import Writer
from tfshard.storage.urls import display_url
from tfshard.writer import shuffle, splits
from tfshard.writer.commit import Attempt
from tfshard.writer.record_sizes import SegmentKey, segment_file_name
from tfshard.writer.runs import Run, RunFolder, RunWriter
from tfshard.writer.shard_plan import is_in_place
from tfshard.writer.summary import SegmentSummary, StatisticsBySplit, SumsBySplit, pack_sums
from tfshard.writer.tasks import SegmentWork, WriteTask


def run_write_task(
    task: WriteTask,
    segments: Mapping[SegmentKey, Segment],
    encoding: EncodingPlan,
    attempt: Attempt,
    context: JobContext,
    key: DedupKey | None = None,
) -> Run:
    """Returns the task's Run, which lists all that it made. One that is finished is reused."""
    options, runs, name = context.options, RunFolder.of(attempt), _run_name(task)
    streams = _SegmentStreams(segments, encoding, context, runs, key)

    def write(out: Writer) -> Run:
        # Records keep their order until their duplicates are known.
        bucket_bits = 0 if key and options.shuffle else encoding.bucket_bits
        staged = RunWriter(out, name, bucket_bits, gather=options.mixes_splits)
        keys, summaries = KeyStager(staged), []
        with ExitStack() as stack:
            stack.enter_context(context.workers.busy())
            writers = {
                split: stack.enter_context(
                    cuts.open(attempt, context.shard_format(encoding.mapping.schema))
                )
                for split, cuts in task.cuts.items()
            }
            sources = [*map(streams.whole, task.segments), *map(streams.leading, task.overrun)]
            for item in stack.enter_context(closing(chain_ahead(sources, _size, context.workers))):
                if isinstance(item, SegmentSummary):
                    summaries.append(item)
                elif item.split in writers:
                    writers[item.split].add(item.block)
                else:
                    if key:
                        keys.add(item)
                    staged.add(item.split, item.block, _shuffle_keys(item, options))
            shards = [shard for writer in writers.values() for shard in writer.finish()]
        keys.flush()
        return staged.finish(summaries, shards)

    def is_whole(run: Run) -> bool:
        bad_rows = [runs.url(s.bad_rows_file) for s in run.summaries if s.bad_rows]
        return all(map(runs.store.stat, bad_rows)) and all(
            is_in_place(shard, attempt) for shard in run.shards
        )

    run = runs.make(name, write, is_whole)
    if run.reused:
        context.advance("encode", sum(summary.rows for summary in run.summaries))
        context.state.reused_shards += [shard.path for shard in run.shards]
    return run


def _run_name(task: WriteTask) -> str:
    name = segment_file_name("run", task.segments[0].key)
    # A Run is reused only for the same work.
    return f"{name}-{digest_of(repr(task))[:8]}" if task.cuts else name


def _shuffle_keys(encoded: EncodedBlock, options: Options) -> Keys | None:
    return shuffle.shuffle_keys(encoded.row_ids, options.seed) if options.shuffle else None


def _size(item: EncodedBlock | SegmentSummary) -> int:
    return item.block.nbytes + 16 * len(item.block) if isinstance(item, EncodedBlock) else 0


class SegmentStatistics:
    """Adds up the statistics of a segment's blocks, by split.

    Whether a transform's segments are cut into slices depends on the runner. So its means are
    summed exactly, and come out the same. Other segments' means are rounded after each block.
    """

    def __init__(self, context: JobContext) -> None:
        self._is_exact = context.transform is not None
        self._exact: SumsBySplit = {}
        self._rounded: StatisticsBySplit = {}

    def add(self, encoded: EncodedBlock) -> None:
        split = encoded.split
        if self._is_exact:
            own = StatisticsSum.of(encoded.statistics)
            self._exact[split] = self._exact[split] + own if split in self._exact else own
        else:
            self._rounded[split] = encoded.statistics_after(self._rounded.get(split, {}))

    def sums(self) -> SumsBySplit:
        return self._exact or {split: StatisticsSum.of(own) for split, own in self._rounded.items()}


@dataclass(frozen=True)
class _SegmentStreams:
    """Streams the records of a task's segments."""

    segments: Mapping[SegmentKey, Segment]
    encoding: EncodingPlan
    context: JobContext
    runs: RunFolder
    key: DedupKey | None

    def whole(self, work: SegmentWork) -> Stream[EncodedBlock | SegmentSummary]:
        """Yields all of a segment's records, and then its summary."""
        segment = self.segments[work.key]
        encoder = SegmentEncoder(segment, self.encoding, self.context, key=self.key)
        statistics = SegmentStatistics(self.context)
        changed_ids: dict[str, None] = {}
        lacking_bytes: frozenset[str] = frozenset()
        counts: Counter[str] = Counter()
        planned = None if work.records is None else Counter(work.records)
        encoding = self.encoding
        spans = SpanCounter(segment, encoding.layout, encoding.files_per_span, self.context)
        for encoded in encoder:
            spans.add(encoded.split, encoded.input_rows(encoding.first_row_id))
            statistics.add(encoded)
            changed_ids |= dict.fromkeys(encoded.changed_ids)
            lacking_bytes |= encoded.lacking_bytes
            counts[encoded.split] += len(encoded.block)
            if len(counts) > splits.MOST_SPLITS:
                raise splits.too_many_splits(self.context.options.split_column)
            if planned is not None and counts[encoded.split] > planned[encoded.split]:
                raise _changed(segment)
            yield encoded
        if planned is not None and counts != planned:
            raise _changed(segment)
        bad_rows = encoder.bad_rows.lines
        bad_rows_file = segment_file_name("run", work.key) + ".bad" if bad_rows else ""
        if bad_rows:
            self.runs.store.write_bytes(self.runs.url(bad_rows_file), b"".join(bad_rows))
        rows = self.encoding.layout.segment_positions[work.key].rows
        packed = pack_sums(statistics.sums())
        encoded_files = self.context.store.has_read_encoded_file()
        yield SegmentSummary(
            rows,
            packed,
            tuple(changed_ids),
            len(bad_rows),
            bad_rows_file,
            encoded_files,
            encoder.left_out,
            spans.packed(),
            tuple(sorted(lacking_bytes)),
        )

    def leading(self, work: SegmentWork) -> Stream[EncodedBlock | SegmentSummary]:
        """Yields the first records of another task's segment, which that task sums up."""
        segment, wanted = self.segments[work.key], Counter(work.records)
        for encoded in SegmentEncoder(segment, self.encoding, self.context, "overrun"):
            if count := min(wanted[encoded.split], len(encoded.block)):
                wanted[encoded.split] -= count
                block, row_ids = encoded.block.slice(0, count), encoded.row_ids[:count]
                yield EncodedBlock(encoded.split, block, row_ids, {})
            if not wanted.total():
                break
        else:
            raise _changed(segment)
        # A source looks for a change to its file only after the last row. Opening does so too.
        for file in {partition.file for partition in segment.partitions}:
            with self.context.store.open(file):
                pass


def _changed(segment: Segment) -> ChangedError:
    return ChangedError(
        f"{display_url(segment.partitions[0].file.url)}: it gives other records than when the "
        "shards were planned, so it changed while the job ran. Run the job again."
    )
