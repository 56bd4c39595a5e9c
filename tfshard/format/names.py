"""The one list of the names that tfshard gives to files and folders. See docs/format.md."""

import re

from tfshard import storage
from tfshard.registry import SHARD_FORMATS

MANIFEST_NAME = "_manifest.json"
STAGING = "_staging"
INDEXES, INPUT_LISTS, BAD_ROWS = SIDE_FOLDERS = ("_index", "_inputs", "_bad_rows")
OUR_FOLDERS = (STAGING, *SIDE_FOLDERS)  # none of them holds a shard
DALI_INDEXES = "_dali"  # no commit removes these, as other programs read them
COMMIT = r"\d{6}[0-9a-f]{10}"

_EXTENSIONS = [ext for format in SHARD_FORMATS.values() for ext in format.extensions.values()]
_SHARD = rf"\w+-{COMMIT}-\d+-(?:of-)?\d+(?:{'|'.join(map(re.escape, _EXTENSIONS))})"
_SHARD_NAME = re.compile(_SHARD)
_OWN_PATH = re.compile(
    rf"{_SHARD}|{INDEXES}/(?:{_SHARD}|{COMMIT}\.\d+)\.idx"
    rf"|{INPUT_LISTS}/{COMMIT}\.jsonl\.gz|{BAD_ROWS}/{COMMIT}\.jsonl"
)


def shard_name(split: str, commit: str, number: int, count: int, extension: str) -> str:
    """Returns a shard's name. The shards of a split sort by name in record order."""
    width = max(5, len(str(count)))
    return f"{split}-{commit}-{number:0{width}}-of-{count:0{width}}{extension}"


def series_stem(split: str, commit: str, number: int, count: int) -> str:
    """Returns how the names begin in one of a split's series of shards, which --one-pass writes."""
    return f"{split}-{commit}-{number:0{max(5, len(str(count)))}}"


def series_shard_name(stem: str, number: int, extension: str) -> str:
    """Returns the name of a shard in a series, whose length is not known yet."""
    return f"{stem}-{number:05}{extension}"


def index_path(shard: str) -> str:
    """Returns the path of the index of a shard that tfshard wrote."""
    return f"{INDEXES}/{shard}.idx"


def adopted_index_path(commit: str, number: int) -> str:
    """Returns the path of the index of an adopted file."""
    return f"{INDEXES}/{commit}.{number:05}.idx"


def inputs_path(commit: str) -> str:
    """Returns the path of the list of a commit's inputs."""
    return f"{INPUT_LISTS}/{commit}.jsonl.gz"


def bad_rows_path(commit: str) -> str:
    """Returns the path of the rows that a commit set aside."""
    return f"{BAD_ROWS}/{commit}.jsonl"


def is_named_as_our_shard(url: str) -> bool:
    """Whether a file is named as tfshard names shards. That is never a reason to remove it."""
    return _SHARD_NAME.fullmatch(storage.basename(url)) is not None


def commit_in_name(url: str) -> str | None:
    """Returns the commit in a file's name, if it is named as tfshard names shards."""
    return storage.basename(url).split("-")[1] if is_named_as_our_shard(url) else None


def may_be_ours(path: str) -> bool:
    """Whether a path below an output has a name and a place that tfshard gives."""
    return _OWN_PATH.fullmatch(path) is not None


def holds_data(path: str) -> bool:
    """Whether a file of ours has rows in it, unlike an index or a list of inputs."""
    return not path.startswith((f"{INDEXES}/", f"{INPUT_LISTS}/"))
