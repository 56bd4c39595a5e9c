"""Feeds a dataset to TensorFlow, with `load` or with a generated parser."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfshard.tensorflow.loading import load

__all__ = ["load"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, because `tfshard schema --emit` works without TensorFlow.
    if name != "load":
        raise AttributeError(f"module 'tfshard.tensorflow' has no attribute {name!r}")
    from tfshard.tensorflow.loading import load

    return load


def __dir__() -> list[str]:
    return list(__all__)
