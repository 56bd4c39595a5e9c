"""Chooses how each part of what was opened is cut into tasks."""

from collections.abc import Iterator, Sequence

from tfshard.ray.shard_tasks import ShardTasks
from tfshard.ray.tasks import TaskPlanner
from tfshard.ray.unindexed_tasks import RemoteScan, UnindexedTasks
from tfshard.ray.view_tasks import ViewTasks
from tfshard.reader.combining import Part
from tfshard.reader.dataset import Dataset
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.reader.indexed import IndexedRecords
from tfshard.reader.records import Records
from tfshard.reader.scan_summary import ScanSummary, join_summarized
from tfshard.reader.shard_opener import ShardOpener
from tfshard.reader.views.joined import JoinedView
from tfshard.storage import Store


def plan_tasks(
    reader: DatasetReader, given: Sequence[Part], store: Store, part_bytes: int
) -> tuple[DatasetReader, list[TaskPlanner]]:
    """Returns a reader that knows the schema and statistics, and the planners in record order.

    `reader` was opened from `given`, and `store` reaches the paths among them.
    """
    parts = list(_joined_parts(reader.records))
    others = [part for part in parts if not isinstance(part, IndexedRecords)]
    # A Dataset is not scanned by tasks: it has listed its files already, with a store of its own.
    if others and any(isinstance(item, Dataset) for item in given):
        return reader, [ViewTasks(reader, part_bytes)]

    started = {part: RemoteScan(store, part.url, part_bytes) for part in dict.fromkeys(others)}
    files, summaries = {}, {}
    for part, scan in started.items():
        files[part], schema = scan.result(part.split, reader.columns)
        count = sum(file.marks[-1][0] for file in files[part])
        summaries[part] = ScanSummary(part.url, part.split, schema, count)
    if summaries:
        joint = join_summarized([summaries.get(part, part) for part in parts], reader.columns)
        reader = DatasetReader(joint, reader.columns)
    return reader, [
        ShardTasks(part, ShardOpener(reader, part), part_bytes)
        if isinstance(part, IndexedRecords)
        else UnindexedTasks(store, files[part], reader.schema, part_bytes)
        for part in parts
    ]


def _joined_parts(records: Records) -> Iterator[Records]:
    if isinstance(records, JoinedView):
        for part in records.parts:
            yield from _joined_parts(part)
    else:
        yield records
