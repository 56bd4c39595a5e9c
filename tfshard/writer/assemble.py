"""From Runs to a committed dataset: plan the shards, write each one, publish the manifest."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
import pyarrow as pa

from tfshard._version import VERSION
from tfshard.amounts import counted
from tfshard.codec import Block
from tfshard.errors import DataError, NotFoundError, quoted
from tfshard.format.manifest import BadRows, Compression, Inputs, Manifest, Shard
from tfshard.job.monitor import Monitor
from tfshard.options import DEFAULT_SHARD_SIZE, DEFAULT_SPLIT, Options
from tfshard.schemas import Schema
from tfshard.schemas.statistics import Statistics, add_statistics
from tfshard.writer import cuts as cutting
from tfshard.writer.commit import Attempt, digest_of
from tfshard.writer.formats.tfrecord import Written, compressed_size, write_shard
from tfshard.writer.history import History, with_history
from tfshard.writer.runs import Part, Run, RunFolder
from tfshard.writer.splits import MOST_SPLITS, too_many_splits

_EXTENSIONS = {"none": ".tfrecord", "gzip": ".tfrecord.gz", "zlib": ".tfrecord.zlib"}


@dataclass(frozen=True)
class Form:
    """What the shards are written as."""

    schema: Schema
    compression: Compression
    parquet: pa.Schema | None  # the files' columns, for Parquet

    @property
    def extension(self) -> str:
        return _EXTENSIONS[self.compression] if self.parquet is None else ".parquet"

    def size_on_disk(self, block: Block) -> int:
        if self.parquet is None:
            return compressed_size(block, self.compression)
        from tfshard.writer.formats.parquet import write_parquet

        sink = pa.MockOutputStream()
        write_parquet(sink, [block], self.schema, self.parquet, self.compression)
        return int(sink.size())


@dataclass(frozen=True)
class ShardPlan:
    name: str
    split: str
    stretches: tuple[cutting.RecordRange, ...]


@dataclass(frozen=True)
class Draft:
    """The manifest before this commit's shards are in it, and how to write those."""

    manifest: Manifest
    form: Form
    new_files: tuple[str, ...]  # once the shards are planned, they and their indexes too
    shard_count: int = 0


def inputs_path(commit: str) -> str:
    return f"_inputs/{commit}.jsonl.gz"


def bad_rows_name(run: str) -> str:
    return f"{run}.bad"


def draft_manifest(
    attempt: Attempt,
    options: Options,
    schema: Schema,
    inputs: Inputs,
    warnings: Sequence[str],
    runs: Sequence[Run],
    parent: Manifest | None,
    history: History | None = None,
) -> Draft:
    """`runs` are those made from the input, in order. `parent` is the output's manifest so far."""
    previous = parent if options.append else None
    bad_rows = _gather_bad_rows(attempt, options, runs)
    new_files = (*inputs.lists, *bad_rows.files)
    inputs = msgspec.structs.replace(inputs, rows=sum(run.rows for run in runs))
    warnings = [*warnings, *id_warnings(name for run in runs for name in run.changed_ids)]
    if parent and parent.records and not previous and not any(run.parts for run in runs):
        warnings.append(
            f"the inputs gave no record, so the overwrite replaced "
            f"{counted(parent.records, 'record')} by an empty dataset."
        )
    statistics = _with_new_features(previous, schema) if previous else {}
    for run in runs:
        for split, figures in run.unpacked_statistics().items():
            statistics[split] = add_statistics([statistics.get(split, {}), figures])

    found = sorted({part.split for run in runs for part in run.parts})
    splits = [*(previous.splits if previous else ()), *(options.split or ()), *found]
    splits = list(dict.fromkeys(splits)) or [DEFAULT_SPLIT]
    _check_splits(splits, options)
    manifest = Manifest(
        written_by=f"tfshard {VERSION}",
        commit=attempt.commit,
        job=attempt.job,
        format="parquet" if options.to == "parquet" else "tfrecord",
        plain_schema=schema.to_dict(),
        splits=tuple(splits),
        shards=previous.shards if previous else (),
        inputs=inputs,
        options=options.recorded(),
        statistics=statistics,
        bad_rows=bad_rows,
        warnings=tuple(dict.fromkeys(warnings)),
    )
    manifest = with_history(manifest, history) if history else manifest
    return Draft(manifest, form_of(schema, options, statistics.values()), new_files)


