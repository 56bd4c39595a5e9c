import datetime
import gzip
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tfshard
from support.jobs import columns, parquet, small_pieces, table, text_file
from tfshard.pipelines.dry_run import preview
from tfshard.pipelines.job import Job
from tfshard.schemas.widening import merge_columns
from tfshard.storage import Store


def test_files_folders_globs_and_urls_are_taken_in_the_order_given(tmp_path):
    url = f"memory://{uuid.uuid4().hex}/a.csv"
    Store().write_bytes(url, b"id\n0\n")
    text_file(tmp_path / "one [1].csv", "id\n1\n")
    text_file(tmp_path / "folder/deep/b.csv", "id\n2\n")
    text_file(tmp_path / "g/x/c-10.csv", "id\n4\n")
    text_file(tmp_path / "g/x/c-9.csv", "id\n3\n")
    inputs = [url, tmp_path / "one [1].csv", tmp_path / "folder", tmp_path / "g/**", url]
    tfshard.convert(inputs, tmp_path / "out")
    assert columns(tmp_path / "out") == {"id": [0, 1, 2, 3, 4, 0]}


def test_what_a_folder_holds_besides_data_is_passed_over_and_told(tmp_path):
    parquet(tmp_path / "in/part-0", table(2))
    parquet(tmp_path / "in/part-1.parquet", table(2, 2))
    for name in ("_SUCCESS", ".part-0.crc", "README.md", "info.json", "_temporary/x.parquet"):
        text_file(tmp_path / "in" / name, "{}")
    manifest = tfshard.convert(tmp_path / "in", tmp_path / "in/out")
    assert columns(tmp_path / "in/out")["id"] == [0, 1, 2, 3]
    (warning,) = manifest.warnings
    assert '"README.md"' in warning and '"info.json"' in warning
    assert tfshard.convert(tmp_path / "in", tmp_path / "in/out") == manifest


def test_a_big_csv_is_cut_but_never_inside_a_quoted_newline(tmp_path, monkeypatch):
    small_pieces(monkeypatch, 300)
    notes = [f"{i},fake\n" * (i % 40) + "end" for i in range(200)]
    rows = "".join(f'{i},"{note}"\n' for i, note in enumerate(notes))
    source = text_file(tmp_path / "a.csv", "id,note\n" + rows)
    tfshard.convert(source, tmp_path / "out", workers=3)
    assert columns(tmp_path / "out") == {"id": list(range(200)), "note": notes}


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_the_last_row_has_its_say_in_a_columns_type(tmp_path, monkeypatch, kind):
    small_pieces(monkeypatch, 500)
    rows = [{"a": i, "b": None} for i in range(999)] + [{"a": 0.5, "b": "late"}]
    lines = ["a,b", *(f"{r['a']},{r['b'] or ''}" for r in rows)]
    content = "\n".join(lines if kind == "csv" else map(json.dumps, rows))
    tfshard.convert(text_file(tmp_path / f"a.{kind}", content), tmp_path / "out")
    result = tfshard.open(tmp_path / "out").to_arrow()
    assert result.schema.types == [pa.float32(), pa.string()]
    assert result["a"].to_pylist() == [row["a"] for row in rows]


def test_columns_may_differ_in_order_and_in_safely_widenable_types(tmp_path):
    first = {
        "n": pa.array([200], pa.uint8()),
        "t": pa.array([1], pa.timestamp("ms")),
        "s": pa.array(["a"]).dictionary_encode(),
        "l": pa.array([[1]], pa.list_(pa.int8())),
        "late": pa.nulls(1),
        "d": [Decimal("1.5")],
    }
    second = {
        "d": [Decimal("100.25")],
        "late": [True],
        "l": [[2**40, None]],
        "s": pa.array(["b"], pa.large_string()),
        "t": pa.array([1], pa.timestamp("us")),
        "n": pa.array([-1], pa.int8()),
    }
    inputs = [parquet(tmp_path / f"{i}.parquet", data) for i, data in enumerate([first, second])]
    tfshard.convert(inputs, tmp_path / "out")
    epoch = datetime.datetime(1970, 1, 1)
    assert list(columns(tmp_path / "out").items()) == [
        ("n", [200, -1]),
        ("t", [epoch.replace(microsecond=1000), epoch.replace(microsecond=1)]),
        ("s", ["a", "b"]),
        ("l", [[1], [2**40, None]]),
        ("late", [None, True]),
        ("d", [Decimal("1.5"), Decimal("100.25")]),
    ]


