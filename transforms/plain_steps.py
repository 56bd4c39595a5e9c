"""Twins of `beam.Map` and `beam.FlatMap` that cost a small job less to build and to start."""

from collections.abc import Callable, Iterable
from typing import Any

import apache_beam as beam


class StatelessDoFn(beam.DoFn):
    """A DoFn with no state, timers or type hints, which Beam then need not search it for."""

    def __dir__(self) -> list[str]:
        # To find state and timers, Beam reads the signature of each listed method, eight times.
        return ["process"]

    def infer_output_type(self, input_type: Any) -> Any:
        return Any


def flat_map_step(step: Callable[..., Iterable[Any]], *arguments: Any) -> beam.ParDo:
    """Returns a FlatMap of `step(element, *arguments)`. An argument may be a side input."""
    return beam.ParDo(_Call(step, gives_many=True), *arguments)


def map_step(step: Callable[..., Any], *arguments: Any) -> beam.ParDo:
    """Returns a Map of `step(element, *arguments)`. An argument may be a side input."""
    return beam.ParDo(_Call(step, gives_many=False), *arguments)


class _Call(StatelessDoFn):
    def __init__(self, step: Callable[..., Any], gives_many: bool) -> None:
        self._step, self._gives_many = step, gives_many

    def process(self, element: Any, *arguments: Any) -> Any:
        result = self._step(element, *arguments)
        return result if self._gives_many else [result]
