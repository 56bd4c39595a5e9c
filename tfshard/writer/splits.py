"""Assigns rows to splits. docs/preparing.md specifies the hash, which must never change."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tfshard.codec import hash_bytes
from tfshard.codec.keys import Keys, mix
from tfshard.errors import DataError, RowFault, RowsError, UsageError, quoted
from tfshard.option_values import SPLIT_NAME, SPLIT_RULE
from tfshard.schemas.type_names import type_name

MOST_SPLITS = 1000
SplitAssignment = tuple[list[str], NDArray[np.intp]]  # names, and each row's number among them


def check_key_type(name: str, type: pa.DataType, flag: str) -> None:
    if pa.types.is_nested(type) or isinstance(type, pa.BaseExtensionType):
        raise UsageError(f"{flag}: column {quoted(name)} is {type_name(type)}, not a single value.")


def key_text(column: pa.Array) -> pa.Array:
    """Spells each value as text, the same for every wider or narrower type of the column."""
    type = column.type
    if pa.types.is_floating(type):
        numbers = column.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), 2.0**63))
        integers = pc.if_else(whole, numbers, 0.0).cast(pa.int64(), safe=False)
        # Bits and not digits, whose spelling is pyarrow's to change. All NaNs are one key.
        bits = pc.if_else(pc.is_nan(numbers), np.nan, numbers).view(pa.uint64()).cast(pa.string())
        marked = pc.binary_join_element_wise("f", bits, "")
        return pc.if_else(whole, integers.cast(pa.string()), marked)
    if pa.types.is_decimal(type):
        wide = column.cast(pa.decimal256(76, type.scale))
        digits = wide.view(pa.decimal256(76, 0)).cast(pa.string())
        return _with_decimal_point(digits, type.scale)
    if pa.types.is_temporal(type):
        if pa.types.is_date(type):
            column, type = column.cast(pa.timestamp("ms")), pa.timestamp("ms")
        ticks = column.view(pa.int32() if type.bit_width == 32 else pa.int64()).cast(pa.string())
        return _with_decimal_point(ticks, 3 * ["s", "ms", "us", "ns"].index(type.unit))
    if pa.types.is_fixed_size_binary(type):
        return column.cast(pa.large_binary())
    textual = type in (pa.binary(), pa.large_binary(), pa.large_string())
    return column if textual else column.cast(pa.string())


def _with_decimal_point(digits: pa.Array, scale: int) -> pa.Array:
    """Divides whole numbers, given as text, by 10**scale, and drops needless zeros."""
    if scale <= 0:
        text = pc.binary_join_element_wise(digits, "0" * -scale, "")
    else:
        text = pc.replace_substring_regex(digits, r"^(-?)", r"\1" + "0" * scale, max_replacements=1)
        text = pc.replace_substring_regex(text, rf"(\d{{{scale}}})$", r".\1")
        text = pc.utf8_rtrim(pc.utf8_rtrim(text, "0"), ".")
    return pc.replace_substring_regex(text, r"^(-?)0*(\d)", r"\1\2", max_replacements=1)


def hash_keys(columns: Sequence[pa.Array]) -> Keys:
    """Hashes each row's --split-key values."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = hash_bytes(key_text(column), hashes)
    return hashes


def hash_row_ids(row_ids: Keys) -> Keys:
    """Hashes each row's id, for a split that has no key."""
    return mix(row_ids + np.uint64(0x9E3779B97F4A7C15))


def assign_by_share(hashes: Keys, shares: Mapping[str, float]) -> SplitAssignment:
    """Assigns rows by their hashes. The splits share [0, 1) in the order of their names."""
    names = sorted(shares)
    ends = np.cumsum([shares[name] for name in names])[:-1]
    return names, np.searchsorted(ends, (hashes >> np.uint64(11)) / 2.0**53, "right")


def assign_by_column(column: pa.Array, name: str, most_faults: int) -> SplitAssignment:
    """Assigns each row to the split that it names. Raises RowsError for unusable names."""
    encoded = key_text(column).cast(pa.large_binary()).dictionary_encode("encode")
    values = encoded.dictionary[: MOST_SPLITS + 1].to_pylist()
    if len(values) > MOST_SPLITS:
        raise too_many_splits(name)
    names = [(value or b"").decode(errors="backslashreplace") for value in values]
    numbers = encoded.indices.to_numpy()
    unusable = [number for number, text in enumerate(names) if not SPLIT_NAME.fullmatch(text)]
    if unusable:
        expected = f"expected a split's name ({SPLIT_RULE}), found"
        rows = np.flatnonzero(np.isin(numbers, unusable))[:most_faults].tolist()
        found = (quoted(names[numbers[row]]) if names[numbers[row]] else "none" for row in rows)
        raise RowsError(
            [RowFault(r, name, f"{expected} {f}") for r, f in zip(rows, found, strict=True)]
        )
    return names, numbers


def too_many_splits(column: str | None) -> DataError:
    return DataError(
        f"column {quoted(column)} names more than {MOST_SPLITS:,} splits. To keep its values "
        "together within a few splits, use --split with --split-key."
    )
