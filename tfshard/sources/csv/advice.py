"""Advice for a broken row: above all, the option that would read it."""

import re

from tfshard.errors import quoted
from tfshard.sources.csv.dialect import Dialect

ESCAPE_ADVICE = "Add --escape '\\' if a backslash makes the next character plain text"
NO_QUOTE_ADVICE = "Add --quote none if the file's quotes are plain text"
SINGLE_QUOTE_ADVICE = 'Add --quote "\'" if single quotes enclose cells'

_FILL = "--fill-short-rows to read the cells that the row lacks as missing"
_SEARCHED_BYTES = 1 << 20  # of a row, in which to look for the cause


def open_quote_advice(row: bytes, dialect: Dialect) -> str:
    """Returns advice for a quote that is left open, or for lines that became one row."""
    if not dialect.escape and b"\\" + dialect.quote in row[:_SEARCHED_BYTES]:
        return ESCAPE_ADVICE
    if dialect.escape and _escapes_line_end(row[:_SEARCHED_BYTES], dialect):
        return "Leave out --escape if that character is plain text, as at the end of a path"
    return f"{NO_QUOTE_ADVICE}. Otherwise close the quote, and double those within it"


def _escapes_line_end(row: bytes, dialect: Dialect) -> bool:
    """Whether an escape stands before a line end, or before the quote that ends a line."""
    pattern = rb"%b(?:%b)?[\r\n]" % (re.escape(dialect.escape), re.escape(dialect.quote))
    return re.search(pattern, row) is not None


def cell_count_advice(row: bytes, dialect: Dialect, found: int, widths: range, lines: bool) -> str:
    """Returns advice for a row with too few or too many cells.

    With `lines`, the file may be no table at all.
    """
    row, delimiter = row[:_SEARCHED_BYTES], re.escape(dialect.delimiter)
    escaped = rb"\\(?:%b|%b|\Z)" % (delimiter, re.escape(dialect.quote or b'"'))
    single_quoted = rb"(?:^|%b) *'[^']*%b[^']*'" % (delimiter, delimiter)
    too_many = found > widths[-1]
    if not dialect.escape and re.search(escaped, row):
        advice = ESCAPE_ADVICE
    elif too_many and dialect.quote == b'"' and re.search(single_quoted, row):
        advice = SINGLE_QUOTE_ADVICE
    elif too_many and not dialect.quote and b'"' in row:
        advice = "Leave out --quote none if quotes enclose cells"
    elif too_many:
        advice = "Put quotes around text that holds the delimiter"
    elif row.count(dialect.delimiter) + 1 in widths and dialect.quote and dialect.quote in row:
        advice = NO_QUOTE_ADVICE
    elif found == 1:
        advice = f"If {quoted(row, 40)} is a footer or a note, remove it. Otherwise add {_FILL}"
    else:
        advice = f"Add {_FILL}"
    if lines:
        advice += ", or add --format lines if each line is one text"
    return f"{advice}. Add --delimiter or --skip-rows if the header was misread"
