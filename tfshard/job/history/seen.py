"""The files that a dataset was made from, and which of a job's inputs are among them."""

import gzip
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from tfshard import storage
from tfshard.errors import ChangedError, ConflictError, DataError, NotFoundError, TfshardError
from tfshard.format.manifest import Manifest
from tfshard.format.names import commit_in_name
from tfshard.job import hive
from tfshard.job.history.rewritten_inputs import changed_datasets
from tfshard.reader.shard_reader import locate_file
from tfshard.sources.detection import unpacked_url
from tfshard.sources.input_file import Identity, InputFile
from tfshard.sources.registered import source_named
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import display_url

MOST_RECHECKED = 100_000

_CHUNK = 4096
_BLOCK = 1 << 20

_CHANGED = "has changed since it was converted, and the dataset keeps the old records."
_OVERWRITE = "Convert all inputs again with --overwrite."
_READ_TOO = "It was read too, as was any other such input, so rows that both have are there twice."
_TO_UNDO = "convert all inputs again with --overwrite."
_HAS_TWIN = (
    "is named like a file that the dataset holds, but for its compression. If it is a copy of that "
    f"one, its rows are now there twice: {_TO_UNDO}"
)
_REPLACED = (
    "was overwritten since this dataset last read it, and its new shards were added. If they "
    f"repeat its old rows, those are now there twice: {_TO_UNDO}"
)
_IF_MOVED = (
    "Give the inputs at their old address, give only the new files, or convert all inputs again "
    "with --overwrite. If it is other data, append it alone with --allow-duplicates."
)


def can_revisit(url: str) -> bool:
    """Whether a recorded URL can be opened: others may have lost their credentials."""
    return url.startswith(("/", "gs://", "gcs://", "s3://"))


def _real_identity(each: InputFile, real_url: Callable[[str], str]) -> Identity:
    return source_named(each.format).identity(each, real_url)


def write_identities(store: Store, url: str, inputs: Iterable[InputFile]) -> None:
    """Writes a commit's list of inputs. A file behind a link is listed by its target too."""
    real_url, remaining = storage.real_url_finder(), iter(inputs)
    with store.create(url) as out, gzip.GzipFile("", "wb", 1, out, mtime=0) as packed:
        while chunk := list(islice(remaining, _CHUNK)):
            lines = (
                json.dumps(identity) + "\n"
                for each in chunk
                for identity in dict.fromkeys([each.identity, _real_identity(each, real_url)])
            )
            packed.write("".join(lines).encode())


def read_identities(store: Store, url: str) -> Iterator[Identity]:
    with store.open(url) as file:
        try:
            for line in gzip.GzipFile(fileobj=file.stream()):
                name, size, version = json.loads(line)
                yield name, size, version
        except (OSError, EOFError, ValueError, TypeError):
            raise DataError(
                f"{display_url(url)}: this list of inputs is damaged. Restore it."
            ) from None


def seen_by(store: Store, output: str, manifest: Manifest) -> Iterator[Identity]:
    """Every file that a dataset was made from."""
    for path in manifest.inputs.lists:
        yield from read_identities(store, locate_file(output, path))


def _hashes(texts: Iterable[str]) -> np.ndarray:
    digests = (hashlib.blake2b(t.encode(errors="surrogateescape"), digest_size=12) for t in texts)
    return np.frombuffer(b"".join(digest.digest() for digest in digests), "S12")


def _among(sorted_hashes: np.ndarray, texts: Iterable[str]) -> np.ndarray:
    hashes = _hashes(texts)
    return sorted_hashes.searchsorted(hashes, "right") > sorted_hashes.searchsorted(hashes)


