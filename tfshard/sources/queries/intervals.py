"""Reads an interval as a struct, since a record cannot hold Arrow's own interval type."""

import numpy as np
import pyarrow as pa

INTERVAL = pa.struct([("months", pa.int32()), ("days", pa.int32()), ("nanoseconds", pa.int64())])
_LAYOUT = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])


def interval_parts(array: pa.Array) -> pa.Array:
    """Returns an array of month_day_nano_interval as one of INTERVAL."""
    stop = array.offset + len(array)
    values = np.frombuffer(array.buffers()[1] or b"", _LAYOUT, stop)[array.offset :]
    parts = [pa.array(np.ascontiguousarray(values[name])) for name in INTERVAL.names]
    return pa.StructArray.from_arrays(parts, fields=list(INTERVAL), mask=array.is_null())
