"""Figures, their targets, and the JSON file that keeps them."""

import os
import platform
import re
import statistics
from pathlib import Path

import msgspec


class Runs(msgspec.Struct, frozen=True, omit_defaults=True):
    """One contender's times for one task."""

    who: str
    rows: int
    seconds: tuple[float, ...]
    has_fewer_runs: bool = False  # than were asked for, because it is slow

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def rate(self) -> float:
        return self.rows / self.median


class Figure(msgspec.Struct, frozen=True, omit_defaults=True):
    measure: str
    table: str
    value: float
    unit: str
    least: float | None = None  # the target
    most: float | None = None
    runs: tuple[Runs, ...] = ()

    @property
    def met(self) -> bool | None:
        if self.least is None and self.most is None:
            return None
        is_enough = self.least is None or self.value >= self.least
        return is_enough and (self.most is None or self.value <= self.most)


def speedup(measure: str, table: str, ours: Runs, peer: Runs, least: float | None = None) -> Figure:
    """Return the ratio of rows a second, so that a very slow peer may be given fewer rows."""
    return Figure(measure, table, ours.rate / peer.rate, "x", least, runs=(ours, peer))


def slowdown(measure: str, table: str, ours: Runs, base: Runs, most: float | None = None) -> Figure:
    return Figure(measure, table, ours.median / base.median, "x", most=most, runs=(ours, base))


class Setting(msgspec.Struct, frozen=True):
    hardware: str
    versions: str
    peer_versions: str
    scale: float
    repeats: int


class Section(msgspec.Struct, frozen=True):
    title: str
    setting: Setting
    figures: tuple[Figure, ...]
    seconds: float
    failure: str | None = None


Results = dict[str, Section]


def load(path: Path) -> Results:
    return msgspec.json.decode(path.read_bytes(), type=Results) if path.exists() else {}


def save(path: Path, name: str, section: Section) -> None:
    """Replace one whole section, so that no ratio spans two runs."""
    text = msgspec.json.format(msgspec.json.encode(load(path) | {name: section}), indent=1)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.new")
    draft.write_bytes(text + b"\n")
    draft.replace(path)


def hardware() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    count = len(os.sched_getaffinity(0))
    return f"{count} cores of {(models or [platform.machine()])[0]}, {memory:.0f} GiB, Linux"
