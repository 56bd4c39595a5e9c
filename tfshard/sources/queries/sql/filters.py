"""Writes a condition as a WHERE clause, with its values kept apart as parameters."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tfshard.where import conditions
from tfshard.where.conditions import (
    ALWAYS,
    AllOf,
    AnyOf,
    ColumnComparison,
    ColumnTest,
    Comparison,
    Condition,
    IsIn,
    IsNull,
)

# Servers limit a statement's parameters and its depth.
_MOST_VALUES, _MOST_TESTS = 1000, 200


@dataclass(frozen=True)
class SqlColumn:
    """A column of a table or a query, and the SQL by which a server can test it as we would."""

    name: str
    type: pa.DataType  # as it is read
    plain: str  # the column itself
    equal: str | None = None  # equals a value at least whenever ours does
    ordered: str | None = None  # compares with a value exactly as ours does
    server_type: str = ""  # what a parameter is cast to, if the server needs that


class Parameters:
    """Collects a statement's values, and gives the SQL that stands for each."""

    def __init__(self) -> None:
        self.values: list[Any] = []

    def takes(self, value: pa.Scalar) -> bool:
        """Returns whether the server would get the value unchanged."""
        # SQLite binds NaN as null.
        return not (pa.types.is_floating(value.type) and math.isnan(value.as_py()))

    def one(self, column: SqlColumn, value: pa.Scalar) -> str:
        self.values.append(value)
        return "?"

    def among(self, column: SqlColumn, values: Sequence[pa.Scalar]) -> str:
        """Returns what follows a column in a test that it is one of the values."""
        return f"IN ({', '.join(self.one(column, value) for value in values)})"


def pushed_down(
    bound: Condition, columns: Mapping[str, SqlColumn], parameters: Parameters
) -> Condition:
    """Returns the part of a bound condition that a server can test without losing a row."""

    def is_safe(test: ColumnTest) -> bool:
        column = columns[test.column]
        if isinstance(test, IsNull):
            # In SQL, a struct with a null field is neither null nor not null.
            return not pa.types.is_struct(column.type)
        if isinstance(test, ColumnComparison):
            return _compare_alike(column, columns[test.other])
        values = _values_of(test)
        return (
            _operand(test, column) is not None
            and len(values) <= _MOST_VALUES
            and all(map(parameters.takes, values))
        )

    pushed = conditions.loosened(bound, is_safe)
    tests = list(conditions.tests_in(pushed))
    values = sum(len(_values_of(test)) for test in tests)
    return pushed if len(tests) <= _MOST_TESTS and values <= 2 * _MOST_VALUES else ALWAYS


def condition_sql(
    condition: Condition, columns: Mapping[str, SqlColumn], parameters: Parameters
) -> str:
    """Returns the SQL of a condition that `pushed_down` kept, and adds its values to parameters."""
    if isinstance(condition, AllOf | AnyOf):
        word, if_empty = (" AND ", "1 = 1") if isinstance(condition, AllOf) else (" OR ", "1 = 0")
        parts = [condition_sql(part, columns, parameters) for part in condition.parts]
        return f"({word.join(parts) or if_empty})"
    column = columns[condition.column]
    if isinstance(condition, IsNull):
        return f"{column.plain} IS {'NOT ' if condition.negated else ''}NULL"
    if isinstance(condition, ColumnComparison):
        return f"{column.ordered} {condition.operator} {columns[condition.other].ordered}"
    operand = _operand(condition, column)
    if isinstance(condition, IsIn):
        test = f"{operand} {parameters.among(column, condition.values)}"
        return f"NOT ({test})" if condition.negated else test
    value = parameters.one(column, condition.value)
    if pa.types.is_floating(column.type) and condition.operator in (">", ">="):
        # This keeps NaN on a server where every comparison with it is false.
        return f"NOT ({operand} {'<=' if condition.operator == '>' else '<'} {value})"
    return f"{operand} {condition.operator} {value}"


def _operand(test: Comparison | IsIn, column: SqlColumn) -> str | None:
    is_equality = not test.negated if isinstance(test, IsIn) else test.operator == "="
    return (column.equal or column.ordered) if is_equality else column.ordered


def _values_of(test: ColumnTest) -> tuple[pa.Scalar, ...]:
    if isinstance(test, Comparison):
        return (test.value,)
    return test.values if isinstance(test, IsIn) else ()


def _compare_alike(one: SqlColumn, other: SqlColumn) -> bool:
    if None in (one.ordered, other.ordered) or pa.types.is_floating(one.type):
        return False
    return bool(one.type == other.type)
