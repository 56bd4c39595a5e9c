"""Tables to even, indexed TFRecord shards, and back. This file is the whole top-level API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfshard._version import VERSION as __version__
from tfshard.errors import (
    ConflictError,
    DataError,
    StorageError,
    TfshardError,
    TransformError,
    UsageError,
)

if TYPE_CHECKING:
    from tfshard.format.manifest import Manifest
    from tfshard.pipelines.api import convert, index, write
    from tfshard.reader.dataset import Dataset
    from tfshard.reader.opening import open
    from tfshard.schemas import Feature, Schema

__all__ = [
    "ConflictError",
    "DataError",
    "Dataset",
    "Feature",
    "Manifest",
    "Schema",
    "StorageError",
    "TfshardError",
    "TransformError",
    "UsageError",
    "__version__",
    "convert",
    "index",
    "open",
    "write",
]

# Loaded on first use, so that reading never imports Beam and `--help` never imports pyarrow.
_HOMES = {
    "Dataset": "tfshard.reader.dataset",
    "Feature": "tfshard.schemas",
    "Manifest": "tfshard.format.manifest",
    "Schema": "tfshard.schemas",
    "convert": "tfshard.pipelines.api",
    "index": "tfshard.pipelines.api",
    "open": "tfshard.reader.opening",
    "write": "tfshard.pipelines.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfshard' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
