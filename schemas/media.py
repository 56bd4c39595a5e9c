"""Marks the features whose bytes are image or audio files."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import pyarrow as pa

from tfshard.errors import UsageError, quoted
from tfshard.schemas.layout import is_bytes
from tfshard.schemas.schema import Feature, MediaKind, describe_feature
from tfshard.schemas.schema_file import Entry
from tfshard.schemas.tensors import is_list

_EXTENSIONS: dict[MediaKind, str] = {
    "image": "avif bmp gif jpeg jpg pbm pgm png ppm tif tiff webp",
    "audio": "aif aiff flac mp3 ogg opus sph wav",
}
_BY_EXTENSION = {ext: kind for kind, each in _EXTENSIONS.items() for ext in each.split()}


def media_of_extension(extension: str) -> MediaKind | None:
    """Returns the kind of file that an extension, given without its dot, stands for."""
    return _BY_EXTENSION.get(extension.lower())


def media_of_names(names: Iterable[str]) -> frozenset[MediaKind | None]:
    """Returns the kinds of these files, going by their extensions. None stands for any other."""
    return frozenset(map(media_of_extension, {name[name.rfind(".") :][1:] for name in names}))


def only_kind(kinds: frozenset[MediaKind | None]) -> MediaKind | None:
    """Returns the mark for files of these kinds, which they get only if all are of one."""
    return next(iter(kinds)) if len(kinds) == 1 else None


def holds_files(feature: Feature) -> bool:
    """Returns whether a feature is bytes or structs with a field `bytes`, perhaps in lists."""
    type = feature.type
    while is_list(type):
        type = type.value_type
    if pa.types.is_struct(type) and type.get_field_index("bytes") >= 0:
        type = type["bytes"].type
    is_text = type in (pa.string(), pa.large_string())
    is_binary = (is_bytes(type) and not is_text) or pa.types.is_fixed_size_binary(type)
    return feature.tensor is None and (is_binary or pa.types.is_null(type))


def with_declared_media(feature: Feature, entry: Entry) -> Feature:
    """Returns the feature with the mark that a schema file's entry gives it."""
    if entry.media is None:  # the input's mark stays, unless the entry has changed the type
        return (
            replace(feature, media=None) if feature.media and not holds_files(feature) else feature
        )
    place = f"feature {quoted(entry.name)}"
    if entry.media is True:
        raise UsageError(f"{place}: `media` is image, gray, rgba, audio or false, not true.")
    if entry.media and not holds_files(feature):
        raise UsageError(
            f"{place}: `media: {entry.media}` is for the bytes of files, and this holds "
            f"{describe_feature(replace(feature, media=None))}. Remove it from the schema file, "
            "or if these are paths, store their files with --embed."
        )
    return replace(feature, media=entry.media or None)


def with_appended_media(
    extended: Mapping[str, Feature], added: Mapping[str, Feature], entries: Iterable[Entry]
) -> tuple[dict[str, Feature], list[str]]:
    """Returns the features after an append, and a warning for each mark that new inputs lack.

    Only a schema file changes a mark: the new inputs say nothing of the records before them.
    """
    features, warnings = dict(extended), []
    for entry in entries:
        old, new = features[entry.name], added[entry.name]
        if entry.media is not None:
            features[entry.name] = with_declared_media(old, entry)
        elif old.media and not new.media and not pa.types.is_null(new.type):
            warnings.append(
                f"column {quoted(old.name)} stays marked as {old.media}, though not all of the "
                "appended inputs are known to be that. With decode=True, any other file fails."
            )
    return features, warnings
