"""How a dataset knows a table's file again: by the table's id, its path there and its deletes.

None of these changes when the table is moved, or reached through a link or a catalog.
"""

from collections.abc import Sequence

import pyarrow as pa

from tfshard import storage
from tfshard.format.commits import digest_of
from tfshard.format.manifest import Snapshot
from tfshard.sources.input_file import InputFile
from tfshard.sources.lake.stored_fields import INITIAL_DEFAULT
from tfshard.sources.lake.table import LakeTable, LiveFile, LoggedFile
from tfshard.storage import FileInfo

LAKE = "lake"  # the format of a table's InputFiles
TABLE_SCHEME = "table:"  # starts the URL by which such a file is listed


def prefix_of(snapshot: Snapshot) -> str:
    """Returns what the listed URLs of a table's files start with."""
    return f"{TABLE_SCHEME}{snapshot.id or storage.real_url(snapshot.table)}//"


def path_in(table: LakeTable, file: LiveFile) -> str:
    """Returns a file's path below its table's folder, or its whole URL if it lies elsewhere."""
    return storage.relative(file.url, table.folder) or storage.redact(file.url)


def version_of(file: LiveFile) -> str:
    # A table never changes a file, so only its deleted rows can differ.
    return file.deletes.fingerprint if file.deletes else ""


def columns_digest(fields: Sequence[pa.Field]) -> str:
    """Returns the number of a table's columns, and a digest of all that their values depend on."""
    return f"{len(fields)}:{digest_of(*map(_field_text, fields))[:16]}"


def _field_text(field: pa.Field) -> str:
    inner = [_field_text(field.type.field(at)) for at in range(field.type.num_fields)]
    return repr((field.name, str(field.type), sorted((field.metadata or {}).items()), inner))


def has_kept_columns(schema: pa.Schema, earlier: Snapshot) -> bool:
    """Whether a table has only gained columns at its end, which are null in its old files."""
    count = (earlier.columns or "").partition(":")[0]
    if not count.isdecimal():
        return False
    old, added = list(schema)[: int(count)], list(schema)[int(count) :]
    has_default = any(INITIAL_DEFAULT in (field.metadata or {}) for field in added)
    return columns_digest(old) == earlier.columns and not has_default


def as_input(table: LakeTable, file: LiveFile | None, opened_as: str) -> InputFile:
    """Returns a live file as an input. For None, it is a placeholder that has only the columns."""
    snapshot, detail = table.snapshot, LoggedFile(table.schema, file, opened_as, table.folder)
    if file is None:
        found, alias = FileInfo(snapshot.table, 0, ""), (prefix_of(snapshot), "")
    else:
        found = FileInfo(file.url, file.size, "")
        alias = prefix_of(snapshot) + path_in(table, file), version_of(file)
    return InputFile(found, LAKE, alias=alias, snapshot=snapshot, detail=detail)
