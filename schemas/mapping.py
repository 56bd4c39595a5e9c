"""Decides which Feature each input column becomes."""

import dataclasses
from dataclasses import dataclass, replace
from typing import Any, cast

import msgspec
import pyarrow as pa

from tfshard.errors import DataError, UsageError, quoted
from tfshard.options import Options
from tfshard.schemas import casting
from tfshard.schemas.array_entries import declared_arrays, with_encoding
from tfshard.schemas.encodings import encoded_form
from tfshard.schemas.extensions import extension_names, refuse_pandas_types, with_extension_names
from tfshard.schemas.label_mapping import (
    KnownLabels,
    LabelMapper,
    numbered_default,
    with_label_option,
)
from tfshard.schemas.label_numbers import Numbering
from tfshard.schemas.labels import with_later_labels
from tfshard.schemas.layout import check_schema, is_bytes
from tfshard.schemas.media import with_appended_media, with_declared_media
from tfshard.schemas.schema import (
    RECORD_METADATA,
    Encoding,
    Feature,
    RecordKind,
    Schema,
    declared_feature,
    listed,
    require_columns,
)
from tfshard.schemas.schema_file import Entry, SchemaFile, TensorEntry
from tfshard.schemas.tensors import (
    ELEMENT_TYPES,
    Shape,
    Tensor,
    is_list,
    is_shaped,
    nested_types,
    tensor_of,
)
from tfshard.schemas.type_names import type_name
from tfshard.schemas.type_warnings import type_warnings
from tfshard.schemas.widening import widen, with_children

_MAX_SCALE = {32: 9, 64: 18, 128: 38, 256: 76}  # by a decimal's bits
KEPT_ADVICE = (
    "An append keeps the dataset's types: correct the value, or convert all inputs again with "
    "--overwrite"
)


@dataclass(frozen=True)
class ColumnMapping:
    """The schema of a job's output, and where each of its features gets its values."""

    schema: Schema
    columns: tuple[str, ...]  # the input column of each feature
    defaults: dict[str, pa.Scalar]  # by feature
    warnings: tuple[str, ...] = ()
    kept: frozenset[str] = frozenset()  # features whose type an append cannot change
    numberings: dict[str, Numbering] = dataclasses.field(default_factory=dict)  # by feature
    # The features whose labels are the names in their rows, as in LabelMapper.
    searched: dict[str, pa.DataType | None] = dataclasses.field(default_factory=dict)
    # By feature, how its column holds arrays, if that is as raw bytes or as flat lists.
    arrays: dict[str, Feature] = dataclasses.field(default_factory=dict)


def kept_names(previous: Schema | None) -> frozenset[str]:
    """Returns the features whose type an append cannot change: all that ever had a value."""
    return frozenset(f.name for f in previous or () if not pa.types.is_null(f.type))


def _narrow(type: pa.DataType) -> pa.DataType:
    """Returns the type with float32 in place of float64, at any depth."""
    if pa.types.is_map(type):  # keys that differ must stay different
        return pa.map_(type.key_type, type.item_field.with_type(_narrow(type.item_type)))
    return pa.float32() if type == pa.float64() else with_children(type, _narrow)


