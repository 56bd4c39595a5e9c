"""Small image and audio files, made with Pillow and soundfile, and datasets that hold them."""

import io
import struct
import zlib

import numpy as np
import pyarrow as pa
import soundfile
from PIL import Image

from support.datasets import write_dataset
from tfshard.schemas import Feature, Schema

FILE_STRUCT = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def noise(*shape, top=256, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, top, shape).astype(dtype)


def image_file(pixels, format="PNG", mode=None, **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def palette_file(numbers, format="PNG", colours=21):
    image = Image.fromarray(numbers)
    image.putpalette(noise(colours, 3).tobytes())
    return image_file(image, format)


def turned_file(pixels, orientation, endian=">", format="JPEG"):
    exif = Image.Exif()
    exif.endian, exif[0x10F], exif[0x112] = endian, "A maker", orientation
    return image_file(pixels, format, exif=exif)


def png_that_declares(width, height):
    data = image_file(noise(2, 2, 3))
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def photos():
    """Files of 6 x 8 pixels, in the modes and formats that a real folder has, by name."""
    rgb = noise(6, 8, 3)
    return {
        "rgb.png": image_file(rgb),
        "rgb.jpg": image_file(rgb, "JPEG"),
        "gray.jpg": image_file(rgb, "JPEG", "L"),
        "cmyk.jpg": image_file(rgb, "JPEG", "CMYK"),
        "gray.png": image_file(rgb, mode="L"),
        "bits.png": image_file(rgb, mode="1"),
        "alpha.png": image_file(noise(6, 8, 4)),
        "gray-alpha.png": image_file(noise(6, 8, 2)),
        "palette.png": palette_file(noise(6, 8, top=21)),
        "palette.bmp": palette_file(noise(6, 8, top=21), "BMP"),
        "rgb.bmp": image_file(rgb, "BMP"),
        "moving.gif": image_file(rgb, "GIF", save_all=True, append_images=[Image.fromarray(~rgb)]),
        "exact.webp": image_file(rgb, "WEBP", lossless=True),
    }


def audio_file(samples, rate=8000, format="FLAC"):
    soundfile.write(file := io.BytesIO(), samples, rate, format=format)
    return file.getvalue()


def tone(*shape):
    """Samples that 16 bits hold exactly."""
    return (noise(*shape).astype(np.float32) - 128) / 256


def media_dataset(folder, columns, **marks):
    """Writes the columns, with a mark on those that `marks` names, and returns the folder."""
    batch = pa.record_batch(columns)
    features = (Feature(f.name, f.type, media=marks.get(f.name)) for f in batch.schema)
    write_dataset(folder, batch, schema=Schema(tuple(features)))
    return folder
