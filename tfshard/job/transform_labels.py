"""Keeps a column's labels through the user's transform, unless that has changed its numbers."""

from collections import Counter
from contextlib import suppress

import pyarrow as pa

from tfshard.errors import TransformError, quoted
from tfshard.schemas import Feature, Schema
from tfshard.schemas.casting import CAST_ERRORS, cast
from tfshard.schemas.label_numbers import NO_LABEL, declared_labels, map_leaves
from tfshard.schemas.labels import LabelsByPath, is_name, labels_by_path, leaf_types, with_labels
from tfshard.schemas.schema import declared_feature
from tfshard.schemas.schema_file import SchemaFile

_CHANGED = b"tfshard.labels_changed"  # on an output's field whose numbers are not its input's


def with_true_labels(schema: pa.Schema, output: pa.Table, given: pa.RecordBatch) -> pa.Schema:
    """Returns `schema`, which is for `output`, with its input's names only where they still hold.

    They hold for the same numbers in the same rows, and for a field that the transform has carried
    along as it chose or sorted rows.
    """
    for before in given.schema:
        labels, at = declared_labels(before), schema.get_field_index(before.name)
        if not labels or at < 0:
            continue
        carried = declared_labels(output.schema.field(at))
        if carried and carried != labels:  # the transform has named them itself
            continue
        old = _numbers(given[before.name], labels)
        new = _numbers(output.column(at).combine_chunks(), labels)
        if len(output) == len(given):
            is_changed = old != new and not (carried and _is_reordered(old, new, output, given))
        else:
            is_changed = 0 < len(output) < len(given) and not _are_among(new, old)
        holds = not is_changed and (bool(carried) or len(output) == len(given))
        field = _with_names(schema.field(at), labels if holds else {})
        if is_changed:
            field = field.with_metadata((field.metadata or {}) | {_CHANGED: b""})
        schema = schema.set(at, field)
    return schema


def _numbers(column: pa.Array, labels: LabelsByPath) -> list[pa.Array]:
    found = []

    def note(_: str, values: pa.Array) -> pa.Array:
        with suppress(*CAST_ERRORS):  # pandas makes floats of integers that have a null
            values = cast(values, pa.int64()).fill_null(NO_LABEL)
        found.append(values)
        return values

    map_leaves(column, labels, note)
    return found


def _are_among(new: list[pa.Array], old: list[pa.Array]) -> bool:
    """Whether dropping rows could give these numbers: none is commoner than it was."""

    def counts(numbers: pa.Array) -> Counter[int]:
        values, times = numbers.value_counts().flatten()
        return Counter(dict(zip(values.to_pylist(), times.to_pylist(), strict=True)))

    return [each.type for each in new] == [each.type for each in old] and all(
        counts(ours) <= counts(theirs) for ours, theirs in zip(new, old, strict=True)
    )


def _is_reordered(
    old: list[pa.Array], new: list[pa.Array], output: pa.Table, given: pa.RecordBatch
) -> bool:
    """Whether the same numbers have only moved, together with the rest of their rows."""
    if [each.type for each in old] != [each.type for each in new]:
        return False
    others = [f.name for f in given.schema if f.name in output.schema.names]
    others = [name for name in others if not declared_labels(given.schema.field(name))]
    has_moved = not others or any(
        not output[name].equals(pa.chunked_array([given[name]])) for name in others
    )
    return has_moved and [each.sort() for each in old] == [each.sort() for each in new]


def _with_names(field: pa.Field, labels: LabelsByPath) -> pa.Field:
    feature = declared_feature(field)
    if feature is None or (feature.type != field.type and not feature.tensor):
        feature = Feature(field.name, field.type, required=not field.nullable)
    return field.with_metadata(with_labels(feature, labels).to_arrow().metadata or {})


def without_refused_labels(columns: pa.Schema, declared: SchemaFile | None) -> pa.Schema:
    """Returns a transform's columns without the names that a schema file turns off."""
    for entry in declared.entries if declared else ():
        if entry.labels is False and (at := columns.get_field_index(entry.column)) >= 0:
            columns = columns.set(at, _with_names(columns.field(at), {}))
    return columns


def refuse_changed_labels(output: pa.Schema, first: pa.Schema, place: str) -> None:
    """Raises TransformError if numbers have changed that the first output left with their names."""
    for field in output:
        is_changed = _CHANGED in (field.metadata or {}) and field.name in first.names
        if is_changed and declared_labels(first.field(field.name)):
            raise TransformError(
                f"the transform changed the numbers in column {quoted(field.name)} for the batch "
                f"at {place}, but not for the first, so their labels would be wrong. Return them "
                "under another name, or give the column `labels: false` in a schema file."
            )


def lost_label_warnings(
    given: pa.Schema, output: pa.Schema, schema: Schema, declared: SchemaFile | None
) -> list[str]:
    """Returns a warning for each column that has come out of the transform without its names."""
    refused = {e.column for e in declared.entries if e.labels is False} if declared else set()
    return [
        f"the transform may have changed the numbers in column {quoted(field.name)}, so its labels "
        "are dropped. To name the numbers, give them an integer `type` and list `labels` in a "
        "schema file."
        for field in given
        if field.name not in refused
        if declared_labels(field) and field.name in output.names and field.name in schema.names
        if not declared_labels(output.field(field.name)) and not labels_by_path(schema[field.name])
        if not all(map(is_name, leaf_types(schema[field.name].type).values()))
    ]
