"""Rebuilds a Feature's Arrow column from its decoded leaves, trusting nothing that they say."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfshard.codec.block import RecordError
from tfshard.codec.buffers import (
    Flags,
    Offsets,
    bit_buffer,
    bits_of,
    offsets_from,
    parent_array,
    validity_of,
)
from tfshard.codec.lists import INT32_MAX, nest, owner
from tfshard.codec.sinks import DecodedSink, int64_view
from tfshard.codec.tensors import fixed_shape_array, keeps_shapes, nested_array, shaped_array
from tfshard.codec.values import BadValueError, from_stored, require_none, stored_type, value_type
from tfshard.errors import quoted
from tfshard.schemas import Feature
from tfshard.schemas.layout import LayoutNode, Leaf

_REQUIRED = "expected a value, found none"
_MISMATCH = "its keys disagree on how many values it has"


class _ListLevel(NamedTuple):
    """One level inside a list, for all cells: records, or the steps of a feature list."""

    array: pa.Array
    offsets: Offsets  # of each cell's items
    present: Flags | None  # the cells whose outermost list is not null


class ColumnRebuilder:
    """Rebuilds one Feature's column. The index of a BadValueError from its methods is a cell's."""

    def __init__(self, feature: Feature, leaves: Mapping[str, DecodedSink], rows: int) -> None:
        self.feature = feature
        self.leaves = leaves
        self.rows = self.cells = rows
        self.steps: Offsets | None = None

    def run(self, root: LayoutNode) -> pa.Array:
        try:
            if self.feature.sequence:
                return self._feature_list(root)
            return self._outside_lists(root, None)
        except BadValueError as error:
            reason = f"feature {quoted(self.feature.name)}: {error.reason}"
            raise RecordError(error.index, reason) from None

    def _feature_list(self, root: LayoutNode) -> pa.Array:
        """Rebuilds a feature list. Here, the index of a BadValueError is a row's."""
        first = self.leaves[next(leaf.key for leaf in root.leaves() if not leaf.optional)]
        steps = self.steps = int64_view(first.steps)
        self.cells = int(steps[-1])
        for leaf in root.leaves():
            lengths = np.diff(int64_view(self.leaves[leaf.key].steps))
            wrong = lengths != np.diff(steps)
            require_none(wrong & (lengths > 0) if leaf.optional else wrong, _MISMATCH)
        try:
            items = self._outside_lists(root, None)
        except BadValueError as error:
            raise BadValueError(owner(steps, error.index), error.reason) from None
        listed = bits_of(first.listed, 0, self.rows)
        array = nest(self.feature.type, steps, items, None if listed.all() else listed)
        return _without_nulls(array, None) if self.feature.required else array

    def _outside_lists(self, node: LayoutNode, parent: Flags | None) -> pa.Array:
        """Returns one item for each cell. It may be absent where its `parent` struct is null."""
        if node.values and node.tensor:
            array = self._tensors(node.values, node.type)
        elif node.values:
            array = self._scalars(node.values, False)
        elif pa.types.is_struct(node.type):
            valid = self._validity(node.nulls, np.arange(self.cells + 1))
            shown = valid if parent is None else parent if valid is None else parent & valid
            fields = [self._outside_lists(child, shown) for child in node.children]
            array = parent_array(node.type, self.cells, fields, valid)
        else:
            items = self._inside_list(node.children[0])
            array = nest(node.type, items.offsets, items.array, items.present)
        return array if node.nullable else _without_nulls(array, parent)

    def _scalars(self, leaf: Leaf, in_tensor: bool) -> pa.Array:
        if pa.types.is_null(leaf.type):
            return pa.nulls(self.cells)
        decoded = self.leaves[leaf.key]
        return self._values(leaf, in_tensor, decoded.present if decoded.nulls else None)

    def _values(self, leaf: Leaf, in_tensor: bool, validity: object = None) -> pa.Array:
        stored = stored_type(leaf.type, in_tensor)
        array = self.leaves[leaf.key].array(stored, value_type(stored), validity)
        return array if stored == leaf.type else from_stored(array, leaf.type)

    def _tensors(self, leaf: Leaf, type: pa.DataType) -> pa.Array:
        if type == leaf.type:
            return self._scalars(leaf, True)
        decoded = self.leaves[leaf.key]
        elements, valid = self._values(leaf, True), decoded.valid(self.cells)
        if isinstance(type, pa.FixedShapeTensorType):
            return fixed_shape_array(type, self.cells, elements, valid)
        offsets = int64_view(decoded.offsets)
        if not keeps_shapes(type):
            return nest(type, offsets, elements, valid)
        bounds, dims = int64_view(decoded.dim_offsets), int64_view(decoded.dims)
        if pa.types.is_struct(type):
            return shaped_array(type, offsets, elements, bounds, dims, valid)
        return nested_array(type, elements, bounds, dims, valid)

    def _inside_list(self, node: LayoutNode) -> _ListLevel:
        type = node.type
        if isinstance(type, pa.FixedShapeTensorType):
            type = type.storage_type
        if node.values:
            items = self._flat_items(node.values, node.nulls)
        elif node.nulls and pa.types.is_null(type):
            offsets, present = self._cells(node.nulls)
            items = _ListLevel(pa.nulls(int(offsets[-1])), offsets, present)
        elif pa.types.is_struct(type):
            items = self._structs(node)
        elif node.row_lengths:
            items = self._lists(node, node.row_lengths, type)
        else:
            items = self._fixed_size_lists(node, type)
        if type is not node.type:
            return items._replace(array=pa.ExtensionArray.from_storage(node.type, items.array))
        return items

    def _cells(self, leaf: Leaf) -> tuple[Offsets, Flags | None]:
        decoded = self.leaves[leaf.key]
        return int64_view(decoded.offsets), decoded.valid(self.cells)

    def _flat_items(self, leaf: Leaf, nulls: Leaf | None) -> _ListLevel:
        offsets, present = self._cells(leaf)
        validity = bit_buffer(self._validity(nulls, offsets))
        try:
            return _ListLevel(self._values(leaf, False, validity), offsets, present)
        except BadValueError as error:
            raise BadValueError(owner(offsets, error.index), error.reason) from None

    def _structs(self, node: LayoutNode) -> _ListLevel:
        fields = [self._inside_list(child) for child in node.children]
        offsets, present = self._cells(node.row_lengths) if node.row_lengths else fields[0][1:]
        for field in fields:
            require_none(field.offsets[1:] != offsets[1:], _MISMATCH)
        valid = self._validity(node.nulls, offsets)
        array = parent_array(node.type, int(offsets[-1]), [field.array for field in fields], valid)
        return _ListLevel(array, offsets, present)

    def _lists(self, node: LayoutNode, row_lengths: Leaf, type: pa.DataType) -> _ListLevel:
        items = self._inside_list(node.children[0])
        offsets, present = self._cells(row_lengths)
        lengths = int64_view(self.leaves[row_lengths.key].items)
        most = 0 if pa.types.is_fixed_size_list(type) else INT32_MAX
        if (wrong := (lengths < 0) | (lengths > most)).any():
            raise BadValueError(owner(offsets, int(wrong.argmax())), _MISMATCH)
        inner = offsets_from(lengths)
        require_none(inner[offsets[1:]] != items.offsets[1:], _MISMATCH)
        array = nest(type, inner, items.array, self._validity(node.nulls, offsets))
        return _ListLevel(array, offsets, present)

    def _fixed_size_lists(self, node: LayoutNode, type: pa.DataType) -> _ListLevel:
        items = self._inside_list(node.children[0])
        offsets, rest = np.divmod(items.offsets, type.list_size)
        require_none(rest[1:] != 0, f"expected a multiple of {type.list_size:,} values")
        valid = self._validity(node.nulls, offsets)
        array = parent_array(type, int(offsets[-1]), [items.array], valid)
        return _ListLevel(array, offsets, items.present)

    def _validity(self, nulls: Leaf | None, offsets: Offsets) -> Flags | None:
        """Returns which items are not null. `offsets` says which items each cell has."""
        if nulls is None or not (decoded := self.leaves[nulls.key]).values:
            return None
        counts = np.diff(int64_view(decoded.offsets))
        cells = np.repeat(np.arange(len(counts)), counts)
        if self.steps is not None:  # it has no steps in the records that have no null
            own = int64_view(decoded.steps)
            cells += np.repeat((self.steps - own)[:-1], np.diff(own))[cells]
        places = int64_view(decoded.items)
        if (wrong := (places < 0) | (places >= np.diff(offsets)[cells])).any():
            raise BadValueError(int(cells[wrong.argmax()]), "it marks a null where it has no value")
        valid = np.ones(offsets[-1], np.bool_)
        valid[offsets[cells] + places] = False
        return valid


def _without_nulls(array: pa.Array, parent: Flags | None) -> pa.Array:
    """Drops the validity of a field that may not be null, or raises BadValueError.

    Nulls are allowed under a null `parent`, but Parquet refuses them even there.
    """
    if (valid := validity_of(array)) is None:
        return array
    require_none(~valid if parent is None else ~valid & parent, _REQUIRED)
    if isinstance(array, pa.ExtensionArray):
        return pa.ExtensionArray.from_storage(array.type, _without_nulls(array.storage, parent))
    type = array.type
    if pa.types.is_struct(type):
        children = [array.field(i) for i in range(type.num_fields)]
    else:
        children = [array.values] if type.num_fields else []
    buffers = [None, *array.buffers()[1 : type.num_buffers]]
    return pa.Array.from_buffers(type, len(array), buffers, children=children)
