"""Runs a job's step, a plain function, on each element of a PCollection."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput
from apache_beam.transforms.window import GlobalWindows

from tfshard.job.context import JobContext
from tfshard.storage.threads import giving_up
from tfshard.storage.waiting import result_of
from tfshard.transforms.plain_steps import StatelessDoFn

Step = Callable[..., Iterable[Any]]

COUNTERS = "tfshard"  # the namespace of the Beam counters

_AHEAD = 64  # elements that wait for a thread, so that one slow element idles no core


def for_each(
    step: Step, context: JobContext, *side_inputs: Any, count: Callable[[Any], None] | None = None
) -> beam.ParDo:
    """Returns a FlatMap of `step(value, *side_inputs, context)` over a GroupByKey's values.

    Work is spread over workers by giving each element a key of its own. Reshuffle would do the
    same with five more transforms, and building those is most of a small job's time.

    Beam's local engine has one thread, so there the step gets a pool; our work releases the GIL.
    `count` sees each main result on Beam's own thread, the only one where its counters work.
    """
    return beam.ParDo(_ForEach(step, context, count), *side_inputs)


def for_each_group(step: Step, context: JobContext, *side_inputs: Any) -> beam.ParDo:
    """As `for_each`, but calls the step once for each key, with the list of its values."""
    return beam.ParDo(_ForEachGroup(step, context, None), *side_inputs)


class _ForEach(StatelessDoFn):
    def __init__(
        self, step: Step, context: JobContext, count: Callable[[Any], None] | None
    ) -> None:
        self._step, self._context, self._count = step, context, count

    def start_bundle(self) -> None:
        threads = self._context.workers.count
        self._pool = ThreadPoolExecutor(threads, "tfshard") if threads > 1 else None
        self._pending: deque[Future[list[Any]]] = deque()

    def process(self, group: Any, *side_inputs: Any) -> Iterator[Any]:
        arguments = (*side_inputs, self._context)
        for value in group[1]:
            if self._pool is None:
                yield from self._counted(self._step(value, *arguments))
            else:
                with self._stopping_on_error():  # Ctrl-C may come while a thread starts
                    self._pending.append(self._pool.submit(_listed, self._step, value, *arguments))
                yield from self._counted(self._results(self._context.workers.count + _AHEAD))

    def finish_bundle(self) -> Iterator[Any]:
        yield from map(_windowed, self._counted(self._results(0)))
        if self._pool:
            self._pool.shutdown()

    def _counted(self, results: Iterable[Any]) -> Iterator[Any]:
        for result in results:
            if self._count and not isinstance(result, TaggedOutput):
                self._count(result)
            yield result

    def _results(self, left_pending: int) -> list[Any]:
        """Collects results in order, so that the error reported is the first in the input."""
        results = []
        with self._stopping_on_error():
            while self._pending and (self._pending[0].done() or len(self._pending) > left_pending):
                results += result_of(self._pending.popleft())
        return results

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # Clean-up may only start once nothing writes any more.
            self._context.state.error = self._context.state.error or error
            assert self._pool
            with giving_up() if isinstance(error, KeyboardInterrupt) else nullcontext():
                self._pool.shutdown(cancel_futures=True)
            raise


class _ForEachGroup(_ForEach):
    def process(self, group: Any, *side_inputs: Any) -> Iterator[Any]:
        yield from super().process((group[0], [list(group[1])]), *side_inputs)


def _windowed(result: Any) -> Any:
    if isinstance(result, TaggedOutput):
        return TaggedOutput(result.tag, GlobalWindows.windowed_value(result.value))
    return GlobalWindows.windowed_value(result)


def _listed(step: Step, *arguments: Any) -> list[Any]:
    return list(step(*arguments))
