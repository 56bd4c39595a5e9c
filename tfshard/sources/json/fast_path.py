"""The fast path: pyarrow parses many rows at once, into types that are already known.

It is never left to infer. Its inference turns text into timestamps and long integers into floats,
gives a broken array for a list that starts with null, and takes memory for every key in every row.
Each function here declines rows whose reading might differ from that of `values.parse_row`.
"""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from tfshard.codec.buffers import numbers_of, offsets_of, validity_of
from tfshard.sources.json.evidence import LARGE, KeyEvidence, NumberTrait, number_traits
from tfshard.sources.json.inference import ValuePlan
from tfshard.sources.json.rows import JsonBuffer
from tfshard.sources.text.encoding import is_utf8

# Where only null has been seen: pyarrow miscounts the items of a list of the null type.
_STAND_IN = pa.bool_()
_DIGITS = bytes(b"0.x"[0 if chr(b) in "0123456789" else 1 if b == 46 else 2] for b in range(256))


class DeclinedError(Exception):
    """Some of these rows need the slow path."""


def parse(buffer: JsonBuffer, type: pa.DataType, skip_others: bool) -> pa.StructArray:
    """Parses the rows into this struct type, or raises DeclinedError."""
    text = memoryview(buffer.data)[buffer.starts[0] : buffer.stops[-1]]
    # Braces at both ends, and as many values as rows, prove that each row is exactly one object.
    if not buffer.all_in_braces() or not is_utf8(cast(bytes, text)):
        raise DeclinedError
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(
                explicit_schema=pa.schema(type),
                unexpected_field_behavior="ignore" if skip_others else "error",
            ),
        )
    except pa.ArrowInvalid:
        raise DeclinedError from None
    if table.num_rows != len(buffer):
        raise DeclinedError
    return table.to_batches()[0].to_struct_array()


def guessed_type(node: KeyEvidence) -> pa.DataType:
    """Returns a type that only values of kinds already seen can have."""
    if node.is_text or node.latest == "text":
        return pa.string()
    if node.latest == "numbers":
        return pa.float64() if "pointed" in node.seen else pa.int64()
    if node.latest == "lists":
        return pa.list_(guessed_type(node.items()))
    if node.latest == "objects":
        return pa.struct({key: guessed_type(child) for key, child in node.keys.items()})
    return _STAND_IN


def new_traits(
    node: KeyEvidence, values: pa.Array, buffer: JsonBuffer
) -> Iterator[tuple[KeyEvidence, NumberTrait, int]]:
    """Yields what an array of the guessed type adds to the evidence, each with its first index."""
    if values.null_count == len(values) or node.is_text:
        return
    if node.latest is None:
        raise DeclinedError
    if node.latest == "numbers":
        numbers = _numbers(values, buffer)
        if "real" not in node.seen or numbers.dtype.kind == "i":
            for trait, found in number_traits(numbers):
                if trait not in node.seen and found.any():
                    yield node, trait, int(found.argmax())
    elif node.latest == "lists":
        for inner, trait, index in new_traits(node.items(), values.values, buffer):
            yield inner, trait, int(np.searchsorted(offsets_of(values), index, side="right")) - 1
    elif node.latest == "objects":
        for index, member in enumerate(values.type):
            if member.name in node.keys:
                yield from new_traits(node.keys[member.name], values.field(index), buffer)


def count_values(node: KeyEvidence, values: pa.Array) -> None:
    """Adds an array of the guessed type to the counts, once `new_traits` has accepted it."""
    if values.null_count == len(values) or node.is_text:
        return
    node.count += len(values) - values.null_count
    if node.latest == "lists":
        count_values(node.items(), values.values)
    elif node.latest == "objects":
        for index, member in enumerate(values.type):
            if member.name in node.keys:
                count_values(node.keys[member.name], values.field(index))


def parsed_type(plan: ValuePlan) -> pa.DataType:
    """Returns the type that pyarrow parses into, from which `finish` makes the planned one."""
    match plan.conversion:
        case "null" | "map":
            return _STAND_IN
        case "id":
            return pa.float64()
        case "list":
            return pa.list_(parsed_type(plan.children["item"]))
        case "struct":
            return pa.struct({key: parsed_type(child) for key, child in plan.children.items()})
    return plan.type


def finish(
    values: pa.Array, plan: ValuePlan, buffer: JsonBuffer, nulls: frozenset[str]
) -> pa.Array:
    """Converts values from the parsed type to the planned one."""
    if values.null_count == len(values):
        return pa.nulls(len(values), plan.type)
    match plan.conversion:
        case "null" | "map":
            raise DeclinedError
        case "id":
            _numbers(values, buffer)
            return values.cast(pa.int64())
        case "float":
            _numbers(values, buffer)
        case "text" | "numeral" if nulls or plan.conversion == "numeral":
            markers = nulls | {"NA"} if plan.conversion == "numeral" else nulls
            marked = pc.is_in(values, pa.array(sorted(markers), pa.string()))
            return pc.if_else(marked, pa.nulls(len(values), pa.string()), values)
        case "list":
            items = finish(values.values, plan.children["item"], buffer, nulls)
            return _rebuilt(values, pa.list_(items.type), [items])
        case "struct":
            members = {
                key: finish(values.field(index), child, buffer, nulls)
                for index, (key, child) in enumerate(plan.children.items())
            }
            type = pa.struct({key: member.type for key, member in members.items()})
            return _rebuilt(values, type, list(members.values()))
    return values


def _rebuilt(values: pa.Array, type: pa.DataType, children: list[pa.Array]) -> pa.Array:
    buffers = values.buffers()[: type.num_buffers]
    return pa.Array.from_buffers(type, len(values), buffers, children=children)


def _numbers(values: pa.Array, buffer: JsonBuffer) -> NDArray[Any]:
    """Returns the numbers with 0 for null, or decline if float64 may have changed any."""
    dtype = np.float64 if values.type == pa.float64() else np.int64
    numbers = numbers_of(values, dtype)
    if (valid := validity_of(values)) is not None:
        numbers = np.where(valid, numbers, 0)
    if dtype is np.float64 and not np.abs(numbers).max() < LARGE:
        text = buffer.text()
        if np.isinf(numbers).any() or (np.isnan(numbers).any() and b"-NaN" in text):
            raise DeclinedError  # pyarrow takes "Inf", and overflows to it
        if (np.abs(numbers) >= LARGE).any() and b"x" + b"0" * 16 in text.translate(_DIGITS):
            raise DeclinedError
    return numbers
