"""Every option of a conversion, declared, checked and documented once.

The command line, Python keywords, job files and the public PTransforms are all made from these.
"""

import dataclasses
import math
import operator
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Literal, Self

from tfshard.errors import UsageError, quoted
from tfshard.registry import SHARD_FORMATS, SOURCES

DEFAULT_SHARD_SIZE = 128_000_000
DEFAULT_SPLIT = "train"
SPLIT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_]{0,63}")
SPLIT_RULE = "up to 64 letters, digits and _, not starting with _"

Check = Callable[[Any], Any]  # gives the value in its one proper form, or raises ValueError


def size(value: Any) -> int:
    match = re.fullmatch(r"(\d{1,19}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if match:
        unit = (1024 if match[3] else 1000) ** ("kmgt".index(match[2]) + 1 if match[2] else 0)
        if (total := round(float(match[1]) * unit)) > 0:
            return int(total)
    raise ValueError("a size such as 128MB, 1GiB or 200kB")


def whole(least: int) -> Check:
    def check(value: Any) -> int:
        try:
            number = int(value) if isinstance(value, str) else operator.index(value)
        except (TypeError, ValueError):
            number = least - 1
        if isinstance(value, bool) or not least <= number < 2**63:
            raise ValueError(f"a whole number, {least} or more")
        return number

    return check


def one_of(*choices: str) -> Check:
    def check(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return str(value)

    return check


def flag(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("true or false")
    return word in ("true", "yes", "on", "1")


def text(value: Any) -> str:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, str) or not value:
        raise ValueError("some text")
    return value


def texts(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(item if item == "" else text(item) for item in items)


def paths(value: Any) -> tuple[str, ...]:
    try:
        found = tuple(map(text, [value] if isinstance(value, str | os.PathLike) else value))
    except (TypeError, ValueError):
        found = ()
    if not found:
        raise ValueError("one or more paths or URLs (tfshard.write takes data in memory)")
    return found


def names(value: Any) -> tuple[str, ...]:
    """Text is split at commas, except inside double quotes; a list is taken as it is."""
    if isinstance(value, str):
        found = re.findall(r'\s*"([^"]*)"\s*(?:,|$)|([^,]+)', value)
        value = [in_quotes or bare.strip() for in_quotes, bare in found]
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise ValueError("column names, such as A,B")
    return tuple(dict.fromkeys(value))


def shares(value: Any) -> dict[str, float]:
    try:
        pairs = value.items() if isinstance(value, Mapping) else value.split(",")
        pairs = [pair.split("=") if isinstance(pair, str) else pair for pair in pairs]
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


def function(value: Any) -> Any:
    if callable(value) or (isinstance(value, str) and re.fullmatch(r".+:[\w.]+", value)):
        return value
    raise ValueError("MODULE:FUNCTION, or a callable")


def delimiter(value: Any) -> str:
    value = "\t" if value in ("tab", "\\t") else value
    if not isinstance(value, str) or len(value) != 1 or not value.isascii() or value in '"\r\n':
        raise ValueError("one ASCII character, or the word tab")
    return value


def character(value: Any) -> str:
    if not isinstance(value, str) or len(value) != 1 or not "!" <= value <= "~" or value.isalnum():
        raise ValueError("one ASCII punctuation mark")
    return value


def quote(value: Any) -> str:
    try:
        return "none" if value == "none" else character(value)
    except ValueError as error:
        raise ValueError(f"{error}, or the word none") from None


def encoding(value: Any) -> str:
    try:
        "a".encode(text(value))
    except (LookupError, ValueError):
        raise ValueError("a text encoding, such as utf-8, utf-16 or cp1252") from None
    return str(value)


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("a mapping")
    return dict(value)


@dataclass(frozen=True)
class Option:
    check: Check
    metavar: str  # empty for a switch
    help: str
    repeats: bool = False
    shapes_output: bool = True  # False: two jobs that differ only in this are the same job


def option(default: Any, check: Check, metavar: str, help: str, **more: bool) -> Any:
    declared = Option(check, metavar, help, **more)
    return dataclasses.field(default=default, metadata={"option": declared})


def choice(default: str | None, choices: tuple[str, ...], help: str) -> Any:
    return option(default, one_of(*choices), "|".join(choices), help)


@dataclass(frozen=True, kw_only=True, repr=False)
class Options:
    shard_size: int | None = option(
        None, size, "SIZE", "Target size of a shard on disk. Default: 128MB."
    )
    num_shards: int | None = option(
        None, whole(1), "N", "Shards for each split, with equal record counts."
    )
    compression: Literal["none", "gzip", "zlib"] = choice(
        "none", ("none", "gzip", "zlib"), "Compress the shards."
    )
    to: str = choice("tfrecord", tuple(SHARD_FORMATS), "The output's format.")
    schema: str | None = option(
        None, text, "FILE", "A schema file: what `tfshard schema` prints, edited."
    )
    columns: tuple[str, ...] = option((), names, "A,B", "Read only these columns, in this order.")
    tensor: tuple[str, ...] = option(
        (), texts, "COLUMN", "Store this column as a serialized tensor.", repeats=True
    )
    lossless: bool = option(False, flag, "", "Keep float64 exact, as serialized tensors.")
    record: str | None = choice(
        None, ("example", "sequence", "raw"), "The kind of record. Default: example."
    )
    format: str | None = choice(
        None, tuple(SOURCES), "The inputs' format, where it cannot be told."
    )
    zip: tuple[str, ...] = option(
        (), texts, "FILE", "Set this table beside the input, row by row.", repeats=True
    )
    embed: tuple[str, ...] = option(
        (), texts, "COLUMN", "Replace this column's paths by the files' bytes.", repeats=True
    )
    label_from_folder: bool = option(
        False, flag, "", "For a folder of small files, add each one's folder name as `label`."
    )
    transform: Any = option(
        None, function, "MODULE:FUNCTION", "Pass every Arrow batch through this function."
    )
    max_bad_rows: int = option(0, whole(0), "N", "Set up to N bad rows aside instead of failing.")
    null: tuple[str, ...] = option(
        (), texts, "MARKER", "In text files, read this as a missing value.", repeats=True
    )
    delimiter: str | None = option(None, delimiter, "CHAR", "The CSV delimiter, or `tab`.")
    quote: str | None = option(
        None,
        quote,
        "CHAR|none",
        'What encloses a CSV cell. Default: ". With none, quotes are text.',
    )
    escape: str | None = option(
        None, character, "CHAR", "In CSV, what makes a quote, delimiter or line end plain text."
    )
    fill_short_rows: bool = option(
        False, flag, "", "Read the cells that a CSV row lacks at its end as missing values."
    )
    rows_at: str | None = option(
        None, text, "KEY", "In a JSON object, the key that holds the list of rows."
    )
    encoding: str | None = option(None, encoding, "NAME", "The text files' encoding.")
    header: bool | None = option(None, flag, "", "Whether a CSV file's first row names columns.")
    skip_rows: int | None = option(None, whole(0), "N", "Lines above a CSV file's header.")
    decimal: str | None = choice(None, (".", ","), "The decimal mark in CSV files.")
    date_order: str | None = choice(None, ("dmy", "mdy"), "How to read a date like 01/02/2026.")
    shuffle: bool = option(False, flag, "", "Shuffle the whole dataset uniformly.")
    seed: int = option(0, whole(0), "N", "The shuffle's seed. Default: 0.")
    split: dict[str, float] | None = option(
        None, shares, "NAME=SHARE,...", "Split by a stable hash, such as train=0.9,test=0.1."
    )
    split_key: tuple[str, ...] = option(
        (), names, "A,B", "Keep all rows with equal values of these columns in one split."
    )
    split_column: str | None = option(None, text, "NAME", "Take each row's split from a column.")
    overwrite: bool = option(
        False, flag, "", "Replace an existing dataset, in one step.", shapes_output=False
    )
    append: bool = option(
        False, flag, "", "Add the input files that the dataset has not seen.", shapes_output=False
    )
    allow_duplicates: bool = option(
        False, flag, "", "With --append, also add inputs that it has seen.", shapes_output=False
    )
    storage_options: dict[str, Any] | None = option(
        None, mapping, "JSON", "Passed to fsspec; never logged or kept.", shapes_output=False
    )

    @classmethod
    def declared(cls) -> dict[str, Option]:
        fields = dataclasses.fields(cls)
        return {f.name: f.metadata["option"] for f in fields if "option" in f.metadata}

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Checks options as a user gave them. None stands for the default."""
        declared = cls.declared()
        checked = {}
        for name, value in given.items():
            if name not in declared:
                near = get_close_matches(str(name), declared, 1)
                advice = f"Did you mean {near[0]}?" if near else "See `tfshard convert --help`."
                raise UsageError(f"there is no option {quoted(name)}. {advice}")
            try:
                if value is not None:
                    checked[name] = declared[name].check(value)
            except ValueError as error:
                found = "" if name == "storage_options" else f", found {quoted(value)}"
                raise UsageError(f"{flag_name(name)}: expected {error}{found}.") from None
        return cls(**checked)

    def __post_init__(self) -> None:
        for one, other in _RIVALS:
            if getattr(self, one) and getattr(self, other):
                raise UsageError(f"give {flag_name(one)} or {flag_name(other)}, not both.")
        for one, other in _NEEDS:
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
        """The options that shape the output and are not at their default, as plain values."""
        declared = Options.declared()
        return {
            field.name: list(value) if isinstance(value, tuple) else value
            for field in dataclasses.fields(Options)
            if declared[field.name].shapes_output
            and (value := getattr(self, field.name)) != field.default
        }


_RIVALS = [
    ("shard_size", "num_shards"),
    ("overwrite", "append"),
    ("split", "split_column"),
    ("schema", "columns"),
    ("zip", "append"),
]
_NEEDS = [("split_key", "split"), ("seed", "shuffle"), ("allow_duplicates", "append")]


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")
