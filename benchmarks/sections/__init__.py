"""The sections, in the order in which they run. Those that flush the page cache come last."""

from collections.abc import Callable, Iterator

from benchmarks.bench import Bench
from benchmarks.results import Figure
from benchmarks.sections import (
    codec,
    conversion,
    direct,
    formats,
    large,
    memory,
    reading,
    scale,
    shortcuts,
    small_files,
    startup,
    sync,
    tables,
    tars,
    tfds,
    training_data,
    training_runs,
)

SECTIONS: dict[str, tuple[str, Callable[[Bench], Iterator[Figure]]]] = {
    "encode": ("Encoding, on one core", codec.encode),
    "decode": ("Reading in order, on one core", codec.decode),
    "convert": ("Parquet to a committed dataset, on all cores", conversion.convert),
    "csv": ("CSV to a dataset", formats.csv),
    "lakes": ("Delta and Iceberg tables to a dataset", tables.lakes),
    "avro": ("Avro to a dataset", tables.avro),
    "postgresql": ("A PostgreSQL table to a dataset", tables.postgresql),
    "where": ("What `--where` leaves unread", tables.where),
    "small-files": ("Packing small files, and a shuffled epoch of them", small_files.clips),
    "small-tables": ("Many tiny Parquet files to a dataset", small_files.tables),
    "webdataset": ("WebDataset archives to a dataset", tars.webdataset),
    "reshard": ("Resharding TFRecords", direct.reshard),
    "write": ("`tfshard.write`, from a table in memory", direct.write),
    "gzip": ("Writing gzip", formats.gzip),
    "index": ("Indexing a TFRecord file", formats.index),
    "export": ("TFRecord to Parquet", formats.export),
    "random": ("Random access, on one core", reading.random),
    "tfds": ("Reading a TFDS folder, on one core", tfds.tfds),
    "shortcuts": ("What the reader's shortcuts gain, in CPU time", shortcuts.shortcuts),
    "loader": ("PyTorch's DataLoader, with two workers", reading.loader),
    "stream": ("Streaming from a store that adds 30 ms to each request", reading.stream),
    "mix": ("Streaming a mix, and resuming", training_runs.mix),
    "startup": ("Start-up", startup.startup),
    "workers": ("A second worker", conversion.workers),
    "memory": ("Peak memory, of conversions with two workers and of reading", memory.memory),
    "sync": ("Keeping a hundred days current", sync.sync),
    "large-file": ("One TFRecord file past 4 GiB", large.one_file),
    "large-table": ("Ten times the data, and its shuffle", large.ten_times),
    "dedup": ("Deduplicating", training_data.dedup),
    "pack": ("Packing tokens", training_data.pack),
    "scale": ("Very many files, and what stays on one worker", scale.scale),
}

_WITHOUT_PEERS = {
    "lakes",
    "avro",
    "postgresql",
    "where",
    "small-tables",
    "reshard",
    "write",
    "shortcuts",
    "memory",
    "sync",
    "large-file",
    "large-table",
    "dedup",
    "pack",
    "mix",
    "scale",
}


def need_peers(names: list[str]) -> bool:
    return not _WITHOUT_PEERS.issuperset(names)
