"""Delta, Iceberg, Avro and PostgreSQL as inputs, and what `--where` leaves unread."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks import records, table_inputs
from benchmarks.bench import Bench
from benchmarks.fingerprint import fingerprint, fingerprint_by_id, require, require_same
from benchmarks.inputs import Input
from benchmarks.results import Figure, slowdown
from benchmarks.sections.conversion import WARM_BYTES
from benchmarks.sections.memory import peak
from benchmarks.workers import Call, Worker
from benchmarks.workloads import TABULAR

_OVER_PARQUET = "Time, as a multiple of the same rows' in Parquet files"
_FIRST_JOB = "The same for a process's first such job, which imports the library"
_PEAK, _PEAK_TENFOLD = "Peak memory", "Peak memory, at ten times the rows"


def _first_job(bench: Bench, source: Input) -> Call:
    with bench.fresh() as worker:
        return bench.write(worker, "ours.convert", source, workers=2)


def _against_parquet(
    bench: Bench, files: Input, others: dict[str, Input], most: float
) -> Iterator[Figure]:
    sources = {"Parquet": files} | others
    for source in sources.values():  # imports its library
        bench.write(bench.ours(), "ours.convert", source)
    writers = {name: bench.writer(bench.ours(), "ours.convert", s) for name, s in sources.items()}
    parquet, *timed = bench.race(writers, WARM_BYTES)
    yield from (slowdown(_OVER_PARQUET, runs.who, runs, parquet, most) for runs in timed)

    calls: dict[str, list[Call]] = {name: [] for name in sources}

    def first_job(name: str) -> float:
        calls[name].append(_first_job(bench, sources[name]))
        return calls[name][-1].seconds

    first_jobs = {name: (files.rows, partial(first_job, name)) for name in sources}
    parquet, *timed = bench.race(first_jobs, WARM_BYTES)
    for runs in timed:
        yield slowdown(_FIRST_JOB, runs.who, runs, parquet)
        yield peak(_PEAK, runs.who, files.rows, max(calls[runs.who], key=lambda c: c.peak_bytes))


def lakes(bench: Bench) -> Iterator[Figure]:
    for groups in (TABULAR.groups, 10 * TABULAR.groups):
        files = table_inputs.parquet_files(bench.inputs, groups)
        with bench.output("tables") as folder:
            tables = {
                "Delta": table_inputs.as_delta(files, folder / "delta"),
                "Iceberg": table_inputs.as_iceberg(files, folder / "iceberg"),
            }
            if groups == TABULAR.groups:
                yield from _against_parquet(bench, files, tables, 1.2)
                continue
            for name, table in tables.items():
                yield peak(_PEAK_TENFOLD, name, table.rows, _first_job(bench, table))


def avro(bench: Bench) -> Iterator[Figure]:
    files = table_inputs.parquet_files(bench.inputs, TABULAR.groups)
    codecs = {"Avro, uncompressed": "null", "Avro, Snappy": "snappy", "Avro, deflate": "deflate"}
    tables = {name: table_inputs.avro_file(bench.inputs, codec) for name, codec in codecs.items()}
    yield from _against_parquet(bench, files, tables, 2)
    with bench.output("tables") as folder:
        large = table_inputs.repeated_avro(tables["Avro, Snappy"], 10, folder / "large.avro")
        yield peak(_PEAK_TENFOLD, "Avro, Snappy", large.rows, _first_job(bench, large))


def _from_postgres(bench: Bench, worker: Worker, url: str, source: Input, **options: str) -> Call:
    with bench.output() as folder:
        call = worker.call("ours.convert", url, folder, workers=2, **options)
        batches = records.batches(folder, source.schema)
        # PostgreSQL promises no order, but the large table's rows are too many to sort.
        found = fingerprint(batches) if options["table"] == "large" else fingerprint_by_id(batches)
    require_same(found, source.fingerprint, "the output made from PostgreSQL")
    return call


def postgresql(bench: Bench) -> Iterator[Figure]:
    small, large = (table_inputs.parquet_files(bench.inputs, n * TABULAR.groups) for n in (1, 10))
    name = "PostgreSQL"
    with table_inputs.postgres_url() as url:
        table_inputs.load_into_postgres(small, url, "small")

        def fetch() -> float:
            call = bench.ours().call("tables.adbc_fetch", url, "small")
            require(call.value == small.rows, "ADBC fetched another number of rows")
            return call.seconds

        def convert(**options: str) -> float:
            return _from_postgres(bench, bench.ours(), url, small, table="small", **options).seconds

        convert()  # imports the driver
        whole, in_ranges, fetched = bench.race(
            {
                "tfshard": (small.rows, convert),
                "tfshard, in ranges": (small.rows, partial(convert, partition_by="id")),
                "ADBC": (small.rows, fetch),
            },
            WARM_BYTES,
        )
        measure = "Time with `--partition-by`, as a multiple of ADBC's fetch alone"
        yield slowdown(measure, name, in_ranges, fetched, 1.5)
        yield slowdown("The same as one stream", name, whole, fetched, 1.5)
        table_inputs.load_into_postgres(large, url, "large")
        for measure, table, source in ((_PEAK, "small", small), (_PEAK_TENFOLD, "large", large)):
            with bench.fresh() as worker:
                call = _from_postgres(bench, worker, url, source, table=table)
            yield peak(measure, name, source.rows, call)


def where(bench: Bench) -> Iterator[Figure]:
    days = table_inputs.days(bench.inputs)

    def bytes_read(source: Input, **options: str) -> int:
        count, found = bench.ours().call("tables.bytes_read", source.path, **options).value
        require_same(found, source.fingerprint, f"the output made from {source.path.name}")
        return int(count)

    with bench.output("tables") as folder:
        for name, path in table_inputs.by_day(days, folder):
            whole = Input(TABULAR, path, sum(map(len, days)), fingerprint(days))
            one_day = replace(whole, rows=len(days[42]), fingerprint=fingerprint([days[42]]))
            bytes_read(one_day, where="day = 42")  # imports the libraries
            share = bytes_read(one_day, where="day = 42") / bytes_read(whole)
            measure = "Bytes read for one day of a hundred, as a share of all days'"
            yield Figure(measure, name, 100 * share, "%", most=1.5)
