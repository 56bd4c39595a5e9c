"""Words the errors of a condition for `Dataset.filter`. They are written for `--where`."""

from collections.abc import Iterator
from contextlib import contextmanager

from tfshard.errors import UsageError

IN_PYTHON = "To choose records in Python, pass their numbers to select()."

# The advice that ends a message, where it names an option of the command.
FOR_MORE = "For more, use --transform, or --query on a database."
FOR_NUMBERS = (
    "To compare numbers, give a CSV's column their type with --schema, or filter with --transform."
)
FOR_UNORDERED = "Test it with IS NULL, or use --transform."

_FILTER_ADVICE = {
    FOR_MORE: IN_PYTHON,
    FOR_NUMBERS: IN_PYTHON,
    FOR_UNORDERED: f"Test it with IS NULL. {IN_PYTHON}",
}


@contextmanager
def worded_for_filter() -> Iterator[None]:
    """Changes only a message's first word and its advice, so the user's text stays as it is."""
    try:
        yield
    except UsageError as error:
        message = "filter" + str(error).removeprefix("--where")
        for of_command, of_filter in _FILTER_ADVICE.items():
            if message.endswith(of_command):
                message = message.removesuffix(of_command) + of_filter
        raise UsageError(message) from None
