"""Checks the arguments that users pass to a Dataset and to the adapters."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfshard.errors import UsageError, quoted


def whole_number(name: str, value: Any, least: int | None) -> int:
    """Returns the argument `name` as an int. Raises UsageError if it is none, or below `least`."""
    if not isinstance(value, int | np.integer) or (least is not None and value < least):
        floor = "" if least is None else f" of {least} or more"
        raise UsageError(f"{name}: expected a whole number{floor}, found {quoted(value)}.")
    return int(value)


def column_names(columns: Iterable[str]) -> list[str]:
    """Returns the argument `columns` as a list. A single string is one name."""
    if isinstance(columns, str):
        return [columns]
    names = list(columns) if isinstance(columns, Iterable) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"columns: expected a list of names, found {quoted(columns)}.")
    return names
