"""Leaves out the files whose hive folders fail `--where`, unopened and not noted as seen."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from tfshard import storage
from tfshard.errors import DataError, quoted
from tfshard.job import hive
from tfshard.job.context import JobContext
from tfshard.job.file_groups import FileGroup
from tfshard.job.survey import cut_segments, survey_segment
from tfshard.job.table_survey import FileOrder, TableSurvey, survey_of_group
from tfshard.schemas import Schema
from tfshard.schemas.conform import align, batch_of
from tfshard.sources.input_file import InputFile
from tfshard.sources.registered import source_named
from tfshard.storage.threads import map_concurrently
from tfshard.where.binding import bind_known
from tfshard.where.evaluation import matching_rows

_PROBED_BYTES = 1 << 20  # of a file that can be cut


@dataclass(frozen=True)
class PrunedFolders:
    """What the job's plan must know of the files that were left out."""

    # It has no rows. It gives the keys their types, and the columns if no file is left.
    survey: TableSurvey
    keys: frozenset[str]  # that were taken not to be columns inside the files

    def refuse_columns(self, folder_keys: Iterable[str]) -> None:
        """Raises if some files turn out to hold a column by whose folders others were left out."""
        for name in sorted(self.keys.difference(folder_keys)):
            raise DataError(
                f"--where: {quoted(name)} is a folder's key for some files, and a column inside "
                "others. Convert the two kinds apart, the second with --append."
            )


class FolderPruner:
    """Decides, from a job's whole list of files, which of them may hold a row that it wants."""

    def __init__(
        self, firsts: dict[str, InputFile], context: JobContext, previous: Schema | None
    ) -> None:
        """Takes one file of each folder, by the folder."""
        self._firsts, self._context, self._previous = firsts, context, previous
        urls = (each.file.url for each in firsts.values())
        labels = context.label_columns(previous)
        fields = hive.key_fields(urls, previous, labels)
        self._keys = [field for field in fields if field.name in context.where_columns]
        self._failing = self._failing_folders()
        self._has_inner_keys = False

    @classmethod
    def of(
        cls, inputs: Iterable[InputFile], context: JobContext, previous: Schema | None
    ) -> Self | None:
        """Returns None if the condition names no folder's key."""
        firsts: dict[str, InputFile] = {}
        for each in filter(_has_keys, inputs):
            folder = storage.parent(each.file.url)
            if folder not in firsts or not firsts[folder].file.size:
                firsts[folder] = each
        pruner = cls(firsts, context, previous)
        if not pruner._keys:
            return None
        pruner._heed_inner_columns()
        return pruner

    def keep(self, inputs: Iterable[InputFile]) -> Iterator[InputFile]:
        """Streams the files that are left."""
        kept = (
            each
            for each in inputs
            if not (_has_keys(each) and storage.parent(each.file.url) in self._failing)
        )
        if not self._has_inner_keys:
            return kept
        # Such files are judged by their footers, so that those of a later day stay unseen too.
        return filter(None, map_concurrently(self._unless_ruled_out, kept))

    def pruned(self, needs_columns: bool) -> PrunedFolders:
        """Returns what the plan needs. If no file is left, the columns are those of the first."""
        survey = TableSurvey.empty()
        if needs_columns:
            survey = replace(self._survey_start(self._probe[0], self._previous), segments=[])
        kinds: dict[tuple[str, Hashable], tuple[FileOrder, str]] = {}
        for number, each in enumerate(self._firsts.values()):
            url = each.file.url
            kinds.setdefault((each.format, hive.kind_of_keys(url)), ((-1, number), url))
        names = frozenset(field.name for field in self._keys if self._failing)
        return PrunedFolders(replace(survey, hive_files=kinds), names)

    def _failing_folders(self) -> set[str]:
        assert self._context.where is not None
        if not self._keys:
            return set()
        schema, folders = pa.schema(self._keys), list(self._firsts)
        found = [hive.keys_of(each.file.url) for each in self._firsts.values()]
        texts = pa.schema((name, pa.string()) for name in schema.names)
        columns = [
            pa.array([keys.get(name) for keys in found], pa.string()) for name in texts.names
        ]
        batch, faults = align(batch_of(columns, texts, len(found)), schema, len(found) + 1)
        bound = bind_known(self._context.where, schema)
        # Where a folder lacks a key, its files may hold that column.
        lacks_key = [not keys.keys() >= set(schema.names) for keys in found]
        may_pass = matching_rows(bound, batch, null_is_unread=True)
        passing = np.where(lacks_key, may_pass, matching_rows(bound, batch)).tolist()
        for fault in faults:  # reading such a folder's files reports it
            passing[fault.row] = True
        return {folder for folder, passes in zip(folders, passing, strict=True) if not passes}

    def _heed_inner_columns(self) -> None:
        """Looks into one file, as a column of a key's name beats the folder."""
        _, inner = self._probe
        if any(field.name in inner for field in self._keys):
            self._keys = [field for field in self._keys if field.name not in inner]
            self._failing, self._has_inner_keys = self._failing_folders(), True

    @cached_property
    def _probe(self) -> tuple[InputFile, set[str]]:
        """A file that shows the columns, with their names. If possible the job reads it anyway."""
        folders = sorted(self._firsts, key=self._failing.__contains__)
        files = [self._firsts[folder] for folder in folders]
        for input in [each for each in files if each.file.size] or files[:1]:
            if (names := self._names_inside(input)) is not None:
                return input, names
        return files[0], set()

    def _names_inside(self, input: InputFile) -> set[str] | None:
        """Returns at least the keys that a file holds, or None if it is as blank as JSON's []."""
        source = source_named(input.format)
        names = frozenset(field.name for field in self._keys)
        options = replace(self._context.read_options(input.format), columns=names, wanted=None)
        if header := source.header_names(input.file, options):
            return set(header)
        surveys = self._survey_start(input, None).by_format()[input.format]
        if not (source.has_quick_survey or any(survey.rows for _, survey in surveys)):
            return None
        return set(source.infer_columns(surveys, options).schema.names)

    def _survey_start(self, input: InputFile, previous: Schema | None) -> TableSurvey:
        options = self._context.read_options(input.format, previous)
        first = cut_segments(FileGroup(0, [input], _PROBED_BYTES), options)[0]
        return survey_of_group([survey_segment(first, options)], self._context, previous)[0]

    def _unless_ruled_out(self, input: InputFile) -> InputFile | None:
        source, options = source_named(input.format), self._context.read_options(input.format)
        if not (source.has_hive_keys and source.has_quick_survey):
            return input
        partitions = source.partitions(input.file, options)
        return input if any(source.survey(each, options).rows for each in partitions) else None


def _has_keys(input: InputFile) -> bool:
    return source_named(input.format).has_hive_keys
