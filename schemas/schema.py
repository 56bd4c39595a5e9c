"""Schema and Feature, with their forms as plain data, as Arrow metadata and as text."""

import json
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, Literal, Self, get_args

import pyarrow as pa

from tfshard.amounts import counted
from tfshard.errors import DataError, UsageError, printable, quoted
from tfshard.schemas.tensors import Tensor
from tfshard.schemas.type_names import parse_type, type_name

RecordKind = Literal["example", "sequence", "raw"]
MediaKind = Literal["image", "gray", "rgba", "audio"]  # each is also a form that `decode` takes
EncodedValues = Literal["list", "bytes", "zlib"]
Labels = tuple[str, ...]  # the names of classes, by their numbers

# Arrow and Parquet metadata, on a field and on a schema, that carries what a type cannot say.
FEATURE_METADATA = b"tfshard.feature"
RECORD_METADATA = b"tfshard.record"

RECORD_NAMES = {"example": "Example", "sequence": "SequenceExample", "raw": "raw"}
ENCODING_NAMES = {"list": "flat list", "bytes": "raw bytes", "zlib": "zlib bytes"}
_MAX_PRINTED_FEATURES = 60


@dataclass(frozen=True)
class Encoding:
    """How records hold a feature's arrays, where another program chose. See `encodings.py`."""

    values: EncodedValues  # a flat list, little-endian bytes, or those bytes compressed
    lists: int = 0  # so many outer lists of its type are no part of an array

    def to_plain(self) -> Any:
        return {"values": self.values, "lists": self.lists} if self.lists else self.values

    @classmethod
    def from_plain(cls, plain: Any) -> Self:
        encoding = cls(**plain) if isinstance(plain, dict) else cls(plain)
        if encoding.values not in get_args(EncodedValues) or not isinstance(encoding.lists, int):
            raise TypeError(f"{quoted(plain)} is no encoding")
        return encoding


@dataclass(frozen=True)
class Feature:
    """One column of a dataset, and how a record holds it."""

    name: str
    type: pa.DataType  # as it is read back; float64 here is exact, float32 may have been narrowed
    tensor: Tensor | None = None
    sequence: bool = False  # a feature list of a SequenceExample, one step per list item
    key: str | None = None  # its name in the record, where that is not `name`
    required: bool = False  # never null
    labels: Labels | None = None  # what its integers stand for, in lists too
    media: MediaKind | None = None  # its bytes, or its structs' field `bytes`, are such files
    # The labels of integers inside its structs, by the fields' names with "/" between them.
    field_labels: Mapping[str, Labels] = field(default_factory=dict, hash=False)
    encoding: Encoding | None = None

    @property
    def record_key(self) -> str:
        """The name that it has in a record."""
        return self.name if self.key is None else self.key

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = {"name": self.name, "type": type_name(self.type)}
        if self.tensor:
            shape = None if self.tensor.shape is None else list(self.tensor.shape)
            plain["tensor"] = {"dtype": self.tensor.dtype, "shape": shape}
        if self.key is not None:
            plain["key"] = self.key
        plain |= {flag: True for flag in ("sequence", "required") if getattr(self, flag)}
        if self.media:
            plain["media"] = self.media
        if self.labels is not None:
            plain["labels"] = list(self.labels)
        if self.field_labels:
            plain["field_labels"] = {path: list(own) for path, own in self.field_labels.items()}
        if self.encoding:
            plain["encoding"] = self.encoding.to_plain()
        return plain

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> Self:
        tensor = None
        if "tensor" in plain:
            shape = plain["tensor"]["shape"]
            tensor = Tensor(plain["tensor"]["dtype"], None if shape is None else tuple(shape))
        return cls(
            plain["name"],
            parse_type(plain["type"]),
            tensor,
            plain.get("sequence", False),
            plain.get("key"),
            plain.get("required", False),
            tuple(plain["labels"]) if "labels" in plain else None,
            plain.get("media"),
            {path: tuple(own) for path, own in plain.get("field_labels", {}).items()},
            Encoding.from_plain(plain["encoding"]) if "encoding" in plain else None,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # pyarrow's own pickling forgets that the items of a large or fixed list are never null.
        return Feature.from_dict, (self.to_dict(),)

    def to_arrow(self) -> pa.Field:
        special = self != Feature(self.name, self.type, required=self.required)
        metadata = {FEATURE_METADATA: json.dumps(self.to_dict())} if special else None
        return pa.field(self.name, self.type, not self.required, metadata)


@dataclass(frozen=True)
class Schema:
    """The features of a dataset, in column order. A raw schema has one, of bytes."""

    features: tuple[Feature, ...]
    record: RecordKind = "example"

    def __repr__(self) -> str:
        title = f"Schema of {RECORD_NAMES[self.record]} records, {counted(len(self), 'feature')}"
        return "\n".join([title, *feature_lines(self)])

    def __iter__(self) -> Iterator[Feature]:
        return iter(self.features)

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, name: str) -> Feature:
        return {feature.name: feature for feature in self}[name]

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self]

    def select(self, names: Iterable[str]) -> "Schema":
        """Returns a schema of only these features, in this order."""
        by_name = {feature.name: feature for feature in self}
        names = list(dict.fromkeys(names))
        require_columns(names, self.names)
        return Schema(tuple(by_name[name] for name in names), self.record)

    def to_dict(self) -> dict[str, Any]:
        return {"record": self.record, "features": [feature.to_dict() for feature in self]}

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> Self:
        return cls(tuple(map(Feature.from_dict, plain["features"])), plain["record"])

    def to_arrow(self) -> pa.Schema:
        """Returns the schema of decoded batches. Its metadata keeps record kind and encodings."""
        return pa.schema([f.to_arrow() for f in self], {RECORD_METADATA: self.record})


