"""Lets pyarrow read a Parquet column of fixed-size lists in which some are null.

Parquet has only one kind of list. pyarrow learns the size from the Arrow schema in the footer, and
then refuses a null list for having no items. So it is given a footer that does not tell the size.
"""

import base64

import pyarrow as pa
import pyarrow.parquet as pq

from tfshard.schemas.casting import cast
from tfshard.schemas.widening import plain_type, with_children

_ARROW_SCHEMA = b"ARROW:schema"


def has_fixed_list(type: pa.DataType) -> bool:
    type = getattr(type, "storage_type", type)
    children = (type.field(i).type for i in range(type.num_fields))
    return pa.types.is_fixed_size_list(type) or any(map(has_fixed_list, children))


def without_list_sizes(metadata: pq.FileMetaData, schema: pa.Schema) -> pq.FileMetaData:
    """The footer of a file with this `schema`, with all its lists of any length."""
    relaxed = pa.schema([field.with_type(_of_any_length(field.type)) for field in schema])
    stored = _thrift_string(metadata.metadata[_ARROW_SCHEMA])
    wanted = _thrift_string(base64.b64encode(relaxed.serialize()))
    # pyarrow cannot change a footer's metadata. The bytes end with their length, and "PAR1".
    sink = pa.BufferOutputStream()
    metadata.write_metadata_file(sink)
    footer = sink.getvalue().to_pybytes()[4:-8].replace(stored, wanted)
    file = b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1"
    return pq.read_metadata(pa.BufferReader(file))


def with_list_sizes(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Gives the lists of a batch the sizes that `schema` has for its columns."""
    fields = [f.with_type(plain_type(f.type)) if has_fixed_list(f.type) else f for f in schema]
    columns = [
        _sized(array, field.type) for array, field in zip(batch.columns, fields, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields, schema.metadata))


def _sized(array: pa.Array, type: pa.DataType) -> pa.Array:
    result = cast(array, type)
    # Nothing but nulls gives buffers that share their memory, which would hide the batch's size.
    is_shared = result is not array and result.get_total_buffer_size() < result.nbytes
    return pa.concat_arrays([result]) if is_shared else result


def _of_any_length(type: pa.DataType) -> pa.DataType:
    if not has_fixed_list(type):
        return type
    type = with_children(getattr(type, "storage_type", type), _of_any_length)
    return pa.list_(type.value_field) if pa.types.is_fixed_size_list(type) else type


def _thrift_string(value: bytes) -> bytes:
    """The value after its length, as a varint."""
    length, prefix = len(value), bytearray()
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length]) + value
