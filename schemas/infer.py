"""Infers the Schema of records that came without one, once for all of their files."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.schemas.layout import leaves
from tfshard.schemas.observation import KINDS, MAX_KEYS, MAX_RANK, NEVER, FeatureKey, Observation
from tfshard.schemas.schema import Feature, Schema
from tfshard.schemas.tensors import DTYPE_NUMBERS, Tensor, shaped_type

RAW_SCHEMA = Schema((Feature("record", pa.binary(), required=True),), "raw")

_DTYPES = {number: dtype for dtype, number in DTYPE_NUMBERS.items()}
_TYPE_NAMES = {"bytes": "binary", "float": "float32", "int64": "int64"}
# Real text has a control character now and then. Packed small numbers are valid UTF-8 too, but
# are full of them.
_MAX_CONTROL_SHARE = 0.01

Locate = Callable[[int], str]


@dataclass(frozen=True)
class Inference:
    """An inferred schema, with what the user should be told about it."""

    schema: Schema  # raw, where there is a conflict
    notes: tuple[str, ...] = ()
    conflict: str | None = None  # why the records cannot be decoded without a schema file
    has_strays: bool = False  # some records are no Examples, though the schema is not raw

    def decodable_schema(self) -> Schema:
        if self.conflict:
            raise DataError(self.conflict)
        return self.schema


def infer(
    parts: Iterable[tuple[str, Observation]],
    wanted: Schema | None = None,
    columns: Collection[str] | None = None,
    first_row: int = 0,
) -> Inference:
    """Infers the schema of consecutive ranges of records, each given with its file's name.

    A Feature in `wanted` fixes how its key is decoded. Conflicts in features outside `columns` are
    ignored. `first_row` is where the first range starts in its file.
    """
    seen, names, starts = Observation(), list[str](), list[int]()
    for name, observation in parts:
        if names[-1:] != [name]:
            starts.append(seen.rows if names else -first_row)
            names.append(name)
        seen += observation

    def locate(row: int) -> str:
        file = bisect_right(starts, row) - 1
        return f"{names[file]}, record {row - starts[file]:,}"

    if wanted is not None and wanted.record == "raw":
        return Inference(wanted)
    try:
        return _decide(seen, locate, wanted, columns)
    except _Conflict as conflict:
        return Inference(RAW_SCHEMA, conflict=str(conflict))


class _Conflict(Exception):
    pass


def _decide(
    seen: Observation, locate: Locate, wanted: Schema | None, columns: Collection[str] | None
) -> Inference:
    strays = seen.strays
    if wanted is None or (strays.records and not seen.examples.records):
        # A few of any million records parse as an Example by accident.
        if strays.records and strays.records >= seen.examples.records:
            note = (
                f"The records are not tf.train.Examples ({locate(strays.first)} is the first "
                'that is none), so each is kept whole, as bytes in the column "record".'
            )
            return Inference(RAW_SCHEMA, (note,))
        if strays.records:
            raise _Conflict(
                f"{locate(strays.first)}: expected a tf.train.Example, as in "
                f"{locate(seen.examples.first)}, but {strays.records:,} of the {seen.records:,} "
                "records are something else. Leave their files out, or convert with --schema "
                "and --max-bad-rows to set them aside."
            )
        if seen.records and not seen.keys and not seen.overflowed:
            note = 'No record has a feature, so each is kept whole, in the column "record".'
            return Inference(RAW_SCHEMA, (note,))
    if seen.overflowed and wanted is None:
        raise _Conflict(
            f"{locate(0)} and those after it use too many feature names: the limit is "
            f"{MAX_KEYS:,}. Name the ones you need, with their types, in a file for --schema."
        )
    notes = []
    if seen.extended.records:
        notes.append(
            f"{seen.extended.records:,} records have fields that tf.train.Example lacks, which "
            f"decoding leaves out. The first is {locate(seen.extended.first)}."
        )
    features = _features(seen, locate, wanted, columns, notes)
    is_sequence = any(key.sequence for key in seen.keys) or any(f.sequence for f in features)
    if wanted is not None and not seen.keys:
        is_sequence = wanted.record == "sequence"
    schema = Schema(tuple(features), "sequence" if is_sequence else "example")
    return Inference(schema, tuple(notes), has_strays=bool(strays.records))


def _features(
    seen: Observation,
    locate: Locate,
    wanted: Schema | None,
    columns: Collection[str] | None,
    notes: list[str],
) -> list[Feature]:
    figures = dict(zip(seen.keys, seen.figures, strict=True))
    names = _column_names(seen.keys)
    by_name = {name: key for key, name in names.items()}
    features = [feature for feature in wanted or () if _can_decode_as(feature, figures, by_name)]
    taken = {key for feature in features for key in _keys(feature)}
    taken_names = {feature.name for feature in features}
    # A writer's order of keys is a hash table's, so it is not worth keeping.
    for key in sorted(figures.keys() - taken, key=lambda key: (key.sequence, key.name)):
        if names[key] in taken_names:
            continue
        if len(kinds := _kinds(figures[key])) < 2:
            features.append(_feature(key, names[key], figures[key], seen.records, notes))
        elif columns is None or names[key] in columns:
            raise _Conflict(_conflict_message(key, kinds, locate))
    return features


def _column_names(keys: Collection[FeatureKey]) -> dict[FeatureKey, str]:
    """Returns each key's column name. A feature list that clashes with context gets `_steps`."""
    names = {key: key.name for key in keys}
    used = set(names.values())
    for key in sorted(keys):
        if key.sequence and FeatureKey(key.name, False) in names:
            while names[key] in used:
                names[key] += "_steps"
            used.add(names[key])
    return names


