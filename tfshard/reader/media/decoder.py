"""MediaDecoder: replaces the files in rows and columns by arrays, and names one that fails."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfshard.codec.buffers import Offsets
from tfshard.errors import DataError, quoted
from tfshard.extras import require
from tfshard.reader.media.audio import decode_audio
from tfshard.reader.media.batching import padded, stacked, unnested
from tfshard.reader.media.forms import AUDIO_FORMS, UndecodableError, decode_example
from tfshard.reader.media.images import decode_image
from tfshard.reader.media.threads import map_in_order, thread_count
from tfshard.reader.values.arrays import Array, leaf_type, objects
from tfshard.reader.values.columns import Columns
from tfshard.reader.values.padding import fitted_scalar, length_columns, unfit_value_error
from tfshard.schemas import Schema
from tfshard.schemas.schema import unused_name

Row = dict[str, Any]
_Numbers = Sequence[int] | Offsets

NULL_RATE = -1
_ROWS_PER_THREAD = 4  # that are decoded ahead of a loop over rows
# What a padded batch has after its varying axes, even if all of its values are null.
_CHANNELS = {"image": (3,), "rgb": (3,), "rgba": (4,), "gray": (1,), "mask": (1,), "stereo": (2,)}


@dataclass(frozen=True)
class _MediaColumn:
    name: str
    form: str
    depth: int  # of the lists around its files
    rate_name: str | None  # of the column with its sample rates; None for images


class _RecordName(NamedTuple):
    """What an error says of a record."""

    number: int
    path: Any  # its column `path`, if it has one


class MediaDecoder:
    """Decodes the features that `forms` names. `taken` has all the dataset's names."""

    def __init__(
        self,
        forms: Mapping[str, str],
        schema: Schema,
        taken: list[str],
        locate: Callable[[int], str],
    ) -> None:
        self._taken, self._locate = frozenset(taken), locate
        self._columns = []
        for name, form in forms.items():
            is_audio = form in AUDIO_FORMS
            require(*(("soundfile", "audio") if is_audio else ("PIL.Image", "image")))
            rate_name = unused_name(f"{name}_sample_rate", taken) if is_audio else None
            depth = len(leaf_type(schema[name].type)[1])
            self._columns.append(_MediaColumn(name, form, depth, rate_name))

    def rows(self, rows: Sequence[Row], numbers: _Numbers) -> Iterator[Row]:
        """Yields a decoded copy of each row. Only a few are decoded ahead, as they may be large."""
        step = thread_count() * _ROWS_PER_THREAD
        for start in range(0, len(rows), step):
            yield from self._decode_rows(rows[start : start + step], numbers[start : start + step])

    def columns(self, columns: Columns, numbers: _Numbers, pad: Any) -> Columns:
        """Returns the batch with its files decoded, and padded as `pad` says."""
        names = [own.name for own in self._columns] + ["path"] * ("path" in columns)
        encoded = zip(*(columns[name] for name in names), strict=True)
        rows = [dict(zip(names, values, strict=True)) for values in encoded]
        rows = list(self._decode_rows(rows, numbers[: len(rows)]))
        decoded = dict(columns)
        for own in self._columns:
            value = pad.get(own.name) if isinstance(pad, Mapping) else pad
            if value is None:
                decoded |= _unpadded(own, rows)
            else:
                decoded |= self._padded(own, rows, numbers, value)
        return decoded

    def _decode_rows(self, rows: Sequence[Row], numbers: _Numbers) -> Iterator[Row]:
        size = sum(_encoded_bytes(row[own.name]) for row in rows for own in self._columns)
        return map_in_order(self._decode_row, list(zip(rows, numbers, strict=True)), size)

    def _decode_row(self, numbered: tuple[Row, Any]) -> Row:
        row, number = numbered
        decoded, record = dict(row), _RecordName(number, row.get("path"))
        for own in self._columns:
            decoded[own.name], rate = self._decode_value(row[own.name], own, record)
            if own.rate_name:
                decoded[own.rate_name] = None if own.depth and row[own.name] is None else rate
        return decoded

    def _decode_value(self, value: Any, own: _MediaColumn, record: _RecordName) -> tuple[Any, Any]:
        """Returns a file's array and sample rate, or lists of those for a list of files."""
        if isinstance(value, list):
            pairs = [self._decode_value(item, own, record) for item in value]
            return [array for array, _ in pairs], [rate for _, rate in pairs]
        if isinstance(value, dict):
            value, path = value["bytes"], value.get("path")
            record = record._replace(path=path or record.path)
            if value is None and path:
                problem = "the record has the file's path, but not its bytes"
                raise self._error(own, record, UndecodableError(problem))
        if not isinstance(value, bytes):  # a null, or what `fill` has put in its place
            return value, NULL_RATE
        try:
            if own.rate_name:
                return decode_audio(value, own.form)
            return decode_image(value, own.form, own.name), NULL_RATE
        except UndecodableError as error:
            raise self._error(own, record, error) from None

    def _padded(self, own: _MediaColumn, rows: list[Row], numbers: _Numbers, pad: Any) -> Columns:
        items, grid = unnested([row[own.name] for row in rows], own.depth)
        axes = 1 if own.rate_name else 2
        kinds = {
            (item.dtype, item.shape[axes:]): at for at, item in enumerate(items) if item is not None
        }
        if len(kinds) > 1:
            places = np.argwhere(grid.filled)[:, 0]
            first, second = list(kinds.values())[:2]
            record = _RecordName(numbers[places[second]], rows[places[second]].get("path"))
            problem = (
                f"{_described(items[second])} cannot be padded with {_described(items[first])}"
            )
            raise self._error(
                own, record, UndecodableError(problem, "mono" if axes == 1 else "rgb")
            )
        usual = np.dtype("float32" if own.rate_name else "int32" if own.form == "mask" else "uint8")
        dtype, channels = next(iter(kinds), (usual, _CHANNELS.get(own.form, ())))
        if (scalar := fitted_scalar(pad, dtype)) is None:
            raise unfit_value_error("pad", own.name, dtype, pad)
        column, lengths = padded(items, grid, axes, channels, scalar)
        columns = {own.name: column} | length_columns(own.name, lengths, self._taken)
        if own.rate_name:
            rates = unnested([row[own.rate_name] for row in rows], own.depth)[0]
            spare = np.array(NULL_RATE, np.int64)
            columns[own.rate_name] = grid.spread(np.array(rates, np.int64), spare)
        return columns

    def _error(self, own: _MediaColumn, record: _RecordName, error: UndecodableError) -> DataError:
        path = f", file {quoted(record.path)}" if isinstance(record.path, str) else ""
        advice = (
            "Get its bytes by leaving decode= out. If they are a raw array, declare that in a "
            "schema file. If the file is broken, replace it, or remove it with tfshard delete"
        )
        if error.better_form:
            advice = f"Pass {decode_example(own.name, error.better_form)}"
        place = self._locate(int(record.number))
        return DataError(f"{place}, column {quoted(own.name)}{path}: {error}. {advice}.")


def _unpadded(own: _MediaColumn, rows: list[Row]) -> Columns:
    columns = {own.name: stacked([row[own.name] for row in rows])}
    if own.rate_name:
        rates = [row[own.rate_name] for row in rows]
        columns[own.rate_name] = objects(rates) if own.depth else np.array(rates, np.int64)
    return columns


def _described(array: Array) -> str:
    return f"{array.dtype} of shape {array.shape}"


def _encoded_bytes(value: Any) -> int:
    if isinstance(value, list):
        return sum(map(_encoded_bytes, value))
    data = value["bytes"] if isinstance(value, dict) else value
    return len(data) if isinstance(data, bytes) else 0
