"""Checks an overwrite whose folder or glob takes in the dataset that it replaces.

That is harmless if the dataset is an earlier result of the same job. Otherwise its owner probably
meant to merge it with the rest, and its records would be deleted unread.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from tfshard import storage
from tfshard.amounts import counted
from tfshard.errors import UsageError
from tfshard.format.names import is_named_as_our_shard
from tfshard.job.history.input_lists import can_revisit, read_seen_inputs, stat_or_none
from tfshard.sources.detection import format_by_any_name
from tfshard.sources.input_file import Identity, InputFile
from tfshard.sources.lake.identities import prefix_of
from tfshard.sources.listing.own_output import OwnOutput, SkippedFiles
from tfshard.sources.registered import source_named
from tfshard.storage import Store
from tfshard.storage.globbing import would_include
from tfshard.storage.urls import display_url


class OverwriteCheck:
    """Compares the inputs of an overwrite, as they are listed, with those of the old dataset."""

    def __init__(
        self, store: Store, output: OwnOutput, paths: Iterable[str], zipped: Sequence[str]
    ) -> None:
        self._store, self._output = store, output
        self._paths, self._zipped = _spellings(paths), _spellings(zipped)
        self._urls: set[str] = set()
        self._tables: set[str] = set()  # how the listed URLs of their files start
        self._stamps: set[Identity] = set()  # by base name, which outlasts a move of the folder

    def add(self, input: InputFile) -> None:
        """Notes a file that the job reads."""
        if not source_named(input.format).is_record_per_file:  # there may be 90 million of those
            url, size, version = input.identity
            self._urls.add(url)
            if input.snapshot:  # an earlier job may have read the file without its table's log
                self._urls.add(storage.redact(input.file.url))
                self._tables.add(prefix_of(input.snapshot))
            self._stamps.add((storage.basename(url), size, version))

    def check(self, passed: Iterable[SkippedFiles]) -> list[str]:
        """Refuses the job, or returns a warning if some old records have no input any more."""
        for reached in passed:
            unread = [shard for shard in reached.shards if shard.identity[0] not in self._urls]
            if unread and (reached.starts_inside or unread[0].format in reached.formats):
                return self._check_inputs(reached.path, reached.formats)
        return []

    def _check_inputs(self, path: str, formats: Collection[str]) -> list[str]:
        """Refuses the job if an old input is neither read again nor gone. Warns of gone ones."""
        output = self._output
        assert output.manifest
        gone: list[str] = []
        lines = read_seen_inputs(self._store, output.url, output.manifest)
        for seen in _links_with_targets(self._store, lines):
            if any(self._is_read_again(identity, formats) for identity in seen):
                continue
            if not any(self._has_left(url, formats) for url, _, _ in seen):
                raise UsageError(
                    f"{display_url(path)} also takes in the output {display_url(output.url)}, "
                    f"whose records came from other inputs, such as {display_url(seen[0][0])}. "
                    "--overwrite would delete them unread. To keep them, give the output's folder "
                    "as a first input too. To replace them, give inputs that leave it out, or move "
                    "it away first."
                )
            gone.append(seen[0][0])
        return [
            f"{display_url(path)} also takes in the output, which was replaced and not read. So "
            f"the rows of {counted(len(gone), 'earlier input')}, such as {display_url(url)}, are "
            "no longer in it, unless other files brought them."
            for url in gone[:1]
        ]

    def _is_read_again(self, seen: Identity, formats: Collection[str]) -> bool:
        """Whether this job brings the rows of an input of the old dataset."""
        url, size, version = seen
        if url in self._urls or (storage.basename(url), size, version) in self._stamps:
            return True
        if url.startswith(tuple(self._tables)):
            return True  # as far as the table has kept them
        if is_named_as_our_shard(url) and self._output.is_at(storage.parent(url)):
            return True  # a rewrite in place, which brought no rows of its own
        has_small_files = any(source_named(format).is_record_per_file for format in formats)
        unlisted = [*self._zipped, *(self._paths if has_small_files else ())]
        return any(would_include(path, url) for path in unlisted)

    def _has_left(self, url: str, formats: Collection[str]) -> bool:
        """Whether a file is gone that these inputs would have taken in."""
        return (
            format_by_any_name(url) in (None, *formats)
            and any(would_include(path, url) for path in self._paths)
            and not (can_revisit(url) and stat_or_none(self._store, url))
        )


def _links_with_targets(store: Store, lines: Iterable[Identity]) -> Iterator[list[Identity]]:
    """Groups the lines of a list of inputs by file: a link's line is followed by its target's."""

    def may_have_been_link(url: str) -> bool:
        is_path = url.startswith("/")
        return is_path and (storage.real_url(url) != url or stat_or_none(store, url) is None)

    remaining = iter(lines)
    line = next(remaining, None)
    while line:
        following = next(remaining, None)
        if following and following[1:] == line[1:] and may_have_been_link(line[0]):
            yield [line, following]
            following = next(remaining, None)
        else:
            yield [line]
        line = following


def _spellings(paths: Iterable[str]) -> set[str]:
    return {storage.redact(url) for path in paths for url in (path, storage.real_url(path))}