class _SeenFiles:
    """Files of a dataset as sorted hashes, since there may be 90 million."""

    def __init__(self, seen: Iterator[Identity]) -> None:
        urls, wholes, stamps, unpacked = (bytearray() for _ in range(4))
        while known := list(islice(seen, _CHUNK)):
            urls += _hashes(identity[0] for identity in known).tobytes()
            wholes += _hashes(map(repr, known)).tobytes()
            stamps += _hashes(repr(identity[1:]) for identity in known).tobytes()
            plain = (plain for url, _, _ in known if (plain := unpacked_url(url)) != url)
            unpacked += _hashes(plain).tobytes()
        self._urls, self._wholes, self._stamps, self._unpacked = (
            np.frombuffer(hashes, "S12") for hashes in (urls, wholes, stamps, unpacked)
        )
        for hashes in (self._urls, self._wholes, self._stamps, self._unpacked):
            hashes.sort()
        self._listed = np.zeros(len(self._urls), bool)

    def have_url(self, identities: Sequence[Identity]) -> np.ndarray:
        """Which of these have a seen address. Those addresses count as listed from now on."""
        hashes = _hashes(identity[0] for identity in identities)
        places = self._urls.searchsorted(hashes)
        found = self._urls.searchsorted(hashes, "right") > places
        self._listed[places[found]] = True
        return found

    def have(self, identities: Sequence[Identity]) -> np.ndarray:
        return _among(self._wholes, map(repr, identities))

    def have_size_and_version(self, identities: Sequence[Identity]) -> np.ndarray:
        return _among(self._stamps, (repr(identity[1:]) for identity in identities))

    def have_twin(self, url: str) -> bool:
        """Whether a seen file has this address, but for the ending of a compression."""
        plain = [unpacked_url(url)]
        return bool(_among(self._urls, plain)[0] or _among(self._unpacked, plain)[0])

    def is_listed(self, url: str) -> bool:
        """Whether a seen file is among this job's inputs too."""
        return bool(self._listed[self._urls.searchsorted(_hashes([url]))[0]])


def unseen(
    inputs: Iterable[InputFile],
    store: Store,
    output: str,
    manifest: Manifest,
    warnings: list[str],
    is_append: bool = True,
) -> Iterator[InputFile]:
    """The inputs that the dataset does not hold yet.

    An append refuses one that has changed or moved. Any other job reads it, with a warning.
    """
    refuse = partial(_refuse_or_warn, None if is_append else warnings)
    seen, real_url = _SeenFiles(seen_by(store, output, manifest)), storage.real_url_finder()
    suspects: list[InputFile] = []
    new_commits: dict[str, set[str]] = defaultdict(set)
    twin = None
    told = False
    remaining = iter(inputs)
    while chunk := list(islice(remaining, _CHUNK)):
        given = [each.identity for each in chunk]
        real = [_real_identity(each, real_url) for each in chunk]
        named, held = seen.have_url(given), seen.have(given)
        held_by_target = held
        if real != given:
            named, held_by_target = named | seen.have_url(real), seen.have(real)
        alike = seen.have_size_and_version(given)
        for at in np.flatnonzero(~held).tolist():
            each = chunk[at]
            if held_by_target[at]:
                if not told:
                    warnings.append(_passed_over(each, real[at][0]))
                told = True
                continue
            if named[at]:
                refuse(
                    ChangedError, f"{display_url(each.file.url)}: this file {_CHANGED}", _OVERWRITE
                )
            # A folder that has moved shows in its first files, so the rest need not be held.
            elif alike[at] and not each.alias and len(suspects) < MOST_RECHECKED:
                suspects.append(each)
            if not (source_named(each.format).is_record_per_file or each.alias):
                if commit := commit_in_name(each.file.url):
                    new_commits[storage.parent(real[at][0])].add(commit)
                if not (twin or named[at]) and seen.have_twin(real[at][0]):
                    warnings.append(twin := f"{display_url(each.file.url)} {_HAS_TWIN}")
            yield each
    for folder, change in changed_datasets(store, new_commits, seen_by(store, output, manifest)):
        if change == "rewritten":
            refuse(ChangedError, f"{display_url(folder)}: this input {_CHANGED}", _OVERWRITE)
        else:
            warnings.append(f"{display_url(folder)} {_REPLACED}")
    known = seen_by(store, output, manifest) if suspects else ()
    for file, url in _moved(suspects, known, seen.is_listed, store, warnings):
        fact = (
            f"{display_url(file.url)}: this seems to be {display_url(url)}, "
            "which the dataset already holds."
        )
        refuse(ConflictError, fact, _IF_MOVED)


