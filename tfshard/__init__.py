"""Turns tables into even, indexed TFRecord shards, and reads them. This is the top-level API."""

from importlib import import_module
from typing import TYPE_CHECKING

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
    from tfshard.pipelines.api import compact, convert, delete, index, preview, write
    from tfshard.pipelines.dry_run import Preview
    from tfshard.reader.dataset import Dataset
    from tfshard.reader.mixing import mix
    from tfshard.reader.opening import open
    from tfshard.schemas import Feature, Schema

__all__ = [
    "ConflictError",
    "DataError",
    "Dataset",
    "Feature",
    "Manifest",
    "Preview",
    "Schema",
    "StorageError",
    "TfshardError",
    "TransformError",
    "UsageError",
    "__version__",
    "compact",
    "convert",
    "delete",
    "index",
    "mix",
    "open",
    "preview",
    "write",
]

# Loaded on first use, so that reading never imports Beam and `--help` never imports pyarrow.
_LAZY_MODULES = {
    "Dataset": "tfshard.reader.dataset",
    "Feature": "tfshard.schemas",
    "Manifest": "tfshard.format.manifest",
    "Preview": "tfshard.pipelines.dry_run",
    "Schema": "tfshard.schemas",
    "compact": "tfshard.pipelines.api",
    "convert": "tfshard.pipelines.api",
    "delete": "tfshard.pipelines.api",
    "index": "tfshard.pipelines.api",
    "mix": "tfshard.reader.mixing",
    "open": "tfshard.reader.opening",
    "preview": "tfshard.pipelines.api",
    "write": "tfshard.pipelines.api",
}


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'tfshard' has no attribute {name!r}")
        return getattr(import_module(_LAZY_MODULES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
