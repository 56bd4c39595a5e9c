"""Works out which keys of a record a Feature uses. docs/types.md says the same in words."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.schemas.encodings import stored_parts
from tfshard.schemas.schema import Feature, Schema
from tfshard.schemas.tensors import Tensor, is_list, tensor_of
from tfshard.schemas.type_names import MAX_DEPTH, type_name

ListKind = Literal["int64", "float", "bytes"]
LeafRole = Literal["values", "row_lengths", "nulls"]

MAX_RANK = 254  # TensorFlow's limit

_BYTES = {type.id for type in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())}


@dataclass(frozen=True)
class Leaf:
    """One key of a record. In a feature list, all of this describes one step."""

    key: str
    role: LeafRole
    kind: ListKind
    type: pa.DataType  # of one value, or of one element of the tensor
    # The lists around its values, outermost first: a fixed size, or None where the length varies.
    sizes: tuple[int | None, ...] = ()
    # Each list but the outermost, as tf.io.RaggedFeature takes it: a key of row lengths, or a size.
    partitions: tuple[str | int, ...] = ()
    tensor: Tensor | None = None  # its values are this one serialized tensor
    sequence: bool = False
    optional: bool = False  # written only in the records that have a null for it to mark

    @property
    def count(self) -> int | None:
        """How many values it has in a record where it is not null. None if that varies."""
        if self.role == "nulls" or None in self.sizes:
            return None
        return math.prod(size or 0 for size in self.sizes)


@dataclass(frozen=True)
class LayoutNode:
    """One level of a Feature's type, and the leaves that hold that level."""

    type: pa.DataType
    nullable: bool
    children: tuple["LayoutNode", ...] = ()
    values: Leaf | None = None
    row_lengths: Leaf | None = None
    nulls: Leaf | None = None
    tensor: Tensor | None = None  # each value of `type` is one tensor

    def leaves(self) -> Iterator[Leaf]:
        """Yields the leaves in the order of a record: from the values outwards."""
        for child in self.children:
            yield from child.leaves()
        yield from (leaf for leaf in (self.values, self.row_lengths, self.nulls) if leaf)


@dataclass(frozen=True)
class _NodePath:
    """Where in a Feature a LayoutNode lies."""

    feature: Feature
    key: str
    levels: int = 0  # of nesting, structs included
    sizes: tuple[int | None, ...] = ()
    partitions: tuple[str | int, ...] = ()

    def leaf(self, kind: ListKind, type: pa.DataType, tensor: Tensor | None = None) -> Leaf:
        sequence = self.feature.sequence
        return Leaf(self.key, "values", kind, type, self.sizes, self.partitions, tensor, sequence)

    def companion(self, role: LeafRole, optional: bool = False) -> Leaf:
        """Returns a leaf that holds this level's row lengths or null positions."""
        key = f"{self.key}${role}_{len(self.sizes)}"
        return replace(self.leaf("int64", pa.int64()), key=key, role=role, optional=optional)

    def refusal(self, reason: str) -> DataError:
        return DataError(f"column {quoted(self.feature.name)}: {reason}.")


def kind_of(type: pa.DataType) -> ListKind | None:
    """Returns the kind of list that holds a value of this type, or None if none holds it whole."""
    kinds = pa.types
    if kinds.is_integer(type) or kinds.is_boolean(type):
        return "int64"
    if kinds.is_temporal(type) and not kinds.is_interval(type):
        return "int64"
    if type in (pa.float16(), pa.float32()):
        return "float"
    if is_bytes(type) or kinds.is_decimal(type) or kinds.is_fixed_size_binary(type):
        return "bytes"
    return None


def is_bytes(type: pa.DataType) -> bool:
    """Returns whether this is a string or binary type of varying length."""
    return type.id in _BYTES


def item_field(type: pa.DataType) -> pa.Field:
    """Returns the field of a list's items. A map is a list of structs of key and value."""
    return type.field(0)


def element_type(type: pa.DataType) -> pa.DataType:
    """Returns the type of one element of a column that holds tensors."""
    if isinstance(type, pa.FixedShapeTensorType):
        return type.value_type
    return element_type(type.field(0).type) if type.num_fields else type


def layout_of(feature: Feature) -> LayoutNode:
    """Returns the layout of a Feature's value, or of one step of a feature list.

    One with an Encoding has a child for each of its `stored_parts`. Raises DataError if no record
    can hold it.
    """
    if feature.encoding:
        parts = tuple(map(layout_of, stored_parts(feature)))
        return LayoutNode(feature.type, not feature.required, parts)
    place = _NodePath(feature, feature.record_key)
    if feature.required and pa.types.is_null(feature.type):
        raise place.refusal("it has no values, so it cannot be required")
    field = pa.field("", feature.type, not feature.required)
    if feature.sequence:
        if not is_list(feature.type):
            raise place.refusal(f"a feature list must be a list, not {type_name(feature.type)}")
        field, place = item_field(feature.type), replace(place, levels=1)
    node = _tensor(field, feature.tensor, place) if feature.tensor else _node(field, place)
    if feature.sequence and all(leaf.optional for leaf in node.leaves()):
        raise place.refusal("a feature list cannot hold structs without fields")
    return node


def leaves(feature: Feature) -> list[Leaf]:
    """Returns the keys that a Feature may use, in the order of a record."""
    return list(layout_of(feature).leaves())


