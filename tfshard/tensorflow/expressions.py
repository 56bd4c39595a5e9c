"""Calls as data, so that one plan can be both run and printed as Python."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

LINE_WIDTH = 100


@dataclass(frozen=True)
class Name:
    """A dotted name of our own choosing. Text from the data is only ever a plain value."""

    path: str

    def __call__(self, *arguments: "Expression") -> "Call":
        return Call(self, arguments)


@dataclass(frozen=True)
class Call:
    function: Name
    arguments: tuple["Expression", ...]


@dataclass(frozen=True)
class Item:
    mapping: Name
    key: str


Value = bool | int | float | complex | str | bytes
Shape = list[int | None]
Expression = Name | Call | Item | Value | Shape | None


def evaluate(expression: Expression, scope: Mapping[str, Any]) -> Any:
    """Runs an expression, with its names looked up in `scope`."""
    if isinstance(expression, Name):
        first, *attributes = expression.path.split(".")
        return reduce(getattr, attributes, scope[first])
    if isinstance(expression, Item):
        return evaluate(expression.mapping, scope)[expression.key]
    if isinstance(expression, Call):
        arguments = [evaluate(argument, scope) for argument in expression.arguments]
        return evaluate(expression.function, scope)(*arguments)
    return expression


def called(expression: Expression) -> Iterator[str]:
    """Yields the name of each function that an expression calls."""
    if isinstance(expression, Call):
        yield expression.function.path
        for argument in expression.arguments:
            yield from called(argument)


def render(expression: Expression) -> str:
    """Returns an expression as one line of Python."""
    if isinstance(expression, Name):
        return expression.path
    if isinstance(expression, Item):
        return f"{expression.mapping.path}[{render(expression.key)}]"
    if isinstance(expression, Call):
        return f"{expression.function.path}({', '.join(map(render, expression.arguments))})"
    if isinstance(expression, float) and not math.isfinite(expression):
        return f'float("{expression}")'
    text = repr(expression)  # it escapes line ends, and all else that does not print
    if isinstance(expression, str) and not {'"', "'"} & set(expression):
        return f'"{text[1:-1]}"'
    return text


def lines(expression: Expression, indent: int, before: str = "") -> Iterator[str]:
    """Yields the lines of an item of a dict or call: one, or one for each argument if long."""
    margin = " " * indent
    whole = f"{margin}{before}{render(expression)},"
    if len(whole) <= LINE_WIDTH or not isinstance(expression, Call):
        yield whole
        return
    yield f"{margin}{before}{expression.function.path}("
    for argument in expression.arguments:
        yield from lines(argument, indent + 4)
    yield f"{margin}),"
