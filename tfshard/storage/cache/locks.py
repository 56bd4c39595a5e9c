"""Locks on numbers, which hold between threads and between processes."""

import errno
import fcntl
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

# The kernel's locks belong to a whole process, so this says which of its threads has each number
# of a file, which is known by its device and inode.
_Holders = dict[int, object]
_holders: dict[tuple[int, int], _Holders] = {}
_changing = threading.Lock()


def _forget_after_fork() -> None:
    global _holders, _changing
    _holders, _changing = {}, threading.Lock()


os.register_at_fork(after_in_child=_forget_after_fork)


@contextmanager
def try_locks(descriptor: int, runs: Sequence[range]) -> Iterator[list[int]]:
    """Locks those numbers of the runs that are free, without waiting, and gives them.

    A number is a byte of the open file, which need not be that long. These are POSIX record locks:
    they end with their process and, unlike `flock`, do not pass to a forked child. But closing any
    descriptor of the file ends them all, so a process must open it only once.
    """
    holder, file = object(), os.fstat(descriptor)
    holders = _holders.setdefault((file.st_dev, file.st_ino), {})
    try:
        with _changing:
            taken = [number for run in runs for number in _take(descriptor, run, holders, holder)]
        yield taken
    finally:
        with _changing:
            held = [number for run in runs for number in run if holders.get(number) is holder]
            for run in runs_of(held):
                try:
                    fcntl.lockf(descriptor, fcntl.LOCK_UN, len(run), run.start)
                finally:
                    for number in run:
                        del holders[number]


def runs_of(ascending: Sequence[int]) -> list[range]:
    """Groups numbers into runs of consecutive ones."""
    runs: list[range] = []
    for number in ascending:
        first = runs.pop().start if runs and runs[-1].stop == number else number
        runs.append(range(first, number + 1))
    return runs


def _take(descriptor: int, run: range, holders: _Holders, holder: object) -> list[int]:
    """Locks a whole run if it can, so that two who want the same one do not cut it up."""
    if holders.keys().isdisjoint(run):
        holders.update(dict.fromkeys(run, holder))  # first, so that Ctrl-C leaves no lock behind
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, len(run), run.start)
            return list(run)
        except OSError as error:
            for number in run:
                del holders[number]
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
    if len(run) == 1:
        return []
    return [one for one in run if _take(descriptor, range(one, one + 1), holders, holder)]
