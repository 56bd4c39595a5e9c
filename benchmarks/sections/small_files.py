"""Folders of very many small files: a record in each, or a few rows of Parquet in each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.bench import Bench, Contender
from benchmarks.fingerprint import fingerprint_by_id, require_same
from benchmarks.inputs import Input
from benchmarks.records import files_in, tar_members
from benchmarks.results import Figure, slowdown, speedup
from benchmarks.sections.conversion import OVER_FLOOR, WARM_BYTES
from benchmarks.workers import Call, Worker, call_in_parts, cores

Packer = Callable[[Path], float]  # fills a folder, checks it, and gives the seconds of the filling

_BATCH_ROWS = 256


def check_archives(folder: Path, source: Input) -> None:
    found = fingerprint_by_id(map(tar_members, files_in(folder)))
    require_same(found, source.fingerprint, f"the archives made from {source.path.name}")


def with_tar(bench: Bench, source: Input, folder: Path) -> float:
    call = bench.ours().call("plain_copies.tar", source.path, folder)
    check_archives(folder, source)
    return call.seconds


def _with_webdataset(bench: Bench, source: Input, folder: Path) -> float:
    calls = bench.on_every_core("web_dataset.pack", source.path, folder)
    check_archives(folder, source)
    return max(call.seconds for call in calls)


def _with_litdata(
    workers: Sequence[Worker], source: Input, folder: Path, as_dicts: bool = False
) -> float:
    calls = call_in_parts(workers, "lit_data.pack", source.path, folder, as_dicts)
    merging = workers[0].call("lit_data.merge_indexes", folder)
    found = workers[0].call("passes.digest", "lit_data.in_order", [folder, _BATCH_ROWS], True)
    require_same(found.value, source.fingerprint, "LitData's chunks")
    return max(call.seconds for call in calls) + merging.seconds


def clips(bench: Bench) -> Iterator[Figure]:
    source = bench.inputs.clips()
    with ExitStack() as stack:
        offline = [stack.enter_context(bench.offline_peer(core)) for core in cores()]
        archives, chunks = (stack.enter_context(bench.output(name)) for name in ("tars", "chunks"))
        # These first runs warm up the writers and the page cache, and feed the loaders.
        _with_webdataset(bench, source, archives)
        _with_litdata(offline, source, chunks, as_dicts=True)
        packers: dict[str, Packer] = {
            "tar": partial(with_tar, bench, source),
            "WebDataset": partial(_with_webdataset, bench, source),
            "LitData": partial(_with_litdata, offline, source),
        }
        yield from _packing(bench, source, packers)
        yield from _epochs(bench, source, archives, chunks)


def _packing(bench: Bench, source: Input, packers: dict[str, Packer]) -> Iterator[Figure]:
    def run(pack: Packer) -> float:
        with bench.output() as folder:
            return pack(folder)

    others = {who: (source.rows, partial(run, pack)) for who, pack in packers.items()}
    ours, tar, *peers = bench.race(
        {"tfshard": bench.writer(bench.ours(), "ours.convert", source), **others}, WARM_BYTES
    )
    name = source.workload.name
    yield slowdown("Time to pack, as a multiple of `tar`'s", name, ours, tar, 2.5)
    for peer in peers:
        yield speedup(f"Packing, over {peer.who}", name, ours, peer, 1)


def _epochs(bench: Bench, source: Input, archives: Path, chunks: Path) -> Iterator[Figure]:
    epoch = partial(bench.reader, rows=source.rows, expected=source.fingerprint, any_order=True)
    peer, rows, name = bench.peer(one_core=False), _BATCH_ROWS, source.workload.name
    with bench.dataset(source) as dataset, bench.fresh() as us, bench.offline_peer() as offline:

        def race(our_workers: int, peers: dict[str, Contender], title: str) -> Iterator[Figure]:
            loaders = {
                who: epoch(us, "our_loaders.epoch", [dataset, rows, streaming, our_workers])
                for who, streaming in (("StreamingDataset", True), ("MapDataset", False))
            }
            runs = bench.race(loaders | peers)
            for ours, theirs in product(runs[: len(loaders)], runs[len(loaders) :]):
                yield speedup(f"{ours.who} {title}, over {theirs.who}", name, ours, theirs, 1)

        in_processes = {
            "WebDataset": epoch(peer, "web_dataset.epoch", [archives, rows]),
            "LitData": epoch(offline, "lit_data.epoch", [chunks, rows, "process"]),
        }
        yield from race(2, in_processes, "with two workers")
        # Threads hand a batch over without a copy, as a DataLoader with no workers does.
        in_threads = epoch(offline, "lit_data.epoch", [chunks, rows, "thread"])
        yield from race(0, {"LitData's two threads": in_threads}, "with no workers")


def tables(bench: Bench) -> Iterator[Figure]:
    source = bench.inputs.small_tables()
    for path in source.path.iterdir():
        path.read_bytes()  # or the first run alone might have to go to the disk
    calls: list[Call] = []
    ours, floor = bench.race(
        {
            "tfshard": bench.writer(bench.ours(), "ours.convert", source, calls),
            "floor": bench.floor("floor.parquet_files", source, calls),
        }
    )
    yield slowdown(OVER_FLOOR, f"{source.workload.name}, 20 rows to a file", ours, floor)
