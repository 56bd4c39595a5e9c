"""Pickles the user's function with its code, so that it runs on workers that lack that code."""

import dis
import hashlib
import io
import marshal
import sys
import threading
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from importlib.util import decode_source, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from tfshard.job.cached_functions import is_cached, is_importable, reduce_cached
from tfshard.job.stable_digest import stable_digest
from tfshard.job.user_modules import find_user_modules

# Compressed bytes. A larger package is a library, and every step of the graph would hold a copy.
_LARGEST_SENT = 250_000

# cloudpickle has one list of the modules to pickle by value, for all threads.
_PICKLING = threading.RLock()

_Sources = dict[str, tuple[str, bytes]]  # by module name: its file's name, and compressed text


def pickle_function(function: Any, files: dict[str, str]) -> tuple[bytes, str]:
    """Returns the pickled function, and a fingerprint of its code and of the values it uses.

    The modules in `files` are pickled by value. The user's modules that the code imports only
    when it is called go along as source.
    """
    modules = [sys.modules[name] for name in files if name in sys.modules and name != "__main__"]
    with _PICKLING:
        try:
            with _pickling_by_value(modules):
                (pickled, imported), digest = _dumps(function), stable_digest(function)
        except Exception:  # it holds something that only an import can make
            (pickled, imported), digest = _dumps(function), stable_digest(function)
            imported += files
    needed = find_user_modules(name for name in imported if name != "__main__")
    if needed:
        pickled = cloudpickle.dumps(_WithSources(pickled, _read_sources(needed)))
    hashes = (hashlib.sha256(Path(f).read_bytes()).digest() for f in (files | needed).values())
    return pickled, hashlib.sha256(digest + b"".join(hashes)).hexdigest()


def _read_sources(files: dict[str, str]) -> _Sources:
    """Returns the compressed text of the modules, except those of packages too large to send."""
    texts = {name: zlib.compress(Path(file).read_bytes()) for name, file in files.items()}
    sizes: Counter[str] = Counter()
    for name, text in texts.items():
        sizes[name.partition(".")[0]] += len(text)
    return {
        name: (files[name], text)
        for name, text in texts.items()
        if sizes[name.partition(".")[0]] <= _LARGEST_SENT
    }


class _WithSources:
    """Unpickles as the function itself, once its modules can be imported."""

    def __init__(self, pickled: bytes, sources: _Sources) -> None:
        self._arguments = (pickled, sources)

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_with_sources, self._arguments


def _load_with_sources(pickled: bytes, sources: _Sources) -> Any:
    _IMPORTER.add(sources)
    return cloudpickle.loads(pickled)


class _SentModuleImporter:
    """Imports from sent source. It is asked last, so a worker's own installation comes first."""

    def __init__(self) -> None:
        self._sources: _Sources = {}

    def add(self, sources: _Sources) -> None:
        if any(self._sources.get(name, source) != source for name, source in sources.items()):
            # A worker that outlives a job must not run that job's modules for the next.
            for name, module in list(sys.modules.items()):
                if getattr(module, "__loader__", None) is self:
                    del sys.modules[name]
        self._sources |= sources
        if self not in sys.meta_path:
            sys.meta_path.append(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        file = self._sources[name][0] if name in self._sources else ""
        has_members = any(other.startswith(f"{name}.") for other in self._sources)
        if not file and not has_members:
            return None
        is_package = has_members or Path(file).name == "__init__.py"
        spec = ModuleSpec(name, self, origin=file or None, is_package=is_package)  # type: ignore[arg-type]
        spec.has_location = bool(file)
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if (name := module.__name__) in self._sources:  # else a folder with no __init__.py
            exec(compile(self.get_source(name), self._sources[name][0], "exec"), vars(module))

    def get_source(self, name: str) -> str:
        """Returns a module's text, from which tracebacks show their lines."""
        return decode_source(zlib.decompress(self._sources[name][1]))


_IMPORTER = _SentModuleImporter()


@contextmanager
def _pickling_by_value(modules: list[ModuleType]) -> Iterator[None]:
    known = cloudpickle.list_registry_pickle_by_value()
    added = [module for module in modules if module.__name__ not in known]
    try:
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        yield
    finally:
        for module in added:
            with suppress(ValueError):
                cloudpickle.unregister_pickle_by_value(module)


def _dumps(value: Any) -> tuple[bytes, list[str]]:
    """Returns the pickle, and the names that the code in it imports, some of them modules."""
    pickler = _TraceablePickler(file := io.BytesIO())
    pickler.dump(value)
    return file.getvalue(), pickler.imported


class _TraceablePickler(cloudpickle.Pickler):
    """Keeps the code's file name, which cloudpickle drops and the user's traceback needs."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.imported: list[str] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        by_value = cloudpickle.list_registry_pickle_by_value
        if is_cached(value) and (not is_importable(value) or value.__module__ in by_value()):
            return reduce_cached(value)
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and reduced is not NotImplemented:  # sent by value
            self.imported += _imported_by_code(value.__code__, value.__globals__.get("__package__"))
        return reduced


def _imported_by_code(code: CodeType, package: str | None) -> Iterator[str]:
    """Yields the names that code imports. It reads bytecode, as a notebook has no file."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                yield (base := resolve_name("." * level.argval + step.argval, package))
                yield from (f"{base}.{member}" for member in members.argval or ())
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imported_by_code(constant, package)
