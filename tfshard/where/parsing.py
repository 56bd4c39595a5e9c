"""Parses the text of `--where` into a Condition."""

from tfshard.errors import UsageError, quoted
from tfshard.where.conditions import Condition


def parse_condition(text: str) -> Condition:
    """Returns the condition that `text` writes in SQL, or raises UsageError."""
    # sqlglot takes a tenth of a second to import, which a job without --where is spared.
    from tfshard.where.syntax import condition_of, expression_of

    try:
        text.encode()
    except UnicodeEncodeError:
        raise UsageError(f"--where {quoted(text)} is not valid UTF-8.") from None
    try:
        return condition_of(expression_of(text))
    except RecursionError:
        raise UsageError("--where is nested too deeply. Write it with fewer brackets.") from None
