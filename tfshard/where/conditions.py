"""The tree of a `--where` condition.

It has no NOT: the parser moves each one into the tests below it. So putting "true" in place of any
test can only let more rows through, which is what makes a partial pushdown safe.

As parsed, a value is the literal that was written: text, an int, a Decimal, a bool, a date or a
datetime. Once the condition is bound to a schema, it is a `pa.Scalar` of its column's type.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

Operator = Literal["=", "<>", "<", "<=", ">", ">="]


@dataclass(frozen=True)
class Comparison:
    """Compares a column with a value that is not null. NaN equals itself, and is the greatest."""

    column: str
    operator: Operator
    value: Any


@dataclass(frozen=True)
class ColumnComparison:
    column: str
    operator: Operator
    other: str


@dataclass(frozen=True)
class IsIn:
    """Has at least one value, and none is null. A null in the column meets it in neither form."""

    column: str
    values: tuple[Any, ...]
    negated: bool = False


@dataclass(frozen=True)
class IsNull:
    column: str
    negated: bool = False


@dataclass(frozen=True)
class AllOf:
    """AND. Without parts, every row meets it."""

    parts: tuple["Condition", ...]


@dataclass(frozen=True)
class AnyOf:
    """OR. Without parts, no row meets it."""

    parts: tuple["Condition", ...]


ColumnTest = Comparison | ColumnComparison | IsIn | IsNull
Condition = ColumnTest | AllOf | AnyOf
ALWAYS, NEVER = AllOf(()), AnyOf(())


def tests_in(condition: Condition) -> Iterator[ColumnTest]:
    if isinstance(condition, AllOf | AnyOf):
        for part in condition.parts:
            yield from tests_in(part)
    else:
        yield condition


def columns_in(condition: Condition) -> list[str]:
    """Returns the columns that a condition names, each once."""
    names: list[str] = []
    for test in tests_in(condition):
        names += [test.column, test.other] if isinstance(test, ColumnComparison) else [test.column]
    return list(dict.fromkeys(names))


def loosened(condition: Condition, keeps: Callable[[ColumnTest], bool]) -> Condition:
    """Returns a condition with only the tests that `keeps` takes, which no fewer rows meet."""
    if not isinstance(condition, AllOf | AnyOf):
        return condition if keeps(condition) else ALWAYS
    parts = tuple(loosened(part, keeps) for part in condition.parts)
    if isinstance(condition, AnyOf):
        return ALWAYS if ALWAYS in parts else AnyOf(parts)
    return AllOf(tuple(part for part in parts if part != ALWAYS))
