"""Registers the input formats and the shard formats.

It names their modules and imports none, so that `--help` stays quick and a job loads only the
formats that it meets.

To add an input format, write a module with a `SOURCE` (see `tfshard.sources.table_source`) and add
a line to SOURCES. `--format`, its help, and the detection of files all follow from that line.
"""

from functools import cache
from typing import NamedTuple


class Registration(NamedTuple):
    """Where an input format is implemented, and how its files are found."""

    module: str  # whose SOURCE is a tfshard.sources.source.Source
    extensions: str = ""  # in lower case and without dots, with spaces between them
    # Whether a folder or glob reads it along with other formats, and not only when it is alone.
    # Leave it False for a new format, which must not add rows to a job of an earlier release.
    mixes: bool = False
    is_text: bool = False  # it is also read from inside a .zip or .xz file
    # Beside other tables, a file with this extension describes them, and holds no rows.
    sidecar_extension: str | None = None


# The formats that detection chooses by rules of its own, and not only by an extension.
CSV = "csv"  # any text that is nothing else
JSON = "json"  # text that starts with a bracket
TFRECORD = "tfrecord"  # has many names, and a folder of it has splits
SMALL_FILES = "files"  # takes any file, as its bytes
WEBDATASET = "webdataset"  # is named .tar.gz, as a table that is only compressed may be
FETCHED = "fetched"  # a server's rows, once they are staged

# By the name that --format takes. The name is part of a job's identity, so it never changes.
SOURCES = {
    "parquet": Registration("tfshard.sources.parquet.source", "parquet parq pq", mixes=True),
    CSV: Registration("tfshard.sources.csv.source", "csv tsv tab psv", mixes=True, is_text=True),
    JSON: Registration(
        "tfshard.sources.json.source",
        "json jsonl ndjson",
        mixes=True,
        is_text=True,
        sidecar_extension="json",
    ),
    "lines": Registration("tfshard.sources.lines", mixes=True, is_text=True),
    "arrow": Registration("tfshard.sources.arrow_ipc", "arrow arrows feather ipc", mixes=True),
    "npy": Registration("tfshard.sources.npy.source", "npy npz", mixes=True),
    "orc": Registration("tfshard.sources.orc", "orc"),
    "avro": Registration("tfshard.sources.avro.source", "avro"),
    WEBDATASET: Registration("tfshard.sources.tar.source", "tar tgz"),
    TFRECORD: Registration("tfshard.sources.tfrecord.source", mixes=True),
    SMALL_FILES: Registration(
        "tfshard.sources.small_files",
        "aac aif aiff avi avif bmp dcm flac gif heic jpeg jpg m4a mkv mov mp3 mp4 ogg opus pdf pgm "
        "png ppm sph tif tiff wav webm webp",
        mixes=True,
    ),
}
# Those that --format does not take.
INTERNAL_SOURCES = {
    "data": Registration("tfshard.sources.memory.spooled"),
    "lake": Registration("tfshard.sources.lake.source"),
    FETCHED: Registration("tfshard.sources.queries.fetched"),
}

SQLITE = "sqlite"  # also known by a file's first bytes
OTHER_ADBC_DRIVERS = "adbc+"  # starts a scheme, which goes on with the driver's name
# By a URL's scheme, the module whose SOURCE is a tfshard.sources.queries.query_source.QuerySource.
QUERY_SOURCES = {
    "bigquery": "tfshard.sources.queries.bigquery.source",
    "postgres": "tfshard.sources.queries.sql.postgresql",
    "postgresql": "tfshard.sources.queries.sql.postgresql",
    SQLITE: "tfshard.sources.queries.sql.sqlite",
    OTHER_ADBC_DRIVERS: "tfshard.sources.queries.sql.other_drivers",
}


def server_kind_of(scheme: str) -> str | None:
    """Returns the key in QUERY_SOURCES that a URL's scheme stands for, if any."""
    name = OTHER_ADBC_DRIVERS if scheme.startswith(OTHER_ADBC_DRIVERS) else scheme
    return name if name in QUERY_SOURCES else None


@cache
def formats_by_extension() -> dict[str, str]:
    """Returns the name of the input format that each registered extension stands for."""
    return {ext: name for name, each in SOURCES.items() for ext in each.extensions.split()}


class ShardRegistration(NamedTuple):
    """Where a shard format is implemented, and what every reader needs to know of it."""

    module: str  # whose SHARD_FORMAT is a subclass of ShardFormat
    title: str
    extensions: dict[str, str]  # by each --compression that it takes
    holds_records: bool  # it keeps records as they are, with an index; else it decodes them


# By the name that --to takes and a manifest records.
SHARD_FORMATS = {
    "tfrecord": ShardRegistration(
        "tfshard.writer.formats.tfrecord",
        "TFRecord",
        {"none": ".tfrecord", "gzip": ".tfrecord.gz", "zlib": ".tfrecord.zlib"},
        holds_records=True,
    ),
    "parquet": ShardRegistration(
        "tfshard.writer.formats.parquet",
        "Parquet",
        {"none": ".parquet", "gzip": ".parquet"},
        holds_records=False,
    ),
}