def test_view_and_dictionary_forms_come_back_as_the_same_values(tmp_path):
    data = pa.table(
        {
            "view": pa.array(["a", None, "long enough to be out of line"], pa.string_view()),
            "bytes": pa.array([b"\0", b"", None], pa.binary_view()),
            "lists": pa.array([[1], None, []], pa.list_view(pa.int8())),
            "coded": pa.array(
                [["a"], ["b", None], None], pa.list_(pa.dictionary("int8", "string"))
            ),
            "map": pa.array([[("k", 0.5)], None, []], pa.map_(pa.string(), pa.float64())),
        }
    )
    with pa.ipc.new_file(tmp_path / "a.arrow", data.schema) as writer:
        writer.write_table(data)
    tfshard.convert(tmp_path / "a.arrow", tmp_path / "out")
    assert columns(tmp_path / "out") == data.to_pydict()


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.jsonl"])
def test_a_table_without_rows_gives_a_valid_empty_dataset(tmp_path, name):
    parquet(tmp_path / "a.parquet", table(0))
    text_file(tmp_path / "a.csv", "id,text\n")
    text_file(tmp_path / "a.jsonl", "")
    manifest = tfshard.convert(tmp_path / name, tmp_path / "out", shuffle=True)
    dataset = tfshard.open(tmp_path / "out")
    assert (manifest.shards, len(dataset), dataset.to_arrow().num_rows) == ((), 0, 0)
    assert dataset.schema.names == ([] if name == "a.jsonl" else ["id", "text"])


def test_a_column_name_with_a_dot_or_slash_stays_flat(tmp_path):
    data = {"a": [{"b": 1}], "a.b": [2], "c/d": [3]}
    tfshard.convert(parquet(tmp_path / "a.parquet", data), tmp_path / "out", columns="c/d,a.b")
    assert list(columns(tmp_path / "out").items()) == [("c/d", [3]), ("a.b", [2])]


def test_hive_keys_become_columns(tmp_path):
    parquet(tmp_path / "in/day=2026-01-01/n=1/zip=02134/city=a%2Fb/x.parquet", {"v": [1]})
    null = "__HIVE_DEFAULT_PARTITION__"
    text_file(tmp_path / f"in/day=2026-01-02/n={null}/zip=10001/city=c/x.csv", "v\n2\n")
    tfshard.convert(tmp_path / "in", tmp_path / "out")
    assert columns(tmp_path / "out") == {
        "v": [1, 2],
        "day": [datetime.date(2026, 1, 1), datetime.date(2026, 1, 2)],
        "n": [1, None],
        "zip": ["02134", "10001"],
        "city": ["a/b", "c"],
    }
    tfshard.convert(tmp_path / "in", tmp_path / "keys", columns="zip")
    assert columns(tmp_path / "keys") == {"zip": ["02134", "10001"]}


def test_compressed_text_and_numpy_files_are_inputs(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"y\n1\n2\n"))
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    np.save(tmp_path / "images.npy", images)
    tfshard.convert(tmp_path / "images.npy", tmp_path / "out", zip=tmp_path / "a.csv.gz")
    batch = tfshard.open(tmp_path / "out")[:]
    np.testing.assert_array_equal(batch["images"], images, strict=True)
    assert batch["y"].tolist() == [1, 2]


class TestZip:
    def test_tables_line_up_however_they_are_cut(self, tmp_path, monkeypatch):
        small_pieces(monkeypatch, 700)
        pd.DataFrame({0: range(900), 1: range(900, 1800)}).to_csv(tmp_path / "X.csv")
        pd.Series(range(0, -900, -1)).to_csv(tmp_path / "y.csv")
        weights = parquet(tmp_path / "w.parquet", {"w": np.arange(900) * 2}, row_group_size=37)
        zipped = [tmp_path / "y.csv", weights]
        manifest = tfshard.convert(tmp_path / "X.csv", tmp_path / "out", zip=zipped, workers=3)
        assert columns(tmp_path / "out") == {
            "index": list(range(900)),
            "0": list(range(900)),
            "1": list(range(900, 1800)),
            "y_0": list(range(0, -900, -1)),
            "w": list(range(0, 1800, 2)),
        }
        assert any('its column "0" is named "y_0"' in warning for warning in manifest.warnings)

    def test_unequal_lengths_give_both_counts(self, tmp_path):
        x, y = parquet(tmp_path / "x.parquet", table(1200)), text_file(tmp_path / "y.csv", "y\n1\n")
        with pytest.raises(tfshard.DataError, match=r"y.csv has 1 rows?, .* has 1,200"):
            tfshard.convert(x, tmp_path / "out", zip=y)

    def test_row_labels_that_differ_are_an_error(self, tmp_path):
        x = text_file(tmp_path / "x.csv", ",a\n0,5\n1,6\n")
        y = text_file(tmp_path / "y.csv", ",b\n0,5\n7,6\n")
        with pytest.raises(tfshard.DataError, match=r'line 3.*"index": it is "1", but "7"'):
            tfshard.convert(x, tmp_path / "out", zip=y)

    def test_a_bad_row_on_one_side_takes_its_partner_along(self, tmp_path):
        x = text_file(tmp_path / "x.csv", "a,b\n1,1\n2,2\n3,3\n")
        y = text_file(tmp_path / "y.csv", "c,d\n1,1\n2\n3,3\n")
        manifest = tfshard.convert(x, tmp_path / "out", zip=y, max_bad_rows=1)
        assert columns(tmp_path / "out") == dict.fromkeys("abcd", [1, 3])  # noqa: RUF024
        bad = json.loads((tmp_path / "out" / manifest.bad_rows.files[0]).read_text())
        assert (bad["file"], bad["place"], bad["text"]) == (str(y), "line 3", "2,2\n2")


