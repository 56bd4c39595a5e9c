"""The kinds of table. Each is made a row group at a time, from the group's number alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.random import Generator

Columns = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    name: str
    columns: Callable[[Generator, int], Columns]
    group_rows: int
    groups: int
    sample_groups: int = 2  # for the one-core races, which give a peer a second or two of work
    batch_rows: int = 1024
    tensors: tuple[str, ...] = ()  # columns that tfshard stores as serialized tensors

    def row_groups(self, groups: int, rows: int) -> Iterator[pa.Table]:
        for group in range(groups):
            ids = np.arange(group * rows, (group + 1) * rows)
            yield pa.table({"id": ids} | self.columns(np.random.default_rng(group), rows))


def _log_uniform(random: Generator, count: int, bound: int) -> np.ndarray:
    """Draw from 0 to below `bound`, with each magnitude as likely: varints of all lengths."""
    return np.exp(random.uniform(0, np.log(bound), count)).astype(np.int64) - 1


def _ragged(sizes: np.ndarray, values: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(np.append(0, sizes.cumsum()).astype(np.int32), values)


@cache
def _vocabulary() -> pa.Array:
    digits = np.random.default_rng(2**32).bytes(4 * 20_000).hex()
    return pa.array([digits[at : at + 8] for at in range(0, len(digits), 8)])


def _click_log(random: Generator, rows: int) -> Columns:
    def with_nulls(bound: int) -> pa.Array:
        return pa.array(_log_uniform(random, rows, bound), mask=random.integers(10, size=rows) == 0)

    words = _vocabulary()
    return (
        {"label": random.integers(2, size=rows)}
        | {f"i{n}": with_nulls(10**6) for n in range(13)}
        | {f"c{n}": words.take(with_nulls(len(words))) for n in range(26)}
        | {f"f{n}": random.normal(size=rows).astype(np.float32) for n in range(8)}
    )


_SERIES = ("continuous_input", "categorical_input", "continuous_output", "categorical_output")


def _series(random: Generator, rows: int) -> Columns:
    steps = random.integers(3, 34, rows, endpoint=True)

    def values(name: str) -> np.ndarray:
        if name.startswith("continuous"):
            return random.random(steps.sum(), np.float32)
        return random.integers(530, size=steps.sum(), dtype=np.int32)

    return {name: _ragged(steps, values(name)) for name in _SERIES}


def _token_ids(random: Generator, rows: int) -> Columns:
    ids = _log_uniform(random, 2048 * rows, 50_257).astype(np.int32)
    return {"tokens": _ragged(np.repeat(2048, rows), ids)}


def _keys(random: Generator, rows: int) -> np.ndarray:
    """Draw keys of which about a tenth recur, anywhere in the table."""
    is_common = random.integers(10, size=rows) == 0
    return np.where(is_common, random.integers(rows, size=rows), random.integers(2**62, size=rows))


def _events(random: Generator, rows: int) -> Columns:
    return {"key": _keys(random, rows), "value": random.random(rows, np.float32)}


@cache
def _prose() -> str:
    words = _log_uniform(np.random.default_rng(2**33), 2_000_000, len(_vocabulary()))
    return " ".join(_vocabulary().take(words).to_pylist())


def _texts(random: Generator, rows: int) -> Columns:
    """Return texts of 0.2 to 4 kB, which are equal just where their keys are."""
    keys, prose = _keys(random, rows), _prose()
    starts, sizes = keys * 7919 % (len(prose) - 4000), 200 + keys % 3800
    places = zip(keys.tolist(), starts.tolist(), sizes.tolist(), strict=True)
    return {"key": keys, "text": [f"{prose[at : at + size]} {key}" for key, at, size in places]}


def _documents(random: Generator, rows: int) -> Columns:
    sizes = np.minimum(random.lognormal(6, 1, rows), 50_000).astype(np.int64) + 1
    return {"tokens": _ragged(sizes, _log_uniform(random, sizes.sum(), 50_257).astype(np.int32))}


def noise(random: Generator, rows: int, least: int, most: int) -> list[bytes]:
    return list(map(random.bytes, random.integers(least, most, rows, endpoint=True)))


def _audio(random: Generator, rows: int) -> Columns:
    return {"label": random.integers(1000, size=rows), "audio": noise(random, rows, 10**4, 10**5)}


def _many_numbers(columns: int, random: Generator, rows: int) -> Columns:
    """Return integers and floats, which with the id are `columns` columns."""
    counts = {f"i{n}": _log_uniform(random, rows, 10**6) for n in range(columns // 2 - 1)}
    return counts | {f"f{n}": random.random(rows, np.float32) for n in range(columns // 2)}


def _unique_words(random: Generator, rows: int) -> Columns:
    def words() -> list[str]:
        return random.bytes(6 * rows).hex(" ", 6).split()

    return {f"c{n}": words() for n in range(26)}


def _video(random: Generator, rows: int) -> Columns:
    return {"video": noise(random, rows, 50_000_000, 50_000_000)}


def _blobs_of(size: int) -> Callable[[Generator, int], Columns]:
    return lambda random, rows: {"blob": noise(random, rows, size, size)}


TABULAR = Workload("tabular", _click_log, 100_000, 10, sample_groups=1)
SEQUENCES = Workload("sequences", _series, 100_000, 20, tensors=_SERIES)
TOKENS = Workload("tokens", _token_ids, 5_000, 20, sample_groups=4, batch_rows=256)
BLOBS = Workload("blobs", _audio, 1_000, 20, sample_groups=8, batch_rows=64)
WORKLOADS = (TABULAR, SEQUENCES, TOKENS, BLOBS)

WIDE = Workload("wide", partial(_many_numbers, 2000), 10_000, 3)
ONE_ROW = Workload("one-row", partial(_many_numbers, 200), 1_000, 100)
UNIQUE_TEXT = Workload("unique-text", _unique_words, 50_000, 1, sample_groups=1)
EVENTS = Workload("events", _events, 500_000, 20)
TEXTS = Workload("texts", _texts, 10_000, 20)
DOCUMENTS = Workload("documents", _documents, 10_000, 20)
VIDEOS = Workload("videos", _video, 1, 24)
IMAGES = Workload("images", _blobs_of(100_000), 1_000, 8)
PHOTOS = Workload("photos", _blobs_of(1_000_000), 100, 12)
