"""A large durable file goes past the page cache, with the same bytes and the same errors."""

import errno
import fcntl
import os
import random
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.operations import intercepted, write_directly_from
from tfshard.errors import StorageError
from tfshard.storage import Store, direct_writing
from tfshard.storage.memory_files import memory_file

pytestmark = pytest.mark.skipif(not hasattr(os, "O_DIRECT"), reason="this system has no O_DIRECT")

BUFFER = 8192
DATA = random.Random(0).randbytes(40 * BUFFER + 5)
store = Store()


@pytest.fixture(autouse=True)
def leaves_no_thread_or_descriptor():
    before = len(os.listdir("/dev/fd"))
    yield
    assert "tfshard-disk" not in [thread.name for thread in threading.enumerate()]
    assert len(os.listdir("/dev/fd")) <= before


@pytest.fixture
def small_buffers(monkeypatch):
    write_directly_from(BUFFER, monkeypatch)


@pytest.fixture
def writes(small_buffers, monkeypatch):
    """The position, size and directness of each of the appender's writes."""
    seen, pwritev = [], os.pwritev

    def noted(descriptor, views, position):
        direct = bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DIRECT)
        seen.append((position, sum(map(len, views)), direct))
        return pwritev(descriptor, views, position)

    monkeypatch.setattr(os, "pwritev", noted)
    return seen


def write(path, data, piece=1000, **options):
    with store.create(str(path), **options) as writer:
        for start in range(0, len(data), piece):
            buffer = bytearray(data[start : start + piece])
            writer.write(buffer)
            buffer[:] = bytes(len(buffer))  # the caller may reuse it
    return path.read_bytes()


@pytest.mark.parametrize("piece", [777, BUFFER, 3 * BUFFER + 1, len(DATA)])
def test_every_size_about_a_buffer_s_edge(tmp_path, small_buffers, piece):
    for size in [count * BUFFER + more for count in (1, 2, 3, 40) for more in (-1, 0, 1)]:
        assert write(tmp_path / "x", DATA[:size], piece) == DATA[:size]


def test_buffers_of_the_real_size(tmp_path):
    data = random.Random(1).randbytes(3 * direct_writing.BUFFER_BYTES + 5)
    assert write(tmp_path / "x", data, 1_500_001) == data


def test_all_but_the_head_and_the_tail_goes_directly(tmp_path, writes):
    assert write(tmp_path / "x", DATA) == DATA
    assert writes[0][0] == BUFFER
    assert sum(size for _, size, direct in writes if direct) == 39 * BUFFER
    assert writes[-1] == (40 * BUFFER, 5, False)


def test_small_files_and_staging_files_stay_in_the_cache(tmp_path, writes):
    assert write(tmp_path / "small", DATA[:BUFFER]) == DATA[:BUFFER]
    assert write(tmp_path / "staged", DATA, durable=False) == DATA
    assert writes == []


def test_the_fsync_follows_the_last_write(tmp_path, small_buffers, monkeypatch):
    sizes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: sizes.append(os.fstat(descriptor).st_size))
    write(tmp_path / "x", DATA)
    assert sizes[0] == len(DATA)


def test_files_that_share_the_spare_buffers_keep_their_own_bytes(tmp_path, small_buffers):
    contents = [DATA[number:] for number in range(24)]
    with ThreadPoolExecutor(6) as pool:
        found = pool.map(lambda data: write(tmp_path / str(len(data)), data), contents)
        assert list(found) == contents


def test_a_file_on_no_block_device_is_written_plainly():
    with open(memory_file("x"), "wb") as file:
        assert direct_writing.DirectAppender.start(file.fileno(), 0) is None


def test_a_file_system_that_refuses_the_flag(tmp_path, writes, monkeypatch):
    real = fcntl.fcntl

    def refusing(descriptor, command, flags=0):
        if flags & os.O_DIRECT:
            raise OSError(errno.EINVAL, "Invalid argument")
        return real(descriptor, command, flags)

    monkeypatch.setattr(fcntl, "fcntl", refusing)
    assert write(tmp_path / "x", DATA) == DATA
    assert writes == []


def test_no_thread_can_be_started(tmp_path, writes, monkeypatch):
    def refusing(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refusing)
    assert write(tmp_path / "x", DATA) == DATA
    assert writes == []


def test_a_file_system_that_refuses_the_writes(tmp_path, small_buffers, monkeypatch):
    pwritev = os.pwritev

    def refusing(descriptor, views, position):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DIRECT:
            raise OSError(errno.EINVAL, "Invalid argument")
        return pwritev(descriptor, views, position)

    monkeypatch.setattr(os, "pwritev", refusing)
    assert write(tmp_path / "x", DATA) == DATA


@pytest.mark.parametrize("most", [4096, 3 * 4096, 5000])
def test_short_writes_are_continued(tmp_path, small_buffers, monkeypatch, most):
    pwritev = os.pwritev

    def short(descriptor, views, position):
        return min(most, pwritev(descriptor, views, position))

    monkeypatch.setattr(os, "pwritev", short)
    assert write(tmp_path / "x", DATA, len(DATA)) == DATA


@pytest.mark.parametrize("room", [BUFFER, 20 * BUFFER, 39 * BUFFER, 40 * BUFFER])
def test_a_disk_that_fills_up_says_so_and_leaves_nothing(tmp_path, small_buffers, room):
    def around(operation, perform):
        if operation.name == "pwritev":
            count = perform()
            if os.fstat(operation.target).st_size > room:
                raise operation.error()
            return count
        return perform()

    with intercepted(around), pytest.raises(StorageError, match="x: cannot write: the disk is f"):
        write(tmp_path / "x", DATA)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("limit", [3 * BUFFER, 3 * BUFFER + 100, len(DATA) - 1])
def test_a_limit_on_the_size_of_files_is_reported(tmp_path, small_buffers, limit):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
    try:
        with pytest.raises(StorageError, match="cannot write: file too large"):
            write(tmp_path / "x", DATA)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path) == []


def test_the_caller_s_error_discards_the_file(tmp_path, small_buffers):
    with pytest.raises(KeyboardInterrupt), store.create(str(tmp_path / "x")) as writer:
        writer.write(DATA)
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == []
