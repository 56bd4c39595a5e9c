"""The values that stand in for nulls and padding, as constants of a parse plan."""

import math
from typing import Any

import numpy as np

from tfshard.reader.values.masks import filler_of
from tfshard.reader.values.padding import fitted_scalar, unfit_value_error
from tfshard.tensorflow.expressions import Value


def spare_value(dtype: str) -> Value | None:
    """Returns what stands for a null in `tfshard.open` too. Text and bools have none to spare."""
    if dtype in ("string", "bool"):
        return None
    return int(filler_of(np.dtype(dtype))) if "int" in dtype else math.nan


def fitted_constant(value: Any, dtype: str, option: str, column: str, shared: bool) -> Value:
    """Returns the user's value as `dtype`. For text, a number `shared` by all columns means ""."""
    if isinstance(value, np.generic):
        value = value.item()
    if dtype == "string":
        if isinstance(value, str | bytes):
            return value
        if shared and isinstance(value, int | float):
            return ""
    elif isinstance(value, complex) and dtype.startswith("complex"):
        return value
    elif isinstance(value, int | float):
        scalar = fitted_scalar(value, np.dtype(dtype.replace("bfloat16", "float32")))
        if scalar is not None:
            held: Value = scalar.item()
            return held
    raise unfit_value_error(option, column, dtype, value)
