"""Prints the comparison of two datasets, for `tfshard diff`."""

from tfshard.amounts import percent
from tfshard.checks.comparison import ComparedDataset, Comparison, FeatureComparison
from tfshard.cli.output import show
from tfshard.errors import printable
from tfshard.schemas import Feature
from tfshard.schemas.schema import describe_feature
from tfshard.text_table import table_text


def show_comparison(comparison: Comparison) -> None:
    a, b = comparison.a, comparison.b
    for label, side in (("A", a), ("B", b)):
        show(printable(f"{label}: {side.path} ({side.description.format_text})"))
    show("\n" + table_text(["split", "A", "B", "change"], comparison.split_rows()))
    if changes := [_change_cells(each) for each in comparison.features if each.change]:
        show("\n" + table_text(["feature", "schema", "in A", "in B"], changes, text_columns=4))
    else:
        show("\nThey have the same features and types.")
    rows = [
        [f.name, _nulls(f.a, a), _nulls(f.b, b), "" if f.distance is None else f"{f.distance:.3f}"]
        for f in comparison.features
    ]
    show("\n" + table_text(["feature", "nulls in A", "nulls in B", "distance"], rows))
    show("\n" + comparison.sampling_text())


def _change_cells(each: FeatureComparison) -> list[str]:
    types = (describe_feature(own) if own else "" for own in (each.a, each.b))
    return [each.name, each.change or "", *types]


def _nulls(feature: Feature | None, side: ComparedDataset) -> str:
    if feature is None:
        return "absent"
    nulls = side.nulls(feature.name)
    share = percent(nulls, side.sample.measured)
    if not side.has_exact_nulls:
        return f"about {share}"
    return f"{nulls:,} ({share})" if nulls else "0"
