"""Builds the sections on features and on missing values."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from tfshard.amounts import counted, percent
from tfshard.checks.description import feature_cells, number_text
from tfshard.report import charts
from tfshard.report.distributions import feature_charts
from tfshard.report.markup import Content, Html, note, shortened, table, tag
from tfshard.report.sampling import SplitSample
from tfshard.schemas import Feature, Schema
from tfshard.schemas.labels import labels_by_path
from tfshard.schemas.statistics import Statistics, add_statistics

MAX_CARDS = 200
_MAX_CHARTS = 6  # of one feature
_MAX_MISSING = 24
_MAX_LABELS = 1000
_STATISTICS = ["missing", "NaNs", "min", "mean", "max", "length"]


def features_section(schema: Schema, splits: Sequence[SplitSample]) -> Content:
    """Returns a card for each of the first features, and a table of the others."""
    totals = add_statistics(split.statistics for split in splits)
    size = sum(figures.bytes for figures in totals.values())
    measured = sum(split.measured for split in splits)
    carded = schema.features[:MAX_CARDS] if measured else ()
    cards = [_card(feature, at, splits, totals, size) for at, feature in enumerate(carded)]
    rest = [
        [
            *feature_cells(f)[:2],
            *(_statistics_cells(f, totals[f.name], measured) if f.name in totals else ()),
        ]
        for f in schema.features[len(carded) :]
    ]
    listed = tag("div.panel", table(["feature", "type", *_STATISTICS * bool(measured)], rest, 2))
    if cards and rest:
        summary = f"{counted(len(rest), 'more feature')}, without charts, the splits taken together"
        listed = tag("details", tag("summary", summary), listed)
    return [tag("div.cards" + ".wide" * (len(splits) > 2), cards), listed if rest else None]


def _card(
    feature: Feature,
    at: int,
    splits: Sequence[SplitSample],
    totals: dict[str, Statistics],
    size: int,
) -> Html:
    name, type, stored = feature_cells(feature)
    type = f"{type} {stored}" if feature.tensor else type
    share = percent(totals.get(name, Statistics()).bytes, size)
    drawn = first_charts(feature_charts(feature, at, splits))
    if not drawn and any(split.sample for split in splits):
        drawn = [note("The sample has nothing to draw.")]
    return tag(
        "article.panel",
        tag("header", tag("h3", name), tag("code", type, title=f"stored as: {stored}")),
        drawn,
        _label_lists(feature),
        statistics_table([(feature, split) for split in splits if name in split.statistics]),
        note(f"{share} of the bytes"),
    )


def _label_lists(feature: Feature) -> Iterator[Html]:
    """Yields each list of a feature's names with their numbers, folded away."""
    for path, names in labels_by_path(feature).items():
        rows = [[str(at), shortened(name, 80)] for at, name in enumerate(names[:_MAX_LABELS])]
        first = f"The first {len(rows):,} of " * (len(rows) < len(names))
        summary = first + counted(len(names), "label") + f" of {path}" * bool(path)
        yield tag("details", tag("summary", summary), table(["number", "name"], rows, 2))


def first_charts(all_charts: Iterable[Html]) -> list[Html]:
    """Returns as many of a feature's charts as fit a card."""
    drawn = list(islice(all_charts, _MAX_CHARTS + 1))
    if len(drawn) > _MAX_CHARTS:
        drawn[-1] = note("Its other fields are not drawn.")
    return drawn


def statistics_table(splits: Sequence[tuple[Feature, SplitSample]]) -> Html:
    """Returns a table with a column for each split if they fit the card, or else a row for each."""
    cells = [
        _statistics_cells(feature, split.statistics[feature.name], split.measured)
        for feature, split in splits
    ]
    names = [charts.split_label(split.name, split.colour) for _, split in splits]
    lines = [line for line in zip(_STATISTICS, *cells, strict=True) if any(line[1:])]
    if len(splits) <= 3:
        return table(["", *names], lines)
    header, *rows = zip(*lines, strict=True)
    return table(["", *header], ([name, *row] for name, row in zip(names, rows, strict=True)))


def _statistics_cells(feature: Feature, figures: Statistics, records: int) -> list[str]:
    lengths = dict.fromkeys((figures.min_length, figures.max_length))
    # The numbers of labels are no amounts, and mean others in another dataset.
    amounts = (figures.min, figures.mean, figures.max) if feature.labels is None else (None,) * 3
    return [
        percent(figures.nulls, records),
        f"{figures.nans:,}" if figures.nans else "",
        *(number_text(value, feature.type) for value in amounts),
        " to ".join(f"{length:,}" for length in lengths if length is not None),
    ]


def missing_values_section(schema: Schema, splits: Sequence[SplitSample]) -> Content:
    splits = [split for split in splits if split.measured]
    totals = add_statistics(split.statistics for split in splits)
    measured = sum(split.measured for split in splits)
    names = [name for name in schema.names if name in totals and totals[name].nulls]
    names.sort(key=lambda name: -totals[name].nulls)
    whole = all(split.measured == split.records for split in splits)
    records = counted(measured, "record" if whole else "sampled record")
    if not names:
        return tag("p", f"No feature is null in {records}.")
    rows = [
        (
            tag("span", name, title=name),
            [(s.colour, s.statistics.get(name, Statistics()).nulls / s.measured) for s in splits],
            f"{totals[name].nulls:,} ({percent(totals[name].nulls, measured)})",
        )
        for name in names[:_MAX_MISSING]
    ]
    message = f"Nulls in {records}: {len(names):,} of {len(schema):,} features"
    cut = f" These {len(rows)} have the most." * (len(rows) < len(names))
    return [
        note(f"{message} {'has' if len(names) == 1 else 'have'} some.{cut}"),
        tag("div.panel.missing", charts.bars(rows)),
    ]
