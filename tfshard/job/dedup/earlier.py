"""Stages the keys that a dataset has already: from its records, or else from its saved keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfshard.codec import RecordError
from tfshard.codec.digest_set import entries_of
from tfshard.codec.digests import Digests
from tfshard.errors import DataError
from tfshard.format.manifest import KeyFile, Manifest, Shard
from tfshard.format.saved_keys import read_key_file
from tfshard.job.dedup import chunks
from tfshard.job.dedup.key import DedupKey, FeatureKey
from tfshard.reader.shard_reader import locate_file
from tfshard.storage import Writer
from tfshard.storage.urls import display_url
from tfshard.writer.commit import Attempt
from tfshard.writer.formats.shard_format import ShardFormat, shard_format_of
from tfshard.writer.runs import Run, RunFolder, RunWriter


@dataclass(frozen=True)
class EarlierKeys:
    """One file of the dataset that has keys."""

    number: int
    file: Shard | KeyFile
    format: ShardFormat

    @property
    def count(self) -> int:
        return self.file.records if isinstance(self.file, Shard) else self.file.count


def earlier_keys(parent: Manifest, key: DedupKey) -> list[EarlierKeys]:
    saved = parent.keys.files if parent.keys else ()
    files: Sequence[Shard | KeyFile] = parent.shards if isinstance(key, FeatureKey) else saved
    format = shard_format_of(parent)
    return [EarlierKeys(number, file, format) for number, file in enumerate(files)]


def stage_earlier_keys(earlier: EarlierKeys, key: DedupKey, attempt: Attempt) -> chunks.StagedKeys:
    """Writes a Run of just keys. One that is finished is reused."""
    name = f"earlier-keys-{earlier.number:08}"

    def write(out: Writer) -> Run:
        run = RunWriter(out, name)
        for digests in _in_chunks(_digests(earlier, key, attempt)):
            chunks.add_chunk(run, entries_of(digests), [])
        return run.finish()

    run = RunFolder.of(attempt).make(name, write)
    return chunks.StagedKeys(run.asides, earlier.count, is_earlier=True)


def _digests(earlier: EarlierKeys, key: DedupKey, attempt: Attempt) -> Iterator[Digests]:
    store, folder, file = attempt.store, attempt.output, earlier.file
    if isinstance(file, KeyFile):
        digests = read_key_file(store, locate_file(folder, file.path), file)
        yield from np.split(digests, range(chunks.CHUNK_KEYS, len(digests), chunks.CHUNK_KEYS))
        return
    assert isinstance(key, FeatureKey)
    done = 0
    for block in earlier.format.read(store, folder, file):
        try:
            yield key.of_records(block)
        except RecordError as error:
            url = display_url(locate_file(folder, file.path))
            raise DataError(
                f"{url}, record {done + error.row:,}: {error.reason}. Restore the shard."
            ) from None
        done += len(block)


def _in_chunks(pieces: Iterator[Digests]) -> Iterator[Digests]:
    waiting, count = [], 0
    for digests in pieces:
        waiting.append(digests)
        if (count := count + len(digests)) >= chunks.CHUNK_KEYS:
            yield np.concatenate(waiting)
            waiting, count = [], 0
    if count:
        yield np.concatenate(waiting)
