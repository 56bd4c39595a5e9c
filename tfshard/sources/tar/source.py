"""WebDataset archives as a Source: a row for each sample, and a column for each field."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tfshard.codec.tar_walk import BLOCK_BYTES, MOST_FIELDS, NO_END, TarStatus, find_tar_header
from tfshard.errors import DataError
from tfshard.options import FOLDER_LABEL
from tfshard.sources.batch_parts import LEEWAY
from tfshard.sources.file_errors import wrong_format_error
from tfshard.sources.read_options import ReadOptions, new_gaps, wanted_types
from tfshard.sources.repeats import SeenFacts
from tfshard.sources.source import InferredColumns, Partition, Rows, Source, Survey, Surveys
from tfshard.sources.tar.batches import Samples, rows_of
from tfshard.sources.tar.contents import open_contents
from tfshard.sources.tar.evidence import (
    EvidenceCollector,
    TarEvidence,
    merged_fields,
    refuse_packed_tables,
    warnings_for,
)
from tfshard.sources.tar.fields import KEY, arrow_field
from tfshard.sources.tar.walking import guess_sample_start, walk_samples
from tfshard.sources.text.compression import compression_of
from tfshard.sources.text.stream import even_partitions
from tfshard.storage import FileInfo
from tfshard.storage.urls import display_url
from tfshard.tfrecord.file_kinds import is_tar

_Compression = str | None  # as `compression_of` names it
_Surveys = Surveys[_Compression, TarEvidence]


@dataclass(frozen=True)
class _Plan:
    are_all_plain: bool  # no archive is compressed


class WebDatasetSource(Source[_Compression, TarEvidence, _Plan]):
    """Reads tar archives. A plain one is cut into byte ranges, and a compressed one is whole."""

    has_folder_labels = True

    def recognises(self, head: bytes) -> bool:
        return is_tar(head)

    def partitions(self, file: FileInfo, options: ReadOptions) -> Iterator[Partition[_Compression]]:
        with options.store.open(file) as opened:
            head = opened.read(0, BLOCK_BYTES)
        # A plain archive starts with a name, which may look like a compression's signature.
        is_plain = find_tar_header(head) == 0 or (bool(head) and not any(head))
        compression = None if is_plain else compression_of(head)
        if not (is_plain or compression):
            advice = "Copy or write it again, or name its --format."
            raise wrong_format_error(options.store, file, "a tar archive", advice)
        return even_partitions(file, is_plain, compression, options)

    def survey(
        self, partition: Partition[_Compression], options: ReadOptions
    ) -> Survey[TarEvidence]:
        file, start, compression = partition.file, partition.start, partition.detail
        collector, stop = EvidenceCollector(file.url), file.size
        with options.store.open(file) as opened:
            if not partition.exact:
                start = guess_sample_start(opened, start, partition.size)
            if start < file.size:
                with open_contents(opened, compression, partition.stop) as contents:
                    for step in walk_samples(contents, start, _limit(partition)):
                        collector.add(step)
                stop = file.size if compression else step.place.position
        return Survey(start, stop, collector.samples, collector.evidence())

    def infer_columns(self, surveys: _Surveys, options: ReadOptions) -> InferredColumns[_Plan]:
        found = [(partition.file.url, survey.evidence) for partition, survey in surveys]
        names, wanted = merged_fields(found), wanted_types(options)
        refuse_packed_tables(found, options)
        fields = [pa.field(KEY, pa.string()), *(arrow_field(n, wanted.get(n)) for n in names)]
        if options.folder_label:
            if url := next((url for url, each in found if FOLDER_LABEL in each.fields), None):
                raise DataError(
                    f"{display_url(url)}: its samples have a field {FOLDER_LABEL} already. Leave "
                    "out --label-from-folder."
                )
            fields.append(pa.field(FOLDER_LABEL, pa.string()))
        schema = pa.schema(f for f in fields if not options.columns or f.name in options.columns)
        plan = _Plan(not any(partition.detail for partition, _ in surveys))
        warnings = tuple(warnings_for(found, names))
        return InferredColumns(schema, plan, warnings, gaps=new_gaps(options))

    def without_repeats(self, files: Sequence[_Surveys]) -> Iterator[_Surveys]:
        seen, fields = SeenFacts(), set[str]()
        for surveys in files:
            telling = []
            for partition, survey in surveys:
                facts = (*survey.evidence.facts(), ("compression", partition.detail))
                # Once there are too many fields, the job fails whatever follows.
                if len(fields) <= MOST_FIELDS and seen.add(facts):
                    telling.append((partition, survey))
                    fields |= survey.evidence.fields
            yield telling

    def skips_contents(self, inferred: InferredColumns[_Plan]) -> bool:
        return inferred.plan.are_all_plain

    def read(
        self,
        partition: Partition[_Compression],
        inferred: InferredColumns[_Plan],
        options: ReadOptions,
    ) -> Iterator[Rows]:
        position, stop = partition.start, _limit(partition)
        with (
            options.store.open(partition.file) as opened,
            open_contents(opened, partition.detail, stop) as contents,
        ):
            while position < stop:
                # A batch has a fixed cost, and few large samples or little but headers to bear it.
                limit = min(position + LEEWAY * options.batch_bytes, stop)
                steps = []
                for step in walk_samples(contents, position, limit, needs_data=True):
                    steps += [step] if len(step.members) else []
                if steps:
                    yield rows_of(Samples(steps), contents, inferred.schema, options)
                position = stop if step.status is TarStatus.END else step.place.position
            opened.check()


SOURCE = WebDatasetSource()


def _limit(partition: Partition[_Compression]) -> int:
    """Returns a partition's stop as a position in the archive, once that is decompressed."""
    return NO_END if partition.detail else partition.stop
