"""Lets idle cores work ahead for a task whose results must come in order."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Generic, TypeVar

from tfshard.job.workers import LocalWorkers

T = TypeVar("T")
Stream = Generator[T, None, None]

_WAITING_BYTES = 96 << 20  # of each stream: most row groups fit, so their threads never wait
_MOST_AHEAD = 8  # streams; one writer takes no more than that many can give


def chain_ahead(
    streams: Sequence[Stream[T]], size_of: Callable[[T], int], workers: LocalWorkers
) -> Stream[T]:
    """Yields what `itertools.chain` would. While cores are idle, the streams move to threads."""
    left = deque(streams)  # the first may be under way
    ahead: deque[_Prefetch[T]] = deque()
    try:
        while ahead or left:
            try:
                item = next(ahead[0] if ahead else left[0])
            except StopIteration:
                if ahead:
                    ahead.popleft().stop()
                    workers.give_back()
                else:
                    left.popleft()
                continue
            while left and len(ahead) < _MOST_AHEAD and workers.borrow_idle():
                ahead.append(_Prefetch(left.popleft(), size_of))
                ahead[-1].start()
            yield item
    finally:
        for prefetch in ahead:
            prefetch.stop()  # clean-up may only start once nothing runs any more
            workers.give_back()
        for stream in left:
            stream.close()


class _Prefetch(threading.Thread, Generic[T]):
    """Runs one stream, and keeps a bounded amount of its results."""

    def __init__(self, stream: Stream[T], size_of: Callable[[T], int]) -> None:
        super().__init__(name="tfshard-ahead")
        self._stream, self._size_of = stream, size_of
        self._changed = threading.Condition()
        self._waiting: deque[T] = deque()
        self._bytes = 0
        self._has_ended = self._is_unwanted = False
        self._error: BaseException | None = None

    def run(self) -> None:
        try:
            with closing(self._stream):
                for item in self._stream:
                    with self._changed:
                        self._waiting.append(item)
                        self._bytes += self._size_of(item)
                        self._changed.notify()
                        self._changed.wait_for(
                            lambda: self._bytes < _WAITING_BYTES or self._is_unwanted
                        )
                    if self._is_unwanted:
                        return
        except BaseException as error:
            self._error = error
        finally:
            with self._changed:
                self._has_ended = True
                self._changed.notify()

    def __next__(self) -> T:
        """Returns the stream's next result. Its error comes after the results before it."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._has_ended)
            if not self._waiting:
                raise self._error or StopIteration
            self._bytes -= self._size_of(self._waiting[0])
            self._changed.notify()
            return self._waiting.popleft()

    def stop(self) -> None:
        with self._changed:
            self._is_unwanted = True
            self._changed.notify()
        if self.is_alive():
            self.join()
