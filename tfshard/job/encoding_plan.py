"""Decides, once for all segments, what a job's records hold and how they are made."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from tfshard.errors import DataError, UsageError, quoted
from tfshard.job.context import JobContext
from tfshard.job.history.kept_labels import refuse_other_numbers
from tfshard.job.input_table import InputLayout, InputTable
from tfshard.job.packing.columns import plan_packing
from tfshard.job.packing.records import Packing
from tfshard.job.record_condition import RecordCondition
from tfshard.job.spans import files_per_span
from tfshard.job.start import JobStart
from tfshard.job.table_survey import InputSurvey, SegmentOutline, TableSurvey
from tfshard.job.transform_batches import first_output_columns
from tfshard.job.transform_labels import lost_label_warnings, without_refused_labels
from tfshard.schemas import Feature, Schema
from tfshard.schemas.appending import extend
from tfshard.schemas.infer import RAW_SCHEMA
from tfshard.schemas.label_mapping import KnownLabels
from tfshard.schemas.labels import are_numbered_alike, is_name, labels_by_path, leaf_types
from tfshard.schemas.mapping import ColumnMapping, map_columns
from tfshard.schemas.schema import Labels, listed, require_columns
from tfshard.sources.registered import source_named
from tfshard.sources.source import RecordSource
from tfshard.where.conditions import columns_in
from tfshard.where.parsing import parse_condition
from tfshard.writer import shuffle, splits
from tfshard.writer.kept_splits import KeptSplits

_GROWTH = 4  # records take about this many times their input's bytes; only a first guess


@dataclass(frozen=True)
class EncodingPlan:
    """How every segment of a job becomes records."""

    layout: InputLayout
    mapping: ColumnMapping
    columns: pa.Schema  # of the batches that are encoded, which is after any transform
    keeps_records: bool  # the input's records are passed on as they are
    bucket_bits: int | None  # of the shuffle's first round; None without a shuffle
    first_row_id: int = 0  # an append's rows count on from those of earlier commits
    files_per_span: int = 1
    deleted: RecordCondition | None = None  # such records are left out
    kept_splits: KeptSplits | None = None
    packing: Packing | None = None  # rows are staged as its documents, and not as records

    @property
    def warnings(self) -> tuple[str, ...]:
        return *self.layout.warnings, *self.mapping.warnings


def plan_encoding(
    layout: InputLayout,
    segments: Sequence[SegmentOutline],
    context: JobContext,
    started: JobStart | None = None,
) -> EncodingPlan:
    """Decides the output's schema, and refuses what cannot be written before the work starts."""
    options, packing = context.options, None
    if (schema := _schema_of_unchanged_records(layout, context, started)) is not None:
        mapping, columns = ColumnMapping(schema, tuple(schema.names), {}), schema.to_arrow()
    else:
        columns = layout.columns
        if context.transform:
            columns = first_output_columns(segments, layout, context)
            columns = without_refused_labels(columns, context.declared)
        if options.pack:
            mapping, packing = plan_packing(columns, options, context.declared, layout.previous)
        else:
            mapping = _map_columns(columns, layout, context, started, {})
    keeps_records = schema is not None
    flag = "--split-column" if options.split_column else "--split-key"
    _refuse_lost_split_column(columns.names, layout.previous, context)
    require_columns(context.split_columns, columns.names, flag)
    for name in context.split_columns:
        splits.check_key_type(name, columns.field(name).type, flag)
    if options.label_from_folder and not any(s.source.has_folder_labels for s in segments):
        raise UsageError("--label-from-folder is for a folder of small files. Add --format files.")
    context.shard_format(mapping.schema)  # refuses what the output cannot hold
    size = sum(segment.size * (1 if keeps_records else _GROWTH) for segment in segments)
    bucket_bits = shuffle.bits_for(size) if options.shuffle else None
    plan = EncodingPlan(layout, mapping, columns, keeps_records, bucket_bits, packing=packing)
    if started is None:
        return plan
    return replace(
        plan,
        first_row_id=started.previous_rows,
        files_per_span=files_per_span(started.inputs.count),
        deleted=_deleted_records(started, mapping.schema, bool(packing)),
        kept_splits=started.sync.kept_splits if started.sync else None,
    )


def with_found_labels(
    encoding: EncodingPlan, found: Mapping[str, Labels], context: JobContext, started: JobStart
) -> EncodingPlan:
    """Returns the plan with the names that its searched features turned out to have."""
    if not encoding.mapping.searched:
        return encoding
    mapping = _map_columns(encoding.columns, encoding.layout, context, started, found)
    return replace(encoding, mapping=mapping, deleted=_deleted_records(started, mapping.schema))


