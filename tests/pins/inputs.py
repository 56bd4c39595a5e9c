"""Small inputs, made by arithmetic so that no library's random stream shapes them."""

import datetime as dt
import json
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

TRANSFORM = """\
import pyarrow.compute as pc


def odd_doubled(batch):
    kept = batch.filter(pc.equal(pc.bit_wise_and(batch["id"], 1), 1))
    return {"id": kept["id"], "twice": pc.multiply(kept["id"], 2), "name": kept["name"]}
"""


def rows(count, start=0):
    return [
        {
            "id": i,
            "name": f"plänt {i * 37 % 11}",
            "score": None if i % 7 == 3 else i * 13 % 101 / 4,
            "tokens": [(i * 7919 + k * k) % 50021 - 9 for k in range(i % 6)],
            "where": {"x": i % 5, "tags": ["a", "bc"][: i % 3]},
        }
        for i in range(start, start + count)
    ]


def table(count=120):
    each = range(count)
    columns = {
        "big": pa.array([2**64 - 1 - i for i in each], pa.uint64()),
        "flag": [None if i % 9 == 0 else i % 2 == 0 for i in each],
        "blob": [bytes(range(i % 17)) for i in each],
        "price": pa.array([Decimal(i * 25) / 100 for i in each], pa.decimal128(7, 2)),
        "at": pa.array([i * 86_400_123 for i in each], pa.timestamp("ms", "UTC")),
        "day": [dt.date(2020, 1, 1) + dt.timedelta(i) for i in each],
        "vector": pa.array([[i, i / 2, -i] for i in each], pa.list_(pa.float32(), 3)),
        "grid": [[[i, k] for k in range(i % 3)] for i in each],
        "counts": pa.array([[("k", i)][: i % 2] for i in each], pa.map_(pa.string(), pa.int32())),
    }
    return pa.table(pa.Table.from_pylist(rows(count)).to_pydict() | columns)


def objects(count=40):
    return [
        row | {"image": (np.arange(6, dtype="uint8") + row["id"]).reshape(2, 3), "raw": b"\0\xff"}
        for row in rows(count)
    ]


def _csv(count, start=0):
    lines = (
        f'{i},"n, {i * 37 % 11}",{"" if i % 7 == 3 else i * 13 % 101 / 4},'
        f"2024-03-{i % 28 + 1:02},{'true' if i % 3 else 'false'},{'test' if i % 4 else 'train'}\n"
        for i in range(start, start + count)
    )
    return "id,name,score,day,ok,part\n" + "".join(lines)


def make(folder):
    """Writes every input under `folder`/in, with one fixed modification time."""
    root = Path(folder) / "in"
    files = {
        "a.csv": _csv(300),
        "long.csv": _csv(9000),
        "days/1.csv": _csv(6),
        "days/2.csv": _csv(5, 6),
        "bad.csv": _csv(20) + "1,2,3,4,5,6,7,8\n" + _csv(20, 20).partition("\n")[2],
        "german.csv": "Export\nnr;preis;tag\n1;1,5;01.02.2024\n2;-;03.04.2024\n",
        "ids.csv": "code,until\n12e4,9999-12-31\n34e5,2024-01-01\n",
        "two.csv": "nr\n1\n2\n",
        "extra.csv": "weight\n" + "".join(f"{i * i % 97}\n" for i in range(300)),
        "a.jsonl": "".join(json.dumps(row) + "\n" for row in rows(150)),
        "a.txt": "".join(f"line {i * i}\n" for i in range(30)),
        "paths.csv": "id,file\n" + "".join(f"{i},pets/cat/{i}.bin\n" for i in range(0, 12, 2)),
        "schema.yaml": "features:\n- {name: id, type: int32}\n- {name: name, type: string}\n",
        "pinned_transform.py": TRANSFORM,
    }
    for i in range(12):
        files[f"pets/{'dog' if i % 2 else 'cat'}/{i}.bin"] = bytes(range(i, 20 + 9 * i))
    for year in (2023, 2024):
        files[f"hive/year={year}/kind=k{year % 2}/part.csv"] = _csv(10, year)
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    whole = table()
    pq.write_table(whole, root / "a.parquet", row_group_size=50)
    with pa.ipc.new_file(root / "a.arrow", whole.schema) as writer:
        writer.write_table(whole, 32)
    np.save(root / "a.npy", np.arange(240, dtype="float32").reshape(20, 3, 4) / 8)
    np.savez(root / "a.npz", x=np.arange(60, dtype="int16").reshape(20, 3), y=np.arange(20))
    fix_times(root)


def fix_times(folder):
    for path in Path(folder).rglob("*"):
        os.utime(path, ns=(1_700_000_000_123_456_000,) * 2)
