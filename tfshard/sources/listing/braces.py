"""Advises on a path with braces, such as shard-{000..009}.tar, which WebDataset's users write."""

import re

from tfshard.storage import basename
from tfshard.storage.urls import display_url

_BRACES = re.compile(r"\{[^{}/]*(\.\.|,)[^{}/]*\}")


def brace_advice(path: str) -> str | None:
    """Returns what to write in place of a path with braces, or None if it has none."""
    if not _BRACES.search(path):
        return None
    glob = basename(display_url(_BRACES.sub("*", path)))
    return (
        f"Braces are expanded only by a shell, outside quotes. Use a glob, such as {glob} for all "
        "such files, or list the files."
    )
