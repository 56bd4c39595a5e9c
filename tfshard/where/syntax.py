"""Turns sqlglot's tree of a condition into ours, and refuses all that `--where` lacks."""

import operator
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import ErrorLevel, ParseError, TokenError
from sqlglot.tokens import Tokenizer as StandardTokenizer

from tfshard.errors import UsageError, quoted
from tfshard.where.conditions import (
    ALWAYS,
    NEVER,
    AllOf,
    AnyOf,
    ColumnComparison,
    Comparison,
    Condition,
    IsIn,
    IsNull,
    Operator,
)
from tfshard.where.literals import moment_of, number_of
from tfshard.where.wording import FOR_MORE

_OPERATORS: dict[type, Operator] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
_OPPOSITE: dict[Operator, Operator] = {
    "=": "<>",
    "<>": "=",
    "<": ">=",
    "<=": ">",
    ">": "<=",
    ">=": "<",
}
_MIRRORED: dict[Operator, Operator] = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_MAX_DEPTH = 40  # of AND within OR within AND. Pickling and binding recurse as deep.
_GRAMMAR = (
    "It compares columns with values, using =, <>, <, <=, >, >=, IN, BETWEEN, IS NULL, AND, OR "
    f"and NOT. {FOR_MORE}"
)


class TfshardWhere(Dialect):  # sqlglot registers a dialect by its class's name
    class Tokenizer(StandardTokenizer):
        IDENTIFIERS = ['"', "`"]  # noqa: RUF012


def expression_of(text: str) -> Any:
    """Parses one SQL expression. Parsing it as a statement would make sqlglot log warnings."""
    dialect, start = TfshardWhere(), f"--where {quoted(text)}"
    try:
        found = dialect.parser().parse_into(exp.Condition, dialect.tokenize(text), text)
    except TokenError:
        raise UsageError(f"{start} has a quote or comment that is not closed.") from None
    except ParseError as error:
        if isinstance(error.__cause__, RecursionError):
            raise RecursionError from None
        near = error.errors[0].get("highlight") if error.errors else None
        raise UsageError(
            f"{start} is not a SQL condition{f', near {quoted(near, 30)}' if near else ''}. "
            "Write it like this: day >= '2026-01-01' AND \"unit price\" < 5"
        ) from None
    if len(found) != 1 or found[0] is None:
        raise UsageError(f"{start} must be one condition. Join several with AND or OR.")
    return found[0]


def condition_of(
    node: Any, negated: bool = False, or_unknown: bool = False, depth: int = 0
) -> Condition:
    """Returns the condition of the rows for which `node` is true, or false if `negated`.

    With `or_unknown`, the rows for which a null makes it neither also meet the condition.
    """
    node = _unbracketed(node)
    if depth > _MAX_DEPTH:
        raise RecursionError
    if isinstance(node, exp.Not):
        return condition_of(node.this, not negated, or_unknown, depth)
    if isinstance(node, exp.And | exp.Or):
        parts = [condition_of(part, negated, or_unknown, depth + 1) for part in node.flatten(False)]
        return _joined(parts, isinstance(node, exp.And) != negated)
    if isinstance(node, exp.Is):
        negated ^= bool(node.args.get("negate"))
        if isinstance(node.expression, exp.Null):
            return IsNull(_column(node.this), negated)
        if isinstance(node.expression, exp.Boolean):  # it is never unknown
            return condition_of(node.this, node.expression.this == negated, negated, depth)
    if isinstance(node, exp.Between) and not node.args.get("symmetric"):
        low = _compared(node.this, ">=", node.args["low"], negated, or_unknown)
        high = _compared(node.this, "<=", node.args["high"], negated, or_unknown)
        return _joined([low, high], not negated)
    if isinstance(node, exp.In) and node.expressions:
        return _listed(_column(node.this), list(map(_value, node.expressions)), negated, or_unknown)
    if type(node) in _OPERATORS:
        return _compared(node.this, _OPERATORS[type(node)], node.expression, negated, or_unknown)
    if isinstance(node, exp.Column | exp.Boolean | exp.Null):
        return _compared(node, "=", exp.true(), negated, or_unknown)
    raise _refusal(node)


def _joined(parts: list[Condition], all_of: bool) -> Condition:
    kind = AllOf if all_of else AnyOf
    flat = [each for part in parts for each in (part.parts if isinstance(part, kind) else [part])]
    return flat[0] if len(flat) == 1 else kind(tuple(flat))


