"""Each commit's list of the files that it read. A file in such a list is called seen."""

import gzip
import hashlib
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from json.encoder import encode_basestring_ascii as json_string
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tfshard import storage
from tfshard.codec.compression import Deflater
from tfshard.codec.local_paths import stat_paths
from tfshard.errors import ChangedError, DataError, NotFoundError
from tfshard.format.manifest import Inputs, Manifest
from tfshard.reader.shard_reader import locate_file
from tfshard.sources.input_columns import InputColumns
from tfshard.sources.input_file import Identity, InputFile
from tfshard.sources.listing.inputs import stat_all
from tfshard.sources.registered import source_named
from tfshard.storage import FileInfo, Store
from tfshard.storage.local_files import DESCRIPTOR_PATHS
from tfshard.storage.urls import display_url
from tfshard.writer.commit import Attempt

MOST_RECHECKED = 100_000  # files that are looked at a second time
SPOOLED_SCHEME = "data:"  # starts the URL by which data from memory is listed
QUERY_SCHEME = "query:"  # and that of a server's table or query
_READ_BYTES = 256 << 10


def can_revisit(url: str) -> bool:
    """Whether a recorded URL can be opened: others may have lost their credentials."""
    return url.startswith(("/", "gs://", "gcs://", "s3://"))


def real_identity(input: InputFile, real_url: Callable[[str], str]) -> Identity:
    """Returns an input's identity, with links followed."""
    return source_named(input.format).identity(input, real_url)


class ListedFile(NamedTuple):
    """A file of a list, by its identity as it was given, and with links followed."""

    given: Identity
    real: Identity


def hashes_of(texts: Iterable[str]) -> np.ndarray:
    """Returns a hash of each text, of 12 bytes: enough to tell 90 million files apart."""
    digests = (hashlib.blake2b(t.encode(errors="surrogateescape"), digest_size=12) for t in texts)
    return np.frombuffer(b"".join(digest.digest() for digest in digests), "S12")


def list_member(inputs: InputColumns, may_have_links: bool = True) -> bytes:
    """Returns the inputs' lines of a commit's list, as a gzip member.

    A file behind a link is listed by its target too. Unless `may_have_links`, the files themselves
    are known to be none, and only their folders are looked at.
    """
    real_url = lru_cache(1024)(storage.real_url_finder())
    urls, sizes, versions = inputs.identities()
    given = zip(urls, sizes, versions, strict=True)
    if (targets := real_urls(urls, real_url, may_have_links)) == urls:
        return _as_member(_lines(given))
    known = dict(zip(urls, targets, strict=True))
    real = (real_identity(each, lambda url: known.get(url) or real_url(url)) for each in inputs)
    return member_of(list(map(ListedFile, given, real)))


def member_of(files: Sequence[ListedFile]) -> bytes:
    """Returns these files' lines of a list, as a gzip member."""
    given, real = _lines(file.given for file in files), _lines(file.real for file in files)
    pairs = zip(given, real, strict=True)
    return _as_member([line if line == target else f"{line} {target}" for line, target in pairs])


def _lines(identities: Iterable[Identity]) -> list[str]:
    # The standard library's JSON, because a file's name need not be valid Unicode.
    return [
        f"[{json_string(url)}, {size}, {json_string(version)}]\n"
        for url, size, version in identities
    ]


def _as_member(lines: list[str]) -> bytes:
    deflater = Deflater("gzip")
    deflater.write("".join(lines).encode())
    deflater.finish()
    return deflater.drain()[0]


def write_members(store: Store, url: str, members: Iterable[bytes]) -> None:
    """Writes a commit's list of inputs."""
    with store.create(url) as out:
        for member in members:
            out.write(member)
        if not out.size:  # an empty file is no gzip file
            out.write(list_member(InputColumns()))


def real_urls(urls: list[str], real_url: Callable[[str], str], may_have_links: bool) -> list[str]:
    """Returns the `real_url` of each URL. Local files are looked at in one call."""
    if not all(url[0] == "/" for url in urls):
        return list(map(real_url, urls))
    are_links = stat_paths(urls).are_links if may_have_links else [False] * len(urls)
    found, last_folder, real_folder = [], None, ""
    for url, is_link in zip(urls, are_links, strict=True):
        folder, _, name = url.rpartition("/")
        if folder != last_folder:
            last_folder, real_folder = folder, real_url(folder + "/")  # which keeps the slash
        found.append(real_url(url) if is_link else real_folder + name)
    return found


def _read_lines(store: Store, url: str) -> Iterator[tuple[Identity, bool]]:
    """Streams a list's lines, each with whether it is marked as the target of the one before."""
    with store.open(url) as file:
        try:
            text = io.BufferedReader(gzip.GzipFile(fileobj=file.stream()), _READ_BYTES)
            while lines := text.readlines(_READ_BYTES):
                rows = json.loads(b"[%b]" % b",".join(lines))
                for line, (name, size, version) in zip(lines, rows, strict=True):
                    yield (name, size, version), line.startswith(b" ")
        except (OSError, EOFError, ValueError, TypeError):
            raise DataError(
                f"{display_url(url)}: this list of inputs is damaged. Restore it."
            ) from None


def read_identities(store: Store, url: str) -> Iterator[Identity]:
    """Streams one commit's list of inputs. A link is followed by its target."""
    return map(itemgetter(0), _read_lines(store, url))


def read_listed_files(store: Store, url: str, links: Mapping[str, str]) -> Iterator[ListedFile]:
    """Streams a list's files. `links` has the targets that an older list may not have, or mark."""

    def with_target(given: Identity) -> ListedFile:
        return ListedFile(given, (links.get(given[0], given[0]), *given[1:]))

    waiting = None
    for identity, is_target in _read_lines(store, url):
        if waiting and (is_target or (waiting.given != waiting.real == identity)):
            yield ListedFile(waiting.given, identity)
            waiting = None
            continue
        if waiting:
            yield waiting
        waiting = with_target(identity) if links else ListedFile(identity, identity)
    if waiting:
        yield waiting


def read_seen_inputs(store: Store, output: str, manifest: Manifest) -> Iterator[Identity]:
    """Streams every file that a dataset was made from."""
    for path in manifest.inputs.lists:
        yield from read_identities(store, locate_file(output, path))


def stat_or_none(store: Store, url: str) -> FileInfo | None:
    try:
        return store.stat(url)
    except NotFoundError:  # a broken link
        return None


def check_inputs_unchanged(attempt: Attempt, inputs: Inputs) -> None:
    """Raises ChangedError for an input that changed after it was read, before the commit."""
    if inputs.count > MOST_RECHECKED:
        return
    path = inputs.lists[0]
    try:
        listed = list(read_identities(attempt.store, attempt.staged(path)))
    except NotFoundError:  # a twin's commit has moved it
        listed = list(read_identities(attempt.store, attempt.final(path)))
    # Spooled data has no URL, and one that lost its credentials here cannot be opened.
    known = {url: (size, version) for url, size, version in listed if can_revisit(url)}
    paths = [url for url in known if url[0] == "/" and not url.startswith(DESCRIPTOR_PATHS)]
    found = stat_paths(paths)
    for url, size, time in zip(paths, found.sizes, found.times, strict=True):
        if known[url] == (size, str(time)):
            del known[url]
    for url, file in stat_all(attempt.store, known):
        if file is None or (file.size, file.version) != known[url]:
            raise ChangedError(
                f"{display_url(url)}: it changed while the job ran. Run the job again."
            )
