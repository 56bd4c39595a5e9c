"""Knows the result of release 0.1.0 for a saved DatasetDict, whose splits it read as one table."""

from collections.abc import Iterable

import msgspec

from tfshard.format.commits import digest_of
from tfshard.format.manifest import Manifest
from tfshard.job.context import JobContext
from tfshard.job.input_chunks import InputChunk, InputDigest, in_columns
from tfshard.options import DEFAULT_SPLIT
from tfshard.sources.input_file import InputFile
from tfshard.sources.listing.saved_datasets import ARROW

MERGED_SPLITS = (
    f'an earlier release put all splits of this input in "{DEFAULT_SPLIT}". To keep them apart, '
    "add --overwrite."
)


def holds_splits_merged(
    manifest: Manifest, inputs: Iterable[InputFile], formats: set[str], context: JobContext
) -> bool:
    """Whether the output is this job's result, but for the splits that its inputs declare."""
    options = context.options
    if ARROW not in formats or options.append or options.overwrite or context.has_asked_for_splits:
        return False
    digest = InputDigest()
    for some in in_columns(msgspec.structs.replace(each, split=None) for each in inputs):
        digest.add(InputChunk.of(some))
    return manifest.job == digest_of(context.digest, digest.hexdigest(), "", *manifest.deleted)