def map_columns(
    source: pa.Schema,
    options: Options,
    declared: SchemaFile | None,
    previous: Schema | None,
    known_labels: KnownLabels | None = None,
) -> ColumnMapping:
    """Decides the output's schema from the input's columns, the options and any schema file.

    `previous` is the schema of the dataset that is appended to.
    """
    if declared:
        entries = declared.entries
        known = previous.names if previous else []
        needed = [e.column for e in entries if e.default is None and e.name not in known]
        require_columns(needed, source.names, declared.name)
    else:
        chosen = options.columns if options.columns and not options.transform else source.names
        require_columns(chosen, source.names, "--columns")
        entries = tuple(Entry(name) for name in chosen)
    require_columns(options.tensor, [entry.name for entry in entries], "--tensor")
    entries = with_label_option(entries, options.labels, previous)
    labels = LabelMapper(previous, known_labels or KnownLabels())

    stored_kind = (source.metadata or {}).get(RECORD_METADATA, b"").decode(errors="replace")
    if stored_kind not in ("example", "sequence") and (stored_kind != "raw" or len(entries) != 1):
        stored_kind = "example"
    record = options.record or (declared and declared.record) or (previous and previous.record)
    kind = cast(RecordKind, record or stored_kind)
    # Columns that came out of records are float64 only where they were stored exactly.
    exact = (
        options.lossless or not options.writes_records or RECORD_METADATA in (source.metadata or {})
    )

    if kind != "sequence" and not options.record and (steps := [e for e in entries if e.sequence]):
        raise UsageError(
            f"feature {quoted(steps[0].name)}: `sequence: true` needs `record: sequence` at the "
            "top of the schema file."
        )
    fields = {field.name: field for field in source}
    kept = kept_names(previous)
    earlier = {feature.name: feature for feature in previous or () if feature.name in kept}
    features, columns, arrays = {}, {}, {}
    for entry in entries:
        field = fields.get(entry.column, pa.field(entry.column, pa.null()))
        as_steps = kind == "sequence" and stored_kind != "sequence"
        is_tensor = entry.name in options.tensor
        field = _as_stored(field, entry, earlier.get(entry.name), as_steps and not is_tensor)
        if not declared and entry.name not in earlier:
            refuse_pandas_types(extension_names(field), f"column {quoted(field.name)}")
        if stored := _column_of_arrays(field, entry, RECORD_METADATA in (source.metadata or {})):
            arrays[entry.name] = stored
            feature = _feature_of_arrays(stored, entry, as_steps, not field.nullable)
        else:
            feature = _feature(field, entry, is_tensor, exact, as_steps)
        feature = with_declared_media(labels.labelled(feature, entry, field), entry)
        feature = replace(feature, required=entry.required if declared else feature.required)
        features[entry.name] = feature if kind == "sequence" else replace(feature, sequence=False)
        columns[entry.name] = entry.column
    warnings = []
    if previous:
        if lacking := [f.name for f in previous if columns.get(f.name) not in fields]:
            warnings.append(f"the appended inputs lack {listed(lacking)}: those values are null.")
        if fields and len(lacking) == len(previous):
            warnings.append(_no_common_column_warning(list(features), options))
        extended = extend(previous, Schema(tuple(features.values()), kind))
        features, unmarked = with_appended_media(extended, features, entries)
        warnings += unmarked
    schema = Schema(tuple(features.values()), kind)
    _check_raw(schema)
    check_schema(schema)
    for feature in schema:
        for type in nested_types(feature.type):
            _check_scale(type, feature.name)

    if kind == "sequence" and not any(feature.sequence for feature in schema):
        warnings.append("--record sequence: no column is a list of steps, so all are context.")
    for entry in entries:
        if entry.type and entry.column in fields:
            absent = _absent_fields(features[entry.name].type, fields[entry.column].type)
            warnings += [
                f"column {quoted(entry.column)} has no field {quoted(name)}: its values are null."
                for name in absent
            ]
    pairs = [(fields[columns[f.name]], f) for f in schema if columns.get(f.name) in fields]
    warnings += type_warnings(pairs, kept, {entry.name for entry in entries if entry.type})
    defaults = {e.name: _default(e, features[e.name]) for e in entries if e.default is not None}
    sources = tuple(columns.get(name, name) for name in features)
    told = (*warnings, *labels.warnings)
    return ColumnMapping(
        schema, sources, defaults, told, kept, labels.numberings, labels.searched, arrays
    )


def _no_common_column_warning(names: list[str], options: Options) -> str:
    """Returns the warning for an append that fills none of the dataset's columns.

    After a transform this is a mistake for certain, and raises DataError.
    """
    if options.transform:  # it is the same transform, so it has passed on a name that changed
        raise DataError(
            f"the transform gives {listed(names)}, and none of the dataset's columns. A .npy "
            'file\'s column is named after the file, or "data" if there are several: let the '
            "transform name its output."
        )
    return (
        "the appended inputs have no column in common with the dataset, and an append adds rows. "
        "To set tables side by side, convert one with --zip and the other."
    )


def declared_as(entry: Entry) -> Feature | None:
    """Returns the input column that a schema file's entry describes, if it gives a type."""
    if (type := entry.arrow_type) is None:
        return None
    if declared_arrays(Feature(entry.column, type, sequence=bool(entry.sequence)), entry, True):
        # Its type is that of the bytes or the flat list.
        entry = msgspec.structs.replace(entry, tensor=None, encoding=None)
    feature = _feature(pa.field(entry.column, type), entry, False, True, False)
    return replace(feature, name=entry.column, key=entry.key if entry.source is None else None)


def _absent_fields(wanted: pa.DataType, found: pa.DataType) -> list[str]:
    """Returns the struct fields that a schema file names and the input lacks, as by a typo."""
    if is_list(wanted) and is_list(found):
        return _absent_fields(wanted.value_type, found.value_type)
    if not (pa.types.is_struct(wanted) and pa.types.is_struct(found)):
        return []
    types = {field.name: field.type for field in found}
    return [
        name
        for f in wanted
        for name in (_absent_fields(f.type, types[f.name]) if f.name in types else [f.name])
    ]


