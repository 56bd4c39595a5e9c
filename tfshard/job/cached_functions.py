"""Pickles a function under `functools.cache` by its code. cloudpickle would send only its name."""

import sys
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

_CACHED = type(cache(len))


def is_cached(value: Any) -> bool:
    return isinstance(value, _CACHED)


def is_importable(cached: Any) -> bool:
    """Whether its name leads to it. That of a script's, a closure's or `cache(load)` does not."""
    module = getattr(cached, "__module__", "__main__")
    found: Any = sys.modules.get(module)
    for name in getattr(cached, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is cached and module != "__main__"


def reduce_cached(cached: Any) -> tuple[Any, ...]:
    """Returns how to make it again, with an empty cache."""
    return _with_cache, (cached.__wrapped__, cached.cache_parameters())


def _with_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)
