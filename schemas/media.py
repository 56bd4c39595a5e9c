"""Marks the features whose bytes are image or audio files."""

from dataclasses import replace

from tfshard.schemas.schema import Feature, MediaKind
from tfshard.schemas.schema_file import Entry

_EXTENSIONS: dict[MediaKind, str] = {
    "image": "avif bmp gif jpeg jpg pbm pgm png ppm tif tiff webp",
    "audio": "aif aiff flac mp3 ogg opus sph wav",
}
_BY_EXTENSION = {ext: kind for kind, each in _EXTENSIONS.items() for ext in each.split()}


def media_of_extension(extension: str) -> MediaKind | None:
    """Returns the kind of file that an extension, given without its dot, stands for."""
    return _BY_EXTENSION.get(extension.lower())


def with_declared_media(feature: Feature, entry: Entry) -> Feature:
    """Returns the feature with the mark that a schema file's entry gives it."""
    if entry.media is None:
        return feature
    return replace(feature, media=entry.media if isinstance(entry.media, str) else None)
