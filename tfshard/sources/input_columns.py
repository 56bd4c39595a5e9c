"""Many input files, held as a list for each of their fields."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self, overload

from tfshard import storage
from tfshard.format.manifest import Snapshot
from tfshard.sources.input_file import InputFile
from tfshard.storage import FileInfo


@dataclass(frozen=True, repr=False)
class InputColumns(Sequence[InputFile]):
    """A sequence of InputFiles that is quick to pickle and to work on."""

    urls: list[str] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    crc32cs: list[int | None] = field(default_factory=list)
    formats: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    splits: list[str | None] = field(default_factory=list)
    tables: list[int] = field(default_factory=list)
    aliases: list[tuple[str, str] | None] = field(default_factory=list)
    snapshots: list[Snapshot | None] = field(default_factory=list)
    details: list[object] = field(default_factory=list)

    @classmethod
    def of(cls, inputs: Sequence[InputFile]) -> Self:
        if isinstance(inputs, cls):
            return inputs
        return cls(
            [each.file.url for each in inputs],
            [each.file.size for each in inputs],
            [each.file.version for each in inputs],
            [each.file.crc32c for each in inputs],
            [each.format for each in inputs],
            [each.name for each in inputs],
            [each.split for each in inputs],
            [each.table for each in inputs],
            [each.alias for each in inputs],
            [each.snapshot for each in inputs],
            [each.detail for each in inputs],
        )

    def __len__(self) -> int:
        return len(self.urls)

    @overload
    def __getitem__(self, at: int) -> InputFile: ...
    @overload
    def __getitem__(self, at: slice) -> "InputColumns": ...
    def __getitem__(self, at: int | slice) -> "InputFile | InputColumns":
        url, size, version, crc32c, *rest = values = [column[at] for column in vars(self).values()]
        if isinstance(at, slice):
            return InputColumns(*values)
        return InputFile(FileInfo(url, size, version, crc32c), *rest)

    def __iter__(self) -> Iterator[InputFile]:
        rest = self.formats, self.names, self.splits, self.tables, self.aliases
        return map(InputFile, self.files(), *rest, self.snapshots, self.details)

    def __add__(self, other: "InputColumns") -> "InputColumns":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return InputColumns(*(ours + theirs for ours, theirs in pairs))

    def files(self) -> Iterator[FileInfo]:
        return map(FileInfo, self.urls, self.sizes, self.versions, self.crc32cs)

    def identities(self) -> tuple[list[str], list[int], list[str]]:
        """Returns each file's `identity`, as three lists."""
        if not any(self.aliases):
            return list(map(storage.redact, self.urls)), self.sizes, self.versions
        rows = [each.identity for each in self]
        return [row[0] for row in rows], self.sizes, [row[2] for row in rows]
