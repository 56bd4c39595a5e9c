"""Takes the named columns out of a DataFrame or a dict, in a form that can be cut into batches."""

import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tfshard.errors import DataError, UsageError, quoted
from tfshard.sources.memory.snapshots import as_ndarray, is_array
from tfshard.sources.ndarrays import UnstorableError


def is_pandas(value: Any, *names: str) -> bool:
    """Whether a value is of one of these pandas classes. It never imports pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, n) for n in names))


def column_name(label: Any) -> str:
    """Returns a column's label as text, with a slash between the levels of a MultiIndex."""
    parts = label if isinstance(label, tuple) else (label,)
    return "/".join(str(part) for part in parts if part != "")


def frame_columns(frame: Any, first_row: int) -> list[tuple[str, Any]]:
    """Returns a DataFrame's columns, led by its index unless that only counts the rows."""
    columns = [(column_name(label), values) for label, values in frame.items()]
    index, by_name, leading = frame.index, dict(columns), []
    if index.names == [None] and (index.dtype.kind in "iu" or not len(index)):
        counts = (sys.modules["pandas"].RangeIndex(n, n + len(index)) for n in (0, first_row))
        if any(map(index.equals, counts)):
            return columns
    for level, label in enumerate(index.names):
        values = index.get_level_values(level).to_series()
        alone = index.nlevels == 1 and "index" not in by_name
        name = column_name(label) if label is not None else "index" if alone else f"level_{level}"
        if name not in by_name or not by_name[name].array.equals(values.array):
            leading.append((name, values))
    return leading + columns


def is_arrow_stream(value: Any) -> bool:
    """Whether a value is read as Arrow. tfshard's own Dataset is not: it is an iterable of rows.

    Its rows show what `decode` or a subclass makes of the records, and its stream does not.
    """
    if not hasattr(value, "__arrow_c_stream__"):
        return False
    own = sys.modules.get("tfshard.reader.dataset")
    return not (own and isinstance(value, own.Dataset))


def row_count(columns: list[tuple[str, Any]]) -> int:
    """Returns the columns' one length. Raises if they differ in it, or share a name."""
    lengths = {}
    for name, values in columns:
        try:
            if isinstance(values, str | bytes | Mapping | set):
                raise TypeError
            lengths[name] = len(values)
        except TypeError:
            raise UsageError(
                f"column {quoted(name)}: expected a list or an array with a value for each row, "
                f"found a {type(values).__name__}. To write one row, pass [row]."
            ) from None
        first = columns[0][0]
        if lengths[name] != lengths[first]:
            raise DataError(
                f"column {quoted(first)} has {lengths[first]:,} rows, but {quoted(name)} has "
                f"{lengths[name]:,}. A dict is read as columns; to write one row, pass [row]."
            )
    if len(lengths) < len(columns):
        name = Counter(name for name, _ in columns).most_common(1)[0][0]
        raise DataError(f"two columns are named {quoted(name)}. Rename one.")
    return next(iter(lengths.values()), 0)


def as_sliceable(name: str, values: Any) -> Any:
    """Returns a column as an ndarray, a ChunkedArray, or else an iterable of Python values."""
    if is_pandas(values, "Series", "Index", "Categorical"):
        if isinstance(values.dtype, np.dtype) and not values.dtype.hasobject:
            return values.to_numpy()  # in which NaN stays NaN, where pyarrow would make it null
        if not isinstance(values.dtype, np.dtype):
            try:
                array = pa.array(values)
                return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
            except (pa.ArrowException, TypeError):
                pass  # such as a sparse column, or categories of several types
        # Among objects, NaN is how pandas says that a value is missing.
        return (None if isinstance(value, float) and value != value else value for value in values)
    if isinstance(values, pa.Array):
        return pa.chunked_array([values])
    if is_arrow_stream(values):
        return pa.chunked_array(values)
    if is_array(values):
        try:
            return as_ndarray(values)
        except UnstorableError as error:
            raise DataError(f"column {quoted(name)}: {error.reason}.") from None
    return values


def holds_objects(values: Any) -> bool:
    """Whether a result of `as_sliceable` has Python objects, to be converted one by one."""
    if isinstance(values, np.ndarray):
        return bool(values.dtype.kind == "O")
    return not isinstance(values, pa.ChunkedArray)
