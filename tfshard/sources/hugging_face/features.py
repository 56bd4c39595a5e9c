"""Reads the class names, images, audio and shapes that a schema's `huggingface` metadata declares.

The metadata outlives what pyarrow does to a table. So, as in `datasets`, it counts only for a
column that still has the declared type. Nothing here imports `datasets`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from tfshard.errors import quoted
from tfshard.schemas.extensions import (
    HUGGING_FACE_ARRAYS,
    extension_name,
    hugging_face_tensor,
    with_extension_names,
)
from tfshard.schemas.schema import FEATURE_METADATA, Feature, Labels, MediaKind
from tfshard.schemas.tensors import is_list
from tfshard.schemas.widening import plain_type

METADATA_KEY = b"huggingface"
_MEDIA: dict[str, MediaKind] = {"Image": "image", "Audio": "audio"}
_LISTS = ("List", "LargeList", "Sequence")
_DAMAGED = (
    "a file's Hugging Face metadata is damaged, so no class names, images or audio are taken from "
    "it. Declare them in a schema file."
)


class _Info(msgspec.Struct):
    features: dict[str, Any] | None = None


class _Metadata(msgspec.Struct):
    info: _Info | None = None


@dataclass(frozen=True)
class _Leaf:
    """A ClassLabel, Image or Audio at some depth of a column."""

    path: tuple[str, ...]  # the fields of the structs around it
    declared: dict[str, Any]
    type: pa.DataType | None  # what the column holds in its place, if it has that place


class _Declared(NamedTuple):
    field_metadata: dict[int, dict[bytes, bytes]]  # by a column's position
    warnings: tuple[str, ...]


def with_declared_features(schema: pa.Schema) -> tuple[pa.Schema, tuple[str, ...]]:
    """Returns the schema with a Feature on each column that declares one, and any warnings."""
    if METADATA_KEY not in (schema.metadata or {}):
        return schema, ()
    added, warnings = _read_metadata(schema.serialize().to_pybytes())
    for at, metadata in added.items():
        schema = schema.set(at, schema.field(at).with_metadata(metadata))
    return schema, warnings


def with_own_features(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Returns a batch whose columns carry the Features that its file declares."""
    if METADATA_KEY not in (batch.schema.metadata or {}) or not batch.num_columns:
        return batch
    return pa.RecordBatch.from_arrays(batch.columns, schema=with_declared_features(batch.schema)[0])


@lru_cache(maxsize=8)
def _read_metadata(serialized_schema: bytes) -> _Declared:
    schema = pa.ipc.read_schema(pa.py_buffer(serialized_schema))
    try:
        info = msgspec.json.decode(schema.metadata[METADATA_KEY], type=_Metadata).info
    except (ValueError, RecursionError):
        return _Declared({}, (_DAMAGED,))
    features = (info and info.features) or {}
    added, warnings = {}, list[str]()
    for at, field in enumerate(schema):
        if field.name in features and FEATURE_METADATA not in (field.metadata or {}):
            marked = _marked_field(field, features[field.name], warnings)
            if marked is not None:
                added[at] = marked.metadata
    return _Declared(added, tuple(dict.fromkeys(warnings)))


def _marked_field(field: pa.Field, declared: Any, warnings: list[str]) -> pa.Field | None:
    """Returns a field with the column's Feature. Adds a warning for each part that is not kept."""
    try:
        feature = Feature(field.name, plain_type(field.type))
    except ValueError:
        return None  # refused by name when the columns are merged
    if (array := HUGGING_FACE_ARRAYS.get(_kind(declared) or "")) is not None:
        # Its extension type tells the shape, but before datasets 2.14.7 that was a pickle.
        if extension_name(field) not in ("", "arrow.py_extension_type"):
            return None
        tensor = hugging_face_tensor(declared.get("shape"), feature.type)
        if tensor is None:
            return None
        return with_extension_names(replace(feature, tensor=tensor).to_arrow(), [array])
    for leaf in _leaves(declared, feature.type):
        kind, place = leaf.declared["_type"], quoted("/".join((field.name, *leaf.path)))
        if not _has_declared_type(leaf):
            warnings.append(
                f"column {place} does not have the type of the {kind} that its Hugging Face "
                "metadata declares, so it is stored as plain values."
            )
        elif kind in _MEDIA and leaf.path:
            warnings.append(
                f"the {kind} in {place} keeps its bytes, but decode=True leaves it alone, as it "
                "is inside a struct. To have it decoded, make it a column, as with flatten()."
            )
        elif kind in _MEDIA:
            feature = replace(feature, media=_MEDIA[kind])
        elif (names := _class_names(leaf.declared)) is None:
            warnings.append(
                f"the class names of {place} are not kept, as its Hugging Face metadata has no "
                "list of distinct names. Give `labels` in a schema file."
            )
        elif leaf.path:
            paths = {**feature.field_labels, "/".join(leaf.path): names}
            feature = replace(feature, field_labels=paths)
        else:
            feature = replace(feature, labels=names)
    metadata = feature.to_arrow().metadata
    return field.with_metadata((field.metadata or {}) | metadata) if metadata else None


def _kind(declared: Any) -> str | None:
    """Returns the class of a feature. A struct has none, though it may have a field "_type"."""
    kind = declared.get("_type") if isinstance(declared, dict) else None
    return kind if isinstance(kind, str) else None


def _leaves(declared: Any, type: pa.DataType) -> Iterator[_Leaf]:
    """Walks a declared feature and a column's type together."""
    waiting: list[tuple[tuple[str, ...], Any, pa.DataType | None]] = [((), declared, type)]
    while waiting:
        path, declared, held = waiting.pop()
        kind = _kind(declared)
        is_struct = held is not None and pa.types.is_struct(held)
        if kind == "ClassLabel" or kind in _MEDIA:
            yield _Leaf(path, declared, held)
        elif kind in _LISTS or (isinstance(declared, list) and len(declared) == 1):
            item = declared.get("feature") if kind else declared[0]
            if kind == "Sequence" and is_struct and isinstance(item, dict) and not _kind(item):
                # Before datasets 4, a Sequence of a dict was stored as a struct of lists.
                waiting.append((path, {name: [each] for name, each in item.items()}, held))
            else:
                waiting.append((path, item, _item_type(held)))
        elif kind is None and isinstance(declared, dict):
            types = {field.name: field.type for field in held or ()} if is_struct else {}
            waiting += [
                ((*path, name), each, types.get(name))
                for name, each in reversed(declared.items())
                if name in types or not is_struct  # a field that was dropped loses nothing
            ]


def _item_type(type: pa.DataType | None) -> pa.DataType | None:
    return type.value_type if type is not None and is_list(type) else None


def _has_declared_type(leaf: _Leaf) -> bool:
    if leaf.declared["_type"] not in _MEDIA:
        return bool(leaf.type == pa.int64())
    if leaf.type is None or not pa.types.is_struct(leaf.type):
        return False
    types = {field.name: field.type for field in leaf.type}
    return types.get("bytes") in (pa.binary(), pa.large_binary())


def _class_names(declared: dict[str, Any]) -> Labels | None:
    names = declared.get("names")
    if not isinstance(names, list) or not all(isinstance(n, str | int | float) for n in names):
        return None
    labels = tuple(map(str, names))  # as `datasets` spells a name that is a number
    return labels if len(set(labels)) == len(labels) else None
