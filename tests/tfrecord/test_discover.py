import gzip
import os
import random

import pytest

from support.foreign import HTML_PAGE, LFS_POINTER, flipped, framed, write
from tfshard.errors import NotFoundError
from tfshard.storage import Store
from tfshard.tfrecord.discover import find_shards, missing_members, split_of


def find(path):
    return find_shards(Store(), str(path))


def names(found):
    return [os.path.basename(file.url) for file in found.files]


def test_a_file_a_folder_and_a_glob_give_shards_in_natural_order(tmp_path):
    for name in ("part-10", "part-2", "more/part-1"):
        write(tmp_path / name, [b"a"])
    assert names(find(tmp_path / "part-2")) == ["part-2"]
    assert names(find(tmp_path / "part-*")) == ["part-2", "part-10"]
    assert names(find(tmp_path)) == names(find(tmp_path / "**")) == ["part-1", "part-2", "part-10"]


@pytest.mark.parametrize(
    ("name", "data", "kind"),
    [
        ("_SUCCESS", b"", "empty"),
        ("dataset_info.json", b'{"name": "x"}', "JSON"),
        ("metadata", b'{"name": "x"}', "JSON"),
        ("a.tfrecord.idx", b"0 17\n17 17\n", "a text index"),
        (".a.tfrecord.crc", b"crc\0\0\0\2\0\x91\x05\xf3\x07", "a Hadoop checksum"),
        ("._a.tfrecord", b"\0\5\x16\7\0\2\0\0", "macOS metadata"),
        ("README", "Données\n".encode(), "text"),
        ("labels.csv.gz", gzip.compress(b"a,b\n1,2\n" * 9), "compressed text"),
        ("report.html", HTML_PAGE, "an HTML page"),
        ("vocab.model", random.Random(0).randbytes(99), "other data"),
        ("a.tfrecord.spec", framed([b"\x12\0"]), "a TF-Agents spec"),
        (".b.tfrecord.x1y2.tmp", framed([b"a"]), "unfinished"),
    ],
)
def test_a_sidecar_is_passed_over_with_a_note(tmp_path, name, data, kind):
    write(tmp_path / "a.tfrecord", [b"a"])
    (tmp_path / name).write_bytes(data)
    found = find(tmp_path)
    assert names(found) == ["a.tfrecord"]
    assert found.notes == [f'Passed over what holds no records: "{name}" ({kind}).']


@pytest.mark.parametrize("name", ["__local-train", "_x", ".hidden", "x.json", "x.idx", "x.spec"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_shard_is_found_whatever_its_name(tmp_path, name, compress):
    write(tmp_path / name, [b"a"], compress)
    assert names(find(tmp_path)) == [name]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("train", LFS_POINTER),
        ("download", HTML_PAGE),
        ("other.tfrecord", b'{"error": "forbidden"}'),
        ("part-1.bin", LFS_POINTER),
        ("part-1.bin", bytes(4096)),
        ("part-1.bin", b"<Error>AccessDenied</Error>"),
        ("odd.dat", flipped(framed([b"a", b"b"]), 2)),
        ("odd.dat", flipped(framed([b"a"]), 9)),
        ("odd.dat", flipped(framed([b"a"]), 3)),
        ("odd.gz", flipped(gzip.compress(framed([b"a"])), 10, 2)),
    ],
)
def test_what_may_be_a_damaged_shard_is_no_sidecar(tmp_path, name, data):
    write(tmp_path / "part-0.bin", [b"a"])
    (tmp_path / name).write_bytes(data)
    assert name in names(find(tmp_path))


def test_a_writers_temporary_folder_is_passed_over_with_a_note(tmp_path):
    write(tmp_path / "part-0", [b"a"])
    write(tmp_path / "_temporary" / "0" / "part-1", [b"a"])
    found = find(tmp_path)
    assert names(found) == ["part-0"]
    assert '"_temporary"' in found.notes[0]


def test_finding_nothing_says_what_was_there(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(
        NotFoundError, match=r'holds no TFRecord file.*"notes.txt" \(text\).*convert'
    ):
        find(tmp_path)
    with pytest.raises(NotFoundError, match="matches no TFRecord file"):
        find(tmp_path / "*.tfrecord")
    with pytest.raises(NotFoundError, match="no such file or folder"):
        find(tmp_path / "absent")


def test_missing_members_of_a_set_are_warned_of():
    assert missing_members(Store(), (f"/d/a-0000{i}-of-00004.gz" for i in (0, 2))) == [
        'Only 2 of the 4 files "a-*-of-00004.gz" were found. Missing: 00001, 00003.'
    ]
    assert missing_members(Store(), ["/d/a-1-of-2", "/d/a-2-of-2", "/d/b-0-of-1"]) == []
    assert missing_members(Store(), ["/d/a-0-of-999999999"])[0].endswith("000000005, ...")


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("__local_c4_builder-validation.tfrecord-00000-of-00002", "validation"),
        ("test_set-unsupervised.tfrecord-00000-of-00001", "unsupervised"),
        ("train-00000-of-01024", "train"),
        ("mnist_test.tfrecord", "test"),
        ("Split-eval", "eval"),
        ("latest-00000-of-00002.tfrecord", None),
        ("train_and_test.tfrecord", None),
    ],
)
def test_a_name_may_carry_a_split(name, split):
    assert split_of(name) == split


def test_a_folder_names_a_split_only_where_it_tells_files_apart(tmp_path):
    write(tmp_path / "test" / "Split-eval" / "data-0", [b"a"])
    write(tmp_path / "test" / "plain" / "data-0", [b"a"])
    assert sorted(find(tmp_path).splits) == ["eval", "train"]
    assert find(tmp_path / "test" / "plain").splits == ["train"]


def test_a_real_tfds_folder_has_its_shards_and_splits(corpus):
    found = find(corpus / "tfrecord" / "tfds_c4")
    assert found.splits == ["train"] * 8 + ["validation"] * 2
    assert found.warnings == []
    assert found.notes == []
    assert [each.name for each in found.described_by.features] == ["text"]
