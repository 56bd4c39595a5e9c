"""Small files take shortcuts from the listing to the commit. Each must agree with the plain way."""

import gzip
import hashlib
import json
import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfshard
from support.jobs import columns
from tfshard import storage
from tfshard.codec import _core
from tfshard.errors import ChangedError, StorageError
from tfshard.job import file_groups, input_chunks, start
from tfshard.job.history.input_lists import read_identities, real_identity
from tfshard.job.start import InputList
from tfshard.sources import file_contents
from tfshard.sources.file_contents import read_contents
from tfshard.sources.input_columns import InputColumns
from tfshard.sources.input_file import InputFile
from tfshard.sources.listing.choosing import FileChooser
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.small_files import SOURCE
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import natural_key, sort_names
from tfshard.transforms import writing

store = Store()
ODD_INPUTS = [
    InputFile(FileInfo('/none/"], ["\n\udcff é.jpg', 1, "2"), "files", "é.jpg"),
    InputFile(FileInfo("gcs://user:secret@bucket/a.csv", 0, ""), "csv", split="test", table=1),
    InputFile(FileInfo("/none/spool", 5, "6"), "data", alias=("data:1", "abc")),
]
FILE_SIZES = st.integers(0, 2 << 20) | st.sampled_from([0, 2 << 20, 4 << 20, 5 << 20])


def content_of(number):
    return bytes([number]) * (number % 7 * 100)


