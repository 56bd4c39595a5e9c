"""Finds the type of each SQLite column from all of its values.

SQLite types values, not columns. Its driver types a column by the first batch, and then either
fails, or changes later values to fit: 1 becomes "1.000000e+00", and a large integer is rounded.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.sources.queries.sql.connection import BATCH_BYTES, Connection
from tfshard.sources.queries.sql.sql_text import identifier

# SQL has no way to raise an error, but this overflows.
_FAIL = "abs(-9223372036854775807 - 1)"
_TYPES = {"integer": pa.int64(), "real": pa.float64(), "text": pa.string(), "blob": pa.binary()}
_EXAMPLES = {pa.int64(): "0", pa.float64(): "0.5", pa.string(): "''", pa.binary(): "x'00'"}
# SQLite's rules of affinity, in their order.
_DECLARED = {"INT": "integer", "CHAR": "text", "CLOB": "text", "TEXT": "text", "BLOB": "blob"}
_DECLARED |= {"REAL": "real", "FLOA": "real", "DOUB": "real"}
_COLUMNS_AT_ONCE = 500  # an expression may be 1,000 deep
_ROWS_PER_BATCH, _ROWS_DESPITE_OUTLIERS = 65536, 1024


@dataclass(frozen=True)
class TypedColumn:
    name: str
    type: pa.DataType
    expression: str  # gives only values of that type, and fails at one that it would change
    is_mixed: bool = False  # it holds numbers that are read as text

    @property
    def example(self) -> str:
        """Returns a value from which the driver infers the type."""
        return _EXAMPLES.get(self.type, "NULL")


@dataclass(frozen=True)
class Census:
    columns: list[TypedColumn]
    rows: int | None
    batch_rows: int


def take_census(
    connection: Connection,
    relation: str,
    names: Sequence[str],
    declared: Mapping[str, str],
    place: str,
) -> Census:
    """Scans the named columns. A declared type counts only for a column without values."""
    columns: list[TypedColumn] = []
    rows, widest, outlying = None, 0, 0.0
    for first in range(0, len(names), _COLUMNS_AT_ONCE):
        some = names[first : first + _COLUMNS_AT_ONCE]
        values = [f"t.{identifier(name)}" for name in some]
        width = " + ".join(f"ifnull(octet_length({value}), 0)" for value in values)
        kinds = ", ".join(f"group_concat(DISTINCT typeof({value}))" for value in values)
        [(rows, most, *found)] = connection.rows(
            f"SELECT count(*), max({width}), {kinds} FROM {relation}"
        )
        widest += (most or 0) + 8 * len(some)
        if (most or 0) > (usual := BATCH_BYTES // _ROWS_DESPITE_OUTLIERS):
            [(excess,)] = connection.rows(
                f"SELECT total(max({width} - {usual}, 0)) FROM {relation}"
            )
            outlying += excess
        for name, text in zip(some, found, strict=True):
            held = set((text or "null").split(",")) - {"null"} or _affinity(declared.get(name, ""))
            columns.append(_typed_column(connection, relation, name, held, place))
    # The driver cuts batches by rows. A few large values must not make them all tiny.
    fewest = _ROWS_DESPITE_OUTLIERS if 0 < outlying <= 4 * BATCH_BYTES else 1
    return Census(columns, rows, min(max(BATCH_BYTES // max(widest, 1), fewest), _ROWS_PER_BATCH))


def _affinity(declared: str) -> set[str]:
    return next(({kind} for word, kind in _DECLARED.items() if word in declared.upper()), set())


def _typed_column(
    connection: Connection, relation: str, name: str, held: set[str], place: str
) -> TypedColumn:
    value = f"t.{identifier(name)}"

    def by_kind(**expressions: str) -> str:
        cases = "".join(f" WHEN '{kind}' THEN {sql}" for kind, sql in expressions.items())
        return f"CASE typeof({value}){cases} WHEN 'null' THEN NULL ELSE {_FAIL} END"

    if len(held) <= 1:
        kind = next((_TYPES[kind] for kind in held), pa.null())
        return TypedColumn(name, kind, by_kind(**dict.fromkeys(held, value)))
    if "blob" in held:
        raise DataError(
            f"{place}, column {quoted(name)}: expected values of one type, found "
            f"{' and '.join(sorted(held))} values. Leave it out with --columns, or "
            f"select CAST({quoted(name)} AS BLOB) in --query."
        )
    as_real = f"CAST({value} AS REAL)"
    if held == {"integer", "real"}:
        rounded = f"SELECT 1 FROM {relation} WHERE {as_real} <> +{value} LIMIT 1"
        if not connection.rows(rounded):
            exact = f"CASE WHEN {as_real} = +{value} THEN {as_real} ELSE {_FAIL} END"
            return TypedColumn(name, pa.float64(), by_kind(real=value, integer=exact))
    as_text = f"CAST({value} AS TEXT)"  # since SQLite 3.52, with all the digits that a float needs
    return TypedColumn(name, pa.string(), by_kind(text=value, integer=as_text, real=as_text), True)
