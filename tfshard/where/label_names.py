"""Lets a condition name labels, where a column holds their numbers."""

import operator
from typing import Any

from tfshard.schemas.labels import has_numeric_name
from tfshard.schemas.schema import Labels
from tfshard.where.conditions import (
    NEVER,
    ColumnTest,
    Comparison,
    Condition,
    IsIn,
    IsNull,
)
from tfshard.where.literals import number_of

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def with_numbers(test: Comparison | IsIn, labels: Labels) -> Condition:
    """Returns the test of numbers that finds the rows whose names meet this one, as text would."""
    if isinstance(test, IsIn):
        values, negated = test.values, test.negated
    elif not _is_name(test.value, labels):
        return test
    elif test.operator in _ORDERS:
        values = tuple(name for name in labels if _ORDERS[test.operator](name, test.value))
        negated = False
    else:
        values, negated = (test.value,), test.operator == "<>"
    are_names = [_is_name(value, labels) for value in values]
    names = {value for value, is_name in zip(values, are_names, strict=True) if is_name}
    numbers = [value for value, is_name in zip(values, are_names, strict=True) if not is_name]
    numbers += [number for number, name in enumerate(labels) if name in names]
    if numbers:
        return IsIn(test.column, tuple(numbers), negated)
    return IsNull(test.column, negated=True) if negated else NEVER


def tests_numbers(test: ColumnTest, labels: Labels) -> bool:
    """Whether a test would find other labels if they had other numbers."""
    if isinstance(test, IsIn | Comparison):
        values = test.values if isinstance(test, IsIn) else (test.value,)
        return not all(_is_name(value, labels) for value in values)
    return not isinstance(test, IsNull)


def _is_name(value: Any, labels: Labels) -> bool:
    """Whether a literal is a name. A number may be in quotes too, unless labels look like that."""
    if not isinstance(value, str):
        return False
    return number_of(value) is None or value in labels or has_numeric_name(labels)
