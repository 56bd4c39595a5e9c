"""The options as typed keywords, for editors and type checkers, which run no code.

Generated from tfshard/options.py and pipelines/job.py by tests/support/generate_keywords.py.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any, Literal, TypedDict

from tfshard.option_values import StrPath


class IndexKeywords(TypedDict, total=False):
    schema: StrPath | None
    """A schema file: what `tfshard schema` prints, edited."""
    overwrite: bool | None
    """Replace an existing dataset, in one step."""
    workers: int | None
    """Cores for a local run. Default: all."""
    beam: Mapping[str, Any] | list[str] | tuple[str, ...] | None
    """Beam's options, as a mapping or as a list of flags."""
    storage_options: Mapping[str, Any] | None
    """Passed to fsspec; never logged or kept."""


class ConvertKeywords(IndexKeywords, total=False):
    shard_size: int | float | str | None
    """Target size of a shard on disk. Default: 128MB."""
    num_shards: int | None
    """Shards for each split, with equal record counts."""
    one_pass: bool | None
    """Write each record once, into shards that are only roughly even."""
    compression: Literal["none", "gzip", "zlib"] | None
    """Compress the shards."""
    to: str | None
    """The output's format."""
    columns: str | Sequence[str] | None
    """Read only these columns, in this order."""
    tensor: StrPath | Sequence[StrPath] | None
    """Store this column as a serialized tensor."""
    labels: StrPath | Sequence[StrPath] | None
    """Store this text column as integers, and its names in the schema."""
    lossless: bool | None
    """Keep float64 exact, as serialized tensors."""
    record: Literal["example", "sequence", "raw"] | None
    """The kind of record. Default: example."""
    format: str | None
    """The inputs' format, where it cannot be told."""
    where: str | Sequence[str] | None
    """Read only the rows that meet this, in SQL."""
    zip: StrPath | Sequence[StrPath] | None
    """Set this table beside the input, row by row."""
    embed: StrPath | Sequence[StrPath] | None
    """Replace this column's paths by the files' bytes."""
    label_from_folder: bool | None
    """For a folder of small files, add each one's folder name as `label`."""
    transform: Callable[..., Any] | str | None
    """Pass every Arrow batch through this function."""
    max_bad_rows: int | None
    """Set up to N bad rows aside instead of failing."""
    dedup: str | Sequence[str] | None
    """Keep only the first record of each value of these columns."""
    pack: str | Mapping[str, int] | None
    """Join this list column's rows, and cut them into records of that length."""
    as_of: int | str | date | None
    """Read a Delta, Iceberg or BigQuery table as it was then."""
    table: str | None
    """The database's table."""
    query: str | None
    """Read this query's result from a database."""
    partition_by: str | None
    """Read a database in parallel, by ranges of this column."""
    null: StrPath | Sequence[StrPath] | None
    """Read this as a missing value."""
    delimiter: str | None
    """The CSV delimiter, or `tab`."""
    quote: str | None
    """What encloses a CSV cell. Default: ". With none, quotes are text."""
    escape: str | None
    """In CSV, what makes a quote, delimiter or line end plain text."""
    fill_short_rows: bool | None
    """Read the cells that a CSV row lacks at its end as missing values."""
    rows_at: StrPath | None
    """In a JSON object, the key that holds the list of rows."""
    encoding: str | None
    """The text files' encoding."""
    header: bool | None
    """Whether a CSV file's first row names columns."""
    skip_rows: int | None
    """Lines above a CSV file's header."""
    decimal: Literal[".", ","] | None
    """The decimal mark in CSV files."""
    date_order: Literal["dmy", "mdy"] | None
    """How to read a date like 01/02/2026."""
    shuffle: bool | None
    """Shuffle the whole dataset uniformly."""
    seed: int | None
    """The shuffle's seed. Default: 0."""
    split: Mapping[str, float] | str | None
    """Split by a stable hash, such as train=0.9,test=0.1."""
    split_key: str | Sequence[str] | None
    """Keep all rows with equal values of these columns in one split."""
    split_column: StrPath | None
    """Take each row's split from a column."""
    split_from_path: bool | None
    """Take each file's split from the names of its folders, or its own."""
    forget_deletes: bool | None
    """Let an overwrite bring back deleted records."""
    append: bool | None
    """Add the input files that the dataset has not seen."""
    allow_duplicates: bool | None
    """When appending, also add inputs that it has seen."""
    sync: bool | None
    """Add new files, replace changed ones' records, and drop vanished ones'."""
    allow_shrink: bool | None
    """Let a sync leave under half of the records."""
    expect: StrPath | Mapping[str, Any] | None
    """Commit only if the new records meet these expectations."""
