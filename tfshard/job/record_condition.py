"""Tests encoded records against the conditions of `tfshard delete`."""

from collections.abc import Iterable, Iterator
from typing import Any

from tfshard.codec import Block, Codec
from tfshard.schemas import Schema
from tfshard.where.binding import bind
from tfshard.where.conditions import AnyOf, Comparison, Condition, IsIn, columns_in
from tfshard.where.evaluation import Mask, matching_rows
from tfshard.where.parsing import parse_condition


class RecordCondition:
    """Finds the records that meet any of some conditions, by the values that a reader gets.

    It raises UsageError for a condition that does not fit the schema. It pickles.
    """

    def __init__(self, texts: Iterable[str], schema: Schema) -> None:
        condition = AnyOf(tuple(map(parse_condition, texts)))
        self._bound = _with_lists(bind(condition, schema.to_arrow(), "the dataset"))
        self._columns, self._codec = columns_in(condition), Codec(schema)

    def matches(self, block: Block) -> Mask:
        """Decodes only the features that are tested. Raises RecordError as `Codec.decode` does."""
        return matching_rows(self._bound, self._codec.decode(block, self._columns))


def _with_lists(bound: Condition) -> Condition:
    """Makes `x = 1 OR x = 2` one test, so that thousands of erasures cost a batch one look-up."""
    values: dict[str, list[Any]] = {}
    others: list[Condition] = []
    for part in _alternatives(bound):
        if isinstance(part, Comparison) and part.operator == "=":
            values.setdefault(part.column, []).append(part.value)
        elif isinstance(part, IsIn) and not part.negated:
            values.setdefault(part.column, []).extend(part.values)
        else:
            others.append(part)
    return AnyOf((*(IsIn(column, tuple(own)) for column, own in values.items()), *others))


def _alternatives(condition: Condition) -> Iterator[Condition]:
    if isinstance(condition, AnyOf):
        for part in condition.parts:
            yield from _alternatives(part)
    else:
        yield condition
