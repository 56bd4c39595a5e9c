"""What `tfshard index` does to an output that already holds a dataset."""

from collections.abc import Sequence
from contextlib import suppress

from tfshard import storage
from tfshard.amounts import counted
from tfshard.dataset.discover import find_shards
from tfshard.dataset.history import History
from tfshard.dataset.manifest import Inputs, Manifest, Shard
from tfshard.dataset.ownership import is_adopted
from tfshard.errors import DataError, NotFoundError, quoted
from tfshard.sources.own_output import OwnOutput
from tfshard.sources.seen import seen_by
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import shown


def means_only_the_dataset(own: OwnOutput, path: str) -> bool:
    """Whether `path` is the dataset's folder, and no file that lies there could join it."""
    manifest = own.manifest
    if manifest is None or manifest.format != "tfrecord" or not own.is_at(path):
        return False
    elsewhere = (shard.path.startswith("/") or "://" in shard.path for shard in manifest.shards)
    return not is_adopted(manifest) or any(elsewhere)


def notes_on_other_files(store: Store, own: OwnOutput) -> list[str]:
    """A note if the dataset's folder has TFRecord files that are no part of it."""
    others = []
    with suppress(NotFoundError):
        others = [file for file in find_shards(store, own.url).files if not own.shard_at(file)]
    return [
        f"{quoted(storage.basename(file.url), 200)} is no part of the dataset, and was not "
        "indexed. To add such a file, use tfshard convert --append."
        for file in others[:1]
    ]


def has_adopted(store: Store, own: OwnOutput, files: Sequence[FileInfo]) -> bool:
    """Whether the dataset was adopted from exactly these files, as they are now."""
    assert own.manifest
    real_url = storage.real_url_finder()
    try:
        seen = {(real_url(url), *rest) for url, *rest in seen_by(store, own.url, own.manifest)}
    except (DataError, NotFoundError):
        return False
    return seen == {(real_url(file.url), file.size, file.version) for file in files}


def history_of_adoption(
    own: OwnOutput, files: Sequence[FileInfo], has_schema: bool, warnings: list[str]
) -> History | None:
    """What a dataset keeps when these files are adopted in its place. Warns of what it loses."""
    manifest = own.manifest
    if manifest is None:
        return None
    read = set(filter(None, (own.shard_at(file) for file in files)))
    warnings += _losses(own.url, manifest, read, has_schema)
    if not read:
        return None
    # An adoption's own warnings are about its files, and are found again if they still hold.
    kept = manifest.warnings[: manifest.earlier_warnings if is_adopted(manifest) else None]
    return History(Inputs(0, "", 0, ()), manifest.bad_rows, kept)


def _losses(output: str, manifest: Manifest, read: set[Shard], has_schema: bool) -> list[str]:
    if not is_adopted(manifest):
        left = len(manifest.shards) - len(read)
        stay = f" {counted(left, 'shard')} of it stay in the folder, unused." if left else ""
        return [
            f"{shown(output)} held a dataset that tfshard wrote, and now holds adopted files, so "
            f"its types were found anew, and it cannot be appended to.{stay}"
        ]
    if (schema := manifest.options.get("schema")) and not has_schema:
        return [
            f"{shown(output)} was indexed with --schema {schema}, and now without. To keep those "
            "types, index it again with that option."
        ]
    return []
