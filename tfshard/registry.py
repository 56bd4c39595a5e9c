"""Registers the kinds of input and the shard formats.

It names their modules and imports none, so that `--help` stays quick and a job loads only the
formats that it meets.
"""

from functools import cache
from typing import NamedTuple


class Registration(NamedTuple):
    """Where a kind of input is implemented, and how its files are named."""

    module: str  # whose SOURCE is a tfshard.sources.source.Source
    extensions: str = ""  # in lower case, with spaces between them
    # False: it is read from a folder or glob only if nothing else there is. So a new format
    # cannot add rows to a job that was written for an earlier release.
    mixes: bool = False


# By the name that --format takes. The name is part of a job's identity, so it never changes.
SOURCES = {
    "parquet": Registration("tfshard.sources.parquet.source", "parquet parq pq", mixes=True),
    "csv": Registration("tfshard.sources.csv.source", "csv tsv tab psv", mixes=True),
    "json": Registration("tfshard.sources.json.source", "json jsonl ndjson", mixes=True),
    "lines": Registration("tfshard.sources.lines", mixes=True),
    "arrow": Registration("tfshard.sources.arrow_ipc", "arrow arrows feather ipc", mixes=True),
    "npy": Registration("tfshard.sources.npy", "npy npz", mixes=True),
    "tfrecord": Registration("tfshard.sources.tfrecord.source", mixes=True),
    "files": Registration(
        "tfshard.sources.small_files",
        "aac aif aiff avi avif bmp dcm flac gif heic jpeg jpg m4a mkv mov mp3 mp4 ogg opus pdf pgm "
        "png ppm sph tif tiff wav webm webp",
        mixes=True,
    ),
}
# Those that no user names.
INTERNAL_SOURCES = {"data": Registration("tfshard.sources.memory.spooled")}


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
