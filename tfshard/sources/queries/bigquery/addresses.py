"""Parses a `bigquery://` URL, and refuses the options that do not go with it."""

import re
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime

from tfshard.errors import UsageError
from tfshard.sources.queries.query_source import QueryRequest
from tfshard.storage.urls import display_url

# A domain has a dot and a project has none, which tells DOMAIN:PROJECT from PROJECT:DATASET.
_URL = re.compile(
    r"(?i:bigquery)://(?P<project>(?:[a-z0-9-]+(?:\.[a-z0-9-]+)+:)?[a-z0-9][a-z0-9-]*)"
    r"(?:[.:](?P<dataset>[A-Za-z0-9_]+)\.(?P<table>[^./]+))?/?"
)
# Unicode's letters, marks, numbers, connectors, dashes and spaces.
_TABLE_NAME_CATEGORIES = ("L", "M", "N", "Pc", "Pd", "Zs")


@dataclass(frozen=True)
class TableName:
    project: str
    dataset: str
    table: str

    @property
    def url(self) -> str:
        return f"bigquery://{self.project}.{self.dataset}.{self.table}"


@dataclass(frozen=True)
class ProjectQuery:
    project: str  # runs it, and pays for it
    sql: str

    @property
    def url(self) -> str:
        return f"bigquery://{self.project}"


def target_of(request: QueryRequest) -> TableName | ProjectQuery:
    """Returns what the request reads. Raises UsageError without asking BigQuery anything."""
    place = display_url(request.url)
    found = _URL.fullmatch(request.url)
    if not found:
        raise UsageError(
            f"{place}: expected bigquery://PROJECT.DATASET.TABLE, or bigquery://PROJECT with "
            "--query. The URL takes no password or parameters, and PROJECT is in lower case."
        )
    if request.table is not None:
        raise UsageError(
            f"{place}: --table is not for BigQuery. Name the table in the URL, as "
            "bigquery://PROJECT.DATASET.TABLE."
        )
    if request.partition_by is not None:
        raise UsageError(
            f"{place}: --partition-by is not for BigQuery, which cuts the rows into streams by "
            "itself. Leave it out."
        )
    if found["table"] is None:
        return _query(found["project"], request, place)
    return _table(TableName(**found.groupdict()), request, place)


def _query(project: str, request: QueryRequest, place: str) -> ProjectQuery:
    if not request.query or request.query.isspace():
        raise UsageError(
            f"{place} names only a project. Add --query, or name a table, as "
            "bigquery://PROJECT.DATASET.TABLE."
        )
    if request.as_of is not None:
        raise UsageError(
            f"{place}: --as-of cannot be applied to a query. Write FOR SYSTEM_TIME AS OF after "
            "each table in it."
        )
    return ProjectQuery(project, request.query)


def _table(name: TableName, request: QueryRequest, place: str) -> TableName:
    if not all(unicodedata.category(c).startswith(_TABLE_NAME_CATEGORIES) for c in name.table):
        raise UsageError(
            f"{place}: expected a table's name of letters, digits, spaces, - and _. Use --where "
            "for a partition, --as-of for a time, and --query for a wildcard."
        )
    if request.query is not None:
        raise UsageError(
            f"{place} names a table, so it takes no --query. Leave that out, or give "
            f"bigquery://{name.project} as the input."
        )
    if isinstance(request.as_of, int):
        raise UsageError(
            f"{place}: BigQuery's tables have no numbered versions. Give --as-of a time, such as "
            "2026-01-31T18:00:00Z."
        )
    if request.as_of is not None and request.as_of > datetime.now(UTC):
        raise UsageError(
            f"{place}: --as-of {request.as_of.isoformat()} is in the future. Give an earlier "
            "time. One without a zone is in UTC."
        )
    return name
