"""Reads a Dataset or an IterableDataset of `datasets` as Arrow tables, with no image decoded.

Each table has the `huggingface` metadata, as the library's own files do.
"""

import sys
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tfshard.schemas.schema import declared_feature
from tfshard.schemas.tensors import is_list
from tfshard.sources.hugging_face.embedding import with_embedded_files
from tfshard.sources.hugging_face.features import with_declared_features
from tfshard.sources.hugging_face.selection import selected_rows

_STREAMED_ROWS = 100  # at once; `datasets` puts as many images into a row group
_TENSOR_FORMATS = ("jax", "numpy", "tensorflow", "torch")


def as_tables(data: Any, batch_bytes: int) -> Any:
    """Returns a Hugging Face dataset as tables, and other data as it is.

    A dataset is also returned as it is, to be read row by row, if only its rows tell what it holds.
    """
    datasets: Any = sys.modules.get("datasets")
    if not hasattr(datasets, "IterableDataset"):  # a user's own module may have that name
        return data
    if isinstance(data, datasets.Dataset) and not _is_changed_by_format(data):
        tables = _stored(data, batch_bytes)
    elif isinstance(data, datasets.IterableDataset) and data.features is not None:
        tables = _streamed(data)
    else:
        return data
    metadata = data.features.arrow_schema.metadata
    described = (table.replace_schema_metadata(metadata) for table in tables)
    return with_embedded_files(described, batch_bytes)


def _is_changed_by_format(dataset: Any) -> bool:
    """Returns whether a dataset has a transform, or a format that makes lists of lists tensors.

    Class names and encoded files count for more than such tensors.
    """
    if dataset.format["type"] not in _TENSOR_FORMATS:
        return bool(dataset.format["type"] == "custom")
    schema, _ = with_declared_features(dataset.features.arrow_schema)
    shown = [schema.field(name) for name in dataset.format["columns"]]
    has_matrix = any(is_list(field.type) and is_list(field.type.value_type) for field in shown)
    return has_matrix and not any(map(declared_feature, schema))


def _stored(dataset: Any, batch_bytes: int) -> Iterator[pa.Table]:
    names, format = dataset.column_names, dataset.format
    shown = [name for name in names if format["output_all_columns"] or name in format["columns"]]
    table = dataset.data.table.select(shown)
    # The public members fetch the rows of select, shuffle and filter one at a time.
    if dataset._indices is None:
        return iter([table])
    return selected_rows(table, dataset._indices.column(0), batch_bytes)


def _streamed(stream: Any) -> Iterator[pa.Table]:
    from datasets.arrow_writer import TypedSequence

    features = stream.features
    yield features.arrow_schema.empty_table()  # the columns, should there be no rows
    if stream._ex_iterable.iter_arrow:
        yield from stream.with_format("arrow").iter(_STREAMED_ROWS)
        return
    # Of Python rows, that format guesses each row's types, and fails where two guesses differ.
    for batch in stream.with_format(None).decode(False).iter(_STREAMED_ROWS):
        yield pa.table({name: TypedSequence(batch[name], type=features[name]) for name in features})
