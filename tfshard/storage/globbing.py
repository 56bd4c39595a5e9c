"""Expands globs, by the same rules on every store."""

import fnmatch
import re
from collections.abc import Iterator

from tfshard.storage.backend import Backend
from tfshard.storage.urls import has_magic, join, natural_key, split_root


def glob(backend: Backend, pattern: str) -> list[str]:
    """Returns the matching files and folders. A name that exists is never taken as a pattern."""
    if _exists(backend, pattern):
        return [pattern]
    if not has_magic(pattern):
        return []
    root, path = split_root(pattern)
    return sorted(set(_matches(backend, root, path.split("/"), ())), key=natural_key)


def would_include(path: str, url: str) -> bool:
    """Returns whether a file, folder or glob would include the file `url`, by names alone."""
    return _parts_match(path.rstrip("/").split("/"), url.split("/"))


def _parts_match(parts: list[str], names: list[str]) -> bool:
    if not (parts and names):
        return not parts
    if parts[0] == "**":
        return any(_parts_match(parts[1:], names[start:]) for start in range(len(names)))
    matches = parts[0] == names[0] or fnmatch.fnmatchcase(names[0], parts[0])
    return matches and _parts_match(parts[1:], names[1:])


def _exists(backend: Backend, url: str) -> bool:
    return backend.stat(url) is not None or backend.is_folder(url)


def _matches(
    backend: Backend, folder: str, parts: list[str], above: tuple[object, ...]
) -> Iterator[str]:
    """Yields what matches `parts` below `folder`. `above` identifies the folders being walked."""
    part, rest = parts[0], parts[1:]
    if part == "**":
        yield from _at_any_depth(backend, folder, rest or ["*"], above)
    elif has_magic("/" + part):
        listed = backend.names(folder, re.split(r"[*?\[]", part)[0])
        for name, is_folder in _matching_entries(listed, part):
            if not rest:
                yield join(folder, name)
            elif is_folder:
                yield from _matches(backend, join(folder, name), rest, above)
    elif rest:
        yield from _matches(backend, join(folder, part), rest, above)
    elif _exists(backend, join(folder, part)):
        yield join(folder, part)


def _at_any_depth(
    backend: Backend, folder: str, parts: list[str], above: tuple[object, ...]
) -> Iterator[str]:
    identity = backend.folder_identity(folder)
    if identity in above:
        return
    above = (*above, identity)
    listed = backend.names(folder, "")
    if len(parts) == 1 and parts != ["**"]:  # the usual **/*.csv needs no second listing
        yield from (join(folder, name) for name, _ in _matching_entries(listed, parts[0]))
    else:
        yield from _matches(backend, folder, parts, ())
    for name, is_folder in listed:
        if is_folder and not name.startswith("."):
            yield from _at_any_depth(backend, join(folder, name), parts, above)


def _matching_entries(listed: list[tuple[str, bool]], part: str) -> list[tuple[str, bool]]:
    if "[" in part and (literal := [entry for entry in listed if entry[0] == part]):
        return literal
    matches = re.compile(fnmatch.translate(part)).match
    # As in a shell, only a dot matches a leading dot.
    hidden = part.startswith(".")
    return [(name, kind) for name, kind in listed if matches(name) and (hidden or name[:1] != ".")]
