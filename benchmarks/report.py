"""Formats results as Markdown."""

import math
import re

from benchmarks.results import Figure, Results, Runs, Section

START, END = "<!-- results: start -->", "<!-- results: end -->"


def number(value: float) -> str:
    """Format a number with at least three significant digits, and never an exponent."""
    if value == int(value):
        return f"{value:,.0f}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def amount(value: float, unit: str) -> str:
    return number(value) + (unit if unit in ("x", "%") else f" {unit}")


def _target(figure: Figure) -> str:
    if figure.met is None:
        return ""
    if figure.least is None:
        bounds = f"≤ {figure.most:,g}"
    elif figure.most is None:
        bounds = f"≥ {figure.least:,g}"
    else:
        bounds = f"{figure.least:,g} to {figure.most:,g}"
    unit = figure.unit if figure.unit in ("x", "%") else f" {figure.unit}"
    return f"{bounds}{unit}: {'met' if figure.met else '**missed**'}"


def _runs(runs: Runs) -> str:
    text, count = f"{runs.who}: {runs.rows:,} rows in {amount(runs.median, 's')}", len(runs.seconds)
    return f"{text} ({count} {'run' if count == 1 else 'runs'})" if runs.has_fewer_runs else text


def table(section: Section) -> str:
    lines = ["| Measure | Table | Result | Target | Times |", "|---|---|--:|---|---|"]
    measures = [figure.measure for figure in section.figures]
    for figure in sorted(section.figures, key=lambda figure: measures.index(figure.measure)):
        result, times = amount(figure.value, figure.unit), "; ".join(map(_runs, figure.runs))
        lines.append(
            f"| {figure.measure} | {figure.table} | {result} | {_target(figure)} | {times} |"
        )
    if section.failure:
        lines += ["", f"**This section failed before its end**, with {section.failure}."]
    return "\n".join(lines)


def markdown(results: Results) -> str:
    parts, setting = [], None
    for name, section in results.items():
        if section.setting != setting:
            setting = section.setting
            parts.append(
                f"The figures below are from {setting.hardware}, at scale {setting.scale:g}, with "
                f"{setting.repeats} runs to a median.\n\n"
                f"- Ours: {setting.versions}."
                + (f"\n- The peers': {setting.peer_versions}." if setting.peer_versions else "")
            )
        command = f"`python -m benchmarks --only {name}`"
        parts += [f"### {section.title}", command, table(section)]
    return "\n\n".join(parts)


def between_markers(page: str, text: str) -> str:
    pattern = f"{re.escape(START)}.*{re.escape(END)}"
    page, count = re.subn(pattern, lambda _: f"{START}\n\n{text}\n\n{END}", page, flags=re.DOTALL)
    if not count:
        raise ValueError(f"the page has no {START} and {END}")
    return page