class TestSmallFiles:
    def test_a_folder_becomes_path_bytes_and_label(self, tmp_path, monkeypatch):
        small_pieces(monkeypatch, 5)
        for name in (
            "dog/10.flac",
            "dog/9.flac",
            "cat/_é.flac",
            "cat/list.txt",
            "cat/.hidden.flac",
        ):
            text_file(tmp_path / "in" / name, name)
        manifest = tfshard.convert(tmp_path / "in", tmp_path / "out", label_from_folder=True)
        paths = ["cat/_é.flac", "dog/9.flac", "dog/10.flac"]
        assert columns(tmp_path / "out") == {
            "path": paths,
            "bytes": [path.encode() for path in paths],
            "label": ["cat", "dog", "dog"],
        }
        assert '"cat/list.txt"' in manifest.warnings[0]

    def test_any_files_can_be_packed(self, tmp_path):
        text_file(tmp_path / "in/a.csv", "a\n1\n")
        text_file(tmp_path / "in/b.bin", "")
        tfshard.convert(tmp_path / "in", tmp_path / "out", format="files")
        assert columns(tmp_path / "out") == {"path": ["a.csv", "b.bin"], "bytes": [b"a\n1\n", b""]}

    def test_a_path_column_is_replaced_by_the_files_bytes(self, tmp_path):
        for number in range(50):
            text_file(tmp_path / f"t/clips/{number}.wav", f"clip {number}")
        rows = "".join(f"clips/{number}.wav,{number}\n" for number in range(51))
        source = text_file(tmp_path / "t/list.csv", "audio,n\n" + rows)
        with pytest.raises(tfshard.DataError, match=r'line 52, column "audio": there is no file'):
            tfshard.convert(source, tmp_path / "out", embed="audio")
        tfshard.convert(source, tmp_path / "out", embed="audio", max_bad_rows=1)
        assert columns(tmp_path / "out")["audio"] == [f"clip {n}".encode() for n in range(50)]

    @pytest.mark.parametrize("prefix", ["", "simplecache::file://", "asynclocal://"])
    def test_a_remote_table_cannot_embed_local_files(self, tmp_path, prefix):
        url = f"memory://{uuid.uuid4().hex}/list.csv"
        own = text_file(tmp_path / "own.txt", "own")
        Store().write_bytes(url, f"path,n\n{prefix}{own},1\n".encode())
        with pytest.raises(tfshard.DataError, match="no path in the table's store"):
            tfshard.convert(url, tmp_path / "out", embed="path")


class TestWrite:
    DATA = {"n": [1, 2], "text": ["a", None]}  # noqa: RUF012

    @pytest.mark.parametrize("make", [pa.table, pd.DataFrame, pl.DataFrame, dict])
    def test_tables_and_frames(self, tmp_path, make):
        tfshard.write(make(self.DATA), tmp_path / "out")
        assert columns(tmp_path / "out") == self.DATA
        assert not (tmp_path / "out/_staging").exists()

    def test_later_rows_may_widen_types_and_shapes_and_add_keys(self, tmp_path, monkeypatch):
        monkeypatch.setattr("tfshard.job.spool.BATCH_BYTES", 500)
        rows = [{"n": i, "x": np.ones((2, 3), np.int16), "v": np.ones(2)} for i in range(300)]
        rows.append({"n": 0.5, "x": np.ones((4, 3), np.int16), "v": np.ones(2), "late": "a"})
        schema = tfshard.write(iter(rows), tmp_path / "out").schema
        assert (schema["x"].tensor.shape, schema["v"].tensor.shape) == ((None, 3), (2,))
        dataset = tfshard.open(tmp_path / "out")
        assert (dataset[0]["late"], dataset[300]["late"], dataset[300]["n"]) == (None, "a", 0.5)
        for i in (0, 300):
            np.testing.assert_array_equal(dataset[i]["x"], rows[i]["x"], strict=True)
            np.testing.assert_array_equal(dataset[i]["v"], rows[i]["v"], strict=True)

    def test_the_same_data_is_known_again(self, tmp_path):
        first = tfshard.write(table(9), tmp_path / "out")
        assert tfshard.write(table(9), tmp_path / "out") == first
        with pytest.raises(tfshard.ConflictError):
            tfshard.write(table(8), tmp_path / "out")
        assert tfshard.write(table(8), tmp_path / "out", append=True).records == 17
        assert not (tmp_path / "out/_staging").exists()

    def test_a_failing_generator_leaves_nothing(self, tmp_path):
        def rows():
            yield from ({"x": b"x" * 10**6} for _ in range(30))
            raise KeyError("mine")

        with pytest.raises(KeyError, match="mine"):
            tfshard.write(rows(), tmp_path / "out")
        assert not (tmp_path / "out").exists()

    def test_no_rows_at_all(self, tmp_path):
        assert tfshard.write([], tmp_path / "out").records == 0


