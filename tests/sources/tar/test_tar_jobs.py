"""Whole jobs on tar archives, and which files of a folder they take."""

import gzip
import json
import random
import tarfile

import pytest

import tfshard
from support import steps, stores
from support.jobs import columns, files_in, manifest_of, shard_bytes, small_pieces
from support.routes import watched_routes
from support.tars import member, saved, tarred
from tfshard.errors import DataError, NotFoundError
from tfshard.job.routes import Foresight
from tfshard.sources.listing.inputs import list_inputs
from tfshard.storage import Store

ONE = {"a.cls": b"1", "a.jpg": b"A"}


@pytest.fixture(scope="module")
def photos():
    draw, members = random.Random(0), {}
    for number in range(30):
        members[f"{number}.cls"] = b"%d" % (7**number % 1000)
        members[f"{number}.jpg"] = draw.randbytes(draw.randrange(10_000, 40_000))
    return members


def listed(path, format=None):
    warnings = []
    found = list_inputs(Store(), [str(path)], format, None, warnings)
    return [(each.file.url.rpartition("/")[2], each.format) for each in found], " ".join(warnings)


def shards(folder):
    return shard_bytes(folder, manifest_of(folder))


@pytest.mark.full
def test_records_are_the_samples_that_webdataset_reads(tmp_path):
    import numpy as np
    import webdataset as wds

    (folder := tmp_path / "in").mkdir()
    for extension in ("tar", "tgz"):
        with wds.ShardWriter(f"{folder}/{extension}-%d.{extension}", 7, verbose=0) as writer:
            for n in range(20):
                sample = {"__key__": f"v1.0/{'ü' * 9 * n}{n}", "cls": n, "json": {"n": [n]}}
                sample |= {"left.png": np.full((2, 3, 3), n, np.uint8)} if n % 2 else {}
                writer.write(sample | ({"TXT": "é" * n} if n % 3 else {}))
    odd = [
        "./a.b.C",
        "./a.É",
        "x.y/b",
        "x.y/.c",
        "d/.e",
        ".f",
        "./.g",
        "__m__",
        "__m__/h.i",
        "__j.k",
        "l/__m__/n.o",
        "/p.q",
    ]
    others = [member("r.s", type=kind) for kind in (tarfile.DIRTYPE, tarfile.FIFOTYPE)]
    saved(folder / "z.tar", tarred([*(member(name, b"x") for name in odd), *others]))

    tfshard.convert(folder, tmp_path / "o")

    expected = []
    for sample in wds.WebDataset(sorted(map(str, folder.iterdir())), shardshuffle=False):
        sample = {k: v for k, v in sample.items() if k not in ("__url__", "__local_path__")}
        typed = {k: v for k, v in sample.items() if k in ("cls", "txt", "json")}
        expected.append(sample | wds.autodecode.Decoder([])(typed))
    dataset = tfshard.open(tmp_path / "o")
    found = [
        {k: json.loads(v) if k == "json" else v for k, v in row.items() if v is not None}
        for row in dataset.to_arrow().to_pylist()
    ]
    assert found == expected and len(found) == 45
    assert dataset.schema["left.png"].media == "image"


@pytest.mark.parametrize(
    ("options", "foresight"),
    [
        ({}, Foresight.FILE_SIZES),
        ({"where": "cls > 300", "split": "a=0.5,b=0.5"}, Foresight.FILE_SIZES),
        ({"split": "a=0.5,b=0.5", "split_key": "jpg"}, Foresight.SIZING_PASS),
    ],
)
def test_neither_route_partitions_nor_compression_change_a_shard(
    tmp_path, monkeypatch, photos, options, foresight
):
    options = options | {"shard_size": 100_000}
    with watched_routes() as chosen:
        steps.convert(
            saved(tmp_path / "a.tgz", gzip.compress(tarred(photos), 1)), tmp_path / "1", **options
        )
        small_pieces(monkeypatch, 70_000)
        steps.convert(saved(tmp_path / "a.tar", photos), tmp_path / "2", **options)
    assert chosen == [Foresight.NONE, foresight]
    assert shards(tmp_path / "1") == shards(tmp_path / "2")
    assert len(shards(tmp_path / "1")) > 3


@pytest.mark.full
def test_an_archive_in_a_bucket_is_split_and_gives_the_same_shards(tmp_path, monkeypatch, photos):
    bucket = stores.direct_bucket("gs")
    Store(bucket.options).write_bytes(url := f"{bucket.url}/a.tar", tarred(photos))
    steps.convert(saved(tmp_path / "a.tar", photos), tmp_path / "1")
    small_pieces(monkeypatch, 200_000)
    steps.convert(url, tmp_path / "2", storage_options=bucket.options)
    assert shards(tmp_path / "1") == shards(tmp_path / "2")


