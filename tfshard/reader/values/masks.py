"""How nulls appear in NumPy: as masked elements, or as None among objects.

This is the only module that knows the private attributes of a MaskedArray.
"""

from functools import cache
from typing import Any

import numpy as np

from tfshard.codec.buffers import Flags
from tfshard.reader.values.arrays import Array

_FORGED_ATTRIBUTES = {"_mask", "_fill_value", "_optinfo", "_basedict"}


@cache
def filler_of(dtype: np.dtype[Any]) -> Array:
    """Returns the value that lies under a null's mask, as a 0-d array. It is never 0."""
    if dtype.kind in "iu":
        return np.array(np.iinfo(dtype).min or np.iinfo(dtype).max, dtype)
    return np.array("NaT" if dtype.kind in "mM" else np.nan, dtype)


def with_nulls(values: Array, nulls: Flags) -> Array:
    """Marks the nulls in `values`, so that none reads as 0 even if the mask is ignored."""
    if values.dtype.kind in "Ob":  # a bool has no value to spare
        values = values.astype(object, copy=False)
        values[nulls] = None
        return values
    filler = filler_of(values.dtype)
    return masked_array(np.where(nulls, filler, values), nulls, filler)


def split_rows(column: Array, size: int) -> list[Array]:
    """Splits a column, masked or not, into views of `size` rows each."""
    parts = [slice(start, start + size) for start in range(0, len(column), size)]
    if type(column) is np.ndarray:
        return [column[rows] for rows in parts]
    values, nulls, filler = np.asarray(column), np.ma.getmaskarray(column), filler_of(column.dtype)
    return [masked_array(values[rows], nulls[rows], filler) for rows in parts]


def masked_array(values: Array, nulls: Flags, filler: Array) -> Array:
    """Returns a MaskedArray over `values` and `nulls`, without copying them.

    Every public way to make one runs Python that takes longer than decoding a batch's column, so
    its attributes are set directly. The benchmark's `shortcuts` section measures the gain.
    """
    if (template := forging_template()) is None:
        return np.ma.MaskedArray(values, nulls, fill_value=filler.flat[0], shrink=False)
    uninitialised, attributes = template
    column: Array = values.view(uninitialised)
    column.__class__ = np.ma.MaskedArray
    own = vars(column)
    own.update(attributes, _mask=nulls, _fill_value=filler.copy())
    own["_optinfo"] = own["_basedict"] = {}
    return column


@cache
def forging_template() -> tuple[Any, dict[str, Any]] | None:
    """Returns a MaskedArray subclass that skips NumPy's set-up, and the attributes that it sets.

    Returns None for a NumPy that lacks the attributes we know, whose masks we would get wrong.
    """
    attributes = vars(np.zeros(0).view(np.ma.MaskedArray))
    if not attributes.keys() >= _FORGED_ATTRIBUTES:
        return None
    skipped = {"__array_finalize__": np.ndarray.__array_finalize__}
    return type("Uninitialised", (np.ma.MaskedArray,), skipped), attributes
