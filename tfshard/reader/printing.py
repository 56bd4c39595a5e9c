"""The text that `print(dataset)` and a notebook show. Making it reads no shard and no index."""

from tfshard.amounts import counted, size_text
from tfshard.errors import TfshardError, printable
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.schemas.schema import feature_lines
from tfshard.storage.urls import display_url

_MOST_NAMED_SPLITS = 8


def dataset_text(reader: DatasetReader) -> str:
    """Returns where a dataset is, its split, records and shards, and its features with types."""
    records = reader.records
    overview = records.overview()
    shards = counted(overview.shards, "shard" if records.is_indexed else "unindexed file")
    count = f"{records.count():,}" if overview.is_counted else "not counted yet,"
    lines = [
        f"Dataset at {display_url(records.url)}",
        f"split:    {printable(_split_text(records.split, overview.splits))}",
        f"records:  {count} in {shards} ({size_text(overview.bytes)})",
    ]
    if not overview.is_counted:
        return "\n".join([*lines, "features: not known yet; len() or .schema scans the files"])
    try:
        shown, stored = reader.schema, records.schema
    except TfshardError as error:  # unindexed records can be counted though they cannot be typed
        return "\n".join([*lines, f"features: {error}"])
    of_all = f" of {len(stored):,}" if len(shown) < len(stored) else ""
    return "\n".join([*lines, f"features: {len(shown):,}{of_all}", *feature_lines(shown)])


def _split_text(split: str, splits: tuple[str, ...]) -> str:
    others = [name for name in splits if name != split]
    hidden = len(others) - _MOST_NAMED_SPLITS
    more = f" and {hidden:,} more" if hidden > 0 else ""
    return f"{split} (others: {', '.join(others[:_MOST_NAMED_SPLITS])}{more})" if others else split
