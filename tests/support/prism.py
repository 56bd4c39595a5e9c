"""Builds Prism, Beam's portable runner, once.

Run this file to do so ahead of time.
"""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

PRISM = "github.com/apache/beam/sdks/v2/go/cmd/prism"
# Not the installed Beam's: its Go module may come out later than its Python package.
PRISM_VERSION = "v2.78.0"


def install_prism():
    folder = Path.home() / ".cache" / "tfshard" / "bin"
    program = folder / f"beam-prism-{PRISM_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / ".prism.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test processes may start together
        if not program.exists():
            if not shutil.which("go"):
                raise RuntimeError("Prism is built with Go: install it, and try again")
            command = ["go", "install", f"{PRISM}@{PRISM_VERSION}"]
            subprocess.run(command, env=os.environ | {"GOBIN": str(folder)}, check=True)
            (folder / "prism").rename(program)
    return program


if __name__ == "__main__":
    print(install_prism())
