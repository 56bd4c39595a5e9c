"""Finds images and audio that have only a path, in Hugging Face's structs of bytes and path."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from tfshard.schemas.schema import Schema, listed
from tfshard.schemas.tensors import contains_type, is_list


def lacks_bytes(array: pa.Array) -> bool:
    """Returns whether a struct of bytes and path, at any depth, has a path and no bytes."""
    if not contains_type(array.type, _is_file):
        return False
    if is_list(array.type):
        return lacks_bytes(array.flatten())
    if not pa.types.is_struct(array.type):
        return False
    if not _is_file(array.type):
        return any(map(lacks_bytes, array.flatten()))
    fields = dict(zip(array.type.names, array.flatten(), strict=True))
    return bool(pc.any(pc.and_(fields["bytes"].is_null(), fields["path"].is_valid())).as_py())


def _is_file(type: pa.DataType) -> bool:
    return bool(pa.types.is_struct(type) and sorted(type.names) == ["bytes", "path"])


def media_lacking_bytes(schema: Schema, batch: pa.RecordBatch) -> frozenset[str]:
    """Returns the image and audio features in which some row of a batch has only a path."""
    return frozenset(f.name for f in schema if f.media and lacks_bytes(batch[f.name]))


def lacking_bytes_warnings(names: Collection[str]) -> list[str]:
    """Returns the warning for the features that `media_lacking_bytes` has found, if any."""
    if not names:
        return []
    return [
        f"some rows of {listed(sorted(names))} have a path and no bytes, so their files are not in "
        "the dataset. To store the files, load the input with `datasets` and pass it to "
        "tfshard.write."
    ]
