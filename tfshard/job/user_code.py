"""The user's own code: importing it, sending it to workers, and knowing it again."""

import ast
import dis
import hashlib
import io
import marshal
import os
import sys
import sysconfig
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import (
    decode_source,
    find_spec,
    module_from_spec,
    resolve_name,
    spec_from_file_location,
)
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle

_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
# cloudpickle gives each class that it sends by value a random id, as the last argument but one.
_CLASS_MAKERS = ("_make_skeleton_class", "_make_skeleton_enum")
# Compressed bytes. A larger package is a library, and every step of the graph would hold a copy.
_LARGEST_SENT = 250_000

_Sources = dict[str, tuple[str, bytes]]  # by module name: its file's name, and compressed text


def import_own(name: str) -> ModuleType:
    """Imports a module by its name, also from the working folder, or by its path."""
    try:
        return _import(name)
    except SystemExit as error:  # it would end the command with the module's status
        raise ImportError(
            f"{name} exits when it is imported. Move that code under `if __name__ == '__main__':`."
        ) from error


def _import(name: str) -> ModuleType:
    file = Path(name).resolve() if name.endswith(".py") else None
    folder = str(file.parent) if file else os.getcwd()
    if folder not in sys.path:
        sys.path.insert(0, folder)
    if file is None:
        return import_module(name)
    known = _file_of(file.stem)
    if known and Path(known).resolve() == file:
        return import_module(file.stem)
    # Its name is another module's, such as that of a file in another folder, or `tokenize`.
    alias = f"{file.stem.replace('.', '_')}_{hashlib.sha256(file.read_bytes()).hexdigest()[:8]}"
    spec = spec_from_file_location(alias, file)
    assert spec and spec.loader
    module = sys.modules[alias] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def own_files(start: ModuleType | None) -> dict[str, str]:
    """The files by module name that are not installed, among `start` and all that it imports."""
    return _own_files([start.__name__] if start else [])


def _own_files(names: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    pending = list(names)
    seen = {""}
    while pending:
        if (name := pending.pop()) in seen or name.partition(".")[0] == "tfshard":
            continue
        seen.add(name)
        file = _file_of(name)
        if file and file.endswith(".py") and not file.startswith(_INSTALLED):
            with suppress(OSError, SyntaxError):
                pending += _imports(name, file)
                found[name] = file
    return dict(sorted(found.items()))


def _file_of(name: str) -> str | None:
    """Runs no code, so it also serves for what a function would import only once it is called."""
    if module := sys.modules.get(name):
        file = getattr(module, "__file__", None)
        return file if isinstance(file, str) else None
    top, *parts = name.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    for part in parts:
        folders = list(spec.submodule_search_locations or ()) if spec else []
        spec = PathFinder.find_spec(part, folders)
    return spec.origin if spec else None


def _imports(name: str, file: str) -> Iterator[str]:
    """Names that may be modules which this one uses."""
    above = name.rpartition(".")[0]
    package = name if Path(file).name == "__init__.py" else above
    yield above
    for node in ast.walk(ast.parse(Path(file).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                yield (base := resolve_name("." * node.level + (node.module or ""), package))
                yield from (f"{base}.{alias.name}" for alias in node.names)
    for value in list(vars(sys.modules[name]).values()) if name in sys.modules else ():
        if isinstance(value, ModuleType):
            yield value.__name__
        elif callable(value) and isinstance(home := getattr(value, "__module__", None), str):
            yield home


def pack(function: Any, files: dict[str, str]) -> tuple[bytes, str]:
    """The pickled function, and a fingerprint of its code and of the values that it uses.

    With its code inside the pickle, and the source of the user's modules that this code imports
    when it is called, it runs on workers that lack them.
    """
    try:
        with _by_value([sys.modules[n] for n in files if n in sys.modules and n != "__main__"]):
            (pickled, imported), digest = _dumps(function), _digest(function)
    except Exception:  # it holds something that only an import can make
        (pickled, imported), digest = _dumps(function), _digest(function)
        imported += files
    needed = _own_files(name for name in imported if name != "__main__")
    if needed:
        pickled = cloudpickle.dumps(_WithSources(pickled, _sources(needed)))
    hashes = (hashlib.sha256(Path(f).read_bytes()).digest() for f in (files | needed).values())
    return pickled, hashlib.sha256(digest + b"".join(hashes)).hexdigest()


def _sources(files: dict[str, str]) -> _Sources:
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
        return _unpack, self._arguments


def _unpack(pickled: bytes, sources: _Sources) -> Any:
    _SENT.add(sources)
    return cloudpickle.loads(pickled)


class _SentModules:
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
        """Tracebacks show their lines through this."""
        return decode_source(zlib.decompress(self._sources[name][1]))


_SENT = _SentModules()


@contextmanager
def _by_value(modules: list[ModuleType]) -> Iterator[None]:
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
    """The pickle, and names that may be modules which the code in it imports."""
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
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and reduced is not NotImplemented:  # sent by value
            self.imported += _imports_in(value.__code__, value.__globals__.get("__package__"))
        return reduced


def _imports_in(code: CodeType, package: str | None) -> Iterator[str]:
    """From bytecode, because a notebook's functions have no file."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                yield (base := resolve_name("." * level.argval + step.argval, package))
                yield from (f"{base}.{member}" for member in members.argval or ())
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imports_in(constant, package)


def _digest(value: Any, within: tuple[int, ...] = ()) -> bytes:
    _StablePickler(file := io.BytesIO(), within).dump(value)
    return hashlib.sha256(file.getbuffer()).digest()


class _StablePickler(cloudpickle.Pickler):
    """Leaves out of a pickle what differs from one process to the next. It is never loaded."""

    def __init__(self, file: io.BytesIO, within: tuple[int, ...]) -> None:
        super().__init__(file)
        self._within = within  # the sets that hold the value, which it may refer back to

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:  # else the bytes would tell which equal strings are one object
            return value.encode(errors="surrogatepass")
        if type(value) in (set, frozenset):  # their order follows from the process's hash seed
            if id(value) in self._within:
                return self._within.index(id(value))
            return sorted(_digest(item, (*self._within, id(value))) for item in value)
        if isinstance(value, CodeType):  # a notebook's file name has the kernel's process id
            names = (value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars)
            counts = (value.co_argcount, value.co_kwonlyargcount, value.co_flags)
            text = repr((value.co_code, value.co_exceptiontable, names, counts))
            return [text, *map(_digest, value.co_consts)]
        return None

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, TypeVar):
            return str, (repr(value),)
        if isinstance(reduced, tuple) and getattr(reduced[0], "__name__", "") in _CLASS_MAKERS:
            make, arguments, (members, slots), *rest = reduced
            # A dataclass's docstring spells out its defaults, with addresses and sets' orders.
            state = (members | {"__doc__": None}, slots)
            return make, (*arguments[:-2], None, arguments[-1]), state, *rest
        return reduced
