"""Finds the splits of data in memory: those of a Hugging Face DatasetDict."""

from collections.abc import Mapping
from typing import Any

from tfshard.sources.hugging_face.in_memory import is_hugging_face
from tfshard.sources.listing.saved_datasets import as_split_names


def has_splits(data: Any) -> bool:
    """Whether this is a dict of Hugging Face datasets. Any other dict holds columns."""
    return isinstance(data, Mapping) and bool(data) and all(map(is_hugging_face, data.values()))


def splits_of_data(data: Any, warnings: list[str]) -> Mapping[str | None, Any]:
    """Returns the data by split, or under None if it has none."""
    if not has_splits(data):
        return {None: data}
    names = as_split_names(list(map(str, data)), "the data", warnings)
    return dict(zip(names, data.values(), strict=True))
