"""Declares, checks and documents every option of a conversion, once.

The command line, Python keywords, job files and the public PTransforms are all made from these.
After changing an option, run tests/support/generate_keywords.py, for the type checkers.
"""

from __future__ import annotations

import dataclasses
import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from difflib import get_close_matches
from enum import StrEnum
from typing import Any, Literal, Self

from tfshard.errors import UsageError, quoted
from tfshard.registry import SHARD_FORMATS, SOURCES

DEFAULT_SHARD_SIZE = 128_000_000
DEFAULT_SPLIT = "train"
SPLIT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_]{0,63}")
SPLIT_RULE = "up to 64 letters, digits and _, not starting with _"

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


def _parse_texts(value: StrPath | Sequence[StrPath]) -> tuple[str, ...]:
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


def parse_column_names(value: str | Sequence[str]) -> tuple[str, ...]:
    """Splits text at commas, except inside double quotes. A list is taken as it is."""
    if isinstance(value, str):
        found = re.findall(r'\s*"([^"]*)"\s*(?:,|$)|([^,]+)', value)
        value = [in_quotes or unquoted.strip() for in_quotes, unquoted in found]
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise ValueError("column names, such as A,B")
    return tuple(dict.fromkeys(value))


def _parse_shares(value: Mapping[str, float] | str) -> dict[str, float]:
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


def _parse_function(value: Callable[..., Any] | str) -> Any:
    if callable(value) or (isinstance(value, str) and re.fullmatch(r".+:[\w.]+", value)):
        return value
    raise ValueError("MODULE:FUNCTION, or a callable")


def _parse_delimiter(value: str) -> str:
    value = "\t" if value in ("tab", "\\t") else value
    if not isinstance(value, str) or len(value) != 1 or not value.isascii() or value in '"\r\n':
        raise ValueError("one ASCII character, or the word tab")
    return value


def _parse_punctuation(value: str) -> str:
    if not isinstance(value, str) or len(value) != 1 or not "!" <= value <= "~" or value.isalnum():
        raise ValueError("one ASCII punctuation mark")
    return value


def _parse_quote(value: str) -> str:
    try:
        return "none" if value == "none" else _parse_punctuation(value)
    except ValueError as error:
        raise ValueError(f"{error}, or the word none") from None


def _parse_encoding(value: str) -> str:
    try:
        "a".encode(parse_text(value))
    except (LookupError, ValueError):
        raise ValueError("a text encoding, such as utf-8, utf-16 or cp1252") from None
    return str(value)


def _parse_sql(value: str) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("some text")
    return value.strip()


def _parse_conditions(value: str | Sequence[str]) -> str:
    """Joins several conditions into one, which a row must meet all of."""
    given: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
    parts = [_parse_sql(part) for part in given]
    if not parts:
        raise ValueError("some text")
    return parts[0] if len(parts) == 1 else " AND ".join(f"({part})" for part in parts)


def _parse_as_of(value: int | str | date) -> str:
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


