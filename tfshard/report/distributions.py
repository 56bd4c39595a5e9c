"""Chooses and builds the charts that suit a feature's sampled values."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tfshard.amounts import counted, percent, size_text
from tfshard.checks.description import number_text
from tfshard.codec.buffers import nulls_of
from tfshard.codec.lists import unnest
from tfshard.reader.values.arrays import Array, to_numpy
from tfshard.report import charts
from tfshard.report.markup import Content, Html, note, shortened, tag
from tfshard.report.media import as_text, media_type
from tfshard.report.sampling import SplitSample
from tfshard.schemas import Feature
from tfshard.schemas.label_numbers import NO_LABEL
from tfshard.schemas.labels import labels_by_path
from tfshard.schemas.layout import is_bytes
from tfshard.schemas.schema import Labels
from tfshard.schemas.tensors import is_list, is_shaped

Value = TypeVar("Value", bound=Hashable)
Label = Callable[[float], str]

_TOP_VALUES = 6
_TOP_LABELS = 20
_MAX_BINS = 32
_MAX_VALUES = 200_000  # of one split, in one chart
_TAIL_SHARE = 0.01  # of the values at either end, which may be left out to show the rest
_OUTLIER_DISTANCE = 2  # times the range of the rest: a tail that reaches further is left out


def feature_charts(feature: Feature, at: int, splits: Sequence[SplitSample]) -> Iterator[Html]:
    """Yields the charts of the feature that is column `at` of each split's sample."""
    if columns := [split.sample.column(at) for split in splits if split.sample]:
        charted = _FeatureCharts([split for split in splits if split.sample], feature)
        yield from charted.charts(columns, "", outermost=True)


