"""TFDS: it writes the folders, and reads them with its quickest ordinary settings."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from benchmarks.contenders.offline import require_only_loopback
from benchmarks.contenders.passes import in_lists
from benchmarks.fingerprint import Fingerprint, as_arrow, fingerprint

_SHARDS, _CLASSES, _PICTURES = 4, 10, 100


def _images(rows: int, random: np.random.Generator) -> tuple[dict[str, Any], dict[str, Any]]:
    pixels = random.integers(256, size=(_PICTURES, 32, 32, 3), dtype=np.uint8)
    files = [tf.io.encode_png(each).numpy() for each in pixels]
    columns = {"image": [files[at] for at in random.integers(_PICTURES, size=rows)]}
    return {"image": tfds.features.Image(shape=(32, 32, 3))}, columns


def _tensors(rows: int, random: np.random.Generator) -> tuple[dict[str, Any], dict[str, Any]]:
    features = {
        "embedding": tfds.features.Tensor(shape=(128,), dtype=np.float32),
        "codes": tfds.features.Tensor(shape=(256,), dtype=np.uint8, encoding="bytes"),
    }
    return features, {
        "embedding": random.random((rows, 128), np.float32),
        "codes": random.integers(256, size=(rows, 256), dtype=np.uint8),
    }


def prepare(kind: str, data_dir: Path, rows: int) -> tuple[Path, Fingerprint]:
    """Write a dataset of "images" or "tensors". Return its folder, and its rows' fingerprint."""
    require_only_loopback("TFDS")
    random = np.random.default_rng(0)
    features, columns = {"images": _images, "tensors": _tensors}[kind](rows, random)
    features |= {
        "id": np.int64,
        "label": tfds.features.ClassLabel(names=[f"class {at}" for at in range(_CLASSES)]),
        "caption": tfds.features.Text(),
    }
    columns |= {
        "id": np.arange(rows),
        "label": random.integers(_CLASSES, size=rows),
        "caption": [f"a caption for the example number {at}" for at in range(rows)],
    }
    examples = ((at, {name: own[at] for name, own in columns.items()}) for at in range(rows))
    builder = tfds.dataset_builders.store_as_tfds_dataset(
        kind,
        "1.0.0",
        tfds.features.FeaturesDict(features),
        {"train": examples},
        data_dir=data_dir,
        download_config=tfds.download.DownloadConfig(try_download_gcs=False, num_shards=_SHARDS),
        disable_shuffling=True,
    )
    return Path(builder.data_dir), fingerprint([as_arrow(columns)])


@lru_cache(2)
def _pipeline(folder: Path, rows: int | None) -> Any:
    require_only_loopback("TFDS")
    builder = tfds.builder_from_directory(folder)
    decoders = {"image": tfds.decode.SkipDecoding()} if "image" in builder.info.features else None
    # One core leaves nothing to tune or to overlap, and a cache would spare it the reading.
    options = tf.data.Options()
    options.autotune.enabled = False
    config = tfds.ReadConfig(
        options=options,
        try_autocache=False,
        skip_prefetch=True,
        interleave_cycle_length=1,
        num_parallel_calls_for_decode=None,
        num_parallel_calls_for_interleave_files=None,
    )
    dataset = builder.as_dataset("train", decoders=decoders, read_config=config)
    # Its own `batch_size` pads, which these shapes do not need.
    return tfds.as_numpy(dataset if rows is None else dataset.batch(rows))


def batches(folder: Path, rows: int) -> Iterator[Any]:
    return iter(_pipeline(folder, rows))


def records(folder: Path) -> Iterator[Any]:
    return in_lists(_pipeline(folder, None))
