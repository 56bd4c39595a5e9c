"""Collates rows and columns into batches of tensors."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from tfshard.errors import DataError, UsageError
from tfshard.reader.values.arrays import Array, objects
from tfshard.reader.values.columns import Columns
from tfshard.reader.values.padding import (
    NULL_LENGTH,
    length_columns,
    unfit_value_error,
    unpaddable_error,
    warn_of_unpadded,
)
from tfshard.schemas.schema import require_columns
from tfshard.torch.batch import TensorBatch, from_numpy
from tfshard.torch.nesting import are_all, field_values, has_no_items, unnested
from tfshard.torch.rows import LazyRows, RecordRow, null_error, require_no_null

_PLAIN = {str, bytes, type(None)}
_NUMBERS = (int, float, complex, np.number, np.bool_, np.datetime64)
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_T = TypeVar("_T")


def pad_collate(rows: Sequence[Mapping[str, Any]], pad: Any = 0) -> dict[str, Any]:
    """Pads sequences to the batch's longest, and adds `<name>_length`. Use it as a `collate_fn`.

    `pad` is one value, or a mapping that names the columns to pad. `rows` come from a dataset of
    this module, or are any dicts of numbers, arrays and tensors. A field of a struct is padded into
    a column of its own, `<struct>/<field>`.
    """
    if isinstance(rows, LazyRows) and (columns := rows.columns(pad)) is not None:
        return to_batch(columns)
    if not isinstance(rows[0], Mapping):
        raise UsageError(
            f"pad_collate: expected rows that are dicts, found {type(rows[0]).__name__}."
        )
    return _collate_rows(
        {name: [row[name] for row in rows] for name in rows[0]}, pad, isinstance(rows[0], RecordRow)
    )


def _collate_rows(columns: dict[str, list[Any]], pad: Any, from_dataset: bool) -> TensorBatch:
    """Collates by looking at the values, as rows that were built or changed have no schema."""
    is_named = isinstance(pad, Mapping)
    fields = {} if pad is None else field_values(columns)
    taken = [*columns, *fields]
    if is_named:
        # A batch of empty lists does not show which fields they would have.
        unseen = tuple(f"{name}/" for name, values in columns.items() if has_no_items(values))
        require_columns((name for name in pad if not str(name).startswith(unseen)), taken, "pad")
    batch = TensorBatch()

    def add(name: str, column: Any, lengths: list[torch.Tensor]) -> None:
        batch.update({name: column} | length_columns(name, lengths, taken))

    for name, values in columns.items():
        value = pad.get(name) if is_named else pad
        padded = _padded_lists(name, values, value, is_named, plain=is_named or from_dataset)
        add(name, *(padded or _collated(name, values, value)))
    for name, (parent, values) in fields.items():
        value = pad.get(name, pad.get(parent)) if is_named else pad
        if padded := _padded_lists(name, values, value, is_named, plain=True, is_field=True):
            add(name, *padded)
    return batch


def as_is(batch: _T) -> _T:
    """Returns the batch unchanged: the `collate_fn` for a DataLoader over a StreamingDataset.

    torch's default visits each item of a list, and `dict` loses the batch's quick way from a
    worker.
    """
    return batch


def to_batch(columns: Columns) -> TensorBatch:
    return TensorBatch({name: _converted(name, column) for name, column in columns.items()})


def _collate_unpadded(rows: Sequence[Mapping[str, Any]], **_: Any) -> dict[str, Any]:
    return pad_collate(rows, None)


def _refuse_batches(batches: Sequence[TensorBatch], **_: Any) -> None:
    raise UsageError(
        "this dataset gives whole batches already. Pass batch_size=None to the DataLoader."
    )


# The way that torch documents to teach default_collate a type. It is given all rows at once.
default_collate_fn_map[RecordRow] = _collate_unpadded
default_collate_fn_map[TensorBatch] = _refuse_batches


def _converted(name: str, value: Any) -> Any:
    """Turns arrays of numbers into tensors, however deep they lie, and other arrays into lists."""
    if isinstance(value, np.ndarray):
        return (
            _converted(name, value.tolist()) if value.dtype.kind in "OSU" else _tensor(name, value)
        )
    if isinstance(value, np.datetime64 | np.timedelta64):
        return int(value.view(np.int64))
    if type(value) is dict:
        return {key: _converted(name, item) for key, item in value.items()}
    if type(value) in (list, tuple) and not set(map(type, value)) <= _PLAIN:
        return type(value)(_converted(name, item) for item in value)
    return value


def _tensor(name: str, array: Array) -> torch.Tensor:
    if isinstance(array, np.ma.MaskedArray):
        require_no_null(name, array)
        array = array.filled(np.nan) if array.mask.any() else array.data
    return from_numpy(array.view(np.int64) if array.dtype.kind in "mM" else array)


def _collated(name: str, values: list[Any], pad: Any) -> tuple[Any, list[torch.Tensor]]:
    """Returns one column made from its rows' values, and its lengths if it was padded."""
    present = [value for value in values if value is not None]
    if are_all(_NUMBERS, present):
        numbers = np.array(present)
        if len(present) < len(values):
            if numbers.dtype.kind != "f":
                raise null_error(name, numbers.dtype)
            numbers = np.array([np.nan if v is None else v for v in values], numbers.dtype)
        return _tensor(name, numbers), []
    values = _converted(name, values)
    present = [value for value in values if value is not None]
    if not are_all(torch.Tensor, present):
        return values, []
    if pad is not None and any(tensor.ndim for tensor in present):
        return _padded(name, values, present, pad)
    if len(present) == len(values) and len({tensor.shape for tensor in present}) == 1:
        return torch.stack(values), []
    return values, []


