"""Gives listed files the splits that the user has asked for: by name, or by their paths."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from tfshard.errors import quoted
from tfshard.options import DEFAULT_SPLIT
from tfshard.registry import TFRECORD
from tfshard.sources.input_file import InputFile
from tfshard.sources.listing.own_output import OwnOutput
from tfshard.sources.listing.path_splits import PathSplits
from tfshard.storage import Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord.tfds.folder import declared_split_finder


@dataclass(frozen=True)
class SplitRequest:
    """What a job's options say about the splits of its files."""

    from_path: bool = False
    folder_is_label: bool = False


def in_named_split(
    inputs: Iterable[InputFile], split: str, path: str, warnings: list[str]
) -> Iterator[InputFile]:
    """Puts all files of a path in one split, with a warning if they have several of their own."""
    own: dict[str | None, None] = {}
    for each in inputs:
        own[each.split] = None
        yield replace(each, split=split)
    if len(names := list(filter(None, own))) > 1:
        warnings.append(
            f"{display_url(path)} has the splits {', '.join(map(quoted, names))}, and all are now "
            f"in {quoted(split)}. To take only one, name its files with a glob."
        )


def in_splits_of_paths(
    inputs: Iterable[InputFile],
    root: str | None,
    paths: PathSplits,
    datasets: dict[str, tuple[str, ...]],
    output: OwnOutput | None,
    store: Store,
) -> Iterator[InputFile]:
    """Puts each file in the split that its path names, unless its input declares one.

    `root` is where their folder or glob starts. `datasets` has the splits of each folder with a
    manifest, by the time that its first shard comes.
    """
    declared_split = declared_split_finder(store)
    for each in inputs:
        is_own_shard = each.split and output and output.shard_at(each.file)
        is_empty_table = each.snapshot and not each.file.size
        if is_own_shard or is_empty_table:
            yield each
        elif root and root in datasets:
            # A dataset that was made without splits has "train" for want of a name.
            split = paths.split_of_folder(root) if datasets[root] == (DEFAULT_SPLIT,) else None
            yield replace(each, split=split or each.split)
        elif each.format == TFRECORD and (split := declared_split(each.file.url)):
            yield replace(each, split=split)
        elif each.split and each.format != TFRECORD:  # whose split is a guess by a laxer rule
            yield each
        else:
            yield replace(each, split=paths.split_of_file(each, root))
