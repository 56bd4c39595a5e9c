"""Merges the columns of many files. Types are widened where that is safe, and else refused."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.schemas.extensions import (
    VARIABLE_TENSOR,
    extension_name,
    extension_names,
    refuse_pandas_types,
    tensor_feature,
    with_extension_names,
)
from tfshard.schemas.labels import labels_by_path, merged_labels, with_labels, with_room_for_labels
from tfshard.schemas.schema import (
    FEATURE_METADATA,
    RECORD_METADATA,
    Feature,
    MediaKind,
    declared_feature,
    joint_media,
)
from tfshard.schemas.tensors import Tensor, is_list, is_shaped, nested_types, shaped_type
from tfshard.schemas.type_names import MAX_DEPTH, type_name

_UNITS = ["s", "ms", "us", "ns"]
_GAP_ADVICE = (
    "Name the shared columns with --columns, or give --schema to read missing ones as null: "
    "`tfshard schema` prints a schema file from a dataset or a file that has them all."
)


class UnlikeColumnsError(DataError):
    """Two inputs differ in their columns, or in types that do not widen."""


def with_children(type: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """Returns the same container with `change` applied to its children. Other types stay."""

    def changed(field: pa.Field) -> pa.Field:
        return pa.field(field.name, change(field.type), field.nullable)

    if pa.types.is_map(type):
        return pa.map_(change(type.key_type), changed(type.item_field))
    if pa.types.is_fixed_size_list(type):
        return pa.list_(changed(type.value_field), type.list_size)
    if pa.types.is_list(type) or pa.types.is_list_view(type):
        return pa.list_(changed(type.value_field))
    if pa.types.is_large_list(type) or pa.types.is_large_list_view(type):
        return pa.large_list(changed(type.value_field))
    if pa.types.is_struct(type):
        return pa.struct(map(changed, type))
    return type


def holds_binary(type: pa.DataType) -> bool:
    return any(each in (pa.binary(), pa.large_binary()) for each in nested_types(type))


def plain_type(type: pa.DataType, depth: int = 0) -> pa.DataType:
    """Returns a type for the same values without dictionaries, views or foreign extensions."""
    if depth > MAX_DEPTH:
        raise ValueError(f"it nests deeper than {MAX_DEPTH} levels. Flatten it first")
    if pa.types.is_dictionary(type) or pa.types.is_run_end_encoded(type):
        return plain_type(type.value_type, depth)
    if isinstance(type, pa.BaseExtensionType):
        if _is_permuted(type):
            raise ValueError("its tensors have a permutation. Store them in row-major order")
        if type.extension_name == VARIABLE_TENSOR:
            return shaped_type(type.storage_type["data"].type.value_type)
        if isinstance(type, pa.FixedShapeTensorType):
            return pa.fixed_shape_tensor(type.value_type, type.shape)
        return plain_type(type.storage_type, depth)
    if pa.types.is_string_view(type):
        return pa.string()
    if pa.types.is_binary_view(type):
        return pa.binary()
    return with_children(type, lambda child: plain_type(child, depth + 1))


def _is_permuted(type: pa.BaseExtensionType) -> bool:
    axes = []
    if isinstance(type, pa.FixedShapeTensorType):
        axes = list(type.permutation or ())
    elif type.extension_name == VARIABLE_TENSOR:
        # pyarrow has no class for this type, and shows its permutation only in its text.
        order = str(type).partition("permutation=[")[2].partition("]")[0]
        axes = [int(axis) for axis in order.split(",") if axis]
    return axes != sorted(axes)


def widen(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """Returns a type for the values of both, or None. The cast to it still checks every value."""
    types = pa.types
    if a == b or types.is_null(b):
        return a
    if types.is_null(a):
        return b

    def both(test: Callable[[pa.DataType], bool]) -> bool:
        return test(a) and test(b)

    if both(types.is_integer):
        if types.is_signed_integer(a) == types.is_signed_integer(b):
            return a if a.bit_width > b.bit_width else b
        bits = max(t.bit_width * (1 if types.is_signed_integer(t) else 2) for t in (a, b))
        return pa.type_for_alias(f"int{bits}") if bits <= 64 else pa.uint64()
    if both(types.is_floating):
        return a if a.bit_width > b.bit_width else b
    if both(lambda t: types.is_integer(t) or types.is_floating(t)):
        return pa.float64()
    if both(lambda t: t in (pa.string(), pa.large_string())):
        return pa.large_string()
    if both(lambda t: t in (pa.binary(), pa.large_binary()) or types.is_fixed_size_binary(t)):
        return pa.large_binary() if pa.large_binary() in (a, b) else pa.binary()
    if both(types.is_date):
        return pa.date64()
    if (
        both(types.is_time)
        or both(types.is_duration)
        or (both(types.is_timestamp) and a.tz == b.tz)
    ):
        return max(a, b, key=lambda t: _UNITS.index(t.unit))
    if both(types.is_decimal):
        scale = max(a.scale, b.scale)
        digits = max(a.precision - a.scale, b.precision - b.scale) + scale
        wide = pa.decimal128 if digits <= 38 else pa.decimal256
        return wide(digits, scale) if digits <= 76 else None
    if both(is_list):
        item = _widen_field(a.value_field, b.value_field)
        if item is None or types.is_large_list(a) or types.is_large_list(b):
            return None if item is None else pa.large_list(item)
        same_size = both(types.is_fixed_size_list) and a.list_size == b.list_size
        return pa.list_(item, a.list_size if same_size else -1)
    if both(types.is_map):
        key, item = widen(a.key_type, b.key_type), _widen_field(a.item_field, b.item_field)
        return None if key is None or item is None else pa.map_(key, item)
    if both(types.is_struct):
        fields = [
            _widen_field(_child(a, name), _child(b, name))
            for name in dict.fromkeys(field.name for field in (*a, *b))
        ]
        return None if any(field is None for field in fields) else pa.struct(fields)
    return None


def _child(struct: pa.StructType, name: str) -> pa.Field:
    return struct[name] if struct.get_field_index(name) >= 0 else pa.field(name, pa.null())


def _widen_field(a: pa.Field, b: pa.Field) -> pa.Field | None:
    type = widen(a.type, b.type)
    return None if type is None else pa.field(a.name, type, a.nullable or b.nullable)


def _with_feature(field: pa.Field, feature: Feature | None) -> pa.Field:
    return field.with_metadata({FEATURE_METADATA: json.dumps(feature.to_dict())} if feature else {})


def _plain_field(field: pa.Field, origin: str) -> pa.Field:
    try:
        type = plain_type(field.type)
    except ValueError as error:
        raise DataError(f"{origin}, column {quoted(field.name)}: {error}.") from None
    feature = declared_feature(field)
    if feature is None and getattr(field.type, "extension_name", "") == VARIABLE_TENSOR:
        rank = field.type.storage_type["shape"].type.list_size
        dtype = type_name(type["data"].type.value_type)
        feature = Feature(field.name, type, Tensor(dtype, (None,) * rank))
    plain = _with_feature(
        pa.field(field.name, type, field.nullable), feature or tensor_feature(field, type)
    )
    return with_extension_names(plain, extension_names(field))


def flat_shape(field: pa.Field) -> list[int] | None:
    """Returns the one shape that a column declares for tensors whose values it holds flat."""
    feature = declared_feature(field)
    if feature is None and extension_name(field):
        feature = tensor_feature(field, plain_type(field.type))
    if feature is None or not isinstance(feature.type, pa.FixedShapeTensorType):
        return None
    return list(feature.type.shape)


def _merge_fields(a: pa.Field, b: pa.Field) -> pa.Field | None:
    names = [*extension_names(a), *extension_names(b)]
    # Where extension types tell of no one kind of tensor, their storage may still widen.
    is_stored = any(extension_names(field) and not declared_feature(field) for field in (a, b))
    merged = None if is_stored else _merge_features(a, b)
    if merged is None and names:
        merged = _widen_field(a, b)
    return None if merged is None else with_extension_names(merged, names)


def _merge_features(a: pa.Field, b: pa.Field) -> pa.Field | None:
    merged = _widen_field(a, b)
    one, other = declared_feature(a), declared_feature(b)
    if (feature := one or other) is None:
        return merged
    is_flat = isinstance(feature.type, pa.FixedShapeTensorType)
    if one and other and one.tensor and other.tensor:
        if one.tensor.dtype != other.tensor.dtype:
            return None
        first, second = one.tensor.shape, other.tensor.shape
        shape = None
        if first is not None and second is not None and len(first) == len(second):
            shape = tuple(x if x == y else None for x, y in zip(first, second, strict=True))
        feature = replace(feature, tensor=Tensor(one.tensor.dtype, shape))
        if one.type != other.type and (flat_shape(a) or flat_shape(b)):
            if not all(flat_shape(field) or is_shaped(field.type) for field in (a, b)):
                return None
            # Flat values do not tell their shape, so each row has to carry its own.
            type = shaped_type((one if is_flat else other).type.value_type)
            merged = pa.field(a.name, type, a.nullable or b.nullable)
            return _with_feature(merged, replace(feature, type=type))
    if merged is None:
        return None
    if a.type != b.type and not is_flat:
        feature = replace(feature, type=merged.type)
    return _with_feature(merged, feature)


def _with_merged_marks(
    merged: pa.Field, a: pa.Field, b: pa.Field, media: set[MediaKind]
) -> pa.Field:
    """Gives a merged field the labels of both, and the mark that is true of both.

    `media` collects the kinds that the column's files have declared so far.
    """
    one, other = declared_feature(a), declared_feature(b)
    kinds = [feature.media for feature in (one, other) if feature and feature.media]
    media.update(kinds)
    labels = merged_labels(labels_by_path(one), labels_by_path(other))
    if not labels and not kinds:
        return merged
    feature = declared_feature(merged) or Feature(merged.name, merged.type)
    feature = replace(with_labels(feature, labels), media=joint_media(media))
    if (roomy := with_room_for_labels(feature)) != feature:
        merged = merged.with_type(roomy.type)
    return with_extension_names(_with_feature(merged, roomy), extension_names(merged))


def _describe(field: pa.Field) -> str:
    feature = declared_feature(field)
    return (
        f"a {feature.tensor.dtype} tensor" if feature and feature.tensor else type_name(field.type)
    )


def missing_column(name: str, lacks: str, has: str) -> DataError:
    return UnlikeColumnsError(
        f"{lacks} has no column {quoted(name)}, which {has} has. {_GAP_ADVICE}"
    )


def merge_columns(
    schemas: Iterable[tuple[str, pa.Schema]],
    wanted: frozenset[str] | None = None,
    missing_ok: bool = False,
    gaps: dict[str, str] | None = None,
) -> pa.Schema:
    """Returns the merged columns of several named inputs, in the order of the first.

    Given `gaps`, a column that some lack is no error: it is noted there with one such input.
    """
    fields: dict[str, pa.Field] = {}
    origins: dict[str, str] = {}
    media: dict[str, set[MediaKind]] = defaultdict(set)
    first, metadata = None, None
    for origin, schema in schemas:
        own = [_plain_field(f, origin) for f in schema if wanted is None or f.name in wanted]
        if not missing_ok:  # a schema file may ask for their stored numbers
            for field in schema:
                if wanted is None or field.name in wanted:
                    place = f"{origin}, column {quoted(field.name)}"
                    refuse_pandas_types([extension_name(field)], place)
        counts = Counter(field.name for field in own)
        if twice := [name for name, count in counts.items() if count > 1]:
            raise DataError(f"{origin}: two columns are named {quoted(twice[0])}. Rename one.")
        if first is None:
            first = origin
            metadata = {k: v for k, v in (schema.metadata or {}).items() if k == RECORD_METADATA}
            fields = {field.name: field for field in own}
            origins = dict.fromkeys(fields, origin)
            continue
        for name in sorted(counts.keys() ^ fields.keys()):
            if not missing_ok:
                has, lacks = (origins[name], origin) if name in fields else (origin, first)
                if gaps is None:
                    raise missing_column(name, lacks, has)
                gaps.setdefault(name, lacks)
            if name in fields:
                fields[name] = fields[name].with_nullable(True)
        for field in own:
            if field.name not in fields:
                fields[field.name], origins[field.name] = field.with_nullable(True), origin
            elif not field.equals(known := fields[field.name], check_metadata=True):
                merged = _merge_fields(known, field)
                if merged is None:
                    raise UnlikeColumnsError(
                        f"{origin}, column {quoted(field.name)}: found {_describe(field)}, but "
                        f"{origins[field.name]} has {_describe(known)}. Make them agree, or "
                        "leave the column out with --columns."
                    )
                fields[field.name] = _with_merged_marks(merged, known, field, media[field.name])
                if pa.types.is_null(known.type):
                    origins[field.name] = origin
    return pa.schema(fields.values(), metadata or None)
