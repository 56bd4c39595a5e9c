"""Builds the section that compares the dataset, A, with another one, B."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from tfshard.amounts import counted
from tfshard.checks.comparison import ComparedDataset, Comparison, FeatureComparison
from tfshard.report import charts
from tfshard.report.distributions import feature_charts
from tfshard.report.features import MAX_CARDS, first_charts, statistics_table
from tfshard.report.markup import Content, Html, note, shortened, table, tag
from tfshard.report.sampling import SplitSample
from tfshard.schemas import Feature
from tfshard.schemas.casting import CAST_ERRORS, cast
from tfshard.schemas.label_numbers import renumbering
from tfshard.schemas.labels import labels_by_path, merged_labels, with_labels, with_room_for_labels
from tfshard.schemas.schema import describe_feature
from tfshard.schemas.widening import widen

_COLOURS = {"A": 2, "B": 3}  # not those of the first two splits
_MAX_SPLITS = 100
_MAX_RANKED = 12

_Side = tuple[Feature, SplitSample]  # a sample of just that feature


def comparison_section(comparison: Comparison) -> Content:
    sides = {"A": comparison.a, "B": comparison.b}
    labels = {label: charts.split_label(label, colour) for label, colour in _COLOURS.items()}
    counts = table(["split", *labels.values(), "B - A"], comparison.split_rows()[-_MAX_SPLITS:])
    ranked = [
        (tag("span", f.name, title=f.name), [(None, f.distance)], f"{f.distance:.3f}")
        for f in comparison.features[:_MAX_RANKED]
        if f.distance is not None
    ]
    carded, rest = comparison.features[:MAX_CARDS], comparison.features[MAX_CARDS:]
    rows = [[f.name, _type_text(f), _distance_text(f)] for f in rest]
    return [
        [note(labels[label], " is ", side.path, ".") for label, side in sides.items()],
        tag(
            "div.pair",
            tag("div.panel", counts),
            tag("div.panel.missing", note("Largest distances"), charts.bars(ranked))
            if ranked
            else None,
        ),
        note(comparison.sampling_text()),
        tag("div.cards", (_card(feature, comparison) for feature in carded)),
        tag(
            "details",
            tag("summary", f"{counted(len(rest), 'more feature')}, without charts"),
            tag("div.panel", table(["feature", "type", "distance"], rows, 2)),
        )
        if rest
        else None,
    ]


def _card(each: FeatureComparison, comparison: Comparison) -> Html:
    pairs = {"A": (each.a, comparison.a), "B": (each.b, comparison.b)}
    sides = [
        (feature, _sample_of(feature, label, dataset))
        for label, (feature, dataset) in pairs.items()
        if feature and dataset.sample.count
    ]
    return tag(
        "article.panel",
        tag("header", tag("h3", each.name), tag("b", _distance_text(each))),
        tag("code", _type_text(each)),
        first_charts(_charts(sides)),
        statistics_table([side for side in sides if each.name in side[1].statistics]),
    )


def _sample_of(feature: Feature, label: str, dataset: ComparedDataset) -> SplitSample:
    sample, numbers = dataset.sample, np.zeros(0, np.int64)
    batch = pa.record_batch([sample.column(feature.name)], [feature.name])
    figures = sample.statistics, sample.measured
    return SplitSample(label, _COLOURS[label], dataset.records, numbers, batch, *figures)


def _charts(sides: Sequence[_Side]) -> Iterator[Html]:
    """Draws the sides over one another, or apart if no type holds the values of both."""
    if len(sides) == 2:
        (a, _), (b, _) = sides
        if bool(a.tensor) == bool(b.tensor) and (type := widen(a.type, b.type)) is not None:
            with suppress(*CAST_ERRORS):
                joint = _joint_feature(a, b, type)
                return feature_charts(joint, 0, [_as(joint, *side) for side in sides])
    return chain.from_iterable(feature_charts(feature, 0, [own]) for feature, own in sides)


def _joint_feature(a: Feature, b: Feature, type: pa.DataType) -> Feature:
    """Returns a feature for the values of both. It has names only where both have some."""
    in_a, in_b = labels_by_path(a), labels_by_path(b)
    shared = {p: names for p, names in merged_labels(in_a, in_b).items() if p in in_a and p in in_b}
    return with_room_for_labels(with_labels(replace(a, type=type), shared))


def _as(joint: Feature, own: Feature, side: SplitSample) -> SplitSample:
    assert side.sample
    column = side.sample[0]
    if numbering := renumbering(labels_by_path(own), labels_by_path(joint)):
        column, faults = numbering(column, own.name, 1)
        if faults:
            raise pa.ArrowInvalid("a number without a name")
    return replace(side, sample=pa.record_batch([cast(column, joint.type)], ["values"]))


def _type_text(each: FeatureComparison) -> str:
    a, b = (shortened(describe_feature(own), 80) if own else "" for own in (each.a, each.b))
    if a and b:
        return f"{a} in A; {b} in B" if each.change else a
    return f"{a or b}, only in {'A' if a else 'B'}"


def _distance_text(each: FeatureComparison) -> str:
    return "" if each.distance is None else f"distance {each.distance:.3f}"
