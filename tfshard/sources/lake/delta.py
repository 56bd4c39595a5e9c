"""One version of a Delta table, as deltalake makes it out from the table's log."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from tfshard import storage
from tfshard.errors import DataError, printable
from tfshard.extras import require
from tfshard.format.lake_logs import DELTA
from tfshard.format.manifest import Snapshot
from tfshard.sources.lake.delta_log import DeltaLog
from tfshard.sources.lake.delta_ranges import partition_ranges, statistics_ranges
from tfshard.sources.lake.delta_schema import arrow_schema, stored_name, was_widened
from tfshard.sources.lake.delta_vectors import DeletionVector
from tfshard.sources.lake.table import CHECK_TABLE, LakeTable, LiveFile, checked_url
from tfshard.storage import Store
from tfshard.storage.urls import display_url
from tfshard.where.conditions import Condition
from tfshard.where.pruning import ValueRanges, may_match

_READER_VERSION = 3
# Having the variant feature is harmless. A column of that type is refused by itself.
_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
    *("variantShredding", "variantShredding-preview"),
}
_FILES_AT_ONCE = 4096
_REASON_LENGTH = 300
_NOISE = re.compile(r"\x1b\[[\d;]*m|↳|\n +0: .*", re.DOTALL)  # colours, arrows and a backtrace


def open_delta(url: str, as_of: int | datetime | None, store: Store) -> LakeTable:
    """Returns the table in a folder as it was at a version or time, or else as it is now."""
    log = DeltaLog(url, store)
    version = log.version_at(as_of)
    deltalake = require("deltalake", "delta")
    time = log.time_of(version)
    with tempfile.TemporaryDirectory(prefix="tfshard-delta-") as copy:
        log.copy(version, Path(copy))
        with _explaining_errors(url, copy):
            table = deltalake.DeltaTable(copy, version)
            protocol, metadata = table.protocol(), table.metadata()
            fields = json.loads(table.schema().to_json())["fields"]
            actions = pa.table(table.get_add_actions())
    _check_protocol(protocol, url)
    snapshot = Snapshot(
        storage.redact(url), DELTA, metadata.id, str(version), time.isoformat() if time else None
    )
    # The setting counts only if the protocol allows for it.
    features = protocol.reader_features or ()
    may_map = protocol.min_reader_version == 2 or "columnMapping" in features
    mapping = metadata.configuration.get("delta.columnMapping.mode", "none") if may_map else "none"
    return _DeltaTable(url, snapshot, fields, mapping.lower(), metadata.partition_columns, actions)


class _DeltaTable(LakeTable):
    def __init__(
        self,
        url: str,
        snapshot: Snapshot,
        fields: list[dict[str, Any]],
        mapping: str,
        partition_columns: list[str],
        actions: pa.Table,
    ) -> None:
        self.snapshot = snapshot
        self.schema = arrow_schema(fields, mapping, display_url(url))
        self._url, self._mapping = url, mapping
        self._fields = {field["name"]: field for field in fields}
        self._partition_columns = partition_columns
        self._actions = actions

    @property
    def folder(self) -> str:
        return self._url

    def live_files(self, where: Condition | None) -> Iterator[LiveFile]:
        """Streams the files by partition, and within each in the order that they were written."""
        kept = [self._matching(batch, where) for batch in self._actions.to_batches()]
        if not any(map(len, kept)):
            return
        actions = pa.concat_batches(kept)
        keys = [*self._partitions(actions).values(), actions["modification_time"], actions["path"]]
        names = [str(at) for at in range(len(keys))]
        order = pc.sort_indices(pa.table(keys, names), [(name, "ascending") for name in names])
        for start in range(0, len(order), _FILES_AT_ONCE):
            yield from self._files_of(actions.take(order[start : start + _FILES_AT_ONCE]))

    def _matching(self, actions: pa.RecordBatch, where: Condition | None) -> pa.RecordBatch:
        """Returns the files that may hold a matching row, without their statistics."""
        statistics = [name for name in ("min", "max", "null_count") if name in actions.schema.names]
        files = actions.drop_columns(statistics)
        if where is None or not len(actions):
            return files
        partitions = self._partitions(actions)

        def ranges_of(name: str) -> ValueRanges | None:
            if name in partitions:
                return partition_ranges(partitions[name])
            field, type = self._fields[name], self.schema.field(name).type
            stored = stored_name(field, self._mapping)
            return statistics_ranges(actions, stored, type, was_widened(field))

        return files.filter(may_match(where, len(actions), ranges_of))

    def _partitions(self, actions: pa.RecordBatch) -> dict[str, pa.Array]:
        """Returns each file's values of the partition columns."""
        return {
            name: actions["partition"].field(name).cast(self.schema.field(name).type)
            for name in self._partition_columns
        }

    def _files_of(self, actions: pa.RecordBatch) -> Iterator[LiveFile]:
        partitions = self._partitions(actions)
        has_vectors = "deletion_vector" in actions.schema.names
        vectors = actions["deletion_vector"].to_pylist() if has_vectors else [None] * len(actions)
        paths, sizes = actions["path"].to_pylist(), actions["size_bytes"].to_pylist()
        shared: dict[str, pa.Scalar] = {}
        for at, (path, size, vector) in enumerate(zip(paths, sizes, vectors, strict=True)):
            constants = {name: values[at] for name, values in partitions.items()}
            shared = shared if constants == shared else constants  # which then pickles once
            url = self._url_of(path)
            deletes = DeletionVector.of(vector, url, self._url_of) if vector else None
            yield LiveFile(url, size, shared, deletes)

    def _url_of(self, path: str) -> str:
        """Resolves a path of the log, which is a relative or an absolute URI."""
        path = re.sub(r"^file:/(?!/)", "/", unquote(path))  # Hadoop writes one slash
        return checked_url(storage.resolve(self._url, path), self._url)


def _check_protocol(protocol: Any, url: str) -> None:
    unknown = sorted(set(protocol.reader_features or ()) - _READER_FEATURES)
    if unknown or protocol.min_reader_version > _READER_VERSION:
        needs = f"the reader feature {', '.join(unknown)}" if unknown else "a newer reader"
        raise DataError(
            f"{display_url(url)}: this Delta table needs {printable(needs)}, which is not "
            "supported. Export the table with its own tools."
        )


@contextmanager
def _explaining_errors(url: str, copy: str) -> Iterator[None]:
    """Reports what deltalake raises for the copy of a log as an error of the table."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # it raises plain Exceptions, and a Rust panic is not even one
        text = _NOISE.sub("", str(error)).replace(f"file://{copy}", copy)
        reason = " ".join(text.replace(copy, display_url(url)).split())[:_REASON_LENGTH]
        raise DataError(
            f"{display_url(url)}: deltalake cannot read this table's log: "
            f"{printable(reason).rstrip('.')}. {CHECK_TABLE}"
        ) from None