def test_zipped_parquet_files_share_pandas_index_and_must_agree_in_it(tmp_path):
    x, y = tmp_path / "x.parquet", tmp_path / "y.parquet"
    pd.DataFrame({"a": [1, 2, 3]}, index=[5, 3, 9]).to_parquet(x)
    pd.DataFrame({"b": [4, 5, 6]}, index=[5, 3, 9]).to_parquet(y)
    tfshard.convert(x, tmp_path / "out", zip=y)
    assert columns(tmp_path / "out") == {"a": [1, 2, 3], "index": [5, 3, 9], "b": [4, 5, 6]}
    for labels in ([5, 9, 3], [5, None, 9]):
        pd.DataFrame({"b": [4, 5, 6]}, index=labels).to_parquet(y)
        with pytest.raises(tfshard.TfshardError, match=r'row 2.*column "index"'):
            tfshard.convert(x, tmp_path / "other", zip=y)


def test_an_index_that_pandas_did_not_save_gets_a_warning(tmp_path):
    pd.DataFrame({"a": [1, 2]}, pd.RangeIndex(10, 12, name="id")).to_parquet(tmp_path / "a.pq")
    (warning,) = tfshard.convert(tmp_path / "a.pq", tmp_path / "out").warnings
    assert 'index "id"' in warning


def test_pandas_types_without_a_record_form_are_refused_by_name(tmp_path):
    # As a process sees a period in which pandas has not registered the type.
    field = pa.field("p", pa.int64(), metadata={"ARROW:extension:name": "pandas.period"})
    with pytest.raises(tfshard.TfshardError, match=r'column "p".*pandas\.period'):
        merge_columns([("a.parquet", pa.schema([field]))])
    with pytest.raises(tfshard.TfshardError, match=r'column "c".*pandas\.interval'):
        tfshard.write(pd.DataFrame({"c": pd.cut([1, 2], 2)}), tmp_path / "out")
    with pytest.raises(tfshard.TfshardError, match="collect"):
        tfshard.write(pl.LazyFrame({"a": [1]}), tmp_path / "lazy")


def test_an_embedded_path_that_can_name_no_file_is_a_bad_row(tmp_path):
    text_file(tmp_path / "sub/x.png", "x")
    source = text_file(tmp_path / "a.csv", f"p\nsub\n{'x' * 300}\nsub/x.png\n")
    tfshard.convert(source, tmp_path / "out", embed="p", max_bad_rows=2)
    assert columns(tmp_path / "out") == {"p": [b"x"]}


def test_a_dry_run_expects_no_empty_shard(tmp_path):
    job = Job.of(
        {"inputs": parquet(tmp_path / "a.pq", table(2)), "dry_run": "TRUE", "num_shards": 5}
    )
    assert preview(job).splits["train"][1] == 2


def test_a_text_option_that_no_input_heeds_gets_a_warning(tmp_path):
    typed = parquet(tmp_path / "a.parquet", pa.table({"n": [-999]}))
    lines = text_file(tmp_path / "b.jsonl", '{"n": 2}\n')
    cells = text_file(tmp_path / "c.csv", "n\n-999\n")

    def warnings(name, *inputs, **options):
        tfshard.convert(inputs, tmp_path / name, null=["-999"], skip_rows=0, **options)
        return json.loads((tmp_path / name / "_manifest.json").read_text())["warnings"]

    for_csv = "--skip-rows had no effect: it is for CSV only."
    assert warnings("a", typed) == [for_csv, "--null had no effect: it is for CSV or JSON only."]
    assert columns(tmp_path / "a") == {"n": [-999]}
    assert warnings("b", typed, lines) == [for_csv]
    assert warnings("c", typed, cells) == []
    more = [parquet(tmp_path / f"{n}.parquet", {"n": [n]}) for n in range(3)]
    assert warnings("c", typed, cells, *more, append=True) == []
    more_lines = text_file(tmp_path / "d.jsonl", lines.read_text())
    beyond_the_sample = [more[0], lines, more[1], more_lines, more[2], cells]
    assert tfshard.preview(beyond_the_sample, skip_rows=0).warnings == ()
