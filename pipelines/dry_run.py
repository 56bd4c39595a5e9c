"""Estimates from a sample what a conversion would write. It needs no Beam, and writes nothing."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import chain, islice, pairwise
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from tfshard import storage
from tfshard.amounts import counted, size_text
from tfshard.checks.description import feature_cells, label_lines
from tfshard.codec import Block, digest_set
from tfshard.codec.digests import DIGEST_BYTES
from tfshard.format.commits import read_current
from tfshard.format.index import ENTRY
from tfshard.job.context import JobContext
from tfshard.job.dedup.earlier import earlier_keys
from tfshard.job.dedup.key import ColumnKey, DedupKey, plan_key
from tfshard.job.encode import SegmentEncoder
from tfshard.job.encoding_plan import (
    EncodingPlan,
    plan_encoding,
    plan_without_rows,
    with_found_labels,
)
from tfshard.job.file_groups import FileGroup
from tfshard.job.finding_inputs import find_inputs
from tfshard.job.finding_labels import find_names, merge_names, sorted_names
from tfshard.job.gate import refuse_misspelt_features
from tfshard.job.input_table import InputLayout, build_input_layout
from tfshard.job.monitor import ProgressListener
from tfshard.job.named_splits import normalized
from tfshard.job.queries.query import query_of
from tfshard.job.queries.sampling import sample_query
from tfshard.job.routes import Foresight, Route, choose_route
from tfshard.job.start import JobStart, start_job
from tfshard.job.survey import Segment, cut_segments, survey_segment
from tfshard.job.sync.trial import change_lines, shrink_warnings, try_sync
from tfshard.job.table_survey import InputSurvey, TableSurvey, merge_surveys, survey_of_group
from tfshard.pipelines.job import Job
from tfshard.schemas import Schema
from tfshard.text_table import table_text
from tfshard.writer import shuffle
from tfshard.writer.summary import id_warnings
from tfshard.writer.tasks import direct_splits

_SAMPLED_GROUPS, _SAMPLED_GROUPS_IF_FILTERED = 4, 32  # of each split
_SAMPLED_PARTITION_BYTES = 4 << 20
_TRIED_SEGMENTS = 8  # of each group, spread evenly
_SAMPLED_BATCHES = 8  # of each group, for each split
_NO_RECORDS = "the sample gave no record, so the sizes and the room cannot be estimated."
_WITH_DUPLICATES = "the estimates count the duplicates too, since only a real run can find them."


class SplitEstimate(NamedTuple):
    bytes: int
    shards: int


@dataclass(frozen=True)
class Preview:
    """What a conversion would write. All but `inputs` and `sampled_rows` are estimates."""

    schema: Schema
    inputs: int  # the number of files
    sampled_rows: int
    rows: int
    splits: dict[str, SplitEstimate]
    warnings: tuple[str, ...]
    route: str = "staged"  # or "direct", or "one-pass"
    route_reason: str = "there is nothing to convert"
    room: int = 0  # the bytes that the output needs while the job runs, its new shards included
    is_query: bool = False  # the input is a database's table or query
    may_have_more_rows: bool = False  # its size is unknown, so the estimates are of the sample
    # Of a sync, and exact: the files that are "added", "replaced" and "dropped", their numbers,
    # and "records_dropped".
    changes: dict[str, Any] | None = None

    def __repr__(self) -> str:
        features = map(feature_cells, self.schema)
        about = "At least" if self.may_have_more_rows else "About"
        files = "" if self.is_query else f" in {counted(self.inputs, 'file')}"
        lines = [
            *(change_lines(self.changes) if self.changes else ()),
            table_text(["feature", "type", "stored as"], features, text_columns=3),
            *label_lines(self.schema),
            f"\n{about} {counted(self.rows, 'row')}{files}.",
            *(
                f"{name}: about {size_text(split.bytes)} in {counted(split.shards, 'shard')}"
                for name, split in self.splits.items()
            ),
            *(self._route_lines() if self.splits else ()),
            f"These estimates are from a sample of {counted(self.sampled_rows, 'row')}; a real run "
            "decides the types and the route from all of them. Nothing was written.",
        ]
        return "\n".join(lines)

    def _route_lines(self) -> list[str]:
        return [
            f"Route: {self.route}, because {self.route_reason}.",
            f"Room: about {size_text(self.room)} while the job runs, beside what the output holds.",
        ]


@dataclass
class _OutputSizes:
    """What all the input would give, going by a sample."""

    on_disk: Counter[str] = field(default_factory=Counter)  # bytes, by split
    raw: Counter[str] = field(default_factory=Counter)  # the same before compression
    good_rows: float = 0.0
    records: float = 0.0  # differs from the good rows only with --pack
    document_bytes: float = 0.0  # of the rows before they are packed
    changed_ids: list[str] = field(default_factory=list)


def _sample(
    groups: Iterable[FileGroup], context: JobContext, previous: Schema | None
) -> tuple[list[list[Segment]], float]:
    """Returns the first segments of a few groups, and how many times larger the whole input is."""
    segments: list[list[Segment]] = []
    sampled = total = 0.0
    take_all = bool(context.zipped)  # zipped tables only line up when all their rows are counted
    groups_by_kind: Counter[tuple[str | None, str]] = Counter()
    step, most = 1, _SAMPLED_GROUPS
    if context.where:  # the matching rows may all lie in a late part of the input
        groups, most = list(groups), _SAMPLED_GROUPS_IF_FILTERED
        step = max(1, math.ceil(len(groups) / most))
    for group in groups:
        first = group.inputs[0]
        size = sum(each.file.size for each in group.inputs) * (first.table == 0)
        total += size
        number = groups_by_kind[first.split, first.format]
        groups_by_kind[first.split, first.format] += 1
        if take_all or number in range(0, most * step, step):
            options = context.read_options(first.format, previous)
            own = cut_segments(replace(group, partition_bytes=_SAMPLED_PARTITION_BYTES), options)
            taken = own if take_all or own[0].source.has_quick_survey else own[:1]
            segments.append(taken)
            sampled += size * (_total_size(taken) / _total_size(own) if _total_size(own) else 1)
    return segments, total / sampled if sampled else 1.0


def _survey(group: list[Segment], context: JobContext, previous: Schema | None) -> InputSurvey:
    options = context.read_options(group[0].format, previous)
    return survey_of_group((survey_segment(each, options) for each in group), context, previous)


def _total_size(segments: list[Segment]) -> int:
    return sum(segment.size for segment in segments)


def _spread(segments: list[Segment]) -> Iterator[tuple[Segment, float, int]]:
    """Yields a few of a group's segments, with how many each stands for and the batches to read."""
    count = min(len(segments), _TRIED_SEGMENTS)
    for start, stop in pairwise(len(segments) * at // count for at in range(count + 1)):
        tried = max(segments[start:stop], key=lambda segment: segment.size)
        weight = _total_size(segments[start:stop]) / tried.size if tried.size else 1
        yield tried, weight, max(3, _SAMPLED_BATCHES // count)  # the first ones may be small


def preview(job: Job, listener: ProgressListener | None = None) -> Preview:
    context = JobContext.of(job, listener=listener, output=job.output or None)
    with context.workers.transform_processes() if context.transform else nullcontext():
        return _preview(job, context)


def _preview(job: Job, context: JobContext) -> Preview:
    output = storage.normalize(job.output) if job.output else None
    builds_on = output if job.append or job.overwrite else None
    if query := query_of(job.inputs, context):
        context = replace(context, is_spooled=True)
        with TemporaryDirectory() as folder:
            started, sample, scale = sample_query(query, builds_on, context, folder)
            found = _estimate(started, sample, job, output, context, scale or 1)
        fetched = sum(each.file.size for group in sample for each in group.inputs)
        room = found.room + round(fetched * (scale or 1))
        return replace(found, room=room, is_query=True, may_have_more_rows=scale is None)
    warnings: list[str] = []
    paths = normalized(job.inputs)
    if job.sync and output:
        started, to_read, changes = try_sync(paths, output, context)
        found = _estimate(started, to_read, job, output, context)
        warned = (*found.warnings, *shrink_warnings(started, found.rows, context))
        return replace(found, warnings=warned, changes=changes)
    inputs = find_inputs(paths, output, context, warnings)
    started, groups = start_job(inputs, builds_on, context, warnings, dry_run=True)
    return _estimate(started, groups, job, output, context)


def _estimate(
    started: JobStart,
    groups: Iterable[FileGroup],
    job: Job,
    output: str | None,
    context: JobContext,
    scale: float = 1.0,
) -> Preview:
    """Returns the Preview of an input that is `scale` times as large as these groups."""
    previous = started.previous_schema
    if previous is not None and not started.inputs.count:
        return Preview(previous, 0, 0, 0, {}, started.warnings if job.sync else ())
    by_group, sample_scale = _sample(groups, context, previous)
    scale *= sample_scale
    segments = list(chain.from_iterable(by_group))
    survey = merge_surveys([_survey(own, context, previous) for own in by_group])
    if scale == 1 and (idle := plan_without_rows(survey, started)):
        return Preview(idle.mapping.schema, started.inputs.count, 0, 0, {}, started.warnings)
    outlines = survey.get(0, TableSurvey.empty()).segments
    layout = build_input_layout(survey, context, previous, started.pruned)
    encoding = plan_encoding(layout, outlines, context, started)
    refuse_misspelt_features(encoding.mapping.schema, output, context)
    main = [segment for segment in segments if segment.table == 0]
    # The groups of --zip tables were all taken, so there a few segments stand for all.
    tried = list(chain.from_iterable(map(_spread, [main] if context.zipped else by_group)))
    searched: list[tuple[Segment, int | None]] = [(segment, None) for segment in main]
    if context.transform:  # which may be slow, so it gets the batches that are encoded below
        searched = [(each, (batches + 1) * len(job.split or [0])) for each, _, batches in tried]
    names = merge_names([find_names(each, encoding, context, most) for each, most in searched])
    encoding = with_found_labels(encoding, sorted_names(names), context, started)
    schema, key = encoding.mapping.schema, plan_key(encoding, started, context)
    output_sizes = _measure(tried, encoding, layout, context, len(job.split or [0]), scale)
    sizes = output_sizes.on_disk
    is_record_per_file = all(segment.source.is_record_per_file for segment in segments)
    rows = started.inputs.count if is_record_per_file else round(layout.rows * scale)
    if context.where and not context.transform:
        rows = round(output_sizes.good_rows)

    def shard_count(size: int) -> int:  # no shard is empty
        all_records = output_sizes.records if job.pack else rows
        records = math.ceil(all_records * size / max(sizes.total(), 1))
        return min(job.num_shards or math.ceil(size / job.target_size), records)

    splits = {name: SplitEstimate(size, shard_count(size)) for name, size in sizes.items()}
    warned = (*started.warnings, *encoding.warnings, *id_warnings(output_sizes.changed_ids))
    warned += (_NO_RECORDS,) if layout.rows and not sizes else ()
    route = choose_route(encoding, outlines, output or "", context, scale)
    room = _room(output_sizes, route, context.shard_format(schema).has_index, job)
    if key:
        room += _key_bytes(key, round(output_sizes.good_rows), started, output, context)
        warned += (_WITH_DUPLICATES,)
    return Preview(
        schema,
        started.inputs.count,
        layout.rows,
        rows,
        splits,
        warned,
        route.name,
        route.reason,
        room,
    )


def _measure(
    tried: Iterable[tuple[Segment, float, int]],
    encoding: EncodingPlan,
    layout: InputLayout,
    context: JobContext,
    split_count: int,
    scale: float,
) -> _OutputSizes:
    """Encodes the first batches of these segments, and scales their sizes to the whole input."""
    found, shard_format = _OutputSizes(), context.shard_format(encoding.mapping.schema)
    for segment, weight, batches in tried:
        encoder = SegmentEncoder(segment, encoding, context)
        blocks: dict[str, list[Block]] = {}
        for each in islice(encoder, batches * split_count):
            blocks.setdefault(each.split, []).append(each.block)
            found.changed_ids += each.changed_ids
        segment_rows = layout.segment_positions[segment.key].rows
        for split, own in blocks.items():
            share = segment_rows / encoder.rows_read * weight
            block = Block.concat(own)
            found.good_rows += len(block) * share * scale
            if encoding.packing:
                found.document_bytes += block.nbytes * share * scale
                block, filled = encoding.packing.sample(block)
                share *= filled
            found.on_disk[split] += round(shard_format.size_on_disk(block) * share * scale)
            found.raw[split] += round(block.nbytes * share * scale)
            found.records += len(block) * share * scale
    return found


def _room(sizes: _OutputSizes, route: Route, has_index: bool, job: Job) -> int:
    """Returns the bytes of the shards, their indexes and the staged records."""
    records = round(sizes.records)
    if job.pack:  # a shuffle then stages the documents, and not the records
        documents = Counter({"": round(sizes.document_bytes)})
        staging = sizes.raw.total() + _staging_bytes(route, documents, round(sizes.good_rows), job)
    else:
        staging = _staging_bytes(route, sizes.raw, records, job)
    return sizes.on_disk.total() + ENTRY.itemsize * records * has_index + staging


def _key_bytes(
    key: DedupKey, rows: int, started: JobStart, output: str | None, context: JobContext
) -> int:
    """Returns the size of the keys that --dedup stages, the dataset's included, and saves."""
    parent = None
    if output and started.keeps_earlier_records:
        parent = read_current(context.store, output)[0]
    earlier = sum(each.count for each in earlier_keys(parent, key)) if parent else 0
    saved = DIGEST_BYTES * rows if isinstance(key, ColumnKey) else 0
    return digest_set.ENTRY.itemsize * (rows + earlier) + saved


def _staging_bytes(route: Route, sizes: Counter[str], records: int, job: Job) -> int:
    """Returns the size of the Runs, given that of each split's records before compression."""
    total = sizes.total()
    if job.shuffle:
        return (total + 16 * records) * (shuffle.staged_copies(total, records) + bool(job.dedup))
    if route.foresight is Foresight.NONE:
        return total + 8 * records
    direct = direct_splits(sizes) if job.mixes_splits else list(sizes)
    staged = total - sum(sizes[split] for split in direct)
    return staged + 8 * records * staged // max(total, 1)
