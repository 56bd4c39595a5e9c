import datetime as dt
import json
import sqlite3
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support import steps, stores
from support.jobs import cli, files_in, manifest_of, parquet, small_pieces, text_file
from support.scene_routes import ROUTES, cut_small
from tfshard.checks import drift
from tfshard.checks.description import describe
from tfshard.errors import ConflictError, DataError, GateError, UsageError
from tfshard.storage import Store
from tfshard.transforms import writing

INF, NAN = float("inf"), float("nan")
BUCKETS = [pytest.param(kind, marks=pytest.mark.full) for kind in ("gs", "s3")]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def broken_by(job, *arguments, **options):
    """What a job's gate found for each broken expectation, which is nothing if it passed."""
    try:
        job(*arguments, **options)
    except GateError as error:
        return {(each.expectation, each.feature): each.found for each in error.broken}
    return {}


def prices(count, mean=10.0, start=0):
    rng = np.random.default_rng(start)
    return pa.table({"id": np.arange(start, start + count), "price": rng.normal(mean, 1, count)})


def drifts_between(a, b):
    a, b = (drift.sample_dataset(Store(), describe(Store(), str(path))) for path in (a, b))
    found = {("max_drift", name): drift.drift_of(name, a, b) for name in a.columns}
    return {key: distance for key, distance in found.items() if distance}


def test_a_failed_gate_lists_all_that_is_broken_and_changes_nothing(tmp_path, out):
    text_file(tmp_path / "in/1.csv", "id,price,day\n" + "1,5,2026-01-01\n" * 50)
    steps.convert(tmp_path / "in", out)
    before = files_in(out)
    text_file(tmp_path / "in/2.csv", "id,price,day\n" + "1,,2026-01-02\n1,250,2026-01-02\n" * 10)
    text = """
        min_records: 1_000
        max-drift: 0.2
        features:
          price: {max_null_share: 0.1, min: 0, max: 100}
          day: {min: 2026-01-03, max_drift: 1}
        """
    expect = text_file(tmp_path / "expect.yaml", text)
    done = cli("convert", tmp_path / "in", "-o", out, "--append", "--expect", expect, "--json")
    assert done.returncode == 1 and files_in(out) == before and not (out / "_staging").exists()
    assert done.stderr.splitlines()[-7:-1] == [
        f"error: the new records break 5 expectations, so nothing was committed to {out}:",
        "  min_records: expected at least 1,000, found 20 new records.",
        '  max_null_share, feature "price": expected at most 0.1, found 0.5: 10 of 20 records are '
        "null.",
        '  max, feature "price": expected at most 100, found 250.',
        '  min, feature "day": expected at least 2026-01-03, found 2026-01-02.',
        '  max_drift, feature "price": expected at most 0.2, found 1 between 20 new records and 50 '
        "of the dataset.",
    ]
    assert "a max_drift of its own under `features:`" in done.stderr
    summary = json.loads(done.stdout)
    assert summary["status"] == "failed"
    assert [
        (b["expectation"], b["feature"], b["limit"], b["found"]) for b in summary["broken"]
    ] == [
        ("min_records", None, 1000, 20),
        ("max_null_share", "price", 0.1, 0.5),
        ("max", "price", "100", "250"),
        ("min", "day", "2026-01-03", "2026-01-02"),
        ("max_drift", "price", 0.2, 1.0),
    ]


def test_a_gate_that_passes_changes_no_byte_and_a_retry_passes_too(tmp_path, out):
    source = parquet(tmp_path / "in/1.parquet", prices(100)).parent
    expect = {"min_records": 100, "max_records": 100, "max_drift": 0}
    steps.convert(source, out, expect=expect, append=True)
    steps.convert(source, tmp_path / "plain", append=True)
    assert files_in(out) == files_in(tmp_path / "plain")
    for mode in ({"append": True}, {"overwrite": True}, {}):
        assert steps.convert(source, out, expect={"min_records": 500}, **mode).unchanged


