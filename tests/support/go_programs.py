"""Builds the servers that are written in Go, once: Beam's Prism runner and the GCS emulator.

Run this file to do so ahead of time.
"""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path


def install_prism():
    # Not the installed Beam's version: its Go module may come out later than its Python package.
    return _install("github.com/apache/beam/sdks/v2/go/cmd/prism", "v2.78.0")


def install_fake_gcs():
    return _install("github.com/fsouza/fake-gcs-server", "v1.56.1")


def _install(package, version):
    name, folder = package.rpartition("/")[2], Path.home() / ".cache" / "tfshard" / "bin"
    program = folder / f"{name}-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / f".{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test processes may start together
        if not program.exists():
            if not shutil.which("go"):
                raise RuntimeError(f"{name} is built with Go: install it, and try again")
            # Without inlining and debug information, the build takes a third less.
            flags = ["-gcflags=all=-l -dwarf=false", "-ldflags=-s -w"]
            command = ["go", "install", *flags, f"{package}@{version}"]
            subprocess.run(command, env=os.environ | {"GOBIN": str(folder)}, check=True)
            (folder / name).rename(program)
    return program


if __name__ == "__main__":
    print(install_prism(), install_fake_gcs(), sep="\n")
