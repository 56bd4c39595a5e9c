"""The rules of `pad=`: where items lie, how lengths are named, and which values may pad.

`feature_padding` applies them to Arrow columns, and `tfshard.torch` to rows of Python values.
TensorFlow pads inside its graph, in `ops.pad_batch`, which emitted code must run without tfshard.
"""

import warnings
from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from tfshard.codec.buffers import Flags
from tfshard.errors import DataError, UsageError, quoted
from tfshard.reader.values.arrays import Array
from tfshard.schemas.schema import unused_name

NULL_LENGTH = -1


class PaddedGrid:
    """The places of a column's items in its padded array, built from the outermost axis in."""

    def __init__(self, rows: Flags) -> None:
        self.filled = rows  # true where the padded array has an item
        self.lengths: list[Array] = []  # for each axis whose size varies

    def add_lists(self, counts: Array, nulls: Flags, fixed_size: int | None = None) -> None:
        """Adds an axis where each item so far is a list, with a count and a null flag for each."""
        sizes = np.zeros(self.filled.shape, np.int64)
        sizes[self.filled] = counts
        if fixed_size is None:
            self.lengths.append(sizes.copy())
            self.lengths[-1][self.filled] = np.where(nulls, NULL_LENGTH, counts)
        self.filled = _leading_flags(sizes, fixed_size)

    def add_tensor_axis(self, sizes: Array, fixed_size: int | None) -> None:
        """Adds an axis along which each row has one size. That of a null row is NULL_LENGTH."""
        if fixed_size is None:
            self.lengths.append(sizes)
        by_row = sizes.reshape(-1, *[1] * (self.filled.ndim - 1))
        self.filled = self.filled[..., None] & _leading_flags(by_row, fixed_size)

    def spread(self, items: Array, pad: Array) -> Array:
        """Returns the padded array: the items in their places, and the 0-d `pad` in the others."""
        if len(items) == self.filled.size:
            return items.reshape(self.filled.shape)
        padded = np.full(self.filled.shape, pad, pad.dtype)
        padded[self.filled] = items
        return padded


def _leading_flags(sizes: Array, width: int | None) -> Flags:
    """Returns a row of flags for each size, that many of them set. The largest sets the width."""
    width = int(sizes.max(initial=0)) if width is None else width
    narrow = np.min_scalar_type(-width - 1)  # far fewer bytes to compare
    return np.arange(width, dtype=narrow) < sizes.astype(narrow)[..., None]


def length_columns(name: str, lengths: Iterable[Any], taken: Container[str]) -> dict[str, Any]:
    """Names a padded column's lengths `<name>_length`, `<name>_length_2` and so on."""
    return {
        unused_name(f"{name}_length" + (f"_{axis}" if axis > 1 else ""), taken): sizes
        for axis, sizes in enumerate(lengths, 1)
    }


def fitted_scalar(value: Any, dtype: np.dtype[Any]) -> Array | None:
    """Returns a value as a 0-d array, or None if `dtype` cannot hold it. Floats may round."""
    scalar = np.empty((), dtype)
    try:
        with np.errstate(all="raise", under="ignore"):
            scalar[()] = value
        if dtype.kind in "iub":
            fits = bool(scalar == value)
        else:
            fits = dtype.kind in "OmM" or not isinstance(value, str | bytes | None)
    except (ValueError, TypeError, ArithmeticError):
        fits = False
    return scalar if fits and not np.ndim(value) else None


def unfit_value_error(option: str, column: str, dtype: object, value: Any) -> UsageError:
    return UsageError(
        f"{option}: column {quoted(column)} holds {dtype}, which {quoted(value)} is not. "
        f"Give each column a value of its own, as in {option}={{'name': 0}}."
    )


def unpaddable_error(column: str, problem: str) -> DataError:
    return DataError(
        f"column {quoted(column)}: {problem}. Name only the other columns, as in pad={{'name': 0}}."
    )


def warn_of_unpadded(name: str, error: Exception) -> None:
    """Warns that a field which nobody named is not padded. Its values are still in its struct."""
    warnings.warn(f"the batch has no padded {quoted(name)}, because of this: {error}", stacklevel=1)
