"""Declares, checks and documents every option of a conversion, once.

The command line, Python keywords, job files and the public PTransforms are all made from these.
After changing an option, run tests/support/generate_keywords.py, for the type checkers.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum
from typing import Any, Literal, Self

from tfshard.errors import UsageError, quoted
from tfshard.option_values import (
    Parser,
    choice_parser,
    integer_parser,
    parse_as_of,
    parse_column_names,
    parse_conditions,
    parse_delimiter,
    parse_encoding,
    parse_function,
    parse_key_columns,
    parse_mapping,
    parse_packing,
    parse_path_or_mapping,
    parse_punctuation,
    parse_quote,
    parse_shares,
    parse_size,
    parse_sql,
    parse_switch,
    parse_text,
    parse_texts,
)
from tfshard.registry import SHARD_FORMATS, SOURCES

DEFAULT_SHARD_SIZE = 128_000_000
DEFAULT_SPLIT = "train"
FOLDER_LABEL = "label"  # the column that --label-from-folder adds


class Topic(StrEnum):
    """The headings under which help lists the options."""

    SHARDS = "Shards"
    COLUMNS = "Columns and types"
    INPUTS = "Inputs"
    TRAINING = "Deduplicating and packing"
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
    only_once: bool = False  # a second flag is refused, where else the last one would count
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
    return option(topic, (), parse_texts, metavar, help, repeats=True)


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
    labels: tuple[str, ...] = _repeated(
        Topic.COLUMNS, "COLUMN", "Store this text column as integers, and its names in the schema."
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
        parse_conditions,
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
        parse_function,
        "MODULE:FUNCTION",
        "Pass every Arrow batch through this function.",
    )
    max_bad_rows: int = option(
        Topic.INPUTS, 0, integer_parser(0), "N", "Set up to N bad rows aside instead of failing."
    )

    dedup: tuple[str, ...] = option(
        Topic.TRAINING,
        (),
        parse_key_columns,
        "A,B",
        "Keep only the first record of each value of these columns.",
        only_once=True,
    )
    pack: dict[str, int] | None = option(
        Topic.TRAINING,
        None,
        parse_packing,
        "COLUMN=LENGTH",
        "Join this list column's rows, and cut them into records of that length.",
        only_once=True,
    )

    as_of: str | None = option(
        Topic.TABLES,
        None,
        parse_as_of,
        "VERSION|TIME",
        "Read a Delta, Iceberg or BigQuery table as it was then.",
    )
    table: str | None = option(Topic.TABLES, None, parse_sql, "NAME", "The database's table.")
    query: str | None = option(
        Topic.TABLES, None, parse_sql, "SQL", "Read this query's result from a database."
    )
    partition_by: str | None = option(
        Topic.TABLES,
        None,
        parse_sql,
        "COLUMN",
        "Read a database in parallel, by ranges of this column.",
    )

    null: tuple[str, ...] = _repeated(Topic.TEXT, "MARKER", "Read this as a missing value.")
    delimiter: str | None = option(
        Topic.TEXT, None, parse_delimiter, "CHAR", "The CSV delimiter, or `tab`."
    )
    quote: str | None = option(
        Topic.TEXT,
        None,
        parse_quote,
        "CHAR|none",
        'What encloses a CSV cell. Default: ". With none, quotes are text.',
    )
    escape: str | None = option(
        Topic.TEXT,
        None,
        parse_punctuation,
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
        Topic.TEXT, None, parse_encoding, "NAME", "The text files' encoding."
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
        parse_shares,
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
    split_from_path: bool = switch(
        Topic.SPLITS, "Take each file's split from the names of its folders, or its own."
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
        parse_path_or_mapping,
        "FILE",
        "Commit only if the new records meet these expectations.",
        shapes_output=False,
    )
    storage_options: dict[str, Any] | None = option(
        Topic.RUN,
        None,
        parse_mapping,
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

    @property
    def names_splits(self) -> bool:
        """Whether the inputs are a mapping of splits. Options alone have no inputs."""
        return False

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
    ("one_pass", "dedup"),
    ("one_pass", "pack"),
    ("labels", "pack"),
    ("overwrite", "append"),
    ("split", "split_column"),
    ("split", "split_from_path"),
    ("split_column", "split_from_path"),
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