def _keys(feature: Feature) -> dict[FeatureKey, str]:
    return {FeatureKey(leaf.key, feature.sequence): leaf.kind for leaf in leaves(feature)}


def _can_decode_as(
    feature: Feature, figures: dict[FeatureKey, np.void], by_name: dict[str, FeatureKey]
) -> bool:
    """Returns whether the records can be decoded as this wanted Feature.

    One that no record could satisfy asks for another encoding instead: the column is decoded as
    it is, and cast.
    """
    found = [(kind, figures[key]) for key, kind in _keys(feature).items() if key in figures]
    if not found:
        return feature.name not in by_name
    for kind, seen in found:
        if (kinds := _kinds(seen)) and kind not in kinds:
            return False
        if kinds and feature.tensor and not feature.encoding:
            if seen["min_dtype"] == NEVER:
                return False
            return (_tensor(seen) or feature.tensor).dtype == feature.tensor.dtype
    return True


def _kinds(figures: np.void) -> dict[str, int]:
    """Returns the kinds of list that a key has, each with its first row, in order of appearance."""
    firsts = sorted(zip(figures["first"].tolist(), KINDS, strict=True))
    return {kind: row for row, kind in firsts if row != NEVER}


def _conflict_message(key: FeatureKey, kinds: dict[str, int], locate: Locate) -> str:
    (kind, row), (other, other_row), *_ = kinds.items()
    return (
        f"{locate(other_row)}, feature {quoted(key.name)}: found {other}_list, but "
        f"{locate(row)} has {kind}_list. Give its type ({_TYPE_NAMES[kind]} or "
        f"{_TYPE_NAMES[other]}, or a list of one) in a file for --schema, with --max-bad-rows "
        "to set the other records aside, or leave it out with --columns."
    )


def _feature(
    key: FeatureKey, name: str, figures: np.void, records: int, notes: list[str]
) -> Feature:
    kind = next(iter(_kinds(figures)), (None, *KINDS)[figures["empty_kind"]])
    fewest, most = int(figures["min_values"]), int(figures["max_values"])
    # A null takes a fixed list's whole room in memory.
    mostly_null = not key.sequence and 2 * figures["records"] < records
    tensor = None
    if kind is None:
        type = pa.null()
    elif kind == "bytes" and fewest == most == 1 and (tensor := _tensor(figures)):
        type = tensor.arrow_type()
        if mostly_null and isinstance(type, pa.FixedShapeTensorType):
            type = shaped_type(type.value_type)
    else:
        type = _text_or_bytes(figures) if kind == "bytes" else pa.type_for_alias(_TYPE_NAMES[kind])
        if not fewest == most == 1:
            type = pa.list_(type, most if fewest == most > 1 and not mostly_null else -1)
        if not figures["not_tensor"] and figures["min_dtype"] != NEVER:
            notes.append(
                f"Feature {quoted(key.name)} holds serialized tensors, but not exactly one of "
                "one dtype each time, so they stay bytes."
            )
    feature = Feature(name, type, tensor, required=bool(figures["records"] == records))
    if key.sequence:
        feature = replace(feature, type=pa.list_(type), sequence=True)
    return feature if name == key.name else replace(feature, key=key.name)


def _text_or_bytes(figures: np.void) -> pa.DataType:
    packed = figures["control_bytes"] > _MAX_CONTROL_SHARE * figures["value_bytes"]
    return pa.binary() if figures["not_utf8"] or packed else pa.string()


def _tensor(figures: np.void) -> Tensor | None:
    if figures["not_tensor"] or figures["min_dtype"] != figures["max_dtype"]:
        return None
    dtype, rank = _DTYPES[int(figures["min_dtype"])], int(figures["min_rank"])
    if rank != figures["max_rank"]:
        return Tensor(dtype, None)
    sizes = zip(figures["min_sizes"].tolist(), figures["max_sizes"].tolist(), strict=True)
    shape = [least if least == most else None for least, most in sizes]
    return Tensor(dtype, tuple(shape[:rank] + [None] * (rank - MAX_RANK)))