def test_a_first_conversion_that_fails_leaves_no_folder(out):
    with pytest.raises(DataError, match="max_records: expected at most 9, found 10 new") as caught:
        tfshard.write(prices(10), out, expect={"max_records": 9}, progress=False)
    assert [each.found for each in caught.value.broken] == [10] and not out.exists()


def test_an_empty_export_breaks_only_the_count(out):
    steps.write(prices(10), out)
    expect = {"min_records": 1, "max_drift": 0, "features": {"price": {"max_null_share": 0}}}
    found = broken_by(steps.write, prices(0), out, overwrite=True, expect=expect)
    assert found == {("min_records", None): 0}


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in ROUTES if "large" not in name]
    + [("staged", {"shuffle": True, "split": "a=0.5,b=0.5"})]
    + [(name, {"to": "parquet"}) for name in ("staged", "row counts", "one pass")]
    + [("row counts", {"compression": "gzip"})],
    ids=str,
)
def test_on_every_route_the_drift_is_that_of_a_diff(tmp_path, out, monkeypatch, name, options):
    cut_small(monkeypatch)
    monkeypatch.setattr(drift, "MAX_RECORDS", 5)
    route = ROUTES[name]
    job, options = steps.write if name == "write" else steps.convert, route.options | options
    old = route.source(tmp_path / "a", range(8))
    new = route.source(tmp_path / "b", range(99_996, 100_004))
    job(old, out, **options)
    job(new, tmp_path / "alone", **options)
    before = files_in(out)
    expect = {"max_drift": 0, "max_records": 7}
    found = broken_by(job, new, out, overwrite=True, expect=expect, **options)
    assert len(found) > 1 and files_in(out) == before
    assert found == {("max_records", None): 8} | drifts_between(tmp_path / "alone", out)


def test_the_verdict_does_not_depend_on_the_workers_or_the_route(tmp_path, out, monkeypatch):
    small_pieces(monkeypatch, 20_000)
    monkeypatch.setattr(drift, "MAX_RECORDS", 500)
    steps.write(prices(3000), out)
    new = parquet(tmp_path / "new.parquet", prices(6000, start=3000), row_group_size=500)
    options = {"overwrite": True, "expect": {"max_drift": 0}, "progress": False}
    verdicts = [
        broken_by(tfshard.convert, new, out, **options, **own)
        for own in ({"workers": 1}, {"workers": 3}, {"num_shards": 3}, {"one_pass": True})
    ]
    assert 0 < verdicts[0]["max_drift", "price"] < 0.15
    assert verdicts == verdicts[:1] * 4


@pytest.mark.parametrize("kind", ["memory", *BUCKETS])
@pytest.mark.parametrize("name", ["staged", "row counts"])
def test_a_bucket_keeps_nothing_of_a_job_that_failed(tmp_path, monkeypatch, kind, name):
    cut_small(monkeypatch)
    route, bucket = ROUTES[name], None if kind == "memory" else stores.direct_bucket(kind)
    url = f"{bucket.url if bucket else f'memory://{tmp_path.name}'}/data"
    store = Store(bucket and bucket.options)
    options = route.options | {"storage_options": bucket and bucket.options}
    old, new = route.source(tmp_path / "a", range(8)), route.source(tmp_path / "b", range(8, 16))
    assert broken_by(steps.convert, old, url, expect={"min_records": 9}, **options)
    assert list(store.walk(url)) == []
    steps.convert(old, url, **options)
    before = list(store.walk(url))
    if bucket:  # only these can replace a manifest
        expect = {"features": {"id": {"max_drift": 0.5}}}
        found = broken_by(steps.convert, new, url, append=True, expect=expect, **options)
        assert found == {("max_drift", "id"): 1}
    assert list(store.walk(url)) == before


def test_the_job_itself_tidies_up_and_a_retried_step_gives_the_same_error(tmp_path, out):
    def run(step):
        if step.func is writing.commit_step:
            with pytest.raises(GateError):
                step()
            assert not files_in(out)  # a remote runner has no launcher to do that
        return step()

    source = parquet(tmp_path / "in.parquet", prices(10))
    found = broken_by(steps.convert, source, out, run, expect={"min_records": 11})
    assert found == {("min_records", None): 10}


