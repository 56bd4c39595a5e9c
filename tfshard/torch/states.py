"""What a StreamingDataset's saved state says of its data and settings, and the check of it."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

from tfshard.errors import UsageError, quoted
from tfshard.reader.dataset import reader_of
from tfshard.reader.elastic import ElasticPlan
from tfshard.reader.epochs import EpochPlan
from tfshard.reader.extents import FileExtents
from tfshard.reader.views.view import View, expression_of
from tfshard.torch.rows import FilledDataset

_START_ANEW = "Resume as before, or start the next epoch without the loader's state."
_ADVICE = {
    "world_size": " A run with global_batch_size in place of batch_size can change its ranks.",
    "view": " The view is how datasets are joined, selected, filtered and mixed.",
}


def epoch_settings(source: FilledDataset, plan: EpochPlan, workers: int) -> dict[str, Any]:
    """Returns all that fixes the order of a dataset with `batch_size`, but for the epoch."""
    return {
        **_data_settings(source, plan.extents),
        "batch_size": plan.batch_size,
        "seed": plan.seed,
        "remainder": plan.remainder,
        "buffer_size": 2 * plan.window_bytes,
        "world_size": plan.ranks,
        "num_workers": workers,
    }


def elastic_settings(source: FilledDataset, plan: ElasticPlan) -> dict[str, Any]:
    """Returns the same for `global_batch_size`. The remainder changes only the last step."""
    return {
        **_data_settings(source, plan.extents),
        "global_batch_size": plan.global_batch_size,
        "seed": plan.seed,
        "buffer_size": 2 * plan.window_bytes,
        "seekable": plan.extents.seekable,
    }


def _data_settings(source: FilledDataset, extents: FileExtents) -> dict[str, str]:
    records, layout = reader_of(source.dataset).records, extents.records.tobytes()
    shards = {"shards": f"{extents.count} records, {_digest(layout + extents.bytes.tobytes())}"}
    if not isinstance(records, View):
        return shards
    return {"view": _digest(expression_of(records, with_urls=False).encode()), **shards}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def check_settings(state: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    """Raises UsageError if a state was saved with other settings."""
    for saved, own in (("batch_size", "global_batch_size"), ("global_batch_size", "batch_size")):
        if saved in state and own in settings:
            raise UsageError(
                f"this state was saved with {saved}, not {own}, so the order is another. "
                + _START_ANEW
            )
    for name, value in {"view": None, **settings}.items():
        if state.get(name) != value:
            raise UsageError(
                f"this state was saved with {name} {quoted(state.get(name))}, not "
                f"{quoted(value)}, so the order is another. {_START_ANEW}{_ADVICE.get(name, '')}"
            )


def saved_position(state: Any, settings: Mapping[str, Any], steps: int) -> tuple[int, int]:
    """Returns the epoch and step that come next after the state of a loader or an iterator."""
    workers = list(_iterator_states(state))
    for worker in workers:
        check_settings(worker, settings)
    if not workers or len(workers) != workers[0]["num_workers"] or not _is_whole(state):
        raise UsageError(
            "expected what state_dict() returned for one StatefulDataLoader over a "
            f"StreamingDataset, found {quoted(state)}."
        )
    epoch = int(workers[0]["epoch"])
    if state.get("_iterator_finished"):
        return epoch + 1, 0
    # With snapshot_every_n_steps, the loader has gone on since its workers' states were taken.
    step = min(worker["step"] for worker in workers) + state.get("_steps_since_snapshot", 0)
    return epoch, min(steps, int(step))


def _is_whole(state: Mapping[str, Any]) -> bool:
    """Whether this is the state itself, and not a checkpoint that holds it somewhere."""
    return "_iterator_finished" in state or "shards" in state


def _iterator_states(state: Any) -> Iterator[Mapping[str, Any]]:
    """Yields the states of our iterators, wherever torchdata has put them in its own."""
    if isinstance(state, Mapping):
        if "shards" in state and "epoch" in state:
            yield state
        else:
            for value in state.values():
                yield from _iterator_states(value)
