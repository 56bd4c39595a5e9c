"""Parses the values of options, as a flag, a job file or a Python keyword gives them."""

from __future__ import annotations

import math
import operator
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

SPLIT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_]{0,63}")
SPLIT_RULE = "up to 64 letters, digits and _, not starting with _"
MAX_PACKED_LENGTH = 1 << 24  # a worker holds several records of that many values

StrPath = str | os.PathLike[str]
# Returns a value in its canonical form, or raises a ValueError that says what was expected. The
# annotation of its `value` is the type of the Python keyword; flags and job files also pass text.
Parser = Callable[[Any], Any]


def parse_size(value: int | float | str) -> int:
    match = re.fullmatch(r"(\d{1,19}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if match:
        unit = (1024 if match[3] else 1000) ** ("kmgt".index(match[2]) + 1 if match[2] else 0)
        if (total := round(float(match[1]) * unit)) > 0:
            return int(total)
    raise ValueError("a size such as 128MB, 1GiB or 200kB")


def integer_parser(least: int) -> Parser:
    def parse(value: int) -> int:
        try:
            number = int(value) if isinstance(value, str) else operator.index(value)
        except (TypeError, ValueError):
            number = least - 1
        if isinstance(value, bool) or not least <= number < 2**63:
            raise ValueError(f"a whole number, {least} or more")
        return number

    return parse


def choice_parser(*choices: str) -> Parser:
    def parse(value: str) -> str:
        if value not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return str(value)

    return parse


def parse_switch(value: bool) -> bool:
    word = str(value).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("true or false")
    return word in ("true", "yes", "on", "1")


def parse_text(value: StrPath) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text:
        raise ValueError("some text")
    return text


def parse_texts(value: StrPath | Sequence[StrPath]) -> tuple[str, ...]:
    items: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
    return tuple(item if item == "" else parse_text(item) for item in items)


def parse_paths(value: StrPath | Iterable[StrPath]) -> tuple[str, ...]:
    try:
        found = tuple(map(parse_text, [value] if isinstance(value, str | os.PathLike) else value))
    except (TypeError, ValueError):
        found = ()
    if not found or hasattr(value, "columns"):  # a DataFrame yields the names of its columns
        raise ValueError("one or more paths or URLs (tfshard.write takes data in memory)")
    return found


class SplitPath(str):
    """An input whose split the user has named. Wherever that does not matter, it is just a path."""

    split_name: str

    @classmethod
    def of(cls, path: str, split: str | None) -> str:
        """Returns the path with this split, or as plain text if there is none."""
        if split is None:
            return str(path)
        named = cls(path)
        named.split_name = split
        return named


def named_split(path: str) -> str | None:
    """Returns the split that the user has named for an input, if any."""
    return path.split_name if isinstance(path, SplitPath) else None


Paths = StrPath | Iterable[StrPath]


def parse_inputs(value: Paths | Mapping[str, Paths]) -> tuple[str, ...]:
    """Parses paths, or a mapping of splits to paths, which gives SplitPaths."""
    if not isinstance(value, Mapping):
        return parse_paths(value)
    if not value:
        raise ValueError("at least one split with its paths")
    check_split_names(value)
    if any(isinstance(paths, Mapping) for paths in value.values()):
        raise ValueError("a path or a list of paths for each split")
    return tuple(
        SplitPath.of(path, split) for split, paths in value.items() for path in parse_paths(paths)
    )


def check_split_names(names: Collection[object]) -> None:
    """Raises ValueError, with what was expected, unless these can be one dataset's splits."""
    if not all(isinstance(name, str) and SPLIT_NAME.fullmatch(name) for name in names):
        raise ValueError(f"split names of {SPLIT_RULE}")
    if len({str(name).lower() for name in names}) < len(names):
        raise ValueError("split names that differ in more than their case")


def parse_packing(value: str | Mapping[str, int]) -> dict[str, int]:
    """Parses `tokens=2048`, or a mapping of one column to its records' length."""
    pairs: list[Any] = list(value.items()) if isinstance(value, Mapping) else []
    if isinstance(value, str):
        pairs = [tuple(map(str.strip, value.rpartition("=")[::2]))]
    with suppress(ValueError):
        ((column, length),) = pairs
        if (length := integer_parser(1)(length)) <= MAX_PACKED_LENGTH:
            return {parse_text(column): length}
    raise ValueError(f"one column and a length of 1 to {MAX_PACKED_LENGTH:,}, as in tokens=2048")


def parse_column_names(value: str | Sequence[str]) -> tuple[str, ...]:
    """Splits text at commas, except inside double quotes. A list is taken as it is."""
    if isinstance(value, str):
        found = re.findall(r'\s*"([^"]*)"\s*(?:,|$)|([^,]+)', value)
        value = [in_quotes or unquoted.strip() for in_quotes, unquoted in found]
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise ValueError("column names, such as A,B")
    return tuple(dict.fromkeys(value))


def parse_key_columns(value: str | Sequence[str]) -> tuple[str, ...]:
    """As `parse_column_names`, but refuses text that names none, as from an unset variable."""
    if not (names := parse_column_names(value)) and isinstance(value, str):
        raise ValueError("column names, such as A,B")
    return names


def parse_shares(value: Mapping[str, float] | str) -> dict[str, float]:
    try:
        items = value.items() if isinstance(value, Mapping) else value.split(",")
        pairs: list[Any] = [item.split("=") if isinstance(item, str) else item for item in items]
        parsed = {name.strip(): float(share) for name, share in pairs}
    except (AttributeError, TypeError, ValueError):
        raise ValueError("names and shares, such as train=0.9,test=0.1") from None
    if not all(map(SPLIT_NAME.fullmatch, parsed)):
        raise ValueError(f"split names of {SPLIT_RULE}")
    if len({name.lower() for name in parsed}) < len(pairs):
        raise ValueError("each split once")
    if not all(s > 0 for s in parsed.values()) or not math.isclose(sum(parsed.values()), 1):
        raise ValueError("positive shares that add up to 1")
    return parsed


def parse_function(value: Callable[..., Any] | str) -> Any:
    if callable(value) or (isinstance(value, str) and re.fullmatch(r".+:[\w.]+", value)):
        return value
    raise ValueError("MODULE:FUNCTION, or a callable")


def parse_delimiter(value: str) -> str:
    value = "\t" if value in ("tab", "\\t") else value
    if not isinstance(value, str) or len(value) != 1 or not value.isascii() or value in '"\r\n':
        raise ValueError("one ASCII character, or the word tab")
    return value


def parse_punctuation(value: str) -> str:
    if not isinstance(value, str) or len(value) != 1 or not "!" <= value <= "~" or value.isalnum():
        raise ValueError("one ASCII punctuation mark")
    return value


def parse_quote(value: str) -> str:
    try:
        return "none" if value == "none" else parse_punctuation(value)
    except ValueError as error:
        raise ValueError(f"{error}, or the word none") from None


def parse_encoding(value: str) -> str:
    try:
        "a".encode(parse_text(value))
    except (LookupError, ValueError):
        raise ValueError("a text encoding, such as utf-8, utf-16 or cp1252") from None
    return str(value)


def parse_sql(value: str) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("some text")
    return value.strip()


def parse_conditions(value: str | Sequence[str]) -> str:
    """Joins several conditions into one, which a row must meet all of."""
    given: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
    parts = [parse_sql(part) for part in given]
    if not parts:
        raise ValueError("some text")
    return parts[0] if len(parts) == 1 else " AND ".join(f"({part})" for part in parts)


def parse_as_of(value: int | str | date) -> str:
    text = str(value).strip()
    if re.fullmatch(r"-?[0-9]{1,19}", text):  # Iceberg's snapshot ids have a sign
        return str(int(text))
    try:
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC).isoformat()
    except (ValueError, OverflowError):
        raise ValueError("a version such as 12, or a time such as 2026-01-31T18:00:00Z") from None


def version_or_time(as_of: str) -> int | datetime:
    """Returns what the parsed `as_of` option stands for. A time is in UTC."""
    return datetime.fromisoformat(as_of) if "T" in as_of else int(as_of)


def parse_mapping(value: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("a mapping")
    return dict(value)


def parse_path_or_mapping(value: StrPath | Mapping[str, Any]) -> str | dict[str, Any]:
    try:
        return dict(value) if isinstance(value, Mapping) else parse_text(value)
    except ValueError:
        raise ValueError("a file's path, or a mapping") from None
