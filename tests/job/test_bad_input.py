import json

import pyarrow as pa
import pytest

import tfshard
from support.jobs import columns, parquet, small_pieces, table, text_file


def cut_parquet(folder):
    path = parquet(folder / "a.parquet", table(10))
    path.write_bytes(path.read_bytes()[:-20])
    return path


def broken_footer(folder):
    path = parquet(folder / "a.parquet", table(10))
    data = path.read_bytes()
    path.write_bytes(data[:-200] + b"\xff" * 192 + data[-8:])
    return path


def broken_page(folder):
    path = parquet(folder / "a.parquet", table(1000), write_page_checksum=True, compression="none")
    path.write_bytes(path.read_bytes().replace(b"x" * 49, b"x" * 48 + b"y", 1))
    return path


def two(first, second):
    return lambda f: [parquet(f / "a.parquet", first), parquet(f / "b.parquet", second)]


LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"
CASES = {
    "missing": (lambda f: f / "a.csv", r"a.csv: no such file"),
    "glob": (lambda f: f / "*.csv", r"\*.csv: it matches no file"),
    "unknown files": (lambda f: text_file(f / "in/a.xyz", "\0").parent, "--format"),
    "cut": (cut_parquet, "a.parquet: expected a Parquet footer"),
    "footer": (broken_footer, "a.parquet, Parquet footer: cannot be read"),
    "page": (broken_page, "a.parquet, row groups? 0.*checksum"),
    "pointer": (lambda f: text_file(f / "a.parquet", LFS), "Git LFS pointer.*git lfs pull"),
    "short row": (lambda f: text_file(f / "a.csv", "a,b\n1,2\n3\n4,5\n"), "a.csv, line 3"),
    "other columns": (two({"a": [1], "b": [1]}, {"a": [1]}), 'b.parquet has no column "b"'),
    "other type": (two({"a": [1]}, {"a": ["x"]}), 'b.parquet, column "a": found string.*int64'),
    "no wider type": (two({"a": [2**53 + 1]}, {"a": [0.5]}), 'a.parquet, row 1, column "a"'),
    "one key": (lambda f: parquet(f / "a.parquet", {"a": [{"b": 1}], "a/b": [1]}), '"a/b"'),
    "one name": (
        lambda f: parquet(f / "a.parquet", pa.table([[1], [2]], ["a", "a"])),
        'two columns are named "a"',
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_error_names_the_place_and_nothing_is_left(tmp_path, case):
    make, message = CASES[case]
    with pytest.raises(tfshard.TfshardError, match=message) as raised:
        tfshard.convert(make(tmp_path), tmp_path / "out")
    assert len(str(raised.value)) < 700 and "while running" not in str(raised.value)
    assert not (tmp_path / "out").exists()


def test_an_unsupported_type_is_refused_by_name_unless_it_is_left_out(tmp_path):
    data = pa.table({"a": [1], "span": pa.array([(1, 2, 3)], pa.month_day_nano_interval())})
    with pytest.raises(tfshard.DataError, match='"span"'):
        tfshard.write(data, tmp_path / "out")
    assert tfshard.write(data, tmp_path / "out", columns="a").records == 1


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.jsonl"])
def test_a_misspelt_column_gets_a_suggestion(tmp_path, name):
    parquet(tmp_path / "a.parquet", {"id": [1], "price": [2]})
    text_file(tmp_path / "a.csv", "id,price\n1,2\n")
    text_file(tmp_path / "a.jsonl", '{"id": 1, "price": 2}\n')
    with pytest.raises(tfshard.UsageError, match='no column "prize". Did you mean "price"'):
        tfshard.convert(tmp_path / name, tmp_path / "out", columns="id,prize")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard_sise": 5}, "Did you mean shard_size"),
        ({"shard_size": "big"}, '--shard-size: expected a size.*found "big"'),
        ({"shard_size": 0}, "--shard-size: expected a size"),
        ({"num_shards": 1.5}, "--num-shards: expected a whole number"),
        ({"shard_size": 5, "num_shards": 2}, "not both"),
        ({"split": "a=0.5,b=0.4"}, "add up to 1"),
        ({"split": "../a=1"}, "split names"),
        ({"split_key": "id"}, "no effect without --split"),
        ({"beam": {"no_wait_until_finish": True}}, "no manifest to return"),
        ({"beam": ["--shard-size=5"]}, "Beam has no option --shard-size"),
    ],
)
def test_wrong_options_are_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(tfshard.UsageError, match=message):
        tfshard.convert(text_file(tmp_path / "a.csv", "id\n1\n"), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


class TestBadRows:
    @pytest.fixture
    def source(self, tmp_path, monkeypatch):
        small_pieces(monkeypatch, 400)
        rows = [f"{i},{i}" for i in range(1000)]
        rows[300], rows[600], rows[900] = "300", "600,cheap", "900,1e300"
        text_file(tmp_path / "s.yaml", "features: [id, {name: price, type: float32}]")
        return text_file(tmp_path / "a.csv", "id,price\n" + "\n".join(rows))

    def test_the_first_one_stops_the_job(self, tmp_path, source):
        source.write_text(source.read_text().replace("\n300\n", "\n300,1\n"))
        message = r'a.csv, line 602, column "price": .*found "cheap".\n.*--max-bad-rows'
        with pytest.raises(tfshard.DataError, match=message):
            tfshard.convert(source, tmp_path / "out", schema=tmp_path / "s.yaml", workers=4)

    def test_rows_in_are_records_out_plus_rows_set_aside(self, tmp_path, source, caplog):
        out = tmp_path / "out"
        manifest = tfshard.convert(source, out, schema=tmp_path / "s.yaml", max_bad_rows=3)
        assert (manifest.inputs.rows, manifest.records, manifest.bad_rows.count) == (1000, 997, 3)
        assert columns(out)["id"] == [i for i in range(1000) if i not in (300, 600, 900)]
        lines = (out / manifest.bad_rows.files[0]).read_text().splitlines()
        assert [(row["place"], row["column"], row["text"]) for row in map(json.loads, lines)][
            1:
        ] == [
            ("line 602", "price", "600,cheap"),
            ("line 902", "price", "900,1e300"),
        ]
        assert "3 bad rows were set aside" in caplog.text

    def test_one_too_many_fails_the_job(self, tmp_path, source):
        with pytest.raises(tfshard.DataError, match="3 rows are bad.*line 302"):
            tfshard.convert(source, tmp_path / "out", schema=tmp_path / "s.yaml", max_bad_rows=2)
        assert not (tmp_path / "out").exists()
