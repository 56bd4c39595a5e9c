import socket
import sys
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

sys.path.append(str(Path(__file__).parents[1]))

import tfshard
from benchmarks import report, results
from benchmarks.__main__ import render
from benchmarks.bench import Bench, check
from benchmarks.chart import chart
from benchmarks.contenders.offline import require_only_loopback
from benchmarks.contenders.parts import small_files as files_of_part
from benchmarks.fingerprint import WrongOutputError, as_arrow, fingerprint, fingerprint_by_id
from benchmarks.graph_readings import GraphReading, StepReading
from benchmarks.inputs import Inputs
from benchmarks.records import plain_codec
from benchmarks.results import Figure, Runs, Section, Setting, slowdown, speedup
from benchmarks.run import measure
from benchmarks.sections import (
    direct,
    memory,
    scale,
    shortcuts,
    small_files,
    tars,
    training_data,
    training_runs,
)
from benchmarks.sections.codec import DECODE, ENCODE
from benchmarks.sections.conversion import CONVERT, ONE_PASS, shard_shares
from benchmarks.workers import Call
from benchmarks.workloads import BLOBS, SEQUENCES, TABULAR, TOKENS, WORKLOADS

SETTING = Setting("2 cores", "tfshard 1", "tfx-bsl 1", 1.0, 3)
TABLE = pa.table({"n": [1, None, 3], "s": ["a", "bc", None], "l": [[1.5], [], [2.5, 3.5]]})


def rows_of(workload, rows):
    return next(workload.row_groups(1, rows))


@pytest.fixture
def bench(tmp_path):
    (tmp_path / "outputs").mkdir()
    inputs = Inputs(tmp_path / "tables", 0.001)
    with closing(Bench(inputs, tmp_path / "outputs", Path(sys.executable), 3)) as bench:
        yield bench


@pytest.mark.parametrize(
    ("workload", "rows", "record_bytes"),
    [
        (TABULAR, 10**6, 826),
        (SEQUENCES, 2 * 10**6, 482),
        (TOKENS, 10**5, 3442),
        (BLOBS, 20_000, 55_272),
    ],
)
def test_each_workload_has_its_size(workload, rows, record_bytes, tmp_path):
    (shard,) = tfshard.write(
        rows_of(workload, 500), tmp_path / "out", tensor=workload.tensors
    ).shards
    assert workload.groups * workload.group_rows == rows
    assert shard.bytes / 500 == pytest.approx(record_bytes, 0.06)


def test_a_tenth_of_the_counts_and_words_are_null():
    table = rows_of(TABULAR, 2000)
    shares = [column.null_count / 2000 for column in table.columns if column.null_count]
    assert len(table.columns) == 49
    assert shares == pytest.approx([0.1] * 39, abs=0.03)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_sample_is_the_start_of_its_table(workload, bench):
    whole, sample = bench.inputs.table(workload), bench.inputs.sample(workload)
    table = pq.read_table(whole.path)
    assert table["id"].to_pylist() == list(range(whole.rows))
    assert fingerprint([table]) == whole.fingerprint
    assert fingerprint([table[: sample.rows]]) == sample.fingerprint


def test_a_table_is_built_once(bench):
    written = bench.inputs.table(TOKENS).path.stat().st_mtime_ns
    assert bench.inputs.table(TOKENS).path.stat().st_mtime_ns == written


def test_the_fingerprint_ignores_batching_and_column_order():
    other = TABLE.select(["l", "n", "s"]).to_batches(1)
    assert fingerprint(other) == fingerprint([TABLE])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n", [1, None, 4]),
        ("n", [1, 0, 3]),
        ("n", [1, 3, None]),
        ("n", [3, None, 1]),
        ("s", ["ab", "c", None]),
        ("s", ["a", "bd", None]),
        ("s", ["a", "bc", ""]),
        ("l", [[1.5], [2.5], [3.5]]),
        ("l", [[1.5], None, [2.5, 3.5]]),
        ("l", [[1.5], [], [3.5, 2.5]]),
    ],
)
def test_the_fingerprint_sees_every_change(name, values):
    changed = TABLE.drop_columns(name).append_column(name, pa.array(values))
    assert fingerprint([changed]) != fingerprint([TABLE])


