"""A large column of bytes leaves a worker through a mailbox, and arrives as the same list."""

import os
import pickle
import random
import sys

import pyarrow as pa
import pytest

from support.datasets import write_dataset
from tfshard.errors import StorageError

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux has mailboxes"),
]


def column(seed, count=40):
    draw = random.Random(seed)
    return [draw.randbytes(draw.choice([0, 1, 3000, 9000])) for _ in range(count)]


@pytest.fixture
def large_bytes(monkeypatch):
    """The module, as in a new worker."""
    from tfshard.torch import large_bytes

    monkeypatch.setattr(large_bytes, "get_worker_info", object)
    yield large_bytes
    for descriptor in large_bytes._mailboxes(os.getpid()).descriptors:
        os.close(descriptor)
    large_bytes._mailboxes.cache_clear()


@pytest.fixture
def send(large_bytes):
    return lambda values: pickle.dumps(large_bytes.packed_bytes(values))


def is_inline(message):
    return len(message) > 30_000


def test_one_mailbox_serves_columns_of_any_size_in_turn(large_bytes, send):
    columns = [column(0), column(1, 2500), column(2), [b"", b"x" * 300_000, b""]]
    for at, values in enumerate(columns):
        message = send(values)
        assert is_inline(message) == (at == 0)
        assert pickle.loads(message) == values
    assert len(large_bytes._mailboxes(os.getpid()).descriptors) == 1


def test_a_mailbox_is_not_reused_before_it_is_read(large_bytes, send):
    for inline in (30, 14):
        messages = [send(column(seed)) for seed in range(30)]
        assert sum(map(is_inline, messages)) == inline
        assert [pickle.loads(each) for each in messages[::-1]][::-1] == list(map(column, range(30)))


def test_a_second_unpickling_is_refused_and_spares_the_next_column(send):
    pickle.loads(send(column(0)))
    pickle.loads(first := send(column(1)))
    second = send(column(2))
    with pytest.raises(StorageError, match="only once"):
        pickle.loads(first)
    assert pickle.loads(second) == column(2)


@pytest.mark.parametrize("call", ["readlink", "memfd_create", "ftruncate", "pwritev"])
def test_where_the_system_refuses_columns_go_through_the_pipe(send, monkeypatch, call):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, call, refuse, raising=False)  # conda's Python has no memfd_create
    for seed in range(20):
        assert is_inline(message := send(column(seed)))
        assert pickle.loads(message) == column(seed)


def test_a_short_write_goes_through_the_pipe(send, monkeypatch):
    pickle.loads(send(column(0)))
    monkeypatch.setattr(os, "pwritev", lambda *_: 5)
    assert pickle.loads(send(column(1))) == column(1)


def test_small_columns_and_those_of_other_processes_stay_lists(large_bytes, monkeypatch):
    small, large = [b"x"] * 100, column(0)
    assert large_bytes.packed_bytes(small) is small
    monkeypatch.setattr(large_bytes, "get_worker_info", lambda: None)
    assert large_bytes.packed_bytes(large) is large


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("streaming", [False, True])
def test_a_loader_gives_each_record_its_bytes(tmp_path, monkeypatch, streaming, persistent):
    from torch.utils.data import DataLoader

    from tfshard.torch import MapDataset, StreamingDataset, as_is

    values = column(0, 2000)
    holed = [None if row % 99 == 0 else value for row, value in enumerate(values)]
    write_dataset(tmp_path, pa.record_batch({"id": range(2000), "x": values, "holed": holed}))
    options = {"num_workers": 2, "persistent_workers": persistent, "timeout": 120}
    if streaming:
        loader = DataLoader(StreamingDataset(tmp_path, 64), None, collate_fn=as_is, **options)
    else:
        loader = DataLoader(MapDataset(tmp_path), 64, shuffle=True, **options)
    next(iter(loader))  # an epoch that is left early
    writes, write = [], os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda *given: writes.append(given) or write(*given))
    batches = list(loader)
    assert len(writes) > 20  # each frees a mailbox
    assert sorted(row for batch in batches for row in batch["id"].tolist()) == list(range(2000))
    for batch in batches:
        assert batch["x"] == [values[row] for row in batch["id"].tolist()]
        assert batch["holed"] == [holed[row] for row in batch["id"].tolist()]