def test_a_rival_that_removes_the_sampled_shards_wins_the_race(out, monkeypatch):
    def sample_late(*arguments):
        steps.write(prices(5, start=500), out, overwrite=True)
        return drift.sample_dataset(*arguments)

    steps.write(prices(10), out)
    monkeypatch.setattr("tfshard.job.gate.sample_dataset", sample_late)
    with pytest.raises(ConflictError, match="another job changed"):
        steps.write(prices(10, start=10), out, append=True, expect={"max_drift": 0.5})
    assert manifest_of(out).records == 5


def test_a_damaged_dataset_is_named_with_a_way_out(out):
    steps.write(prices(10), out)
    (out / manifest_of(out).shards[0].path).unlink()
    with pytest.raises(tfshard.StorageError, match=r"(?s)shard is missing.*leave max_drift out"):
        steps.write(prices(9), out, overwrite=True, expect={"max_drift": 0.5})


@pytest.mark.parametrize("options", [{}, {"num_shards": 2}, {"to": "parquet"}], ids=str)
def test_a_sync_is_held_to_the_records_that_it_reads(tmp_path, out, options):
    def sync(**expect):
        return broken_by(steps.convert, tmp_path / "in", out, sync=True, expect=expect, **options)

    for day in range(3):
        parquet(tmp_path / f"in/{day}.parquet", prices(100, start=100 * day))
    assert sync(min_records=300) == {}
    before = files_in(out)
    parquet(tmp_path / "in/1.parquet", prices(40, mean=50, start=100))
    found = sync(min_records=50, features={"price": {"max_drift": 0.5}, "id": {"min": 100}})
    assert found == {("min_records", None): 40, ("max_drift", "price"): 1}
    assert files_in(out) == before
    assert sync(max_records=40) == {} and manifest_of(out).records == 240
    assert "unchanged file" not in " ".join(manifest_of(out).warnings)
    (tmp_path / "in/0.parquet").unlink()
    assert sync(min_records=1, max_drift=0) == {("min_records", None): 0}
    assert sync(max_drift=0, features={"id": {"max_null_share": 0}}) == {}
    assert manifest_of(out).records == 140


def test_the_files_that_a_shuffled_sync_reads_again_are_new_records_too(tmp_path, out):
    options = {"sync": True, "shuffle": True}
    for day in range(3):
        parquet(tmp_path / f"in/{day}.parquet", prices(100, start=100 * day))
    steps.convert(tmp_path / "in", out, **options)
    parquet(tmp_path / "in/1.parquet", prices(40, start=100))
    found = broken_by(steps.convert, tmp_path / "in", out, expect={"max_records": 40}, **options)
    assert found == {("max_records", None): 240}
    steps.convert(tmp_path / "in", out, expect={"min_records": 100}, **options)
    assert "also cover the records of 2 unchanged files" in " ".join(manifest_of(out).warnings)


def test_rows_that_a_delete_leaves_out_are_not_new_records(out):
    steps.write(prices(10), out)
    tfshard.delete(out, where="id >= 15", progress=False)
    expect = {"max_records": 5, "features": {"id": {"max": 14}}}
    assert broken_by(steps.write, prices(10, start=10), out, append=True, expect=expect) == {}


def test_a_query_is_gated(tmp_path, out):
    with sqlite3.connect(tmp_path / "a.db") as database:
        database.executescript("CREATE TABLE t (x INT); INSERT INTO t VALUES (1), (NULL), (7)")
    database.close()
    expect = {"features": {"x": {"max": 5, "max_null_share": 0.5}}}
    found = broken_by(steps.convert, f"sqlite:///{tmp_path}/a.db", out, table="t", expect=expect)
    assert found == {("max", "x"): "7"} and not out.exists()


