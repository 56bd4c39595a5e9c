"""The source alone, on archives as tools write them and as accidents leave them."""

import gzip
import os
import random
import subprocess
import tarfile

import pyarrow as pa
import pytest

from support.tars import Reading, member, saved, tarred, with_checksum
from tfshard import Feature, Schema
from tfshard.errors import ChangedError, DataError
from tfshard.options import Options
from tfshard.schemas.mapping import map_columns
from tfshard.sources.tar import contents
from tfshard.sources.tar.source import SOURCE
from tfshard.storage import Store

TWO = {"a.cls": b"1", "a.jpg": b"A", "b.cls": b"2", "b.jpg": b"B"}
TWO_SAMPLES = [{"__key__": "a", "cls": 1, "jpg": b"A"}, {"__key__": "b", "cls": 2, "jpg": b"B"}]
FORMATS = (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)


@pytest.fixture
def read(tmp_path):
    return lambda content, *args, **options: Reading(
        saved(tmp_path / "a.tar", content), *args, **options
    )


def gnu_tar(folder, *flags):
    command = ["tar", "--sort=name", *flags, "-cf", "-", "-C", folder, "."]
    return subprocess.run(command, capture_output=True, check=True).stdout


def random_samples(seed, count, most_bytes):
    """Gives members with long names, gaps and archives inside them, and the samples they make."""
    draw, members, samples = random.Random(seed), [], []
    for number in range(count):
        key = f"{'é' * draw.choice([0, 70])}d.{number // 9}/{'k' * draw.choice([1, 80])}{number}"
        samples.append({"__key__": key})
        values = {
            "bin": draw.randbytes(draw.randrange(most_bytes)),
            "cls": draw.randrange(-5, 1000),
            "inner.tar": tarred(TWO).rstrip(b"\0") + bytes(draw.choice([511, 2000])),
            "txt": "ü" * draw.choice([0, 256, 700]),
        }
        for field in draw.sample(list(values), draw.randint(1, 4)):
            value = samples[-1][field] = values[field]
            content = value if isinstance(value, bytes) else str(value).encode()
            members.append(member(f"{key}.{field}", content, mtime=0.5))
            if draw.random() < 0.1:
                members.append(member("d.x", type=tarfile.DIRTYPE))
    return members, samples


def test_fields_get_their_types_and_marks_by_their_last_extension(read):
    names = ["cls", "left.cls", "TXT", "meta.json", "json.gz", "JPG", "seg.png", "flac", "npy"]
    schema = read({f"a.{name}": b"7" for name in names}).table.schema
    features = map_columns(schema, Options(), None, None).schema
    assert [(f.name, str(f.type), f.media) for f in features] == [
        ("__key__", "string", None),
        ("cls", "int64", None),
        ("flac", "binary", "audio"),
        ("jpg", "binary", "image"),
        ("json.gz", "binary", None),
        ("left.cls", "int64", None),
        ("meta.json", "string", None),
        ("npy", "binary", None),
        ("seg.png", "binary", "image"),
        ("txt", "string", None),
    ]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("is_remote", [False, True])
def test_any_partitioning_gives_the_same_rows(tmp_path, monkeypatch, format, is_remote):
    members, samples = random_samples(format, 40, 9000)
    url, content = str(tmp_path / "a.tar"), tarred(members, format)
    if is_remote:
        url = f"memory:/{url}"
        monkeypatch.setattr(contents, "_LEAST_REQUEST_BYTES", 700)
    Store().write_bytes(url, content)
    for partition_bytes, batch_bytes in ((1 << 30, 1 << 22), (100_001, 1), (7001, 5000)):
        found = Reading(url, partition_bytes, batch_bytes=batch_bytes)
        assert (found.samples, found.faults, found.warnings) == (samples, [], "")


@pytest.mark.parametrize("compression", ["gz", "bz2", "xz"])
def test_a_compressed_archive_is_streamed_in_one_partition(read, monkeypatch, compression):
    monkeypatch.setattr(contents, "_INFLATED_BYTES", 1000)
    members, samples = random_samples(3, 25, 5000)
    found = read(tarred(members, compression=compression), 1000, batch_bytes=2000)
    assert (found.samples, len(found.surveys)) == (samples, 1)
    assert len(found.batches) > 10


def test_each_partition_guesses_its_start_rightly(read):
    draw = random.Random(0)
    names = (f"{'long' * 30}{n}.{field}" for n in range(40) for field in ("jpg", "png"))
    found = read({name: draw.randbytes(draw.randrange(60_000)) for name in names}, 300_000)
    guessed = [survey.start for segment in found.guessed for survey in segment.surveys]
    assert guessed == [partition.start for partition, _ in found.surveys]
    assert len(set(guessed)) > 5


def test_a_sample_may_span_many_partitions(read):
    found = read({"a.bin": bytes(900_000), "a.cls": b"1", "b.cls": b"2"}, 100_000)
    assert found.table["cls"].to_pylist() == [1, 2]


