"""Decides which Feature each input column becomes."""

import dataclasses
from dataclasses import dataclass, replace
from typing import cast

import pyarrow as pa

from tfshard.errors import DataError, UsageError, quoted
from tfshard.options import Options
from tfshard.schemas.appending import extend, kept_names
from tfshard.schemas.defaults import default_scalar
from tfshard.schemas.extensions import extension_names, refuse_pandas_types
from tfshard.schemas.feature_typing import (
    as_stored,
    column_of_arrays,
    feature_of_arrays,
    feature_of_column,
)
from tfshard.schemas.label_mapping import KnownLabels, LabelMapper, with_label_option
from tfshard.schemas.label_numbers import Numbering
from tfshard.schemas.layout import check_schema, is_bytes
from tfshard.schemas.media import with_appended_media, with_declared_media
from tfshard.schemas.schema import (
    RECORD_METADATA,
    Feature,
    RecordKind,
    Schema,
    listed,
    require_columns,
)
from tfshard.schemas.schema_file import Entry, SchemaFile
from tfshard.schemas.tensors import is_list, nested_types
from tfshard.schemas.type_names import type_name
from tfshard.schemas.type_warnings import type_warnings

_MAX_SCALE = {32: 9, 64: 18, 128: 38, 256: 76}  # by a decimal's bits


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
        field = as_stored(field, entry, earlier.get(entry.name), as_steps and not is_tensor)
        if not declared and entry.name not in earlier:
            refuse_pandas_types(extension_names(field), f"column {quoted(field.name)}")
        if stored := column_of_arrays(field, entry, RECORD_METADATA in (source.metadata or {})):
            arrays[entry.name] = stored
            feature = feature_of_arrays(stored, entry, as_steps, not field.nullable)
        else:
            feature = feature_of_column(field, entry, is_tensor, exact, as_steps)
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
    defaults = {
        e.name: default_scalar(e, features[e.name]) for e in entries if e.default is not None
    }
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
