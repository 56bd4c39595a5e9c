"""Tells UTF-8 from Windows-1252, by counts that add up over the Partitions of a file."""

import codecs
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from operator import add

import numpy as np
import pyarrow as pa

from tfshard.storage import FileInfo
from tfshard.storage.urls import display_url

ENCODING_ADVICE = "Add --encoding with the file's encoding, such as cp1252, cp1251 or shift_jis"

_UNDEFINED_IN_1252 = (b"\x81", b"\x8d", b"\x8f", b"\x90", b"\x9d")


@dataclass(frozen=True)
class Tally:
    """What the bytes above ASCII look like, in some whole lines."""

    sound: int = 0  # bytes of valid UTF-8 sequences
    broken: int = 0  # the other ones
    foreign: int = 0  # broken ones that Western European text would not have

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(add, astuple(self), astuple(other)))

    @property
    def encoding(self) -> str:
        """Text that is neither counts as UTF-8, so that its broken lines are reported."""
        # Windows-1252 forms a valid UTF-8 sequence now and then, by accident.
        western = self.broken > 50 * self.sound and self.broken > 4 * self.foreign
        return "cp1252" if western else "utf-8"


def tally(data: bytes) -> Tally:
    if data.isascii():
        return Tally()
    high = np.frombuffer(data, np.uint8) > 127
    count = int(np.count_nonzero(high))
    if is_utf8(data):
        return Tally(sound=count)
    broken = len(data) - len(data.decode(errors="ignore").encode())
    # Accents come singly or in pairs, while other scripts fill whole words with such bytes.
    crowded = int(np.count_nonzero(high[2:] & high[1:-1] & high[:-2]))
    return Tally(count - broken, broken, crowded + sum(map(data.count, _UNDEFINED_IN_1252)))


def is_utf8(data: bytes) -> bool:
    """Checks without a copy, and without the GIL."""
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    text = pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(data)])
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def decode_either(data: bytes) -> str:
    """Text whose encoding is not settled yet: UTF-8 where it is valid, else Windows-1252."""
    return data.decode(errors="tfshard.cp1252")


def files_in_1252(tallies: Iterable[tuple[FileInfo, Tally]]) -> list[FileInfo]:
    """The files whose Partitions, taken together, look like Windows-1252."""
    totals: defaultdict[FileInfo, Tally] = defaultdict(Tally)
    for file, counts in tallies:
        totals[file] += counts
    return [file for file, counts in totals.items() if counts.encoding == "cp1252"]


def assumed_1252(file: FileInfo) -> str:
    """The warning for a file whose Tally chose Windows-1252."""
    return (
        f"{display_url(file.url)} is not UTF-8, and was read as Windows-1252. "
        "Add --encoding if it is something else."
    )


def _as_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("tfshard.cp1252", _as_1252)
