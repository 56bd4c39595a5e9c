"""The options that a job gives its sources."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields

import pyarrow as pa

from tfshard.schemas import Feature, Schema
from tfshard.storage import Store
from tfshard.where.conditions import Condition


@dataclass(frozen=True)
class TextOptions:
    """The options that settle how a text file is read. None means: tell from the file."""

    delimiter: str | None = None
    header: bool | None = None
    skip_rows: int | None = None  # lines above the header
    decimal: str | None = None  # "." or ","
    date_order: str | None = None  # "dmy" or "mdy"
    quote: str | None = None  # a character, or "none"
    escape: str | None = None
    fill_short_rows: bool = False
    encoding: str | None = None
    null: tuple[str, ...] = ()  # further markers of a missing value, in every column
    rows_at: str | None = None  # the key of a JSON object's list of rows


TEXT_OPTIONS = tuple(option.name for option in fields(TextOptions))


@dataclass(frozen=True)
class ReadOptions:
    """What a source is told: where files are, which columns to read, and in what sizes."""

    store: Store = field(default_factory=Store)
    text: TextOptions = TextOptions()
    columns: frozenset[str] | None = None  # the others need not be typed or read
    # As parsed. A source may leave out rows that cannot meet it; the job drops all others.
    where: Condition | None = None
    # Types fixed by a schema file or an earlier commit. Text is parsed straight into these, and
    # records are decoded as these; a format with types of its own may ignore them.
    wanted: Schema | None = None
    encoded_as: Schema | None = None  # records are known to have been encoded with this
    keeps_encoded_types: bool = False  # else the records' types are inferred, as for any others
    # By name, the columns whose type a schema file or the dataset fixes.
    targets: Mapping[str, Feature] = field(default_factory=dict)
    kept: frozenset[str] = frozenset()  # the columns whose type an append cannot change
    # The columns that hold labels. True: as text. False: as text, unless all are whole numbers.
    label_columns: Mapping[str, bool] = field(default_factory=dict)
    lenient: bool = False  # bad rows will be set aside, so read on past them
    missing_ok: bool = False  # a file may lack columns that another has
    appending: bool = False  # missing columns are allowed, and noted in InferredColumns.gaps
    folder_label: bool = False  # small files get their folder's name as a column
    unnamed_column: str | None = None  # the name for a column that its files do not name
    sizes_only: bool = False  # a file's or member's bytes may be any others, if they are as many
    notes_record_sizes: bool = False  # a survey of records fills in `Survey.record_sizes`
    partition_bytes: int = 32 << 20
    batch_bytes: int = 4 << 20


def new_gaps(options: ReadOptions) -> dict[str, str] | None:
    """Returns an empty `InferredColumns.gaps` to fill in an append, and None in other jobs."""
    return {} if options.appending else None


def wanted_types(options: ReadOptions) -> Mapping[str, pa.DataType]:
    """Returns the fixed type of each column that has one."""
    return {feature.name: feature.type for feature in options.wanted or ()}
