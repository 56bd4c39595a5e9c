"""Gives the rows of a user's own ADBC cursor on PostgreSQL the types that a query's would have.

Its statement has run already, so nothing can be cast on the server. What needs that is refused.
"""

from collections.abc import Iterator

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.sources.queries.intervals import INTERVAL
from tfshard.sources.queries.sql.postgresql_types import decimal_type, is_numeric, type_name
from tfshard.sources.queries.sql.postgresql_values import next_column


def is_from_postgresql(schema: pa.Schema) -> bool:
    return all(map(type_name, schema))


def with_exact_types(reader: pa.RecordBatchReader) -> pa.RecordBatchReader:
    """Returns the same rows, and raises DataError at a value that the driver has changed."""
    places = [f"the cursor, column {quoted(name)}" for name in reader.schema.names]
    types = list(map(_exact_type, reader.schema, places))
    schema = pa.schema(zip(reader.schema.names, types, strict=True))

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in reader:
            found = iter(batch.columns)
            arrays = [next_column(found, *column) for column in zip(types, places, strict=True)]
            yield pa.RecordBatch.from_arrays(arrays, schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _exact_type(field: pa.Field, place: str) -> pa.DataType:
    if is_numeric(field):
        return decimal_type(field)
    if pa.types.is_list(field.type):
        return pa.list_(_exact_type(field.type.value_field, place))
    name = type_name(field)
    # These come in the server's binary form, with wrong nulls, and without their decimal point.
    if isinstance(field.type, pa.OpaqueType) or pa.types.is_struct(field.type) or name == "money":
        raise DataError(
            f"{place}: the driver would change its values. Cast it to text in the query, or give "
            "the database's URL and the query to tfshard.convert, which reads more types."
        )
    return {"oid": pa.uint32(), "interval": INTERVAL}.get(name, field.type)