def test_a_survey_in_a_bucket_skips_large_members(tmp_path, monkeypatch):
    url, fetched = f"memory:/{tmp_path}/a.tar", []
    Store().write_bytes(url, tarred({f"{n}.mp4": bytes(2_000_000) for n in range(5)}))
    found = Reading(url)
    with found.options.store.open(found.surveys[0][0].file) as opened:
        kind, read = type(opened), type(opened).read
    monkeypatch.setattr(kind, "read", lambda *a: fetched.append(a[2] - a[1]) or read(*a))
    assert SOURCE.survey(found.surveys[0][0], found.options).rows == 5
    assert 0 < sum(fetched) < 500_000


def test_sizes_alone_leave_out_only_the_binary_values(read):
    found = read(TWO | {"b.txt": b"text"}, sizes_only=True).table.to_pydict()
    assert (found["jpg"], found["cls"], found["txt"]) == ([b"\0"] * 2, [1, 2], [None, "text"])


@pytest.mark.parametrize("format", ["v7", "oldgnu", "gnu", "ustar", "posix"])
def test_gnu_tars_formats_keep_their_dot_prefix(read, tmp_path, format):
    folder = "" if format == "v7" else ("f" * 60 + "/") * 2
    for name, content in TWO.items():
        saved(tmp_path / "in" / f"{folder}{name}", content)
    found = read(gnu_tar(tmp_path / "in", f"--format={format}"))
    assert found.samples == [s | {"__key__": f"./{folder}{s['__key__']}"} for s in TWO_SAMPLES]


def test_a_size_may_be_in_base_256_or_in_a_pax_header(read):
    plain = tarred(TWO, tarfile.GNU_FORMAT)
    header = with_checksum(plain[:124] + b"\x80" + (1).to_bytes(11) + plain[136:])
    assert read(header + plain[512:]).samples == TWO_SAMPLES
    pax = tarred([member("a.bin", b"abc", pax_headers={"size": "3"})])
    header = with_checksum(pax[1024:1148] + b"0" * 11 + pax[1159:])
    assert read(pax[:1024] + header + pax[1536:]).samples == [{"__key__": "a", "bin": b"abc"}]


def test_metadata_and_what_macos_adds_are_passed_over_quietly(read):
    clutter = ("d/._a.cls", "d/.DS_Store", "._d", "__meta__", "__x__/a.jpg", "./d/._a.jpg")
    members = {"d/a.cls": b"1"} | dict.fromkeys(clutter, b"\xff") | {"d/a.jpg": b"A"}
    found = read(members)
    assert (found.samples, found.warnings) == ([{"__key__": "d/a", "cls": 1, "jpg": b"A"}], "")


def test_files_without_a_field_and_symbolic_links_are_warned_of(read):
    link = member("b.png", type=tarfile.SYMTYPE, linkname="x" * 200)
    members = [member("README", b"x"), *(member(*each) for each in TWO.items()), link]
    found = read(tarred(members, tarfile.GNU_FORMAT))
    assert found.samples == TWO_SAMPLES
    assert '"README", and any other file' in found.warnings
    assert '"b.png", and any other symbolic link' in found.warnings


def test_a_hard_link_is_a_bad_row_and_the_advice_works(read, tmp_path):
    os.link(saved(tmp_path / "in/a.cls", b"1"), tmp_path / "in/b.cls")
    ((place, column, reason),) = read(gnu_tar(tmp_path / "in")).faults
    assert (place, column) == ('sample "./b"', "cls") and '"./b.cls" is a hard link' in reason
    assert read(gnu_tar(tmp_path / "in", "--hard-dereference")).table["cls"].to_pylist() == [1, 1]


@pytest.mark.parametrize("version", [None, "0.0", "0.1", "1.0"])
def test_a_sparse_file_is_a_bad_row(read, tmp_path, version):
    saved(tmp_path / "in/b.bin", b"B")
    with open(tmp_path / "in/a.bin", "wb") as file:
        for hole in range(40):  # so many that GNU's own format needs further blocks for its map
            file.seek(hole << 16)
            file.write(b"x")
    flags = ["--format=posix", f"--sparse-version={version}"] if version else ["--format=gnu"]
    found = read(gnu_tar(tmp_path / "in", "--sparse", *flags))
    assert found.faults == [('sample "./a"', "bin", 'member "./a.bin" is stored as a sparse file')]
    assert found.samples[1:] == [{"__key__": "./b", "bin": b"B"}]


@pytest.mark.parametrize(
    ("name", "content", "column", "reason"),
    [
        ("b.JPG", b"again", "jpg", 'member "b.JPG" repeats a field'),
        ("b.x.cls", b"cat", "x.cls", 'member "b.x.cls" holds "cat", which is no 64-bit integer'),
        ("b.x.cls", b"", "x.cls", 'holds ""'),
        ("b.x.cls", b"0x10", "x.cls", 'holds "0x10"'),
        ("b.x.cls", b"1.0", "x.cls", 'holds "1.0"'),
        ("b.x.cls", b"%d" % 2**63, "x.cls", "no 64-bit integer"),
        ("b.txt", b"caf\xe9", "txt", 'member "b.txt" is not UTF-8 at byte 3'),
        ("b.", b"", None, 'member "b." has a field that is empty'),
        ("b.__key__", b"", None, "or is __key__"),
        ("b.\udcff", b"", None, "is not UTF-8"),
    ],
)
def test_a_bad_row_names_its_member(read, name, content, column, reason):
    found = read(TWO | {name: content, "c.cls": b"3"})
    ((place, found_column, found_reason),) = found.faults
    assert (place, found_column) == ('sample "b"', column) and reason in found_reason
    assert found.samples[::2] == [TWO_SAMPLES[0], {"__key__": "c", "cls": 3}]