def id_warnings(features: Iterable[str]) -> list[str]:
    return [
        f"column {quoted(name)}: float32 changes some of its whole numbers. If they are ids, add "
        "--lossless, or give it the type int64 in a schema file."
        for name in dict.fromkeys(features)
    ]


def form_of(schema: Schema, options: Options, statistics: Iterable[dict[str, Statistics]]) -> Form:
    stored = None
    if options.to == "parquet":
        from tfshard.writer.formats.parquet import parquet_schema

        with_nulls = (name for split in statistics for name, each in split.items() if each.nulls)
        stored = parquet_schema(schema, frozenset(with_nulls))
    return Form(schema, options.compression, stored)


def _with_new_features(previous: Manifest, schema: Schema) -> dict[str, dict[str, Statistics]]:
    """The earlier statistics, in whose records a new feature is null."""
    statistics = {}
    for split, known in previous.statistics.items():
        absent = Statistics(nulls=sum(s.records for s in previous.shards if s.split == split))
        statistics[split] = {name: known.get(name, absent) for name in schema.names}
    return statistics


def _check_splits(splits: list[str], options: Options) -> None:
    if len(splits) > MOST_SPLITS:
        raise too_many_splits(options.split_column)
    seen: dict[str, str] = {}
    for split in splits:
        if (other := seen.setdefault(split.lower(), split)) != split:
            raise DataError(
                f"the splits {quoted(other)} and {quoted(split)} differ only in case, which some "
                "file systems ignore. Spell them one way."
            )


def _gather_bad_rows(attempt: Attempt, options: Options, runs: Sequence[Run]) -> BadRows:
    count = sum(run.bad_rows for run in runs)
    if not count:
        return BadRows()
    store = attempt.store
    urls = [attempt.runs.url(bad_rows_name(run.name)) for run in runs if run.bad_rows]
    all_are_bad = count >= sum(run.rows for run in runs) and not any(run.parts for run in runs)
    if count > options.max_bad_rows or all_are_bad:
        first = msgspec.json.decode(store.read_bytes(urls[0]).partition(b"\n")[0])
        where = f"The first is {first['file']}, {first['place']}: {first['reason']}."
        if all_are_bad:
            raise DataError(
                f"every row is bad, so nothing was written. {where}\n"
                "Run it without --max-bad-rows for advice on that row."
            )
        raise DataError(
            f"{count:,} rows are bad, more than --max-bad-rows {options.max_bad_rows} allows. "
            + where
        )
    path = f"_bad_rows/{attempt.commit}.jsonl"
    with store.create(attempt.staged(path)) as out:
        for url in urls:
            out.write(store.read_bytes(url))
    return BadRows(count, (path,))


def plan_shards(
    draft: Draft, parts: Iterable[Part], runs: RunFolder, options: Options
) -> tuple[Draft, list[ShardPlan]]:
    """`parts` are in record order."""
    by_split = defaultdict(list)
    for part in parts:
        by_split[part.split].append(part)
    plans = []
    for split, own in by_split.items():
        cuts = _cut(cutting.SplitRecords(own, runs.offsets), draft.form, runs, options)
        width = max(5, len(str(len(cuts))))
        for number, stretches in enumerate(cuts):
            name = f"{split}-{draft.manifest.commit}-{number:0{width}}-of-{len(cuts):0{width}}"
            plans.append(ShardPlan(name + draft.form.extension, split, stretches))
    names = [shard.name for shard in plans]
    indexes = map(_index_path, names) if draft.form.parquet is None else ()
    new_files = (*draft.new_files, *indexes, *names)
    return replace(draft, new_files=new_files, shard_count=len(plans)), plans


