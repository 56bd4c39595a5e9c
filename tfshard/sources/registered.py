"""Loads the sources that tfshard.registry names."""

from functools import cache
from importlib import import_module

from tfshard.registry import INTERNAL_SOURCES, SOURCES
from tfshard.sources.source import Source

OpaqueSource = Source[object, object, object]  # as the engine sees any source


@cache
def source_named(format: str) -> OpaqueSource:
    """Returns the source that reads a format, and imports it on first use."""
    source: OpaqueSource = import_module((SOURCES | INTERNAL_SOURCES)[format].module).SOURCE
    return source


def format_by_magic(head: bytes) -> str | None:
    """Returns the format whose source recognises a file's first bytes, if there is one."""
    return next((format for format in SOURCES if source_named(format).recognises(head)), None)
