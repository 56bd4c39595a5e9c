"""Measures the means of a batch's parts, as if each part were a batch.

Where batches start decides the last bits of a mean. With these, joining batches changes none.
"""

from collections.abc import Sequence
from itertools import pairwise

import pyarrow as pa

from tfshard.codec import _core
from tfshard.codec.buffers import int64s
from tfshard.codec.measure import summary_requests
from tfshard.schemas import Feature
from tfshard.schemas.statistics import PartMeans


def measure_part_means(feature: Feature, array: pa.Array, bounds: Sequence[int]) -> PartMeans:
    """Returns the count and mean of the finite numbers between each two neighbouring bounds."""
    numbers, lengths = summary_requests(feature, array)
    if numbers and not lengths:  # a number for each row
        summaries = _core.summarize_parts(numbers, int64s(bounds))
    else:
        parts = (summary_requests(feature, array[a:b])[0] for a, b in pairwise(bounds))
        summaries = _core.summarize(tuple(filter(None, parts)))
    return [
        (count, float(least if mean < least else most if mean > most else mean))
        for _, count, least, most, _, mean in summaries
        if count
    ]
