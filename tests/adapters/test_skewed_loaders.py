"""torch's and TensorFlow's loaders read little at once when small records come first."""

import numpy as np
import pyarrow as pa
import pytest

from support.datasets import write_dataset
from tfshard.codec import Block
from tfshard.reader import record_ranges
from tfshard.tfrecord.stream import BLOCK_BYTES

COUNT = 20_400


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One shard in which 40 MB of large records follow the small ones."""
    folder = tmp_path_factory.mktemp("skewed")
    blobs = [b""] * 20_000 + [bytes(100_000)] * 400
    write_dataset(folder, pa.record_batch({"id": range(COUNT), "blob": blobs}), shards=1)
    return folder


@pytest.fixture
def block_sizes(folder, monkeypatch):
    sizes, make = [], Block.__init__

    def noted(block, *arguments):
        make(block, *arguments)
        sizes.append(block.nbytes)

    monkeypatch.setattr(Block, "__init__", noted)
    return sizes


@pytest.mark.full
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_stream_stays_near_its_buffer_size(folder, block_sizes, monkeypatch, shuffle):
    from tfshard.torch import StreamingDataset

    monkeypatch.setattr(record_ranges, "_LOCAL_BYTES", 1_000_000)
    stream = StreamingDataset(folder, 8, shuffle=shuffle, buffer_size="4MB")
    assert sorted(np.concatenate([batch["id"] for batch in stream])) == list(range(COUNT))
    assert 500_000 < max(block_sizes) <= 4_100_000


def test_records_that_python_hands_to_tensorflow_come_in_bounded_blocks(
    tf, folder, block_sizes, monkeypatch
):
    from tfshard.tensorflow import loading

    monkeypatch.setattr(loading, "_tensorflow_reaches", lambda *_: False)
    batches = loading.load(folder, batch_size=100)
    assert np.concatenate([batch["id"] for batch in batches]).tolist() == list(range(COUNT))
    assert max(block_sizes) <= 2 * BLOCK_BYTES < 40e6
