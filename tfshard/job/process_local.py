"""Objects that the steps of a local run share with their launcher, though Beam pickles them."""

import uuid
from typing import Any
from weakref import WeakValueDictionary


class ProcessLocal:
    """Unpickles as the same object in its own process, and as a new default one in any other."""

    def __init__(self) -> None:
        self._token = uuid.uuid4().hex
        _ALIVE[self._token] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (type(self), self._token)


_ALIVE: WeakValueDictionary[str, ProcessLocal] = WeakValueDictionary()


def _find(kind: type[ProcessLocal], token: str) -> ProcessLocal:
    return _ALIVE.get(token) or kind()
