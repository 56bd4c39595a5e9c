"""Turns records into JSON values, for `tfshard head`."""

import base64
import datetime
import math
from decimal import Decimal
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from tfshard.reader.values.rows import to_rows
from tfshard.schemas import Feature, Schema
from tfshard.schemas.schema import declared_feature

_SHORT_BYTES, _SHORT_TEXT, _SHORT_ITEMS = 48, 400, 40


def json_rows(batch: pa.RecordBatch, short: bool) -> list[dict[str, Any]]:
    features = (
        declared_feature(field) or Feature(field.name, field.type) for field in batch.schema
    )
    schema = Schema(tuple(features))
    styles = {feature.name: _JsonStyle.of(feature.type, short) for feature in schema}
    return [
        {name: _json_value(value, styles[name]) for name, value in row.items()}
        for row in to_rows(batch, schema)
    ]


class _JsonStyle(NamedTuple):
    """How to print a feature's values, where they do not tell by themselves."""

    short: bool  # long values are cut
    exact: bool = False  # its floats are float64
    zoned: bool = False  # NumPy's datetimes are in UTC
    clock: bool = False  # NumPy's timedeltas are times of day

    @classmethod
    def of(cls, type: pa.DataType, short: bool) -> Self:
        leaves = _leaf_types(type)
        times = [leaf for leaf in leaves if pa.types.is_timestamp(leaf) or pa.types.is_date(leaf)]
        zoned = all(getattr(leaf, "tz", None) for leaf in times)
        return cls(short, pa.float64() in leaves, zoned, not any(map(pa.types.is_duration, leaves)))


def _leaf_types(type: pa.DataType) -> list[pa.DataType]:
    type = getattr(type, "storage_type", type)
    inner = [leaf for i in range(type.num_fields) for leaf in _leaf_types(type.field(i).type)]
    return inner or [type]


def _json_value(value: Any, style: _JsonStyle) -> Any:
    if value is None or value is np.ma.masked:
        return None
    if isinstance(value, np.datetime64 | np.timedelta64 | datetime.timedelta):
        return _time_text(value, style)
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        exact = style.exact or value.dtype in (np.float64, np.complex128)
        return _json_value(value.item(), style._replace(exact=exact))
    if isinstance(value, float):
        if not math.isfinite(value):  # JSON has no such numbers
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        # The shortest digits that give this float32 again: 0.1, not 0.10000000149011612.
        return value if style.exact else float(str(np.float32(value)))
    if isinstance(value, complex):
        return [_json_value(value.real, style), _json_value(value.imag, style)]
    if isinstance(value, str):
        cut = style.short and len(value) > _SHORT_TEXT
        return f"{value[:_SHORT_TEXT]}... ({len(value):,} characters)" if cut else value
    if isinstance(value, bytes):
        return _json_bytes(value, style.short)
    if isinstance(value, dict):
        return {key: _json_value(item, style) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        shown = value[:_SHORT_ITEMS] if style.short else value
        rest = [f"... ({len(value):,} items)"] if len(shown) < len(value) else []
        return [_json_value(item, style) for item in shown] + rest
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return format(value, "f")
    return value if isinstance(value, int) else str(value)


def _time_text(value: Any, style: _JsonStyle) -> str:
    if isinstance(value, np.datetime64) and style.zoned:
        return f"{value}+00:00"
    if isinstance(value, np.timedelta64) and style.clock:
        day, _, time = str(np.datetime64(0, "s") + value).partition("T")
        return time if day == "1970-01-01" else str(value)
    return str(value)


def _json_bytes(value: bytes, short: bool) -> dict[str, Any]:
    try:
        if "".join((text := value.decode()).split()).isprintable():
            return {"text": _json_value(text, _JsonStyle(short))}
    except UnicodeDecodeError:
        pass
    if short and len(value) > _SHORT_BYTES:
        return {
            "base64": base64.b64encode(value[:_SHORT_BYTES]).decode() + "...",
            "size": len(value),
        }
    return {"base64": base64.b64encode(value).decode()}
