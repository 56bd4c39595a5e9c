"""Lets pyarrow read a Parquet column of fixed-size lists in which some are null.

Parquet has only one kind of list. pyarrow learns the size from the Arrow schema in the footer, and
then refuses a null list for having no items. So it is given a footer that does not tell the size.
"""

import base64

import pyarrow as pa
import pyarrow.parquet as pq

from tfshard.codec.parquet_pages import varint
from tfshard.errors import DataError, quoted
from tfshard.schemas.casting import cast
from tfshard.schemas.null_sizes import check_padding
from tfshard.schemas.tensors import contains_type
from tfshard.schemas.type_names import type_name
from tfshard.schemas.widening import plain_type, with_children
from tfshard.sources.parquet.opening import as_file
from tfshard.storage.urls import display_url

_ARROW_SCHEMA = b"ARROW:schema"


def has_fixed_list(type: pa.DataType) -> bool:
    return contains_type(type, pa.types.is_fixed_size_list)


def without_list_sizes(metadata: pq.FileMetaData, schema: pa.Schema) -> pq.FileMetaData:
    """Returns the footer of a file with this `schema`, changed so that no list has a fixed size."""
    relaxed = pa.schema([field.with_type(_of_any_length(field.type)) for field in schema])
    stored = _thrift_string(metadata.metadata[_ARROW_SCHEMA])
    wanted = _thrift_string(base64.b64encode(relaxed.serialize()))
    # pyarrow cannot change a footer's metadata. The bytes end with their length, and "PAR1".
    sink = pa.BufferOutputStream()
    metadata.write_metadata_file(sink)
    footer = sink.getvalue().to_pybytes()[4:-8].replace(stored, wanted)
    return pq.read_metadata(as_file(footer))


def with_list_sizes(batch: pa.RecordBatch, schema: pa.Schema, url: str) -> pa.RecordBatch:
    """Gives the lists of a batch from the file at `url` the sizes that `schema` has for them."""
    columns = [
        _cast_to_fixed(array, field, url) if has_fixed_list(field.type) else array
        for array, field in zip(batch.columns, schema, strict=True)
    ]
    fields = [field.with_type(array.type) for field, array in zip(schema, columns, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields, schema.metadata))


def _cast_to_fixed(array: pa.Array, field: pa.Field, url: str) -> pa.Array:
    plain = plain_type(field.type)
    try:
        check_padding(array, plain, field.name)
    except DataError:
        raise DataError(
            f"{display_url(url)}, column {quoted(field.name)}: a null of {type_name(plain)} takes "
            "as much memory as a value, which is too much. Write the column as lists without a "
            "fixed size, or leave it out with --columns."
        ) from None
    result = cast(array, plain if contains_type(field.type, _is_list_view) else field.type)
    # The buffers of an all-null array share their memory, which would hide the batch's size.
    is_shared = result.get_total_buffer_size() < result.nbytes
    return pa.concat_arrays([result]) if is_shared else result


def _is_list_view(type: pa.DataType) -> bool:
    return isinstance(type, pa.ListViewType | pa.LargeListViewType)


def _of_any_length(type: pa.DataType) -> pa.DataType:
    if not has_fixed_list(type):
        return type
    type = with_children(getattr(type, "storage_type", type), _of_any_length)
    return pa.list_(type.value_field) if pa.types.is_fixed_size_list(type) else type


def _thrift_string(value: bytes) -> bytes:
    """Encodes a string as Thrift does: its length as a varint, then its bytes."""
    return varint(len(value)) + value
