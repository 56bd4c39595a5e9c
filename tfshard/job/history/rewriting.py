"""A rewrite in place: an overwrite that reads the dataset's own shards, and so keeps its past."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import msgspec

from tfshard.amounts import counted
from tfshard.errors import DataError, NotFoundError
from tfshard.format.manifest import BadRows, Manifest, Shard
from tfshard.format.ownership import is_adopted
from tfshard.job.history.append_options import SPLIT_OPTIONS, options_kept_by_rewrite
from tfshard.job.history.input_lists import QUERY_SCHEME, SPOOLED_SCHEME, read_seen_inputs
from tfshard.job.history.new_inputs import select_new_inputs
from tfshard.options import Options
from tfshard.reader.shard_reader import locate_file
from tfshard.sources.input_file import InputFile
from tfshard.sources.listing.own_output import OwnOutput
from tfshard.storage import Store
from tfshard.storage.urls import display_url
from tfshard.writer.history import History

_SPLIT_ANEW = (
    "the records were split anew, so some may have left their split. A rewrite without the split "
    "options keeps each record's split."
)


def history_of_rewrite(
    store: Store,
    output: str,
    manifest: Manifest,
    read: list[Shard],
    options: Options,
    warnings: list[str],
) -> History:
    """Returns the history that the dataset keeps. `read` are its shards among the inputs."""
    if dropped := manifest.records - sum(shard.records for shard in set(read)):
        warnings.append(
            f"only some shards of {display_url(output)} were among the inputs, so the overwrite "
            f"dropped the other {counted(dropped, 'record')}. To bring them back, convert the "
            "original inputs again with --overwrite."
        )
    if len({shard.split for shard in read}) > 1 and _may_move_records(manifest, options):
        warnings.append(_SPLIT_ANEW)
    if is_adopted(manifest) and (own := [s for s in read if "/" not in s.path]):
        warnings.append(
            f"the adopted files, such as {display_url(own[0].path)}, stay beside the new shards, "
            "so a glob such as *.tfrecord gives their rows twice. Give the folder, or move them "
            "away."
        )

    def present(paths: tuple[str, ...]) -> tuple[str, ...]:
        missing = [path for path in paths if store.stat(locate_file(output, path)) is None]
        warnings.extend(
            f"{path} was missing, so the dataset has forgotten what it listed." for path in missing
        )
        return tuple(path for path in paths if path not in missing)

    # The new commit counts these shards as inputs, but they bring no row that is new.
    inputs = msgspec.structs.replace(
        manifest.inputs,
        count=manifest.inputs.count - len(read),
        rows=manifest.inputs.rows - sum(shard.records for shard in read),
        lists=present(manifest.inputs.lists),
    )
    bad_rows = BadRows(manifest.bad_rows.count, present(manifest.bad_rows.files))
    kept = options_kept_by_rewrite(manifest.options, options.recorded())
    return History(inputs, bad_rows, manifest.warnings, kept)


def _may_move_records(manifest: Manifest, options: Options) -> bool:
    """Whether a rewrite splits by position, which has changed, or by other values than before."""
    if not (options.split or options.split_column):
        return False
    given = options.recorded()
    is_same = all(given.get(name) == manifest.options.get(name) for name in SPLIT_OPTIONS)
    return not (is_same and (options.split_column or options.split_key))


def skip_held_inputs(
    inputs: Iterable[InputFile], store: Store, own: OwnOutput, is_whole: bool, warnings: list[str]
) -> Iterator[InputFile]:
    """Leaves out the inputs whose rows the dataset's shards already bring. Reads `inputs` twice.

    Unless all shards are read (`is_whole`), they may bring only some of those rows. Then no input
    is left out, and there is a warning.
    """
    assert own.manifest

    def is_other(input: InputFile) -> bool:
        return input.table == 0 and own.shard_at(input.file) is None

    others = filter(is_other, inputs)
    new = select_new_inputs(others, store, own.url, own.manifest, warnings, is_append=False)
    next_new, held = next(new, None), []
    for input in inputs:
        if not is_other(input):
            yield input
        elif next_new and (input.file, input.alias) == (next_new.file, next_new.alias):
            yield input
            next_new = next(new, None)
        else:
            held.append(input.file.url)
            yield from () if is_whole else [input]
    if held and is_whole:
        warnings.append(
            f"passed over {counted(len(held), 'input')} whose rows the dataset already holds, such "
            f"as {display_url(held[0])}. To add them again, use --append --allow-duplicates."
        )
    elif held:
        warnings.append(
            f"the dataset already held {counted(len(held), 'input')}, such as "
            f"{display_url(held[0])}. Those of their rows that are in the shards that were read "
            "too are now there twice."
        )


def lost_history_warnings(
    inputs: Iterable[InputFile], store: Store, output: str, manifest: Manifest
) -> list[str]:
    """Warns if data from memory, perhaps the dataset's own rows, replaces a dataset of files."""
    is_from_memory = any(
        input.identity[0].startswith(SPOOLED_SCHEME) for input in islice(inputs, 1)
    )
    if not is_from_memory or is_adopted(manifest):
        return []
    with suppress(DataError, NotFoundError):  # an overwrite is also how a damaged one is mended
        for url, _, _ in islice(read_seen_inputs(store, output, manifest), 1):
            if not url.startswith((SPOOLED_SCHEME, QUERY_SCHEME)):
                return [
                    f"{display_url(output)} was made from files, such as {display_url(url)}, and "
                    "has now forgotten them: an append would add them again. To filter a dataset "
                    "and keep its past, convert it onto itself with --overwrite and --transform."
                ]
    return []
