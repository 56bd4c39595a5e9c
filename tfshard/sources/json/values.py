"""Parses one JSON row in Python, keeping each number as it was written."""

import json
import re
from typing import Any, Literal

from tfshard.errors import quoted
from tfshard.schemas.type_names import MAX_DEPTH
from tfshard.sources.text.encoding import ENCODING_ADVICE, EncodingEvidence, decoding_fault

# "NA" is a kind of its own: it is missing among numbers, and text among text.
ValueKind = Literal["booleans", "numbers", "text", "NA", "lists", "objects"]

_SURROGATE = re.compile("[\ud800-\udfff]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_TOO_DEEP = f"it nests deeper than the limit of {MAX_DEPTH} levels"


class NumberText(str):
    """A number's exact text."""

    __slots__ = ()


class _AmbiguousObject(dict[str, Any]):
    """An object that gives some keys two different values."""

    repeated: list[str]


KINDS: dict[type, ValueKind] = {
    bool: "booleans",
    NumberText: "numbers",
    str: "text",
    list: "lists",
    dict: "objects",
}


class BadRowError(Exception):
    """A row cannot be read. The arguments are the fields of a RowFault, after its row."""

    def __init__(self, column: str | None, reason: str, advice: str = "") -> None:
        super().__init__(column, reason, advice)


def decode(data: bytes, may_be_1252: bool) -> str:
    """Returns a row's text. Valid UTF-8 is read as that in any file, as the fast path reads it."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        encoding = "cp1252" if may_be_1252 and not EncodingEvidence.of(data).valid else "utf-8"
    if reason := decoding_fault(data, encoding):
        raise BadRowError(None, reason, ENCODING_ADVICE)
    return data.decode(encoding)


def parse_row(text: str, columns: frozenset[str] | None) -> dict[str, Any]:
    """Returns the row's values in these columns, or raises BadRowError."""
    try:
        row = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        place = f"character {error.pos + 1:,} of the row"
        rest = text[error.pos : error.pos + 40]
        found = quoted(rest, 30) if rest else "its end"
        reason = f"invalid JSON at {place} ({problem[0].lower()}{problem[1:]}): found {found}"
        raise BadRowError(None, reason) from None
    except RecursionError:
        raise BadRowError(None, _TOO_DEEP) from None
    if not isinstance(row, dict):
        advice = 'Save each row as an object (in pandas: orient="records")'
        raise BadRowError(None, f"expected a JSON object, found {quoted(text, 30)}", advice)
    chosen = row if columns is None else {k: v for k, v in row.items() if k in columns}
    for key in getattr(row, "repeated", ()):
        if key in chosen:
            raise BadRowError(key, "the key is there twice, with different values")
    escapes = _SURROGATE_ESCAPE.search(text) is not None
    for key, value in chosen.items():
        if escapes or isinstance(value, dict | list):
            _check_value([key, value], key, 0, escapes)
    return dict(chosen)


def as_text(value: Any) -> str:
    """Returns a value as JSON again, with its numbers as they were written."""
    if isinstance(value, NumberText):
        return str(value)
    if isinstance(value, list):
        return f"[{','.join(map(as_text, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{as_text(k)}:{as_text(v)}' for k, v in value.items())}}}"
    return _ENCODER.encode(value)


def _check_value(value: Any, column: str, depth: int, escapes: bool) -> None:
    """Refuses a value that nests too deep, repeats a key or holds half a surrogate pair."""
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise BadRowError(column, _TOO_DEEP)
        if isinstance(value, _AmbiguousObject):
            key = quoted(value.repeated[0])
            raise BadRowError(column, f"the key {key} is there twice, with different values")
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            if escapes or isinstance(item, dict | list):
                _check_value(item, column, depth + 1, escapes)
    elif isinstance(value, str) and (half := _SURROGATE.search(value)):
        reason = f"{quoted(half[0])} is half of a surrogate pair, which UTF-8 cannot hold"
        raise BadRowError(column, reason)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) == len(pairs):
        return members
    repeated = [k for k, v in pairs if v is not members[k] and as_text(v) != as_text(members[k])]
    if not repeated:
        return members
    ambiguous = _AmbiguousObject(members)
    ambiguous.repeated = repeated
    return ambiguous


_DECODER = json.JSONDecoder(
    parse_int=NumberText,
    parse_float=NumberText,
    parse_constant=NumberText,
    object_pairs_hook=_object,
)
_ENCODER = json.JSONEncoder(ensure_ascii=False)
