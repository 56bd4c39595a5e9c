"""Fills a job file's parameters into its SQL, so that a value stays a value."""

import re

from tfshard.errors import UsageError

_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_LITERAL = r"(?:(?:'[^']*')+|[+-]?\w+(?:\.\w+)?)"


def filled_into_sql(value: str, parameter: re.Match[str], option: str) -> str:
    """Returns the text that takes a parameter's place in `where` or `query`."""
    text, name = parameter.string, parameter[0]
    if text.strip() == name:  # the SQL itself is the parameter
        return value
    if option == "query":
        raise UsageError(
            f"{name} would be pasted into the query. Leave that test out of `query`, and put it "
            f"under `where`, as in day = '{name}'. The server still does the filtering."
        )
    if open_quote := re.search("['\"`]", re.sub(_QUOTED, "", text[: parameter.start()])):
        return value.replace(open_quote[0], open_quote[0] * 2)
    if not re.fullmatch(rf"{_LITERAL}(?: *, *{_LITERAL})*", value):
        raise UsageError(
            f"in `where`, {name} stands outside quotes, so it must be a number, a name or a list "
            f"of values. For text or a date, write '{name}'."
        )
    return value
