"""Encodes a segment into a Run, and sums up what it held."""

import msgspec

from tfshard.job.context import JobContext
from tfshard.job.encode import SegmentEncoder
from tfshard.job.encoding_plan import EncodingPlan
from tfshard.job.survey import Segment
from tfshard.schemas.statistics import Statistics
from tfshard.storage import Writer
from tfshard.writer import shuffle, splits
from tfshard.writer.runs import Run, RunFolder, RunWriter
from tfshard.writer.summary import SegmentSummary


def stage_segment(
    segment: Segment, encoding: EncodingPlan, context: JobContext, runs: RunFolder
) -> Run:
    """Returns a segment's Run, with its summary. One that an earlier try finished is reused."""
    options, name = context.options, "run-{:09}-{:07}".format(*segment.key)
    rows = encoding.layout.segment_positions[segment.key].rows

    def write(out: Writer) -> Run:
        mixes_splits = bool(options.split or options.split_column)
        writer = RunWriter(out, name, encoding.bucket_bits, gather=mixes_splits)
        encoder = SegmentEncoder(segment, encoding, context)
        statistics: dict[str, dict[str, Statistics]] = {}
        changed_ids: dict[str, None] = {}
        for encoded in encoder:
            keys = shuffle.shuffle_keys(encoded.row_ids, options.seed) if options.shuffle else None
            writer.add(encoded.split, encoded.block, keys)
            so_far = statistics.get(encoded.split, {})
            statistics[encoded.split] = encoded.statistics_after(so_far)
            changed_ids |= dict.fromkeys(encoded.changed_ids)
            if len(statistics) > splits.MOST_SPLITS:
                raise splits.too_many_splits(options.split_column)
        bad_rows = encoder.bad_rows.lines
        bad_rows_file = f"{name}.bad" if bad_rows else ""
        if bad_rows:
            runs.store.write_bytes(runs.url(bad_rows_file), b"".join(bad_rows))
        packed = msgspec.msgpack.encode(statistics)
        summary = SegmentSummary(
            rows, tuple(statistics), packed, tuple(changed_ids), len(bad_rows), bad_rows_file
        )
        return writer.finish(summary)

    run = runs.make(name, write)
    if run.reused:
        context.advance("encode", rows)
    return run
