"""Finds a table's fields in one of its files, which may be older than a change of the schema."""

import json
from collections.abc import Sequence

import pyarrow as pa

from tfshard.schemas.widening import with_children
from tfshard.sources.lake.table import FIELD_ID, STORED_NAMES

# In a field's metadata: its value in the files that lack it, as `packed_default` gives it.
INITIAL_DEFAULT = b"tfshard.initial_default"
# In a schema's metadata: a file without field ids cannot be read. The value is the advice to give.
NEEDS_FIELD_IDS = b"tfshard.needs_field_ids"


def field_id(field: pa.Field) -> bytes | None:
    id: bytes | None = (field.metadata or {}).get(FIELD_ID)
    return id


def stored_positions(wanted: Sequence[pa.Field], stored: Sequence[pa.Field]) -> list[int | None]:
    """Returns where a file, or a struct in it, has each wanted field. None: it lacks that one."""
    ids = [field_id(field) for field in stored]
    by_id = {id: at for at, id in enumerate(ids) if id is not None}
    by_name = {field.name: at for at, field in enumerate(stored)}
    by_lower_name = {field.name.lower(): at for at, field in enumerate(stored)}

    def position(field: pa.Field) -> int | None:
        id = field_id(field)
        if id is not None and id in by_id:
            return by_id[id]
        if names := (field.metadata or {}).get(STORED_NAMES):
            at = next((by_name[name] for name in json.loads(names) if name in by_name), None)
        else:  # Spark ignores case, so the files of one Delta table may differ in it
            at = by_name.get(field.name, by_lower_name.get(field.name.lower()))
        # Under another id, it is a dropped field of the same name.
        return None if at is None or (id is not None and ids[at] is not None) else at

    return [position(field) for field in wanted]


def packed_default(value: pa.Scalar) -> bytes:
    packed: bytes = pa.record_batch([pa.repeat(value, 1)], ["value"]).serialize().to_pybytes()
    return packed


def initial_default(field: pa.Field, type: pa.DataType) -> pa.Scalar | None:
    """Returns the value that a field has in older files. `type` is the one it was packed in."""
    packed = (field.metadata or {}).get(INITIAL_DEFAULT)
    if packed is None:
        return None
    return pa.ipc.read_record_batch(pa.py_buffer(packed), pa.schema([("value", type)]))[0][0]


def without_metadata(schema: pa.Schema) -> pa.Schema:
    """Returns a table's columns without what says where they are stored, at any depth."""

    def bare(type: pa.DataType) -> pa.DataType:
        return with_children(type, bare)

    return pa.schema([pa.field(field.name, bare(field.type), field.nullable) for field in schema])