def test_a_pipelines_own_collection_is_gated(out):
    import apache_beam as beam
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    from tfshard.transforms import WriteDataset

    pipeline = beam.Pipeline(FnApiRunner())
    pipeline | beam.Create([{"x": 1}, {"x": 2}]) | WriteDataset(out, expect={"min_records": 3})
    with pytest.raises(GateError, match="found 2 new records"):
        pipeline.run()
    assert [name for name in files_in(out) if not name.startswith("_staging/")] == []


def test_the_figures_are_of_the_new_records_of_all_splits(out):
    steps.write(pa.table({"x": [None] * 9 + [1000], "s": ["a"] * 10}), out, split_column="s")
    new = pa.table({"x": [None, 1, 2, 3], "s": ["a", "b", "b", "b"]})
    options = {"append": True, "split_column": "s"}
    expect = {"features": {"x": {"max_null_share": 0.24}}}
    assert broken_by(steps.write, new, out, expect=expect, **options) == {
        ("max_null_share", "x"): 0.25
    }
    expect = {"max_records": 4, "features": {"x": {"max_null_share": 0.25, "max": 3}}}
    assert broken_by(steps.write, new, out, expect=expect, **options) == {}


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_feature_that_the_new_records_lack_is_all_null(out, mode):
    steps.write(pa.table({"score_a": [1, None], "score_b": [1, None]}), out)
    expect = {"max_drift": 0.1, "features": {"score_b": {"max_null_share": 0.9, "min": 5}}}
    new = pa.table({"score_a": [None, 1]})
    assert broken_by(steps.write, new, out, expect=expect, **{mode: True}) == {
        ("max_null_share", "score_b"): 1,
        ("max_drift", "score_b"): 0.5,
    }


def test_a_dry_run_finds_a_misspelt_feature(tmp_path):
    source = parquet(tmp_path / "in.parquet", prices(3))
    with pytest.raises(UsageError, match='Did you mean "price"?'):
        tfshard.preview(source, expect={"features": {"prices": {"min": 0}}})


def test_an_unknown_feature_never_passes(out):
    with pytest.raises(UsageError, match='no feature "PRISE". Did you mean "price"?'):
        steps.write(prices(3), out, expect={"features": {"PRISE": {"min": 0}}})
    found = broken_by(steps.write, prices(3), out, expect={"features": {"weight": {"min": 0}}})
    assert found == {("features", "weight"): None} and not out.exists()


def test_a_features_own_max_drift_overrides_the_jobs(out):
    def check(new, **features):
        limits = {name: {"max_drift": most} for name, most in features.items()}
        expect = {"max_drift": 0.15, "features": limits}
        return [name for _, name in broken_by(steps.write, new, out, append=True, expect=expect)]

    steps.write(prices(1000), out)
    assert check(prices(1000, 11, 1000), price=0.5) == ["id"]
    assert check(prices(1000, 11, 1000), id=1) == ["price"]
    assert check(prices(1000, 10, 1000), id=1, price=0.001) == ["price"]
    assert check(prices(1000, 10, 1000), id=1) == []


def test_a_drift_that_chance_could_give_says_so(out):
    steps.write(prices(1000), out)
    with pytest.raises(GateError, match=r'"price".* chance alone may give up to 0\.\d'):
        steps.write(prices(30, start=7), out, append=True, expect={"max_drift": 0.01})