def feature_lines(schema: Schema) -> list[str]:
    """Returns an indented, aligned line for each feature. Those of a wide schema are cut short."""
    shown = schema.features[:_MAX_PRINTED_FEATURES]
    width = max((len(printable(feature.name)) for feature in shown), default=0)
    lines = [f"  {printable(f.name):{width}}  {printable(describe_feature(f))}" for f in shown]
    if hidden := len(schema) - len(shown):
        lines.append(f"  ... and {hidden:,} more")
    return lines


def joint_media(marks: Iterable[MediaKind | None]) -> MediaKind | None:
    """Returns the mark that is true of the files of all these marks. A None says nothing."""
    kinds = {mark for mark in marks if mark}
    if len(kinds) > 1:
        return None if "audio" in kinds else "image"
    return next(iter(kinds), None)


def describe_feature(feature: Feature) -> str:
    """Returns all of a feature but its name, as in `float32, required`."""
    parts = [type_name(feature.type)]
    if tensor := feature.tensor:
        shape = "any shape" if tensor.shape is None else f"shape {list(tensor.shape)}"
        parts = [f"{tensor.dtype} tensor of {shape}".replace("None", "?")]
    if feature.sequence:
        parts.append("one for each step" if feature.tensor else "feature list")
    if feature.encoding:
        parts.append(ENCODING_NAMES[feature.encoding.values])
    if feature.media:
        parts.append(feature.media)
    if feature.labels is not None:
        parts.append(_describe_labels(feature.labels))
    parts += [f"{path} has {_describe_labels(own)}" for path, own in feature.field_labels.items()]
    if feature.required:
        parts.append("required")
    if feature.key is not None:
        parts.append(f"stored as {quoted(feature.key)}")
    return ", ".join(parts)


def _describe_labels(labels: Labels) -> str:
    return f"{counted(len(labels), 'label')} ({listed(list(labels))})"


def declared_feature(field: pa.Field) -> Feature | None:
    """Returns the Feature that an Arrow field carries in its metadata, if it has one."""
    if not field.metadata or FEATURE_METADATA not in field.metadata:
        return None
    try:
        feature = Feature.from_dict(json.loads(field.metadata[FEATURE_METADATA]))
    except (ValueError, KeyError, TypeError):
        raise DataError(
            f"column {quoted(field.name)}: its tfshard metadata is damaged. Remove the metadata."
        ) from None
    key = feature.key if feature.name == field.name else None
    return replace(feature, name=field.name, key=key, required=not field.nullable)


def unused_name(name: str, taken: Container[str]) -> str:
    """Returns `name` with as many underscores appended as it takes to be free."""
    while name in taken:
        name += "_"
    return name


def listed(names: list[str]) -> str:
    """Returns the first five names, quoted, and a count of the rest."""
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(map(quoted, names[:5])) + more


def require_columns(wanted: Iterable[str], known: list[str], asked_by: str = "") -> None:
    """Raises UsageError for the first wanted name that is not known, suggesting the nearest."""
    present = set(known)
    for name in wanted:
        if name not in present:
            near = get_close_matches(name, known, 1)
            listed = ", ".join(map(quoted, known[:20])) + (", ..." if len(known) > 20 else "")
            advice = f"Did you mean {quoted(near[0])}?" if near else f"The columns are: {listed}."
            prefix = f"{asked_by}: " if asked_by else ""
            raise UsageError(f"{prefix}there is no column {quoted(name)}. {advice}")
