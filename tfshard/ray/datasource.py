"""The Datasource through which Ray gets its read tasks."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from tfshard.codec import Block, Codec
from tfshard.ray.columns import to_column
from tfshard.ray.tasks import Task, TaskPlanner
from tfshard.schemas import Schema


class TfshardDatasource(ray.data.Datasource):
    """The tasks of each planner in turn. All decode to `schema`, and give blocks of `types`."""

    def __init__(
        self,
        planners: Sequence[TaskPlanner],
        schema: Schema,
        types: list[pa.DataType],
        block_bytes: int,
    ) -> None:
        super().__init__()
        self._planners, self._schema, self._types = planners, schema, types
        self._block_bytes = block_bytes

    def get_name(self) -> str:
        return "Tfshard"

    def estimate_inmemory_data_size(self) -> int:
        return sum(planner.bytes for planner in self._planners)

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ray.data.ReadTask]:
        schema = self._schema
        empty = Codec(schema).decode(Block.empty())
        share = math.ceil(self.estimate_inmemory_data_size() / max(1, parallelism))
        size = max(1, min(self._block_bytes, share))
        tasks = [task for planner in self._planners for task in planner.tasks(size)]
        arrow_schema = pa.schema(zip(schema.names, self._types, strict=True))
        return [
            ray.data.ReadTask(
                partial(_ray_blocks, task.batches, schema, self._types),
                BlockMetadata(task.records, task.bytes, exec_stats=None),
                arrow_schema,
                per_task_row_limit,
            )
            for task in tasks or [Task(0, 0, lambda: [empty])]
        ]


def _ray_blocks(
    batches: Callable[[], Iterable[pa.RecordBatch]], schema: Schema, types: list[pa.DataType]
) -> Iterator[pa.Table]:
    for batch in batches():
        columns = map(to_column, batch.columns, schema, types)
        yield pa.Table.from_arrays(list(columns), schema.names)
