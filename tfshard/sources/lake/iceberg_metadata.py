"""Finds and reads an Iceberg table's metadata file, and tells where the paths in it lead."""

import gzip
import re
import zlib
from collections import Counter
from dataclasses import dataclass

from pyiceberg.exceptions import ValidationError
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil

from tfshard import storage
from tfshard.errors import DataError, NotFoundError, quoted
from tfshard.format.lake_logs import ICEBERG_ENDINGS, ICEBERG_LOG
from tfshard.sources.lake.table import checked_url
from tfshard.storage import Store
from tfshard.storage.urls import display_url

_HINT = "version-hint.text"
_VERSION = re.compile(r"(?:v(\d+)|(\d+)-[\da-f-]{36})(?:\.gz)?\.metadata\.json(?:\.gz)?")
_MOST_RIVALS_READ = 8
_NAME_ONE = "Give the current *.metadata.json file, or iceberg://CATALOG/NAMESPACE.TABLE."


@dataclass(frozen=True)
class LoadedTable:
    """A table's metadata, and where the table is now."""

    metadata: TableMetadata
    name: str  # its folder, or its URL in a catalog
    folder: str

    def url_of(self, logged_path: str) -> str:
        """Returns where a file is. A copied table still logs the paths of its first place."""
        path = _respelt(logged_path)
        below = storage.relative(path, _respelt(self.metadata.location))
        url = storage.join(self.folder, below) if below else storage.normalize(path)
        return checked_url(url, self.folder)


def load_from_store(url: str, store: Store) -> LoadedTable:
    """Loads the table that a folder holds, or that a metadata file describes."""
    if storage.basename(url).endswith(ICEBERG_ENDINGS) and not store.is_folder(url):
        metadata = _read_metadata(url, store)
        folder = _folder_around(url, metadata)
    else:
        metadata, folder = _current_metadata(url, store), url
    return LoadedTable(metadata, folder, folder)


def logged_folder(logged_path: str) -> str:
    """Returns the URL of a folder that a table's metadata names, with links followed."""
    return storage.real_url(storage.normalize(_respelt(logged_path)))


def _respelt(path: str) -> str:
    """Turns Hadoop's spellings of a URL into the usual ones."""
    if path.startswith("file:"):
        return re.sub(r"^file:(//(localhost(?=/))?)?", "", path)
    return f"s3{path[3:]}" if path.startswith(("s3a://", "s3n://")) else path


def _folder_around(url: str, metadata: TableMetadata) -> str:
    log, own_log = storage.parent(url), metadata.properties.get("write.metadata.path")
    if own_log and logged_folder(own_log) == logged_folder(log):
        return logged_folder(metadata.location)
    if storage.basename(log) == ICEBERG_LOG:
        return storage.parent(log)
    if logged_folder(storage.join(metadata.location, ICEBERG_LOG)) == logged_folder(log):
        return logged_folder(metadata.location)  # that folder is a link
    raise DataError(
        f"{display_url(url)}: it describes the Iceberg table at {display_url(metadata.location)}, "
        "but is not in a table's metadata folder. Give the file in its own place, or copy the "
        "whole table."
    )


def _read_metadata(url: str, store: Store) -> TableMetadata:
    data = store.read_bytes(url)
    try:
        text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode()
        return TableMetadataUtil.parse_raw(text)
    except (ValidationError, ValueError, TypeError, KeyError, OSError, EOFError, zlib.error) as e:
        refusal = unsupported_error(url, e)
    # pydantic's error quotes the file, whose properties may hold secrets.
    raise refusal or DataError(
        f"{display_url(url)}: expected the metadata of an Iceberg table of version 1, 2 or 3, and "
        "pyiceberg cannot read it as that. Copy the file again, or give an earlier one."
    )


def unsupported_error(url: str, error: Exception) -> DataError | None:
    """Returns our error, if pyiceberg's says that valid metadata has a type which it lacks."""
    if type := re.search(r"(?:Unsupported field type: '|Type not recognized: )(\w+)", str(error)):
        lacking = f"the type {quoted(type[1])}"
    elif "Cannot deserialize bytes, type" in str(error):
        lacking = "a default value of a nested or nanosecond type"
    else:
        return None
    return DataError(
        f"{display_url(url)}: one of this Iceberg table's schemas has {lacking}, which pyiceberg "
        "cannot read. Export the columns that you need to another table."
    )


def _current_metadata(folder: str, store: Store) -> TableMetadata:
    """Reads the metadata that the version hint names, or else the one of the highest number."""
    log = storage.join(folder, ICEBERG_LOG)
    names = store.names(log)[0] if store.is_folder(log) else []
    numbers = {name: int(m[1] or m[2]) for name in names if (m := _VERSION.fullmatch(name))}
    if not numbers:
        raise NotFoundError(f"{display_url(log)}: no Iceberg metadata is there. Check the path.")
    if _HINT in names and (hinted := _hinted(log, numbers, store)):
        return _read_metadata(storage.join(log, _only(log, hinted)), store)
    name = _only(log, _numbered(numbers, max(numbers.values())))
    metadata = _read_metadata(storage.join(log, name), store)
    for rival in _rivals(name, metadata, numbers):
        other = _read_metadata(storage.join(log, rival), store)
        if other.last_updated_ms > metadata.last_updated_ms:
            raise _ambiguous_error(log, name, rival)
    return metadata


def _hinted(log: str, numbers: dict[str, int], store: Store) -> list[str]:
    hint = store.read_bytes(storage.join(log, _HINT)).decode(errors="replace").strip()
    if not hint:  # its writer is at work, or stopped half-way
        return []
    if hint.isascii() and hint.isdigit() and len(hint) < 20:
        # The creation of vN.metadata.json is the commit, and the hint may lag behind it.
        later = [number for name, number in numbers.items() if name.startswith("v")]
        names = _numbered(numbers, max([int(hint), *later]))
    else:
        names = [name for name in numbers if hint in (name, name.partition(".")[0])]
    if not names:
        raise DataError(
            f"{display_url(storage.join(log, _HINT))}: it names the version {quoted(hint)}, whose "
            f"metadata file is not there. If the table is a copy, copy all of it. {_NAME_ONE}"
        )
    return names


def _numbered(numbers: dict[str, int], wanted: int) -> list[str]:
    return [name for name, number in numbers.items() if number == wanted]


def _only(log: str, names: list[str]) -> str:
    if len(names) > 1:
        raise _ambiguous_error(log, *names[:2])
    return names[0]


def _rivals(name: str, metadata: TableMetadata, numbers: dict[str, int]) -> list[str]:
    """Returns files that may be of a table made anew in this folder, which counts from 0 again."""
    own = {name, *(storage.basename(entry.metadata_file) for entry in metadata.metadata_log)}
    counts, lowest = Counter(numbers.values()), min(numbers.values())
    others = [n for n in numbers.keys() - own if counts[numbers[n]] > 1 or numbers[n] == lowest]
    return sorted(others, key=lambda other: (numbers[other], other))[:_MOST_RIVALS_READ]


def _ambiguous_error(log: str, one: str, other: str) -> DataError:
    return DataError(
        f"{display_url(log)}: either {one} or {other} may belong to the current Iceberg table, and "
        f"only its catalog can tell. {_NAME_ONE}"
    )
