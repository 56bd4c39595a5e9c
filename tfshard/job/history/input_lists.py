"""Each commit's list of the files that it read. A file in such a list is called seen."""

import gzip
import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from tfshard import storage
from tfshard.errors import ChangedError, DataError, NotFoundError
from tfshard.format.manifest import Inputs, Manifest
from tfshard.reader.shard_reader import locate_file
from tfshard.sources.input_file import Identity, InputFile
from tfshard.sources.listing.inputs import stat_all
from tfshard.sources.registered import source_named
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import display_url
from tfshard.writer.commit import Attempt

MOST_RECHECKED = 100_000  # files that are looked at a second time
SPOOLED_SCHEME = "data:"  # starts the URL by which data from memory is listed
_CHUNK = 4096


def can_revisit(url: str) -> bool:
    """Whether a recorded URL can be opened: others may have lost their credentials."""
    return url.startswith(("/", "gs://", "gcs://", "s3://"))


def real_identity(input: InputFile, real_url: Callable[[str], str]) -> Identity:
    """Returns an input's identity, with links followed."""
    return source_named(input.format).identity(input, real_url)


def write_identities(store: Store, url: str, inputs: Iterable[InputFile]) -> None:
    """Writes a commit's list of inputs. A file behind a link is listed by its target too."""
    real_url, remaining = storage.real_url_finder(), iter(inputs)
    with store.create(url) as out, gzip.GzipFile("", "wb", 1, out, mtime=0) as packed:
        while chunk := list(islice(remaining, _CHUNK)):
            lines = (
                json.dumps(identity) + "\n"
                for input in chunk
                for identity in dict.fromkeys([input.identity, real_identity(input, real_url)])
            )
            packed.write("".join(lines).encode())


def read_identities(store: Store, url: str) -> Iterator[Identity]:
    """Streams one commit's list of inputs."""
    with store.open(url) as file:
        try:
            for line in gzip.GzipFile(fileobj=file.stream()):
                name, size, version = json.loads(line)
                yield name, size, version
        except (OSError, EOFError, ValueError, TypeError):
            raise DataError(
                f"{display_url(url)}: this list of inputs is damaged. Restore it."
            ) from None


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
    for url, file in stat_all(attempt.store, known):
        if file is None or (file.size, file.version) != known[url]:
            raise ChangedError(
                f"{display_url(url)}: it changed while the job ran. Run the job again."
            )
