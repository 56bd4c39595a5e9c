"""What the steps of a local run share with each other and with their launcher."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Protocol

from tfshard.job.process_local import ProcessLocal
from tfshard.writer.commit import Attempt


class Discardable(Protocol):
    def discard(self) -> None: ...


@dataclass(frozen=True)
class FileChanges:
    """The URLs of the files whose records a sync changes."""

    added: list[str]
    replaced: list[str]  # also those that have not changed, but share a span with one that has
    dropped: list[str]


class StoppedError(Exception):
    """Ends a step early because another one failed, or the user interrupted."""


class RunState(ProcessLocal):
    """What a run has done so far. A failed Beam pipeline has no output that could tell."""

    def __init__(self) -> None:
        super().__init__()
        self.error: BaseException | None = None  # the first that stopped the run
        self.attempt: Attempt | None = None  # to discard after a failure
        self.spool: Discardable | None = None  # has a listing or a query's rows; no rerun uses it
        self.can_resume = True  # the same command could use what a failed run has finished
        self.held: ExitStack | None = None  # which the launcher closes when the run ends
        self.unchanged = False  # the output already held this job's result
        self.notes: list[str] = []  # warnings of a run that makes no commit to keep them in
        self.file_changes: FileChanges | None = None  # of a sync
        self.reused_shards: list[str] = []
