"""Opens one shard of a dataset in another process, without that dataset's manifest."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import msgspec

from tfshard.errors import ChangedError, DataError, NotFoundError
from tfshard.format.manifest import Inputs, Manifest, Shard
from tfshard.format.selection import (
    JoinedShardSelection,
    ShardSelection,
    overwritten_error,
    read_manifest,
)
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.reader.indexed import IndexedRecords


class ShardOpener:
    """What all shards of a split are read with. Its pickle does not grow with their number.

    A pickled DatasetReader reads the manifest again, which is too much for a task of one shard.
    If `reader` reads a join, `part` has the shards, and they are decoded to the join's schema.
    """

    def __init__(self, reader: DatasetReader, part: IndexedRecords | None = None) -> None:
        records = part or reader.records
        assert isinstance(records, IndexedRecords)
        self._store, self._folder = records.selection.store, records.selection.folder
        self._url, self._columns = records.url, reader.columns
        self._has_manifest_file = not isinstance(records.selection, JoinedShardSelection)
        self._without_shards = Manifest(
            written_by="",
            commit="",
            job="",
            plain_schema=reader.records.schema.to_dict(),
            splits=(records.split,),
            shards=(),
            inputs=Inputs(0, "", 0, ()),
            statistics={records.split: dict(reader.statistics)},
        )

    @contextmanager
    def open(self, shard: Shard) -> Iterator[DatasetReader]:
        """Gives a reader of that shard alone, whose records are numbered from 0.

        Each record is checked against `shard`, so none can come from a later dataset. Only a read
        that fails looks at the manifest, to say whether an overwrite is the reason.
        """
        manifest = msgspec.structs.replace(self._without_shards, shards=(shard,))
        selection = ShardSelection(self._store, self._folder, shard.split, [0], manifest)
        try:
            with closing(IndexedRecords(self._url, selection)) as records:
                yield DatasetReader(records, self._columns)
        except (NotFoundError, ChangedError, DataError):
            if self._has_manifest_file:
                current = read_manifest(self._store, self._folder)
                if current is None or shard not in current.shards:
                    raise overwritten_error(self._folder) from None
            raise
