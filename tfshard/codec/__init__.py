"""Encodes Arrow batches as framed records and decodes them again, with the C core."""

from importlib import import_module

try:
    import_module("tfshard.codec._core")
except ImportError as error:
    raise ImportError(
        f"tfshard's C core could not be loaded ({error}). Install tfshard again, with a C compiler "
        "at hand; in a checkout, run `python setup.py build_ext --inplace`."
    ) from None

from tfshard.codec._core import crc32c
from tfshard.codec.block import MAX_RECORD_BYTES, Block, BlockScan, RecordError, find_header, scan
from tfshard.codec.codec import Codec
from tfshard.codec.ranges import hash_bytes, read_ranges

__all__ = [
    "MAX_RECORD_BYTES",
    "Block",
    "BlockScan",
    "Codec",
    "RecordError",
    "crc32c",
    "find_header",
    "hash_bytes",
    "read_ranges",
    "scan",
]