def _compared(left: Any, sign: Operator, right: Any, negated: bool, or_unknown: bool) -> Condition:
    left, right = _unbracketed(left), _unbracketed(right)
    sign = _OPPOSITE[sign] if negated else sign
    if not isinstance(left, exp.Column):
        left, sign, right = right, _MIRRORED.get(sign, sign), left
    if not isinstance(left, exp.Column):
        return _constant(_value(left), sign, _value(right), or_unknown)
    names = [_column(left)]
    test: Condition
    if isinstance(right, exp.Column):
        names.append(_column(right))
        test = ColumnComparison(names[0], sign, names[1])
    elif (value := _value(right)) is None:
        return _whatever(names[0], or_unknown)
    else:
        test = Comparison(names[0], sign, value)
    return _joined([test, *map(IsNull, names)], False) if or_unknown else test


def _listed(name: str, values: list[Any], negated: bool, or_unknown: bool) -> Condition:
    known = tuple(value for value in values if value is not None)
    # With a null in the list, IN is unknown where it would have been false.
    if not known or (len(known) < len(values) and negated != or_unknown):
        return _whatever(name, or_unknown)
    test = IsIn(name, known, negated)
    return AnyOf((test, IsNull(name))) if or_unknown else test


def _whatever(name: str, is_met: bool) -> Condition:
    """Returns a condition that all rows meet, or none. It names the column, to have it checked."""
    return _joined([IsNull(name), IsNull(name, True)], not is_met)


def _constant(left: Any, sign: Operator, right: Any, or_unknown: bool) -> Condition:
    """Settles a comparison of two values, such as the 1 = 1 of generated SQL."""
    if left is None or right is None:
        return ALWAYS if or_unknown else NEVER
    if not all(isinstance(value, int | Decimal) for value in (left, right)):
        raise UsageError(
            f"--where compares two values, {quoted(right)} and {quoted(left)}. "
            "Write a column's name bare or in double quotes, not in single quotes."
        )
    test = {"=": operator.eq, "<>": operator.ne, "<": operator.lt, "<=": operator.le}
    test |= {">": operator.gt, ">=": operator.ge}
    return ALWAYS if test[sign](left, right) else NEVER


def _unbracketed(node: Any) -> Any:
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def _column(node: Any) -> str:
    node = _unbracketed(node)
    if not isinstance(node, exp.Column) or not isinstance(node.this, exp.Identifier):
        raise _refusal(node)
    if node.table:
        name = quoted(".".join(part.name for part in node.parts))
        raise UsageError(
            f"--where cannot test a field inside a column. If {name} is a column's whole name, "
            "write it in double quotes."
        )
    return str(node.name)


def _value(node: Any) -> Any:
    """Returns a literal's value, which is None for NULL."""
    node = _unbracketed(node)
    if isinstance(node, exp.Null):
        return None
    if isinstance(node, exp.Boolean) or (isinstance(node, exp.Literal) and node.is_string):
        return node.this
    if isinstance(node, exp.Literal) and (number := number_of(node.this)) is not None:
        return number
    if isinstance(node, exp.Neg) and type(amount := _value(node.this)) in (int, Decimal):
        # A Decimal's minus sign would round it to 28 digits.
        return amount.copy_negate() if isinstance(amount, Decimal) else -amount
    if type(node) is exp.Cast and isinstance(node.this, exp.Literal) and node.this.is_string:
        return _typed_value(node)
    if isinstance(node, exp.Column):
        raise UsageError(
            f"--where expected a value, and found the name {quoted(node.name)}. "
            "Write text in single quotes."
        )
    raise _refusal(node)


def _typed_value(node: Any) -> date | datetime | str:
    text: str = node.this.this
    kind = "" if node.to.expressions else node.to.this.name
    if kind in ("TIME", "UUID"):
        return text  # it is read as its column's type
    if kind not in ("DATE", "DATETIME", "TIMESTAMP", "TIMESTAMPTZ"):
        raise _refusal(node)
    moment = moment_of(text)
    if moment is None or (kind == "DATE" and moment.has_time):
        example = "2026-01-31" if kind == "DATE" else "2026-01-31 23:59:00"
        raise UsageError(f"--where expected a {kind} such as '{example}', found {quoted(text)}.")
    if kind == "DATE":
        return moment.whole.date()
    microseconds = moment.fraction * 10**6
    if microseconds.denominator != 1:
        return text  # a datetime cannot hold it
    return moment.whole.replace(microsecond=int(microseconds))


def _refusal(node: Any) -> UsageError:
    advice = _GRAMMAR
    if isinstance(node, exp.Sub) and isinstance(node.this, exp.Sub):
        advice = "Write a date in single quotes, as in day >= '2026-01-01'."
    elif isinstance(node, exp.Sub) and isinstance(node.this, exp.Column):
        advice = "Write text in single quotes, and a column's name with a dash in double quotes."
    shown = node.sql(unsupported_level=ErrorLevel.IGNORE)
    return UsageError(f"--where cannot use {quoted(shown)}. {advice}")