def _refuse_or_warn(
    warnings: list[str] | None, error: type[TfshardError], fact: str, advice: str
) -> None:
    """Raises the error, or adds a warning if there is a list for it, and none like it is there."""
    if warnings is None:
        raise error(f"{fact} {advice}")
    if not any(warning.endswith(_READ_TOO) for warning in warnings):
        warnings.append(f"{fact} {_READ_TOO}")


def _passed_over(each: InputFile, target: str) -> str:
    return (
        f"{display_url(each.file.url)} leads to {display_url(target)}, which the dataset already "
        "holds. It was passed over, as was any other such file."
    )


def _moved(
    new: Iterable[InputFile],
    seen: Iterable[Identity],
    is_listed: Callable[[str], bool],
    store: Store,
    warnings: list[str],
) -> Iterator[tuple[FileInfo, str]]:
    """The files that were moved or copied after they were converted, each with its old URL.

    A file that was renamed cannot be told for sure from a new one, so it gets a warning.
    """
    by_stamp: dict[tuple[int, str], InputFile] = {}
    by_target: dict[Identity, FileInfo] = {}
    by_name = defaultdict(list)
    for each in new:
        file = each.file
        if file.size and file.version:  # else too little is known to suspect it
            stamp = file.size, file.version
            by_stamp.setdefault(stamp, each)
            by_target[_real_identity(each, storage.real_url)] = file
            by_name[storage.basename(storage.redact(file.url)), *stamp].append(file)
    told = False
    for identity in seen:
        url, size, version = identity
        if (size, version) not in by_stamp:
            continue
        if same := by_target.get((storage.real_url(url), size, version)):
            yield same, url
        namesakes = by_name.get((storage.basename(url), size, version), ())
        for file in namesakes:
            # Partitions, and files that are given side by side, are meant as data of their own.
            keys, own_keys = hive.keys_of(url), hive.keys_of(file.url)
            apart = is_listed(url) or any(
                keys.get(k, value) != value for k, value in own_keys.items()
            )
            if not (apart or _differs(file, identity, store)):
                yield file, url
        if not (told or namesakes or same) and can_revisit(url):
            warning = _other_name_warning(by_stamp[size, version], url, store)
            warnings += [warning] if warning else []
            told = warning is not None


def _other_name_warning(new: InputFile, seen_url: str, store: Store) -> str | None:
    """For a new file that has the size and version of a seen one, and another name."""
    name, held = display_url(new.file.url), f"{display_url(seen_url)}, which the dataset holds"
    if stat_or_none(store, seen_url) is None:
        return (
            f"{name} has the size and version of {held} and which is gone. If it was renamed, its "
            f"rows are now there twice: {_TO_UNDO}"
        )
    if not source_named(new.format).is_record_per_file and storage.is_same_file(
        new.file.url, seen_url
    ):
        return f"{name} is a hard link to {held}, so its rows are now there twice: {_TO_UNDO}"
    return None


def stat_or_none(store: Store, url: str) -> FileInfo | None:
    try:
        return store.stat(url)
    except NotFoundError:  # a broken link
        return None


def _differs(file: FileInfo, seen: Identity, store: Store) -> bool:
    """Whether the seen file is still in its place, and has other bytes."""
    url, size, version = seen
    old = stat_or_none(store, url) if can_revisit(url) else None
    if old is None or (old.size, old.version) != (size, version):
        return False
    with store.open(old) as one, store.open(file) as other:
        ours, theirs = one.stream(), other.stream()
        while block := ours.read(_BLOCK):
            if block != theirs.read(len(block)):
                return True
    return False
