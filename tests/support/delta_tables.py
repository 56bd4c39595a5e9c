"""Delta tables for tests. What deltalake cannot write is written by hand, and it still judges.

write(folder, {"id": [1, 2]}, partition_by=["id"])
by_hand = HandWritten.create(folder, [field("id", "long")], features=["deletionVectors"])
by_hand.commit(added := by_hand.add("a.parquet", {"id": [1, 2]}))
by_hand.delete_rows(added, [0])
assert converted_rows(output) == library_rows(folder)
"""

import base64
import json
import struct
import time
import uuid
import zlib
from pathlib import Path
from urllib.parse import quote

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

import tfshard

_TO_Z85 = bytes.maketrans(
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
)
FIRST_COMMIT_MILLIS = 1_767_225_600_000  # 2026-01-01. Each later one by hand is a day later.


def write(folder, data, mode="append", **options):
    """Commits rows with deltalake, and returns the table."""
    time.sleep(0.002)  # files are ordered by the millisecond in which they were written
    deltalake.write_deltalake(folder, pa.table(data), mode=mode, **options)
    return deltalake.DeltaTable(folder)


def days(folder, *numbers):
    """Commits three rows for each day, which is a partition. Day 2 has the ids 20 to 22."""
    ids = [10 * day + row for day in numbers for row in range(3)]
    return write(folder, {"id": ids, "day": [id // 10 for id in ids]}, partition_by=["day"])


def library_rows(folder, version=None):
    """The rows that deltalake's own engine reads, by `id`."""
    query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(folder, version))
    return _by_id(pa.table(query.execute("SELECT * FROM t").read_all()))


def converted_rows(output):
    return _by_id(tfshard.open(output).to_arrow())


def converted_ids(output):
    return [row["id"] for row in converted_rows(output)]


def _by_id(table):
    return sorted(table.to_pylist(), key=lambda row: row["id"])


def field(name, type, stored=None, id=None, **metadata):
    if stored:
        metadata |= {"delta.columnMapping.physicalName": stored, "delta.columnMapping.id": id}
    return {"name": name, "type": type, "nullable": True, "metadata": metadata}


def struct_of(*fields):
    return {"type": "struct", "fields": list(fields)}


def list_of(items):
    return {"type": "array", "elementType": items, "containsNull": True}


def map_of(keys, values):
    return {"type": "map", "keyType": keys, "valueType": values, "valueContainsNull": True}


class HandWritten:
    """Writes a table's log action by action."""

    def __init__(self, folder):
        self.folder, self.log = Path(folder), Path(folder, "_delta_log")
        self.id = str(uuid.uuid4())

    @classmethod
    def create(cls, folder, fields, features=(), **metadata):
        table = cls(folder)
        table.log.mkdir(parents=True)
        protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
        protocol |= {"readerFeatures": list(features), "writerFeatures": list(features)}
        table.commit({"protocol": protocol}, table.metadata(fields, **metadata))
        return table

    def metadata(self, fields, partition_by=(), mapping=None):
        settings = {"delta.columnMapping.mode": mapping, "delta.columnMapping.maxColumnId": "99"}
        action = {
            "id": self.id,
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps(struct_of(*fields)),
            "partitionColumns": list(partition_by),
            "configuration": settings if mapping else {},
            "createdTime": FIRST_COMMIT_MILLIS,
        }
        return {"metaData": action}

    def add(self, path, data, partition=None, stats=None, **options):
        """Writes a data file, and returns the action that adds it."""
        file, data = self.folder / path, pa.table(data)
        file.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(data, file, **options)
        action = {
            "path": quote(str(path)),
            "partitionValues": partition or {},
            "size": file.stat().st_size,
            "modificationTime": FIRST_COMMIT_MILLIS,
            "dataChange": True,
            "stats": json.dumps({"numRecords": len(data), **(stats or {})}),
        }
        return {"add": action}

    def commit(self, *actions):
        version = len(list(self.log.glob("?" * 20 + ".json")))
        info = {"commitInfo": {"timestamp": FIRST_COMMIT_MILLIS + version * 86_400_000}}
        lines = [json.dumps(action) + "\n" for action in (info, *actions)]
        (self.log / f"{version:020}.json").write_text("".join(lines))

    def delete_rows(self, added, rows, storage="u"):
        """Commits a deletion vector that replaces any other, and returns the new add action."""
        bitmap = struct.pack("<I", 1681511377) + BitMap64(rows).serialize()
        vector = {"storageType": storage, "sizeInBytes": len(bitmap), "cardinality": len(rows)}
        if storage == "i":
            vector["pathOrInlineDv"] = _z85(bitmap)
        else:
            name = uuid.uuid4()
            file = self.folder / f"ab/deletion_vector_{name}.bin"
            file.parent.mkdir(exist_ok=True)
            before = b"\1" + _framed(struct.pack("<IQ", 1681511377, 0))  # another file's
            file.write_bytes(before + _framed(bitmap))
            where = "ab" + _z85(name.bytes) if storage == "u" else file.as_uri()
            vector |= {"pathOrInlineDv": where, "offset": len(before)}
        old = added["add"]
        removed = {key: old[key] for key in ("path", "dataChange", "deletionVector") if key in old}
        new = {"add": old | {"deletionVector": vector}}
        self.commit({"remove": removed}, new)
        return new


def _framed(bitmap):
    return struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))


def _z85(data):
    return base64.b85encode(data, pad=True).translate(_TO_Z85).decode()
