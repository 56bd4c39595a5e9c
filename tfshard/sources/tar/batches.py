"""Turns the members of whole samples into a batch of rows."""

import mmap
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfshard.codec.buffers import Bytes, Offsets, bit_buffer, offsets_from
from tfshard.codec.tar_walk import MemberKind, TarStep
from tfshard.errors import RowFault, quoted
from tfshard.options import FOLDER_LABEL
from tfshard.schemas.conform import batch_of
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import RowOrigin, Rows
from tfshard.sources.tar.contents import TarContents
from tfshard.sources.tar.fields import KEY, as_type, column_name
from tfshard.storage.urls import display_url

_UNREAD_KINDS = {
    MemberKind.HARD_LINK: ("a hard link, which has no bytes of its own", "with --hard-dereference"),
    MemberKind.SPARSE_FILE: ("stored as a sparse file", "without --sparse"),
}
_LAST_FOLDER = r"(?:^|/)(?P<folder>[^/]*[^/.][^/]*)/[^/]*$"


class Samples:
    """The members of consecutive steps, which together hold whole samples."""

    def __init__(self, steps: Sequence[TarStep]) -> None:
        self.members = np.concatenate([step.members for step in steps])
        numbers: dict[bytes, int] = {}
        renumbered = [
            np.array([numbers.setdefault(f, len(numbers)) for f in step.fields], np.int64)[
                step.members["field"]
            ]
            for step in steps
        ]
        self.members["field"] = np.concatenate(renumbered)
        self._fields = list(numbers)
        key_sizes = self.members["key_size"]
        self.rows: Offsets = np.cumsum(key_sizes > 0) - 1  # of each member
        self.keys = _binary(b"".join(step.keys for step in steps), key_sizes[key_sizes > 0])

    def __len__(self) -> int:
        return len(self.keys)

    def members_by_column(self) -> dict[str | None, Offsets]:
        """Returns the places of each column's members, in order. None has those of no column."""
        names = [column_name(field) for field in self._fields]
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        columns = np.array([numbers[name] for name in names], np.uint32)[self.members["field"]]
        order = np.argsort(columns, kind="stable")
        return dict(zip(numbers, np.split(order, np.bincount(columns).cumsum()), strict=False))

    def key(self, row: int) -> bytes:
        key: bytes = self.keys[row].as_py()
        return key

    def name(self, member: int) -> bytes:
        field = self._fields[int(self.members["field"][member])]
        return self.key(int(self.rows[member])) + b"." + field


def rows_of(
    samples: Samples, contents: TarContents, schema: pa.Schema, options: ReadOptions
) -> Rows:
    """Reads the samples' values. One that cannot be a record keeps its row, with a RowFault."""
    builder = _BatchBuilder(samples, schema)
    columns = builder.fields(contents, options.sizes_only)
    if KEY in schema.names or options.folder_label:
        columns[KEY] = builder.keys()
    if options.folder_label:
        columns[FOLDER_LABEL] = pc.extract_regex(columns[KEY], _LAST_FOLDER).flatten()[0]
    arrays = [
        columns[field.name] if field.name in columns else pa.nulls(len(samples), field.type)
        for field in schema
    ]
    origin = partial(_origin, contents.file.url, samples)
    return Rows(batch_of(arrays, schema, len(samples)), origin, builder.faults)


class _BatchBuilder:
    """Makes the columns of some samples, and notes their faults."""

    def __init__(self, samples: Samples, schema: pa.Schema) -> None:
        self._samples = samples
        self._types = {field.name: field.type for field in schema}
        self.faults: list[RowFault] = []

    def keys(self) -> pa.Array:
        def refuse(row: int, reason: str) -> None:
            self.faults.append(RowFault(row, KEY, f"the name {reason}", "Rename its files"))

        return as_type(self._samples.keys, pa.string(), refuse)

    def fields(self, contents: TarContents, sizes_only: bool) -> dict[str, pa.Array]:
        """Returns the wanted columns that some of these samples have."""
        chosen = self._choose_members()
        starts, sizes = self._samples.members["data"], self._samples.members["size"]
        read = [name for name in chosen if not (sizes_only and self._types[name] == pa.binary())]
        taken = contents.take(starts, sizes, [chosen[name] for name in read])
        data = dict(zip(read, taken, strict=True))
        return {
            name: self._column(name, members, data.get(name)) for name, members in chosen.items()
        }

    def _choose_members(self) -> dict[str, Offsets]:
        """Returns the members of each wanted column, at most one of a sample."""
        rows, chosen = self._samples.rows, {}
        are_all_files = not self._samples.members["kind"].any()
        for name, members in self._samples.members_by_column().items():
            if name is None:
                reason = f"has a field that is empty, is not UTF-8, or is {KEY}"
                self._refuse(members, None, reason, "Rename it")
                continue
            own_rows = rows[members]
            if len(repeats := np.flatnonzero(own_rows[1:] == own_rows[:-1]) + 1):
                reason = "repeats a field of its sample"
                self._refuse(members[repeats], name, reason, "Give each sample a key of its own")
                members = np.delete(members, repeats)
            if name in self._types:
                chosen[name] = members if are_all_files else self._plain_files(members, name)
        return chosen

    def _plain_files(self, members: Offsets, column: str) -> Offsets:
        kinds = self._samples.members["kind"][members]
        for kind, (what, how) in _UNREAD_KINDS.items():
            advice = f"Unpack the archive, and pack it again with GNU tar {how}"
            self._refuse(members[kinds == kind], column, f"is {what}", advice)
        files: Offsets = members[kinds == MemberKind.FILE]
        return files

    def _column(self, name: str, members: Offsets, data: Bytes | None) -> pa.Array:
        """Returns a column from its members' bytes. With None for those, they are zeros."""
        samples, type = self._samples, self._types[name]
        rows = samples.rows[members]
        sizes, present = np.zeros(len(samples), np.int64), np.zeros(len(samples), np.bool_)
        sizes[rows], present[rows] = samples.members["size"][members], True

        def refuse(row: int, reason: str) -> None:
            other = "binary" if type == pa.string() else "string"
            advice = f"To keep it as it is, give the column the type {other} in a --schema file"
            self._refuse(members[rows.searchsorted([row])], name, reason, advice)

        # Zeros from mmap take no memory until they are read.
        filled = mmap.mmap(-1, int(sizes.sum()) + 1, mmap.MAP_PRIVATE) if data is None else data
        validity = None if len(rows) == len(samples) else bit_buffer(present)
        return as_type(_binary(filled, sizes, validity), type, refuse)

    def _refuse(self, members: Offsets, column: str | None, reason: str, advice: str) -> None:
        for member in members.tolist():
            row, name = int(self._samples.rows[member]), quoted(self._samples.name(member))
            self.faults.append(RowFault(row, column, f"member {name} {reason}", advice))


def _binary(
    data: Bytes | bytes | mmap.mmap, sizes: Offsets, validity: pa.Buffer | None = None
) -> pa.Array:
    offsets = pa.py_buffer(offsets_from(sizes).astype(np.int32))
    return pa.Array.from_buffers(pa.binary(), len(sizes), [validity, offsets, pa.py_buffer(data)])


def _origin(url: str, samples: Samples, row: int) -> RowOrigin:
    return RowOrigin(display_url(url), f"sample {quoted(samples.key(row))}")
