"""Asides: bytes in a staging file that are no records, and of which a step reads just some.

An Aside is its sections, and then a table. That has the start of each section and the end of the
last, each with the CRC32C of all bytes before it. So any range of sections can be checked.
"""

from collections.abc import Iterable

import msgspec
import numpy as np

from tfshard.codec import crc32c
from tfshard.storage import Writer

EDGE_BYTES = 16  # of an entry in the table


class Aside(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Where an Aside lies."""

    file: str  # in the staging folder
    start: int
    size: int  # of the sections
    sections: int
    crc: int  # of the sections and the table

    @property
    def stop(self) -> int:
        return self.start + self.size + EDGE_BYTES * (self.sections + 1)


def write_aside(out: Writer, file: str, sections: Iterable[bytes | memoryview]) -> Aside:
    start, size, crc = out.size, 0, 0
    edges, waiting = [(0, 0)], bytearray()
    for section in sections:
        size, crc = size + len(section), crc32c(section, crc)
        edges.append((size, crc))
        waiting += section
        if len(waiting) >= 1 << 20:  # most sections are too small for a write of their own
            out.write(waiting)
            waiting = bytearray()
    table = np.array(edges, np.int64).tobytes()
    out.write(waiting + table)
    return Aside(file, start, size, len(edges) - 1, crc32c(table, crc))