class _FeatureCharts:
    """Builds one feature's charts. Each list that its methods take has an item for each split."""

    def __init__(self, splits: Sequence[SplitSample], feature: Feature) -> None:
        self._splits, self._feature = splits, feature
        self._labels = labels_by_path(feature)

    def charts(self, arrays: list[pa.Array], field: str, outermost: bool = False) -> Iterator[Html]:
        type, tensor = arrays[0].type, self._feature.tensor
        if all(array.null_count == len(array) for array in arrays):
            return
        if isinstance(type, pa.BaseExtensionType):
            yield from self.charts([array.storage for array in arrays], field)
        elif tensor and is_shaped(type):
            yield from self.charts([array.flatten()[0] for array in arrays], field, outermost)
        elif pa.types.is_struct(type):
            children = [array.flatten() for array in arrays]
            for at, child in enumerate(type):
                name = f"{field}/{child.name}" if field else child.name
                yield from self.charts([own[at] for own in children], name)
        elif is_list(type) or pa.types.is_map(type):
            parts = [unnest(array) for array in arrays]
            yield from self.charts([items for _, items in parts], field)
            lengths = [_without_nulls(np.diff(p[0]), a) for p, a in zip(parts, arrays, strict=True)]
            if outermost and np.ptp(np.concatenate(lengths)):
                chart = self._number_chart(lengths, _count_label)
                yield self._figure(field, "items in a record", chart)
        elif field in self._labels:
            numbers = [_subsample(_without_nulls(to_numpy(array), array)) for array in arrays]
            what, chart = self._class_chart(numbers, self._labels[field])
            yield self._figure(field, what + _subsample_note(arrays), chart)
        elif is_bytes(type):
            values = [
                _subsample(_without_nulls(to_numpy(array), array)).tolist() for array in arrays
            ]
            what, chart = self._string_chart(values)
            yield self._figure(field, what + _subsample_note(arrays), chart)
        elif not pa.types.is_fixed_size_binary(type):
            numbers = [_subsample(_without_nulls(_as_numbers(array), array)) for array in arrays]
            drawn = self._number_chart(numbers, _label_for(type))
            yield self._figure(field, "values" + _subsample_note(arrays), drawn)

    def _figure(self, field: str, what: str, content: Content) -> Html:
        return tag("figure", tag("figcaption", f"{field}: {what}" if field else what), content)

    def _string_chart(self, values: list[list[str | bytes]]) -> tuple[str, Content]:
        """Returns a caption and a chart: of the commonest values if they repeat, else of sizes."""
        counts = [Counter(own) for own in values]
        total = sum(counts, Counter[str | bytes]())
        common = [value for value, _ in total.most_common(_TOP_VALUES)]
        repeats = len(total) <= _TOP_VALUES or len(total) < 0.9 * total.total()
        distinct = counted(len(total), "distinct value")
        if repeats and all(as_text(value) is not None for value in common):
            return distinct, self._top_values(counts, common, _text_label)
        kinds = {media_type(value) for value in total if isinstance(value, bytes)}
        media = ", ".join(sorted(kind for kind in kinds if kind))
        sizes = [np.array([len(_encoded(value)) for value in own], np.int64) for own in values]
        chart = self._number_chart(sizes, _size_label)
        return f"{media} sizes, {len(total):,} distinct".lstrip(), chart

    def _class_chart(self, numbers: list[Array], names: Labels) -> tuple[str, Content]:
        """Returns a caption, and a chart of the commonest labels by their names."""
        counts = [Counter(own.tolist()) for own in numbers]
        total = sum(counts, Counter[int]())
        common = sorted(total, key=lambda number: (-total[number], number))[:_TOP_LABELS]

        def label(number: int) -> Content:
            if 0 <= number < len(names):
                return _text_label(names[number])
            return tag("em", "no label" if number == NO_LABEL else f"unnamed {number}")

        seen = sum(0 <= number < len(names) for number in total)
        hidden = len(total) - len(common)
        rest = note(f"Not drawn: {counted(hidden, 'rarer label')}.") if hidden else None
        what = f"{seen:,} of {counted(len(names), 'label')} seen"
        return what, [self._top_values(counts, common, label), rest]

    def _top_values(
        self, counts: list[Counter[Value]], chosen: list[Value], label: Callable[[Value], Content]
    ) -> Html:
        totals = [max(1, own.total()) for own in counts]
        shares = [[c[value] / n for c, n in zip(counts, totals, strict=True)] for value in chosen]
        peak, whole = max(map(max, shares)), sum(own.total() for own in counts)
        return charts.bars(
            [
                (
                    label(value),
                    [(s.colour, share / peak) for s, share in zip(self._splits, own, strict=True)],
                    percent(sum(count[value] for count in counts), whole),
                )
                for value, own in zip(chosen, shares, strict=True)
            ]
        )

    def _number_chart(self, values: list[Array], label: Label) -> Content:
        everything = np.concatenate(values)
        left_out = {"NaN": np.isnan(everything).sum(), "infinite": np.isinf(everything).sum()}
        values = [own[np.isfinite(own)] for own in values]
        finite = np.sort(np.concatenate(values))
        distinct = np.unique(finite)
        chart = None
        if len(distinct) > _TOP_VALUES:
            low, high = _range_to_draw(finite)
            left_out[f"below {label(low)}"] = (finite < low).sum()
            left_out[f"above {label(high)}"] = (finite > high).sum()
            chart = self._histogram(values, low, high, label)
        elif len(distinct):
            counts = [Counter(own.tolist()) for own in values]
            chart = self._top_values(counts, distinct.tolist(), label)
        omitted = ", ".join(f"{count:,} {what}" for what, count in left_out.items() if count)
        return [chart, note(f"Not drawn: {omitted}.") if omitted else None]

    def _histogram(self, values: list[Array], low: float, high: float, label: Label) -> Html:
        bins = min(_MAX_BINS, max(8, round(2 * sum(map(len, values)) ** (1 / 3))))
        inside = [own[(own >= low) & (own <= high)] for own in values]
        if isinstance(low, int) and isinstance(high, int):
            # Each bin spans equally many whole numbers. Unsigned, no difference overflows.
            width = _bin_width(high - low + 1, bins)
            bins, base = (high - low) // width + 1, np.uint64(low % 2**64)
            places = [(own.astype(np.uint64) - base) // np.uint64(width) for own in inside]
            middle: float = (low + high) // 2
        else:
            scale = max(abs(low), abs(high))  # high - low may be infinite
            start, span = low / scale, high / scale - low / scale
            places = [np.minimum((own / scale - start) / span * bins, bins - 1) for own in inside]
            middle = low / 2 + high / 2
        counts = [
            (split, np.bincount(own.astype(np.int64), minlength=bins).tolist(), len(all_own))
            for split, own, all_own in zip(self._splits, places, values, strict=True)
        ]
        labels = [label(low), label(middle), label(high)]
        fitting = labels if sum(map(len, labels)) <= 36 else labels[::2]
        return charts.histogram(counts, fitting, self._feature.name)


def _bin_width(span: int, bins: int) -> int:
    """Returns a whole width that cuts `span` into about that many bins.

    It prefers one that fills the last bin: a part of a bin would look like a dip.
    """
    if span <= _MAX_BINS:
        return 1
    widths = [-(-span // count) for count in range(bins - bins // 4, bins + bins // 4 + 1)]
    return min(widths, key=lambda width: round(-span % width / width, 1))


def _range_to_draw(ascending: Array) -> tuple[float, float]:
    """Returns the values' range without far outliers, which would press the rest into one bin."""
    skip = int(len(ascending) * _TAIL_SHARE)
    least, low, high, most = ascending[[0, skip, -1 - skip, -1]].tolist()
    if low == high:
        return least, most
    reach = _OUTLIER_DISTANCE * (high - low)
    return low if low - least > reach else least, high if most - high > reach else most


def _without_nulls(values: Array, array: pa.Array) -> Array:
    nulls = nulls_of(array)
    return values if nulls is None else values[~nulls]


def _subsample(values: Array) -> Array:
    # At random: a fixed stride could meet only one channel of an image.
    if len(values) <= _MAX_VALUES:
        return values
    return values[np.random.default_rng(0).choice(len(values), _MAX_VALUES, replace=False)]


def _subsample_note(arrays: list[pa.Array]) -> str:
    many = any(len(array) - array.null_count > _MAX_VALUES for array in arrays)
    return f" (a sample of up to {_MAX_VALUES:,} a split)" if many else ""


def _as_numbers(array: pa.Array) -> Array:
    """Returns the values as numbers. Times become ticks of their unit, as in Statistics."""
    if pa.types.is_decimal(array.type):
        array = array.cast(pa.float64(), safe=False)
    values = to_numpy(array)
    if values.dtype.kind in "mM":
        return values.view(np.int64)
    if values.dtype.kind == "b":
        return values.view(np.uint8)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return values.astype(np.float64) if values.dtype.kind == "f" else values


def _label_for(type: pa.DataType) -> Label:
    if pa.types.is_boolean(type):
        return lambda value: "true" if value else "false"
    return lambda value: number_text(value, type)


def _count_label(value: float) -> str:
    return f"{value:,}"


def _size_label(size: float) -> str:
    return size_text(size) if size > 9999 else f"{size:,} B"


def _text_label(value: str | bytes) -> Content:
    text = shortened(as_text(value) or "", 80)
    return tag("span.text", text, title=text) if text else tag("em", "empty")


def _encoded(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else value
