"""Measures the means of a batch's parts, as if each part were a batch.

Where batches start decides the last bits of a mean. With these, joining batches changes none.
"""

from collections.abc import Sequence
from itertools import pairwise

import pyarrow as pa

from tfshard.codec import _core
from tfshard.codec.measure import summary_requests
from tfshard.codec.values import ValueBuffers
from tfshard.schemas import Feature
from tfshard.schemas.statistics import PartMeans


def measure_part_means(feature: Feature, array: pa.Array, bounds: Sequence[int]) -> PartMeans:
    """Returns the count and mean of the finite numbers between each two neighbouring bounds."""
    numbers, lengths = summary_requests(feature, array)
    if numbers and not lengths:  # a number for each row
        (type, first, _, items, _), valid = numbers
        requests = [
            (ValueBuffers(type, first + a, b - a, items), valid and (valid[0], valid[1] + a))
            for a, b in pairwise(bounds)
        ]
    else:
        parts = (summary_requests(feature, array[a:b])[0] for a, b in pairwise(bounds))
        requests = [part for part in parts if part]
    return [
        (count, float(least if mean < least else most if mean > most else mean))
        for _, count, least, most, _, mean in _core.summarize(tuple(requests))
        if count
    ]