def test_a_key_that_is_not_utf8_is_a_bad_row(read):
    assert [fault[1] for fault in read({"\udce9.cls": b"1", "b.cls": b"2"}).faults] == ["__key__"]


@pytest.mark.parametrize("texts", [[b" 7\r\n", b"-007"], [b"+7", b"1_0", b"%d" % -(2**63)]])
def test_integers_are_read_as_python_reads_them(read, texts):
    found = read({f"{n}.cls": text for n, text in enumerate(texts)} | {"z.jpg": b""})
    assert found.table["cls"].to_pylist() == [*map(int, texts), None]


def test_a_declared_type_decides_how_a_field_is_read(read):
    types = {"cls": pa.string(), "txt": pa.binary(), "id": pa.int32()}
    wanted = Schema(tuple(Feature(*each) for each in types.items()))
    found = read({"a.cls": b"cat", "a.txt": b"\xff", "a.id": b"5"}, wanted=wanted)
    assert found.samples == [{"__key__": "a", "cls": "cat", "id": 5, "txt": b"\xff"}]


@pytest.mark.parametrize("partition_bytes", [1 << 30, 3000])
def test_joined_archives_are_all_read_and_share_no_sample(read, partition_bytes):
    joined = tarred(TWO) + tarred({}) + tarred({"b.cls": b"3"}) + bytes(100)
    found = read(joined, partition_bytes)
    assert (found.samples, found.warnings) == ([*TWO_SAMPLES, {"__key__": "b", "cls": 3}], "")


@pytest.mark.parametrize("compression", ["", "gz"])
def test_an_empty_archive_has_no_rows(read, compression):
    assert read(tarred({}, compression=compression), 3000).table.to_pydict() == {"__key__": []}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_is_found_anywhere_even_at_a_members_edge(read, pack):
    whole = tarred([member(*each, mtime=0.5) for each in TWO.items()])
    for size in range(512, 4 * 2048 + 1, 256):
        with pytest.raises(DataError, match=r"a\.tar, (byte|member) .*is cut short"):
            read(pack(whole[:size]), 3000)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "expected a tar archive, found an empty file"),
        (b"a,b\n1,2\n", "expected a tar archive, found text"),
        (b"<!doctype html>", "found an HTML page. The download failed"),
        (gzip.compress(b"a,b\n" * 200), "byte 0: expected a tar header"),
        (gzip.compress(tarred(TWO))[:-6], "gzip data is damaged or cut short"),
        (tarred(TWO).replace(b"b.jpg", b"c.jpg"), 'byte 3,072, after sample "b": .* found damage'),
        (tarred(TWO) + b"x" * 512, "byte 10,240: the archive has ended, but other data follows"),
        (tarred({"é.a": b""}).replace(b" path=", b"9path="), "expected a tar header"),
    ],
    ids=range(8),
)
def test_damage_is_named_with_its_place(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content, 3000)


def test_a_sample_past_a_records_limit_is_refused_unread(tmp_path):
    header = member("a.mp4", size=3 << 30)[0].tobuf()
    os.truncate(saved(tmp_path / "a.tar", header), (3 << 30) + 2048)
    with pytest.raises(DataError, match='member "a.mp4": its sample is too large'):
        Reading(tmp_path / "a.tar")


@pytest.mark.parametrize("partition_bytes", [1 << 30, 100_000])
def test_too_many_fields_are_refused(read, partition_bytes):
    with pytest.raises(DataError, match="more than 1,000 different fields.*the first dot"):
        read({f"cat.{n}.jpg": b"" for n in range(1001)}, partition_bytes)


def test_scattered_samples_are_warned_of(read):
    found = read({"a.cls": b"1", "b.cls": b"2", "b.jpg": b"B", "a.jpg": b"A"})
    assert 'the files of "a" are not side by side' in found.warnings
    assert "each sample is one file" in read({"x/a.jpg": b"", "y/a.txt": b""}).warnings


def test_an_archive_of_tables_is_refused_unless_its_field_is_named(read):
    tables = {"a.csv": b"x\n1\n", "README.md": b""}
    with pytest.raises(DataError, match='a tar archive of "csv" files.*tar -xf'):
        read(tables)
    assert read(tables, columns=frozenset(["csv"])).table["csv"][0].as_py() == b"x\n1\n"


def test_a_file_that_changes_while_it_is_read_is_noticed(read, tmp_path):
    found = read(TWO, batch_bytes=1)
    batches = SOURCE.read(found.surveys[0][0], found.inferred, found.options)
    next(batches)
    os.truncate(tmp_path / "a.tar", 2048)
    with pytest.raises(ChangedError):
        list(batches)
