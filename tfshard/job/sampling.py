"""Estimates from a few records how many bytes a segment will take on disk, for --one-pass."""

from collections import Counter

from tfshard.codec import Block
from tfshard.job.context import JobContext
from tfshard.job.encode import SegmentEncoder
from tfshard.job.encoding_plan import EncodingPlan
from tfshard.job.input_table import InputLayout
from tfshard.job.survey import Segment
from tfshard.options import Options
from tfshard.writer.record_sizes import SegmentKey

_MOST_SAMPLES = 16
_SEGMENTS_PER_SAMPLE = 8


def is_sampled(key: SegmentKey, layout: InputLayout, options: Options) -> bool:
    """Whether a segment holds one of a few rows that are spread evenly over the input."""
    position = layout.segment_positions[key]
    count = min(_MOST_SAMPLES, 1 + len(layout.segment_positions) // _SEGMENTS_PER_SAMPLE)
    if options.split_column:  # the input may be sorted by it
        count = _MOST_SAMPLES
    rows = (layout.rows * (2 * i + 1) // (2 * count) for i in range(count))
    return any(0 <= row - position.first_row < position.rows for row in rows)


def sample_segment(
    segment: Segment, encoding: EncodingPlan, context: JobContext
) -> dict[str, float]:
    """Returns about how many bytes each split's records in a segment take in shards."""
    format = context.shard_format(encoding.mapping.schema)
    encoder = SegmentEncoder(segment, encoding, context, "sample")
    blocks: list[Block] = []
    sizes: Counter[str] = Counter()
    rows = 0
    for each in encoder:
        if sizes.total() >= format.sample_bytes and encoder.rows_read > rows:
            break  # between batches, so that each split has had its share
        blocks.append(each.block)
        sizes[each.split] += each.block.nbytes
        rows = encoder.rows_read
    else:
        rows = encoder.rows_read
    if not sizes.total():
        return {}
    packing = 1 if format.keeps_size else format.size_on_disk(Block.concat(blocks)) / sizes.total()
    scale = packing * encoding.layout.segment_positions[segment.key].rows / rows
    return {split: size * scale for split, size in sizes.items()}
