"""Lists several datasets as TensorFlow needs their join: one schema, and all their files."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from tfshard.format.selection import LocatedDataset
from tfshard.reader import opening
from tfshard.reader.dataset import reader_of
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.reader.indexed import IndexedRecords
from tfshard.reader.records import Records
from tfshard.reader.scan_summary import ScanSummary, join_summarized
from tfshard.reader.views.joined import JoinedView
from tfshard.reader.views.joint_schema import joint_statistics
from tfshard.reader.views.view import statistics_of
from tfshard.storage import Store
from tfshard.tensorflow.dataset_files import DatasetFiles, indexed_files, unindexed_files


def list_joined_files(
    paths: Sequence[str | os.PathLike[str]],
    split: str | None,
    columns: Iterable[str] | None,
    storage_options: Mapping[str, Any] | None,
    labels: Sequence[str],
) -> DatasetFiles:
    """Lists the files of `tfshard.open(paths)`. The parts must agree on `columns` and `labels`.

    With `labels`, the schema keeps all features on which they agree, for the caller to select.
    """
    reader = reader_of(opening.open(paths, split, columns, storage_options))
    view, store, names = reader.records, Store(storage_options), reader.columns
    assert isinstance(view, JoinedView)
    listed = {part: _files_of(store, part) for part in dict.fromkeys(view.parts)}
    summaries = [
        part if part.is_indexed else ScanSummary(part.url, part.split, own.schema, own.records)
        for part, own in listed.items()
    ]
    # A label may be a struct's field, as in "point/x".
    owners = [name for label in labels for name in accumulate(label.split("/"), "{}/{}".format)]
    joint = join_summarized(summaries, names and [*names, *owners])
    each = [listed[part] for part in view.parts]
    filled = [own for own in each if own.records] or each[:1]
    held = sum(own.record_bytes * own.records for own in each)
    return DatasetFiles(
        schema=joint.schema if names is None or labels else joint.schema.select(names),
        stored_names=joint.schema.names,
        statistics=statistics_of(joint),
        splits={view.split: [f for own in each for files in own.splits.values() for f in files]},
        foreign_compression=any(own.foreign_compression for own in filled),
        record_bytes=held // max(1, sum(own.records for own in each)),
        split_statistics=joint_statistics(
            joint.schema, [(own.schema, own.split_statistics, own.records) for own in filled]
        ),
        is_inferred=all(own.is_inferred for own in filled),
        reader=filled[0].reader,
    )


def _files_of(store: Store, part: Records) -> DatasetFiles:
    reader = DatasetReader(part, None)
    if not isinstance(part, IndexedRecords):
        return unindexed_files(store, reader, [part.split])
    chosen = part.selection
    paths = frozenset(shard.path for shard in chosen.shards)
    located = LocatedDataset(chosen.folder, chosen.manifest, paths)
    return indexed_files(store, reader, [part.split], located)
