"""Decides one Schema for all TFRecord inputs: inferred, from their manifests, or from both."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tfshard.errors import ChangedError, DataError, TfshardError, quoted
from tfshard.schemas import Feature, Schema
from tfshard.schemas.infer import RAW_SCHEMA, Inference, infer
from tfshard.schemas.layout import check_schema
from tfshard.schemas.observation import PackedObservation
from tfshard.schemas.schema import declared_feature
from tfshard.schemas.stored_form import counts_differently, is_misread, stored_keys
from tfshard.schemas.widening import merge_columns
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import InferredColumns, Surveys
from tfshard.sources.tfrecord.listed_shards import (
    ListedShard,
    ShardDetail,
    TfdsShard,
    declared_records,
    schema_of,
)
from tfshard.storage.urls import display_url
from tfshard.tfrecord.tfds.declared_types import infer_declared
from tfshard.tfrecord.tfds.folder import INFO_NAME, read_folder

RecordSurveys = Surveys[
    ShardDetail, PackedObservation | None
]  # no evidence where an index was read


@dataclass(frozen=True)
class DecodingPlan:
    """How the records of all TFRecord inputs are decoded."""

    schema: Schema
    conflict: str | None  # why the records stay raw
    has_strays: bool  # some records are no Examples
    is_declared: bool  # its types were not all inferred
    # By folder, the datasets that `schema` would misread. Their rows are cast after decoding.
    own_schemas: Mapping[str, Schema]


def infer_columns(surveys: RecordSurveys, options: ReadOptions) -> InferredColumns[DecodingPlan]:
    """Returns the columns of all inputs, and the plan by which their records are decoded."""
    warnings = _check_counts(surveys, options)
    files = {
        partition.detail.folder: partition.file
        for partition, _ in surveys
        if isinstance(partition.detail, ListedShard)
    }
    listed = {
        folder: (display_url(file.url), schema_of(options.store, file))
        for folder, file in files.items()
    }
    typed = _type_tfds_folders(surveys, options)
    listed |= {folder: (name, own.schema) for folder, (name, own) in typed.items()}
    inference = _inference(surveys, list(listed.values()), options)
    inference = _with_findings(inference, [own for _, own in typed.values()])
    if inference.conflict and options.columns is None and options.wanted is None:
        warnings.append(f"The records are kept as they are, but untyped. {inference.conflict}")
        schema = inference.schema
    else:
        schema = inference.decodable_schema()
    # With a name missing, all columns stay, for whoever suggests the one that was meant.
    if options.columns is not None and options.columns <= set(schema.names):
        schema = schema.select(name for name in schema.names if name in options.columns)
    is_declared = bool(listed) or options.keeps_encoded_types
    if (retyped := _with_encoded_units(schema, options)) != schema:
        schema, is_declared = retyped, True
    own_schemas = {
        folder: own.select(name for name in own.names if name in schema.names)
        for folder, (_, own) in listed.items()
        if own != schema and schema.record != "raw" and is_misread(own, schema)
    }
    plan = DecodingPlan(schema, inference.conflict, inference.has_strays, is_declared, own_schemas)
    return InferredColumns(schema.to_arrow(), plan, (*warnings, *inference.notes))


def _check_counts(surveys: RecordSurveys, options: ReadOptions) -> list[str]:
    """Compares record counts with the manifests. Nothing else shows a file cut between records."""
    found: dict[str, tuple[int, int, str]] = {}
    for partition, survey in surveys:
        declared = declared_records(partition.detail)
        if declared is not None and survey.evidence is not None:
            where = INFO_NAME if isinstance(partition.detail, TfdsShard) else "its manifest"
            before = found[partition.file.url][0] if partition.start else 0
            found[partition.file.url] = (
                before + survey.evidence.records,
                declared,
                where,
            )
    problems = [
        f"{display_url(url)}: {where} gives it {listed:,} records, and {intact:,} were found."
        for url, (intact, listed, where) in found.items()
        if intact != listed
    ]
    if problems and not options.lenient:
        raise DataError(f"{problems[0]} Restore the file, or accept that with --max-bad-rows N.")
    return problems


def _type_tfds_folders(
    surveys: RecordSurveys, options: ReadOptions
) -> dict[str, tuple[str, Inference]]:
    """Types each TFDS folder by its features.json, and gives it with the name of that file."""
    parts: dict[str, list[tuple[str, PackedObservation]]] = {}
    for partition, survey in surveys:
        if isinstance(partition.detail, TfdsShard) and survey.evidence is not None:
            name = display_url(partition.file.url)
            parts.setdefault(partition.detail.folder, []).append((name, survey.evidence))
    typed = {}
    for url, own in parts.items():
        if (folder := read_folder(options.store, url)) is None:
            raise ChangedError(f"{display_url(url)}: its features.json is gone. Run the job again.")
        seen = ((name, evidence.unpack()) for name, evidence in own)
        earlier = options.targets if options.appending else None
        inference = infer_declared(folder, seen, options.wanted, options.columns, earlier=earlier)
        typed[url] = folder.features_file, inference
    return typed


def _with_findings(inference: Inference, others: list[Inference]) -> Inference:
    """Adds what was found in the TFDS folders, apart from their types."""
    if conflicting := next((own for own in others if own.conflict), None):
        return conflicting
    notes = dict.fromkeys(note for own in (inference, *others) for note in own.notes)
    has_strays = any(own.has_strays for own in (inference, *others))
    return replace(inference, notes=tuple(notes), has_strays=has_strays)


def _inference(
    surveys: RecordSurveys,
    inputs: list[tuple[str, Schema]],
    options: ReadOptions,
) -> Inference:
    """Types all records. `inputs` are the datasets among them, each as one file and a Schema."""
    wanted = options.wanted
    if wanted is not None and wanted.record == "raw":
        return Inference(wanted)
    if options.encoded_as is not None and options.keeps_encoded_types:
        return Inference(options.encoded_as)
    unlisted = [
        (display_url(p.file.url), survey.evidence)
        for p, survey in surveys
        if not p.detail and survey.evidence is not None
    ]
    inference = infer(((name, seen.unpack()) for name, seen in unlisted), wanted, options.columns)
    if not inputs or inference.conflict:
        return inference
    if first := next((name for name, seen in unlisted if seen.records), None):
        inputs.append((first, inference.schema))
    try:
        return replace(
            inference, schema=_with_target_units(_merged(inputs, options), inputs, options)
        )
    except TfshardError as error:
        if wanted is not None:
            return replace(inference, schema=wanted)
        return Inference(RAW_SCHEMA, conflict=str(error))


def _with_encoded_units(inferred: Schema, options: ReadOptions) -> Schema:
    """Puts back the features of EncodeRecords whose integers the output's types would misread."""
    targets = options.targets
    known = {
        feature.name: feature
        for feature in options.encoded_as or ()
        if feature.name in targets and counts_differently([feature], [targets[feature.name]])
    }
    return replace(inferred, features=tuple(known.get(f.name, f) for f in inferred))


