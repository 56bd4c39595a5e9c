"""Decides how each PostgreSQL column is selected, and which type it gets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.sources.queries.intervals import INTERVAL
from tfshard.sources.queries.sql.connection import Connection
from tfshard.sources.queries.sql.filters import SqlColumn
from tfshard.sources.queries.sql.sql_text import identifier

# The driver gives these in the server's binary form. Their text is exact, and has one spelling.
_READ_AS_TEXT = {"bit", "cidr", "citext", "inet", "macaddr", "macaddr8", "timetz", "varbit", "xml"}
# These compare with a parameter of the named type as they do in Arrow.
_PARAMETER_TYPES = {
    **dict.fromkeys(["int2", "int4", "int8"], "int8"),
    **{name: name for name in ["bool", "float4", "float8", "uuid"]},
    **{name: name for name in ["date", "time", "timestamp", "timestamptz"]},
}
_MOST_DIGITS = 76


@dataclass(frozen=True)
class PostgresColumn:
    sql: SqlColumn
    expressions: list[str]
    dimension_test: str | None  # true where it holds an array that the driver would flatten
    has_number_as_text: bool


def describe_columns(
    connection: Connection, relation: str, fields: Sequence[pa.Field], place: str
) -> list[PostgresColumn]:
    """Returns how to read the fields that the driver found, or refuses one by name."""
    [(encoding, money_scale)] = connection.rows(
        "SELECT current_setting('server_encoding'), scale(0::money::numeric)"
    )
    # The driver tells a NUMERIC's precision only if it is a column by itself.
    paths = [path for f in fields for path in _numeric_paths(f, f"t.{identifier(f.name)}")]
    alone = connection.describe(f"SELECT {', '.join(paths)} FROM {relation}") if paths else []
    numerics = dict(zip(paths, map(decimal_type, alone), strict=True))
    money = pa.decimal128(19, money_scale)
    return [_column(field, numerics, money, encoding == "UTF8", place) for field in fields]


def type_name(field: pa.Field) -> str:
    return str((field.metadata or {}).get(b"POSTGRESQL:type", b"").decode())


def is_numeric(field: pa.Field) -> bool:
    # Inside an array, a domain over NUMERIC goes by its own name.
    return isinstance(field.type, pa.OpaqueType) and field.type.storage_type == pa.string()


def _children(field: pa.Field, path: str) -> list[tuple[pa.Field, str]]:
    """Returns the fields inside an array or a composite, each with SQL of its type."""
    if pa.types.is_list(field.type):
        return [(field.type.value_field, f"({path})[1]")]
    if pa.types.is_struct(field.type) and type_name(field) != "record":
        return [(child, f"({path}).{identifier(child.name)}") for child in field.type]
    return []


def _numeric_paths(field: pa.Field, path: str) -> Iterator[str]:
    if is_numeric(field):
        yield path
    for child, child_path in _children(field, path):
        yield from _numeric_paths(child, child_path)


def decimal_type(field: pa.Field) -> pa.DataType:
    """Returns the decimal that holds every number of a NUMERIC, or text if none does."""
    modifier = int((field.metadata or {}).get(b"POSTGRESQL:typmod", -1)) - 4
    if modifier < 0:
        return pa.string()
    precision, scale = modifier >> 16, ((modifier & 0x7FF) ^ 0x400) - 0x400  # 11 bits, signed
    precision, scale = max(precision, scale, precision - scale), max(scale, 0)
    if precision > _MOST_DIGITS:
        return pa.string()
    return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)


def _column(
    field: pa.Field,
    numerics: Mapping[str, pa.DataType],
    money: pa.DataType,
    is_utf8: bool,
    place: str,
) -> PostgresColumn:
    plain = f"t.{identifier(field.name)}"

    def arrow_type(part: pa.Field, path: str, can_cast: bool = True) -> pa.DataType:
        name = type_name(part)
        if is_numeric(part):
            return numerics[path]
        if name in _READ_AS_TEXT and can_cast:
            return pa.string()
        # The driver takes an anonymous record for a type of the catalog that has this name.
        if isinstance(part.type, pa.OpaqueType) or name == "record" or part.type == pa.struct([]):
            raise _unreadable_error(field, place)
        if pa.types.is_list(part.type) and pa.types.is_nested(part.type.value_type):
            can_cast = False
        inner = [(c.name, arrow_type(c, inside, can_cast)) for c, inside in _children(part, path)]
        if pa.types.is_list(part.type):
            return pa.list_(inner[0][1])
        if pa.types.is_struct(part.type):
            return pa.struct(inner)
        return {"money": money, "oid": pa.uint32(), "interval": INTERVAL}.get(name, part.type)

    kind = arrow_type(field, plain)
    return PostgresColumn(
        _sql_column(field, kind, plain, is_utf8),
        list(_expressions(field, plain)),
        _dimension_test(field, plain),
        any(numerics[path] == pa.string() for path in _numeric_paths(field, plain)),
    )


def _sql_column(field: pa.Field, kind: pa.DataType, plain: str, is_utf8: bool) -> SqlColumn:
    name = type_name(field)
    if name in _PARAMETER_TYPES:
        return SqlColumn(field.name, kind, plain, None, plain, _PARAMETER_TYPES[name])
    if is_numeric(field):
        ordered = plain if pa.types.is_decimal(kind) else None
        return SqlColumn(field.name, kind, plain, None, ordered, "numeric")
    # A cast to text drops the padding of char(n). Other encodings lack characters, or reorder them.
    if kind == pa.string() and is_utf8 and name not in ("bpchar", "char"):
        # Under any collation, the same bytes are equal. That test can use the column's index.
        equal = plain if name in ("text", "varchar") else None
        return SqlColumn(field.name, kind, plain, equal, f'{plain}::text COLLATE "C"', "text")
    return SqlColumn(field.name, kind, plain)


def _dimension_test(field: pa.Field, path: str, depth: int = 0) -> str | None:
    if pa.types.is_list(field.type):
        test = f"array_ndims({path}) > 1"
        rows = f"(SELECT unnest({path}) AS item) AS items{depth}"
        inner = _dimension_test(field.type.value_field, f"items{depth}.item", depth + 1)
        return f"{test} OR EXISTS (SELECT FROM {rows} WHERE {inner})" if inner else test
    tests = (_dimension_test(child, inside, depth) for child, inside in _children(field, path))
    return " OR ".join(filter(None, tests)) or None


def _expressions(field: pa.Field, path: str) -> Iterator[str]:
    """Yields what to select for a column. A composite is a test for null, and then its fields."""
    # The driver's bitmap of null structs is wrong, and too short.
    if pa.types.is_struct(field.type):
        yield f"num_nulls({path}) = 1"  # IS NULL is also true if only all of its fields are
        for child, child_path in _children(field, path):
            yield from _expressions(child, child_path)
    # Text serves a NUMERIC too: the server writes it several times quicker than the driver does.
    elif isinstance(field.type, pa.OpaqueType):
        yield f"{path}::text"
    elif pa.types.is_list(field.type) and isinstance(field.type.value_type, pa.OpaqueType):
        yield f"{path}::text[]"
    else:
        yield path


def _unreadable_error(field: pa.Field, place: str) -> DataError:
    name = type_name(field)
    called = "" if "unnamed<" in name else f" {quoted(name)}"
    column = quoted(identifier(field.name)[1:-1])
    return DataError(
        f"{place}, column {quoted(field.name)}: the driver cannot read its type{called}. Leave it "
        f"out with --columns, or select {column}::text or to_jsonb({column}) in --query."
    )
