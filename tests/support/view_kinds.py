"""One small Dataset of every kind, for the tests of the libraries that take a Dataset."""

import gzip
from functools import partial

import tfshard
from support import foreign, stores
from support.datasets import numbered, write_dataset
from tfshard.storage import Store

A, B, C = list(range(40)), list(range(100, 130)), list(range(200, 220))
PICKED = [31, 2, 2, 17, -1, 0, 25, 8]


def write_parts(folder):
    """Writes the ids A as a dataset, B as a compressed one, and C as files without an index."""
    write_dataset(folder / "a", numbered(len(A)))
    write_dataset(folder / "b", numbered(len(B), B[0]), compression="gzip")
    (folder / "c").mkdir()
    records = [foreign.example(id=[i], text=[f"row {i}".encode()]) for i in C]
    foreign.write(folder / "c" / "0.tfrecord", records[:12])
    foreign.write(folder / "c" / "1.tfrecord", records[12:], gzip.compress)
    return folder


def write_kinds(folder):
    """Returns a function that opens every kind anew, and gives each with its ids, by name.

    The cached ones lie on the GCS emulator, so mark the test `full`.
    """
    bucket = stores.direct_bucket("gs")
    write_dataset(f"{bucket.url}/a", numbered(len(A)), store=Store(bucket.options))
    return partial(_open_kinds, write_parts(folder), bucket)


def _open_kinds(folder, bucket):
    def cached():
        cache = {"cache": folder / "cache", "cache_size": "10MB"}
        return tfshard.open(f"{bucket.url}/a", storage_options=bucket.options, **cache)

    def mixed(parts, **options):
        """The ids come from a second mix, so that the first is left unread."""
        one, other = (tfshard.mix(parts(), [2, 1], **options) for _ in range(2))
        return one, other.to_arrow()["id"].to_pylist()

    def part(names):
        return tfshard.open([folder / name for name in names])

    def thirds(ids):
        return [i for i in ids if i % 3 == 0]

    third = f"id IN ({', '.join(map(str, thirds(A + B + C)))})"
    return {
        "plain": (part("a"), A),
        "unindexed": (part("c"), C),
        "joined": (part("ab"), A + B),
        "joined with unindexed": (part("cab"), C + A + B),
        "sliced": (part("a").select(slice(35, 3, -2)), A[35:3:-2]),
        "selected": (part("a").select(PICKED), [A[at] for at in PICKED]),
        "filtered": (part("b").filter(third), thirds(B)),
        "filtered unindexed": (part("c").filter(third), thirds(C)),
        "nested": (
            tfshard.open([part("bc").filter(third).select(slice(2, None)), part("a")]),
            thirds(B + C)[2:] + A,
        ),
        "mixed": mixed(lambda: [part("a"), part("b")]),
        "mixed in laps": mixed(lambda: [part("b").filter(third), part("c")], length=70, seed=1),
        "cached": (cached(), A),
        "cached and nested": mixed(lambda: [cached().filter(third), part("b").select([3, 1, 2])]),
    }


def all_in_one(kinds):
    """Joins them, so that one worker process serves for all. Returns the Dataset and its ids."""
    datasets, ids = zip(*kinds.values(), strict=True)
    return tfshard.open(datasets), [i for own in ids for i in own]
