"""What a survey notes of a tar archive: its fields, and the signs that it is no WebDataset."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from tfshard.codec.ranges import hash_bytes
from tfshard.codec.tar_walk import MOST_FIELDS, TarStep
from tfshard.errors import DataError, quoted
from tfshard.registry import SMALL_FILES
from tfshard.sources.detection import extension, format_by_any_name
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.tar.batches import Samples
from tfshard.sources.tar.fields import column_name
from tfshard.sources.tar.walking import UNPACK_ADVICE, too_many_fields
from tfshard.storage.urls import display_url

_COMPARED_MEMBERS = 1 << 15  # at a partition's start. Among so many, scattered ones meet.
_SORT_ADVICE = "pack it again with each sample's files side by side, as tar --sort=name does"
_SAMPLE_EXTENSIONS = ("json", "npy", "npz")  # these are a table's, but as often one sample's


class Oddity(Enum):
    """Something to warn of, with a place for the name of a member or sample that shows it."""

    FIELDLESS = "passed over {}, and any other file whose name is not KEY.FIELD."
    SYMBOLIC_LINK = (
        "passed over {}, and any other symbolic link. To read their files, pack the archive "
        "with tar --dereference --hard-dereference."
    )
    SCATTERED = (
        "the files of {} are not side by side, so they give several records, each with some of "
        f"the fields. To join them, {_SORT_ADVICE}."
    )


@dataclass(frozen=True)
class TarEvidence:
    fields: frozenset[str]
    has_groups: bool  # some sample has several members
    oddities: Mapping[Oddity, bytes]  # each with its first example

    def facts(self) -> Iterator[Hashable]:
        yield from (*self.fields, *self.oddities, self.has_groups)


class EvidenceCollector:
    """Counts the samples of one partition, and gathers its TarEvidence."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._fields: set[str] = set()
        self._oddities: dict[Oddity, bytes] = {}
        self._first_steps: list[TarStep] = []
        self._members = self.samples = 0

    def add(self, step: TarStep) -> None:
        for name in filter(None, map(column_name, step.fields)):
            self._fields.add(name)
            if len(self._fields) > MOST_FIELDS:
                raise too_many_fields(self._url, name)
        if step.fieldless:
            self._oddities.setdefault(Oddity.FIELDLESS, step.fieldless)
        if step.symbolic_link:
            self._oddities.setdefault(Oddity.SYMBOLIC_LINK, step.symbolic_link)
        if len(step.members) and self._members < _COMPARED_MEMBERS:
            self._first_steps.append(step)
        self._members += len(step.members)
        self.samples += int(np.count_nonzero(step.members["key_size"]))

    def evidence(self) -> TarEvidence:
        if len(self._fields) > 1 and (key := _scattered_key(Samples(self._first_steps))):
            self._oddities[Oddity.SCATTERED] = key
        return TarEvidence(frozenset(self._fields), self._members > self.samples, self._oddities)


def _scattered_key(samples: Samples) -> bytes | None:
    """Returns a key that two samples have, with no field in common. A key may rightly repeat."""
    hashes = hash_bytes(samples.keys, np.zeros(len(samples), np.uint64))
    bits = np.uint64(1) << (samples.members["field"] % 64).astype(np.uint64)
    fields = np.bitwise_or.reduceat(bits, np.flatnonzero(samples.members["key_size"]))
    order = np.argsort(hashes, kind="stable")
    one, other = order[:-1], order[1:]
    scattered = one[(hashes[one] == hashes[other]) & (fields[one] & fields[other] == 0)]
    return samples.key(int(scattered.min())) if len(scattered) else None


def merged_fields(found: Sequence[tuple[str, TarEvidence]]) -> list[str]:
    """Returns the fields of all files, which are given with their URLs. Raises if too many."""
    fields: set[str] = set()
    for url, evidence in found:
        if len(fields | evidence.fields) > MOST_FIELDS:
            raise too_many_fields(url, min(evidence.fields - fields))
        fields |= evidence.fields
    return sorted(fields)


def refuse_packed_tables(found: Sequence[tuple[str, TarEvidence]], options: ReadOptions) -> None:
    """Raises for archives of tables, whose user wants their rows and not a record for each file."""
    if options.columns or options.wanted or any(evidence.has_groups for _, evidence in found):
        return
    formats = {f: format_by_any_name(f"a.{f}") for _, evidence in found for f in evidence.fields}
    if SMALL_FILES in formats.values():  # an image folder, with a table of labels in it
        return
    for url, evidence in found:
        for field in sorted(evidence.fields):
            if formats[field] and extension(f"a.{field}") not in _SAMPLE_EXTENSIONS:
                raise DataError(
                    f"{display_url(url)}: expected WebDataset samples, found a tar archive of "
                    f"{quoted(field)} files. To convert their rows, {UNPACK_ADVICE}. To store "
                    "each file whole, name __key__ and its field with --columns."
                )


def warnings_for(found: Sequence[tuple[str, TarEvidence]], fields: Sequence[str]) -> list[str]:
    """Returns a warning for each kind of oddity, about the first file that has it."""
    warnings: dict[Oddity, str] = {}
    for url, evidence in found:
        for oddity, name in evidence.oddities.items():
            warnings.setdefault(oddity, f"{display_url(url)}: {oddity.value.format(quoted(name))}")
    if len(fields) > 1 and not any(evidence.has_groups for _, evidence in found):
        warnings.setdefault(
            Oddity.SCATTERED,
            f"{display_url(found[0][0])}: each sample is one file, so a record has only one of "
            f"{quoted(', '.join(fields))}. Files that belong together need the same path up to "
            f"the first dot of their names. If they have that, {_SORT_ADVICE}.",
        )
    return [warnings[oddity] for oddity in Oddity if oddity in warnings]
