"""Recognizes images, sound and text by content, but no format that can hold a script."""

import re
import struct
import zlib

import numpy as np

from tfshard.reader.values.arrays import Array

_SIGNATURES = [
    (re.compile(pattern, re.DOTALL), kind)
    for pattern, kind in [
        (rb"\x89PNG\r\n\x1a\n", "image/png"),
        (rb"\xff\xd8\xff[\xc0-\xfe]", "image/jpeg"),
        (rb"GIF8[79]a", "image/gif"),
        (rb"RIFF....WEBP", "image/webp"),
        (rb"BM.{12}[\x0c\x28\x38\x6c\x7c]\0\0\0", "image/bmp"),
        (rb"\0...ftypavi[fs]", "image/avif"),
        (rb"RIFF....WAVE", "audio/wav"),
        (rb"fLaC[\0\x80]", "audio/flac"),
        (rb"OggS\0", "audio/ogg"),
        (rb"ID3[\2-\4]\0|\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xeb]", "audio/mpeg"),
        (rb"\0...ftypM4A ", "audio/mp4"),
    ]
]
_CONTROLS = re.compile(r"[\0-\x08\x0e-\x1a]")
_MIN_SIDE, _MAX_SIDE = 8, 256
_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # PNG's, by the number of channels


def media_type(data: bytes) -> str | None:
    return next((kind for pattern, kind in _SIGNATURES if pattern.match(data)), None)


def as_text(value: str | bytes) -> str | None:
    """Returns the value as text, or None if it is binary. Other programs store text as bytes."""
    if isinstance(value, str):
        return value
    try:
        text = value.decode()
    except UnicodeDecodeError:
        return None
    return None if _CONTROLS.search(text) else text


def tensor_as_png(tensor: Array) -> bytes | None:
    """Returns a small PNG of a tensor that looks like an image, or else None.

    That is uint8 of shape (height, width), with or without 1, 3 or 4 channels, last or first.
    """
    if tensor.dtype != np.uint8 or tensor.ndim not in (2, 3):
        return None
    pixels = np.atleast_3d(np.asarray(tensor))
    if pixels.shape[2] not in _COLOUR_TYPES:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.shape[2] not in _COLOUR_TYPES or min(pixels.shape[:2]) < _MIN_SIDE:
        return None
    step = -(-max(pixels.shape[:2]) // _MAX_SIDE)
    pixels = pixels[::step, ::step]
    height, width, channels = pixels.shape
    lines = np.pad(pixels.reshape(height, -1), [(0, 0), (1, 0)])  # each opens with filter 0
    header = struct.pack(">IIBBBBB", width, height, 8, _COLOUR_TYPES[channels], 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(lines.tobytes()), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
