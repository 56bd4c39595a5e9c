"""ORC input, from files that pyarrow writes."""

import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import orc

import tfshard
from tests.support.jobs import cli, columns, shard_bytes, small_pieces, table, text_file
from tfshard.sources.orc import OrcSource

WIDE_DECIMAL = Decimal("1234567890123456789012345678.0123456789")
TYPES = {
    "boolean": pa.array([True, None, False]),
    "tinyint": pa.array([-128, None, 127], pa.int8()),
    "smallint": pa.array([-(2**15), None, 2**15 - 1], pa.int16()),
    "int": pa.array([-(2**31), None, 2**31 - 1], pa.int32()),
    "bigint": pa.array([-(2**63), None, 2**63 - 1], pa.int64()),
    "float": pa.array([1.5, None, float("-inf")], pa.float32()),
    "double": pa.array([0.1, None, 1e300]),
    "string": pa.array(["naïve 日本", None, ""]),
    "binary": pa.array([b"\0\xff", None, b""]),
    "decimal": pa.array([Decimal("-12345678.90"), None, Decimal("0.01")], pa.decimal128(10, 2)),
    "wide_decimal": pa.array([WIDE_DECIMAL, None, Decimal("-1E-10")], pa.decimal128(38, 10)),
    "date": pa.array([date(1, 1, 1), None, date(9999, 12, 31)]),
    "timestamp": pa.array([1_700_000_000_123_456_789, None, -(10**18) + 1], pa.timestamp("ns")),
    "instant": pa.array([1_700_000_000_123_456_789, None, 0], pa.timestamp("ns", "UTC")),
    "all_null": pa.array([None, None, None], pa.string()),
    "array": pa.array([[1, None], None, []]),
    "arrays": pa.array([[["a"], [], None], None, [[None]]]),
    "struct": pa.array([{"a": 1, "b": {"c": "x"}}, None, {"a": None, "b": None}]),
    "structs": pa.array([[{"a": 1, "b": [0.5]}, None], None, []]),
    "map": pa.array([[("k", 1), ("", None)], None, []], pa.map_(pa.string(), pa.int32())),
}


