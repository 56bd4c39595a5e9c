"""Turns --table and --query into SQL that a statement can read from."""

import re
from collections import Counter
from collections.abc import Sequence

from tfshard.errors import NotFoundError, TfshardError, UsageError, printable, quoted

TABLES_SHOWN = 10
_NAME_PART = r'"(?:[^"]|"")+"|[^".]+'


def identifier(*parts: str, quote: str = '"') -> str:
    """Returns a name, or a name and those that qualify it, as quoted identifiers."""
    return ".".join(quote + part.replace(quote, quote * 2) + quote for part in parts)


def table_spellings(name: str) -> list[tuple[str, ...]]:
    """Returns the parts of each name that --table may stand for, the likeliest first.

    That is as it is written, which spares quotes in a shell; then with its unquoted parts in lower
    case; and then as one name that holds dots or quotes.
    """
    if not re.fullmatch(rf"(?:{_NAME_PART})(?:\.(?:{_NAME_PART})){{0,2}}", name):
        return [(name,)]
    parts = re.findall(_NAME_PART, name)
    written = tuple(p[1:-1].replace('""', '"') if p[0] == '"' else p for p in parts)
    lowered = tuple(w if p[0] == '"' else w.lower() for p, w in zip(parts, written, strict=True))
    return list(dict.fromkeys([written, lowered, (name,)]))


def table_argument(*parts: str) -> str:
    """Returns a table's name as --table takes it."""
    return ".".join(identifier(part) if re.search(r'[."]', part) else part for part in parts)


def missing_table_error(place: str, name: str | None, tables: Sequence[str]) -> TfshardError:
    """Returns the error for a --table that is not there, or not given."""
    shown = ", ".join(map(printable, tables[:TABLES_SHOWN]))
    more = ", and more" if len(tables) > TABLES_SHOWN else ""
    listed = f"Its tables are {shown}{more}." if tables else "It shows no tables."
    if name is None:
        return UsageError(f"{place} is a database: add --table NAME or --query SQL. {listed}")
    return NotFoundError(f"{place} has no table {quoted(name)}. {listed}")


def one_statement(query: str, dialect: str) -> str:
    """Returns the query without its closing semicolon. Refuses several statements."""
    if ";" not in query:
        return query
    # Not imported above, since it takes a tenth of a second.
    from sqlglot import Dialect, TokenType
    from sqlglot.errors import TokenError

    try:
        tokens = (Dialect.get(dialect) or Dialect)().tokenize(query)
    except TokenError:
        return query  # the server says best what is wrong with it
    ends = [token.token_type == TokenType.SEMICOLON for token in tokens]
    if True not in ends:
        return query
    first = ends.index(True)
    if not all(ends[first:]):
        raise UsageError("--query: expected one SELECT statement, found several statements.")
    return query[: tokens[first].start]


def subquery(statement: str) -> str:
    return f"({statement}\n)"  # it may end in a comment


def has_order(query: str) -> bool:
    """Returns whether a query may have an ORDER BY. One in a window or a comment counts too."""
    return re.search(r"\bORDER\b", query, re.IGNORECASE) is not None


def refuse_repeated_names(names: Sequence[str], place: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UsageError(
                f"{place}: the query has {count} columns named {quoted(name)}. "
                "Give each a name of its own with AS."
            )
