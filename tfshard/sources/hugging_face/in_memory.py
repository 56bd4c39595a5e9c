"""Reads a Dataset or an IterableDataset of `datasets` as Arrow tables, with no image decoded.

Each table has the `huggingface` metadata, as the library's own files do. Its integers are as wide
as those of the dataset's rows, by which version 0.1.0 read it.
"""

import sys
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tfshard.schemas.casting import cast
from tfshard.schemas.tensors import is_list, nested_types
from tfshard.schemas.widening import with_children
from tfshard.sources.hugging_face.embedding import with_embedded_files

_MOST_ROWS = 10_000  # at once. After a shuffle, each is a table of its own until they are joined.
_STREAMED_ROWS = 100  # at once; `datasets` puts as many images into a row group
_TABLE_FORMATS = ("arrow", "pandas", "polars")
_WHOLE_IN_ROWS = ("Value", "Json", "Translation", "TranslationVariableLanguages")
_BASIC_TYPES = [pa.null(), pa.bool_(), pa.int64(), pa.float32(), pa.float64()]
_BASIC_TYPES += [pa.string(), pa.large_string(), pa.binary(), pa.large_binary()]


def is_hugging_face(data: Any) -> bool:
    """Returns whether `data` is a Dataset or an IterableDataset."""
    datasets: Any = sys.modules.get("datasets")  # whoever has one of its objects has imported it
    if not hasattr(datasets, "IterableDataset"):  # a user's own module may have that name
        return False
    return isinstance(data, datasets.Dataset | datasets.IterableDataset)


def as_tables(data: Any, batch_bytes: int) -> Any:
    """Returns a Hugging Face dataset as tables, and other data as it is.

    A dataset is also returned as it is, to be read row by row, if only its rows tell what it holds.
    """
    if not is_hugging_face(data) or data.features is None:
        return data
    import datasets

    if isinstance(data, datasets.IterableDataset):
        if not _is_lost_in_rows(data.features):
            return data
        format, features, tables = None, data.features, _streamed(data)
    else:
        format, shown = data.format["type"], _shown_columns(data)
        features = datasets.Features({name: data.features[name] for name in shown})
        if _needs_rows(features, format):
            return data
        tables = _stored(data.select_columns(shown), batch_bytes)
    if format not in _TABLE_FORMATS:
        tables = map(_with_row_types, tables)
    metadata = features.arrow_schema.metadata
    described = (table.replace_schema_metadata(metadata) for table in tables)
    return with_embedded_files(described, batch_bytes)


def _shown_columns(dataset: Any) -> list[str]:
    format = dataset.format
    return [n for n in dataset.features if format["output_all_columns"] or n in format["columns"]]


def _is_lost_in_rows(feature: Any) -> bool:
    """Returns whether a feature has class names, files or a shape, at any depth."""
    if isinstance(feature, dict | list):
        members = feature.values() if isinstance(feature, dict) else feature
        return any(map(_is_lost_in_rows, members))
    if hasattr(feature, "feature"):
        return _is_lost_in_rows(feature.feature)
    return type(feature).__name__ not in _WHOLE_IN_ROWS


def _needs_rows(features: Any, format: str | None) -> bool:
    """Returns whether a Dataset's rows may differ from its tables, and lose nothing by it."""
    if format == "custom":
        return True
    if format in _TABLE_FORMATS or _is_lost_in_rows(features):
        return False
    types = nested_types(_row_type(pa.struct(features.arrow_schema)))
    return format is not None or not all(map(_is_basic, types))


def _is_basic(type: pa.DataType) -> bool:
    return is_list(type) or pa.types.is_struct(type) or type in _BASIC_TYPES


def _row_type(type: pa.DataType) -> pa.DataType:
    """Returns the type that a column's rows would be stored in. An Array2D to 5D keeps its own."""
    if pa.types.is_integer(type) and type != pa.uint64():
        return pa.int64()
    if type == pa.float16():
        return pa.float32()
    if pa.types.is_fixed_size_list(type):
        type = pa.list_(type.value_field)
    return with_children(type, _row_type)


def _with_row_types(table: pa.Table) -> pa.Table:
    for at, field in enumerate(table.schema):
        if (type := _row_type(field.type)) != field.type:
            chunks = [cast(chunk, type) for chunk in table.column(at).chunks]
            table = table.set_column(at, field.with_type(type), pa.chunked_array(chunks, type))
    return table


def _stored(dataset: Any, batch_bytes: int) -> Iterator[pa.Table]:
    if not len(dataset):
        yield dataset.features.arrow_schema.empty_table()
    fitting = len(dataset.data) * batch_bytes // max(dataset.data.nbytes, 1)
    for table in dataset.with_format("arrow").iter(max(1, min(fitting, _MOST_ROWS))):
        yield table.combine_chunks()


def _streamed(stream: Any) -> Iterator[pa.Table]:
    from datasets.arrow_writer import TypedSequence

    features = stream.features
    yield features.arrow_schema.empty_table()  # the columns, should there be no rows
    # No public member tells whether a stream has Arrow data, whose nanoseconds rows would lose.
    if stream._ex_iterable.iter_arrow:
        yield from stream.with_format("arrow").iter(_STREAMED_ROWS)
        return
    # Of Python rows, that format guesses each row's types, and fails where two guesses differ.
    for batch in stream.with_format(None).decode(False).iter(_STREAMED_ROWS):
        yield pa.table({name: TypedSequence(batch[name], type=features[name]) for name in features})
