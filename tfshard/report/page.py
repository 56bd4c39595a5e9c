"""Builds the page: its head, its overview, and its sections in order."""

from collections.abc import Sequence
from importlib.resources import files

from tfshard._version import VERSION
from tfshard.amounts import counted, percent, size_text
from tfshard.checks.comparison import Comparison
from tfshard.checks.description import DatasetDescription, totals_of
from tfshard.report import charts
from tfshard.report.comparison import comparison_section
from tfshard.report.features import features_section, missing_values_section
from tfshard.report.markup import Content, Html, note, table, tag
from tfshard.report.problems import bad_rows_section, warnings_section
from tfshard.report.records import records_section
from tfshard.report.sampling import SplitSample
from tfshard.storage import Store, basename, redact

REPORT_PREFIX = "<!doctype html>\n<!-- tfshard report -->\n"  # marks a file as ours to replace
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src data:; "
    "base-uri 'none'; form-action 'none'"
)
_MAX_SPLITS = 100


def render_page(
    store: Store,
    description: DatasetDescription,
    splits: Sequence[SplitSample],
    comparison: Comparison | None,
) -> str:
    schema, manifest = description.schema, description.manifest
    sampled, measured = any(s.sample for s in splits), any(s.measured for s in splits)
    contents: dict[str, Content] = {
        "Comparison": comparison_section(comparison) if comparison else None,
        "Shards": _shards_section(description, splits),
        "Warnings": warnings_section(description),
        "Bad rows": bad_rows_section(store, description),
        "Features": [_sampling_note(description, splits), features_section(schema, splits)],
        "Missing values": missing_values_section(schema, splits) if measured else None,
        "Sample records": records_section(schema, splits) if sampled else None,
    }
    sections = {title: content for title, content in contents.items() if content}
    name = basename(redact(description.url))
    if manifest and description.url.endswith("/_manifest.json"):
        name = basename(redact(description.folder))
    origin = f"commit {manifest.commit}" if manifest else "no manifest"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_CONTENT_SECURITY_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{name}: tfshard report"),
        tag("link", rel="icon", href="data:,"),  # or a browser asks the server for one
        tag("style", Html(files("tfshard.report").joinpath("style.css").read_text("utf-8"))),
    )
    body = tag(
        "body",
        tag(
            "header",
            tag("div", tag("h1", name), note(f"Format: {description.format_text} · {origin}")),
            tag("nav", (tag("a", title, href=f"#{_anchor(title)}") for title in sections)),
        ),
        tag(
            "main",
            _overview(description),
            (tag("section", tag("h2", t), own, id=_anchor(t)) for t, own in sections.items()),
        ),
        tag("footer", note(f"Made by tfshard {VERSION}. This page holds values from the data.")),
    )
    return f"{REPORT_PREFIX}{tag('html', head, body, lang='en')}\n"


def _anchor(title: str) -> str:
    return title.lower().replace(" ", "-")


def _overview(description: DatasetDescription) -> Html:
    totals = totals_of(description.shards)
    counts = {
        "record": totals["records"],
        "feature": len(description.schema),
        "split": len(description.splits()),
        "shard": len(description.shards),
    }
    tiles = [counted(count, noun).split(" ") for noun, count in counts.items()]
    tiles.append([size_text(totals["bytes"]), "on disk"])
    return tag("div.tiles", (tag("div.panel", tag("b", big), " ", small) for big, small in tiles))


def _shards_section(description: DatasetDescription, splits: Sequence[SplitSample]) -> Content:
    colours = {split.name: split.colour for split in splits}
    by_split, records = description.splits(), totals_of(description.shards)["records"]
    rows: list[list[Content]] = []
    for name, shards in list(by_split.items())[:_MAX_SPLITS]:
        own, sizes = totals_of(shards), [shard["bytes"] for shard in shards] or [0]
        rows.append(
            [
                charts.split_label(name, colours.get(name)),
                f"{own['records']:,}",
                percent(own["records"], records),
                f"{len(shards):,}",
                *map(size_text, (own["bytes"], min(sizes), max(sizes))),
            ]
        )
    header = ["split", "records", "share", "shards", "size", "smallest", "largest"]
    rest = len(by_split) - len(rows)
    more = note(f"tfshard info lists the other {rest:,}.") if rest else None
    ordered = [shard for shards in by_split.values() for shard in shards]
    return tag(
        "div.pair",
        tag("div.panel", table(header, rows), more),
        tag("div.panel", charts.shard_sizes(ordered, colours)) if ordered else None,
    )


def _sampling_note(description: DatasetDescription, splits: Sequence[SplitSample]) -> Html:
    """Returns a note on which records the charts and the figures describe."""
    if not splits:
        return note("The dataset has no records.")
    filled = sum(bool(totals_of(own)["records"]) for own in description.splits().values())
    sentences = [f"Only the {len(splits)} largest splits are shown."] * (len(splits) < filled)
    records, taken = sum(s.records for s in splits), sum(len(s.numbers) for s in splits)
    if not description.holds_records:
        sentences.append(
            "These are Parquet files, so this is what the manifest knows. For charts and sample "
            "records, turn them into TFRecords with tfshard convert."
        )
        return note(" ".join(sentences))
    if taken == records:
        sentences.append(f"Charts and figures are from all {counted(records, 'record')}.")
    else:
        each = ", ".join(f"{len(s.numbers):,} of {s.records:,} in {s.name}" for s in splits)
        sentences.append(f"Charts are from a random sample of the records: {each}.")
        if all(split.measured == split.records for split in splits):
            sentences.append("The figures below them are from all records.")
        else:
            sentences.append("The figures and the missing values are from that sample too.")
    if len(splits) > 1:
        sentences.append("Each split is drawn as shares of its own values.")
    return note(" ".join(sentences), charts.legend(splits) if len(splits) > 1 else None)
