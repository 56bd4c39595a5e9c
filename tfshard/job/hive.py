"""Folders named `key=value`, whose keys become columns."""

import re
from collections.abc import Hashable, Iterable, Mapping
from urllib.parse import unquote

import pyarrow as pa

from tfshard import storage
from tfshard.schemas import Schema

_FOLDER = re.compile(r"([^\W\d][\w %.\-]*)=(.*)", re.DOTALL)
_NULL = "__HIVE_DEFAULT_PARTITION__"


def keys_of(url: str) -> dict[str, str | None]:
    """Returns the keys and values in the names of the folders above a file."""
    folders = storage.redact(url).split("/")[:-1]
    found = (match for folder in folders if (match := _FOLDER.fullmatch(folder)))
    return {unquote(m[1]): None if m[2] == _NULL else unquote(m[2]) for m in found}


def key_fields(
    urls: Iterable[str], previous: Schema | None = None, labels: Mapping[str, bool] | None = None
) -> list[pa.Field]:
    """Returns a column for each key, with the type in `previous` or one that fits its values.

    `labels` are as `ReadOptions.label_columns`.
    """
    values: dict[str, set[str | None]] = {}
    for folder in dict.fromkeys(map(storage.parent, urls)):
        for key, value in keys_of(folder + "/").items():
            values.setdefault(key, set()).add(value)
    earlier = {feature.name: feature.type for feature in previous or ()}
    for key, is_text in (labels or {}).items():
        are_numbers = not is_text and _type_of(values.get(key, set())) == pa.int64()
        earlier[key] = pa.int64() if are_numbers else pa.string()
    return [pa.field(key, earlier.get(key, _type_of(found))) for key, found in values.items()]


def kind_of_keys(url: str) -> Hashable:
    """Returns a value that files share if their folders' keys give columns of the same types."""
    return tuple((key, value is None or _type_of({value})) for key, value in keys_of(url).items())


def _type_of(values: set[str | None]) -> pa.DataType:
    """Returns a type that spells every value the same way again, so `month=01` stays text."""
    texts = pa.array(values, pa.string())
    for type in (pa.int64(), pa.date32(), pa.bool_()):
        try:
            if texts.cast(type).cast(pa.string()).equals(texts):
                return type
        except pa.ArrowInvalid:
            continue
    return pa.string()


def with_keys(batch: pa.RecordBatch, url: str, names: Iterable[str]) -> pa.RecordBatch:
    """Adds a file's keys to its batch as text. They are cast with the other columns."""
    keys = keys_of(url)
    for name in names:
        value = pa.scalar(keys.get(name), pa.string())
        batch = batch.append_column(name, pa.repeat(value, len(batch)))
    return batch
