"""Plans the TensorFlow calls that parse a Schema. `load` runs them, and `emit` prints them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa

from tfshard.schemas import Feature, Schema
from tfshard.schemas.encodings import encoded_form
from tfshard.schemas.layout import LayoutNode, Leaf, layout_of
from tfshard.schemas.schema import unused_name
from tfshard.schemas.statistics import Statistics
from tfshard.schemas.type_names import type_name
from tfshard.tensorflow.expressions import Call, Expression, Item, Name, Shape, Value
from tfshard.tensorflow.fillers import fitted_constant, spare_value

_STORED = {"int64": "int64", "float": "float32", "bytes": "string"}
_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


@dataclass(frozen=True)
class ParsedColumn:
    """One tensor of a parsed batch."""

    name: str
    feature: str
    dtype: str
    shape: Shape  # of one row; with a None in it, the column is ragged
    expression: Expression  # of `records`, `parsed`, `lists`, `tf` and the functions of ops.py
    is_tensor: bool = False
    marks: str | None = None  # the column whose nulls it marks
    note: str = ""
    fails_on_null: str | None = None  # its key, if it has no filler for a null inside a list


@dataclass
class ParsePlan:
    """The features to declare to TensorFlow's parser, and the columns to make of its result."""

    features: dict[str, Call] = field(default_factory=dict)  # their values are `parsed`
    feature_lists: dict[str, Call] = field(default_factory=dict)  # and these, `lists`
    columns: list[ParsedColumn] = field(default_factory=list)

    @property
    def tensors(self) -> list[str]:
        return [column.name for column in self.columns if column.is_tensor and None in column.shape]


def plan_parsing(
    schema: Schema, statistics: Mapping[str, Statistics], defaults: Any = None
) -> ParsePlan:
    """Plans the parsing of a schema's records.

    `defaults` is one value for all nulls, or a mapping from feature or column to value.
    """
    plan = ParsePlan()
    if schema.record == "raw":
        plan.columns += [
            ParsedColumn(name, name, "string", [], Name("records")) for name in schema.names
        ]
        return plan
    taken = set(schema.names)
    planners: list[_LeafPlanner] = []
    for feature in schema:
        if feature.encoding:
            planners.append(_ArrayPlanner.of(plan, feature, statistics.get(feature.name), defaults))
            continue
        for leaf, path in _value_leaves(layout_of(feature)):
            below = leaf.key[len(feature.record_key) :]
            name = _claim(feature.name + below, taken) if below else feature.name
            figures = statistics.get(feature.name)
            planners.append(_LeafPlanner(plan, name, feature, leaf, path, figures, defaults))
    # Companions are named last, so that they give way to the data's own names.
    for planner in planners:
        plan.columns += planner.columns(taken)
    return plan


def _claim(name: str, taken: set[str]) -> str:
    name = unused_name(name, taken)
    taken.add(name)
    return name


def _value_leaves(
    node: LayoutNode, above: tuple[LayoutNode, ...] = ()
) -> Iterator[tuple[Leaf, list[LayoutNode]]]:
    """Yields each leaf that holds values, with the nodes from the feature down to it."""
    if node.values and not pa.types.is_null(node.values.type):
        yield node.values, [*above, node]
    for child in node.children:
        yield from _value_leaves(child, (*above, node))


def _dtype(leaf: Leaf) -> str:
    if leaf.tensor:
        return leaf.tensor.dtype
    if pa.types.is_integer(leaf.type) or pa.types.is_boolean(leaf.type):
        return type_name(leaf.type)
    return "float16" if leaf.type == pa.float16() else _STORED[leaf.kind]


def _unit(type: pa.DataType) -> str:
    if not pa.types.is_temporal(type):
        return ""
    unit = "days" if type == pa.date32() else _UNITS[getattr(type, "unit", "ms")]
    if pa.types.is_duration(type):
        return unit
    return f"{unit} since {'midnight' if pa.types.is_time(type) else '1970'}"


