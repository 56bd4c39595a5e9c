"""Flattens a Feature's Arrow column into one FlatColumn for each Leaf with something to write."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfshard.codec.buffers import Flags, Offsets, take, validity_of
from tfshard.codec.columns import FlatColumn, TensorShapes, dims_of
from tfshard.codec.lists import owners, unnest
from tfshard.codec.tensors import tensor_column
from tfshard.codec.values import (
    Bitmap,
    bitmap_of,
    integers,
    stored_type,
    to_stored,
    to_values,
    too_many_digits,
    value_type,
    with_placeholders,
)
from tfshard.errors import RowFault
from tfshard.schemas import Feature
from tfshard.schemas.layout import LayoutNode, Leaf
from tfshard.schemas.tensors import DTYPE_NUMBERS
from tfshard.schemas.type_names import type_name

_REQUIRED = "expected a value, found null"


@dataclass(frozen=True)
class _CellItems:
    """How the items inside a list belong to cells: records, or the steps of a feature list."""

    offsets: Offsets
    present: Bitmap


class ColumnFlattener:
    """Flattens one Feature's column. It adds to `faults`, which may name a row several times."""

    def __init__(self, feature: Feature, faults: list[RowFault]) -> None:
        self.feature = feature
        self.faults = faults
        self.columns: list[FlatColumn] = []
        self.steps: Offsets | None = None
        self.listed: Bitmap = None

    def run(self, root: LayoutNode, array: pa.Array) -> list[FlatColumn]:
        if self.feature.sequence:
            valid = validity_of(array)
            if self.feature.required and valid is not None:
                self.reject(np.flatnonzero(~valid), lambda _: _REQUIRED)
            self.listed = bitmap_of(valid)
            self.steps, array = unnest(array)
        self._outside_lists(root, array, None)
        return self.columns

    def reject(self, cells: Offsets, reason: Callable[[int], str]) -> None:
        """Adds a RowFault for the row of each of these cells."""
        if len(cells):
            cells = np.unique(cells)
            rows = cells if self.steps is None else owners(self.steps, cells)
            for row, cell in zip(rows.tolist(), cells.tolist(), strict=True):
                self.faults.append(RowFault(row, self.feature.name, reason(cell)))

    def _reject_digits(self, cells: Offsets, leaf: Leaf) -> None:
        self.reject(cells, lambda _: f"expected {type_name(leaf.type)}, found more digits")

    def _add(self, column: FlatColumn) -> None:
        if self.steps is not None:
            column = column._replace(steps=self.steps, listed=self.listed)
        self.columns.append(column)

    def _outside_lists(self, node: LayoutNode, array: pa.Array, parent: Flags | None) -> None:
        """Flattens an array of one item for each cell. It is null where its `parent` struct is."""
        if not node.nullable:
            self.reject(_own_nulls(array, parent), lambda _: _REQUIRED)
        if node.values and node.tensor:
            self._add(tensor_column(node.values, node.tensor, array, self.reject))
        elif node.values:
            self._add_scalars(node.values, array)
        elif pa.types.is_struct(node.type):
            valid = validity_of(array)
            for child, field in zip(node.children, _fields(array, valid), strict=True):
                self._outside_lists(child, field, valid)
            if node.nulls and valid is not None:
                self._add_nulls(node.nulls, valid, _CellItems(np.arange(len(array) + 1), None))
        else:
            offsets, items = unnest(array)
            cells = _CellItems(offsets, bitmap_of(validity_of(array)))
            self._inside_list(node.children[0], items, cells, None)

    def _add_scalars(self, leaf: Leaf, array: pa.Array) -> None:
        if pa.types.is_null(leaf.type):
            if self.steps is not None:  # its steps must still be counted
                zeros = np.zeros(len(array), np.int64)
                self._add(FlatColumn(leaf.key, len(array), integers(zeros), bitmap_of(zeros > 0)))
            return
        self._reject_digits(too_many_digits(array), leaf)
        stored = stored_type(leaf.type, False)
        values, present = to_values(to_stored(array, stored), value_type(stored))
        self._add(FlatColumn(leaf.key, len(array), values, present, None, _shapes(leaf)))

    def _inside_list(
        self, node: LayoutNode, array: pa.Array, cells: _CellItems, parent: Flags | None
    ) -> None:
        if isinstance(node.type, pa.FixedShapeTensorType):
            array = array.storage
        valid = validity_of(array)
        if not node.nullable:
            found = owners(cells.offsets, _own_nulls(array, parent))
            self.reject(found, lambda _: "expected a value, found a null inside it")
        if node.values:
            self._add_items(node.values, array, valid, cells)
        elif pa.types.is_struct(node.type):
            for child, field in zip(node.children, _fields(array, valid), strict=True):
                self._inside_list(child, field, cells, valid)
            if node.row_lengths:
                self._add_integers(node.row_lengths, np.zeros(len(array), np.int64), cells)
        elif node.row_lengths:
            offsets, items = unnest(array)
            inner = _CellItems(offsets[cells.offsets], cells.present)
            self._inside_list(node.children[0], items, inner, None)
            self._add_integers(node.row_lengths, np.diff(offsets), cells)
        elif node.children:
            self._fixed_size_list(node.children[0], array, valid, cells)
        if node.nulls and (valid is not None or not node.nulls.optional):
            self._add_nulls(node.nulls, np.zeros(0, np.bool_) if valid is None else valid, cells)

    def _fixed_size_list(
        self, child: LayoutNode, array: pa.Array, valid: Flags | None, cells: _CellItems
    ) -> None:
        """Flattens fixed-size lists. They have no row lengths, so a null one has null items."""
        size = array.type.list_size
        items, shown = array.values.slice(array.offset * size, len(array) * size), None
        if valid is not None:
            shown = np.repeat(valid, size)
            items = take(items, np.arange(len(items)), shown)
        self._inside_list(child, items, _CellItems(cells.offsets * size, cells.present), shown)

    def _add_items(
        self, leaf: Leaf, array: pa.Array, valid: Flags | None, cells: _CellItems
    ) -> None:
        self._reject_digits(owners(cells.offsets, too_many_digits(array)), leaf)
        stored = stored_type(leaf.type, False)
        array = (
            to_stored(array, stored) if valid is None else with_placeholders(array, valid, stored)
        )
        values, _ = to_values(array, value_type(stored))
        count = len(cells.offsets) - 1
        self._add(FlatColumn(leaf.key, count, values, cells.present, cells.offsets, _shapes(leaf)))

    def _add_integers(self, leaf: Leaf, numbers: Offsets, cells: _CellItems) -> None:
        count = len(cells.offsets) - 1
        self._add(FlatColumn(leaf.key, count, integers(numbers), cells.present, cells.offsets))

    def _add_nulls(self, leaf: Leaf, valid: Flags, cells: _CellItems) -> None:
        """Adds the column of null positions, which count from each cell's first item."""
        nulls = np.flatnonzero(~valid)
        offsets = np.searchsorted(nulls, cells.offsets)
        counts = np.diff(offsets)
        places = nulls - np.repeat(cells.offsets[:-1], counts)
        present = bitmap_of(counts > 0) if leaf.optional else cells.present
        self._add_integers(leaf, places, _CellItems(offsets, present))
        if leaf.optional and self.steps is not None:
            listed = bitmap_of(np.diff(offsets[self.steps]) > 0)
            self.columns[-1] = self.columns[-1]._replace(listed=listed)


def _fields(struct: pa.Array, valid: Flags | None) -> list[pa.Array]:
    """Returns a struct's fields, each null wherever the struct is."""
    fields = [struct.field(i) for i in range(struct.type.num_fields)]
    if valid is None:
        return fields
    return [take(field, np.arange(len(field)), valid) for field in fields]


def _own_nulls(array: pa.Array, parent: Flags | None) -> Offsets:
    """Returns the positions of the nulls that do not lie in a null `parent`."""
    if (valid := validity_of(array)) is None:
        return np.zeros(0, np.int64)
    return np.flatnonzero(~valid if parent is None else ~valid & parent)


def _shapes(leaf: Leaf) -> TensorShapes | None:
    tensor = leaf.tensor
    return (
        TensorShapes(DTYPE_NUMBERS[tensor.dtype], dims_of(tensor.shape or ())) if tensor else None
    )
