"""Decodes one image file with Pillow."""

from __future__ import annotations

import io
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from tfshard.errors import quoted
from tfshard.reader.media.forms import MAX_PIXELS, UndecodableError, decode_example
from tfshard.reader.values.arrays import Array

if TYPE_CHECKING:
    from PIL.Image import Image

# Plain raster formats only. Pillow's others include EPS, for which it runs Ghostscript.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF")
_MODES = {"image": "RGB", "rgb": "RGB", "rgba": "RGBA", "gray": "L"}
_BITS, _ORIENTATION, _TILE_WIDTH, _TILE_LENGTH = 258, 274, 322, 323  # tags of TIFF and EXIF
_PNG_DEPTH = 24  # the byte that gives the bits of a channel


def decode_image(data: bytes, form: str, name: str) -> Array:
    """Returns the pixels as (height, width, channels). `name` is the column's, for warnings."""
    from PIL import Image, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        _check_size(image)
        has_frames = image.format != "MPO" and getattr(image, "is_animated", False)
        image.load()
        pixels = _upright(_pixels(image, form), _orientation(image))
    except UndecodableError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UndecodableError(f"it declares more than {MAX_PIXELS:,} pixels, the limit") from None
    except UnidentifiedImageError:
        raise UndecodableError(
            f"expected an image ({', '.join(_FORMATS)}), found {quoted(data[:16])}"
        ) from None
    except Exception as error:  # Pillow's plugins raise errors of many kinds for a damaged file
        raise UndecodableError(f"the image does not decode: {error}") from None
    if form == "image" and pixels.dtype == np.uint8:
        _warn_of_losses(image, data, has_frames, name)
    return pixels if pixels.ndim == 3 else pixels[..., None]


def palette_warning(name: str) -> str:
    return (
        f"column {quoted(name)} has images with a palette, which come as their colours. If they "
        f"are masks, pass {decode_example(name, 'mask')} for their numbers. If not, "
        f"{decode_example(name, 'rgb')} ends this warning."
    )


def _check_size(image: Image) -> None:
    tags = getattr(image, "tag_v2", {})  # a TIFF's tile is allocated whole, even past the edges
    for width, height in (image.size, (tags.get(_TILE_WIDTH, 0), tags.get(_TILE_LENGTH, 0))):
        if int(width) * int(height) > MAX_PIXELS:
            raise UndecodableError(
                f"it declares {width:,} x {height:,} pixels, past the limit of {MAX_PIXELS:,}"
            )


def _orientation(image: Image) -> object:
    # Not `ImageOps.exif_transpose`, which writes the EXIF back and fails on many cameras' tags.
    with suppress(Exception):  # damaged EXIF leaves the pixels sound
        return image.getexif().get(_ORIENTATION)
    return None


def _upright(pixels: Array, orientation: object) -> Array:
    if orientation not in range(2, 9):
        return pixels
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::rows, ::columns].copy()


def _pixels(image: Image, form: str) -> Array:
    from PIL import Image

    if form == "mask":
        if image.mode == "F":
            raise UndecodableError("expected a mask of whole numbers, found floats", "image")
        if len(image.getbands()) > 1:
            raise UndecodableError(f"expected a mask of one channel, found {image.mode}", "rgb")
        return np.asarray(image).astype(np.int32)
    if image.mode[0] in "IF":  # more than 8 bits, which Pillow's `convert` would clip at 255
        is_16_bit = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
        values = np.asarray(image)
        if form == "image":
            return values.astype(np.uint16 if is_16_bit else values.dtype)
        if not is_16_bit:
            raise UndecodableError("its 32-bit values have no range to scale to 8 bits", "image")
        image = Image.fromarray((values >> 8).astype(np.uint8))
    if "transparency" in image.info and image.mode == "P":  # Pillow warns on any shorter way
        image = image.convert("RGBA")
    return np.array(image if image.mode == _MODES[form] else image.convert(_MODES[form]))


def _warn_of_losses(image: Image, data: bytes, has_frames: bool, name: str) -> None:
    """Warns of what RGB cannot hold. Python shows each of these once for a column."""
    column, silence = f"column {quoted(name)}", f"{decode_example(name, 'rgb')} ends this warning."
    messages = []
    if image.mode in ("P", "PA"):
        messages.append(palette_warning(name))
    if image.mode.endswith("A") and image.getchannel("A").getextrema()[0] != 255:
        messages.append(
            f"{column} has transparent images, which come without their alpha channel. Pass "
            f"{decode_example(name, 'rgba')} to keep it. {silence}"
        )
    if has_frames:
        messages.append(f"{column} has files of several frames, which give their first. {silence}")
    is_deep_tiff = 16 in getattr(image, "tag_v2", {}).get(_BITS, ())
    if is_deep_tiff or (image.format == "PNG" and data[_PNG_DEPTH] == 16):
        messages.append(f"{column} has 16-bit colours, of which Pillow reads 8 bits. {silence}")
    for message in messages:
        warnings.warn(message, stacklevel=1)
