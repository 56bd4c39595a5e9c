"""Builds the section of sample records: a table, or cards if they hold images or sound."""

import base64
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from tfshard.amounts import counted, size_text
from tfshard.reader.values.rows import feature_values
from tfshard.report.charts import split_label
from tfshard.report.markup import Content, Html, note, shortened, table, tag
from tfshard.report.media import as_text, media_type, tensor_as_png
from tfshard.report.sampling import SplitSample
from tfshard.schemas import Feature, Schema
from tfshard.schemas.labels import LabelsByPath, field_path, labels_by_path
from tfshard.schemas.tensors import contains_type

MAX_MEDIA_BYTES = 12_000_000  # of the page, before base64
_RECORDS = 12  # of all splits
_MIN_RECORDS = 4  # of each split
_MAX_FEATURES = 40
_MAX_MEDIA = 4  # of one value
_MAX_ITEMS = 8
_MAX_CHARACTERS = 240

_Media = list[tuple[str, bytes]]  # each with its type


def records_section(schema: Schema, splits: Sequence[SplitSample]) -> Content:
    count = max(_MIN_RECORDS, _RECORDS // len(splits))
    places = [(split, int(number)) for split in splits for number in split.numbers[:count].tolist()]
    columns = [
        [
            value
            for split in splits
            if split.sample
            for value in feature_values(split.sample.column(at).slice(0, count), feature)
        ]
        for at, feature in enumerate(schema)
    ]
    media = [[list(islice(_media_in(v), _MAX_MEDIA)) for v in column] for column in columns]
    shown = sorted(range(len(schema)), key=lambda at: not any(media[at]))[:_MAX_FEATURES]
    budgets = {split.name: _MediaBudget(MAX_MEDIA_BYTES // len(splits)) for split in splits}
    rows = []
    for row in sorted(range(len(places)), key=lambda r: (places[r][0].colour, places[r][1])):
        split, number = places[row]
        cells = [
            budgets[split.name].embed(media[at][row], columns[at][row], schema.features[at])
            if media[at][row]
            else _cell(columns[at][row], schema.features[at])
            for at in shown
        ]
        rows.append([[split_label(split.name, split.colour), f" {number:,}"], *cells])
    names = [schema.features[at].name for at in shown]
    cut = f" Only {len(shown)} of the {len(schema):,} features are shown."
    message = note(
        "Chosen at random, each with its number in its split.", cut * (len(shown) < len(schema))
    )
    if not any(map(any, media)):
        return [message, tag("div.panel.records", table(["record", *names], rows, 1 + len(names)))]
    return [message, tag("div.gallery", (_card(names, row) for row in rows))]


def _card(names: list[str], row: Sequence[Content]) -> Html:
    pairs = ([tag("dt", name), tag("dd", cell)] for name, cell in zip(names, row[1:], strict=True))
    return tag("article.panel", tag("h3", row[0]), tag("dl", pairs))


class _MediaBudget:
    """Embeds one split's images and sounds, until they have taken its share of the bytes."""

    def __init__(self, size: int) -> None:
        self._left = size

    def embed(self, media: _Media, value: Any, feature: Feature) -> Html:
        parts = []
        for kind, data in media:
            if len(data) > self._left:
                parts.append(tag("em", "too large to include"))
                continue
            self._left -= len(data)
            source = f"data:{kind};base64,{base64.b64encode(data).decode()}"
            if kind.startswith("image/"):
                parts.append(tag("img", src=source, alt=f"{feature.name}: {kind}"))
            else:
                parts.append(tag("audio", src=source, controls="", preload="metadata"))
        if isinstance(value, np.ndarray) and value.dtype == np.uint8:
            return tag("div.media", parts, note(f"uint8 {list(value.shape)}"))
        return tag("div.media", parts, note(_cell(value, feature)))


def _media_in(value: Any) -> Iterator[tuple[str, bytes]]:
    if isinstance(value, bytes):
        if kind := media_type(value):
            yield kind, value
    elif isinstance(value, np.ndarray) and value.dtype.kind != "O":
        if png := tensor_as_png(value):
            yield "image/png", png
    elif isinstance(value, dict | list | tuple | np.ndarray):
        items = value.values() if isinstance(value, dict) else getattr(value, "flat", value)
        for item in islice(items, _MAX_ITEMS):
            yield from _media_in(item)


def _cell(value: Any, feature: Feature) -> Html:
    if value is None:
        return tag("em", "null")
    if labels := labels_by_path(feature):
        value = _with_names(value, labels, "")
    text = as_text(value) if isinstance(value, str | bytes) else None
    if text == "":
        return tag("em", "empty")
    exact = contains_type(feature.type, pa.types.is_float64)
    text = text or _value_text(value, exact, _MAX_CHARACTERS)
    return tag("span.text" + ".long" * (len(text) > 40), shortened(text, _MAX_CHARACTERS))


def _with_names(value: Any, labels: LabelsByPath, path: str) -> Any:
    """Returns a value with the names of its labels, as far as `_value_text` shows its items."""
    if isinstance(value, dict):
        return {
            key: _with_names(own, labels, field_path(path, str(key))) for key, own in value.items()
        }
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim == 1):
        shown = [_with_names(item, labels, path) for item in value[:_MAX_ITEMS]]
        return [*shown, *[None] * (len(value) - len(shown))]
    names = labels.get(path, ())
    return (
        names[value] if isinstance(value, int | np.integer) and 0 <= value < len(names) else value
    )


def _value_text(value: Any, exact: bool, room: int) -> str:
    """Returns a value as text that stops soon after `room` characters, however large it is."""
    if value is None or value is np.ma.masked:
        return "null"
    if isinstance(value, str | bytes):
        if (text := as_text(value)) is not None:
            return f'"{shortened(text, room)}"'
        assert isinstance(value, bytes)
        start = shortened(value[:9].hex(), 16)
        return f"{media_type(value) or start} ({size_text(len(value))})"
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float):  # 0.1, not the 0.10000000149011612 that a float32 widens to
        return str(value if exact else np.float32(value))
    if isinstance(value, np.ndarray) and value.ndim != 1:
        return f"shape {list(value.shape)}: {_value_text(value.ravel(), exact, room)}"
    if not isinstance(value, dict | list | tuple | np.ndarray):
        return str(value)
    parts = []
    for item in islice(value, _MAX_ITEMS):
        if room <= 0:
            break
        if isinstance(value, dict):
            parts.append(f"{item}: {_value_text(value[item], exact, room)}")
        else:
            parts.append(_value_text(item, exact, room))
        room -= len(parts[-1]) + 2
    if len(parts) < len(value):
        parts.append(f"… {counted(len(value), 'item')}")
    return ("{%s}" if isinstance(value, dict) else "[%s]") % ", ".join(parts)
