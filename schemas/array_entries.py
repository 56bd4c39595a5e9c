"""Reads the entries of a schema file that declare arrays: raw bytes, or a flat list to reshape."""

from dataclasses import replace

import msgspec
import pyarrow as pa

from tfshard.errors import UsageError, quoted
from tfshard.schemas.encodings import array_type, stored_parts
from tfshard.schemas.schema import Encoding, Feature
from tfshard.schemas.schema_file import Entry, TensorEntry
from tfshard.schemas.tensors import ELEMENT_TYPES, Shape, Tensor, is_list, tensor_of

_TEXT = (pa.string(), pa.large_string())


def declared_arrays(column: Feature, entry: Entry, is_from_records: bool) -> Feature | None:
    """Returns the feature whose stored form the entry declares this column to be, if it does.

    Records do not tell text from bytes, so their text may be raw bytes. That of a table never is.
    """
    if column.tensor or column.encoding:
        return None
    type, encoding = entry.arrow_type, entry.array_encoding
    if type is not None and encoding and not _holds_bytes(type, True):
        whole = with_encoding(replace(column, type=type, tensor=_tensor(entry, type)), encoding)
        is_raw = encoding.values != "list" and _holds_bytes(column.type, is_from_records)
        return whole if is_raw and len(stored_parts(whole)) == 1 else None
    asked = entry.tensor
    if not isinstance(asked, TensorEntry) or not isinstance(asked.shape, tuple):
        return None
    if type is not None:  # as `tfshard schema` printed it, before `tensor` was added
        column = replace(column, type=type)
    if asked.dtype not in (None, "string") and _holds_bytes(column.type, is_from_records):
        return _from_bytes(column, Tensor(str(asked.dtype), asked.shape), encoding)
    return _from_flat_list(column, asked.dtype, asked.shape)


def with_encoding(feature: Feature, encoding: Encoding) -> Feature:
    """Returns the feature stored in this way. An array outside lists is a tensor."""
    tensor = feature.tensor or (None if encoding.lists else tensor_of(feature.type))
    is_implied_scalar = not feature.tensor and tensor and tensor.shape == ()
    return replace(feature, tensor=None if is_implied_scalar else tensor, encoding=encoding)


def _tensor(entry: Entry, type: pa.DataType) -> Tensor | None:
    held = tensor_of(type)
    if not held or not isinstance(entry.tensor, TensorEntry):
        return None
    shape = held.shape if entry.tensor.shape is msgspec.UNSET else entry.tensor.shape
    return Tensor(entry.tensor.dtype or held.dtype, shape)


def _holds_bytes(type: pa.DataType, takes_text: bool) -> bool:
    """Returns whether this is bytes, or one list of them."""
    item = type.value_type if is_list(type) else type
    is_binary = item in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(item)
    return bool(is_binary or (takes_text and item in _TEXT))


def _from_bytes(column: Feature, tensor: Tensor, encoding: Encoding | None) -> Feature | None:
    shape, lists = tensor.shape or (), int(is_list(column.type))
    counts_values = bool(lists) and len(shape) > 1 and shape[0] is None
    # Other entries ask for text, such as "12", to be parsed: one number from each value.
    is_raw = counts_values or (shape and (column.sequence or not lists))
    if not (encoding.values != "list" if encoding else is_raw):
        return None
    tensor = Tensor(tensor.dtype, shape[counts_values:])
    _require_one_unknown(column, shape[counts_values:], "raw bytes")
    type = array_type(ELEMENT_TYPES[tensor.dtype], tensor, (None,) * lists)
    stored = Encoding(encoding.values if encoding else "bytes", lists)
    return replace(column, type=type, tensor=None if lists else tensor, encoding=stored)


def _from_flat_list(column: Feature, dtype: str | None, shape: Shape) -> Feature | None:
    held = tensor_of(column.type)
    is_flat = held and is_list(column.type) and len(held.shape or ()) == 1 and not column.sequence
    if not held or not is_flat or len(shape) < 2 or 0 in shape:
        return None
    if held.dtype == "string" and dtype not in (None, "string"):
        return None
    _require_one_unknown(column, shape, "a flat list")
    tensor = Tensor(dtype or held.dtype, shape)
    element = column.type.value_type if tensor.dtype == held.dtype else None
    return replace(
        column, type=tensor.arrow_type(element), tensor=tensor, encoding=Encoding("list")
    )


def _require_one_unknown(column: Feature, shape: Shape, what: str) -> None:
    if shape.count(None) > 1:
        raise UsageError(
            f"column {quoted(column.name)}: {what} cannot have the shape {list(shape)}, as a size "
            "tells only one unknown dimension. Correct the schema file."
        )