@dataclass
class _LeafPlanner:
    """Plans one leaf. A "row" is a record; in a feature list, it is one step."""

    plan: ParsePlan
    name: str
    feature: Feature
    leaf: Leaf
    path: list[LayoutNode]
    figures: Statistics | None
    defaults: Any

    def __post_init__(self) -> None:
        self.dtype = _dtype(self.leaf)
        self.tf_dtype = Name(f"tf.{self.dtype}")
        # float64 in lists is stored as a tensor too, but takes its shape from the lists.
        self.is_tensor = self.leaf.tensor is not None and not self.leaf.sizes
        self.shape = self._row_shape()
        self.lacks_item_filler = False

    def columns(self, taken: set[str]) -> Iterator[ParsedColumn]:
        leaf, feature = self.leaf, self.feature.name
        values = self._tensor() if self.is_tensor else self._values()
        yield ParsedColumn(
            self.name,
            feature,
            self.dtype,
            *self._by_record(self.shape, values),
            is_tensor=self.is_tensor and not leaf.sequence,
            note=_unit(leaf.type),
            fails_on_null=leaf.key if self.lacks_item_filler else None,
        )
        if leaf.tensor and leaf.tensor.shape is None:
            shapes = Name("parse_shapes")(self._serialized([0]), self.tf_dtype)
            name = _claim(f"{self.name}_shape", taken)
            yield ParsedColumn(name, feature, "int64", *self._by_record([None], shapes))
        if self._is_marked():
            name, marks = (
                _claim(f"{self.name}_missing", taken),
                Name("is_missing")(self._rows(leaf)),
            )
            yield ParsedColumn(name, feature, "bool", [], marks, marks=self.name)

    def _row_shape(self) -> Shape:
        tensor = self.leaf.tensor if self.is_tensor else None
        if tensor and tensor.shape is None:
            return [None]
        shape = list(tensor.shape or () if tensor else self.leaf.sizes)
        if not tensor and (None in shape or 0 in shape):
            # The outermost list has no size of its own, and empty ones are cut by row lengths.
            shape = [None, *(size or None for size in shape[1:])]
        if dims := self._inner_tensor():
            shape[-1:] = dims
        figures = self.figures
        measured = tensor or len(shape) == 1 or None not in shape[1:]
        if figures and measured and shape.count(None) == 1 and self._is_whole_feature():
            # The statistics may show that the one size that could vary never does.
            others = math.prod(size for size in shape if size is not None) if tensor else 1
            length = figures.max_length
            if others and length and length == figures.min_length and not figures.nulls:
                shape[shape.index(None)] = length // others
        return shape

    def _inner_tensor(self) -> list[int]:
        """Returns the shape of the tensors in a list, each of which is stored as a flat list."""
        types = (node.type for node in self.path[:-1])
        shapes = [list(t.shape) for t in types if isinstance(t, pa.FixedShapeTensorType)]
        return shapes[-1] if shapes and all(shapes[-1]) else []

    def _is_whole_feature(self) -> bool:
        """Returns whether the feature's statistics describe this leaf's rows."""
        return not self.leaf.sequence and self.name == self.feature.name

    def _may_be_absent(self) -> bool:
        if self.figures and self._is_whole_feature():
            return self.figures.nulls > 0
        if self.leaf.sequence:
            return any(node.nullable for node in self._outside_lists()) and not self._is_complete()
        top, *below = self._outside_lists()
        nulls = self.figures.nulls > 0 if self.figures else top.nullable
        return nulls or any(node.nullable for node in below)

    def _outside_lists(self) -> Iterator[LayoutNode]:
        for node in self.path:
            yield node
            if not pa.types.is_struct(node.type):
                break

    def _is_complete(self) -> bool:
        """Returns whether the statistics count a number for each item of a flat list."""
        figures, levels = self.figures, len(self.leaf.sizes) + self.leaf.sequence
        if not figures or levels != 1 or self.is_tensor or self.name != self.feature.name:
            return False
        return figures.count + figures.nans == figures.total_length

    def _is_marked(self) -> bool:
        """Returns whether the leaf gets a `_missing` column.

        A list that may be empty looks the same when it is absent, so it gets none.
        """
        visible = self.is_tensor or None not in self.shape
        unanswered = self._may_be_absent() and self._default() is None
        return visible and not self.leaf.sequence and unanswered

    def _default(self) -> Value | None:
        shared = not isinstance(self.defaults, Mapping)
        if shared:
            value = self.defaults
        else:
            value = self.defaults.get(self.name, self.defaults.get(self.feature.name))
        return (
            None
            if value is None
            else fitted_constant(value, self.dtype, "defaults", self.name, shared)
        )

    def _filler(self, marked: bool) -> Value | None:
        for value in (self._default(), spare_value(self.dtype)):
            if value is not None:
                return value
        if not marked:
            self.lacks_item_filler = True
            return None
        return "" if self.dtype == "string" else False

    def _fixed(self, shape: Shape) -> Expression:
        stored = Name(f"tf.{_STORED[self.leaf.kind]}")
        self.plan.features[self.leaf.key] = Name("tf.io.FixedLenFeature")(shape, stored)
        return Item(Name("parsed"), self.leaf.key)

    def _ragged(self, key: str, kind: str) -> Expression:
        declared = self.plan.feature_lists if self.leaf.sequence else self.plan.features
        declared[key] = Name("ragged_feature")(Name(f"tf.{_STORED[kind]}"))
        return Item(Name("lists" if self.leaf.sequence else "parsed"), key)

    def _rows(self, leaf: Leaf) -> Expression:
        parsed = self._ragged(leaf.key, leaf.kind)
        if not leaf.sequence:
            return parsed
        if leaf.optional:
            return Name("steps_like")(parsed, self._ragged(self.leaf.key, self.leaf.kind))
        return Name("steps")(parsed)

    def _by_record(self, shape: Shape, rows: Expression) -> tuple[Shape, Expression]:
        if not self.leaf.sequence:
            return shape, rows
        return [None, *shape], Name("by_record")(rows, self._ragged(self.leaf.key, self.leaf.kind))

    def _serialized(self, blank: Shape) -> Expression:
        if not self.leaf.sequence and not self._may_be_absent():
            return self._fixed([])
        filler = None if 0 in blank else self._filler(self._is_marked())
        return Name("or_blank")(self._rows(self.leaf), self.tf_dtype, blank, filler, self.name)

    def _tensor(self) -> Expression:
        serialized = self._serialized([size or 0 for size in self.shape])
        if self.leaf.tensor and self.leaf.tensor.shape is None:
            return Name("parse_elements")(serialized, self.tf_dtype)
        parse = Name("parse_ragged" if None in self.shape else "parse_dense")
        return parse(serialized, self.tf_dtype, self.shape)

    def _cast(self, values: Expression) -> Expression:
        same = self.dtype == _STORED[self.leaf.kind]
        return values if same else Name("tf.cast")(values, self.tf_dtype)

    def _values(self) -> Expression:
        leaf, is_dense = self.leaf, None not in self.shape
        nulls = [] if self._is_complete() else [n.nulls for n in self.path if n.nulls]
        nulls = [marks for marks in nulls if marks.sizes]
        if leaf.tensor:
            rows: Expression = Name("parse_elements")(self._serialized([0]), self.tf_dtype)
        elif is_dense and not (nulls or leaf.sequence or self._may_be_absent()):
            return self._cast(self._fixed(self.shape))
        else:
            rows = self._cast(self._rows(leaf))
        lengths = {node.row_lengths.key: node.row_lengths for node in self.path if node.row_lengths}
        for depth in range(len(leaf.sizes), 0, -1):
            # A null that has a list of varying length below it has no values to fill.
            if all(leaf.sizes[depth:]):
                for marks in (marks for marks in nulls if len(marks.sizes) == depth):
                    filler = self._filler(marked=False)
                    rows = Name("fill_nulls")(rows, self._rows(marks), filler, self.name)
            if depth > 1:
                cut = leaf.partitions[depth - 2]
                if isinstance(cut, int):
                    dims = self._inner_tensor() if depth == len(leaf.sizes) else []
                    for size in reversed(dims or [cut]):
                        rows = Name("group")(rows, size)
                else:
                    rows = Name("nest")(rows, self._rows(lengths[cut]))
        if not is_dense:
            return rows
        filler = self._filler(self._is_marked()) if self._may_be_absent() else None
        return Name("dense")(rows, self.shape, filler, self.name)


