"""Writes a bound `--where` as GoogleSQL that no fewer rows meet.

The Storage Read API takes no parameters. So the text is made here from the tree alone, of quoted
names and typed literals, and a test that BigQuery might judge more strictly than we do is left out.
"""

import math
from collections.abc import Mapping, Sequence

import pyarrow as pa

from tfshard.sources.queries.bigquery.column_types import Column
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
    loosened,
)

_STANDARD_NAMES = {"BOOLEAN": "BOOL", "FLOAT": "FLOAT64", "INTEGER": "INT64"}
_TIMES = ("DATE", "DATETIME", "TIME", "TIMESTAMP")
# We compare JSON and GEOGRAPHY as text, and BigQuery does not.
_COMPARABLE = ("BOOL", "BYTES", "FLOAT64", "INT64", "NUMERIC", "BIGNUMERIC", "STRING", *_TIMES)
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
# BigQuery takes 1 MB. One long IN list should not cost the other tests their place.
_MOST_TEST_BYTES, _MOST_BYTES = 200_000, 900_000


def restriction(bound: Condition, columns: Sequence[Column]) -> str:
    """Returns the text of a WHERE clause on those columns, or "" to keep every row."""
    plain = {c["name"]: c for c in columns if c.get("mode") != "REPEATED"}
    sent = loosened(bound, lambda test: _is_safe(test, plain) and _is_short(test, plain))
    text = "" if sent == ALWAYS else _condition_sql(sent, plain)
    return text if len(text.encode()) <= _MOST_BYTES else ""


def identifier(name: str) -> str:
    return _quote(name, "`")


def _quote(text: str, mark: str) -> str:
    escapes = _ESCAPES | {mark: f"\\{mark}"}
    inner = (escapes.get(c) or (c if c.isprintable() else f"\\U{ord(c):08x}") for c in text)
    return f"{mark}{''.join(inner)}{mark}"


def _kind(column: Column) -> str:
    kind: str = column["type"].upper()
    return _STANDARD_NAMES.get(kind, kind)


def _is_safe(test: ColumnTest, columns: Mapping[str, Column]) -> bool:
    """Returns whether BigQuery keeps every row that meets the test in our meaning."""
    column = columns.get(test.column)
    if column is None or _kind(column) not in _COMPARABLE:
        return False
    if isinstance(test, IsNull):
        return True
    if isinstance(test, ColumnComparison):
        # A column of another type would be converted, and one of text may have another collation.
        other = columns.get(test.other)
        is_alike = other is not None and _kind(other) == _kind(column)
        return is_alike and _kind(column) not in ("FLOAT64", "STRING")
    # A collation makes more texts equal, and sorts them in another order.
    is_equality = not test.negated if isinstance(test, IsIn) else test.operator == "="
    if column.get("collation") and not is_equality:
        return False
    values = test.values if isinstance(test, IsIn) else (test.value,)
    return all(_has_literal(value) for value in values)


def _has_literal(value: pa.Scalar) -> bool:
    try:
        plain = value.as_py()
    except (OverflowError, ValueError):  # BigQuery's years are Python's, from 1 to 9999
        return False
    return not isinstance(plain, float) or math.isfinite(plain)


def _is_short(test: ColumnTest, columns: Mapping[str, Column]) -> bool:
    return len(_condition_sql(test, columns).encode()) <= _MOST_TEST_BYTES


def _condition_sql(condition: Condition, columns: Mapping[str, Column]) -> str:
    if isinstance(condition, AllOf | AnyOf):
        word, empty = (" AND ", "TRUE") if isinstance(condition, AllOf) else (" OR ", "FALSE")
        parts = [_condition_sql(part, columns) for part in condition.parts]
        return f"({word.join(parts)})" if len(parts) > 1 else "".join(parts) or empty
    name, kind = identifier(condition.column), _kind(columns[condition.column])
    if isinstance(condition, ColumnComparison):
        return f"{name} {condition.operator} {identifier(condition.other)}"
    if isinstance(condition, Comparison):
        value = _literal(condition.value, kind)
        if kind == "FLOAT64" and condition.operator in (">", ">="):
            # To BigQuery NaN is neither greater nor less than a number. To us it is greater.
            return f"NOT ({name} {'<=' if condition.operator == '>' else '<'} {value})"
        return f"{name} {condition.operator} {value}"
    negation = "NOT " if condition.negated else ""
    if isinstance(condition, IsNull):
        return f"{name} IS {negation}NULL"
    return f"{name} {negation}IN ({', '.join(_literal(v, kind) for v in condition.values)})"


def _literal(scalar: pa.Scalar, kind: str) -> str:
    value = scalar.as_py()
    if kind == "STRING":
        return _quote(value, "'")
    if kind == "BYTES":
        return f"FROM_HEX('{value.hex()}')"
    if kind == "BOOL":
        return "TRUE" if value else "FALSE"
    if kind in ("NUMERIC", "BIGNUMERIC"):
        return f"{kind} '{value:f}'"
    if kind in _TIMES:
        return f"{kind} '{value}'"  # a TIMESTAMP's text has its offset
    return repr(value)
