"""The schema and statistics with which the records of several datasets are read as one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.schemas import Feature, Schema
from tfshard.schemas.appending import extend
from tfshard.schemas.labels import are_numbered_alike, leaf_types, with_joint_labels, with_leaves
from tfshard.schemas.layout import check_schema, leaves
from tfshard.schemas.schema import RECORD_NAMES, declared_feature, describe_feature
from tfshard.schemas.statistics import Statistics
from tfshard.schemas.stored_form import is_misread
from tfshard.schemas.tensors import is_list
from tfshard.schemas.widening import merge_columns

NamedSchema = tuple[str, Schema]  # with what messages call its dataset
_NamedFeature = tuple[str, Feature]

_LEAVE_OUT = "Leave the column out with columns="


def joint_schema(parts: Sequence[NamedSchema], columns: Collection[str] | None = None) -> Schema:
    """Returns a schema that reads every part's records as they were written.

    A column that a part lacks is null there. Raises DataError if the parts disagree on one of
    `columns`, which are all by default. Any other column on which they disagree is left out.
    """
    _require_one_kind(parts)
    by_name: dict[str, list[_NamedFeature]] = {}
    for origin, schema in parts:
        for feature in schema:
            by_name.setdefault(feature.name, []).append((origin, feature))
    owners = _key_owners(parts)
    features = []
    for name, same in by_name.items():
        try:
            feature = _joint_feature(same)
            _require_own_keys(same, owners)
        except DataError:
            if columns is None or name in columns:
                raise
            continue
        required = len(same) == len(parts) and all(own.required for _, own in same)
        features.append(replace(feature, required=required))
    return Schema(tuple(features), parts[0][1].record)


def joint_statistics(
    schema: Schema, parts: Sequence[tuple[Schema, Mapping[str, Statistics], int]]
) -> dict[str, Statistics]:
    """Adds up the statistics of parts, each given with its schema and its count of records.

    A feature for which some part has no figures gets none, so that only its type is relied on.
    """
    names = [set(own.names) for own, _, _ in parts]
    total = {}
    for name in schema.names:
        found = [
            figures.get(name) if name in own else Statistics(nulls=count)
            for own, (_, figures, count) in zip(names, parts, strict=True)
        ]
        if len(known := [figures for figures in found if figures is not None]) == len(found):
            total[name] = reduce(add, known)
    return total


def loosened(inferred: Schema, schemas: Sequence[Schema]) -> Schema:
    """Takes back the guesses of a scan that other parts contradict, as one scan of all would.

    Text may be bytes that happen to be UTF-8, and a single value may be a list of one.
    """
    features = {feature.name: feature for feature in inferred}
    for other in dict.fromkeys(other for schema in schemas for other in schema):
        own = features.get(other.name)
        if own is None or any(f.tensor or f.encoding for f in (own, other)):
            continue
        type = own.type
        if leaf_types(type) == {"": pa.string()} and leaf_types(other.type) == {"": pa.binary()}:
            type = with_leaves(type, lambda path, leaf: pa.binary())
        if _depth(type) == own.sequence and _depth(other.type) == own.sequence + 1:
            type = with_leaves(type, lambda path, leaf: pa.list_(leaf))
        if not pa.types.is_null(own.type) and not pa.types.is_struct(own.type):
            features[own.name] = replace(own, type=type)
    return Schema(tuple(features.values()), inferred.record)


def _depth(type: pa.DataType) -> int:
    return 1 + _depth(type.value_type) if is_list(type) else 0


def _require_one_kind(parts: Sequence[NamedSchema]) -> None:
    first, expected = parts[0]
    for origin, schema in parts:
        if schema.record != expected.record:
            raise DataError(
                f"{first} holds {RECORD_NAMES[expected.record]} records, and {origin} holds "
                f"{RECORD_NAMES[schema.record]} records, so they cannot be read as one. Open each "
                "alone, or convert them with the same --record."
            )
        if schema.record == "raw" and schema.names != expected.names:
            raise DataError(
                f"{first} calls its raw records {quoted(expected.names[0])}, and {origin} calls "
                f"them {quoted(schema.names[0])}. Convert one again, with the other's name in "
                "--schema."
            )


def _joint_feature(same: list[_NamedFeature]) -> Feature:
    """Returns the feature that reads all these of one name."""
    typed = [named for named in same if not pa.types.is_null(named[1].type)] or same[:1]
    origins: dict[Feature, str] = {}
    for origin, feature in typed:
        origins.setdefault(replace(feature, required=False), origin)
    joint, *others = origins
    seen = [joint]
    for feature in others:
        wider = _widened(joint, feature)
        if wider is None or not all(_reads(wider, own) for own in (*seen, feature)):
            rival = next((own for own in seen if _widened(own, feature) is None), seen[0])
            raise _disagreement((origins[rival], rival), (origins[feature], feature))
        joint, seen = wider, [*seen, feature]
    return joint


def _widened(one: Feature, other: Feature) -> Feature | None:
    """Returns a feature for the values of both, or None where an append would be refused."""
    try:
        one, other = with_joint_labels([one, other])
        if one == other:
            return one
        extend(Schema((one,)), Schema((other,)))
        (field,) = merge_columns(("", pa.schema([own.to_arrow()])) for own in (one, other))
        wider = declared_feature(field) or Feature(field.name, field.type)
        check_schema(Schema((wider,), "sequence"))
    except DataError:
        return None
    return wider


def _reads(joint: Feature, written: Feature) -> bool:
    # An append casts its new values, but these records are written already.
    return not is_misread(Schema((written,)), Schema((joint,)))


def _disagreement(one: _NamedFeature, other: _NamedFeature) -> DataError:
    (first, ours), (second, theirs) = one, other
    column = f"column {quoted(ours.name)}"
    if not are_numbered_alike(ours, theirs):
        return DataError(
            f"{column}: {first} and {second} number its labels differently. {_LEAVE_OUT}, or "
            "merge them with tfshard convert, which renumbers them by name."
        )
    return DataError(
        f"{column}: {first} has {describe_feature(ours)}, and {second} has "
        f"{describe_feature(theirs)}. Their records do not store these alike. {_LEAVE_OUT}, or "
        "convert one again with the other's type in --schema."
    )


def _keys(feature: Feature) -> set[tuple[str, bool]]:
    return {(leaf.key, leaf.sequence) for leaf in leaves(feature)}


def _key_owners(parts: Sequence[NamedSchema]) -> dict[tuple[str, bool], dict[str, str]]:
    """Returns for each key of a record the columns that use it, each with a part where it does."""
    owners: dict[tuple[str, bool], dict[str, str]] = {}
    for feature, origin in {f: origin for origin, schema in parts for f in schema}.items():
        for key in _keys(feature):
            owners.setdefault(key, {})[feature.name] = origin
    return owners


def _require_own_keys(
    same: list[_NamedFeature], owners: Mapping[tuple[str, bool], Mapping[str, str]]
) -> None:
    """Refuses a column that would be given the values of another part's other column."""
    for feature, origin in {feature: origin for origin, feature in same}.items():
        for key in sorted(_keys(feature)):
            for name, other in owners[key].items():
                if name != feature.name:
                    raise DataError(
                        f"column {quoted(feature.name)} of {origin} and column {quoted(name)} of "
                        f"{other} are both stored as {quoted(key[0])}. Leave both out with "
                        "columns=, or convert one again with the other's name in --schema."
                    )
