"""Applies a schema file to records that stay as they are, as `tfshard index` leaves them."""

from dataclasses import replace

import msgspec
import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.schemas.array_entries import declared_arrays
from tfshard.schemas.labels import with_declared_labels
from tfshard.schemas.layout import element_type
from tfshard.schemas.media import with_declared_media
from tfshard.schemas.schema import Feature, Schema
from tfshard.schemas.schema_file import Entry, SchemaFile, TensorEntry
from tfshard.schemas.stored_form import needed_keys
from tfshard.schemas.tensors import Tensor, tensor_of
from tfshard.schemas.type_names import type_name

_UNCHANGED = "An index changes no record"


def apply_entries(
    schema: Schema, observed: Schema, declared: SchemaFile
) -> tuple[Schema, list[str]]:
    """Applies the entries that the records agree with, and returns a warning for each other one.

    `schema` has the entries' types already, and `observed` is what the records alone show.
    Raises DataError for a tensor that the records do not hold.
    """
    features = {feature.name: feature for feature in schema}
    by_key = {_key(feature): feature for feature in observed}
    warnings = []
    if declared.record not in (None, schema.record):
        warnings.append(
            f"{declared.name}: `record: {declared.record}` had no effect, and these are read as "
            f"{schema.record} records. {_UNCHANGED}; tfshard convert --record can."
        )
    for entry in declared.entries:
        place = f"{declared.name}, feature {quoted(entry.name)}"
        if (feature := features.get(entry.name)) is None:
            reason = "no record has this name. Correct it, or give its `key` and its `type`"
            if entry.tensor:
                raise DataError(f"{place}: {reason}.")
            warnings.append(f"{place} had no effect: {reason}.")
            continue
        seen = by_key.get(_key(feature))
        if feature.encoding:
            _require_declared_tensor(feature, entry, place)
        elif arrays := _as_arrays(feature, seen, entry, place):
            feature, entry = arrays, msgspec.structs.replace(entry, type=None)
        elif entry.tensor or isinstance(entry.arrow_type, pa.FixedShapeTensorType):
            feature = _as_tensor(feature, seen, entry, place)
        if entry.required and (seen is None or seen.required) and _is_written(feature, by_key):
            feature = replace(feature, required=True)
        features[entry.name] = with_declared_media(with_declared_labels(feature, entry), entry)
        if ignored := _ignored_settings(entry, feature):
            absent = ", and some lack it" * (entry.required and not feature.required)
            warnings.append(
                f"{place}: {' and '.join(ignored)} had no effect, as the records hold "
                f"{_described(feature)}{absent}. {_UNCHANGED}; tfshard convert --schema can."
            )
    return Schema(tuple(features.values()), schema.record), warnings


def _key(feature: Feature) -> tuple[str, bool]:
    return feature.record_key, feature.sequence


def _is_written(feature: Feature, by_key: dict[tuple[str, bool], Feature]) -> bool:
    """Returns whether any record has the feature's key, or that of one of its fields."""
    key = feature.record_key
    return any(name == key or name.startswith(f"{key}/") for name, _ in by_key)


def _described(feature: Feature) -> str:
    held = type_name(feature.type)
    if tensor := feature.tensor:
        shape = "varying rank" if tensor.shape is None else f"shape {list(tensor.shape)}"
        held = f"{tensor.dtype} tensors of {shape}".replace("None", "null")
    return held + " as a feature list" * feature.sequence


def _require_declared_tensor(feature: Feature, entry: Entry, place: str) -> None:
    """Refuses an entry's `tensor` that contradicts the arrays which the feature holds."""
    held = feature.tensor or tensor_of(feature.type)
    if not held or not isinstance(asked := entry.tensor, TensorEntry):
        return
    shape = held.shape if asked.shape is msgspec.UNSET else asked.shape
    if not Tensor(asked.dtype or held.dtype, shape).covers(held):
        raise DataError(
            f"{place}: the records hold {_described(feature)}. {_UNCHANGED}. Correct the entry."
        )


def _as_arrays(feature: Feature, seen: Feature | None, entry: Entry, place: str) -> Feature | None:
    """Returns the feature as arrays, if the entry declares its bytes or flat lists to be such."""
    if seen is None or not (arrays := declared_arrays(seen, entry, is_from_records=True)):
        return None
    if needed_keys(arrays) != needed_keys(seen):
        raise DataError(
            f"{place}: expected {_described(arrays)}, but the records hold {_described(seen)}. "
            f"{_UNCHANGED}. Use tfshard convert --schema."
        )
    return replace(
        feature, type=arrays.type, tensor=arrays.tensor, encoding=arrays.encoding, media=None
    )


def _as_tensor(feature: Feature, seen: Feature | None, entry: Entry, place: str) -> Feature:
    if seen is None or pa.types.is_null(seen.type):  # no record says otherwise
        if feature.tensor is None:
            raise DataError(f"{place}: the records do not tell what it holds. Give it a `type`.")
        return feature
    if seen.tensor is None:
        is_number = element_type(seen.type) in (pa.int64(), pa.float32())
        advice = "Use tfshard convert --schema" if is_number else "Remove the entry"
        raise DataError(
            f"{place}: expected serialized tensors of one dtype, but the records hold "
            f"{_described(seen)}. {_UNCHANGED}. {advice}."
        )
    asked = entry.tensor if isinstance(entry.tensor, TensorEntry) else TensorEntry()
    known = feature.tensor or seen.tensor
    shape = known.shape if asked.shape is msgspec.UNSET else asked.shape
    tensor = Tensor(asked.dtype or known.dtype, shape)
    if not tensor.covers(seen.tensor):
        wanted = _described(replace(seen, tensor=tensor))
        raise DataError(
            f"{place}: expected {wanted}, but the records hold {_described(seen)}. "
            f"{_UNCHANGED}. Correct the entry."
        )
    if tensor == feature.tensor:
        return feature
    type = tensor.arrow_type()
    return replace(feature, type=pa.list_(type) if feature.sequence else type, tensor=tensor)


def _ignored_settings(entry: Entry, feature: Feature) -> list[str]:
    """Returns the settings of an entry that had no effect on its feature."""
    applied = {
        "`type`": entry.type is None or entry.arrow_type == feature.type,
        "`tensor: false`": entry.tensor is not False or feature.tensor is None,
        "`sequence`": entry.sequence in (None, feature.sequence),
        "`key`": entry.key in (None, feature.record_key),
        "`labels`": not entry.labels or with_declared_labels(feature, entry).labels is not None,
        "`encoding`": entry.encoding is None or feature.encoding is not None,
        "`required`": feature.required or not entry.required,
    }
    return [key for key, is_applied in applied.items() if not is_applied]
