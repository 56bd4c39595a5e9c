"""Rules out an Iceberg table's manifests and files by `--where`, from partitions and bounds.

pyiceberg takes a condition through the partitions' transforms. Bounds are judged by our own rules,
since pyiceberg's differ for NaN.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyiceberg import expressions, types
from pyiceberg.conversions import from_bytes
from pyiceberg.expressions import BooleanExpression
from pyiceberg.expressions.visitors import (
    expression_evaluator,
    inclusive_projection,
    manifest_evaluator,
)
from pyiceberg.manifest import ManifestFile
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record

from tfshard.sources.lake.iceberg_manifests import FileEntry
from tfshard.sources.lake.iceberg_types import arrow_values
from tfshard.where.conditions import AllOf, AnyOf, Comparison, Condition, IsIn, IsNull
from tfshard.where.evaluation import Mask
from tfshard.where.pruning import ValueRanges, may_match

# Wider than asked: for "<" pyiceberg steps the value by one, which can leave its type's range.
_TESTS: dict[str, Any] = {
    "=": expressions.EqualTo,
    "<": expressions.LessThanOrEqual,
    "<=": expressions.LessThanOrEqual,
    ">": expressions.GreaterThanOrEqual,
    ">=": expressions.GreaterThanOrEqual,
}
_PLAIN = types.IntegerType, types.LongType, types.StringType, types.BooleanType
_TIMES = types.DateType, types.TimestampType, types.TimestamptzType
_LAST_DAY = 2932896  # of the year 9999, past which pyiceberg's transforms overflow
_MICROSECONDS_A_DAY = 86_400_000_000


class Pruner:
    """Tells where rows that meet a bound condition may be."""

    def __init__(
        self,
        where: Condition,
        schema: Schema,
        columns: pa.Schema,
        specs: Mapping[int, PartitionSpec],
    ) -> None:
        self._where, self._columns = where, columns
        self._fields = {field.name: field for field in schema.fields}
        # pyiceberg takes the name "a.b" for a field of "a", if there is one.
        named = {name: f for name, f in self._fields.items() if schema.find_field(name) == f}
        self._tests_of = cache(partial(_partition_tests, _expression(where, named), schema, specs))

    def may_be_in_manifest(self, manifest: ManifestFile) -> bool:
        return self._tests_of(manifest.partition_spec_id)[0](manifest)

    def may_be_in_partition(self, entry: FileEntry) -> bool:
        return self._tests_of(entry.spec_id)[1](entry.partition)

    def may_be_in_files(
        self, entries: Sequence[FileEntry], constants: Sequence[Mapping[str, pa.Scalar]]
    ) -> Mask:
        """Judges the files of one manifest, by their bounds and their partitions' own values."""

        def ranges_of(name: str) -> ValueRanges | None:
            if name in constants[0]:
                return _ranges_of_constants([own[name] for own in constants])
            return _ranges_of_bounds(entries, self._fields[name], self._columns.field(name).type)

        return may_match(self._where, len(entries), ranges_of)


def _partition_tests(
    rows: BooleanExpression, schema: Schema, specs: Mapping[int, PartitionSpec], spec_id: int
) -> tuple[Callable[[ManifestFile], bool], Callable[[Record], bool]]:
    spec = specs[spec_id]
    partitions = inclusive_projection(schema, spec)(rows)
    of_values = expression_evaluator(Schema(*spec.partition_type(schema).fields), partitions, True)
    return manifest_evaluator(spec, schema, partitions), of_values


def _expression(where: Condition, fields: Mapping[str, types.NestedField]) -> BooleanExpression:
    """Returns an expression that every row which meets the condition meets too."""
    always, never = expressions.AlwaysTrue(), expressions.AlwaysFalse()
    if isinstance(where, AllOf | AnyOf):
        parts = [_expression(part, fields) for part in where.parts]
        if isinstance(where, AllOf):
            return expressions.And(always, always, *parts)
        return expressions.Or(never, never, *parts)
    field = fields.get(where.column)
    if field is None or not isinstance(field.field_type, (*_PLAIN, *_TIMES)):
        return always
    test: Any
    if isinstance(where, IsNull):
        test = expressions.NotNull if where.negated else expressions.IsNull
        arguments: list[Any] = []
    elif isinstance(where, IsIn) and not where.negated:
        values = [_literal(value, field) for value in where.values]
        test, arguments = None if None in values else expressions.In, [values]
    elif isinstance(where, Comparison):
        test, arguments = _TESTS.get(where.operator), [_literal(where.value, field)]
    else:
        return always
    return always if test is None or None in arguments else test(field.name, *arguments)


def _literal(value: pa.Scalar, field: types.NestedField) -> Any:
    """Returns a value as pyiceberg takes it, or None if its partition cannot be told for sure."""
    if not isinstance(field.field_type, _TIMES):
        return value.as_py()
    days = value.value // (1 if pa.types.is_date(value.type) else _MICROSECONDS_A_DAY)
    # Early releases of Iceberg put some times before 1970 into the next partition.
    return value.value if 0 < days <= _LAST_DAY else None


def _ranges_of_constants(constants: Sequence[pa.Scalar]) -> ValueRanges:
    values = pa.array(constants, constants[0].type)
    is_null = values.is_null().to_numpy(zero_copy_only=False)
    return ValueRanges(values, values, is_null, ~is_null, may_hide_nan=False)


def _ranges_of_bounds(
    entries: Sequence[FileEntry], field: types.NestedField, type: pa.DataType
) -> ValueRanges | None:
    # Nested columns have statistics only for their leaves. Java orders UUIDs as signed numbers.
    unordered = types.UUIDType, types.GeometryType, types.GeographyType, types.UnknownType
    if not field.field_type.is_primitive or isinstance(field.field_type, unordered):
        return None

    def of_field(statistic: str) -> list[Any]:
        return [(getattr(entry, statistic) or {}).get(field.field_id) for entry in entries]

    def bounds(statistic: str) -> pa.Array:
        return arrow_values([_bound(raw, field.field_type) for raw in of_field(statistic)], type)

    nulls, counts = of_field("null_value_counts"), of_field("value_counts")
    return ValueRanges(
        bounds("lower_bounds"),
        bounds("upper_bounds"),
        np.array([count != 0 for count in nulls]),
        np.array([not total or own != total for own, total in zip(nulls, counts, strict=True)]),
        np.array([count != 0 for count in of_field("nan_value_counts")]),
    )


def _bound(raw: bytes | None, type: Any) -> Any:
    if raw is None or (isinstance(type, types.FixedType) and len(raw) != len(type)):
        return None
    try:
        return from_bytes(type, raw)
    except (struct.error, UnicodeError):  # a date that became a timestamp, or text cut in a letter
        return None
