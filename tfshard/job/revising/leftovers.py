"""Finds the files that may still hold the values of deleted records."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from tfshard import storage
from tfshard.errors import DataError, StorageError
from tfshard.format import names, ownership
from tfshard.format.manifest import Manifest
from tfshard.job.history.input_lists import read_identities
from tfshard.reader.shard_reader import locate_file
from tfshard.storage import Store
from tfshard.storage.urls import display_url
from tfshard.where.comparable import ValueKind, kind_of
from tfshard.where.conditions import Comparison, Condition, IsIn, columns_in, tests_in

_NAMED_FILES = 3
_SHORTEST_TELLING_TEXT = 3
_WITHOUT_VALUES = (names.MANIFEST_NAME, names.INDEXES, names.DALI_INDEXES)

# By kind of leftover: why it may hold values, and what to do.
_ADVICE = {
    "bad_rows": "Bad rows are kept as text, which a condition cannot test. Remove the lines in "
    "question, or empty such a file.",
    "staging": "That is the work of a job that is running, has stopped or was not allowed to "
    "delete. Remove it once no job is running.",
    "unlisted": "The manifest does not list that, so it was not searched. Look into it, and remove "
    "it if it is not needed and no job is running.",
    "link_target": "A link to that was removed, and tfshard deletes nothing beyond a link. Remove "
    "it if nothing else needs it.",
    "input_paths": "The paths of the inputs are kept there, and tell of such values. To be rid of "
    "a path, remove that input, and give all the others with --sync.",
    "condition": "The condition is kept there with its text, so that later jobs leave such rows "
    "out. To be rid of it, remove all deleted rows from the inputs, and convert with --overwrite.",
    "keys": "--dedup keeps a digest of each key there, which can confirm a guessed value, and "
    "still keeps that key out. To be rid of it, convert all inputs again with --overwrite.",
    "unchecked": "It could not be read or listed, so look into it yourself.",
}


@dataclass(frozen=True)
class Leftover:
    """A file or folder that may hold the values of deleted records."""

    url: str
    kind: str  # a key of _ADVICE


def link_targets(output: str, manifest: Manifest) -> dict[str, str]:
    """Returns where those of a dataset's files lead that have values and are links, by path."""
    paths = *(shard.path for shard in manifest.shards), *manifest.shard_statistics.values()
    urls = {path: locate_file(output, path) for path in paths}
    return {path: storage.real_url(url) for path, url in urls.items() if storage.is_link(url)}


def find_leftovers(
    store: Store, output: str, manifest: Manifest, condition: Condition, links: Mapping[str, str]
) -> list[Leftover]:
    """Looks at a dataset after a delete. `links` are its `link_targets` from before."""
    needed = ownership.referenced(manifest)
    found = [Leftover(url, "link_target") for path, url in links.items() if path not in needed]
    searches = (
        _bad_rows(store, output, manifest),
        _saved_keys(output, manifest),
        _unlisted(store, output, needed),
        _input_paths(store, output, manifest, condition),
        _remembered_text(output, manifest, condition),
    )
    for search in searches:
        try:
            found.extend(search)
        except (StorageError, DataError):  # the delete has committed, and must not seem to fail
            found.append(Leftover(output, "unchecked"))
    return list(dict.fromkeys(found))


def leftover_warnings(leftovers: Iterable[Leftover]) -> list[str]:
    """Returns a warning for each kind of leftover."""
    by_kind: dict[str, list[str]] = {}
    for leftover in leftovers:
        by_kind.setdefault(leftover.kind, []).append(leftover.url)
    warnings = []
    for kind, urls in by_kind.items():
        listed = ", ".join(map(display_url, urls[:_NAMED_FILES]))
        if len(urls) > _NAMED_FILES:
            listed += f" and {len(urls) - _NAMED_FILES:,} more, which --json lists"
        warnings.append(f"values of deleted records may remain in {listed}. {_ADVICE[kind]}")
    return warnings


def _bad_rows(store: Store, output: str, manifest: Manifest) -> Iterator[Leftover]:
    for path in manifest.bad_rows.files:
        if (file := store.stat(url := locate_file(output, path))) and file.size:
            yield Leftover(url, "bad_rows")


def _saved_keys(output: str, manifest: Manifest) -> Iterator[Leftover]:
    if manifest.keys and manifest.keys.files:
        yield Leftover(storage.join(output, names.KEYS), "keys")


def _unlisted(store: Store, output: str, needed: set[str]) -> Iterator[Leftover]:
    """Yields whatever else lies in the folder: old shards, staging, and the user's own files."""
    files, folders = store.names(output)
    paths = [*files, *(name for name in folders if name not in names.OUR_FOLDERS)]
    for name in folders:
        if name in names.OUR_FOLDERS and name not in _WITHOUT_VALUES:
            inner_files, inner_folders = store.names(storage.join(output, name))
            paths += [f"{name}/{inner}" for inner in (*inner_files, *inner_folders)]
    for path in paths:
        if path not in needed and path not in _WITHOUT_VALUES:
            is_staged = path.startswith(f"{names.STAGING}/")
            yield Leftover(storage.join(output, path), "staging" if is_staged else "unlisted")


def _input_paths(
    store: Store, output: str, manifest: Manifest, condition: Condition
) -> Iterator[Leftover]:
    """Yields the files with an input's path that is a record's value, or has one that is tested."""
    inputs = manifest.inputs
    may_rename = "transform" in manifest.options or "schema" in manifest.options
    may_have_paths = may_rename or "path" in manifest.schema.names
    has_record_per_file = may_have_paths and 0 < inputs.rows <= inputs.count
    hive_keys = (f"/{column}=" for column in columns_in(condition))
    texts = (text for _, text in _sought_texts(condition))
    telling = re.compile("|".join(map(re.escape, (*hive_keys, *texts))) or "^$")

    def tells(paths: Iterable[str]) -> bool:
        return any(has_record_per_file or telling.search(unquote(path)) for path in paths)

    for url in (locate_file(output, path) for path in inputs.lists):
        if tells(path for path, _, _ in read_identities(store, url)):
            yield Leftover(url, "input_paths")
    if tells(warning for warning in manifest.warnings if "/" in warning):  # it may name an input
        yield Leftover(storage.join(output, names.MANIFEST_NAME), "input_paths")


def _remembered_text(output: str, manifest: Manifest, condition: Condition) -> Iterator[Leftover]:
    """Yields the manifest if the condition spells out a record's text, such as an address."""
    tested = {column for column, _ in _sought_texts(condition)}
    if any(f.name in tested and kind_of(f.type) is ValueKind.TEXT for f in manifest.schema):
        yield Leftover(storage.join(output, names.MANIFEST_NAME), "condition")


def _sought_texts(condition: Condition) -> Iterator[tuple[str, str]]:
    """Yields the texts that a matching record may have as a value, each after its column."""
    for test in tests_in(condition):
        values = test.values if isinstance(test, IsIn) and not test.negated else ()
        if isinstance(test, Comparison) and test.operator == "=":
            values = (test.value,)
        for value in values:
            if isinstance(value, str) and len(value) >= _SHORTEST_TELLING_TEXT:
                yield test.column, value
