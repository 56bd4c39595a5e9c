"""Compares a job's inputs with those that its dataset holds.

A span is kept if all its files are among the inputs, unchanged. Otherwise its records are dropped,
and those of its files that are left are read again.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import compress, groupby

import numpy as np

from tfshard import storage
from tfshard.format.file_splits import UNKNOWN, SplitRuns, recorded_runs, split_numbers
from tfshard.format.manifest import Manifest, Origin
from tfshard.format.names import is_named_as_our_shard
from tfshard.format.origins import span_count
from tfshard.job.history.input_lists import ListedFile
from tfshard.job.run_state import FileChanges
from tfshard.job.start import InputList
from tfshard.job.sync.held_inputs import NO_PARTNER, FileHashes, HeldInputs, as_listed, pair_up
from tfshard.sources.input_file import InputFile
from tfshard.sources.lake.identities import prefix_of
from tfshard.storage import Store
from tfshard.where.evaluation import Mask


class Comparison:
    """Which spans of a dataset a sync keeps. It keeps none if it is given no `origins`."""

    def __init__(
        self,
        listing: InputList,
        store: Store,
        output: str,
        manifest: Manifest,
        origins: Sequence[Origin],
    ) -> None:
        self._listing, self._manifest, self._origins = listing, manifest, origins
        self._real_output = storage.real_url(output)
        self._held = held = HeldInputs(store, output, manifest, origins, listing)
        self._hashes = FileHashes.of(as_listed(listing))
        self._partners = partners = pair_up(self._hashes.identities, held.hashes.identities)
        self._spans = np.append(held.spans, NO_PARTNER)[partners]  # of each input
        self.span_files = held.span_files
        found = np.bincount(self._spans[partners != NO_PARTNER], minlength=len(self.span_files))
        self.kept_spans: Mask = (found == self.span_files) & bool(origins)

    def _lie_in(self, spans: Mask) -> Mask:
        """Returns which of the job's inputs belong to these spans."""
        return np.append(spans, False).take(self._spans)

    def kept_inputs(self, where: str | None) -> Iterator[InputFile]:
        """Streams the inputs whose records are kept, and were chosen by this --where."""
        is_chosen_so = [each.where == where for each in self._origins]
        spans = np.repeat(is_chosen_so, [span_count(each) for each in self._origins])
        return compress(self._listing, self._lie_in(self.kept_spans & spans))

    def drop_spans_of(self, urls: Collection[str]) -> None:
        """Takes these inputs as changed."""
        if urls:
            spans = self._spans[[each.file.url in urls for each in self._listing]]
            self.kept_spans[spans[spans != NO_PARTNER]] = False

    def drop_spans_in_other_splits(self) -> None:
        """Takes the inputs as changed that now belong to another split than their records do."""
        if self._origins:
            held = np.append(self._held.splits, UNKNOWN)[self._partners]
            wanted = split_numbers(self._listing.split_runs, self._manifest.splits)
            self.kept_spans[self._spans[(held != UNKNOWN) & (held != wanted)]] = False

    def kept_file_splits(self) -> SplitRuns:
        """Returns the splits of `kept_files`, for their Origin."""
        runs = self._listing.split_runs
        names = list(dict.fromkeys(split for split, _ in runs))
        is_kept = self._lie_in(self.kept_spans)
        numbers = split_numbers(runs, names)[is_kept][self._partners[is_kept].argsort()]
        return recorded_runs((names[at], len(list(same))) for at, same in groupby(numbers.tolist()))

    def inputs_to_read(self) -> Iterator[InputFile]:
        return compress(self._listing, ~self._lie_in(self.kept_spans))

    def count_read_with_others(self) -> int:
        """Returns how many unchanged inputs are read again, since their span has other files."""
        return int(self._lie_in(~self.kept_spans & (self.span_files > 1)).sum())

    def kept_inputs_by_any_url(self) -> Iterator[str]:
        """Streams the URLs under which the files of kept spans were read, or are now."""
        yield from (identity[0] for file in self.kept_files() for identity in file)
        inputs = compress(self._listing, self._lie_in(self.kept_spans))
        yield from (each.file.url for each in inputs)

    def kept_files(self) -> Iterator[ListedFile]:
        """Streams the dataset's own entries for the files of kept spans, in their order."""
        return compress(self._held, self.kept_spans[self._held.spans])

    def file_changes(self) -> FileChanges:
        held = self._held
        is_read, is_gone = ~self._lie_in(self.kept_spans), ~self.kept_spans[held.spans]
        partners = pair_up(self._hashes.addresses[is_read], held.hashes.addresses[is_gone])
        is_gone[np.flatnonzero(is_gone)[partners[partners != NO_PARTNER]]] = False
        read = [storage.redact(each.file.url) for each in self.inputs_to_read()]
        gone = compress(held, is_gone) if is_gone.any() else ()
        return FileChanges(
            list(compress(read, partners == NO_PARTNER)),
            list(compress(read, partners != NO_PARTNER)),
            [self._readable(given[0]) for given, real in gone if not self._is_own_shard(real[0])],
        )

    def _is_own_shard(self, url: str) -> bool:
        """Whether a listed file is a shard that a rewrite in place has read."""
        return is_named_as_our_shard(url) and storage.parent(url) == self._real_output

    def _readable(self, url: str) -> str:
        """Returns the URL of a table's file in place of the one by which a list knows it."""
        for snapshot in reversed(self._manifest.inputs.snapshots):
            if snapshot.id and url.startswith(prefix := prefix_of(snapshot)):
                return f"{snapshot.table}/{url.removeprefix(prefix)}"
        return url
