"""Decides which parsed columns are decoded as images. It needs no TensorFlow."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from tfshard.errors import UsageError, quoted
from tfshard.reader.arguments import whole_number
from tfshard.reader.media.forms import IMAGE_FORMS, Decode, chosen_forms
from tfshard.reader.media.images import palette_warning
from tfshard.reader.values.arrays import leaf_type
from tfshard.schemas.schema import Feature
from tfshard.tensorflow.dataset_files import DatasetFiles
from tfshard.tensorflow.parse_plan import ParsePlan, plan_parsing

_PNG_COLOUR_TYPE, _PALETTE = 25, b"\3"


class ImageColumn(NamedTuple):
    column: str  # the parsed one that holds the files
    form: str
    may_be_null: bool  # an empty value is then a null, and not an empty file


def plan_images(source: DatasetFiles, decode: Decode) -> dict[str, ImageColumn]:
    """Returns the images to decode, by feature. Audio stays bytes: TensorFlow reads only WAV."""
    if decode is False:
        return {}
    forms = chosen_forms(decode, source.schema, source.stored_names)
    audio = [name for name, form in forms.items() if form not in IMAGE_FORMS]
    if audio and (
        len(audio) == len(forms) or (isinstance(decode, Mapping) and {*audio} & {*decode})
    ):
        raise UsageError(
            f"decode: column {quoted(audio[0])} is audio, and TensorFlow's ops decode only images "
            "here. Get its bytes by leaving it out of decode=, or use tfshard.open."
        )
    columns = plan_parsing(source.schema, source.statistics).columns
    nullable = {column.marks for column in columns}
    return {
        c.feature: ImageColumn(c.name, forms[c.feature], c.name in nullable)
        for c in columns
        if forms.get(c.feature) in IMAGE_FORMS
        and c.name.rstrip("_") == _files_column(source.schema[c.feature]).rstrip("_")
    }


def _files_column(feature: Feature) -> str:
    is_struct = pa.types.is_struct(leaf_type(feature.type)[0])
    return f"{feature.name}/bytes" if is_struct else feature.name


def without_listed_paths(plan: ParsePlan, images: Mapping[str, ImageColumn]) -> ParsePlan:
    """Leaves out the paths in a list of decoded structs. They are often null, which would fail."""
    paths = {f"{name}/path" for name in images}
    kept = [c for c in plan.columns if not (c.shape and c.feature in images and c.name in paths)]
    return replace(plan, columns=kept)


def checked_size(image_size: Any, images: Mapping[str, ImageColumn]) -> tuple[int, int] | None:
    """Returns the argument `image_size` as a height and a width."""
    if image_size is None:
        return None
    if not images:
        raise UsageError("image_size: it resizes decoded images, so pass decode=True too.")
    if not isinstance(image_size, tuple | list) or len(image_size) != 2:
        raise UsageError(f"image_size: expected (height, width), found {quoted(image_size)}.")
    height, width = (whole_number("image_size", size, 1) for size in image_size)
    return height, width


def warn_of_palettes(images: Mapping[str, ImageColumn], source: DatasetFiles) -> None:
    """Warns of a column that may hold masks, by its first record. A graph cannot warn just once."""
    names = [name for name, own in images.items() if own.form == "image"]
    for head in source.reader.head_batches(0, 1) if names else ():
        for name in (name for name in names if name in head.schema.names):
            value = head[name][0].as_py()
            while value and not isinstance(value, bytes | str):
                value = value[0] if isinstance(value, list) else value.get("bytes")
            is_png = isinstance(value, bytes) and value.startswith(b"\x89PNG")
            if is_png and value[_PNG_COLOUR_TYPE:].startswith(_PALETTE):
                warnings.warn(palette_warning(name), stacklevel=3)
