"""A digest of code and its values that is the same in every process."""

import hashlib
import io
from types import CodeType
from typing import Any, TypeVar

import cloudpickle

from tfshard.job.cached_functions import is_cached, is_importable, reduce_cached

# cloudpickle gives each class that it sends by value a random id, as the last argument but one.
_CLASS_MAKERS = ("_make_skeleton_class", "_make_skeleton_enum")


def stable_digest(value: Any, within: tuple[int, ...] = ()) -> bytes:
    """Hashes a value's pickle. It is part of a job's identity, so its bytes must not change."""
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
            return sorted(stable_digest(item, (*self._within, id(value))) for item in value)
        if isinstance(value, CodeType):  # a notebook's file name has the kernel's process id
            names = (value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars)
            counts = (value.co_argcount, value.co_kwonlyargcount, value.co_flags)
            text = repr((value.co_code, value.co_exceptiontable, names, counts))
            return [text, *map(stable_digest, value.co_consts)]
        return None

    def reducer_override(self, value: Any) -> Any:
        if is_cached(value) and not is_importable(value):  # or else its file's hash counts
            return reduce_cached(value)
        reduced = super().reducer_override(value)
        if isinstance(value, TypeVar):
            return str, (repr(value),)
        if isinstance(reduced, tuple) and getattr(reduced[0], "__name__", "") in _CLASS_MAKERS:
            make, arguments, (members, slots), *rest = reduced
            # A dataclass's docstring spells out its defaults, with addresses and sets' orders.
            state = (members | {"__doc__": None}, slots)
            return make, (*arguments[:-2], None, arguments[-1]), state, *rest
        return reduced