@pytest.fixture
def clips(tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(120):
        (tmp_path / f"in/{number}.wav").write_bytes(content_of(number))
    return tmp_path / "in"


def listed(folder):
    files = store.walk(str(folder))
    return InputColumns.of(
        [InputFile(f, "files", storage.relative(f.url, str(folder))) for f in files]
    )


@given(st.lists(st.text("019a.-é\udcff", min_size=1) | st.just("1" * 47), unique=True))
def test_names_are_sorted_in_natural_order(names):
    assert sort_names(names) == sorted(names, key=natural_key)


@given(st.lists(st.text("019-a", min_size=3, max_size=3), max_size=3, unique=True))
def test_names_of_one_length_are_too(names):
    for some in names, [name.replace("a", "2").replace("-", "3") for name in names]:
        assert sort_names(some) == sorted(some, key=natural_key)


def test_a_long_listing_is_sorted_too():
    names = [f"{number}.jpg" for number in range(9000)]
    assert sort_names(sorted(names)) == names


def test_columns_give_their_files_back():
    inputs = pickle.loads(pickle.dumps(InputColumns.of(ODD_INPUTS)))
    assert list(inputs) == list(inputs[:1] + inputs[1:]) == ODD_INPUTS
    assert inputs[-1] == ODD_INPUTS[-1]


@pytest.mark.parametrize("inputs", [ODD_INPUTS[:2], ODD_INPUTS])
def test_the_digest_is_that_of_the_identities(inputs):
    described = [(*e.identity, e.format, e.name, e.split, e.table) for e in inputs]
    assert InputList(inputs).digest == hashlib.sha256(json.dumps(described).encode()).hexdigest()


@pytest.mark.parametrize("count", [0, 4095, 4096, 4097, 8200])
@pytest.mark.parametrize("chunk_files", [1000, 1024, 9000])
def test_the_digest_does_not_depend_on_where_chunks_end(monkeypatch, chunk_files, count):
    monkeypatch.setattr(input_chunks, "_CHUNK_FILES", chunk_files)
    inputs = [InputFile(FileInfo(f"/é/{n}", n, "1"), "files", f"{n}") for n in range(count)]
    described = [(*e.identity, e.format, e.name, e.split, e.table) for e in inputs]
    text = "".join(json.dumps(described[at : at + 4096]) for at in range(0, count, 4096))
    assert InputList(inputs).digest == hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize("chunk_files", [2, 9])
@given(st.lists(st.tuples(st.sampled_from(["files", "files", "csv"]), FILE_SIZES)))
def test_groups_do_not_depend_on_where_chunks_end(chunk_files, kinds):
    inputs = [InputFile(FileInfo(f"/{n}", size, ""), kind) for n, (kind, size) in enumerate(kinds)]
    expected = []
    for each in inputs:
        last = expected[-1] if expected else []
        size = sum(other.file.size for other in [*last, each])
        if last and last[0].format == each.format and size <= 4 << 20 and len(last) < 5:
            last.append(each)
        else:
            expected.append([each])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(input_chunks, "_CHUNK_FILES", chunk_files)
        patch.setattr(file_groups, "_MOST_COPIES", 1)
        patch.setattr(start, "partition_bytes_for", lambda total: 4 << 20)
        patch.setattr(file_groups, "_most_files", lambda format: 5)
        groups = [(group.number, list(group.inputs)) for group in InputList(inputs).groups()]
    assert groups == list(enumerate(expected))


@pytest.mark.parametrize("others", [[], ODD_INPUTS[:1], ODD_INPUTS])
@pytest.mark.parametrize("root", ["in", "link"])
def test_the_list_of_inputs_has_each_links_target(tmp_path, clips, root, others):
    (tmp_path / "link").symlink_to(clips)
    (tmp_path / "apart/deep").mkdir(parents=True)
    (tmp_path / "apart/deep/a.wav").write_bytes(b"a")
    (clips / "a.wav").symlink_to(tmp_path / "apart/deep/a.wav")
    (clips / "folder").symlink_to(tmp_path / "apart")
    inputs = [*listed(tmp_path / root), *others]
    InputList(inputs).write(store, url := str(tmp_path / "list.gz"))
    pairs = ([each.identity, real_identity(each, storage.real_url)] for each in inputs)
    lines = [line for pair in pairs for line in enumerate(dict.fromkeys(pair))]
    expected = [identity for _, identity in lines]
    assert len(expected) > len(inputs)
    text = gzip.decompress(store.read_bytes(url)).decode()
    assert text == "".join(" " * is_target + json.dumps(each) + "\n" for is_target, each in lines)
    assert list(read_identities(store, url)) == expected


@pytest.mark.parametrize("format", [None, "files"])
def test_the_choosers_shortcut_takes_no_other_files(clips, monkeypatch, format):
    names = "A.JPG .a.jpg _a.jpg ~$a.jpg ~a.jpg jpg a.jpg.gz a.zip a?.jpg a.txt Thumbs.db _SUCCESS"
    for name in [*names.split(), "desktop.ini", "a_$folder$", f"cache-{'0' * 16}.arrow"]:
        (clips / name).write_bytes(b"\0")

    def chosen():
        chooser = FileChooser(store, str(clips), str(clips), format, [])
        files = store.walk(str(clips))
        return list(chooser.choose(*chooser.sample(files), files)), chooser.warnings

    quick = chosen()
    monkeypatch.setattr(FileChooser, "_small_file_namer", lambda *_: lambda url: None)
    assert quick == chosen()


def test_sound_local_files_are_read_by_the_core(clips, monkeypatch):
    monkeypatch.setattr(file_contents, "are_reads_slow", lambda *_: False)
    contents = read_contents(listed(clips), store=None)
    contents.validate(full=True)
    assert contents.to_pylist() == list(map(content_of, range(120)))


def test_a_slow_disk_is_left_to_the_store(clips, monkeypatch):
    counts, read_many = [], Store.read_many
    monkeypatch.setattr(file_contents, "are_reads_slow", lambda *_: True)
    monkeypatch.setattr(Store, "read_many", lambda s, f: counts.append(len(f)) or read_many(s, f))
    assert read_contents(listed(clips), store).to_pylist() == list(map(content_of, range(120)))
    assert counts == [120 - 32]


@pytest.mark.parametrize("seconds", [-5, 0, 10**10])
def test_a_file_of_any_date_is_converted(tmp_path, clips, seconds):
    os.utime(clips / "50.wav", ns=(0, seconds * 10**9 + 1))
    tfshard.convert(clips, tmp_path / "out", workers=1)
    assert columns(tmp_path / "out")["bytes"] == list(map(content_of, range(120)))


def resize(path, size):
    before = path.stat()
    os.truncate(path, size)
    os.utime(path, ns=(0, before.st_mtime_ns))


CHANGES = {
    "touched": lambda path: os.utime(path, ns=(0, path.stat().st_mtime_ns + 1)),
    "longer": lambda path: resize(path, 1000),
    "shorter": lambda path: resize(path, 1),
    "gone": lambda path: path.unlink(),
    "folder": lambda path: path.unlink() or path.mkdir(),
    "pipe": lambda path: path.unlink() or os.mkfifo(path),
    "broken link": lambda path: path.unlink() or path.symlink_to("nowhere"),
}


@pytest.mark.parametrize("name", ["0.wav", "50.wav"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_file_gives_the_stores_error(clips, change, name):
    inputs, file = listed(clips), store.stat(str(clips / name))
    CHANGES[change](clips / name)
    (clips / "99.wav").unlink()
    with pytest.raises(StorageError) as caught:
        read_contents(inputs, store)
    assert repr(caught.value) == repr(store.read_many([file])[0])


@pytest.mark.parametrize("change", ["touched", "longer", "gone", "folder"])
def test_a_change_before_the_commit_is_refused(tmp_path, clips, monkeypatch, change):
    check = writing.check_inputs_unchanged
    monkeypatch.setattr(
        writing, "check_inputs_unchanged", lambda *a: CHANGES[change](clips / "50.wav") or check(*a)
    )
    with pytest.raises(ChangedError, match=r"50\.wav: it changed while the job ran"):
        tfshard.convert(clips, tmp_path / "out", workers=1)


def test_sizes_alone_need_no_file():
    inputs = [InputFile(FileInfo(f"/none/{n}", n * n, "1"), "files", str(n)) for n in range(4)]
    options = ReadOptions(sizes_only=True)
    (partition,) = SOURCE.partition_all(inputs, options)
    (rows,) = SOURCE.read(partition, SOURCE.infer_columns([], options), options)
    assert rows.batch.to_pydict() == {
        "path": list("0123"),
        "bytes": [bytes(n * n) for n in range(4)],
    }


@pytest.mark.parametrize(
    ("paths", "offsets"),
    [(b"/a", [0, 1]), (b"/a\0/b", [0, 1]), (b"/a\0\0", [0, 1]), (b"/a\0", [0, 9]), (b"/a\0", [0])],
)
def test_the_core_refuses_arguments_that_do_not_fit(paths, offsets):
    with pytest.raises(ValueError, match="the core expected"):
        _core.read_paths(paths, np.array(offsets), np.zeros(1, np.int64), np.zeros(8, np.uint8))


@pytest.mark.parametrize("others", [0, 2])
def test_a_name_that_is_not_utf8_gives_a_null_row(others):
    names = ["\udcff.wav", *["é.wav"] * others]
    inputs = [InputFile(FileInfo(f"/none/cat/{name}", 1, "1"), "files", name) for name in names]
    options = ReadOptions(sizes_only=True, folder_label=True)
    (partition,) = SOURCE.partition_all(inputs, options)
    (rows,) = SOURCE.read(partition, SOURCE.infer_columns([], options), options)
    assert [(fault.row, fault.column) for fault in rows.faults] == [(0, "path")]
    assert rows.batch["label"].to_pylist() == [None, *["cat"] * others]


def test_no_files_have_no_contents():
    assert read_contents(InputColumns(), store).to_pylist() == []


def test_files_in_another_store_are_read_through_it(tmp_path):
    folder = f"memory://{tmp_path.name}"
    for number in range(9):
        store.write_bytes(f"{folder}/{number}.wav", content_of(number))
    assert read_contents(listed(folder), store).to_pylist() == list(map(content_of, range(9)))
