"""A user's CSV files in the folder `in`, which are added, corrected, removed and renamed."""

import itertools
import os
from pathlib import Path

from support.dataset_model import HEADER, Version
from support.jobs import text_file

USERS = ["al", "bea", "cleo", "dmitri", "eve", "fatima", "gus", "hannelore"]


def stamp(path):
    status = path.lstat()
    content = os.readlink(path) if path.is_symlink() else path.read_bytes()
    return content, status.st_ino, status.st_mtime_ns


def files_below(folder):
    return {Path(above, name) for above, _, names in os.walk(folder) for name in names}


class ChangingFiles:
    """Each file has a link in the folder `links`. The ids of day n start at 10 times n."""

    def __init__(self, random):
        self._random, self._clock = random, itertools.count(1_700_000_000)
        self.days = 0
        self.versions = {}  # by name
        self.stamps = {}  # of all the user's files, which no job may change

    def keep(self, path):
        self.stamps[path] = stamp(path)

    def add(self):
        ids = range(10 * self.days, 10 * self.days + self._random.randint(3, 8))
        # The first score is no null, so that any choice of files gives the same types.
        lines = [f"{ids[0]},al,5\n", *map(self._line, ids[1:])]
        self._write(f"day-{self.days}.csv", lines + ["1,bad\n"] * self._random.randint(0, 1))
        self.days += 1

    def correct(self):
        """Changes, removes or inserts a row, which may be a bad one. Or it only saves the file."""
        name = self._random.choice(sorted(self.versions))
        lines = self.versions[name].text.splitlines(keepends=True)[1:]
        at, day = self._random.randint(1, len(lines)), int(lines[0].split(",")[0])
        new = self._random.choice([[], ["2,bad\n"], *[[self._line(day + 9)]] * 2])
        lines[at : at + self._random.randint(0, 1)] = new
        self._write(name, lines)

    def remove(self):
        if len(self.versions) > 1:
            self._forget(self._random.choice(sorted(self.versions))).unlink()

    def rename(self):
        old = self.versions[self._random.choice(sorted(self.versions))]
        name = f"{self._random.choice('az')}-{next(self._clock)}.csv"
        self._forget(old.name).rename(Path("in", name))
        self._note(old._replace(name=name))

    def _line(self, id):
        score = self._random.choice(["", self._random.randint(-99, 99)])
        return f"{id},{self._random.choice(USERS)},{score}\n"

    def _write(self, name, lines):
        version = Version(name, next(self._clock), HEADER + "".join(lines))
        os.utime(text_file(Path("in", name), version.text), (version.modified,) * 2)
        self._note(version)

    def _note(self, version):
        link = Path("links", f"to-{version.name}")
        if version.name not in self.versions:
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(f"../in/{version.name}")
        self.versions[version.name] = version
        self.keep(Path("in", version.name))
        self.keep(link)

    def _forget(self, name):
        path, link = Path("in", name), Path("links", f"to-{name}")
        link.unlink()
        del self.versions[name], self.stamps[path], self.stamps[link]
        return path
