"""Adopts existing TFRecord files in place: writes their indexes, and describes them as shards."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from tfshard import storage
from tfshard.codec import Block, Codec, RecordError
from tfshard.errors import DataError
from tfshard.format.index import IndexWriter
from tfshard.format.manifest import Compression, Shard
from tfshard.schemas import Schema
from tfshard.schemas.adoption import apply_entries
from tfshard.schemas.infer import infer
from tfshard.schemas.observation import Observation, PackedObservation
from tfshard.schemas.schema_file import SchemaFile
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord.scan import FileScan
from tfshard.tfrecord.stream import read_blocks
from tfshard.tfrecord.tfds.declared_types import infer_declared
from tfshard.tfrecord.tfds.folder import TfdsFolder
from tfshard.tfrecord.watched_file import ChecksummedFile
from tfshard.writer.adopted_labels import LabelCheck


@dataclass(frozen=True)
class AdoptedFile:
    """An existing file whose index has been written."""

    file: FileInfo
    index_url: str
    compression: Compression
    crc32c: int
    observation: PackedObservation


@dataclass(frozen=True)
class Adoption:
    """What a manifest says of a set of adopted files."""

    shards: tuple[Shard, ...]  # by split, then in the files' order
    splits: tuple[str, ...]
    schema: Schema
    warnings: tuple[str, ...]


def adopt_file(
    store: Store,
    file: FileInfo,
    index_url: str,
    threads: int = 1,
    declared: SchemaFile | None = None,
) -> AdoptedFile:
    """Reads a file once, checks every record, and writes its index. Safe to repeat."""
    with store.open(file) as opened:
        scan = FileScan(summed := ChecksummedFile(opened))
        check_labels = LabelCheck(declared, file.url)
        with IndexWriter(scan.compression) as index:

            def note(block: Block) -> None:
                check_labels(block)
                index.add(block.offsets, block.payload_crcs())

            # Observing records takes a few times as long as reading them, so one file can use
            # that many threads.
            observation = scan.observe(note, min(threads, 4))
            crc32c = summed.finish()
            opened.check()
            index.write(store, index_url, file.size, crc32c)
    return AdoptedFile(file, index_url, scan.compression, crc32c, observation.pack())


def build_adoption(
    adopted: Iterable[AdoptedFile],
    splits: Sequence[str],
    folder: str,
    wanted: Schema | None = None,
    declared: SchemaFile | None = None,
    described_by: TfdsFolder | None = None,
) -> Adoption:
    """Describes files, given in order with each one's split, for a manifest in `folder`.

    `wanted` holds the entries of the schema file `declared` that have a type.
    """
    pairs = list(zip(adopted, splits, strict=True))
    shards = [_shard(each, split, folder) for each, split in pairs if each.observation.records]

    def observations() -> Iterator[tuple[str, Observation]]:
        return ((display_url(each.file.url), each.observation.unpack()) for each, _ in pairs)

    # As in a conversion, what a schema file leaves out may have values of two kinds.
    columns = wanted.names if wanted else None
    inference = infer_declared(described_by, observations(), wanted, columns)
    schema, warnings = inference.decodable_schema(), list(inference.notes)
    if wanted and wanted.record != "raw" and (conflict := infer(observations()).conflict):
        warnings.append(
            f"{conflict.partition('. Give ')[0].rstrip('.')}. An index sets no record aside: such "
            "a feature is left out, or if it has a type, records of another kind fail when read."
        )
    if inference.has_strays:
        raise DataError(
            f"{display_url(folder)}: some records are no tf.train.Examples, and an index cannot "
            "leave them out. Set them aside with tfshard convert --schema FILE --max-bad-rows N."
        )
    if declared:
        observed = infer(observations(), Schema(()), columns=()).schema
        schema, unheeded = apply_entries(schema, observed, declared)
        warnings += unheeded
    if compressed := sum(shard.compression != "none" for shard in shards):
        warnings.append(
            f"{compressed:,} of the {len(shards):,} files are compressed, so a random read has to "
            "decompress one from its start. For fast ones, run tfshard convert --compression gzip."
        )
    order = {split: place for place, split in enumerate(dict.fromkeys(splits))}
    shards.sort(key=lambda shard: order[shard.split])
    return Adoption(tuple(shards), tuple(order), schema, tuple(warnings))


def check_first_records(store: Store, file: FileInfo, schema: Schema, names: list[str]) -> None:
    """Decodes these features of a file's first records, since no observation shows their sizes."""
    with store.open(file) as opened, closing(read_blocks(opened)) as blocks:
        block = next(blocks, Block.empty())
    try:
        Codec(schema.select(names)).measure(block)
    except RecordError as error:
        raise DataError(
            f"{display_url(file.url)}, record {error.row:,}: {error.reason}. An index changes no "
            "record, so give the feature its true type in a file for --schema."
        ) from None


def _shard(adopted: AdoptedFile, split: str, folder: str) -> Shard:
    def path(url: str) -> str:
        # A relative path stays right when the folder is moved, so look for one through links too.
        real = storage.join(storage.real_url(storage.parent(url)), storage.basename(url))
        below = storage.relative(url, folder) or storage.relative(real, storage.real_url(folder))
        return below or storage.redact(url)

    return Shard(
        path=path(adopted.file.url),
        index=path(adopted.index_url),
        split=split,
        records=adopted.observation.records,
        bytes=adopted.file.size,
        crc32c=adopted.crc32c,
        compression=adopted.compression,
    )
