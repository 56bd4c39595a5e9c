"""Finds the splits of data in memory: those of a Hugging Face DatasetDict."""

import sys
from collections.abc import Mapping
from typing import Any

from tfshard.sources.listing.saved_datasets import as_split_names


def splits_of_data(data: Any, warnings: list[str]) -> Mapping[str | None, Any]:
    """Returns the data by split, or under None if it has none.

    A dict of Hugging Face datasets has splits too. Any other dict holds columns.
    """
    datasets = sys.modules.get("datasets")  # whoever has one of its objects has imported it
    kinds = tuple(
        kind for name in ("Dataset", "IterableDataset") if (kind := getattr(datasets, name, None))
    )
    if isinstance(data, Mapping) and data and all(isinstance(v, kinds) for v in data.values()):
        names = as_split_names(list(map(str, data)), "the data", warnings)
        return dict(zip(names, data.values(), strict=True))
    return {None: data}