def _node(field: pa.Field, place: _NodePath) -> LayoutNode:
    type, in_list = field.type, bool(place.sizes)
    if place.levels > MAX_DEPTH:
        raise place.refusal(f"it nests deeper than the limit of {MAX_DEPTH} levels")
    if pa.types.is_null(type):
        if in_list:  # nothing else would tell how many there are
            return LayoutNode(type, True, nulls=place.companion("nulls"))
        return LayoutNode(type, field.nullable, values=place.leaf("bytes", type))
    if isinstance(type, pa.FixedShapeTensorType):
        if not in_list:
            return _tensor(field, tensor_of(type), place)
        _require_row_major(type, place)
        return replace(_node(field.with_type(type.storage_type), place), type=type)

    # Outside a list, a null is an absent key; but a struct has no key of its own.
    marks_nulls = field.nullable and (in_list or pa.types.is_struct(type))
    node = LayoutNode(
        type, field.nullable, nulls=place.companion("nulls", True) if marks_nulls else None
    )
    if kind := kind_of(type):
        return replace(node, values=place.leaf(kind, type))
    if type == pa.float64():
        tensor = Tensor("float64", (None,) if in_list else ())
        return replace(node, values=place.leaf("bytes", type, tensor))
    if pa.types.is_struct(type):
        return _struct(node, place)
    if is_list(type) or pa.types.is_map(type):
        return _list(node, place)
    raise place.refusal(f"a record cannot hold {type_name(type)}. Cast the column, or leave it out")


def _struct(node: LayoutNode, place: _NodePath) -> LayoutNode:
    children = tuple(
        _node(field, replace(place, key=f"{place.key}/{field.name}", levels=place.levels + 1))
        for field in node.type
    )
    # Without fields, a list of them is written as a list of empty rows.
    row_lengths = place.companion("row_lengths") if place.sizes and not children else None
    return replace(node, children=children, row_lengths=row_lengths)


def _list(node: LayoutNode, place: _NodePath) -> LayoutNode:
    size = getattr(node.type, "list_size", None)
    partitions = place.partitions
    if place.sizes and size:
        partitions += (size,)
    elif place.sizes:
        row_lengths = place.companion("row_lengths")
        node, partitions = replace(node, row_lengths=row_lengths), (*partitions, row_lengths.key)
    inner = replace(place, sizes=(*place.sizes, size), partitions=partitions)
    if not pa.types.is_map(node.type):
        child = _node(item_field(node.type), replace(inner, levels=place.levels + 1))
    else:  # named so whatever the type calls them
        key, value = node.type.key_field.with_name("key"), node.type.item_field.with_name("value")
        entries = _node(pa.field("", pa.struct([key, value]), False), inner)
        child = replace(entries, type=item_field(node.type).type)
    return replace(node, children=(child,))


def _tensor(field: pa.Field, tensor: Tensor | None, place: _NodePath) -> LayoutNode:
    name, natural = type_name(field.type), tensor_of(field.type)
    if tensor is None or natural is None:
        raise place.refusal(f"{name} cannot be a tensor, which holds numbers, bools or strings")
    if isinstance(field.type, pa.FixedShapeTensorType):
        _require_row_major(field.type, place)
    if natural.dtype != tensor.dtype:
        raise place.refusal(f"{name} cannot be a tensor of {quoted(tensor.dtype)}")
    if natural.shape is None and not _holds_dims(field.type.field(1).type):
        raise place.refusal("a tensor's shape must be a list of integers")
    shape = natural.shape if tensor.shape is None else tensor.shape
    if natural.shape is not None and shape is not None:
        pairs = list(zip(natural.shape, shape, strict=False))
        if len(natural.shape) != len(shape) or any(len({*pair} - {None}) > 1 for pair in pairs):
            raise place.refusal(f"{name} cannot be a tensor of shape {list(shape)}")
        shape = tuple(declared if size is None else size for size, declared in pairs)
    if shape is not None:
        if len(shape) > MAX_RANK:
            raise place.refusal(f"a tensor has at most {MAX_RANK} dimensions, not {len(shape)}")
        sizes = [size for size in shape if size is not None]
        if min(sizes, default=0) < 0 or math.prod(filter(None, sizes)) >= 2**31:
            raise place.refusal(f"no record can hold a tensor of shape {list(shape)}")
    tensor = Tensor(tensor.dtype, shape)
    leaf = place.leaf("bytes", element_type(field.type), tensor)
    return LayoutNode(field.type, field.nullable, values=leaf, tensor=tensor)


def _holds_dims(type: pa.DataType) -> bool:
    return is_list(type) and pa.types.is_integer(type.value_type)


def _require_row_major(type: pa.FixedShapeTensorType, place: _NodePath) -> None:
    if type.permutation and list(type.permutation) != sorted(type.permutation):
        raise place.refusal("its tensors have permuted dimensions. Store them in row-major order")


def check_schema(schema: Schema) -> None:
    """Raises DataError, naming the column, for a Schema that no record can hold."""
    if schema.record == "raw":
        if len(schema) != 1 or not is_bytes(schema.features[0].type) or schema.features[0].tensor:
            found = ", ".join(
                f"{quoted(f.name)} ({type_name(f.type)})" for f in schema.features[:5]
            )
            raise DataError(
                f"raw records take one column of bytes or text, found {found or 'none'}"
                f"{', ...' if len(schema) > 5 else ''}. Choose one with --columns."
            )
        return
    names: set[str] = set()
    owners: dict[tuple[str, bool], str] = {}
    for feature in schema:
        name = quoted(feature.name)
        if feature.name in names:
            raise DataError(f"two columns are named {name}. Rename one, or leave it out.")
        names.add(feature.name)
        if feature.sequence and schema.record != "sequence":
            raise DataError(f"column {name}: a feature list needs --record sequence.")
        for leaf in leaves(feature):
            if owner := owners.get((leaf.key, leaf.sequence)):
                both = f"two fields of {name}" if owner == name else f"columns {owner} and {name}"
                raise DataError(
                    f"{both} would both be stored as {quoted(leaf.key)}. "
                    "Rename one, or leave it out."
                )
            owners[leaf.key, leaf.sequence] = name
