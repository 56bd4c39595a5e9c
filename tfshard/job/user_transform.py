"""Loads the user's function from batch to batch, and runs it here or in a pool of processes."""

import math
import os
import pickle
import re
import signal
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from typing import Any, TypeVar

import cloudpickle
import numpy as np
import pyarrow as pa

from tfshard.errors import TransformError, UsageError, quoted
from tfshard.job import user_code, user_modules
from tfshard.job.transform_labels import with_true_labels
from tfshard.job.workers import LocalWorkers
from tfshard.schemas.conform import batch_of
from tfshard.schemas.schema import RECORD_METADATA, declared_feature
from tfshard.storage.waiting import result_of

T = TypeVar("T")

BATCH_ROWS = 4096  # small enough that even a small input keeps all cores busy


@dataclass(frozen=True)
class UserTransform:
    """The function that --transform names, ready to be sent to workers."""

    name: str
    fingerprint: str  # changes with its code, and with that of the user's modules that it uses
    pickled: bytes


def load_transform(given: str | Callable[..., Any]) -> UserTransform:
    """Pickles a function, or the one that `module:name` refers to."""
    function = _import(given) if isinstance(given, str) else given
    inner = function.func if isinstance(function, partial) else function
    home = sys.modules.get(getattr(inner, "__module__", None) or "")
    name = f"{home.__name__ if home else ''}:{getattr(inner, '__name__', type(inner).__name__)}"
    try:
        files = user_modules.find_user_modules([home.__name__] if home else [])
        pickled, fingerprint = user_code.pickle_function(function, files)
    except Exception as error:
        raise UsageError(
            f"--transform: {name} cannot be sent to workers ({error}). Make what it refers to "
            "inside the function."
        ) from None
    return UserTransform(name, fingerprint, pickled)


def _import(reference: str) -> Any:
    module, _, name = reference.rpartition(":")
    if module.endswith(".py") and not os.path.isfile(module):
        raise UsageError(f"--transform: there is no file {quoted(module)}.")
    try:
        loaded = user_modules.import_user_module(module)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise UsageError(
                f"--transform: there is no module {quoted(module)} here or installed."
            ) from None
        raise TransformError(f"importing {module} failed:\n{_user_traceback(error)}") from None
    function = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), loaded)  # type: ignore[arg-type,return-value]
    if not callable(function):
        raise UsageError(f"--transform: {module} has no function {quoted(name)}.")
    return function


def _user_traceback(error: BaseException) -> str:
    """Formats an exception without the frames of ours that led to the user's code."""
    frames = error.__traceback__
    while frames and any(
        part in frames.tb_frame.f_code.co_filename
        for part in (__file__, user_code.__file__, user_modules.__file__, "importlib")
    ):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


@lru_cache(maxsize=4)
def _load_function(pickled: bytes) -> Any:
    return cloudpickle.loads(pickled)  # the user's own code, from this job's launcher


def for_trial(transform: UserTransform, workers: LocalWorkers) -> UserTransform:
    """Returns the transform to try on the first batch, with a state of its own if that matters.

    Any of several processes may get the trial. If the trial used up a seeded generator or filled a
    set there, the output would depend on which one it was.
    """
    if workers.count <= 1:
        return transform
    # `_load_function` loads each distinct pickle once, and loading ends at the first STOP.
    return replace(transform, pickled=transform.pickled + pickle.STOP)


def for_first_pass(transform: UserTransform) -> UserTransform:
    """Returns the transform with a state of its own, for a pass that writes no record."""
    return replace(transform, pickled=transform.pickled + 2 * pickle.STOP)


def call(transform: UserTransform, batch: pa.RecordBatch, place: str) -> list[pa.RecordBatch]:
    """Runs the transform in this process. It returns at least one batch, maybe an empty one."""
    try:
        result = _as_table(_load_function(transform.pickled)(batch))
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # also sys.exit(), and a panic in a library written in Rust
        raise TransformError(
            f"the transform {transform.name} failed on the batch that starts at {place}:\n"
            + _user_traceback(error)
        ) from None
    if not isinstance(result, pa.Table):
        raise TransformError(
            f"the transform {transform.name} returned {type(result).__name__} for the batch that "
            f"starts at {place}. Return an Arrow batch; an empty one drops all rows."
        )
    schema = with_true_labels(_with_input_metadata(result.schema, batch.schema), result, batch)
    batches = [batch_of(chunk.columns, schema, len(chunk)) for chunk in result.to_batches()]
    return batches or [pa.RecordBatch.from_pylist([], schema)]


