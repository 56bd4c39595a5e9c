"""Decodes the next block of a pass on a second thread, while the caller works on this one.

Each block has a thread of its own, which ends with it. So a pass that is paused or dropped leaves
no thread behind, and nothing has to be told to stop.
"""

import concurrent.futures.thread  # noqa: F401 (see register_at_fork below)
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Generic, TypeVar

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets
from tfshard.cores import core_count

Result = TypeVar("Result")
NumberedBlocks = Iterator[tuple[Block, Offsets]]

_LEAST_BYTES = 128 << 10  # a smaller block is decoded about as quickly as a thread starts

_starting = threading.RLock()  # held during a fork


def has_second_core() -> bool:
    return core_count() > 1


def with_numbers(
    decode: Callable[[Block, Offsets], Result],
) -> Callable[[Block, Offsets], tuple[Result, Offsets]]:
    """Returns a `decode` that passes the records' numbers on, for errors that come later."""
    return lambda block, numbers: (decode(block, numbers), numbers[: len(block)])


def decode_ahead(
    decode: Callable[[Block, Offsets], Result], blocks: NumberedBlocks, owner: object
) -> Iterator[Result]:
    """Yields each block decoded. An error is raised in its turn, after the blocks before it.

    Getting a block must not wait for a network, since a fork and `wait_for_threads` wait for it.
    """

    def advance() -> tuple[Result, int] | None:
        numbered = next(blocks, None)
        return numbered and (decode(*numbered), numbered[0].nbytes)

    is_first = True  # a caller that only looks at the first block starts no thread
    found = advance()
    while found:
        following = _Call(advance, owner)
        if not is_first and found[1] >= _LEAST_BYTES and has_second_core():
            following.try_to_start()
        yield found[0]
        del found  # frees its memory for the next
        found, is_first = following.result(), False


def read_ahead(blocks: NumberedBlocks, owner: object) -> NumberedBlocks:
    """Yields the blocks, and gets each while the one before it is in use."""
    return decode_ahead(lambda block, numbers: (block, numbers), blocks, owner)


def wait_for_threads(owner: object | None = None) -> None:
    """Waits until the blocks of this owner, or of all, are done. Their passes can still go on."""
    for _ in range(2):  # a thread that decodes may start one that reads
        for thread in threading.enumerate():
            is_wanted = isinstance(thread, _Call) and (owner is None or thread.owner is owner)
            if is_wanted and thread.is_alive() and thread is not threading.current_thread():
                thread.join()


class _Call(threading.Thread, Generic[Result]):
    """A call that is made on its thread if that is started, and else when its result is needed."""

    def __init__(self, function: Callable[[], Result], owner: object) -> None:
        super().__init__(name="tfshard-decode", daemon=False)
        self.owner, self._function = owner, function
        self._results: list[Result] = []
        self._errors: list[BaseException] = []

    def try_to_start(self) -> None:
        # A fork that holds the lock may be waiting for this very thread, if it is a _Call.
        if _starting.acquire(blocking=not isinstance(threading.current_thread(), _Call)):
            try:
                # No thread can be started while the interpreter exits, or past the system's limit.
                with suppress(RuntimeError):
                    self.start()
            finally:
                _starting.release()

    def run(self) -> None:
        try:
            self._results.append(self._function())
        except BaseException as error:
            self._errors.append(error)

    def result(self) -> Result:
        if self.ident is None:
            return self._function()
        self.join()
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()


def _before_fork() -> None:
    # The child would else inherit a pass in the middle of a block, and the locks that it holds.
    _starting.acquire()
    wait_for_threads()


# The hook that was registered last runs first. That of thread pools blocks `submit` until the fork
# is over, so it must be registered before this one, which may wait for a thread that submits.
os.register_at_fork(
    before=_before_fork, after_in_parent=_starting.release, after_in_child=_starting.release
)
