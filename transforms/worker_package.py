"""Packs the running tfshard, however it was installed, so that pip can install it on a worker."""

import os
import platform
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from tfshard._version import VERSION
from tfshard.errors import TfshardError, UsageError, printable

# An editable install keeps these in separate folders.
_PACKAGES = ("tfshard", "tfshard.schemas", "tfshard.transforms", "tfshard.pipelines")
_CORE = "tfshard/codec/_core.abi3.so"
_CORE_SOURCES = "tfshard/codec/core/"
# The extras that workers use. They get the libraries of those that the launcher has installed.
_WORKER_EXTRAS = [
    "adbc",
    "avro",
    "bigquery",
    "delta",
    "huggingface",
    "iceberg",
    "postgresql",
    "s3",
    "sqlite",
]
_WORKER_GLIBC = 36  # 2.36: Beam's images are Debian 12

_SETUP = """\
from setuptools import Extension, find_packages, setup

core = Extension(
    "tfshard.codec._core",
    {sources!r},
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    extra_compile_args=["-std=c11", "-O3", "-fvisibility=hidden"],
    py_limited_api=True,
)
setup(
    name="tfshard",
    version={version!r},
    packages=find_packages(),
    package_data={{"": ["*.*"]}},
    install_requires={requirements!r},
    ext_modules=[core],
)
"""


def write_package(folder: Path, machine: str | None, pinned: bool) -> Path:
    """Writes a wheel if our C core runs on Linux on `machine`, or else a zip of the source.

    `pinned` requires the versions of the libraries that are installed here, since the shards'
    bytes depend on them. The file holds no time, so that a runner can cache it.
    """
    files, requirements = dict(_installed_files()), list(dict.fromkeys(_requirements(pinned)))
    core = files.get(_CORE)
    files = {name: data for name, data in files.items() if not name.endswith((".so", ".pyd"))}
    if machine and core and _runs_on(core, machine):
        return _write_wheel(folder, files | {_CORE: core}, requirements, machine)
    return _write_source_zip(folder, files, requirements)


def _installed_files() -> Iterator[tuple[str, bytes]]:
    """Yields the path in the package, and the content, of each of tfshard's files."""
    for package in _PACKAGES:
        spec = util.find_spec(package)
        assert spec and spec.origin
        root = Path(spec.origin).parent
        for path in root.rglob("*"):
            parts = path.relative_to(root).parts
            if path.is_file() and not any(p.startswith((".", "__pycache__")) for p in parts):
                yield "/".join([*package.split("."), *parts]), path.read_bytes()


def _requirements(pinned: bool) -> Iterator[str]:
    for requirement in map(Requirement, metadata.requires("tfshard") or ()):
        if requirement.name == "wheel":  # only the launcher needs it
            continue
        marker, requirement.marker = requirement.marker, None
        installed = None
        with suppress(metadata.PackageNotFoundError):
            installed = Version(metadata.version(requirement.name))
        extras = _WORKER_EXTRAS if installed else [""]
        if marker and not any(marker.evaluate({"extra": extra}) for extra in extras):
            continue
        if pinned and installed and not installed.is_devrelease:
            yield f"{requirement.name}=={installed.public}"
        else:
            yield str(requirement)


def _runs_on(core: bytes, machine: str) -> bool:
    """Returns whether the compiled core would load on a Linux worker of that architecture."""
    here = (sys.platform, platform.machine(), platform.libc_ver()[0])
    needed = max(map(int, re.findall(rb"GLIBC_2\.(\d+)", core)), default=0)
    return here == ("linux", machine, "glibc") and needed <= _WORKER_GLIBC


def _write_wheel(
    folder: Path, files: dict[str, bytes], requirements: list[str], machine: str
) -> Path:
    tag, info = f"cp311-abi3-linux_{machine}", f"tfshard-{VERSION}.dist-info"
    described = ["Metadata-Version: 2.1", "Name: tfshard", f"Version: {VERSION}"]
    files = files | {
        f"{info}/METADATA": _lines(*described, *(f"Requires-Dist: {r}" for r in requirements)),
        f"{info}/WHEEL": _lines(
            "Wheel-Version: 1.0", "Generator: tfshard", "Root-Is-Purelib: false", f"Tag: {tag}"
        ),
    }
    with tempfile.TemporaryDirectory() as tree:
        for name, data in files.items():
            Path(tree, name).parent.mkdir(parents=True, exist_ok=True)
            Path(tree, name).write_bytes(data)
        # The command line is the only interface that `wheel` declares public.
        command = [sys.executable, "-P", "-m", "wheel", "pack", "--dest-dir", str(folder), tree]
        environment = os.environ | {"SOURCE_DATE_EPOCH": "0"}
        packed = subprocess.run(command, env=environment, capture_output=True, text=True)
    if packed.returncode:
        reason = packed.stderr.strip().rpartition("\n")[2]
        raise TfshardError(f"tfshard could not be packed for the workers: {printable(reason)}.")
    return folder / f"tfshard-{VERSION}-{tag}.whl"


def _write_source_zip(folder: Path, files: dict[str, bytes], requirements: list[str]) -> Path:
    sources = sorted(n for n in files if n.startswith(_CORE_SOURCES) and n.endswith(".c"))
    if not sources:
        raise UsageError(
            "this tfshard's C core would not run on the workers, and its source is not installed. "
            "Build deploy/Dockerfile, and give Beam --sdk_container_image=IMAGE "
            "--sdk_location=container."
        )
    setup = _SETUP.format(sources=sources, version=VERSION, requirements=requirements)
    files = files | {"setup.py": setup.encode()}
    name = f"tfshard-{VERSION}"
    with zipfile.ZipFile(folder / f"{name}.zip", "w") as archive:
        for path, data in sorted(files.items()):
            entry = zipfile.ZipInfo(f"{name}/{path}")
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return folder / f"{name}.zip"


def _lines(*lines: str) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
