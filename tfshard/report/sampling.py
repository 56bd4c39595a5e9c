"""Takes a seeded sample of each split, bounded in records and in bytes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfshard.checks.description import DatasetDescription, totals_of
from tfshard.checks.sampling import record_groups, sample_records, sample_size
from tfshard.codec import Codec
from tfshard.codec.buffers import Offsets
from tfshard.schemas.statistics import Statistics
from tfshard.storage import Store, is_local

MAX_SPLITS = 6  # more cannot be told apart in one chart
MAX_RECORDS = 10_000  # of each split
MAX_REMOTE_RECORDS = 2_000  # each costs a request or two
MAX_BYTES = 96 << 20  # of all splits


@dataclass(frozen=True)
class SplitSample:
    """The sampled records and the statistics of a split that the report shows."""

    name: str
    colour: int
    records: int
    numbers: Offsets  # of the sampled records, in random order
    sample: pa.RecordBatch | None  # None where no record was read
    statistics: Mapping[str, Statistics]
    measured: int  # how many records the statistics describe


def sample_splits(store: Store, description: DatasetDescription) -> list[SplitSample]:
    """Samples the largest splits, in the dataset's order. One without records is left out."""
    totals = {name: totals_of(shards) for name, shards in description.splits().items()}
    filled = [name for name in totals if totals[name]["records"]]
    largest = sorted(filled, key=lambda name: -totals[name]["records"])[:MAX_SPLITS]
    most = MAX_RECORDS if is_local(description.url) else MAX_REMOTE_RECORDS
    splits = []
    for colour, name in enumerate(name for name in filled if name in largest):
        records, known = totals[name]["records"], description.statistics.get(name, {})
        if not description.holds_records:
            none, measured = np.zeros(0, np.int64), records if known else 0
            splits.append(SplitSample(name, colour, records, none, None, known, measured))
            continue
        size = max(totals[name]["bytes"], sum(figures.bytes for figures in known.values()))
        budget, codec = MAX_BYTES // len(largest), Codec(description.schema)
        count = min(most, sample_size(description.schema, known, records, size, budget))
        numbers, block = sample_records(record_groups(store, description, name), count, budget)
        statistics, measured = (known, records) if known else (codec.measure(block), len(block))
        sample = codec.decode(block)
        splits.append(SplitSample(name, colour, records, numbers, sample, statistics, measured))
    return splits
