"""Decides which values make a record's key, and gives their digests."""

from dataclasses import dataclass
from functools import cached_property
from operator import lt

import pyarrow as pa

from tfshard.codec import Block, Codec
from tfshard.codec.digests import Digests, digest_kind, digest_rows, digest_values
from tfshard.codec.values import plain_value_type
from tfshard.errors import DataError, UsageError, quoted
from tfshard.format.manifest import SavedKeys
from tfshard.job.context import JobContext
from tfshard.job.encoding_plan import EncodingPlan
from tfshard.job.start import JobStart
from tfshard.schemas import Schema
from tfshard.schemas.schema import listed, require_columns
from tfshard.schemas.tensors import nested_types
from tfshard.sources.registered import source_named
from tfshard.sources.source import RecordSource


@dataclass(frozen=True)
class FeatureKey:
    """A key that the records hold. Its values are those that a reader gets."""

    schema: Schema
    features: tuple[str, ...]
    rounded: tuple[str, ...] = ()  # those whose floats are less exact than the input's values

    @cached_property
    def _codec(self) -> Codec:
        return Codec(self.schema)

    @cached_property
    def _is_plain(self) -> bool:
        return all(plain_value_type(self.schema[name]) for name in self.features)

    def of_rows(self, given: pa.RecordBatch, conformed: pa.RecordBatch) -> Digests | None:
        """Returns the rows' digests, or None if only their records can tell."""
        # A record cannot tell every nested value from every other, such as a null from nulls.
        return self._digests(conformed) if self._is_plain else None

    def of_records(self, block: Block) -> Digests:
        return self._digests(self._codec.decode(block, self.features))

    def _digests(self, batch: pa.RecordBatch) -> Digests:
        return _unhashed_if_alone([batch[name] for name in self.features])

    @property
    def of_nulls(self) -> Digests:
        """The digest of a key that has no value at all."""
        return _unhashed_if_alone([pa.nulls(1)] * len(self.features))


def _unhashed_if_alone(columns: list[pa.Array]) -> Digests:
    return digest_rows(columns) if len(columns) > 1 else digest_values(columns[0])


@dataclass(frozen=True)
class ColumnKey:
    """A key that the records lack or round, so its digests are saved. It is the input's values."""

    columns: tuple[str, ...]
    kinds: dict[str, str]  # as in SavedKeys

    def of_rows(self, given: pa.RecordBatch, conformed: pa.RecordBatch) -> Digests:
        # One column is hashed too, or a saved digest would show a number that was left out.
        return digest_rows([given[name] for name in self.columns])

    @property
    def of_nulls(self) -> Digests:
        return digest_rows([pa.nulls(1)] * len(self.columns))


DedupKey = FeatureKey | ColumnKey


def plan_key(encoding: EncodingPlan, started: JobStart, context: JobContext) -> DedupKey | None:
    """Returns the key of a job with --dedup, or refuses one that its rows cannot be compared by."""
    if not context.options.dedup:
        return None
    names = sorted(set(context.options.dedup))
    columns = tuple(map(context.input_column, names))
    _require_columns(columns, encoding, context)
    previous = started.previous_schema if started.keeps_earlier_records else None
    saved = started.saved_keys if previous else None
    features = _features_of(columns, encoding)
    rounded = tuple(name for name in features if _is_rounded(name, encoding))
    # Rounding makes distinct keys equal, so it is put up with only where no others are known.
    is_held = set(features) <= set(previous.names) if previous else not rounded
    if features and is_held and not saved:
        return FeatureKey(encoding.mapping.schema, features, rounded)
    if previous and not saved:
        raise UsageError(
            f"--dedup: the dataset's records do not hold {listed(names)}, and it has not saved "
            "their keys, so new rows cannot be compared with them. Convert all inputs again with "
            "--overwrite."
        )
    kinds = {
        name: digest_kind(encoding.columns.field(column).type)
        for name, column in zip(names, columns, strict=True)
    }
    return ColumnKey(columns, _kinds_after(saved, kinds) if saved else kinds)


def _require_columns(columns: tuple[str, ...], encoding: EncodingPlan, context: JobContext) -> None:
    if encoding.keeps_records and context.options.record != "raw":
        for format, inferred in encoding.layout.table.inferred.items():
            if isinstance(source := source_named(format), RecordSource):
                source.require_decodable(inferred)
    for name in set(columns).difference(encoding.columns.names) if context.transform else ():
        if name in encoding.layout.columns.names:
            raise UsageError(
                f"--dedup compares what the transform returns, which lacks {quoted(name)}. Let it "
                "return that column too. --pack or a schema file can still keep it out of the "
                "records."
            )
    require_columns(columns, encoding.columns.names, "--dedup")


def _features_of(columns: tuple[str, ...], encoding: EncodingPlan) -> tuple[str, ...]:
    """Returns the features that hold these columns, or none unless all are held."""
    mapping = encoding.mapping
    if encoding.packing or not set(columns) <= set(mapping.columns):
        return ()
    names = (mapping.schema.names[mapping.columns.index(column)] for column in columns)
    return tuple(dict.fromkeys(names))


def _is_rounded(feature: str, encoding: EncodingPlan) -> bool:
    """Whether a feature has a float32 or float16 where its column has a more exact value."""

    def short_floats(type: pa.DataType) -> list[int]:
        floats = filter(pa.types.is_floating, nested_types(type))
        return sorted(each.bit_width for each in floats if each.bit_width < 64)

    mapping = encoding.mapping
    column = encoding.columns.field(mapping.columns[mapping.schema.names.index(feature)]).type
    held, given = short_floats(mapping.schema[feature].type), short_floats(column)
    return not pa.types.is_null(column) and (len(held) > len(given) or any(map(lt, held, given)))


def _kinds_after(saved: SavedKeys, new: dict[str, str]) -> dict[str, str]:
    """Returns the kinds of the saved keys and the new ones together, or refuses unlike ones."""
    kinds = {name: saved.kinds.get(name, kind) for name, kind in new.items()}
    for name, old in kinds.items():
        if "?" in old:
            kinds[name] = new[name]
        elif "?" not in new[name] and old != new[name]:
            raise DataError(
                f"--dedup: column {quoted(name)} was {old} in the earlier inputs, and is "
                f"{new[name]} in these, so no value would match. Cast it with --transform or in "
                "the inputs, and convert all of them again with --overwrite."
            )
    return kinds