class _ArrayPlanner(_LeafPlanner):
    """Plans a feature with an Encoding. Its leaf is the one that holds the values."""

    @classmethod
    def of(
        cls, plan: ParsePlan, feature: Feature, figures: Statistics | None, defaults: Any
    ) -> Self:
        root = layout_of(feature)
        return cls(plan, feature.name, feature, next(root.leaves()), [root], figures, defaults)

    def __post_init__(self) -> None:
        self.form, self.leaves = encoded_form(self.feature), list(self.path[0].leaves())
        self.dtype = self.form.dtype
        self.tf_dtype = Name(f"tf.{self.dtype}")
        self.is_tensor = not self.form.lists
        lengths: Shape = [getattr(each, "list_size", None) for each in self.form.lists]
        is_dense = None not in (*lengths, *self.form.shape) and not self.leaf.sequence
        self.shape = [*(lengths if is_dense else [None] * len(lengths)), *self.form.shape]

    def columns(self, taken: set[str]) -> Iterator[ParsedColumn]:
        name = self.name
        yield ParsedColumn(name, name, self.dtype, self.shape, self._values(), self.is_tensor)
        if self._is_marked():
            marks = Name("is_missing")(self._rows(self.leaves[-1]))
            yield ParsedColumn(
                _claim(f"{name}_missing", taken), name, "bool", [], marks, marks=name
            )

    def _may_be_absent(self) -> bool:
        return self.figures.nulls > 0 if self.figures else not self.feature.required

    def _rows(self, leaf: Leaf) -> Expression:
        """Returns the values of each record, even in a feature list."""
        parsed = self._ragged(leaf.key, leaf.kind)
        return Name("joined")(parsed) if leaf.sequence else parsed

    def _values(self) -> Expression:
        assert self.feature.encoding
        form, values, shape = self.form, self.feature.encoding.values, list(self.form.shape)
        rows = self._rows(self.leaf)
        dims = self._rows(self.leaves[len(self.leaves) // 2]) if form.has_shape_key else None
        if values == "list":
            rows = self._cast(rows)
            for size in reversed(shape) if form.lists else ():
                rows = Name("group")(rows, size)
        else:
            rows = Name("raw_elements")(rows, self.tf_dtype, values == "zlib", self.name)
            if form.lists:
                rows = Name("arrays_in_rows")(rows, shape, dims, self.name)
            else:
                rows = Name("joined")(rows)
        for level in range(len(form.lists) - 1, 0, -1):
            rows = Name("nest")(rows, self._rows(self.leaves[level]))
        if None not in self.shape:
            if not form.lists:
                rows = Name("whole_or_empty")(rows, math.prod(filter(None, shape)), self.name)
            filler = self._filler(marked=True) if self._may_be_absent() else None
            return Name("dense")(rows, self.shape, filler, self.name)
        if form.lists:
            return rows
        dims = dims and Name("dense")(dims, [len(shape)], 0, self.name)
        return Name("as_arrays")(rows, shape, dims, self.name)
