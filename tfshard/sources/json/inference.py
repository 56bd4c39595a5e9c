"""Turns the evidence of all rows into a plan for each column, and converts single values by it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache, cached_property, partial
from typing import Any, Literal

import pyarrow as pa

from tfshard.errors import quoted
from tfshard.schemas.tensors import is_list
from tfshard.sources.json.evidence import LARGE, KeyEvidence, PartitionLine
from tfshard.sources.json.values import KINDS, BadRowError, NumberText, ValueKind, as_text
from tfshard.sources.text.column_types import whole_number_type

Conversion = Literal[
    "null", "bool", "int", "id", "float", "text", "numeral", "list", "struct", "map"
]

_ZERO_FRACTION = re.compile(r"\.0+$")
_SCALAR_TYPES: dict[Conversion, pa.DataType] = {
    "null": pa.null(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "id": pa.int64(),  # whole numbers, some of which are written as 17031081000.0
    "float": pa.float64(),
    "text": pa.string(),
    "numeral": pa.string(),  # text that is about to be cast to the number type of a schema
}


@dataclass(frozen=True)
class ValuePlan:
    """How the values of one key are read. The items of a list or map are the child "item"."""

    conversion: Conversion
    children: Mapping[str, "ValuePlan"] = field(default_factory=dict)

    @cached_property
    def type(self) -> pa.DataType:
        if self.conversion == "list":
            return pa.list_(self.children["item"].type)
        if self.conversion == "map":
            return pa.map_(pa.string(), self.children["item"].type)
        if self.conversion == "struct":
            return pa.struct({key: child.type for key, child in self.children.items()})
        return _SCALAR_TYPES[self.conversion]


def plan_of(node: KeyEvidence) -> ValuePlan:
    """Returns the plan that holds every value that was seen."""
    kinds = kinds_of(node)
    if node.is_text or len(kinds) > 1 or kinds == ["text"]:
        return _text_plan(node)
    if kinds == ["numbers"]:
        conversion = _number_conversion(node)
        return _text_plan(node) if conversion == "text" else ValuePlan(conversion)
    if kinds == ["booleans"]:
        return ValuePlan("bool")
    if not kinds:
        return ValuePlan("null")
    if node.item:
        return ValuePlan("map" if node.is_map else "list", {"item": plan_of(node.item)})
    return ValuePlan("struct", {key: plan_of(child) for key, child in node.keys.items()})


def warnings_of(
    node: KeyEvidence, path: str, where: Callable[[PartitionLine], str]
) -> Iterator[str]:
    """Yields a warning for each column that is not read as it is written, unless a schema asked."""
    kinds, column = kinds_of(node), f"column {quoted(path)}"
    if len(kinds) > 1:
        if node.wanted is None:
            firsts = {kind: node.seen.get(kind) or node.seen["NA"] for kind in kinds}
            order = sorted(kinds, key=firsts.__getitem__)
            held = " and ".join(f"{kind} (first in {where(firsts[kind])})" for kind in order)
            advice = " If that text means missing, name it with --null." if "text" in kinds else ""
            yield f"{column} holds {held}, so all of its values are kept as text.{advice}"
        return
    if kinds == ["numbers"] and node.wanted is None:
        if _number_conversion(node) == "text":
            limit: Any = "beyond float64" if "real" in node.seen else "beyond int64"
            place = where(node.seen[limit])
            yield f"{column} has a number {limit} ({place}), so it is kept as exact text."
        if "NA" in node.seen:
            place = where(node.seen["NA"])
            yield f'{column} holds numbers, so "NA" (first in {place}) is read as missing.'
    for key, child in node.keys.items():
        yield from warnings_of(child, f"{path}/{key}" if path else key, where)
    if node.item:
        yield from warnings_of(node.item, path, where)


def _text_plan(node: KeyEvidence) -> ValuePlan:
    wanted = node.wanted
    numeric = wanted is not None and (pa.types.is_integer(wanted) or pa.types.is_floating(wanted))
    return ValuePlan("numeral" if numeric else "text")


def kinds_of(node: KeyEvidence) -> list[ValueKind]:
    """Returns the kinds of value that were seen, apart from an "NA" that means missing."""
    kinds = [kind for kind in KINDS.values() if kind in node.seen]
    if "NA" in node.seen and "text" not in kinds and kinds != ["numbers"]:
        kinds.append("text")
    return kinds


def _number_conversion(node: KeyEvidence) -> Conversion:
    seen = node.seen
    if "real" in seen or (node.wanted is not None and pa.types.is_floating(node.wanted)):
        return "text" if "beyond float64" in seen else "float"
    type = whole_number_type("beyond int64" in seen, "pointed" in seen, "beyond float32" in seen)
    if type == pa.int64():
        return "id" if "pointed" in seen else "int"
    return "float" if type == pa.float64() else "text"


def check_nesting(value: Any, wanted: pa.DataType, column: str, nulls: frozenset[str]) -> None:
    """Refuses a value that is no list or object where a schema asks for one."""
    if value is None or (type(value) is str and value in nulls):
        return
    expected = list if is_list(wanted) else dict
    if not is_list(wanted) and not isinstance(wanted, pa.StructType | pa.MapType):
        return
    if not isinstance(value, expected):
        name = "a list" if expected is list else "an object"
        found = value if isinstance(value, str) else as_text(value)
        raise BadRowError(column, f"expected {name}, found {quoted(found)}")
    if isinstance(value, list):
        inner = [(item, wanted.value_type) for item in value]
    elif isinstance(wanted, pa.MapType):
        inner = [(item, wanted.item_type) for item in dict(value).values()]
    else:
        inner = [(dict(value).get(member.name), member.type) for member in wanted]
    for item, item_type in inner:
        check_nesting(item, item_type, column, nulls)


def to_array(values: list[Any], plan: ValuePlan) -> pa.Array:
    """Returns converted values as Arrow. An object costs by its own keys, not by all there are."""
    if plan.conversion != "struct" or not plan.children:
        return pa.array(values, plan.type)
    columns: defaultdict[str, list[Any]] = defaultdict(lambda: [None] * len(values))
    for row, members in enumerate(values):
        for key, member in (members or {}).items():
            columns[key][row] = member
    nulls = cache(partial(pa.nulls, len(values)))
    children = [
        to_array(columns.pop(key), child) if key in columns else nulls(child.type)
        for key, child in plan.children.items()
    ]
    mask = pa.array([members is None for members in values], pa.bool_())
    return pa.StructArray.from_arrays(children, fields=list(plan.type), mask=mask)


def convert(value: Any, plan: ValuePlan, nulls: frozenset[str]) -> Any:
    """Returns a parsed value as pyarrow takes it for the plan's type."""
    if value is None or (type(value) is str and value in nulls):
        return None
    match plan.conversion:
        case "numeral" if value == "NA":
            return None
        case "numeral" if isinstance(value, NumberText):
            return _ZERO_FRACTION.sub("", str(value))
        case "text" | "numeral":
            return value if type(value) is str else as_text(value)
        case "int" | "id" | "float" if not isinstance(value, NumberText):
            return None  # "NA"
        case "int":
            return int(value)
        case "id":
            return int(Decimal(value) if abs(float(value)) >= LARGE else float(value))
        case "float":
            return float(value)
        case "list":
            return [convert(item, plan.children["item"], nulls) for item in value]
        case "map":
            return [(k, convert(v, plan.children["item"], nulls)) for k, v in value.items()]
        case "struct":
            return {k: convert(v, plan.children[k], nulls) for k, v in value.items()}
    return value