UTC_US, FLOATS = pa.timestamp("us", "UTC"), pa.list_(pa.float32())
NOON = dt.datetime(2026, 1, 31, 12)
GRIDS = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[[0, 1], [2, -INF]]], "f4"))
BOUNDS = {
    "float32 rounds": (pa.array([0.1, -0.1]), {"min": -0.1, "max": 0.1}, {}),
    "next float32": (pa.array([0.10000001], pa.float32()), {"max": 0.1}, {"max": "0.10000001"}),
    "float16": (pa.array(np.array([0.3], "f2")), {"min": 0.3, "max": 0.3}, {}),
    "huge bound": (pa.array([3e38]), {"min": "-1e300", "max": "1e300"}, {}),
    "large integers": (pa.array([2**62 + 1]), {"max": 2**62}, {"max": str(2**62 + 1)}),
    "between integers": (pa.array([1, 2]), {"min": 1.5, "max": 2.5}, {"min": "1"}),
    "beyond the type": (pa.array([255], pa.uint8()), {"min": 256, "max": 999}, {"min": "255"}),
    "decimal": (pa.array([Decimal("0.30"), Decimal("0.70")]), {"min": 0.3, "max": 0.7}, {}),
    "decimal above": (pa.array([Decimal("0.31")]), {"max": Decimal("0.3")}, {"max": "0.31"}),
    "infinity": (pa.array([1.0, INF, None]), {"max": 100}, {"max": "1 infinite value"}),
    "only infinities": (pa.array([-INF, -INF]), {"min": 0}, {"min": "2 infinite values"}),
    "NaN is missing": (
        pa.array([1.0, NAN, None, 2.0]),
        {"max": 2, "max_null_share": 0.4},
        {"max_null_share": 0.5},
    ),
    "list": (pa.array([[1, None], None, []], FLOATS), {"min": 1, "max": 1}, {}),
    "NaN in a list": (pa.array([[9, NAN]], FLOATS), {"max": 1}, {"max": "9.0 and 1 NaN"}),
    "fixed list": (pa.array([[1, None], None], pa.list_(pa.float32(), 2)), {"max": 1}, {}),
    "nested": (pa.array([[[1, None], None], None], pa.list_(FLOATS)), {"max": 1}, {}),
    "nested infinity": (
        pa.array([[[1], [INF, 0]]], pa.list_(FLOATS)),
        {"max": 1},
        {"max": "1 infinite value"},
    ),
    "tensor": (GRIDS, {"min": 0}, {"min": "1 infinite value"}),
    "date": (pa.array([NOON.date()]), {"min": NOON.date(), "max": "2026-01-31"}, {}),
    "timestamp": (pa.array([NOON], UTC_US), {"min": NOON, "max": "2026-01-31T13:00+01:00"}, {}),
    "a date is midnight": (pa.array([NOON]), {"max": "2026-01-31"}, {"max": "2026-01-31 12:00:00"}),
    "fraction": (
        pa.array([NOON.replace(microsecond=50)], UTC_US),
        {"max": "2026-01-31 12:00:00"},
        {"max": "2026-01-31 12:00:00.00005+00:00"},
    ),
    "time of day": (pa.array([dt.time(8)]), {"min": "09:30"}, {"min": "08:00:00"}),
    "all null": (pa.nulls(2), {"min": 0}, {}),
    "text": (pa.array(["1", "n/a"]), {"min": 0}, {"min": None}),
    "a number for a date": (pa.array([NOON.date()]), {"min": 0}, {"min": None}),
    "struct": (pa.array([{"a": 1}]), {"max": 5}, {"max": None}),
}


@pytest.mark.parametrize("case", BOUNDS)
def test_values_are_held_to_their_bounds(out, case):
    column, limits, broken = BOUNDS[case]
    found = broken_by(steps.write, pa.table({"x": column}), out, expect={"features": {"x": limits}})
    assert found == {(key, "x"): value for key, value in broken.items()}


@pytest.mark.parametrize(
    "options",
    [{"lossless": True}, {"tensor": "x"}, {"record": "sequence"}, {"num_shards": 2}],
    ids=str,
)
@pytest.mark.parametrize("last", [4, INF])
def test_an_infinity_is_found_however_lists_are_stored(tmp_path, out, options, last):
    source = parquet(tmp_path / "in.parquet", {"x": [[[1.0, 2.0]], None, [[3.0], [last]]]})
    expect = {"features": {"x": {"max": 4}}}
    found = broken_by(steps.convert, source, out, expect=expect, **options)
    assert found == ({("max", "x"): "1 infinite value"} if last == INF else {})
