"""Puts a job's inputs into its graph, which must stay small however many there are."""

import gzip
import json
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import apache_beam as beam
import msgspec

from tfshard import storage
from tfshard.errors import NotFoundError, UsageError
from tfshard.job.spool import Spool
from tfshard.storage import Store
from tfshard.storage.urls import display_url
from tfshard.transforms.plain_steps import map_step
from tfshard.transforms.shipping import ship_package, workers_of

T = TypeVar("T")

_MOST_UNSTAGED_BYTES = 2 << 20  # Dataflow takes 10 MB, and the graph may be in a request twice
_CHUNK = 4096


@dataclass(frozen=True)
class _StagedList(Generic[T]):
    """A list in a file, which the worker that lists the inputs streams."""

    store: Store
    url: str
    kind: type[T]

    def __iter__(self) -> Iterator[T]:
        try:
            with self.store.open(self.url) as file:
                for line in gzip.GzipFile(fileobj=file.stream()):
                    yield from (msgspec.convert(item, self.kind) for item in json.loads(line))
        except NotFoundError:
            raise NotFoundError(
                f"{display_url(self.url)}: this list of the job's inputs was cleared away by a "
                "commit. Submit the job again."
            ) from None


def stage_list(items: Sequence[T], spool: Spool) -> Iterable[T]:
    """Saves the items in the Spool, and returns an iterable of them that pickles small."""
    store, url = spool.attempt.store, storage.join(spool.attempt.staging, "inputs.jsonl.gz")
    with store.create(url) as out:
        for start in range(0, len(items), _CHUNK):
            # The standard library's JSON, because a file's name need not be valid Unicode.
            line = json.dumps(msgspec.to_builtins(items[start : start + _CHUNK])) + "\n"
            out.write(gzip.compress(line.encode(), 1))
    return _StagedList(store, url, type(items[0]))


class CreatePaths(beam.PTransform):
    """Creates one element: all of a job's paths or spooled files, as a list or a staged one."""

    def __init__(self, paths: Iterable[Any]) -> None:
        super().__init__()
        self._paths = paths

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        pipeline, paths = begin.pipeline, self._paths
        if isinstance(paths, list) and workers_of(pipeline.options, pipeline.runner) == "dataflow":
            _refuse_long(paths)
        ship_package(pipeline)
        # beam.Create would take two more transforms. Bytes are quick to copy, as Beam often does.
        return begin | beam.Impulse() | "Paths" >> map_step(_unpickled, pickle.dumps(paths))


def _unpickled(impulse: bytes, pickled: bytes) -> Any:
    return pickle.loads(pickled)


def _refuse_long(paths: list[Any]) -> None:
    """Refuses a list too long for Dataflow. A transform that only reads cannot stage it."""
    if sum(len(str(path)) for path in paths) > _MOST_UNSTAGED_BYTES:
        raise UsageError(
            f"{len(paths):,} paths are too many for a Dataflow job's request. Give a folder or a "
            "glob, which the workers list."
        )


class DiscardSpool(beam.PTransform):
    """Removes a Spool once the job is done, when its launcher may be gone.

    A commit does that too, but a job that finds nothing to do makes none.
    """

    def __init__(self, spool: Spool) -> None:
        super().__init__()
        self._spool = spool

    def expand(self, done: beam.PCollection) -> beam.PCollection:
        return done | beam.Map(_discard, self._spool)


def _discard(output: str, spool: Spool) -> str:
    spool.attempt.discard()
    return output