def _padded(
    name: str, values: list[Any], present: list[torch.Tensor], pad: Any
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    forms = sorted({f"{tensor.dtype} of rank {tensor.ndim}" for tensor in present})
    if len(forms) > 1:
        raise unpaddable_error(name, f"{forms[0]} and {forms[1]} cannot be padded into one tensor")
    first = present[0]
    _require_fit(name, first, pad)
    shapes = torch.tensor([[NULL_LENGTH] * first.ndim if v is None else v.shape for v in values])
    padded = first.new_full((len(values), *shapes.amax(0).tolist()), pad)
    for row, tensor in enumerate(values):
        if tensor is not None:
            padded[(row, *map(slice, tensor.shape))] = tensor
    return padded, list(shapes.T.contiguous())


def _padded_lists(
    name: str, values: list[Any], pad: Any, is_named: bool, plain: bool, is_field: bool = False
) -> tuple[Any, list[torch.Tensor]] | None:
    """Pads lists of arrays, or with `plain` also of numbers or text, at every level.

    Returns None for any other values. What is in no list is left to `_collated`, unless it
    `is_field`.
    """
    if pad is None:
        return None
    items, grid = unnested(values)
    present = [item for item in items if item is not None]
    lengths = list(map(from_numpy, grid.lengths))
    pads_scalars = plain and bool(lengths)
    if pads_scalars and (are_all(str, present) or are_all(bytes, present)):
        text = pad if isinstance(pad, str | bytes) else present[0][:0]
        return grid.spread(objects(items), np.array(text, object)).tolist(), lengths
    are_arrays = are_all(np.ndarray | torch.Tensor, present) and any(item.ndim for item in present)
    if not (
        (are_arrays and (lengths or is_field)) or (pads_scalars and are_all(_NUMBERS, present))
    ):
        return None
    try:
        flat, sizes = _collated(name, items, pad)
        if not isinstance(flat, torch.Tensor):
            return None
        _require_fit(name, flat, pad)
    except (DataError, UsageError) as error:
        if is_named:
            raise
        warn_of_unpadded(name, error)
        return None
    lengths += [_spread(size, grid.filled, 0) for size in sizes]
    return _spread(flat, grid.filled, pad), lengths


def _spread(items: torch.Tensor, filled: Array, pad: Any) -> torch.Tensor:
    """Does as `PaddedGrid.spread` does, but in torch, to keep device, dtype and gradient."""
    spread = items.new_full((filled.size, *items.shape[1:]), pad)
    for_items = from_numpy(np.flatnonzero(filled))
    # As signed integers of the same width: torch cannot index into its wider unsigned types.
    bits = _SIGNED.get(items.dtype, items.dtype)
    spread.view(bits)[for_items] = items.view(bits)
    return spread.reshape(*filled.shape, *items.shape[1:])


def _require_fit(name: str, tensor: torch.Tensor, pad: Any) -> None:
    try:
        scalar = tensor.new_full((), pad)
        fits = tensor.is_floating_point() or tensor.is_complex() or scalar.item() == pad
    except (TypeError, RuntimeError, OverflowError):
        fits = False
    if not fits:
        raise unfit_value_error("pad", name, tensor.dtype, pad)