def _map_columns(
    columns: pa.Schema,
    layout: InputLayout,
    context: JobContext,
    started: JobStart | None,
    found: Mapping[str, Labels],
) -> ColumnMapping:
    known = KnownLabels(found, _replaced_labels(started))
    mapping = map_columns(columns, context.options, context.declared, layout.previous, known)
    if not context.transform:
        return mapping
    lost = lost_label_warnings(layout.columns, columns, mapping.schema, context.declared)
    return replace(mapping, warnings=(*mapping.warnings, *lost))


def _replaced_labels(started: JobStart | None) -> tuple[Feature, ...]:
    return (started.synced_labels or started.deleted_by_number) if started else ()


def plan_without_rows(survey: InputSurvey, started: JobStart) -> EncodingPlan | None:
    """Returns a plan that encodes no segment, if a sync has found no row and keeps its schema.

    A file that was emptied may not have the columns that the options name.
    """
    schema, segments = started.previous_schema, survey.get(0, TableSurvey.empty()).segments
    if not started.sync or schema is None or any(segment.rows for segment in segments):
        return None
    columns = schema.to_arrow()
    layout = InputLayout(InputTable({}, columns, ()), (), {}, columns, 0, (), schema)
    return EncodingPlan(
        layout, ColumnMapping(schema, tuple(schema.names), {}), columns, False, None
    )


def _deleted_records(
    started: JobStart, schema: Schema, packs: bool = False
) -> RecordCondition | None:
    refuse_other_numbers(started.deleted_by_number, schema)
    if started.reads_only_itself or not started.deleted:
        return None
    if packs:
        raise UsageError(
            "the dataset keeps out the records that tfshard delete has named, and --pack cannot "
            "test its documents for that. Remove those rows from the inputs or leave them out "
            "with --where, and convert all inputs with --overwrite --forget-deletes."
        )
    try:
        return RecordCondition(started.deleted, schema)
    except UsageError:
        conditions = map(parse_condition, started.deleted)
        names = list(dict.fromkeys(name for each in conditions for name in columns_in(each)))
        raise UsageError(
            f"the dataset keeps out the records that tfshard delete has named by {listed(names)}, "
            "and this job's records lack such a feature, or give it another type. Keep it as it "
            "was. To let those records back in, convert with --overwrite --forget-deletes."
        ) from None


def _refuse_lost_split_column(
    names: list[str], previous: Schema | None, context: JobContext
) -> None:
    """Blames the inputs, and not the option, for a missing column that the dataset has."""
    for name in context.split_columns:
        if previous and name in previous.names and name not in names:
            raise DataError(
                f"the new inputs have no column {quoted(name)}, which decides each row's split. "
                f"They have {listed(names)}. Add the column, or leave those files out."
            )


def _keeps_numbers(stored: Schema, earlier: Iterable[Feature]) -> bool:
    """Whether records hold a dataset's labels by its numbers, and not by others or as text."""
    features = {feature.name: feature for feature in stored}
    return all(
        are_numbered_alike(old, features[old.name])
        and not is_name(leaf_types(features[old.name].type).get(""))
        for old in earlier
        if old.name in features and labels_by_path(old)
    )


def _schema_of_unchanged_records(
    layout: InputLayout, context: JobContext, started: JobStart | None
) -> Schema | None:
    """Returns the output's schema if the inputs are records that keep their bytes, else None."""
    options, previous = context.options, layout.previous
    schema = None
    for format, inferred in layout.table.inferred.items():
        if not isinstance(source := source_named(format), RecordSource):
            continue
        may_keep = len(layout.table.inferred) == 1 and context.may_keep_records
        if options.record == "raw":
            if may_keep and context.where is not None:
                raise UsageError(
                    "--where needs the records' features, which --record raw does not read. "
                    "Leave that out: the records keep their bytes anyway."
                )
            schema = RAW_SCHEMA if may_keep else None
            continue
        stored = source.stored_schema(inferred)
        if (
            may_keep
            and options.record in (None, stored.record)
            and source.can_pass_on(inferred, previous)
            and _keeps_numbers(stored, previous or _replaced_labels(started))
        ):
            schema = stored
        if schema is None or not options.writes_records or context.split_columns:
            source.require_decodable(inferred)
    if schema is not None and previous:
        return Schema(tuple(extend(previous, schema).values()), schema.record)
    return schema
