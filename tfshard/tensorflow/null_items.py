"""Finds, before any batch is parsed, the nulls inside lists that a plan has no filler for."""

import warnings
from collections.abc import Callable, Sequence

from tfshard.amounts import counted
from tfshard.codec.measure import count_null_items
from tfshard.errors import DataError, quoted
from tfshard.reader.dataset import Dataset
from tfshard.tensorflow.dataset_files import DatasetFiles
from tfshard.tensorflow.parse_plan import ParsedColumn, ParsePlan

_MOST_SCANNED_BYTES = 256 << 20

_Found = list[tuple[ParsedColumn, int]]  # each with its number of nulls


def require_fillers(
    plan: ParsePlan, source: DatasetFiles, open_dataset: Callable[..., Dataset]
) -> None:
    """Raises DataError for a null that has no filler. Warn if only a long read could tell."""
    found, uncounted = _from_statistics(plan, source)
    if uncounted and not found:
        size = sum(file.bytes for files in source.splits.values() for file in files)
        if size <= _MOST_SCANNED_BYTES:
            found = _scan(uncounted, open_dataset)
        else:
            warnings.warn(
                "this dataset does not say whether its lists of text or bools hold a null, which "
                f"would stop an epoch at its batch. To be safe, pass {_defaults(uncounted)}.",
                stacklevel=3,
            )
    if found:
        raise DataError(
            f"{_problem(found)} Say what a null becomes, as in "
            f"{_defaults([column for column, _ in found])}, or leave the feature out with columns=."
        )


def warn_of_null_items(plan: ParsePlan, source: DatasetFiles) -> None:
    """Warns of the nulls at which emitted code, which has no `defaults`, would fail."""
    if found := _from_statistics(plan, source)[0]:
        warnings.warn(
            f"{_problem(found)} This code fails at such a batch, until you put a value in place of "
            "the filler None in that column's line of parse().",
            stacklevel=3,
        )


def _from_statistics(plan: ParsePlan, source: DatasetFiles) -> tuple[_Found, list[ParsedColumn]]:
    """Returns the columns that would fail, and those of which the statistics cannot tell."""
    found, uncounted = [], []
    sequences = {feature.name for feature in source.schema if feature.sequence}
    for column in plan.columns:
        if column.fails_on_null is None:
            continue
        figures = source.split_statistics.get(column.feature)
        if figures and figures.counts_null_items:
            if count := (figures.null_items or {}).get(column.fails_on_null):
                found.append((column, count))
        # A key that marks nulls is inferred as a feature of its own. A null step needs no such key.
        elif column.feature in sequences or not source.is_inferred:
            uncounted.append(column)
    return found, uncounted


def _scan(columns: Sequence[ParsedColumn], open_dataset: Callable[..., Dataset]) -> _Found:
    totals = [0] * len(columns)
    with open_dataset(columns=list(dict.fromkeys(c.feature for c in columns))) as dataset:
        for batch in dataset.arrow_batches():
            counts = {f.name: count_null_items(f, batch[f.name]) or {} for f in dataset.schema}
            for at, column in enumerate(columns):
                totals[at] += counts[column.feature].get(str(column.fails_on_null), 0)
    return [(column, total) for column, total in zip(columns, totals, strict=True) if total]


def _problem(found: _Found) -> str:
    listed = ", and ".join(
        f"column {quoted(column.name)} has {counted(count, 'null')} inside a list"
        for column, count in found
    )
    return f"{listed}, which a tensor of text or bools cannot hold."


def _defaults(columns: Sequence[ParsedColumn]) -> str:
    fillers = {column.name: False if column.dtype == "bool" else "" for column in columns}
    return f"defaults={fillers}"
