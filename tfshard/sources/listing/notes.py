"""What a listing notes for its warnings. The notes of its parts can be merged, in order."""

from dataclasses import dataclass, field

from tfshard.sources.listing.archives import is_unpacked_among
from tfshard.sources.listing.choosing import (
    ChoiceTally,
    FileChooser,
    FolderRules,
    NeedsWholeListError,
)
from tfshard.sources.listing.own_output import SkippedFiles
from tfshard.sources.listing.path_splits import PathSplits
from tfshard.sources.listing.split_names import SplitNameCheck
from tfshard.sources.listing.table_logs import TableLogCheck
from tfshard.storage import Store


@dataclass
class FolderNotes:
    """The notes on one folder or glob that the user gave, or on a part of it."""

    root: str
    skipped: SkippedFiles
    warnings: list[str] = field(default_factory=list)  # if it is chosen from in one go
    rules: FolderRules | None = None  # otherwise, these and the tally
    tally: ChoiceTally = field(default_factory=ChoiceTally)
    sample: list[str] = field(default_factory=list)  # its URLs, if the rules are for tables
    is_continuation: bool = False

    def all_warnings(self, store: Store, format: str | None) -> list[str]:
        warnings = list(self.warnings)
        if self.rules:
            if not self.tally.taken:  # the error tells of the sample
                raise NeedsWholeListError
            known = {*self.sample, *self.tally.tables} if self.tally.archives else set()
            if any(is_unpacked_among(url, known) for url in self.tally.archives):
                raise NeedsWholeListError
            chooser = FileChooser(store, self.skipped.path, self.root, format, warnings)
            chooser.warn_of(self.tally, self.rules)
        return warnings + self.skipped.warnings()


@dataclass
class ListingNotes:
    """The notes on all of a job's inputs, or on a part of them."""

    split_names: SplitNameCheck | None = None  # from the first path on
    table_logs: TableLogCheck = field(default_factory=TableLogCheck)
    folders: list[FolderNotes] = field(default_factory=list)
    table_warnings: list[str] = field(default_factory=list)  # only the first part reads tables
    path_splits: PathSplits | None = None  # with --split-from-path
    split_warnings: list[str] = field(default_factory=list)

    def merge(self, later: "ListingNotes") -> None:
        """Adds the notes on the next part of the listing."""
        if self.split_names and later.split_names:
            self.split_names.merge(later.split_names)
        if self.path_splits and later.path_splits:
            self.path_splits.merge(later.path_splits)
        self.split_warnings += later.split_warnings
        self.table_logs.merge(later.table_logs)
        for folder in later.folders:
            if folder.is_continuation:
                self.folders[-1].skipped.merge(folder.skipped)
                self.folders[-1].tally.merge(folder.tally)
            else:
                self.folders.append(folder)

    def skipped(self) -> list[SkippedFiles]:
        return [folder.skipped for folder in self.folders]

    def warnings(self, store: Store, format: str | None) -> list[str]:
        """Returns the warnings of a listing that is complete, or refuses its splits."""
        if self.path_splits:
            self.path_splits.check()
        warnings = [text for folder in self.folders for text in folder.all_warnings(store, format)]
        warnings += self.table_warnings + self.table_logs.warnings(store) + self.split_warnings
        return warnings + (self.split_names.warnings() if self.split_names else [])
