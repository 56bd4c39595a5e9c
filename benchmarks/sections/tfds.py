"""Reading a folder that TFDS has written, with no index. Images stay encoded on both sides."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.results import Figure, speedup
from benchmarks.workers import cores

_ROWS = 50_000
_BATCH_ROWS = 256


def tfds(bench: Bench) -> Iterator[Figure]:
    us, rows = bench.ours(one_core=True), bench.inputs.scaled(_ROWS)
    with bench.offline_peer(cores()[0]) as peer:
        for kind in ("tensors", "images"):
            with bench.output() as data_dir:
                folder, expected = peer.call("tfds_reader.prepare", kind, data_dir, rows).value
                for measure, our_reader, their_reader, arguments, target in (
                    ("Batches of 256", "numpy_batches", "batches", [folder, _BATCH_ROWS], 3),
                    ("Record by record", "records", "records", [folder], None),
                ):
                    known = arguments, rows, expected
                    ours, theirs = bench.race(
                        {
                            "tfshard": bench.reader(us, f"ours.{our_reader}", *known),
                            "TFDS": bench.reader(peer, f"tfds_reader.{their_reader}", *known),
                        }
                    )
                    yield speedup(f"{measure}, over TFDS", kind, ours, theirs, target)
