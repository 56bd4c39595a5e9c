"""Files on local disks and object stores, behind one small interface: `Store`."""

from tfshard.storage.files import File, FileInfo, Writer
from tfshard.storage.links import is_link, is_same_file, is_within, real_url, real_url_finder
from tfshard.storage.store import Store
from tfshard.storage.urls import (
    basename,
    has_magic,
    is_local,
    join,
    natural_key,
    normalize,
    parent,
    redact,
    relative,
    resolve,
)

__all__ = [
    "File",
    "FileInfo",
    "Store",
    "Writer",
    "basename",
    "has_magic",
    "is_link",
    "is_local",
    "is_same_file",
    "is_within",
    "join",
    "natural_key",
    "normalize",
    "parent",
    "real_url",
    "real_url_finder",
    "redact",
    "relative",
    "resolve",
]
