"""The plainest ways to put the same bytes somewhere else on the disk."""

import shutil
import subprocess
from pathlib import Path

from benchmarks.contenders.parts import fsync


def copy(source: Path, folder: Path) -> None:
    fsync(shutil.copyfile(source, folder / source.name))


def tar(source: Path, folder: Path) -> None:
    subprocess.run(["tar", "-cf", folder / "all.tar", "-C", source, "."], check=True)
    fsync(folder / "all.tar")
