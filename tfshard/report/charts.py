"""Draws bars and histograms. Labels are HTML, so that they keep their size in a narrow window."""

from collections.abc import Sequence
from typing import Any

from tfshard.amounts import counted, percent, size_text
from tfshard.report.markup import Content, Html, note, tag
from tfshard.report.sampling import SplitSample

_MAX_LISTED_SHARDS = 12
_MAX_COLUMNS = 160


def split_label(name: str, colour: int | None) -> Html:
    return tag("span.split", tag(_coloured("i", colour)), name)


def legend(splits: Sequence[SplitSample]) -> Html:
    return tag("span.legend", (split_label(split.name, split.colour) for split in splits))


def bars(rows: Sequence[tuple[Content, Sequence[tuple[int | None, float]], str]]) -> Html:
    """Draws rows that each have a label, bars as (colour, length from 0 to 1), and an amount."""

    def bar(colour: int | None, length: float) -> Html:
        width = f"width:max(1px,{length:.1%})" if length else "width:0"
        return tag(_coloured("i", colour), style=width)

    return tag(
        "div.bars",
        (
            [tag("span", label), tag("div", (bar(*one) for one in own)), tag("span.n", amount)]
            for label, own, amount in rows
        ),
    )


def histogram(
    counts: Sequence[tuple[SplitSample, Sequence[int], int]], labels: Sequence[str], title: str
) -> Html:
    """Draws each split's counts, as shares of that split's total, over one another."""
    shares = [(split, [count / total for count in own]) for split, own, total in counts if total]
    peak, width = max(max(own) for _, own in shares), len(shares[0][1])
    paths = []
    for split, own in shares:
        steps = "".join(f"V{100 - 100 * share / peak:.1f}h1" for share in own)
        paths.append(tag(f"path.c{split.colour}", tag("title", split.name), d=f"M0 100{steps}V100"))
    return tag(
        "div.histogram",
        tag("div.peak", f"peak {percent(peak, 1)}"),
        _svg(width, paths, f"Histogram of {title}"),
        tag("div.axis", (tag("span", label) for label in labels)),
    )


def shard_sizes(shards: Sequence[dict[str, Any]], colours: dict[str, int]) -> Content:
    """Draws the shards' sizes: as named bars if they are few, and else as columns."""
    largest = max(shard["bytes"] for shard in shards)
    scale = max(1, largest)
    if len(shards) <= _MAX_LISTED_SHARDS:
        rows = [
            (
                shard["path"].rpartition("/")[2],
                [(colours.get(shard["split"]), shard["bytes"] / scale)],
                size_text(shard["bytes"]),
            )
            for shard in shards
        ]
        return tag("div.shards", bars(rows))
    step = -(-len(shards) // _MAX_COLUMNS)
    columns = []
    for at in range(0, len(shards), step):
        group = shards[at : at + step]
        sizes = sorted({f(shard["bytes"] for shard in group) for f in (min, max)})
        name = group[0]["path"] if step == 1 else f"shards {at:,} to {at + len(group) - 1:,}"
        rectangles = [
            tag("rect", x=at // step + 0.1, width=0.8, y=f"{100 - h:.1f}", height=f"{h:.1f}")
            for h in (100 * size / scale for size in sizes)
        ]
        colour = colours.get(group[0]["split"])
        tip = tag("title", f"{name}: {' to '.join(map(size_text, sizes))}")
        columns.append(tag(_coloured("g", colour), tip, rectangles))
    grouped = f"{counted(step, 'shard')}: solid up to the smallest, pale up to the largest."
    return [
        tag("div.peak", f"largest {size_text(largest)}"),
        _svg(len(columns), columns, "Shard sizes"),
        note("In record order. Each bar is ", "one shard." if step == 1 else grouped),
    ]


def _coloured(element: str, colour: int | None) -> str:
    return element if colour is None else f"{element}.c{colour}"


def _svg(width: int, shapes: Content, label: str) -> Html:
    box = f"0 0 {width} 100"
    return tag("svg", shapes, viewBox=box, preserveAspectRatio="none", role="img", aria_label=label)
