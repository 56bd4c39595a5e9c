"""Iceberg tables for tests, in a SQLite catalog.

pyiceberg writes no delete files, so `commit_files` commits them with its Avro writers.
"""

import json
import uuid
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import manifest as manifests
from pyiceberg.avro.file import AvroOutputFile
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyroaring import BitMap64

PATH_ID, POSITION_ID = 2147483546, 2147483545


def new_catalog(folder, name="test", **properties):
    own = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}"}
    catalog = SqlCatalog(name, **(own | properties))
    catalog.create_namespace("shop")
    return catalog


def new_table(folder, schema, *partitions, **properties):
    """The table shop.sales. A partition is a column's name, or a pair of one and a transform."""
    table = new_catalog(folder).create_table("shop.sales", schema, properties=properties)
    if partitions:
        with table.update_spec() as spec:
            for each in partitions:
                spec.add_identity(each) if isinstance(each, str) else spec.add_field(*each)
    return table


def folder_of(table):
    return Path(table.location().removeprefix("file://"))


def data_files(table):
    return [task.file for task in table.scan().plan_files()]


def rows_of(table, file):
    return pq.read_table(file.file_path.removeprefix("file://"), partitioning=None)


def listed_file(table, content, format="PARQUET", like=None, **fields):
    """Writes a file into the table's folder. Gives its entry, in the partition of `like`."""
    path = folder_of(table) / "data" / f"{uuid.uuid4()}.{format.lower()}"
    path.parent.mkdir(exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        pq.write_table(content, path, row_group_size=100)
    usual = {
        "content": 0,
        "file_path": f"file://{path}",
        "file_format": format,
        "partition": like.partition if like else manifests.Record(),
        "record_count": len(content),
        "file_size_in_bytes": path.stat().st_size,
    }
    return usual | {"content" if name == "kind" else name: v for name, v in fields.items()}


def position_deletes(table, deleted, with_bounds=True):
    """The entry of a new delete file. `deleted` maps data files of one partition to positions."""
    pairs = sorted((file.file_path, row) for file, rows in deleted.items() for row in rows)
    schema = pa.schema(
        pa.field(name, type, False, {"PARQUET:field_id": str(id)})
        for name, type, id in [("file_path", "string", PATH_ID), ("pos", "int64", POSITION_ID)]
    )
    content = pa.table(list(map(list, zip(*pairs, strict=True))), schema=schema)
    least, greatest = ({PATH_ID: pairs[at][0].encode()} for at in (0, -1))
    bounds = {"lower_bounds": least, "upper_bounds": greatest} if with_bounds else {}
    return listed_file(table, content, like=next(iter(deleted)), kind=1, **bounds)


def deletion_vectors(table, deleted):
    """The entries of a new Puffin file, which has a vector for each data file."""
    content, blobs = b"PFA1", []
    for file, rows in deleted.items():
        checked = b"\xd1\xd3\x39\x64" + BitMap64(rows).serialize()
        blob = len(checked).to_bytes(4, "big") + checked + zlib.crc32(checked).to_bytes(4, "big")
        properties = {"referenced-data-file": file.file_path, "cardinality": str(len(rows))}
        blobs.append(
            {"type": "deletion-vector-v1", "fields": [POSITION_ID], "properties": properties}
            | {"snapshot-id": -1, "sequence-number": -1}
            | {"offset": len(content), "length": len(blob)}
        )
        content += blob
    footer = json.dumps({"blobs": blobs}).encode()
    content += b"PFA1" + footer + len(footer).to_bytes(4, "little") + bytes(4) + b"PFA1"
    entry = listed_file(table, content, "PUFFIN", kind=1)
    return [
        entry
        | {"partition": file.partition, "record_count": len(rows)}
        | {"referenced_data_file": file.file_path}
        | {"content_offset": blob["offset"], "content_size_in_bytes": blob["length"]}
        for (file, rows), blob in zip(deleted.items(), blobs, strict=True)
    ]


def commit_files(table, *files):
    """Commits the entries of data files, or of delete files, in a manifest of version 3."""
    parent, id = table.current_snapshot(), uuid.uuid4().int >> 66
    number, log = table.metadata.next_sequence_number(), f"{table.location()}/metadata"
    file_type = manifests.data_file_with_partition(table.spec().partition_type(table.schema()), 3)
    schema: Schema = manifests.manifest_entry_schema_with_data_file(3, file_type)
    output = table.io.new_output(f"{log}/{id}-m0.avro")
    records = [manifests.DataFile.from_args(3, **file) for file in files]
    with AvroOutputFile(output, schema, "manifest_entry") as writer:
        writer.write_block([manifests.ManifestEntry(1, id, None, None, each) for each in records])
    counts = {
        f"{state}_{unit}_count": 0
        for state in ("added", "existing", "deleted")
        for unit in ("files", "rows")
    }
    manifest = manifests.ManifestFile.from_args(
        manifest_path=output.location,
        manifest_length=len(output),
        partition_spec_id=table.spec().spec_id,
        content=min(files[0]["content"], 1),
        sequence_number=number,
        min_sequence_number=number,
        added_snapshot_id=id,
        **counts | {"added_files_count": len(files)},
    )
    listed, parent_id = table.io.new_output(f"{log}/snap-{id}.avro"), parent and parent.snapshot_id
    with manifests.write_manifest_list(2, listed, id, parent_id, number, "deflate") as writer:
        writer.add_manifests([manifest, *(parent.manifests(table.io) if parent else ())])
    snapshot = Snapshot(
        snapshot_id=id,
        parent_snapshot_id=parent_id,
        sequence_number=number,
        manifest_list=listed.location,
        summary=Summary(Operation.OVERWRITE),
        schema_id=table.schema().schema_id,
    )
    current = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=id)
    table.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), current))
    table.refresh()


def edit_metadata(table, change):
    """Changes the current metadata file in place, for what pyiceberg cannot write."""
    path = Path(table.metadata_location.removeprefix("file://"))
    metadata = json.loads(path.read_text())
    change(metadata)
    path.write_text(json.dumps(metadata))
    return path
