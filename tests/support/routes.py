"""Inputs for each direct route, and ways to see and to force the route of a local job."""

import gzip
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support.jobs import parquet
from tfshard.codec import Codec
from tfshard.job.routes import Foresight, Route
from tfshard.schemas import Feature, Schema
from tfshard.transforms import surveying


def blobs(sizes, seed=0, start=0):
    """A table with an id, and bytes of these sizes that do not compress."""
    random = np.random.default_rng(seed)
    values = pa.array([random.bytes(size) for size in sizes], pa.binary())
    return pa.table({"id": np.arange(start, start + len(sizes)), "bytes": values})


def small_files(folder, data):
    for id, content in zip(data["id"].to_pylist(), data["bytes"].to_pylist(), strict=True):
        path = folder / f"class{id // 50}" / f"{id}.flac"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return folder


def unindexed(path, data):
    """One TFRecord file without an index, compressed if its name says so."""
    codec = Codec(Schema(tuple(Feature(field.name, field.type) for field in data.schema)))
    content = b"".join(codec.encode(batch).data.tobytes() for batch in data.to_batches())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)
    return path


def indexed(folder, data, **options):
    tfshard.convert(parquet(folder.with_suffix(".parquet"), data), folder, **options)
    return folder


@contextmanager
def watched_routes(staged=False):
    """Lists the Foresight that each job chooses. With `staged`, it stages all the same."""
    chosen, choose = [], surveying.choose_route

    def watch(*arguments):
        route = choose(*arguments)
        chosen.append(route.foresight)
        return Route(Foresight.NONE, "a test asks for it") if staged else route

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(surveying, "choose_route", watch)
        yield chosen
