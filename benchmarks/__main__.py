"""The command line."""

import argparse
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks import peers, report, results
from benchmarks.bench import Bench
from benchmarks.chart import chart
from benchmarks.inputs import Inputs
from benchmarks.prepare import prepare
from benchmarks.run import run
from benchmarks.sections import SECTIONS, codec, conversion, need_peers
from benchmarks.workers import ROOT

_CACHE = Path.home() / ".cache" / "tfshard"
_CHARTED = (codec.ENCODE, codec.DECODE, codec.BATCHES, conversion.CONVERT, conversion.ONE_PASS)


def _sections(text: str) -> list[str]:
    if unknown := [name for name in text.split(",") if name not in SECTIONS]:
        raise argparse.ArgumentTypeError(f"{unknown[0]} is none of {', '.join(SECTIONS)}")
    return text.split(",")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description="tfshard and its peers.")
    add = parser.add_argument
    add(
        "command",
        nargs="?",
        default="run",
        choices=["run", "prepare", "render"],
        help="measure (the default); only install peers and build tables; write the page and chart",
    )
    add("--only", type=_sections, default=list(SECTIONS), help=f"some of {', '.join(SECTIONS)}")
    add("--scale", type=float, default=1.0, help="multiplies the number of rows (default: 1)")
    add("--repeats", type=int, default=5, help="the most runs for a median (default: 5)")
    add("--scratch", type=Path, default=_CACHE / "benchmark", help="for tables and outputs")
    add("--peers", type=Path, default=_CACHE / "peers", help="the peers' environment")
    add("--results", type=Path, default=ROOT / "benchmarks" / "results.json", help="a JSON file")
    add("--page", type=Path, default=ROOT / "docs" / "performance.md", help="what render updates")
    return parser


def render(path: Path, page: Path) -> None:
    saved = results.load(path)
    if not saved:
        sys.exit(f"error: {path} holds no results. Run the benchmark first.")
    ordered = {name: saved[name] for name in SECTIONS if name in saved}
    figures = [figure for section in ordered.values() for figure in section.figures]
    charted = [figure for measure in _CHARTED for figure in figures if figure.measure == measure]
    picture = page.with_suffix(".svg")
    picture.write_text(chart(charted), "utf-8")
    text = f"![tfshard's speed beside its peers']({picture.name})\n\n{report.markdown(ordered)}"
    page.write_text(report.between_markers(page.read_text("utf-8"), text), "utf-8")


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if not (options.scale > 0 and options.repeats > 0):
        parser.error("--scale and --repeats must be above 0")
    if options.command == "render":
        render(options.results, options.page)
        return
    scratch, python = options.scratch.resolve(), Path(sys.executable)
    if need_peers(options.only):
        python = peers.install(options.peers.resolve())
    inputs = Inputs(scratch / "tables", options.scale)
    if options.command == "prepare":
        prepare(inputs)
        return
    scratch.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="outputs-", dir=scratch) as outputs,
        closing(Bench(inputs, Path(outputs), python, options.repeats)) as bench,
    ):
        if failed := run(bench, options.only, options.results):
            sys.exit(f"error: these sections failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
