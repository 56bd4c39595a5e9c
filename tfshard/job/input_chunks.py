"""Input files in chunks, made so that one worker can start a job without looking at each file."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from json.encoder import encode_basestring_ascii as json_string
from typing import NamedTuple, Self

import numpy as np

from tfshard.format.manifest import Snapshot
from tfshard.sources.input_columns import InputColumns
from tfshard.sources.input_file import InputFile
from tfshard.sources.packed_inputs import compress, decompress, pack, unpack

MOST_FOLDERS = 100  # of small files, that a manifest names for one list of inputs
_CHUNK_FILES = 1024
_FILES_PER_ARRAY = 4096  # in the text of the digest, which is part of a job's identity
_SEPARATOR = b", "


class KindRun(NamedTuple):
    """Neighbouring files of one format, split and table."""

    format: str
    split: str | None
    table: int
    files: int


@dataclass(frozen=True, repr=False)
class InputChunk:
    """Neighbouring input files. Each field that has something for every file is compressed."""

    count: int
    total_bytes: int
    kinds: list[KindRun]
    packed_columns: bytes
    packed_sizes: bytes
    packed_text: bytes  # for the digest: a JSON array for each file, with separators
    packed_lengths: bytes  # of those arrays
    list_member: bytes = b""  # its gzip member of the commit's list of inputs, if that is made yet
    snapshots: tuple[Snapshot, ...] = ()
    folders: frozenset[str] = frozenset()  # where the names of its small files start

    @classmethod
    def of(cls, inputs: InputColumns, list_member: bytes = b"") -> Self:
        runs = groupby(zip(inputs.formats, inputs.splits, inputs.tables, strict=True))
        kinds = [KindRun(*kind, len(list(same))) for kind, same in runs]
        arrays = _json_arrays(inputs, kinds)
        return cls(
            len(inputs),
            sum(inputs.sizes),
            kinds,
            pack(inputs),
            compress(np.array(inputs.sizes, np.int64).tobytes()),
            compress(_SEPARATOR.decode().join(arrays).encode()),
            compress(np.fromiter(map(len, arrays), np.int32, len(arrays)).tobytes()),
            list_member,
            tuple(dict.fromkeys(filter(None, inputs.snapshots))),
            _folders(inputs),
        )

    @property
    def nbytes(self) -> int:
        return sum(len(value) for value in vars(self).values() if isinstance(value, bytes))

    def columns(self) -> InputColumns:
        columns: InputColumns = unpack(self.packed_columns)
        return columns

    def sizes(self) -> np.ndarray:
        return np.frombuffer(decompress(self.packed_sizes), np.int64)


def in_columns(inputs: Iterable[InputFile]) -> Iterator[InputColumns]:
    """Streams the inputs, as many at a time as a chunk holds."""
    remaining = iter(inputs)
    while some := list(islice(remaining, _CHUNK_FILES)):
        yield InputColumns.of(some)


def _folders(inputs: InputColumns) -> frozenset[str]:
    """Returns where the small files' names start, or just enough to show that those are many."""
    files = zip(inputs.urls, inputs.names, strict=True)
    return frozenset(
        islice({url.removesuffix(name) for url, name in files if name}, MOST_FOLDERS + 1)
    )


def _json_arrays(inputs: InputColumns, kinds: list[KindRun]) -> list[str]:
    """Returns what `json.dumps` gives for each file's identity, format, name, split and table."""
    # The standard library's JSON, because a file's name need not be valid Unicode.
    urls, sizes, versions = inputs.identities()
    texts = (map(json_string, column) for column in (urls, versions, inputs.names))
    rows = zip(sizes, *texts, strict=True)
    arrays = []
    for kind in kinds:
        format, end = json_string(kind.format), f"{json.dumps(kind.split)}, {kind.table}]"
        arrays += [
            f"[{url}, {size}, {version}, {format}, {name}, {end}"
            for size, url, version, name in islice(rows, kind.files)
        ]
    return arrays


class InputDigest:
    """The SHA-256 of all files' JSON arrays, in outer arrays of 4,096, wherever the chunks end."""

    def __init__(self) -> None:
        self._sha256 = hashlib.sha256()
        self._count = 0

    def add(self, chunk: InputChunk) -> None:
        update, text = self._sha256.update, memoryview(decompress(chunk.packed_text))
        # The files of this chunk that start an outer array.
        firsts = range(-self._count % _FILES_PER_ARRAY, chunk.count, _FILES_PER_ARRAY)
        update(b"[" if not self._count else b"][" if 0 in firsts else _SEPARATOR)
        start = 0
        for first in filter(None, firsts):
            lengths = np.frombuffer(decompress(chunk.packed_lengths), np.int32)
            stop = int(lengths[:first].sum()) + len(_SEPARATOR) * (first - 1)
            update(text[start:stop])
            update(b"][")
            start = stop + len(_SEPARATOR)
        update(text[start:])
        self._count += chunk.count

    def hexdigest(self) -> str:
        whole = self._sha256.copy()
        whole.update(b"]" if self._count else b"")
        return whole.hexdigest()