def _as_stored(field: pa.Field, entry: Entry, earlier: Feature | None, as_steps: bool) -> pa.Field:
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


def _column_of_arrays(field: pa.Field, entry: Entry, is_from_records: bool) -> Feature | None:
    """Returns how a column holds arrays, if the entry declares its bytes or lists to be such."""
    column = replace(declared_feature(field) or Feature(field.name, field.type), required=False)
    stored = declared_arrays(column, entry, is_from_records)
    if stored and stored.encoding == Encoding("list") and None not in encoded_form(stored).shape:
        return None  # a cast does that
    return stored


def _feature_of_arrays(stored: Feature, entry: Entry, as_steps: bool, required: bool) -> Feature:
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


def _feature(field: pa.Field, entry: Entry, tensor: bool, exact: bool, as_steps: bool) -> Feature:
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


def extend(previous: Schema, added: Schema) -> dict[str, Feature]:
    """Returns the features after an append: the earlier ones, then the new ones as optional."""
    if added.record != previous.record:
        raise DataError(
            f"the dataset holds {previous.record} records, and the new ones would be "
            f"{added.record} records. Convert them into a new dataset."
        )
    features = {feature.name: feature for feature in previous}
    for new in added:
        old = features.setdefault(new.name, replace(new, required=False))
        if pa.types.is_null(old.type):  # it never had a value, so no record says otherwise
            features[new.name] = replace(new, required=False)
        elif not pa.types.is_null(new.type) and not _appendable(old, new):
            raise DataError(
                f"column {quoted(new.name)}: the dataset has {type_name(old.type)}, and the new "
                f"inputs have {type_name(new.type)}. Cast it with --schema, or convert all "
                "inputs again with --overwrite."
            )
        else:
            features[new.name] = with_later_labels(old, new)
    return features


def _appendable(old: Feature, new: Feature) -> bool:
    if old.tensor and new.tensor:
        return old.tensor.dtype == new.tensor.dtype
    wide = widen(old.type, new.type)
    return wide is not None and len([*nested_types(wide)]) == len([*nested_types(old.type)])


def _check_raw(schema: Schema) -> None:
    if schema.record == "raw" and (len(schema) != 1 or not is_bytes(schema.features[0].type)):
        found = ", ".join(f"{quoted(f.name)} ({type_name(f.type)})" for f in schema.features[:5])
        raise UsageError(
            f"--record raw takes one column of bytes or text, found {found or 'none'}. "
            "Name it with --columns."
        )


def _check_scale(type: pa.DataType, name: str) -> None:
    """Refuses a decimal with a scale for which Arrow writes a complaint in place of digits."""
    if pa.types.is_decimal(type) and abs(type.scale) > (most := _MAX_SCALE[type.bit_width]):
        raise DataError(
            f"column {quoted(name)}: a record cannot hold {type_name(type)}, whose scale is not "
            f"from -{most} to {most}. Cast the column, or leave it out."
        )


def _respell_default(value: Any, type: pa.DataType) -> Any:
    """Respells the values that YAML and Arrow write differently: `no`, `.nan` and maps."""
    if isinstance(value, str) and pa.types.is_boolean(type):
        words = {"yes": "true", "on": "true", "no": "false", "off": "false"}
        return words.get(value.lower(), value)
    if isinstance(value, str) and pa.types.is_floating(type):
        return value.lower().replace(".nan", "nan").replace(".inf", "inf")
    if isinstance(value, list) and is_list(type):
        return [_respell_default(item, type.value_type) for item in value]
    if isinstance(value, dict) and pa.types.is_map(type):
        key, item = type.key_field.name, type.item_field.name
        return [{key: k, item: _respell_default(v, type.item_type)} for k, v in value.items()]
    if isinstance(value, dict) and pa.types.is_struct(type):
        types = {field.name: field.type for field in type}
        if not value.keys() <= types.keys():
            raise pa.ArrowInvalid("no such field")
        return {name: _respell_default(item, types[name]) for name, item in value.items()}
    return value


def _default(entry: Entry, feature: Feature) -> Any:
    if pa.types.is_null(feature.type):
        raise UsageError(
            f"feature {quoted(entry.name)}: the input has no value that tells its type. "
            "Give it a type beside its default."
        )
    try:
        default = numbered_default(entry.default, feature)
        written = pa.array([_respell_default(default, feature.type)])
        return casting.cast(written, feature.type)[0]
    except casting.CAST_ERRORS:
        raise UsageError(
            f"feature {quoted(entry.name)}: its default, {quoted(entry.default)}, is not "
            f"{type_name(feature.type)}. Correct the schema file."
        ) from None