def _as_table(result: Any) -> Any:
    """Converts a DataFrame, a dict or any Arrow stream to a table, and returns others as is."""
    if hasattr(result, "index") and hasattr(result, "iloc"):
        # Row labels that have a name, such as the keys after a groupby, are data. Others are not.
        named = [name for name in result.index.names if name is not None and name not in result]
        result = result.reset_index(named) if named else result
        return pa.Table.from_pandas(result, preserve_index=False)
    if isinstance(result, dict):
        return pa.table({name: _as_column(values) for name, values in result.items()})
    return pa.table(result) if hasattr(result, "__arrow_c_stream__") else result


def _as_column(values: Any) -> Any:
    """Converts an array of several axes to a tensor for each row, and returns others as is."""
    if type(values) is not np.ndarray or values.ndim < 2:
        return values
    flat, shape = pa.array(values.reshape(-1)), values.shape[1:]
    rows = pa.FixedSizeListArray.from_arrays(flat, math.prod(shape))
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(flat.type, shape), rows)


def _with_input_metadata(output: pa.Schema, given: pa.Schema) -> pa.Schema:
    """Gives unchanged columns their input's encoding, and the records their input's kind."""
    before = {field.name: field for field in given if declared_feature(field)}
    fields = [
        field.with_metadata(old.metadata)
        if not field.metadata and (old := before.get(field.name)) and old.type == field.type
        else field
        for field in output
    ]
    kind = (given.metadata or {}).get(RECORD_METADATA)
    has_steps = any((feature := declared_feature(f)) and feature.sequence for f in fields)
    same = (output.names, output.types) == (given.names, given.types)
    keeps_kind = (kind == b"sequence" and has_steps) or (kind == b"raw" and same)
    return pa.schema(fields, {RECORD_METADATA: kind} if keeps_kind else None)


def _to_bytes(batch: pa.RecordBatch) -> pa.Buffer:
    # Pickling a slice would copy all of the buffers that it is a slice of.
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def _from_bytes(data: pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.open_stream(data).read_next_batch()


def _call_serialized(transform: UserTransform, data: pa.Buffer, place: str) -> list[pa.Buffer]:
    return [_to_bytes(batch) for batch in call(transform, _from_bytes(data), place)]


def apply(
    transform: UserTransform,
    batches: Iterable[tuple[pa.RecordBatch, str, T]],
    workers: LocalWorkers,
) -> Iterator[tuple[list[pa.RecordBatch], str, T]]:
    """Transforms batches in order. Each comes with its place and a tag, which are passed on."""
    pool = workers.transform_pool
    if pool is None:
        yield from ((call(transform, batch, place), place, tag) for batch, place, tag in batches)
        return
    pending: deque[tuple[Future[list[pa.Buffer]], str, T]] = deque()

    def oldest() -> tuple[list[pa.RecordBatch], str, T]:
        future, place, tag = pending.popleft()
        try:
            return list(map(_from_bytes, result_of(future))), place, tag
        except BrokenExecutor as error:
            raise _death_error(transform, place, error) from None

    for batch, place, tag in batches:
        pending.append((_submit(pool, transform, batch, place), place, tag))
        if len(pending) > workers.count:
            yield oldest()
    while pending:
        yield oldest()


def apply_once(
    transform: UserTransform, batch: pa.RecordBatch, place: str, workers: LocalWorkers
) -> list[pa.RecordBatch]:
    """Transforms one batch, in one of the job's processes if it has some."""
    [(outputs, _, _)] = apply(transform, [(batch, place, None)], workers)
    return outputs


def _submit(
    pool: Executor, transform: UserTransform, batch: pa.RecordBatch, place: str
) -> Future[list[pa.Buffer]]:
    """Submits a batch. A broken pool fails the Future, so the earliest batch is reported."""
    try:
        return pool.submit(_call_serialized, transform, _to_bytes(batch), place)
    except BrokenExecutor as error:
        failed: Future[list[pa.Buffer]] = Future()
        failed.set_exception(error)
        return failed


def _death_error(transform: UserTransform, place: str, error: BrokenExecutor) -> TransformError:
    """Returns the error that says how one of the pool's processes ended."""
    # loky tells how a process ended only in its message, as in {SIGSEGV(-11)} or {EXIT(3)}.
    found = re.search(r"\{(\w+)\((-?\d+)\)", str(error))
    if found is None:
        cause, advice = "died", "It may have crashed, or run out of memory."
    elif (status := int(found[2])) >= 0:
        cause = f"exited with status {status}"
        advice = "The transform, or a library that it calls, must return and not exit."
    elif status == -signal.SIGKILL:
        cause = "was killed by SIGKILL"
        advice = "It may have run out of memory: try fewer --workers, or a larger machine."
    else:
        cause = f"was ended by {found[1]} ({signal.strsignal(-status)})"
        advice = "Unless that was sent from outside, a library that the transform calls crashed."
    return TransformError(
        f"a process that ran the transform {transform.name} {cause}. The first unfinished batch "
        f"starts at {place}. {advice}"
    )