def test_a_bad_row_names_the_archive_and_member_or_is_set_aside(tmp_path, photos):
    path = saved(tmp_path / "a.tar", photos | {"7.cls": b"cat"})
    with pytest.raises(DataError, match='a.tar, sample "7", column "cls": member "7.cls" holds'):
        steps.convert(path, tmp_path / "1")
    steps.convert(path, tmp_path / "2", max_bad_rows=1)
    assert columns(tmp_path / "2")["__key__"] == [str(n) for n in range(30) if n != 7]
    assert any(b"7.cls" in content for content in files_in(tmp_path / "2").values())
    (tmp_path / "s.yaml").write_text("features:\n- {name: cls, type: string}\n- name: jpg\n")
    steps.convert(path, tmp_path / "3", schema=tmp_path / "s.yaml")
    assert columns(tmp_path / "3")["cls"][6:8] == ["649", "cat"]


def test_an_append_and_a_sync_take_archives_that_lack_a_field(tmp_path):
    folder, output = saved(tmp_path / "in/0.tar", ONE).parent, tmp_path / "o"
    steps.convert(folder, output, sync=True)
    saved(folder / "1.tar", {"b.jpg": b"B"})
    saved(folder / "2.tar", {})
    steps.convert(folder, output, append=True)
    assert columns(output) == {"__key__": ["a", "b"], "cls": [1, None], "jpg": [b"A", b"B"]}
    saved(folder / "0.tar", {"c.cls": b"3", "c.jpg": b"CC"})
    steps.convert(folder, output, sync=True)
    assert columns(output) == {"__key__": ["b", "c"], "cls": [None, 3], "jpg": [b"B", b"CC"]}


def test_an_image_folder_in_an_archive_gets_labels_from_its_folders(tmp_path):
    path = saved(tmp_path / "a.tar", {"./x/cat/1.jpg": b"A", "dog/1.jpg": b"B", "./2.jpg": b"C"})
    steps.convert(path, tmp_path / "o", label_from_folder=True, columns=["jpg", "label"])
    assert columns(tmp_path / "o") == {"jpg": [b"A", b"B", b"C"], "label": ["cat", "dog", None]}


@pytest.mark.parametrize(
    ("name", "content", "format"), [("a.csv", b"x\n1\n", "csv"), ("a.png", b"x", "files")]
)
def test_archives_add_no_rows_to_a_folder_of_other_data(tmp_path, name, content, format):
    saved(tmp_path / name, content)
    saved(tmp_path / "b.tar", ONE)
    saved(tmp_path / "c.tar.gz", tarred(ONE, compression="gz"))
    found, warnings = listed(tmp_path)
    assert found == [(name, format)] and "To read the webdataset files too" in warnings
    assert listed(tmp_path, "webdataset")[0] == [(n, "webdataset") for n in ("b.tar", "c.tar.gz")]
    assert ("b.tar", "files") in listed(tmp_path, "files")[0]


def test_a_folder_of_archives_may_have_paperwork(tmp_path):
    for name in ("README.md", "_info.json"):
        saved(tmp_path / name, b"{}")
    saved(tmp_path / "a.tar", ONE)
    assert listed(tmp_path)[0] == [("a.tar", "webdataset")]


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_an_archive_is_known_by_its_content(tmp_path, compression):
    path = saved(tmp_path / "a", tarred(ONE, compression=compression))
    assert listed(path)[0] == [("a", "webdataset")]


def test_a_table_that_is_only_named_like_an_archive_is_still_a_table(tmp_path):
    path = saved(tmp_path / "a.tar.gz", gzip.compress(b"x,y\n1,2\n"))
    assert listed(path)[0] == [("a.tar.gz", "csv")]


def test_the_advice_for_an_archive_of_tables_works(tmp_path):
    path = saved(tmp_path / "a.tgz", tarred({"a.csv": b"x\n1\n"}, compression="gz"))
    with pytest.raises(DataError, match="unpack it with tar -xf"):
        steps.convert(path, tmp_path / "1")
    with tarfile.open(path) as archive:
        archive.extractall(tmp_path / "in", filter="data")
    steps.convert(tmp_path / "in", tmp_path / "2")
    assert columns(tmp_path / "2") == {"x": [1]}


def test_braces_get_the_advice_of_a_glob(tmp_path):
    with pytest.raises(NotFoundError, match=r"Use a glob, such as shard-\*\.tar"):
        listed(tmp_path / "shard-{000..009}.tar")


def test_fields_of_class_names_keep_their_numbers_in_an_append(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "features:\n- {name: cls, type: string, labels: true}\n- {name: txt, labels: true}\n"
    )
    options = {"output": tmp_path / "o", "schema": tmp_path / "s.yaml"}
    steps.convert(saved(tmp_path / "a.tar", {"a.cls": b"fox", "a.txt": b"9"}), **options)
    later = saved(tmp_path / "b.tar", {"b.cls": b"ant", "b.txt": b"5"})
    steps.convert(later, append=True, **options)
    assert columns(tmp_path / "o") == {"cls": [0, 1], "txt": [0, 1]}
    assert list(tfshard.open(tmp_path / "o").schema["txt"].labels) == ["9", "5"]
