"""Small datasets with manifests, written without a pipeline."""

import msgspec
import numpy as np
import pyarrow as pa
from crc32c import crc32c

from support.foreign import framed
from tfshard.codec import Block, Codec
from tfshard.format.index import IndexWriter
from tfshard.format.manifest import Inputs, Manifest, Shard, encode_manifest
from tfshard.format.names import MANIFEST_NAME
from tfshard.reader.opening import read_manifest
from tfshard.schemas import Feature, Schema
from tfshard.storage import Store
from tfshard.writer.formats.tfrecord import TFRecordShards

SUFFIXES = {"none": "", "gzip": ".gz", "zlib": ".zlib"}
RAW = Schema((Feature("record", pa.binary(), required=True),), "raw")


def numbered(count, first=0):
    """Rows that say which they are, in records of unequal size."""
    ids = range(first, first + count)
    return pa.record_batch({"id": ids, "text": [f"row {i} " * (1 + i % 23) for i in ids]})


def write_dataset(
    folder, data, schema=None, shards=3, compression="none", commit="000001aaaaaaaaaa", store=None
):
    """`data` is a RecordBatch, or one for each split. Returns the manifest."""
    splits = data if isinstance(data, dict) else {"train": data}
    fields = next(iter(splits.values())).schema
    schema = schema or Schema(tuple(Feature(field.name, field.type) for field in fields))
    store, entries, statistics = store or Store(), [], {}
    for split, batch in splits.items():
        block, statistics[split] = Codec(schema).encode_measured(batch)
        count = min(shards, len(block))
        for at in range(count):
            name = f"{split}-{commit}-{at:05}-of-{count:05}.tfrecord{SUFFIXES[compression]}"
            part = block.slice(len(block) * at // count, len(block) * (at + 1) // count)
            index = f"_index/{name}.idx"
            made = write_shard(store, f"{folder}/{name}", f"{folder}/{index}", [part], compression)
            figures = made.records, made.bytes, made.crc32c
            entries.append(Shard(name, index, split, *figures, compression))
    return write_manifest(folder, schema, entries, tuple(splits), store, statistics=statistics)


def write_shard(store, url, index_url, blocks, compression):
    format = TFRecordShards(Schema(()), compression, frozenset())
    return format.write(store, url, index_url, blocks)


def write_manifest(folder, schema, shards, splits=("train",), store=None, **fields):
    manifest = Manifest(
        written_by="tests",
        commit="000001aaaaaaaaaa",
        job="",
        plain_schema=schema.to_dict(),
        splits=splits,
        shards=tuple(shards),
        inputs=Inputs(0, "", 0, ()),
        **fields,
    )
    (store or Store()).write_bytes(f"{folder}/{MANIFEST_NAME}", encode_manifest(manifest))
    return manifest


def edit_manifest(folder, **changes):
    manifest = msgspec.structs.replace(read_manifest(Store(), str(folder)), **changes)
    Store().write_bytes(f"{folder}/{MANIFEST_NAME}", encode_manifest(manifest))


def adopt_compressed(folder, payloads, compress, compression="gzip"):
    """A dataset of one raw shard that another program compressed."""
    data, block = compress(framed(payloads)), Block.frame(payloads)
    (folder / "foreign").write_bytes(data)
    with IndexWriter(compression) as index:
        index.add(block.offsets, block.payload_crcs())
        index.write(Store(), f"{folder}/_index/foreign.idx", len(data), crc32c(data))
    figures = len(payloads), len(data), crc32c(data)
    shard = Shard("foreign", "_index/foreign.idx", "train", *figures, compression)
    return write_manifest(folder, RAW, [shard])


def record_offsets(folder, shard):
    entries = np.fromfile(folder / shard.index, "<u8,<u4", shard.records + 1, offset=52)
    return entries["f0"].tolist()
