"""CombinedView, the base of the views that have several parts: joins and mixes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from tfshard.reader.records import Records
from tfshard.reader.views.joint_schema import joint_schema, joint_statistics, loosened
from tfshard.reader.views.view import View, statistics_of
from tfshard.schemas import Schema
from tfshard.schemas.statistics import Statistics
from tfshard.storage.urls import display_url


class CombinedView(View):
    """Records of several parts, under one schema. Only `columns` need to agree; None is all."""

    def __init__(self, parts: Sequence[Records], columns: Sequence[str] | None) -> None:
        super().__init__(parts)
        self._columns = columns

    @cached_property
    def schema(self) -> Schema:
        stored = self._stored()
        distinct = list(dict.fromkeys(part.schema for part in stored))
        schemas = [p.schema if p.is_indexed else loosened(p.schema, distinct) for p in stored]
        if not all(figures := [statistics_of(part) for part in stored]):
            # There will be no joint statistics to say that a column needs no mask.
            schemas = list(map(_required_where_never_null, schemas, figures))
        names = [display_url(part.url) for part in stored]
        return joint_schema(list(zip(names, schemas, strict=True)), self._columns)

    @property
    def statistics(self) -> Mapping[str, Statistics]:
        if not self.is_indexed:  # unindexed files have none, and their schema would take a scan
            return {}
        parts = [(part.schema, statistics_of(part), part.count()) for part in self._stored()]
        return joint_statistics(self.schema, parts)

    def _stored(self) -> list[Records]:
        """Returns the datasets and files at the bottom of all views, without the empty ones.

        A view's own schema would not do: it leaves out the columns on which its parts disagree.
        """
        stored = list({id(part): part for part in _stored_parts(self)}.values())
        return [part for part in stored if part.count()] or stored[:1]


def _stored_parts(records: Records) -> Iterator[Records]:
    if isinstance(records, View):
        for part in records.parts:
            yield from _stored_parts(part)
    else:
        yield records


def _required_where_never_null(schema: Schema, figures: Mapping[str, Statistics]) -> Schema:
    full = {name for name, own in figures.items() if not own.nulls}
    features = (replace(f, required=True) if f.name in full else f for f in schema)
    return Schema(tuple(features), schema.record)