def _index_path(shard_name: str) -> str:
    return f"_index/{shard_name}.idx"


def _cut(
    records: cutting.SplitRecords, form: Form, runs: RunFolder, options: Options
) -> list[tuple[cutting.RecordRange, ...]]:
    if options.num_shards:
        return cutting.cut_by_count(records, options.num_shards)
    target = options.shard_size or DEFAULT_SHARD_SIZE
    if form.parquet is None and form.compression == "none":
        return cutting.cut_by_size(records, math.ceil(records.bytes / target))

    def measure(stretches: tuple[cutting.RecordRange, ...]) -> tuple[int, int]:
        block = Block.concat(_blocks(runs, stretches))
        return block.nbytes, form.size_on_disk(block)

    # Deflate starts afresh at each flush point, but Parquet's dictionaries last a row group.
    sample_bytes = 1 << 20 if form.parquet is None else 16 << 20
    return cutting.cut_by_size(
        records, cutting.count_by_samples(records, target, sample_bytes, measure)
    )


def _blocks(runs: RunFolder, stretches: Iterable[cutting.RecordRange]) -> Iterator[Block]:
    for stretch in stretches:
        yield from runs.blocks(*stretch)


def assemble(shard: ShardPlan, attempt: Attempt, form: Form, monitor: Monitor) -> Shard:
    store = attempt.store
    # Named after the plan, so it is never taken for that of other records.
    digest = digest_of(shard.name, repr(shard.stretches))[:16]
    receipt = attempt.runs.url(f"shard-{digest}.json")
    if done := _assembled(attempt, receipt):
        monitor.advance("write", done.records)
        monitor.count("reused_shards")
        return done

    def blocks() -> Iterator[Block]:
        for block in _blocks(attempt.runs, shard.stretches):
            monitor.advance("write", len(block))
            yield block

    url, index, compression = attempt.staged(shard.name), None, form.compression
    if form.parquet is None:
        index = _index_path(shard.name)
        written = write_shard(store, url, attempt.staged(index), blocks(), compression)
    else:
        from tfshard.writer.formats.parquet import write_parquet

        with store.create(url, checksum=True) as out:
            rows = write_parquet(out, blocks(), form.schema, form.parquet, compression)
            written, compression = Written(rows, out.size, out.crc32c), "none"
    done = Shard(
        shard.name, index, shard.split, written.records, written.bytes, written.crc32c, compression
    )
    store.write_bytes(receipt, msgspec.json.encode(done), durable=False)
    return done


def _assembled(attempt: Attempt, receipt: str) -> Shard | None:
    """A shard is fsynced before its receipt is written, so a receipt can be believed."""
    store = attempt.store
    try:
        shard = msgspec.json.decode(store.read_bytes(receipt), type=Shard)
    except (NotFoundError, msgspec.DecodeError):
        return None
    paths = [path for path in (shard.path, shard.index) if path]
    files = [store.stat(attempt.staged(path)) or store.stat(attempt.final(path)) for path in paths]
    return shard if all(files) and files[0] and files[0].size == shard.bytes else None


def commit(attempt: Attempt, draft: Draft, shards: Iterable[Shard]) -> None:
    new = sorted(shards, key=lambda shard: shard.path)
    if len(new) != draft.shard_count and not attempt.reconcile():
        raise DataError(f"{len(new):,} of {draft.shard_count:,} shards were written. Run it again.")
    place = {split: number for number, split in enumerate(draft.manifest.splits)}
    ordered = sorted((*draft.manifest.shards, *new), key=lambda shard: place[shard.split])
    manifest = msgspec.structs.replace(draft.manifest, shards=tuple(ordered))
    attempt.publish(manifest)