def test_a_readers_stand_ins_count_as_nulls():
    batch = as_arrow({"n": np.array([1, -1, 3]), "s": [b"a", b"bc", b""]})
    assert fingerprint([batch]) == fingerprint([TABLE.select(["n", "s"])])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda table: table[:-1],
        lambda table: table[:0],
        lambda table: table.sort_by([("id", "descending")]),
        lambda table: table.drop_columns("c7"),
        lambda table: table.set_column(1, "label", pc.add(table["label"], 1)),
    ],
)
def test_a_wrong_output_fails_the_check(spoil, bench, tmp_path):
    source = bench.inputs.sample(TABULAR)

    def written(table, folder):
        folder.mkdir()
        blocks = map(plain_codec(table.schema).encode, table.to_batches())
        (folder / "all.tfrecord").write_bytes(b"".join(block.data.tobytes() for block in blocks))
        return folder

    table = pq.read_table(source.path)
    check(written(table, tmp_path / "right"), source)
    with pytest.raises(WrongOutputError):
        check(written(spoil(table), tmp_path / "wrong"), source)


def test_a_worker_gives_a_time_only_for_a_right_output(bench):
    source = bench.inputs.sample(SEQUENCES)
    call = bench.write(bench.ours(), "ours.convert", source, tensor=SEQUENCES.tensors)
    assert min(call.seconds, call.cpu_seconds, call.peak_bytes) > 0
    with pytest.raises(WrongOutputError):
        bench.write(bench.ours(), "ours.convert", source, shuffle=True)
    with bench.dataset(source) as dataset, pytest.raises(WrongOutputError):
        other = bench.inputs.table(SEQUENCES)
        bench.reader(bench.ours(), "ours.arrow_batches", [dataset], source.rows, other.fingerprint)
    assert not list(bench.outputs.iterdir())


def test_each_skewed_case_is_held_against_its_even_twin(bench):
    figures = list(memory.skewed(bench))
    assert len(figures) == 9
    for skewed, even, ratio in zip(*[iter(figures)] * 3, strict=True):
        assert skewed.runs[0].rows == even.runs[0].rows + 20
        assert (ratio.value, ratio.most) == (pytest.approx(skewed.value / even.value), 2)


def test_each_shortcut_is_held_against_the_plain_way(bench):
    figures = list(shortcuts.shortcuts(bench))
    assert len({(figure.measure, figure.table) for figure in figures}) == 6
    for figure in figures:
        ours, plain = figure.runs
        assert figure.value == pytest.approx(plain.median / ours.median)


