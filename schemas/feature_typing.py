"""Gives one column its Feature, from its type and its entry in a schema file."""

from dataclasses import replace

import msgspec
import pyarrow as pa

from tfshard.errors import UsageError, quoted
from tfshard.schemas.array_entries import declared_arrays, with_encoding
from tfshard.schemas.encodings import encoded_form
from tfshard.schemas.extensions import extension_names, with_extension_names
from tfshard.schemas.schema import Encoding, Feature, declared_feature
from tfshard.schemas.schema_file import Entry, TensorEntry
from tfshard.schemas.tensors import ELEMENT_TYPES, Shape, Tensor, is_list, is_shaped, tensor_of
from tfshard.schemas.type_names import type_name
from tfshard.schemas.widening import with_children


def declared_as(entry: Entry) -> Feature | None:
    """Returns the input column that a schema file's entry describes, if it gives a type."""
    if (type := entry.arrow_type) is None:
        return None
    if declared_arrays(Feature(entry.column, type, sequence=bool(entry.sequence)), entry, True):
        # Its type is that of the bytes or the flat list.
        entry = msgspec.structs.replace(entry, tensor=None, encoding=None)
    feature = feature_of_column(pa.field(entry.column, type), entry, False, True, False)
    return replace(feature, name=entry.column, key=entry.key if entry.source is None else None)


def as_stored(field: pa.Field, entry: Entry, earlier: Feature | None, as_steps: bool) -> pa.Field:
    """Returns a Ray or Hugging Face tensor column as the lists that store it, if that is asked.

    A schema file asks by giving a type or a shape, and a dataset by having such lists already.
    """
    feature = declared_feature(field)
    if feature is None or feature.tensor is None or not (names := extension_names(field)):
        return field
    type, shape = field.type, feature.tensor.shape
    as_lists = earlier is not None and (earlier.tensor is None or earlier.tensor.shape == (None,))
    if earlier and as_lists and is_list(earlier.type) and is_shaped(type):
        type = pa.list_(type["data"].type.value_type)
    held = tensor_of(type)
    has_steps = held and held.shape and shape and len(held.shape) == len(shape) <= 2
    has_shape = isinstance(entry.tensor, TensorEntry) and entry.tensor.shape is not msgspec.UNSET
    is_asked = entry.type is not None or entry.tensor is False or has_shape
    if as_lists or is_asked or (as_steps and has_steps and entry.tensor is None):
        return with_extension_names(pa.field(field.name, type, field.nullable), names)
    return field


def column_of_arrays(field: pa.Field, entry: Entry, is_from_records: bool) -> Feature | None:
    """Returns how a column holds arrays, if the entry declares its bytes or lists to be such."""
    column = replace(declared_feature(field) or Feature(field.name, field.type), required=False)
    stored = declared_arrays(column, entry, is_from_records)
    if stored and stored.encoding == Encoding("list") and None not in encoded_form(stored).shape:
        return None  # a cast does that
    return stored


def feature_of_arrays(stored: Feature, entry: Entry, as_steps: bool, required: bool) -> Feature:
    """Returns the feature for such a column. A tensor is serialized, unless the entry objects."""
    assert stored.encoding
    encoding = entry.array_encoding and replace(entry.array_encoding, lists=stored.encoding.lists)
    if stored.encoding.lists:
        encoding = stored.encoding
    sequence = stored.sequence or (as_steps and stored.encoding.lists == 1)
    return replace(
        stored,
        name=entry.name,
        key=stored.key if entry.name == stored.name and entry.key is None else entry.key,
        sequence=sequence if entry.sequence is None else entry.sequence,
        required=required,
        media=None,
        encoding=encoding,
    )


def feature_of_column(
    field: pa.Field, entry: Entry, tensor: bool, exact: bool, as_steps: bool
) -> Feature:
    """Returns a column's feature. Raw or zlib bytes stay such while nothing else of it changes."""
    column = declared_feature(field) or Feature(field.name, field.type)
    feature = _typed(replace(column, encoding=None), field, entry, tensor, exact, as_steps)
    if entry.array_encoding:
        return with_encoding(feature, entry.array_encoding)
    is_packed = column.encoding and column.encoding.values != "list"
    is_same = all(getattr(feature, a) == getattr(column, a) for a in ("type", "tensor", "sequence"))
    if is_packed and is_same and not tensor and entry.tensor is None:
        return replace(feature, encoding=column.encoding)
    return feature


