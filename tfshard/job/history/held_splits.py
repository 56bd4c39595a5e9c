"""Refuses an append that gives a file under another split than the dataset holds it in."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from tfshard.errors import ConflictError, quoted
from tfshard.format.file_splits import UNKNOWN, SplitRuns, split_numbers
from tfshard.format.manifest import Manifest
from tfshard.format.origins import origins_of
from tfshard.job.sync.held_inputs import FileHashes, HeldInputs, as_listed
from tfshard.sources.input_file import InputFile
from tfshard.storage import Store
from tfshard.storage.urls import display_url


def refuse_other_splits(
    inputs: Iterable[InputFile], runs: SplitRuns, store: Store, output: str, manifest: Manifest
) -> None:
    """Raises for such a file, which an append would pass over. `runs` are the inputs' splits."""
    origins = origins_of(manifest)
    if not origins or manifest.options.keys() & {"split", "split_column"}:
        return  # its files have no split of their own, or it cannot tell them
    held = HeldInputs(store, output, manifest, origins, inputs)
    ours, theirs = FileHashes.of(as_listed(inputs)).identities, held.hashes.identities
    wanted = split_numbers(runs, manifest.splits)
    is_misplaced = np.isin(ours, theirs)
    for number in np.unique(wanted):
        is_here = wanted == number
        is_misplaced[is_here] &= ~np.isin(
            ours[is_here], theirs[np.isin(held.splits, (number, UNKNOWN))]
        )
    if not is_misplaced.any():
        return
    at = int(is_misplaced.argmax())
    given = next(islice(inputs, at, None))
    number = int(held.splits[(theirs == ours[at : at + 1]).argmax()])
    where = quoted(manifest.splits[number]) if number < len(manifest.splits) else "another split"
    what = "this table or query" if given.alias and not given.snapshot else None
    raise ConflictError(
        f"{display_url(output)} already holds {what or display_url(given.file.url)} in {where}, "
        f"and an append cannot move it to {quoted(given.split)}. Give all inputs with --sync to "
        "move it, or convert them again with --overwrite."
    )