def test_the_scale_section_meters_each_job_and_deletes_its_files(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(bench, "fresh", lambda: nullcontext(bench.ours()))  # spares five start-ups
    section = measure(bench, "Scale", scale.scale, SETTING)
    assert section.failure is None and all(figure.value > 0 for figure in section.figures)
    assert not list(bench.outputs.iterdir()) and not bench.inputs.folder.exists()
    assert [(f.table, f.most) for f in section.figures if "alone" in f.measure] == [
        ("one-row, 1 files", None),
        ("one-row, 10 files", None),
        ("one-row, 100 files", 5),
        ("clips, 100 files", None),
        ("clips, 1,000 files", 5),
    ]
    page, path = tmp_path / "page.md", tmp_path / "results.json"
    page.write_text(f"{report.START}{report.END}")
    results.save(path, "scale", section)
    render(path, page)
    assert page.read_text("utf-8").count("| The largest side input | ") == 5


def test_a_graphs_reading_is_held_against_the_targets():
    steps = (
        StepReading(("Plan",), True, 4.0, 1, 0, 2_000_000, {"all": 60_000_000}, 0),
        StepReading(("Encode",), False, 94.0, 9, 1_000_000, 3_000_000, {"plan": 2_000_000}, 0),
    )
    figures = scale.figures_of("t", GraphReading(steps, 55.0, 100.0, 900_000_000), is_largest=True)
    assert [(round(figure.value, 6), figure.met) for figure in figures] == [
        *[(55, None), (100, None), (900, True), (3, True), (60, False), (63, None)],
        *[(6, False), (2, None)],
    ]


def test_a_one_row_file_that_is_out_of_place_fails_the_check(bench, tmp_path):
    source = bench.inputs.one_row_tables(3)
    assert pq.read_table(source.path / "1" / "1.parquet").shape == (1, 200)
    (source.path / "1").rename(source.path / "4")
    tfshard.convert(source.path, tmp_path / "out")
    with pytest.raises(WrongOutputError):
        check(tmp_path / "out", source)


def test_contenders_take_turns_and_are_compared_by_median_rate(bench):
    clock = iter([1.0, 4.0, 50.0, 5.0, 2.0, 3.0]).__next__
    ours, peer = bench.race({"ours": (1000, clock), "peer": (100, clock)})
    assert (ours.seconds, peer.seconds) == ((1, 50, 2), (4, 5, 3))
    assert speedup("", "", ours, peer).value == 20
    assert [speedup("", "", ours, peer, least).met for least in (None, 20, 21)] == [
        None,
        True,
        False,
    ]
    assert [slowdown("", "", peer, ours, most).met for most in (2, 1.9)] == [True, False]


def test_a_slow_contender_has_fewer_runs_and_the_table_says_how_many(bench):
    contenders = {f"{seconds} s": (1, partial(float, seconds)) for seconds in (8, 12, 60)}
    quick, slow, slowest = bench.race(contenders)
    assert [len(runs.seconds) for runs in (quick, slow, slowest)] == [3, 2, 1]
    figure = Figure("", "", 1, "x", runs=(quick, slow, slowest))
    text = report.table(Section("", SETTING, (figure,), 1.0))
    assert "in 8 s; 12 s: 1 rows in 12 s (2 runs); 60 s: 1 rows in 60 s (1 run) |" in text


@pytest.mark.parametrize(
    ("megabytes", "mean_cell", "largest_cell"),
    [
        ([128, 96], "87.5% | 85 to 115%: met", "100% | ≤ 150%: met"),
        ([192.1, 15], "80.9% | 85 to 115%: **missed**", "150% | ≤ 150%: met"),
        ([200, 120], "125% | 85 to 115%: **missed**", "156% | ≤ 150%: **missed**"),
    ],
)
def test_shard_sizes_are_held_against_the_target(megabytes, mean_cell, largest_cell):
    figures = tuple(shard_shares("tabular", [round(size * 1e6) for size in megabytes]))
    *_, mean_line, largest_line = report.table(Section("", SETTING, figures, 1.0)).splitlines()
    assert mean_cell in mean_line and largest_cell in largest_line


def test_each_floor_writes_as_many_bytes_as_the_conversion(bench):
    inputs, calls = bench.inputs, [Call([7000, 13_000], 1.0, 1.0, 1)]
    for name, source, options in [
        ("floor.parquet", inputs.table(TABULAR), {"batch_rows": 64}),
        ("floor.parquet_files", inputs.small_tables(), {}),
        ("floor.csv", inputs.csv(2, 50_000), {}),
        ("floor.writing_alone", inputs.table(BLOBS), {"rows": 20}),
    ]:
        _, run = bench.floor(name, source, calls, **options)
        run()
        _, run_on_too_few = bench.floor(name, replace(source, rows=400), calls, **options)
        with pytest.raises(WrongOutputError, match=f"wrote {50 * source.rows:,} of 20,000 bytes"):
            run_on_too_few()


@pytest.mark.parametrize(
    ("section", "bases"),
    [
        (direct.reshard, ["copy"] * 4),
        (direct.write, ["floor"] * 2),
        (small_files.tables, ["floor"]),
    ],
)
def test_a_route_is_held_against_its_floor_on_the_same_rows(section, bases, bench):
    bench.repeats = 1
    pairs = [figure.runs for figure in section(bench)]
    assert [base.who for _, base in pairs] == bases
    assert all(ours.rows == base.rows for ours, base in pairs)


def test_the_floor_for_archives_writes_as_many_bytes_as_their_conversion(bench):
    bench.repeats = 1
    ours, floor = bench.race(tars.with_floor(bench, tars.archives(bench.inputs, tars.SMALL, "tgz")))
    assert ours.rows == floor.rows > 0  # each contender has checked its own output


@pytest.mark.parametrize(
    ("section", "count"),
    [
        (training_data.dedup, 6),
        (training_data.pack, 2),
        pytest.param(training_runs.mix, 8, marks=pytest.mark.full),
    ],
)
def test_the_training_sections_hold_checked_runs_against_targets(
    section, count, bench, monkeypatch
):
    bench.repeats = 1
    monkeypatch.setattr(bench, "fresh", lambda: nullcontext(bench.ours()))
    figures = list(section(bench))
    assert len(figures) == count and all(figure.met is not None for figure in figures)


def test_other_records_do_not_pass_for_deduplicated_or_packed_ones(tmp_path):
    source, shifted = tmp_path / "in.parquet", pa.table({"tokens": [[1], [2, 3]]})
    pq.write_table(pa.table({"id": [0, 1], "key": [5, 5], "tokens": [[1, 2], [3]]}), source)
    tfshard.convert(source, tmp_path / "all")
    with pytest.raises(WrongOutputError, match="other records"):
        training_data.check_deduplicated(tmp_path / "all", source, ("key",))
    tfshard.write(shifted, tmp_path / "packed", pack="tokens=2048")
    with pytest.raises(WrongOutputError, match="other lengths"):
        training_data.check_packed(tmp_path / "packed", source)


def test_small_files_may_come_in_any_order_but_each_only_once(bench):
    source = bench.inputs.clips()
    parts = [dict(files_of_part(source.path, part, 3)) for part in range(3)]
    batches = [as_arrow({"path": list(part), "bytes": list(part.values())}) for part in parts]
    assert fingerprint_by_id(batches) == source.fingerprint
    assert fingerprint_by_id(batches[1:]) != source.fingerprint
    assert fingerprint_by_id([*batches, batches[0][:1]]) != source.fingerprint


def test_an_archive_must_hold_the_files_bytes(bench):
    source = bench.inputs.clips()
    with bench.output() as folder:
        small_files.with_tar(bench, source, folder)
    clip = source.path / "7" / "7.flac"
    clip.write_bytes(clip.read_bytes()[::-1])
    with bench.output() as folder, pytest.raises(WrongOutputError, match="in: bytes bytes"):
        small_files.with_tar(bench, source, folder)


def test_a_peer_that_reaches_outward_is_refused_beside_a_network(monkeypatch):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo")])
    require_only_loopback("LitData")
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    with pytest.raises(RuntimeError, match="LitData is started only in a network namespace"):
        require_only_loopback("LitData")


def test_a_failing_section_keeps_its_figures_and_the_other_sections(bench, tmp_path):
    figure, path = Figure("Peak", "tabular", 300, "MB"), tmp_path / "results.json"

    def failing(bench):
        yield figure
        raise WrongOutputError

    sound = Section("Sound", SETTING, (figure,), 1.0)
    results.save(path, "a", sound)
    results.save(path, "b", Section("Earlier", SETTING, (figure, figure), 1.0))
    results.save(path, "b", measure(bench, "Failing", failing, SETTING))
    saved = results.load(path)
    assert saved["a"] == sound
    assert saved["b"].figures == (figure,)
    assert "failed before its end**, with WrongOutputError" in report.table(saved["b"])


def test_the_page_gets_each_figure_between_its_markers(tmp_path):
    figure = speedup(ENCODE, "tabular", Runs("us", 3000, (2.0,)), Runs("peer", 400, (1.0,)), 12)
    page, path = tmp_path / "page.md", tmp_path / "results.json"
    page.write_text(f"Before\n{report.START}\nstale\n{report.END}\nAfter\n")
    results.save(path, "encode", Section("Encoding", SETTING, (figure,), 1.0))
    render(path, page)
    render(path, page)
    text = page.read_text("utf-8")
    times = "us: 3,000 rows in 2 s; peer: 400 rows in 1 s"
    assert text.count(f"| {ENCODE} | tabular | 3.75x | ≥ 12x: **missed** | {times} |") == 1
    assert text.startswith("Before\n") and text.endswith("\nAfter\n") and "stale" not in text
    assert "2 cores" in text and "tfx-bsl 1" in text and "(page.svg)" in text
    assert "3.75x" in page.with_suffix(".svg").read_text()


def test_the_chart_has_one_group_for_each_measure(tmp_path):
    figures = tuple(Figure(name, table, 2, "x") for table in "ab" for name in (CONVERT, ONE_PASS))
    page, path = tmp_path / "page.md", tmp_path / "results.json"
    page.write_text(f"{report.START}{report.END}")
    results.save(path, "convert", Section("Converting", SETTING, figures, 1.0))
    render(path, page)
    texts = [text.text for text in ElementTree.parse(page.with_suffix(".svg")).findall("{*}text")]
    assert texts[:-1] == [CONVERT, "a", "2x", "b", "2x", ONE_PASS, "a", "2x", "b", "2x"]


def test_the_docs_show_the_recorded_figures(tmp_path):
    root = Path(__file__).parent.parent
    recorded, page = root / "benchmarks" / "results.json", tmp_path / "performance.md"
    page.write_text((root / "docs" / page.name).read_text())
    render(recorded, page)
    for name in ("performance.md", "performance.svg"):
        assert (tmp_path / name).read_text() == (root / "docs" / name).read_text()

    figures = [f for section in results.load(recorded).values() for f in section.figures]
    for measure_name in (ENCODE, DECODE, CONVERT):
        cells = [report.amount(f.value, f.unit) for f in figures if f.measure == measure_name]
        assert f"| {measure_name} | {' | '.join(cells)} |" in (root / "README.md").read_text()


def test_bars_are_to_scale_and_a_miss_has_its_own_colour():
    figures = [Figure("a <b>", "t", 8, "x", least=4), Figure("a <b>", "u", 2, "x", least=4)]
    picture = ElementTree.fromstring(chart(figures))
    _, met, missed = picture.findall("{*}rect")
    assert float(met.get("width")) == 4 * float(missed.get("width"))
    assert met.get("fill") != missed.get("fill")
    assert [text.text for text in picture.findall("{*}text")].count("a <b>") == 1