def _typed(
    feature: Feature, field: pa.Field, entry: Entry, tensor: bool, exact: bool, as_steps: bool
) -> Feature:
    feature = replace(feature, required=not field.nullable)
    if entry.name != field.name or entry.key is not None:
        feature = replace(feature, name=entry.name, key=entry.key)
    if as_steps and not tensor and entry.tensor is None and (steps := _step_type(feature)):
        feature = replace(feature, type=steps, tensor=None)
    elif feature.tensor and is_shaped(feature.type):
        element = feature.type["data"].type.value_type
        feature = replace(feature, type=feature.tensor.arrow_type(element))
    if (type := entry.arrow_type) is not None and type != feature.type:
        tensor = tensor or (feature.tensor is not None and tensor_of(type) is not None)
        feature = replace(feature, type=type, tensor=None)

    tensor = tensor or feature.tensor is not None
    if isinstance(feature.type, pa.FixedShapeTensorType) or (
        tensor if entry.tensor is None else entry.tensor is not False
    ):
        wanted = entry.tensor if isinstance(entry.tensor, TensorEntry) else TensorEntry()
        feature = _as_tensor(feature, wanted)
    else:
        keep = exact or entry.type is not None
        feature = replace(
            feature, tensor=None, type=feature.type if keep else _narrow(feature.type)
        )
    if entry.sequence is not None:
        return replace(feature, sequence=entry.sequence)
    return replace(feature, sequence=feature.sequence or (as_steps and _has_steps(feature)))


def _step_type(feature: Feature) -> pa.DataType | None:
    """Returns the feature list for an ndarray: a number or a vector for each step, or None."""
    if not feature.tensor or not is_shaped(feature.type) or not feature.tensor.shape:
        return None
    _, *step = feature.tensor.shape
    element = feature.type["data"].type.value_type
    if len(step) > 1 or not all(step) or pa.types.is_fixed_size_binary(element):
        return None
    return pa.list_(pa.list_(element, step[0]) if step else element)


def _has_steps(feature: Feature) -> bool:
    if feature.tensor or not is_list(feature.type):
        return False
    step = feature.type.value_type
    return not pa.types.is_nested(step.value_type if is_list(step) else step)


def _with_element(type: pa.DataType, element: pa.DataType) -> pa.DataType:
    if isinstance(type, pa.FixedShapeTensorType):
        return pa.fixed_shape_tensor(element, type.shape)
    if is_shaped(type):
        return Tensor("bool", None).arrow_type(element)
    return with_children(type, lambda t: _with_element(t, element)) if is_list(type) else element


def _as_tensor(feature: Feature, wanted: TensorEntry) -> Feature:
    type = feature.type
    found = feature.tensor or tensor_of(type)
    if wanted.dtype and (found is None or found.dtype != wanted.dtype):
        type = _with_element(type, ELEMENT_TYPES[wanted.dtype])
        found = found and replace(found, dtype=wanted.dtype)
        found = found or tensor_of(type)
    if found is None:
        raise UsageError(
            f"column {quoted(feature.name)}: {type_name(type)} cannot be a tensor, which holds "
            "numbers, booleans or strings. Give it a tensor dtype in a schema file, or leave it."
        )
    shape = found.shape if wanted.shape is msgspec.UNSET else wanted.shape
    if shape != found.shape and not is_shaped(type):
        flat = found.shape is not None and len(found.shape) == 1
        if flat and shape and len(shape) > 1 and all(shape):
            type = Tensor(found.dtype, shape).arrow_type()
        if (held := tensor_of(type)) is None or not _fits(shape, held.shape):
            raise UsageError(
                f"column {quoted(feature.name)}: {type_name(feature.type)} cannot have the shape "
                f"{list(shape) if shape is not None else 'null'}. Correct the schema file."
            )
    return replace(feature, type=type, tensor=Tensor(found.dtype, shape))


def _fits(shape: Shape | None, held: Shape | None) -> bool:
    if shape is None or held is None or len(shape) != len(held):
        return False
    return all(h is None or s is None or s == h for s, h in zip(shape, held, strict=True))


def _narrow(type: pa.DataType) -> pa.DataType:
    """Returns the type with float32 in place of float64, at any depth."""
    if pa.types.is_map(type):  # keys that differ must stay different
        return pa.map_(type.key_type, type.item_field.with_type(_narrow(type.item_type)))
    return pa.float32() if type == pa.float64() else with_children(type, _narrow)
