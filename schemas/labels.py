"""Class labels: the names that a feature's integers stand for, and how two lists of them merge."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.schemas.schema import Feature, Labels, joint_media
from tfshard.schemas.schema_file import Entry
from tfshard.schemas.tensors import is_list, is_shaped

LabelsByPath = Mapping[str, Labels]  # by the path of a struct's field; "" is the feature itself

_NUMERIC = re.compile(r"\W*+\d[\W\d]*")


def labels_by_path(feature: Feature | None) -> dict[str, Labels]:
    """Returns all of a feature's lists of names."""
    if feature is None:
        return {}
    return ({} if feature.labels is None else {"": feature.labels}) | dict(feature.field_labels)


def with_labels(feature: Feature, labels: LabelsByPath) -> Feature:
    """Returns the feature with those of these lists whose paths lead to its integers."""
    types = leaf_types(feature.type) if labels else {}
    own = {path: names for path, names in labels.items() if is_number(types.get(path))}
    return replace(feature, labels=own.pop("", None), field_labels=own)


def is_number(type: pa.DataType | None) -> bool:
    """Whether values of this type can be the numbers of labels."""
    return type is not None and (pa.types.is_integer(type) or pa.types.is_null(type))


def is_name(type: pa.DataType | None) -> bool:
    """Whether values of this type are text, which labels can number."""
    return type in (pa.string(), pa.large_string())


def has_numeric_name(labels: Labels) -> bool:
    """Whether some name could be taken for a number."""
    return any(map(_NUMERIC.fullmatch, labels))


def field_path(parent: str, name: str) -> str:
    return f"{parent}/{name}" if parent else name


def leaf_types(type: pa.DataType) -> dict[str, pa.DataType]:
    """Returns the types inside all lists, tensors and structs, by their paths."""
    found: dict[str, pa.DataType] = {}
    with_leaves(type, found.setdefault)
    return found


def with_leaves(
    type: pa.DataType, change: Callable[[str, pa.DataType], pa.DataType], path: str = ""
) -> pa.DataType:
    """Returns the type with `change` applied to each of its `leaf_types`."""

    def changed(field: pa.Field, path: str) -> pa.Field:
        return field.with_type(with_leaves(field.type, change, path))

    if isinstance(type, pa.FixedShapeTensorType):
        return pa.fixed_shape_tensor(change(path, type.value_type), type.shape)
    if is_shaped(type):
        return pa.struct([changed(type[0], path), type[1]])
    if pa.types.is_struct(type):
        return pa.struct([changed(field, field_path(path, field.name)) for field in type])
    if pa.types.is_large_list(type):
        return pa.large_list(changed(type.value_field, path))
    if is_list(type):
        return pa.list_(changed(type.value_field, path), getattr(type, "list_size", -1))
    return change(path, type)


def distinct(labels: Labels) -> list[tuple[str, int]]:
    """Pairs each name with its count so far, as two classes may share one: ImageNet's "crane"."""
    seen: Counter[str] = Counter()
    pairs = []
    for name in labels:
        seen[name] += 1
        pairs.append((name, seen[name]))
    return pairs


def merged_labels(first: LabelsByPath, later: LabelsByPath) -> dict[str, Labels]:
    """Returns the first names with their numbers, and after them those that only `later` has."""
    merged = dict(first)
    for path, names in later.items():
        if merged.setdefault(path, names) != names:
            both = dict.fromkeys([*distinct(merged[path]), *distinct(names)])
            merged[path] = tuple(name for name, _ in both)
    return merged


def are_numbered_alike(one: Feature, other: Feature) -> bool:
    """Whether no number has one name in one feature, and another in the other."""
    theirs = labels_by_path(other)
    return all(
        ours[: len(theirs[path])] == theirs[path][: len(ours)]
        for path, ours in labels_by_path(one).items()
        if path in theirs
    )


def with_joint_labels(features: Sequence[Feature]) -> list[Feature]:
    """Gives one feature of several datasets the names of all, and their mark if they agree on one.

    Raises DataError if the datasets number their names differently.
    """
    labels = reduce(merged_labels, map(labels_by_path, features))
    media = joint_media(feature.media for feature in features)
    joint = [replace(with_labels(feature, labels), media=media) for feature in features]
    if not all(map(are_numbered_alike, features, joint)):
        raise DataError(
            f"these datasets number the labels of {quoted(features[0].name)} differently, so they "
            "cannot be read as one. Open each alone, or merge them with tfshard convert, which "
            "renumbers them by name."
        )
    return joint


def with_room_for_labels(feature: Feature) -> Feature:
    """Returns the feature with int64 in place of integers too narrow to number their names."""
    labels = labels_by_path(feature)

    def roomy(path: str, type: pa.DataType) -> pa.DataType:
        if path not in labels or not pa.types.is_integer(type):
            return type
        bits = type.bit_width - pa.types.is_signed_integer(type)
        return type if len(labels[path]) <= 1 << bits else pa.int64()

    if feature.tensor or not labels:  # a tensor's dtype is part of its records
        return feature
    return replace(feature, type=with_leaves(feature.type, roomy))


def with_declared_labels(feature: Feature, entry: Entry) -> Feature:
    """Returns the feature with the names that a schema file's entry lists."""
    labels = {} if entry.labels is False else labels_by_path(feature)
    return with_labels(feature, labels | listed_labels(entry))


def listed_labels(entry: Entry) -> dict[str, Labels]:
    """Returns the lists of names that a schema file's entry has."""
    own = {"": entry.labels} if isinstance(entry.labels, tuple) else {}
    return own | (entry.field_labels or {})


def with_later_labels(old: Feature, new: Feature) -> Feature:
    """Returns a dataset's feature after an append, which may add names at the end of its lists.

    Integers without names stay so, as nothing says that the new names are true of them.
    """
    known = labels_by_path(old)
    later = {path: names for path, names in labels_by_path(new).items() if path in known}
    media = old.media and joint_media([old.media, new.media])
    return replace(with_labels(old, merged_labels(known, later)), media=media)
