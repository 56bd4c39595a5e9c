"""The values that stand in for nulls and padding."""

import math
from typing import Any

import numpy as np

from tfshard.errors import UsageError, quoted
from tfshard.tensorflow.expressions import Value


def spare_value(dtype: str) -> Value | None:
    """What a null shows as in `tfshard.open` too: never 0. Text and bools have none to spare."""
    if dtype in ("string", "bool"):
        return None
    if "int" in dtype:
        return int(np.iinfo(dtype).min or np.iinfo(dtype).max)
    return math.nan


def fitted(value: Any, dtype: str, option: str, column: str, shared: bool) -> Value:
    """The user's value as one of `dtype`. A number that is `shared` by all columns empties text."""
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
        try:
            with np.errstate(all="raise", under="ignore"):
                held: Value = np.array(value, dtype.replace("bfloat16", "float32")).item()
            if held == value or isinstance(held, float | complex):
                return held
        except (ValueError, ArithmeticError):
            pass
    raise UsageError(
        f"{option}: column {quoted(column)} holds {dtype}, which {quoted(value)} is not. "
        f"Give each column a value of its own, as in {option}={{'name': 0}}."
    )
