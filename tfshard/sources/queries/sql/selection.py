"""Builds the statements that read a table or a query, in the same way for every database."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any

import pyarrow as pa

from tfshard.errors import UsageError, quoted
from tfshard.format.manifest import Snapshot
from tfshard.sources.queries.query_source import QueryRequest
from tfshard.sources.queries.sql.filters import Parameters, SqlColumn, condition_sql, pushed_down
from tfshard.sources.queries.sql.ranges import is_range_type, ordinary_values, ranges_between
from tfshard.sources.queries.sql.sql_text import has_order
from tfshard.where.binding import bind, check_columns
from tfshard.where.conditions import ALWAYS, AllOf, Condition, columns_in

UNSHARED_SNAPSHOT = (
    "each range of --partition-by is read at a moment of its own, so a row that changes meanwhile "
    "may be read twice or not at all. If the table is being written to, leave the option out."
)
_MAY_VARY = re.compile(
    r"\b(LIMIT|OFFSET|FETCH|TABLESAMPLE|RANDOM|NOW|CURRENT_TIMESTAMP|DISTINCT\s+ON)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Statement:
    sql: str
    parameters: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Selection:
    """The rows of a table or a query that a job wants."""

    relation: str  # what follows FROM; it names the rows `t`
    columns: Mapping[str, SqlColumn]
    where: Condition  # only tests that the server may make
    new_parameters: Callable[[], Parameters] = Parameters

    def statement(
        self, expressions: Sequence[str], within: Condition = ALWAYS, limit: int | None = None
    ) -> Statement:
        parameters = self.new_parameters()
        sql = f"SELECT {', '.join(expressions) or '1'} FROM {self.relation}"
        if parts := tuple(part for part in (self.where, within) if part != ALWAYS):
            sql += f" WHERE {condition_sql(AllOf(parts), self.columns, parameters)}"
        if limit is not None:
            sql += f" LIMIT {limit:d}"
        return Statement(sql, tuple(parameters.values))


def refuse_as_of(request: QueryRequest, place: str) -> None:
    if request.as_of is not None:
        raise UsageError(f"{place}: a database keeps no earlier versions. Leave out --as-of.")


def names_to_read(names: Sequence[str], request: QueryRequest) -> list[str]:
    if request.columns is None:
        return list(names)
    wanted = request.columns | set(columns_in(request.where or ALWAYS))
    return [name for name in names if name in wanted]


def with_partition_column(names: Sequence[str], request: QueryRequest) -> list[str]:
    """Returns the names, and after them that of --partition-by, which need not be read."""
    return list(dict.fromkeys([*names, *filter(None, [request.partition_by])]))


def check_named_columns(names: Sequence[str], request: QueryRequest, place: str) -> None:
    """Raises for a misspelt column of --where or --partition-by, before any row is looked at."""
    check_columns(request.where or ALWAYS, names, place)
    if (name := request.partition_by) is not None and name not in names:
        by_lower_case = {known.lower(): known for known in names}
        near = get_close_matches(name.lower(), by_lower_case, 1)
        advice = f" Did you mean {quoted(by_lower_case[near[0]])}?" if near else ""
        raise UsageError(
            f"--partition-by names the column {quoted(name)}, which {place} lacks.{advice}"
        )


def schema_of(columns: Sequence[SqlColumn]) -> pa.Schema:
    return pa.schema([(column.name, column.type) for column in columns])


def server_condition(
    columns: Sequence[SqlColumn], request: QueryRequest, place: str, parameters: Parameters
) -> Condition:
    """Returns the part of --where that the server may test."""
    if request.where is None:
        return ALWAYS
    bound = bind(request.where, schema_of(columns), place)
    return pushed_down(bound, {column.name: column for column in columns}, parameters)


def partition_ranges(
    rows: Selection,
    request: QueryRequest,
    place: str,
    fetch: Callable[[Statement], pa.Table],
    template: str = "{}",
) -> list[Condition]:
    """Returns the ranges of --partition-by. The column's two ends are selected by `template`."""
    if request.partition_by is None:
        return [ALWAYS]
    column = rows.columns[request.partition_by]
    if pa.types.is_null(column.type):
        return [ALWAYS]
    if column.ordered is None or not is_range_type(column.type):
        found = "another type" if is_range_type(column.type) else column.type
        raise UsageError(
            f"{place}, column {quoted(column.name)}: --partition-by expected numbers, dates or "
            f"timestamps, found {found}. Name another column, or leave the option out."
        )
    if request.sample_rows is not None:
        return [ALWAYS]
    ends = [template.format(f"{end}({column.plain})") for end in ("min", "max")]
    table = fetch(rows.statement(ends, ordinary_values(column.name, column.type)))
    least, greatest = (end.cast(column.type)[0] for end in table.columns)
    return ranges_between(column.name, least, greatest)


def range_warnings(request: QueryRequest, runs_for_each_range: bool = True) -> list[str]:
    """Returns what a user should know of a query that is read in several ranges."""
    warnings = []
    if has_order(request.query or ""):
        warnings.append("with --partition-by, an ORDER BY holds only within each range.")
    if runs_for_each_range and (found := _MAY_VARY.search(request.query or "")):
        warnings.append(
            f"the query runs once for each range of --partition-by. If its {found[1].upper()} "
            "picks other rows each time, some are read twice or not at all: leave the option out."
        )
    return warnings


def snapshot_now(url: str, database_kind: str) -> Snapshot:
    return Snapshot(url, database_kind, "", None, datetime.now(UTC).isoformat(timespec="seconds"))
