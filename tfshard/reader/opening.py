"""tfshard.open: finds what a path names, and returns it as a Dataset."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from tfshard.errors import DataError, NotFoundError, UsageError, quoted
from tfshard.format.manifest import holds_records
from tfshard.format.names import MANIFEST_NAME, OUR_FOLDERS, STAGING
from tfshard.format.nested_datasets import read_neighbouring_manifest
from tfshard.format.selection import (
    JoinedShardSelection,
    LocatedDataset,
    ShardSelection,
    read_manifest,
)
from tfshard.reader.arguments import column_names
from tfshard.reader.caching import reading_store
from tfshard.reader.combining import (
    Part,
    combined_dataset,
    is_list_of_parts,
    joint_columns,
    joint_decode,
    listed_parts,
)
from tfshard.reader.dataset import Dataset, reader_of
from tfshard.reader.indexed import IndexedRecords
from tfshard.reader.media.forms import checked_decode
from tfshard.reader.records import Records
from tfshard.reader.views.joined import JoinedView
from tfshard.storage import Store, basename, has_magic, is_local, join, normalize, parent
from tfshard.storage.urls import display_url
from tfshard.storage.waiting import map_reads

if TYPE_CHECKING:
    from tfshard.tfrecord.discover import CandidateFiles

_OUR_NAMES = {MANIFEST_NAME, *OUR_FOLDERS}
_OPENED_AT_ONCE = 16


def open(
    path: str | os.PathLike[str] | Sequence[Part],
    split: str | None = None,
    columns: Iterable[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    *,
    decode: bool | Mapping[str, str | bool] = False,
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
) -> Dataset:
    """Opens a dataset's folder, some of its shards, several datasets, or plain TFRecord files.

    A list of such paths, or of Datasets, is joined in its order: see docs/mixing.md.

    `split` must be named where there are several. `columns` are the features to decode, in that
    order. `storage_options` go to fsspec. Nothing but the manifest is read yet.

    With `decode=True`, the features that are marked as images or audio come as arrays. A mapping
    also chooses a column's form, or names one that has no mark, as in `{"image/encoded": "image"}`.

    `cache` is a local folder that keeps up to `cache_size` of what is read from a bucket.
    """
    store = reading_store(storage_options, cache, cache_size)
    names = None if columns is None else column_names(columns)
    decode = checked_decode(decode)
    items = listed_parts("path", path) if is_list_of_parts(path) else [cast(Part, path)]
    for item in items:
        if isinstance(item, Dataset) and split not in (None, item.split):
            raise UsageError(
                f"split={quoted(split)} cannot change a Dataset that is open at "
                f"{quoted(item.split)}. List its path instead, or leave split= out."
            )
    urls = [normalize(item) for item in items if not isinstance(item, Dataset)]
    opened = _open_each(store, urls, split, names)
    parts = [
        reader_of(item).records if isinstance(item, Dataset) else opened[normalize(item)]
        for item in items
    ]
    if len(urls) < len(items):  # Datasets bring their own choices, where this call makes none
        given = [
            item if isinstance(item, Dataset) else Dataset(part)
            for item, part in zip(items, parts, strict=True)
        ]
        names, decode = names or joint_columns(given), decode or joint_decode(given)
    if len(parts) == 1:
        return Dataset(parts[0], names, decode)
    return combined_dataset(JoinedView(parts, names), names, decode)


def _open_each(
    store: Store, urls: list[str], split: str | None, columns: list[str] | None
) -> dict[str, Records]:
    """Opens each URL once. Several remote ones are looked up at the same time."""
    counts = Counter(urls)
    threads = max(1, min(_OPENED_AT_ONCE, sum(not is_local(url) for url in counts)))
    found = map_reads(lambda url: _locate_or_list(store, url), counts, threads)
    opened: dict[str, Records] = {}
    for (url, times), (located, listed) in zip(counts.items(), found, strict=True):
        if times > 1:
            warnings.warn(
                f"{display_url(url)} is listed {times:,} times, so its records come {times:,} "
                "times. To give a dataset more weight, use tfshard.mix.",
                stacklevel=3,
            )
        if located is None:
            from tfshard.reader.unindexed import open_unindexed

            opened[url] = open_unindexed(store, url, split, columns, listed=listed)
            continue
        if not holds_records(located.manifest):
            raise UsageError(
                f"{display_url(url)} holds Parquet files, and tfshard.open reads TFRecords. Read "
                "it with pyarrow.parquet.read_table or pandas.read_parquet, or turn it back into "
                "TFRecords with tfshard convert."
            )
        for note in located.notes:
            warnings.warn(note, stacklevel=3)
        opened[url] = IndexedRecords(url, _select_split(store, url, located, split))
    return opened


def locate(store: Store, url: str) -> LocatedDataset | None:
    """Returns the manifest that describes what `url` names, or None for unindexed files."""
    return _locate_or_list(store, url)[0]


def _locate_or_list(
    store: Store, url: str
) -> tuple[LocatedDataset | None, "CandidateFiles | None"]:
    """As `locate`, with the listing if one was made, so that no second one is needed."""
    if (located := locate_one(store, url)) or store.stat(url):
        return located, None
    from tfshard.reader.joining import join_datasets
    from tfshard.tfrecord.discover import list_candidates

    listed = list_candidates(store, url)
    return join_datasets(store, url, listed[0]), listed


def locate_one(store: Store, url: str) -> LocatedDataset | None:
    """As `locate`, but finds only a single dataset, so that no tree of folders is listed."""
    name, above = basename(url), parent(url)
    if name == MANIFEST_NAME:
        if manifest := read_manifest(store, above):
            return LocatedDataset(above, manifest)
        _refuse_unfinished(store, above)
        raise NotFoundError(f"{display_url(url)}: no such file. Check the path.")
    if manifest := read_manifest(store, url):
        return LocatedDataset(url, manifest)
    _refuse_unfinished(store, url)
    if above != url and (manifest := read_neighbouring_manifest(store, above)):
        known = {shard.path for shard in manifest.shards}
        if name in known:
            return LocatedDataset(above, manifest, frozenset([name]))
        if has_magic(name):
            matched = frozenset(map(basename, store.glob(url))) - _OUR_NAMES
            if matched and matched <= known:
                return LocatedDataset(above, manifest, matched)
    return None


def _refuse_unfinished(store: Store, folder: str) -> None:
    if store.is_folder(join(folder, STAGING)):
        raise DataError(
            f"{display_url(folder)} has _staging/ and no {MANIFEST_NAME}: the job that writes it "
            "has not finished. Wait for it, or run the same command again to finish it."
        )


def _select_split(
    store: Store, url: str, located: LocatedDataset, split: str | None
) -> ShardSelection:
    """Returns the shards of `split`, or of the only split if it is None."""
    manifest, shards = located.manifest, located.shards
    counts = dict.fromkeys(manifest.splits if located.paths is None else (), 0)
    for shard in shards:
        counts[shard.split] = counts.get(shard.split, 0) + shard.records
    counts = counts or {"train": 0}
    if split is None and len(counts) == 1:
        (split,) = counts
    if not isinstance(split, str) or split not in counts:
        listed = ", ".join(f"{quoted(name)} ({n:,} records)" for name, n in counts.items())
        if split is None:
            raise UsageError(
                f"{display_url(url)} has {len(counts)} splits: {listed}. Name one, as in "
                f"split={quoted(next(iter(counts)))} or --split."
            )
        raise UsageError(f"{display_url(url)} has no split {quoted(split)}. It has: {listed}.")
    of_split = [shard for shard in manifest.shards if shard.split == split]
    chosen = [at for at, shard in enumerate(of_split) if located.includes(shard)]
    positions = range(len(chosen)) if len(chosen) == len(of_split) else tuple(chosen)
    selection = JoinedShardSelection if located.is_joined else ShardSelection
    return selection(store, located.folder, split, positions, manifest)