def _with_target_units(
    merged: Schema, inputs: list[tuple[str, Schema]], options: ReadOptions
) -> Schema:
    """Takes the output's type for a feature that several inputs store in other units than it.

    The widened type may hold less than the output's, and unindexed files are read in its units.
    """
    if len(inputs) < 2 or not options.targets:
        return merged
    written = [{f.name: f for f in schema} for _, schema in inputs]

    def retyped(feature: Feature) -> Feature:
        target = options.targets.get(feature.name)
        if target is None or target.tensor or feature.tensor:
            return feature
        target = replace(target, key=feature.key, required=feature.required)
        own = [features[feature.name] for features in written if feature.name in features]
        has_same_keys = stored_keys(target) == stored_keys(feature)
        return target if has_same_keys and counts_differently(own, [target]) else feature

    return replace(merged, features=tuple(map(retyped, merged)))


def _merged(inputs: list[tuple[str, Schema]], options: ReadOptions) -> Schema:
    """Returns a Schema that decodes the records of all of these."""
    if all(schema == inputs[0][1] for _, schema in inputs):
        return inputs[0][1]
    kinds = Counter(schema.record for _, schema in inputs)
    if "raw" in kinds and len(kinds) > 1:
        raw, other = (
            next(name for name, schema in inputs if (schema.record == "raw") == is_raw)
            for is_raw in (True, False)
        )
        raise DataError(f"{raw} holds raw records, and {other} Examples. Convert them apart.")
    named = [(name, schema.to_arrow()) for name, schema in inputs]
    features = tuple(
        declared_feature(column) or Feature(column.name, column.type, required=not column.nullable)
        for column in merge_columns(named, options.columns, missing_ok=True)
    )
    merged = Schema(features, "sequence" if "sequence" in kinds else next(iter(kinds)))
    if merged.record != "raw":
        check_schema(merged)
        _require_same_encodings(merged, inputs)
    return merged


def _require_same_encodings(merged: Schema, inputs: list[tuple[str, Schema]]) -> None:
    """Refuses types that widen, such as int64 and float32, but are stored differently."""
    encodings = {feature.name: stored_keys(feature) for feature in merged}
    for name, schema in inputs:
        for feature in schema:
            if not stored_keys(feature) <= encodings.get(feature.name, stored_keys(feature)):
                raise DataError(
                    f"{name}, feature {quoted(feature.name)}: the other inputs store it in "
                    "another way. Convert them apart, or leave it out with --columns."
                )
