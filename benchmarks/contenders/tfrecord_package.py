"""The `tfrecord` package: its indexer, and its dataset under a DataLoader. Neither checks CRCs."""

from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from tfrecord.tools.tfrecord2idx import create_index
from tfrecord.torch.dataset import TFRecordDataset
from torch.utils.data import DataLoader

from benchmarks.fingerprint import NO_NUMBER, NO_TEXT

_NO_NUMBERS = np.array([NO_NUMBER])


def index(source: Path, target: Path) -> None:
    create_index(str(source), str(target))


def _collate(schema: pa.Schema, rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Collate rows. torch's own function would fail on an absent key."""
    batch: dict[str, Any] = {}
    for name, type in zip(schema.names, schema.types, strict=True):
        if type in (pa.string(), pa.binary()):
            batch[name] = [row.get(name, NO_TEXT) for row in rows]
        else:
            join = np.stack if pa.types.is_list(type) else np.concatenate
            batch[name] = torch.from_numpy(join([row.get(name, _NO_NUMBERS) for row in rows]))
    return batch


@lru_cache(1)
def _loader(source: Path, index: Path, schema: pa.Schema, rows: int) -> Any:
    records, collate = TFRecordDataset(str(source), str(index)), partial(_collate, schema)
    return DataLoader(records, rows, num_workers=2, persistent_workers=True, collate_fn=collate)


def epoch(source: Path, index: Path, schema: pa.Schema, rows: int) -> Iterator[Any]:
    return iter(_loader(source, index, schema, rows))
