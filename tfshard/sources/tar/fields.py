"""Gives each field of a sample its column: a name, a type, and values of that type."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfshard.codec.buffers import fixed_width_array, take
from tfshard.errors import quoted
from tfshard.schemas import Feature
from tfshard.schemas.media import media_of_extension

KEY = "__key__"

_TYPES = {"cls": pa.int64(), "txt": pa.string(), "json": pa.string()}
_BYTES = (pa.binary(), pa.large_binary())
_TEXT = (pa.string(), pa.large_string())
_PLAIN_INTEGER = r"^\s*-?[0-9]{1,18}\s*$"

Refuse = Callable[[int, str], None]  # takes the row of a value that does not fit, and the reason


def column_name(field: bytes) -> str | None:
    """Returns a field's name in lower case, as WebDataset has it. None if no column can have it."""
    try:
        name = field.decode().lower()
    except UnicodeDecodeError:
        return None
    return name if name not in ("", KEY) else None


def last_extension(name: str) -> str:
    return name.rpartition(".")[2]


def arrow_field(name: str, wanted: pa.DataType | None) -> pa.Field:
    """Returns a field's column. `wanted` is its type in a schema file or in the dataset."""
    extension = last_extension(name)
    type = _TYPES.get(extension, pa.binary())
    if wanted in _BYTES:
        type = pa.binary()
    elif wanted in _TEXT:
        type = pa.string()
    elif wanted is not None and pa.types.is_integer(wanted):
        type = pa.int64()
    return _field(name, type)


@lru_cache(1024)
def _field(name: str, type: pa.DataType) -> pa.Field:
    media = media_of_extension(last_extension(name)) if type == pa.binary() else None
    return Feature(name, type, media=media).to_arrow()


def as_type(values: pa.Array, type: pa.DataType, refuse: Refuse) -> pa.Array:
    """Returns members' bytes as a type of `arrow_field`. A value that is refused becomes null."""
    if type == pa.binary():
        return values
    return _texts(values, refuse) if type == pa.string() else _integers(values, refuse)


def _texts(values: pa.Array, refuse: Refuse) -> pa.Array:
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:
        valid = np.ones(len(values), np.bool_)
    for row, value in enumerate(values.to_pylist()):
        try:
            (value or b"").decode()
        except UnicodeDecodeError as error:
            refuse(row, f"is not UTF-8 at byte {error.start:,}")
            valid[row] = False
    return take(values, np.arange(len(values)), valid).cast(pa.string())


def _integers(values: pa.Array, refuse: Refuse) -> pa.Array:
    data = values.buffers()[2]
    if data.to_pybytes().isdigit():  # spares compiling the pattern
        with suppress(pa.ArrowInvalid):
            return values.view(pa.string()).cast(pa.int64())
    if pc.all(pc.match_substring_regex(values, _PLAIN_INTEGER), min_count=0).as_py():
        return pc.ascii_trim_whitespace(values.view(pa.string())).cast(pa.int64())
    numbers, valid = np.zeros(len(values), np.int64), np.zeros(len(values), np.bool_)
    for row, value in enumerate(values.to_pylist()):
        if value is not None:
            try:
                numbers[row], valid[row] = int(value), True  # as WebDataset decodes it
            except (ValueError, OverflowError):
                refuse(row, f"holds {quoted(value[:200])}, which is no 64-bit integer")
    return fixed_width_array(numbers, pa.int64(), valid)
