"""Fits a parsed condition to a schema: checks its columns, and gives its values their types."""

from collections.abc import Collection
from decimal import Decimal
from difflib import get_close_matches

import pyarrow as pa

from tfshard.errors import UsageError, quoted
from tfshard.schemas.label_numbers import declared_labels
from tfshard.where.column_values import UnfitValueError, neighbours
from tfshard.where.comparable import ValueKind, common_type, kind_of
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
    columns_in,
    loosened,
    tests_in,
)
from tfshard.where.label_names import with_numbers
from tfshard.where.wording import FOR_NUMBERS

_NAMES_SHOWN = 10


def bind(condition: Condition, schema: pa.Schema, owner: str) -> Condition:
    """Returns the condition with each value as a pa.Scalar of its column's `comparable_type`.

    A value that the type cannot hold is folded away: on integers, x > 1.5 becomes x >= 2, and
    x = 1.5 becomes NEVER. Raises UsageError, which names `owner`, for a column that `schema` lacks
    or a value of the wrong kind.
    """
    check_columns(condition, schema.names, owner)
    names = schema.names
    fields = {name: schema.field(names.index(name)) for name in columns_in(condition)}
    return _bound(condition, fields, owner)


def bind_known(condition: Condition, schema: pa.Schema) -> Condition:
    """Binds the tests that fit a schema, and takes the others as met. It is for ruling rows out."""
    if isinstance(condition, AllOf | AnyOf):
        parts = tuple(bind_known(part, schema) for part in condition.parts)
        return loosened(type(condition)(parts), lambda _: True)
    if any(schema.get_field_index(name) < 0 for name in columns_in(condition)):
        return ALWAYS
    try:
        return bind(condition, schema, "")
    except UsageError:  # the job raises it, if the value does not fit the whole input's type either
        return ALWAYS


def check_columns(condition: Condition, names: Collection[str], owner: str) -> None:
    """Raises UsageError if the condition names a column that is not among `names`."""
    for name in columns_in(condition):
        if name in names:
            continue
        by_lower_case = {known.lower(): known for known in names}
        compared = (t.other for t in tests_in(condition) if isinstance(t, ColumnComparison))
        if near := get_close_matches(name.lower(), by_lower_case, 1):
            advice = f"Did you mean {quoted(by_lower_case[near[0]])}?"
        else:
            shown = ", ".join(map(quoted, list(names)[:_NAMES_SHOWN])) or "none"
            advice = f"Its columns are {shown}{', ...' if len(names) > _NAMES_SHOWN else '.'}"
        if name in compared:
            advice += f" If it is text, write it in single quotes: '{quoted(name)[1:-1]}'."
        raise UsageError(f"--where names the column {quoted(name)}, which {owner} lacks. {advice}")


def _bound(condition: Condition, fields: dict[str, pa.Field], owner: str) -> Condition:
    if isinstance(condition, AllOf | AnyOf):
        return type(condition)(tuple(_bound(part, fields, owner) for part in condition.parts))
    if isinstance(condition, IsNull):
        return condition
    if any(kind_of(fields[name].type) is ValueKind.NULL for name in columns_in(condition)):
        return NEVER
    field = fields[condition.column]
    place = f"--where: the column {quoted(field.name)} of {owner}"
    if isinstance(condition, ColumnComparison):
        other = fields[condition.other]
        if common_type(field.type, other.type) is None:
            raise UsageError(
                f"{place} ({field.type}) cannot be compared with "
                f"{quoted(other.name)} ({other.type})."
            )
        return condition
    if (labels := declared_labels(field).get("")) is not None and not field.type.num_fields:
        by_number = with_numbers(condition, labels)
        if not isinstance(by_number, Comparison | IsIn):
            return by_number
        condition = by_number
    try:
        if isinstance(condition, IsIn):
            return _bound_list(condition, field)
        return _bound_comparison(condition, field)
    except UnfitValueError as error:
        raise UsageError(f"{place} {error}{_order_warning(condition, field)}") from None


def _order_warning(test: Comparison | IsIn, field: pa.Field) -> str:
    """Returns what to know before a number is put in quotes, which may lose rows unnoticed."""
    if isinstance(test, IsIn) or test.operator in ("=", "<>"):
        return ""
    if kind_of(field.type) is not ValueKind.TEXT or not isinstance(test.value, int | Decimal):
        return ""
    return f" But as text, '10' is less than '9'. {FOR_NUMBERS}"


def _bound_list(test: IsIn, field: pa.Field) -> Condition:
    found = (neighbours(value, field) for value in test.values)
    if exact := tuple(below for below, above in found if below is above):
        return IsIn(test.column, exact, test.negated)
    return IsNull(test.column, negated=True) if test.negated else NEVER


def _bound_comparison(test: Comparison, field: pa.Field) -> Condition:
    below, above = neighbours(test.value, field)
    if below is above:
        return Comparison(test.column, test.operator, below)
    if test.operator == "<>":
        return IsNull(test.column, negated=True)
    if test.operator in ("<", "<=") and below is not None:
        return Comparison(test.column, "<=", below)
    if test.operator in (">", ">=") and above is not None:
        return Comparison(test.column, ">=", above)
    return NEVER
