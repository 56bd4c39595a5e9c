"""Keeps a folder's tables from being read twice, once packed and once unpacked."""

from collections.abc import Container

from tfshard.errors import quoted
from tfshard.sources.detection import ARCHIVE_SUFFIX, COMPRESSION_SUFFIX
from tfshard.storage import basename
from tfshard.storage.urls import display_url


def is_unpacked_among(url: str, urls: Container[str]) -> bool:
    """Whether one of `urls` is where unpacking this .xz or .zip file puts its table."""
    plain = ARCHIVE_SUFFIX.sub("", url)
    name = basename(plain)
    places = (plain, f"{plain}/{name}", f"{plain.rpartition('.')[0]}/{name}")
    return plain != url and any(place in urls for place in places)


def compressed_twin_warnings(urls: list[str]) -> list[str]:
    """Warns if one table is read both compressed and plain, as `a.csv.gz` and `a.csv`."""
    known = set(urls)
    twins = ((url, plain) for url in urls if (plain := COMPRESSION_SUFFIX.sub("", url)) != url)
    for url, plain in twins:
        if plain in known:
            return [
                f"{display_url(url)} and {quoted(basename(plain))} beside it are both read. If one "
                "is a copy of the other, its rows come twice: choose the files with a glob."
            ]
    return []
