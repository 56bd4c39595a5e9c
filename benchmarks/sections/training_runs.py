"""A mix against one dataset of the same records, and resuming late in a long epoch."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.results import Figure, Runs
from benchmarks.workloads import TABULAR, TOKENS

_BATCH_ROWS = 256
_LONG_EPOCH = 10**9


def mix(bench: Bench) -> Iterator[Figure]:
    us = bench.ours()
    for workload in (TOKENS, TABULAR):
        source = bench.inputs.table(workload)
        with bench.dataset(source) as whole, bench.output() as folder:
            parts, cut = [folder / "web", folder / "code"], source.rows * 7 // 10
            for part, where in zip(parts, (f"id < {cut}", f"id >= {cut}"), strict=True):
                us.call("ours.convert", source.path, part, where=where)
            known = source.rows, source.fingerprint
            for measure, reader, options in (
                ("`StreamingDataset`", "mixed_stream", {"batch_size": _BATCH_ROWS}),
                ("With `global_batch_size`", "mixed_stream", {"global_batch_size": _BATCH_ROWS}),
                ("`ds.batches`", "mixed_batches", {"size": _BATCH_ROWS}),
            ):
                mixed, one = bench.race(
                    {
                        who: bench.reader(us, f"our_loaders.{reader}", [own, options], *known, True)
                        for who, own in (("mix", parts), ("one dataset", [whole]))
                    }
                )
                share, measure = (
                    100 * mixed.rate / one.rate,
                    f"{measure}: a mix's share of the rate",
                )
                yield Figure(measure, workload.name, share, "%", least=80, runs=(mixed, one))
            if workload is TOKENS:
                call = us.call("our_loaders.resume_mix", parts, _LONG_EPOCH, 1024)
                yield _resume(
                    "A mix of a billion records: opening to the first batch", call.seconds
                )
    call = us.call("our_loaders.plan_resume", _LONG_EPOCH, 1024)
    yield _resume("A billion records in 62,500 shards: planning alone", call.seconds)


def _resume(measure: str, seconds: float) -> Figure:
    runs = (Runs("tfshard", _LONG_EPOCH, (seconds,)),)
    return Figure(measure, "ten steps before the end", seconds, "s", most=2, runs=runs)