def orc_file(path, data, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    orc.write_table(pa.table(data), path, **options)
    return path


def striped_file(path, data, rows=100):
    """Writes a stripe for every `rows` rows."""
    orc_file(path, data, batch_size=rows, stripe_size=1)
    assert orc.ORCFile(path).nstripes == len(data) // rows
    return path


def replace_once(path, old, new):
    content = path.read_bytes()
    assert content.count(old) == 1
    path.write_bytes(content.replace(old, new))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def converted(inputs, out, **options):
    tfshard.convert(inputs, out, **options)
    return columns(out)


def refusal(path, out, **options):
    """Returns the message of a failed job, which names the file and has committed nothing."""
    with pytest.raises(tfshard.TfshardError) as caught:
        tfshard.convert(path, out, **options)
    assert str(path) in str(caught.value)
    assert not (out / "_manifest.json").exists()
    return str(caught.value)


def test_every_type_keeps_its_values_and_nulls(tmp_path, out):
    tfshard.convert(orc_file(tmp_path / "a.orc", TYPES), out, lossless=True)
    found = tfshard.open(out).to_arrow()
    assert found.column_names == list(TYPES)
    for name, expected in TYPES.items():
        assert found[name].combine_chunks().equals(expected), name


def test_char_and_varchar_are_text(tmp_path, out):
    path = orc_file(tmp_path / "a.orc", {"char": ["ab", None], "varchar": ["é", None]})
    # pyarrow writes neither, so change two strings in the footer: kind 7, with a length of 0.
    string = b"\x22\x08\x08\x07\x20\x00"
    content = path.read_bytes()
    assert content.count(string) == 2
    content = content.replace(string, b"\x22\x08\x08\x11\x20\x02", 1)
    path.write_bytes(content.replace(string, b"\x22\x08\x08\x10\x20\x09"))
    assert converted(path, out) == {"char": ["ab", None], "varchar": ["é", None]}


def test_a_zoned_timestamp_keeps_its_instant(tmp_path, out):
    path = orc_file(tmp_path / "a.orc", {"at": pa.array([60], pa.timestamp("s", "Asia/Tokyo"))})
    assert converted(path, out) == {"at": [datetime(1970, 1, 1, 0, 1, tzinfo=UTC)]}


def test_a_timestamp_out_of_range_is_refused_and_can_be_left_out(tmp_path, out, monkeypatch):
    small_pieces(monkeypatch, 1)  # so that the rows have to be counted
    data = pa.table({"until": [datetime(9999, 12, 31)] * 2, "name": ["a", "b"]})
    path = striped_file(tmp_path / "a.orc", data, rows=1)
    assert "outside the years 1677 to 2262" in refusal(path, out)
    assert converted(path, out, columns="name") == {"name": ["a", "b"]}


def test_a_union_is_refused_and_can_be_left_out(tmp_path, out):
    kinds = pa.array([0, 1], pa.int8())
    union = pa.UnionArray.from_sparse(kinds, [pa.array([1, 2]), pa.array(["a", "b"])])
    path = orc_file(tmp_path / "a.orc", {"id": [1, 2], "either": union})
    with pytest.raises(tfshard.DataError, match='column "either": a record cannot hold'):
        tfshard.convert(path, out)
    assert converted(path, out, columns="id") == {"id": [1, 2]}


def test_stripes_give_the_same_shards_in_one_partition_or_several(tmp_path, out, monkeypatch):
    path = striped_file(tmp_path / "a.orc", table(1000))
    ranges, describe = set(), OrcSource.describe

    def spy(self, partition, options):
        ranges.add((partition.start, partition.stop))
        return describe(self, partition, options)

    monkeypatch.setattr(OrcSource, "describe", spy)
    whole = tfshard.convert(path, tmp_path / "whole")
    assert ranges == {(0, 10)}
    ranges.clear()
    small_pieces(monkeypatch, path.stat().st_size // 3)
    cut = tfshard.convert(path, out, workers=3)
    assert ranges == {(0, 3), (3, 6), (6, 9), (9, 10)}
    assert columns(out) == table(1000).to_pydict()
    assert shard_bytes(out, cut) == shard_bytes(tmp_path / "whole", whole)


@pytest.mark.parametrize("compression", ["zlib", "snappy", "lz4", "zstd"])
def test_a_compressed_file_is_read_even_without_an_extension(tmp_path, out, compression):
    path = orc_file(tmp_path / "data", table(300), compression=compression)
    assert orc.ORCFile(path).compression == compression.upper()
    assert converted(path, out) == table(300).to_pydict()


def test_the_older_version_and_dictionaries_are_read(tmp_path, out):
    options = {"file_version": "0.11", "dictionary_key_size_threshold": 1.0}
    path = orc_file(tmp_path / "a.orc", table(300), **options)
    assert converted(path, out) == table(300).to_pydict()


def test_a_file_without_rows_keeps_its_columns(tmp_path, out):
    assert converted(orc_file(tmp_path / "a.orc", table(0)), out) == {"id": [], "text": []}


def test_columns_are_selected_by_their_whole_names_in_order(tmp_path, out):
    path = orc_file(tmp_path / "a.orc", {"s": [{"x": 1}], "s.x": [2], "0": [3], "é z": [4]})
    found = converted(path, out, columns=["é z", "s.x", "0"])
    assert list(found.items()) == [("é z", [4]), ("s.x", [2]), ("0", [3])]


@pytest.mark.parametrize("chosen", [["s.x"], ["s.x", "s"]])
def test_a_column_named_like_a_field_of_a_later_struct_keeps_its_values(tmp_path, out, chosen):
    data = {"s.x": [2], "s": [{"x": 1, "y": 5}]}
    path = orc_file(tmp_path / "a.orc", data)
    assert converted(path, out, columns=chosen) == {name: data[name] for name in chosen}


def test_a_file_that_lacks_a_column_is_refused_unless_it_is_left_out(tmp_path, out):
    first = orc_file(tmp_path / "in/a.orc", {"id": [1, 2]})
    orc_file(tmp_path / "in/b.orc", {"extra": ["x"], "id": [3]})
    assert f'{first} has no column "extra"' in refusal(tmp_path / "in", out)
    assert converted(tmp_path / "in", out, columns="id") == {"id": [1, 2, 3]}


def test_with_a_schema_a_file_that_has_none_of_its_columns_gives_nulls(tmp_path, out):
    orc_file(tmp_path / "in/a.orc", {"id": [1, 2]})
    orc_file(tmp_path / "in/b.orc", {"extra": [7], "id": [3]})
    schema = text_file(tmp_path / "schema.yaml", "features: [{name: extra, type: int64}]")
    assert converted(tmp_path / "in", out, schema=schema) == {"extra": [None, None, 7]}


@pytest.mark.parametrize(("pattern", "ids"), [("", [0, 1, 2, 3]), ("part-*.orc", [0, 1, 2])])
def test_a_folder_or_glob_is_read_in_order(tmp_path, out, pattern, ids):
    folder = tmp_path / "in"
    orc_file(folder / "part-0.snappy.orc", table(2), compression="snappy")
    orc_file(folder / "part-1.orc", table(0))
    orc_file(folder / "part-2.orc", table(1, 2))
    orc_file(folder / "rest.ORC", table(1, 3))
    text_file(folder / "_SUCCESS", "")
    assert converted(folder / pattern, out)["id"] == ids


@pytest.mark.parametrize("name", ["part.orc", "000000_0"])
def test_hive_folders_become_columns(tmp_path, out, name):
    orc_file(tmp_path / "in/year=2025/city=Oslo" / name, {"id": [1, 2]})
    orc_file(tmp_path / "in/year=2026/city=Lima" / name, {"id": [3]})
    expected = {"id": [1, 2, 3], "year": [2025, 2025, 2026], "city": ["Oslo", "Oslo", "Lima"]}
    assert converted(tmp_path / "in", out) == expected


def test_beside_an_older_format_it_is_read_only_when_named(tmp_path, out):
    orc_file(tmp_path / "in/a.orc", {"id": [1]})
    text_file(tmp_path / "in/b.csv", "id\n2\n")
    assert converted(tmp_path / "in", out) == {"id": [2]}
    assert "name them as an input of their own" in tfshard.open(out).manifest.warnings[0]
    both = [tmp_path / "in", tmp_path / "in/*.orc"]
    assert converted(both, tmp_path / "both") == {"id": [2, 1]}
    assert converted(tmp_path / "in", tmp_path / "named", format="orc") == {"id": [1]}


def test_it_is_not_taken_for_a_damaged_tfrecord_file(tmp_path, out):
    tfshard.write(table(3), tmp_path / "in")
    (tmp_path / "in/_manifest.json").unlink()
    path = orc_file(tmp_path / "in/part-0", {"id": [1]})
    assert len(tfshard.open(tmp_path / "in")) == 3
    assert "an ORC file" in cli("head", path).stderr


def test_beside_a_table_in_an_archive_it_is_passed_over(tmp_path, out):
    orc_file(tmp_path / "in/a.orc", {"id": [1]})
    with zipfile.ZipFile(tmp_path / "in/b.zip", "w") as archive:
        archive.writestr("b.csv", "id\n2\n")
    assert converted(tmp_path / "in", out) == {"id": [2]}


def test_one_whose_name_starts_with_an_underscore_is_not_taken_for_the_named_format(tmp_path, out):
    orc_file(tmp_path / "in/_a.orc", {"id": [1]})
    text_file(tmp_path / "in/b.txt", "id\n2\n")
    assert converted(tmp_path / "in", out, format="csv") == {"id": [2]}


def test_it_does_not_change_which_other_files_of_a_folder_are_read(tmp_path, out):
    for number in range(5):
        orc_file(tmp_path / f"in/{number}.orc", table(100))
    text_file(tmp_path / "in/b.csv", "id\n2\n")
    tfshard.write([{"id": 3}], tmp_path / "records")
    next((tmp_path / "records").glob("*.tfrecord")).rename(tmp_path / "in/small")
    assert converted(tmp_path / "in", out) == {"id": [2]}


@pytest.mark.parametrize("format", ["csv", "json", "lines"])
def test_it_is_not_read_as_text(tmp_path, out, format):
    path = orc_file(tmp_path / "a.orc", {"text": ["a"]})
    assert "expected text, found a zero byte. This is" in refusal(
        path, out, format=format, max_bad_rows=100
    )


def test_a_file_of_a_table_with_a_log_gets_a_warning(tmp_path, out):
    path = orc_file(tmp_path / "in/a.orc", {"id": [1]})
    (tmp_path / "in/.hoodie").mkdir()
    assert "is a Hudi table" in cli("convert", path, "-o", out).stderr


@pytest.mark.parametrize("rows", [0, 3])
def test_a_file_without_an_extension_is_recognised(tmp_path, out, rows):
    assert converted(orc_file(tmp_path / "data", table(rows)), out) == table(rows).to_pydict()


@pytest.mark.parametrize("name", ["data", "data.csv"])
def test_a_csv_that_starts_with_the_magic_stays_csv(tmp_path, out, name):
    path = text_file(tmp_path / name, "ORCID,papers\nx,2\n")
    assert converted(path, out) == {"ORCID": ["x"], "papers": [2]}


def test_append_adds_only_the_new_files(tmp_path, out):
    orc_file(tmp_path / "in/a.orc", table(3))
    tfshard.convert(tmp_path / "in", out)
    orc_file(tmp_path / "in/b.orc", table(2, 3))
    assert converted(tmp_path / "in", out, append=True) == table(5).to_pydict()


@pytest.mark.parametrize("kept", [3, 200, -1])
def test_a_truncated_file_is_refused(tmp_path, out, kept):
    path = orc_file(tmp_path / "a.orc", table(100))
    path.write_bytes(path.read_bytes()[:kept])
    assert "ORC footer: cannot be read" in refusal(path, out)


def test_a_damaged_stripe_is_named(tmp_path, out):
    path = striped_file(tmp_path / "a.orc", table(300))
    end = orc.ORCFile(path).content_length
    content = path.read_bytes()
    path.write_bytes(content[: end - 40] + b"\xff" * 40 + content[end:])
    assert "ORC stripe 3 of 3: cannot be read" in refusal(path, out)


def test_damaged_text_is_refused(tmp_path, out):
    path = orc_file(tmp_path / "a.orc", {"text": ["a", "middle", "z"]})
    replace_once(path, b"middle", b"mid\xffle")
    assert "ORC stripe 1 of 1: cannot be read" in refusal(path, out)


def test_a_wrong_row_count_in_the_footer_is_refused(tmp_path, out):
    path = orc_file(tmp_path / "a.orc", {"id": [1, 2, 3]})
    replace_once(path, b"\x30\x03\x3a", b"\x30\x02\x3a")  # the field numberOfRows
    assert "It is damaged" in refusal(path, out)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "expected an ORC file, found an empty file"),
        (b"id\n1\n", "expected an ORC file, found text"),
        (b"PAR1\0\0\0\0PAR1", "expected an ORC file, found a Parquet file"),
        (b"ORCID,papers\nx,2\n", "ORC footer: cannot be read"),
    ],
)
def test_a_file_of_another_kind_is_refused(tmp_path, out, content, message):
    path = tmp_path / "a.orc"
    path.write_bytes(content)
    assert message in refusal(path, out)


def test_the_command_reports_damage_without_a_traceback(tmp_path, out):
    path = orc_file(tmp_path / "a.orc", table(100))
    path.write_bytes(path.read_bytes()[:200])
    done = cli("convert", path, "--format", "orc", "-o", out)
    assert done.returncode == 1
    assert f"{path}, ORC footer: cannot be read" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.xfail(strict=True, reason="pyarrow 26 crashes on a string of negative length")
def test_a_damaged_string_length_does_not_crash_the_command(tmp_path, out):
    path = orc_file(tmp_path / "a.orc", {"text": ["a", "bb", "ccc", "dddd"]})
    replace_once(path, b"\xc0\x03\x01\x02", b"\xc0\x03\x01\x01")  # lengths now step by -1
    done = cli("convert", path, "-o", out, cwd=tmp_path)
    assert done.returncode == 1
    assert f"{path}, ORC stripe 1 of 1: cannot be read" in done.stderr
