"""Turns a decoded table into a pandas DataFrame that holds the same values.

`pyarrow.Table.to_pandas` would not: it makes floats of integers with a null among them, at any
depth, gives a null and a NaN one value, and flattens tensors.
"""

from collections.abc import Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from tfshard.codec.buffers import nulls_of
from tfshard.extras import MissingExtraError
from tfshard.reader.values.arrays import is_number, objects, to_numpy
from tfshard.reader.values.rows import feature_objects
from tfshard.schemas import Feature, Schema
from tfshard.schemas.statistics import Statistics

_NAT = np.iinfo(np.int64).min


def import_pandas() -> ModuleType:
    try:
        import pandas
    except ModuleNotFoundError as error:
        if error.name != "pandas":
            raise
        raise MissingExtraError(
            "to_pandas needs pandas, which is not installed. Run pip install pandas.", name="pandas"
        ) from None
    module: ModuleType = pandas
    return module


def to_frame(table: pa.Table, schema: Schema, statistics: Mapping[str, Statistics]) -> Any:
    """Returns a DataFrame with a column for each feature, and the rows numbered from 0."""
    pandas = import_pandas()
    columns = {
        feature.name: _series(column, feature, statistics.get(feature.name))
        for feature, column in zip(schema, table.columns, strict=True)
    }
    return pandas.DataFrame(columns, pandas.RangeIndex(table.num_rows), copy=False)


def _series(column: pa.ChunkedArray, feature: Feature, figures: Statistics | None) -> Any:
    """Returns a feature's column. As for batches, the whole dataset decides if it is nullable."""
    pandas, type = import_pandas(), feature.type
    if feature.tensor is None:
        if is_number(type):
            nullable = not feature.required if figures is None else figures.nulls > 0
            return pandas.Series(_numbers(column.combine_chunks(), nullable), copy=False)
        if pa.types.is_string(type) or pa.types.is_large_string(type):
            return column.to_pandas()
        if pa.types.is_timestamp(type) or pa.types.is_duration(type):
            return _times(column.combine_chunks())
    parts = [feature_objects(chunk, feature) for chunk in column.chunks]
    return pandas.Series(np.concatenate([objects([]), *parts]), dtype=object, copy=False)


def _numbers(array: pa.Array, nullable: bool) -> Any:
    values, nulls, arrays = to_numpy(array), nulls_of(array), import_pandas().arrays
    if nulls is None and not nullable:
        return values
    mask = np.zeros(len(values), np.bool_) if nulls is None else nulls.copy()
    if values.dtype.kind == "f":  # pandas has no nullable float16
        return arrays.FloatingArray(values.astype(np.promote_types(values.dtype, "f4")), mask)
    return (arrays.BooleanArray if values.dtype.kind == "b" else arrays.IntegerArray)(values, mask)


def _times(array: pa.Array) -> Any:
    """Returns pandas' own times, or Arrow's where a value would be NaT or the zone is unknown."""
    pandas, nulls = import_pandas(), nulls_of(array)
    is_nat = to_numpy(array).view(np.int64) == _NAT
    if not (is_nat if nulls is None else is_nat & ~nulls).any():
        with suppress(pa.ArrowInvalid, KeyError, ValueError):
            return array.to_pandas()
    return pandas.Series(pandas.arrays.ArrowExtensionArray(array))
