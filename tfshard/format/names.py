"""The one list of the names that tfshard gives to files and folders. See docs/format.md."""

import re

from tfshard import storage
from tfshard.errors import DataError, quoted
from tfshard.registry import SHARD_FORMATS

MANIFEST_NAME = "_manifest.json"
STAGING = "_staging"
SIDE_FOLDERS = ("_index", "_inputs", "_bad_rows", "_statistics", "_keys")
INDEXES, INPUT_LISTS, BAD_ROWS, STATISTICS, KEYS = SIDE_FOLDERS
OUR_FOLDERS = (STAGING, *SIDE_FOLDERS)  # none of them holds a shard
DALI_INDEXES = "_dali"  # no commit removes these, as other programs read them
COMMIT = r"\d{6}[0-9a-f]{10}"

_EXTENSIONS = [ext for format in SHARD_FORMATS.values() for ext in format.extensions.values()]
# Its groups: the stem, the commit in that, the commit of any revision, and the extension.
_SHARD = (
    rf"(\w+-({COMMIT})-\d+-(?:of-)?\d+)(?:-({COMMIT}))?({'|'.join(map(re.escape, _EXTENSIONS))})"
)
_SHARD_NAME = re.compile(_SHARD)
_OWN_PATH = re.compile(
    rf"{_SHARD}|{INDEXES}/(?:{_SHARD}|{COMMIT}\.\d+)\.idx"
    rf"|{INPUT_LISTS}/{COMMIT}(?:\.kept)?\.jsonl\.gz|{BAD_ROWS}/{COMMIT}(?:\.kept)?\.jsonl"
    rf"|{STATISTICS}/{COMMIT}\.\d+\.json|{KEYS}/{COMMIT}\.\d+\.bin"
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


def revised_shard_name(shard: str, commit: str) -> str:
    """Returns the name of a shard that takes the place of one of ours, and sorts where it did."""
    match = _SHARD_NAME.fullmatch(shard)
    if match is None:
        raise DataError(f"the manifest gives a shard the impossible name {quoted(shard)}.")
    return f"{match[1]}-{commit}{match[4]}"


def is_revised(shard: str) -> bool:
    """Whether a shard has a name that `revised_shard_name` gives."""
    match = _SHARD_NAME.fullmatch(shard)
    return bool(match and match[3])


def index_path(shard: str) -> str:
    """Returns the path of the index of a shard that tfshard wrote."""
    return f"{INDEXES}/{shard}.idx"


def adopted_index_path(commit: str, number: int) -> str:
    """Returns the path of the index of an adopted file."""
    return f"{INDEXES}/{commit}.{number:05}.idx"


def inputs_path(commit: str, kept: bool = False) -> str:
    """Returns the path of the list of a commit's inputs, or of the earlier ones that it `kept`."""
    return f"{INPUT_LISTS}/{commit}{'.kept' * kept}.jsonl.gz"


def bad_rows_path(commit: str, kept: bool = False) -> str:
    """Returns the path of the rows that a commit set aside, or the earlier ones that it `kept`."""
    return f"{BAD_ROWS}/{commit}{'.kept' * kept}.jsonl"


def statistics_path(commit: str, number: int) -> str:
    """Returns the path of the statistics of one of the shards that a commit has measured."""
    return f"{STATISTICS}/{commit}.{number:05}.json"


def keys_path(commit: str, number: int) -> str:
    """Returns the path of one of the files in which a commit saves the keys of --dedup."""
    return f"{KEYS}/{commit}.{number:05}.bin"


def is_named_as_our_shard(url: str) -> bool:
    """Whether a file is named as tfshard names shards. That is never a reason to remove it."""
    return _SHARD_NAME.fullmatch(storage.basename(url)) is not None


def commit_in_name(url: str) -> str | None:
    """Returns the commit that wrote a file, if it is named as tfshard names shards."""
    match = _SHARD_NAME.fullmatch(storage.basename(url))
    return (match[3] or match[2]) if match else None


def may_be_ours(path: str) -> bool:
    """Whether a path below an output has a name and a place that tfshard gives."""
    return _OWN_PATH.fullmatch(path) is not None


def holds_data(path: str) -> bool:
    """Whether a file of ours has rows in it, unlike an index or a list of inputs."""
    return not path.startswith((f"{INDEXES}/", f"{INPUT_LISTS}/", f"{STATISTICS}/", f"{KEYS}/"))
