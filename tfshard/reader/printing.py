"""The text that `print(dataset)` and a notebook show. Making it reads no shard and no index."""

from tfshard.amounts import counted, size_text
from tfshard.errors import TfshardError, printable
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.reader.records import Records
from tfshard.reader.views.subset import knows_schema
from tfshard.reader.views.view import View, expression_of
from tfshard.schemas.schema import feature_lines
from tfshard.storage.urls import display_url

_MOST_NAMED_SPLITS = 8
_MOST_EXPRESSION_CHARACTERS = 600


def dataset_text(reader: DatasetReader) -> str:
    """Returns where a dataset is, its split, records and shards, and its features with types."""
    records = reader.records
    lines = _view_lines(records) if isinstance(records, View) else _file_lines(records)
    if not knows_schema(records):
        return "\n".join([*lines, "features: not known yet; len() or .schema scans the files"])
    try:
        shown, stored = reader.schema, records.schema
    except TfshardError as error:  # unindexed records can be counted though they cannot be typed
        return "\n".join([*lines, f"features: {error}"])
    of_all = f" of {len(stored):,}" if len(shown) < len(stored) else ""
    return "\n".join([*lines, f"features: {len(shown):,}{of_all}", *feature_lines(shown)])


def _file_lines(records: Records) -> list[str]:
    overview = records.overview()
    count = f"{records.count():,}" if overview.is_counted else "not counted yet,"
    return [
        f"Dataset at {display_url(records.url)}",
        f"split:    {printable(_split_text(records.split, overview.splits))}",
        f"records:  {count} in {_shards_text(records)}",
    ]


def _view_lines(view: View) -> list[str]:
    try:
        count = f"{view.count():,}" if view.overview().is_counted else "not counted yet"
    except (IndexError, TfshardError) as error:  # a check that had to wait for a scan
        count = f"unknown ({error})"
    text, half = printable(expression_of(view)), _MOST_EXPRESSION_CHARACTERS // 2
    if len(text) > _MOST_EXPRESSION_CHARACTERS:
        text = f"{text[:half]} ... {text[-half:]}"
    return [
        f"Dataset of {text}",
        f"split:    {printable(view.split)}",
        f"records:  {count}, from {_shards_text(view)}",
    ]


def _shards_text(records: Records) -> str:
    overview = records.overview()
    kind = "shard" if records.is_indexed else "unindexed file"
    if isinstance(records, View) and not records.is_indexed:
        kind = "file"  # some of its parts may have an index
    return f"{counted(overview.shards, kind)} ({size_text(overview.bytes)})"


def _split_text(split: str, splits: tuple[str, ...]) -> str:
    others = [name for name in splits if name != split]
    hidden = len(others) - _MOST_NAMED_SPLITS
    more = f" and {hidden:,} more" if hidden > 0 else ""
    return f"{split} (others: {', '.join(others[:_MOST_NAMED_SPLITS])}{more})" if others else split
