"""The rules about column types that CSV and JSON share."""

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from tfshard.codec.buffers import Flags


def is_text(type: pa.DataType) -> bool:
    """Returns whether a column of this type takes its values as they are written."""
    return type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def whole_number_type(past_int64: bool, has_decimals: bool, past_float32: bool) -> pa.DataType:
    """Returns the type for a column whose numbers are all whole, however they are written.

    1.0 and 2.0 stay floats. But records hold float32, which would change 17031081000.0, so such
    a column is taken for ids.
    """
    if past_int64:
        return pa.string()
    return pa.float64() if has_decimals and not past_float32 else pa.int64()


def rounded_by(ints: NDArray[np.int64], float_type: DTypeLike) -> Flags:
    """Returns which of the integers a float of this type cannot hold exactly."""
    floats = ints.astype(float_type)
    with np.errstate(invalid="ignore"):
        rounded: Flags = (floats >= 2.0**63) | (floats.astype(np.int64) != ints)
    return rounded
