"""tfshard.ray.read: checks its arguments, and hands the planned tasks to Ray."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import ray.data

from tfshard.errors import UsageError
from tfshard.ray.columns import block_type
from tfshard.ray.datasource import TfshardDatasource
from tfshard.ray.planning import plan_tasks
from tfshard.reader import opening
from tfshard.reader.arguments import whole_number
from tfshard.reader.combining import Part, is_list_of_parts, listed_parts
from tfshard.reader.dataset import Dataset, reader_of
from tfshard.schemas.schema import require_columns
from tfshard.storage import Store
from tfshard.tfrecord.stream import BLOCK_BYTES

_DEFAULT_BLOCK_BYTES = 128 << 20  # where Ray's own limit is turned off
# Ray joins what a task yields until a block is full. Small parts keep it from going far past that,
# even where decoding makes a byte into eight.
_PARTS_PER_BLOCK = 16
_NO_DECODE = (
    "Ray's blocks hold images and audio as the bytes of their files. Leave decode= out, and "
    "decode them with Ray's map or map_batches."
)


def read(
    path: str | os.PathLike[str] | Dataset | Sequence[Part],
    split: str | None = None,
    columns: Iterable[str] | None = None,
    *,
    block_bytes: int | None = None,
    keep_arrow: Iterable[str] = (),
    as_floats: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    **ray_options: Any,
) -> ray.data.Dataset:
    """Reads one split in blocks of about `block_bytes` at most, however large its files are.

    That defaults to Ray's `target_max_block_size`. Files without a manifest are first scanned by
    Ray tasks, for their schema and count. Tensors and fixed-size lists of numbers become Ray's
    tensors, unless `keep_arrow` names them. Those of bfloat16 or complex numbers, which Arrow holds
    as bytes, do so only with `as_floats`. `ray_options` go to `ray.data.read_datasource`.

    `path` may also be any Dataset that does not decode media, or a list as for `tfshard.open`.
    A Dataset is counted in this process. `columns` replaces its own choice; `split` and
    `storage_options` are for paths alone.
    """
    if block_bytes is None:
        block_bytes = ray.data.DataContext.get_current().target_max_block_size
    limit = whole_number(
        "block_bytes", _DEFAULT_BLOCK_BYTES if block_bytes is None else block_bytes, 1
    )
    part_bytes = max(1, min(BLOCK_BYTES, limit // _PARTS_PER_BLOCK))
    given = listed_parts("path", path if is_list_of_parts(path) else [path])
    _refuse_unused(given, split, storage_options, ray_options)
    reader = reader_of(opening.open(given, split, columns, storage_options))
    if reader.media is not None:
        raise UsageError(f"this Dataset was opened with decode=, but {_NO_DECODE}")
    reader, planners = plan_tasks(reader, given, Store(storage_options), part_bytes)
    kept = [keep_arrow] if isinstance(keep_arrow, str) else list(keep_arrow)
    require_columns(kept, reader.schema.names, "keep_arrow")
    types = [
        f.type if f.name in kept else block_type(f, reader.statistics.get(f.name), as_floats)
        for f in reader.schema
    ]
    source = TfshardDatasource(planners, reader.schema, types, limit)
    result = ray.data.read_datasource(source, **ray_options)
    result.context.target_max_block_size = limit  # this Dataset's own copy
    return result


def _refuse_unused(
    given: Sequence[Part],
    split: str | None,
    storage_options: Mapping[str, Any] | None,
    ray_options: Mapping[str, Any],
) -> None:
    """Raises UsageError for an argument that would do nothing. Ray ignores unknown ones."""
    if ray_options.get("decode"):
        raise UsageError(f"decode: {_NO_DECODE}")
    for name in ("cache", "cache_size"):
        if ray_options.get(name) is not None:
            raise UsageError(
                f"{name}: this is an option of tfshard.open. Pass its Dataset, as in "
                "tfshard.ray.read(tfshard.open(path, cache=..., cache_size=...))."
            )
    if all(isinstance(item, Dataset) for item in given):
        for name, value in (("split", split), ("storage_options", storage_options)):
            if value is not None:
                raise UsageError(
                    f"{name}: a Dataset keeps what it was opened with. Pass {name}= to "
                    "tfshard.open instead."
                )
