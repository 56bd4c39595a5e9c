"""The manifest: the one file that says what a dataset is. docs/format.md specifies it."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from tfshard.errors import DataError
from tfshard.registry import SHARD_FORMATS
from tfshard.schemas import Schema
from tfshard.schemas.statistics import Statistics

FORMAT_VERSION = 2  # the highest that can be read. `lowest_version` says which one is written.

Compression = Literal["none", "gzip", "zlib"]
if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = Literal[*SHARD_FORMATS]  # so that decoding refuses any other


class Shard(msgspec.Struct, frozen=True):
    """A manifest's entry for one shard."""

    path: str  # relative to the manifest; an adopted file elsewhere may have a whole URL
    index: str | None  # None for Parquet
    split: str
    records: int
    bytes: int  # on disk
    crc32c: int  # of the bytes on disk
    compression: Compression = "none"


class Snapshot(msgspec.Struct, frozen=True, omit_defaults=True):
    """The state of a table or a database that a commit has read."""

    table: str  # its URL, without credentials
    format: str  # "delta", "iceberg", "bigquery", or a database's scheme
    id: str  # the table's own id, which outlasts a move; "" if it has none
    version: str | None  # what `--as-of` takes to read it again; None if nothing does
    time: str | None  # in ISO 8601: when that version was made, or else when it was read
    schema_id: int | None = None  # of an Iceberg table, whose columns change without a new version
    columns: str | None = None  # of a Delta or Iceberg table: their number, and a digest of them


class Inputs(msgspec.Struct, frozen=True, omit_defaults=True):
    """A manifest's summary of the inputs that its dataset was made from."""

    count: int
    digest: str
    rows: int
    lists: tuple[str, ...]  # files that name each input and its identity, one per commit
    snapshots: tuple[Snapshot, ...] = ()  # in the order that they were read


class BadRows(msgspec.Struct, frozen=True):
    """How many rows were set aside, and the files that list them."""

    count: int = 0
    files: tuple[str, ...] = ()


class KeyFile(msgspec.Struct, frozen=True):
    """A manifest's entry for one file of digests."""

    path: str
    count: int
    crc32c: int


class SavedKeys(msgspec.Struct, frozen=True):
    """The digests of every key that --dedup has kept, where the records do not hold the keys."""

    kinds: dict[str, str]  # by column: the `digest_kind` of its values
    files: tuple[KeyFile, ...]


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True):
    """Digests of all that decides, beside --where, which records a file gives."""

    options: str
    transform: str | None = None  # of its code. "" if there was one, and its code is not known.
    schema: str | None = None  # of the schema file's content, likewise


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which records came from the files of one list of inputs. `format.origins` reads it."""

    recipe: Recipe
    # For each span, with spaces between: its files, and its records by split.
    files: str | None  # None: they were not counted, and all make one span
    records: dict[str, str]
    where: str | None = None
    folders: tuple[str, ...] = ()  # where the `path` of its small files starts, if known
    file_splits: tuple[tuple[str, int], ...] = ()  # runs of its files, if they are in several
    side_files: dict[str, str] = {}  # for each of its TFDS folders, a digest of what that declared


class Commit(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one commit changed."""

    name: str
    action: str  # "convert", "append", "sync", "delete", "compact" or "rewrite"
    records: int  # in the dataset afterwards
    records_added: int = 0
    records_dropped: int = 0
    records_left_out: int = 0  # of the new ones, because a remembered delete names them
    duplicates: int = 0  # new records that --dedup has left out
    files_added: int = 0
    files_replaced: int = 0
    files_dropped: int = 0
    shards_written: int = 0
    shards_removed: int = 0
    bytes_written: int = 0  # of those shards


class Manifest(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """A dataset's schema, shards, origin, statistics and warnings."""

    format_version: int = 1
    written_by: str
    commit: str
    job: str  # digest of the inputs and options: a rerun knows its own work by it
    format: FormatName = "tfrecord"
    plain_schema: dict[str, Any] = msgspec.field(name="schema")
    splits: tuple[str, ...]  # a split without records has no shard
    shards: tuple[Shard, ...]
    inputs: Inputs
    options: dict[str, Any] = {}
    statistics: dict[str, dict[str, Statistics]] = {}  # by split, then feature
    bad_rows: BadRows = BadRows()
    warnings: tuple[str, ...] = ()
    earlier_warnings: int = 0  # so many of the first warnings are not the last commit's
    # The DALI indexes that `tfshard index` wrote, each with its CRC32C. It replaces no others.
    dali: dict[str, int] | msgspec.UnsetType = msgspec.UNSET
    commits: tuple[Commit, ...] = ()  # in order. Those of version 0.1.0 are missing.
    origins: tuple[Origin, ...] = ()  # one for each of `inputs.lists`, or none if they are unknown
    deleted: tuple[str, ...] = ()  # the conditions of `tfshard delete`, which later jobs heed
    shard_statistics: dict[str, str] = {}  # by a shard's path: that of the file with its figures
    keys: SavedKeys | msgspec.UnsetType = msgspec.UNSET

    @cached_property
    def schema(self) -> Schema:
        return Schema.from_dict(self.plain_schema)

    @property
    def records(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def bytes(self) -> int:
        return sum(shard.bytes for shard in self.shards)

    def __repr__(self) -> str:
        return f"<Manifest {self.commit}: {self.records:,} records in {len(self.shards):,} shards>"


class _Versioned(msgspec.Struct):
    format_version: int


def holds_records(manifest: Manifest) -> bool:
    """Whether a dataset's shards are records with indexes, which tfshard's reader can open."""
    return SHARD_FORMATS[manifest.format].holds_records


def lowest_version(manifest: Manifest) -> int:
    """Returns the lowest `format_version` that can express a dataset."""
    # An earlier writer would append the deleted rows again, and drop labels and saved keys.
    has_labels = any(f.labels is not None or f.field_labels for f in manifest.schema)
    # An earlier reader would take raw bytes or a flat list for a serialized tensor.
    is_encoded = holds_records(manifest) and any(f.encoding for f in manifest.schema)
    return 2 if manifest.deleted or manifest.keys or has_labels or is_encoded else 1


def encode_manifest(manifest: Manifest) -> bytes:
    manifest = msgspec.structs.replace(manifest, format_version=lowest_version(manifest))
    return msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n"


def decode_manifest(data: bytes, url: str) -> Manifest:
    """Parses a manifest. Raises DataError, naming `url`, if it is damaged or too new."""
    try:
        version = msgspec.json.decode(data, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise DataError(
                f"{url}: format_version is {version}, and this tfshard reads up to "
                f"{FORMAT_VERSION}. Upgrade tfshard."
            )
        manifest = msgspec.json.decode(data, type=Manifest)
        _ = manifest.schema
    except (msgspec.DecodeError, KeyError, TypeError, UnicodeError) as error:
        raise DataError(
            f"{url}: not a tfshard manifest ({error}). Restore it, or convert again "
            "into a new folder."
        ) from None
    return manifest