def _parse_mapping(value: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("a mapping")
    return dict(value)


def _parse_path_or_mapping(value: StrPath | Mapping[str, Any]) -> str | dict[str, Any]:
    try:
        return dict(value) if isinstance(value, Mapping) else parse_text(value)
    except ValueError:
        raise ValueError("a file's path, or a mapping") from None


class Topic(StrEnum):
    """The headings under which help lists the options."""

    SHARDS = "Shards"
    COLUMNS = "Columns and types"
    INPUTS = "Inputs"
    TABLES = "Databases and table formats"
    TEXT = "Text files"
    SPLITS = "Shuffling and splitting"
    EXISTING = "An existing dataset"
    RUN = "Running"


@dataclass(frozen=True)
class Option:
    """How one option is parsed and documented."""

    topic: Topic
    parse: Parser
    metavar: str  # empty for a switch
    help: str
    choices: tuple[str, ...] = ()
    repeats: bool = False
    shapes_output: bool = True  # False: two jobs that differ only in this are the same job


def option(topic: Topic, default: Any, parse: Parser, metavar: str, help: str, **more: Any) -> Any:
    """Returns the dataclass field that declares an option."""
    declared = Option(topic, parse, metavar, help, **more)
    return dataclasses.field(default=default, metadata={"option": declared})


def switch(topic: Topic, help: str, **more: bool) -> Any:
    return option(topic, False, parse_switch, "", help, **more)


def _choice(topic: Topic, default: str | None, choices: tuple[str, ...], help: str) -> Any:
    return option(topic, default, choice_parser(*choices), "|".join(choices), help, choices=choices)


def _repeated(topic: Topic, metavar: str, help: str) -> Any:
    return option(topic, (), _parse_texts, metavar, help, repeats=True)


@dataclass(frozen=True, kw_only=True, repr=False)
class Options:
    """The parsed options of a conversion. `Options.of` makes them from what a user gave."""

    shard_size: int | None = option(
        Topic.SHARDS, None, parse_size, "SIZE", "Target size of a shard on disk. Default: 128MB."
    )
    num_shards: int | None = option(
        Topic.SHARDS,
        None,
        integer_parser(1),
        "N",
        "Shards for each split, with equal record counts.",
    )
    one_pass: bool = switch(
        Topic.SHARDS, "Write each record once, into shards that are only roughly even."
    )
    compression: Literal["none", "gzip", "zlib"] = _choice(
        Topic.SHARDS, "none", ("none", "gzip", "zlib"), "Compress the shards."
    )
    to: str = _choice(Topic.SHARDS, "tfrecord", tuple(SHARD_FORMATS), "The output's format.")

    schema: str | None = option(
        Topic.COLUMNS,
        None,
        parse_text,
        "FILE",
        "A schema file: what `tfshard schema` prints, edited.",
    )
    columns: tuple[str, ...] = option(
        Topic.COLUMNS, (), parse_column_names, "A,B", "Read only these columns, in this order."
    )
    tensor: tuple[str, ...] = _repeated(
        Topic.COLUMNS, "COLUMN", "Store this column as a serialized tensor."
    )
    lossless: bool = switch(Topic.COLUMNS, "Keep float64 exact, as serialized tensors.")
    record: str | None = _choice(
        Topic.COLUMNS, None, ("example", "sequence", "raw"), "The kind of record. Default: example."
    )

    format: str | None = _choice(
        Topic.INPUTS, None, tuple(SOURCES), "The inputs' format, where it cannot be told."
    )
    where: str | None = option(
        Topic.INPUTS,
        None,
        _parse_conditions,
        "CONDITION",
        "Read only the rows that meet this, in SQL.",
        repeats=True,
    )
    zip: tuple[str, ...] = _repeated(
        Topic.INPUTS, "FILE", "Set this table beside the input, row by row."
    )
    embed: tuple[str, ...] = _repeated(
        Topic.INPUTS, "COLUMN", "Replace this column's paths by the files' bytes."
    )
    label_from_folder: bool = switch(
        Topic.INPUTS, "For a folder of small files, add each one's folder name as `label`."
    )
    transform: Any = option(
        Topic.INPUTS,
        None,
        _parse_function,
        "MODULE:FUNCTION",
        "Pass every Arrow batch through this function.",
    )
    max_bad_rows: int = option(
        Topic.INPUTS, 0, integer_parser(0), "N", "Set up to N bad rows aside instead of failing."
    )

    as_of: str | None = option(
        Topic.TABLES,
        None,
        _parse_as_of,
        "VERSION|TIME",
        "Read a Delta, Iceberg or BigQuery table as it was then.",
    )
    table: str | None = option(Topic.TABLES, None, _parse_sql, "NAME", "The database's table.")
    query: str | None = option(
        Topic.TABLES, None, _parse_sql, "SQL", "Read this query's result from a database."
    )
    partition_by: str | None = option(
        Topic.TABLES,
        None,
        _parse_sql,
        "COLUMN",
        "Read a database in parallel, by ranges of this column.",
    )

    null: tuple[str, ...] = _repeated(Topic.TEXT, "MARKER", "Read this as a missing value.")
    delimiter: str | None = option(
        Topic.TEXT, None, _parse_delimiter, "CHAR", "The CSV delimiter, or `tab`."
    )
    quote: str | None = option(
        Topic.TEXT,
        None,
        _parse_quote,
        "CHAR|none",
        'What encloses a CSV cell. Default: ". With none, quotes are text.',
    )
    escape: str | None = option(
        Topic.TEXT,
        None,
        _parse_punctuation,
        "CHAR",
        "In CSV, what makes a quote, delimiter or line end plain text.",
    )
    fill_short_rows: bool = switch(
        Topic.TEXT, "Read the cells that a CSV row lacks at its end as missing values."
    )
    rows_at: str | None = option(
        Topic.TEXT,
        None,
        parse_text,
        "KEY",
        "In a JSON object, the key that holds the list of rows.",
    )
    encoding: str | None = option(
        Topic.TEXT, None, _parse_encoding, "NAME", "The text files' encoding."
    )
    header: bool | None = option(
        Topic.TEXT, None, parse_switch, "", "Whether a CSV file's first row names columns."
    )
    skip_rows: int | None = option(
        Topic.TEXT, None, integer_parser(0), "N", "Lines above a CSV file's header."
    )
    decimal: str | None = _choice(Topic.TEXT, None, (".", ","), "The decimal mark in CSV files.")
    date_order: str | None = _choice(
        Topic.TEXT, None, ("dmy", "mdy"), "How to read a date like 01/02/2026."
    )

    shuffle: bool = switch(Topic.SPLITS, "Shuffle the whole dataset uniformly.")
    seed: int = option(Topic.SPLITS, 0, integer_parser(0), "N", "The shuffle's seed. Default: 0.")
    split: dict[str, float] | None = option(
        Topic.SPLITS,
        None,
        _parse_shares,
        "NAME=SHARE,...",
        "Split by a stable hash, such as train=0.9,test=0.1.",
    )
    split_key: tuple[str, ...] = option(
        Topic.SPLITS,
        (),
        parse_column_names,
        "A,B",
        "Keep all rows with equal values of these columns in one split.",
    )
    split_column: str | None = option(
        Topic.SPLITS, None, parse_text, "NAME", "Take each row's split from a column."
    )

    overwrite: bool = switch(
        Topic.EXISTING, "Replace an existing dataset, in one step.", shapes_output=False
    )
    forget_deletes: bool = switch(
        Topic.EXISTING, "Let an overwrite bring back deleted records.", shapes_output=False
    )
    append: bool = switch(
        Topic.EXISTING, "Add the input files that the dataset has not seen.", shapes_output=False
    )
    allow_duplicates: bool = switch(
        Topic.EXISTING, "When appending, also add inputs that it has seen.", shapes_output=False
    )
    sync: bool = switch(
        Topic.EXISTING,
        "Add new files, replace changed ones' records, and drop vanished ones'.",
        shapes_output=False,
    )
    allow_shrink: bool = switch(
        Topic.EXISTING, "Let a sync leave under half of the records.", shapes_output=False
    )

    expect: str | dict[str, Any] | None = option(
        Topic.RUN,
        None,
        _parse_path_or_mapping,
        "FILE",
        "Commit only if the new records meet these expectations.",
        shapes_output=False,
    )
    storage_options: dict[str, Any] | None = option(
        Topic.RUN,
        None,
        _parse_mapping,
        "JSON",
        "Passed to fsspec; never logged or kept.",
        shapes_output=False,
    )

    @classmethod
    def declared(cls) -> dict[str, Option]:
        """Returns every option's declaration, by name."""
        return {field.name: field.metadata["option"] for field in dataclasses.fields(cls)}

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Parses options as a user gave them. None stands for the default."""
        declared = cls.declared()
        parsed = {}
        for name, value in given.items():
            if name not in declared:
                near = get_close_matches(str(name), declared, 1)
                advice = f"Did you mean {near[0]}?" if near else "See `tfshard convert --help`."
                raise UsageError(f"there is no option {quoted(name)}. {advice}")
            try:
                if value is not None:
                    parsed[name] = declared[name].parse(value)
            except ValueError as error:
                may_be_secret = name == "storage_options" or "://" in str(value)
                is_one_flag = isinstance(value, tuple) and len(value) == 1  # that may be repeated
                shown = value[0] if is_one_flag else value
                found = "" if may_be_secret else f", found {quoted(shown)}"
                raise UsageError(f"{flag_name(name)}: expected {error}{found}.") from None
        return cls(**parsed)

    def __post_init__(self) -> None:
        for one, other in _EXCLUSIVE:
            if getattr(self, one) and getattr(self, other):
                raise UsageError(f"give {flag_name(one)} or {flag_name(other)}, not both.")
        for one, other in _REQUIRES:
            if getattr(self, one) and not getattr(self, other):
                raise UsageError(f"{flag_name(one)} has no effect without {flag_name(other)}.")
        self._check_csv_characters()
        if self.compression not in (shards := SHARD_FORMATS[self.to]).extensions:
            raise UsageError(
                f"{shards.title} has no {self.compression} compression. Use --compression gzip."
            )

    @property
    def writes_records(self) -> bool:
        """Whether the shards keep records as they are. Any other format decodes them."""
        return SHARD_FORMATS[self.to].holds_records

    @property
    def extends(self) -> bool:
        """Whether the job keeps records of an existing dataset, so its columns may differ."""
        return self.append or self.sync

    @property
    def target_size(self) -> int:
        return self.shard_size or DEFAULT_SHARD_SIZE

    @property
    def mixes_splits(self) -> bool:
        """Whether neighbouring rows may belong to different splits."""
        return bool(self.split or self.split_column)

    def _check_csv_characters(self) -> None:
        if self.escape and self.escape in (self.quote, '"'):
            raise UsageError(
                f"--escape: expected a character that is no quote, found {quoted(self.escape)}. "
                "Leave it out: a doubled quote is always read as one."
            )
        for name in ("quote", "escape"):
            if self.delimiter and getattr(self, name) == self.delimiter:
                raise UsageError(
                    f"--delimiter and {flag_name(name)} are both {quoted(self.delimiter)}. "
                    "Give each a character of its own."
                )

    def recorded(self) -> dict[str, Any]:
        """Returns the options that shape the output and differ from their default, for JSON."""
        declared = Options.declared()
        return {
            field.name: list(value) if isinstance(value, tuple) else value
            for field in dataclasses.fields(Options)
            if declared[field.name].shapes_output
            and (value := getattr(self, field.name)) != field.default
        }


_EXCLUSIVE = [
    ("shard_size", "num_shards"),
    ("one_pass", "shuffle"),
    ("one_pass", "num_shards"),
    ("overwrite", "append"),
    ("split", "split_column"),
    ("schema", "columns"),
    ("zip", "append"),
    ("sync", "append"),
    ("sync", "overwrite"),
    ("zip", "sync"),
    ("table", "query"),
]
_REQUIRES = [
    ("split_key", "split"),
    ("seed", "shuffle"),
    ("allow_duplicates", "append"),
    ("allow_shrink", "sync"),
    ("forget_deletes", "overwrite"),
]


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")
