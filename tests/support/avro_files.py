"""Avro files for tests. fastavro encodes the values, and is the judge of what they are."""

import bz2
import io
import json
import lzma
import zlib
from dataclasses import replace

import fastavro
import pyarrow as pa

from tfshard.job.survey import Segment, settle_boundaries, survey_segment, surveyed_partitions
from tfshard.sources.avro.source import SOURCE
from tfshard.sources.read_options import ReadOptions

MARKER = b"0123456789abcdef"


def _zstandard(data):
    """Leaves the size out of the frame, as Java's writer does."""
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "zstd") as stream:
        stream.write(data)
    return sink.getvalue().to_pybytes()


# fastavro needs further packages for snappy and zstandard.
COMPRESSORS = {
    "null": bytes,
    "deflate": lambda data: zlib.compress(data, wbits=-15),
    "snappy": lambda data: (
        pa.compress(data, "snappy", asbytes=True) + zlib.crc32(data).to_bytes(4, "big")
    ),
    "zstandard": _zstandard,
    "bzip2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
}


def record(fields, name="row"):
    listed = [{"name": key, "type": type} for key, type in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def logical(type, name, **more):
    return {"type": type, "logicalType": name, **more}


def array(items):
    return {"type": "array", "items": items}


def encoded(schema, *values):
    out = io.BytesIO()
    for value in values:
        fastavro.schemaless_writer(out, schema, value)
    return out.getvalue()


def header(schema, codec="null"):
    text = schema if isinstance(schema, bytes) else json.dumps(schema).encode()
    entries = {"avro.schema": text, "avro.codec": codec.encode()}
    return b"Obj\x01" + encoded({"type": "map", "values": "bytes"}, entries) + MARKER


def block(rows, data, codec="null"):
    return encoded("long", rows) + encoded("bytes", COMPRESSORS[codec](data)) + MARKER


def saved(path, *parts):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(parts))
    return path


def avro_file(path, schema, rows, **options):
    """Has fastavro write a whole file."""
    out = io.BytesIO()
    fastavro.writer(out, schema, rows, **{"sync_marker": MARKER} | options)
    return saved(path, out.getvalue())


def judged(path):
    return list(fastavro.reader(io.BytesIO(path.read_bytes())))


def surveyed(url, options):
    """Returns a file's settled partitions, each with its survey."""
    partitions = tuple(SOURCE.partitions(options.store.stat(str(url)), options))
    found = survey_segment(Segment((0, 0), "avro", partitions), options)
    return surveyed_partitions(settle_boundaries([found], lambda format: options))


def batches_of(url, columns=None, **options):
    """Reads a file as a job would, short of encoding it."""
    options = replace(ReadOptions(**options), columns=columns and frozenset(columns))
    surveys = surveyed(url, options)
    inferred = SOURCE.infer_columns(surveys, options)
    for partition, survey in surveys:
        rows = 0
        for each in SOURCE.read(partition, inferred, options):
            rows += len(each.batch)
            yield each.batch
        assert rows == survey.rows


def rows_of(url, columns=None, **options):
    batches = batches_of(url, columns, **options)
    return [row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy")]
