"""Picks one version of a Delta table, and copies the part of its log that makes up that version.

deltalake then reads the copy. Its own storage client takes other options and credentials than ours,
and searches for more by itself; this way a log is read with the very settings of its data files.
"""

import json
import re
import shutil
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tfshard import storage
from tfshard.errors import DataError, NotFoundError, UsageError
from tfshard.format.lake_logs import DELTA_LOG
from tfshard.sources.lake.table import CHECK_TABLE
from tfshard.storage import Store
from tfshard.storage.threads import map_concurrently
from tfshard.storage.urls import display_url

_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(
    r"(?P<version>\d{20})\.checkpoint(?:\.\d{10}\.(?P<parts>\d{10})|\.(?P<uuid>[\da-f-]{36}))?"
    r"\.(?:parquet|json)"
)
_SIDECARS = "_sidecars"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_COPY_BYTES = 8 << 20


class DeltaLog:
    """The commits and checkpoints that a table had when its log was listed."""

    def __init__(self, table: str, store: Store) -> None:
        self._store, self._folder = store, storage.join(table, DELTA_LOG)
        self._place = display_url(table)
        names = store.names(self._folder)[0]
        self._commits = {int(found[1]) for name in names if (found := _COMMIT.fullmatch(name))}
        self._checkpoints = _whole_checkpoints(names)
        if not (self._commits or self._checkpoints):
            raise DataError(
                f"{self._place}: its {DELTA_LOG} folder holds no commit, so this is no whole Delta "
                "table. Copy all of the table, or add --format parquet to read its files as they "
                "are."
            )
        self._latest = max(self._commits | self._checkpoints.keys())

    def version_at(self, as_of: int | datetime | None) -> int:
        """Returns the version that --as-of stands for. Raises if the log cannot give it."""
        if isinstance(as_of, datetime):
            return self._version_at_time(as_of)
        if as_of is None:
            return self._latest
        readable = self._readable_versions()
        if as_of not in readable:
            raise UsageError(
                f"{self._place}: this Delta table has no version {as_of} in its log. Give --as-of "
                f"a version from {readable[0]} to {readable[-1]}."
            )
        return as_of

    def time_of(self, version: int) -> datetime | None:
        """Returns when a version was committed, as the table's history shows it."""
        if version not in self._commits:
            return None
        # The times of the files themselves are lost when a table is copied.
        for action in self._actions(_commit_name(version)):
            if isinstance(info := action.get("commitInfo"), dict):
                millis = info.get("inCommitTimestamp", info.get("timestamp"))
                if isinstance(millis, int) and 0 <= millis < 10**14:
                    return _EPOCH + timedelta(milliseconds=millis)
        return None

    def copy(self, version: int, folder: Path) -> None:
        """Makes a local folder into a table without data files, whose latest version this is."""
        start = max((each for each in self._checkpoints if each <= version), default=-1)
        for needed in range(start + 1, version + 1):
            if needed not in self._commits:
                raise self._gap_error(needed)
        checkpoint = self._checkpoints.get(start, [])
        commits = [_commit_name(n) for n in range(start, version + 1) if n in self._commits]
        log = folder / DELTA_LOG
        (log / _SIDECARS).mkdir(parents=True)
        self._copy_files([*checkpoint, *commits], log)
        sidecars = [name for each in checkpoint for name in self._sidecars_of(log / each)]
        self._copy_files([f"{_SIDECARS}/{name}" for name in sidecars], log)

    def _readable_versions(self) -> list[int]:
        versions: list[int] = []
        for version in sorted(self._commits | self._checkpoints.keys()):
            if version in self._checkpoints or version == (versions[-1] + 1 if versions else 0):
                versions.append(version)
        if not versions:
            raise self._gap_error(min(self._commits) - 1)
        return versions

    def _version_at_time(self, time: datetime) -> int:
        def known_time(version: int) -> datetime:
            if (found := self.time_of(version)) is None:
                raise UsageError(
                    f"{self._place}: the log does not say when version {version} was committed. "
                    "Give --as-of a version."
                )
            return found

        versions = self._readable_versions()
        if not (count := bisect_right(versions, time, key=known_time)):
            raise UsageError(
                f"{self._place}: the oldest version in this Delta table's log, {versions[0]}, was "
                f"committed at {known_time(versions[0]).isoformat()}. Give --as-of that time or a "
                "later one."
            )
        version = versions[count - 1]
        if version < self._latest and versions[count : count + 1] != [version + 1]:
            raise self._gap_error(version + 1)
        return version

    def _actions(self, name: str) -> Iterator[dict[str, Any]]:
        """Streams the actions of a JSON file of the log."""
        url = storage.join(self._folder, name)
        for line in filter(bytes.strip, self._store.read_bytes(url).split(b"\n")):
            try:
                action = json.loads(line)
            except (ValueError, RecursionError):
                action = None
            if not isinstance(action, dict):
                raise _damage_error(url)
            yield action

    def _sidecars_of(self, checkpoint: Path) -> list[str]:
        """Returns the names of the further files in which a checkpoint keeps its actions."""
        url = storage.join(self._folder, checkpoint.name)
        try:
            if checkpoint.suffix == ".json":
                sidecars = [action.get("sidecar") for action in self._actions(checkpoint.name)]
            elif "sidecar" in (file := pq.ParquetFile(checkpoint)).schema_arrow.names:
                sidecars = file.read(["sidecar"])["sidecar"].drop_null().to_pylist()
            else:
                return []
            names = [str(sidecar["path"]) for sidecar in sidecars if sidecar]
        except (pa.ArrowException, OSError, KeyError, TypeError):
            raise _damage_error(url) from None
        if not all(re.fullmatch(r"\w[\w.-]*", name) for name in names):
            raise DataError(
                f"{display_url(url)}: this checkpoint gives its sidecar files by whole paths, "
                "which is not supported. Write a new checkpoint with the table's own tools."
            )
        return names

    def _copy_files(self, names: list[str], log: Path) -> None:
        def copy(name: str) -> None:
            url = storage.join(self._folder, name)
            try:
                if name.endswith(".json"):
                    (log / name).write_bytes(self._store.read_bytes(url))
                    return
                with self._store.open(url) as file, open(log / name, "wb") as out:
                    shutil.copyfileobj(file.stream(), out, _COPY_BYTES)
            except NotFoundError:
                raise NotFoundError(
                    f"{display_url(url)}: this part of the table's log is gone. If the log was "
                    f"being cleaned up, run the job again. Otherwise: {CHECK_TABLE.lower()}"
                ) from None

        list(map_concurrently(copy, names))

    def _gap_error(self, version: int) -> DataError:
        return DataError(
            f"{self._place}: this Delta table's log lacks version {version}, and no checkpoint "
            f"stands in for it. If the table is a copy, copy all of {DELTA_LOG}."
        )


def _commit_name(version: int) -> str:
    return f"{version:020}.json"


def _whole_checkpoints(names: list[str]) -> dict[int, list[str]]:
    """Returns the files of one checkpoint for each version that has one with all of its parts."""
    groups: dict[tuple[int, int, str], list[str]] = defaultdict(list)
    for name in names:
        if found := _CHECKPOINT.fullmatch(name):
            kind = found["uuid"] or found["parts"] or ""
            groups[int(found["version"]), int(found["parts"] or 1), kind].append(name)
    return {version: files for (version, parts, _), files in groups.items() if len(files) == parts}


def _damage_error(url: str) -> DataError:
    return DataError(f"{display_url(url)}: this part of a Delta log is damaged. {CHECK_TABLE}")
