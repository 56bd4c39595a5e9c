"""Finds the shards of a dataset that has no manifest, among the other files that lie there."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from itertools import islice

from tfshard import storage
from tfshard.codec import Block, find_header, scan
from tfshard.errors import NotFoundError, quoted
from tfshard.format.lake_logs import format_of_table
from tfshard.format.names import COMMIT, OUR_FOLDERS, is_named_as_our_shard, is_revised
from tfshard.format.nested_datasets import NestedDatasets, find_nested, read_neighbouring_manifest
from tfshard.format.ownership import is_adopted
from tfshard.options import DEFAULT_SPLIT
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import display_url
from tfshard.storage.waiting import map_reads
from tfshard.tfrecord import sniff
from tfshard.tfrecord.stream import read_head
from tfshard.tfrecord.tfds import folder as tfds_folder
from tfshard.tfrecord.tfds.declared_types import common_folder
from tfshard.tfrecord.tfds.folder import TfdsFolder

_COMPRESSED = r"(?:\.(?:gz|gzip|z|zz|zlib|deflate))?"
_SHARD_NAME = re.compile(
    rf"(?i)(?:\.(?:tf_?records?|tfrecs?|tfr|records?)(?:[-_]\d+)?|\d-of-\d+){_COMPRESSED}$"
)
_EXTENSION = re.compile(rf"(?i)\.([a-z][a-z0-9_]*?){_COMPRESSED}$")
_MEMBER = re.compile(r"(.*?)(\d{1,9})-of-(\d{1,9})(\D.*|)", re.DOTALL)
_UNFINISHED = re.compile(r"\..+\.tmp|.*\.(?:crdownload|gstmp)|.*\.incomplete\w*")
_NO_DATA_FOLDER = re.compile(r"\..*|_temporary|beam-temp-.*|__MACOSX|_tfshard-cache-\d+")
_NAMED_SPLIT = (
    re.compile(r".*-(\w+)\.tfrecord-\d+-of-\d+", re.ASCII),  # TFDS
    re.compile(  # ours
        rf"(\w+)-\d+-?[0-9a-f]{{6,}}-\d+-(?:of-)?\d+(?:-{COMMIT})?\.tfrecord(?:\.\w+)?", re.ASCII
    ),
    re.compile(r"Split-(\w+)", re.ASCII),  # a folder of TFX
)
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(?:ing)?|val(?:id(?:ate|ation)?)?|dev|eval(?:uation)?|test(?:ing)?)(?![a-z])"
)
_HELD_OUT_HINT = re.compile(r"(?<![a-z])(?:test|valid|eval|(?:val|dev)set|hold_?out|held_?out)")


CandidateFiles = tuple[NestedDatasets, list[str]]  # with the folders that were left out


@dataclass(frozen=True)
class FoundShards:
    """The unindexed shards that a path names, with each one's split and what to tell the user."""

    files: list[FileInfo]  # in natural order
    notes: list[str]  # what was passed over, and the warnings
    splits: list[str]  # one for each file
    warnings: list[str]  # the notes that mean records may be missing
    doubts: list[str]  # the notes about splits and types
    tfds: Mapping[str, TfdsFolder] = field(default_factory=dict)  # those that they lie in
    described_by: TfdsFolder | None = None  # one whose features are those of all


def find_shards(
    store: Store, path: str, output: str | None = None, listed: CandidateFiles | None = None
) -> FoundShards:
    """Returns the shards in a file, folder or glob, damaged ones included.

    `output` is a folder whose manifest is about to be replaced, so that its types do not matter.
    `listed` is what `list_candidates` gave for this path, if it has been asked.
    """
    path = storage.normalize(path)
    if file := store.stat(path):
        folders = tfds_folder.find_folders(store, [file.url])
        splits = tfds_folder.with_declared_splits(folders, [file], splits_of([file]))
        return FoundShards([file], [], splits, [], [], folders, common_folder(folders, [file])[0])
    nested, skipped = listed or list_candidates(store, path)
    tfds_folder.refuse_other_formats(store, nested.files)
    files, notes = pick_shards(store, nested.files)
    if skipped:
        notes.append(f"Passed over hidden or temporary folders: {_names_text(skipped)}.")
    if not files:
        if not storage.has_magic(path) and (table := format_of_table(store, path)):
            raise NotFoundError(
                f"{display_url(path)}: this {table.title()} table holds no TFRecord file. Turn it "
                "into a dataset with tfshard convert, or see its columns with tfshard schema."
            )
        state = "holds no TFRecord file" if store.is_folder(path) else "no such file or folder"
        if storage.has_magic(path):
            state = "matches no TFRecord file"
        if nested.files:
            notes.append("To turn other formats into a dataset, use tfshard convert.")
        raise NotFoundError(" ".join([f"{display_url(path)}: {state}.", *nested.warnings, *notes]))
    folders = tfds_folder.find_folders(store, (file.url for file in files))
    described_by, unlike = common_folder(folders, files)
    warnings = missing_members(store, (file.url for file in files))
    warnings += (
        [] if storage.has_magic(path) else tfds_folder.missing_shard_warnings(folders, files)
    )
    guessed = [file for file in files if not tfds_folder.declared_shard(folders, file.url)]
    doubts = [*nested.warnings, *split_warnings(guessed), *nested.type_warnings(files, output)]
    doubts += [*tfds_folder.folder_warnings(folders), *unlike]
    doubts += nested.unread_warnings("tfrecord", output)
    doubts += repeat_warnings(file.url for file in files)
    splits = tfds_folder.with_declared_splits(folders, files, splits_of(files))
    notes += warnings + doubts
    return FoundShards(files, notes, splits, warnings, doubts, folders, described_by)


def list_candidates(store: Store, path: str) -> CandidateFiles:
    """Lists the files of a folder or glob, with the datasets among them."""
    skipped: list[str] = []
    files = {file.url: file for file in _list_files(store, path, skipped)}
    return find_nested(store, list(files.values())), list(dict.fromkeys(skipped))


def glob_root(pattern: str) -> str:
    """Returns the folder in which a glob's first wildcard stands."""
    return storage.parent(re.split(r"[*?\[]", pattern, maxsplit=1)[0] + "x")


def wildcard_reach(pattern: str, enter: Callable[[str], bool]) -> Callable[[str], bool]:
    """Returns a test of whether a glob reaches a folder. Wildcards skip what `enter` refuses."""
    spelt_out = [part for part in pattern.split("/") if part.startswith((".", "_", "beam-temp-"))]

    @lru_cache(64)
    def reaches(folder: str) -> bool:
        parts = folder.split("/")
        return all(
            any(fnmatchcase(name, part) for part in spelt_out) or enter("/".join(parts[:end]))
            for end, name in enumerate(parts, 1)
        )

    return reaches


def _list_files(store: Store, path: str, skipped: list[str]) -> Iterator[FileInfo]:
    def enter(folder: str) -> bool:
        name = storage.basename(folder)
        if _NO_DATA_FOLDER.fullmatch(name):
            skipped.append(folder)
            return False
        return name not in OUR_FOLDERS

    if store.is_folder(path):
        yield from store.walk(path, enter)
    elif storage.has_magic(path):
        reaches = wildcard_reach(path, enter)
        for match in store.matches(path):
            url = match if isinstance(match, str) else match.url
            file = store.stat(match) if isinstance(match, str) else match
            if not isinstance(file, FileInfo):
                yield from store.walk(url, enter) if reaches(url) else ()
            elif reaches(storage.parent(url)):
                yield file


def pick_shards(store: Store, candidates: Sequence[FileInfo]) -> tuple[list[FileInfo], list[str]]:
    """Returns the files that are shards or damaged shards, and notes on the rest.

    A file that is named as a shard is taken unopened. Any other is judged by its first bytes.
    """
    unsure = [file for file in candidates if not is_named_as_shard(file.url)]
    urls = {file.url for file in candidates}
    looks = map_reads(lambda file: _sidecar_kind(store, file, urls), unsure, 16)
    kinds = {file.url: kind for file, kind in zip(unsure, looks, strict=True) if kind}
    # A file that is named like the sound shards around it is a damaged shard, and no sidecar.
    patterns = {_name_pattern(url) for url in urls - kinds.keys()}
    sidecars = {url: kind for url, kind in kinds.items() if _name_pattern(url) not in patterns}
    by_kind = defaultdict(list)
    described = (
        tfds_folder.side_files(store, sidecars) if len(sidecars) < len(candidates) else set()
    )
    for url, kind in sidecars.items():
        if url not in described:
            by_kind[kind].append(url)
    listed = "; ".join(f"{_names_text(group)} ({kind})" for kind, group in by_kind.items())
    notes = [f"Passed over what holds no records: {listed}."] if by_kind else []
    if len(sidecars) == len(candidates):
        notes += dict.fromkeys(filter(None, map(sniff.advice_for, by_kind)))
    return [file for file in candidates if file.url not in sidecars], notes


def is_named_as_shard(url: str) -> bool:
    name = storage.basename(url)
    return bool(_SHARD_NAME.search(name)) and not name.startswith("._")


def _name_pattern(url: str) -> str:
    return re.sub(r"\d+", "0", storage.basename(url))


def _sidecar_kind(store: Store, file: FileInfo, urls: set[str]) -> str | None:
    """Returns what kind of sidecar a file is, or None for a shard or what may be a damaged one."""
    name = storage.basename(file.url)
    if file.size == 0:
        return None if re.search(r"\d$", name) else "empty"
    if _UNFINISHED.fullmatch(name):
        return "unfinished"
    with store.open(file) as opened:
        head = read_head(opened)
    if sniff.is_tfrecord(head):
        # TF-Agents describes a shard by one record in a file beside it.
        beside_shard = name.endswith(".spec") and file.url.removesuffix(".spec") in urls
        return "a TF-Agents spec" if beside_shard and len(scan(head).block) <= 1 else None
    kind = sniff.foreign_kind(head)
    match = _EXTENSION.search(name)
    has_own_extension = match is not None and match[1].lower() not in ("gz", "gzip", "zz", "zlib")
    if kind in (sniff.LFS_POINTER, sniff.HTML_PAGE):
        return kind if has_own_extension else None
    if kind is None and has_own_extension and not _has_trace_of_records(head):
        return "other data"
    return kind


def _has_trace_of_records(head: bytes) -> bool:
    """Whether it has a later record's header, or the first payload with a sound checksum."""
    if find_header(head, 0) >= 0:
        return True
    lengths = (int.from_bytes(head[:4], "little"), len(head) - 16)
    return any(
        Block.frame([head[12 : 12 + length]]).data[-4:].tobytes() == head[12 + length :][:4]
        for length in lengths
        if length > 0
    )


def _names_text(urls: Sequence[str]) -> str:
    more = f" and {len(urls) - 3:,} more" if len(urls) > 3 else ""
    return ", ".join(quoted(storage.basename(url)) for url in urls[:3]) + more


def missing_members(store: Store, urls: Iterable[str]) -> list[str]:
    """Returns a warning for each set, such as `-of-00004`, with fewer files than its names say."""
    sets: dict[tuple[str, str, str, str], set[int]] = defaultdict(set)
    for url in urls:
        if match := _MEMBER.fullmatch(storage.basename(url)):
            sets[storage.parent(url), match[1], match[3], match[4]].add(int(match[2]))
    warnings = []
    revised = {
        (folder, prefix)
        for folder, prefix, total, suffix in sets
        if is_revised(f"{prefix}0-of-{total}{suffix}")
    }
    manifest_in = lru_cache(1)(partial(read_neighbouring_manifest, store))

    def has_gaps(folder: str, prefix: str, total: str, suffix: str) -> bool:
        """Whether a sync, delete or compaction has taken shards out of a set of ours."""
        if (folder, prefix) in revised:
            return True
        manifest = is_named_as_our_shard(f"{prefix}0-of-{total}{suffix}") and manifest_in(folder)
        if not manifest or is_adopted(manifest):
            return False
        paths = (shard.path for shard in manifest.shards)
        return sum(p.startswith(prefix) and not is_revised(p) for p in paths) < int(total)

    for (folder, prefix, total, suffix), present in sets.items():
        count = int(total)
        first = 1 if count in present and 0 not in present else 0  # some writers count from 1
        if len(present) < count and not has_gaps(folder, prefix, total, suffix):
            absent = (n for n in range(first, first + count) if n not in present)
            listed = ", ".join(f"{n:0{len(total)}}" for n in islice(absent, 5))
            warnings.append(
                f"Only {len(present):,} of the {count:,} files "
                f"{quoted(f'{prefix}*-of-{total}{suffix}', 200)} were found. "
                f"Missing: {listed}{', ...' if count - len(present) > 5 else '.'}"
            )
    return warnings


def repeat_warnings(urls: Iterable[str]) -> list[str]:
    """Returns a warning if some file is among these twice, under any path."""
    real_url = storage.real_url_finder()
    firsts: dict[str, str] = {}
    repeats = []
    for url in urls:
        target = real_url(url) if storage.is_local(url) else url
        if target in firsts:
            repeats.append((url, firsts[target]))
        firsts.setdefault(target, url)
    if not repeats:
        return []
    url, first = repeats[0]
    how = "is given twice" if url == first else f"and {display_url(first)} are the same file"
    more = f", as are those of {len(repeats) - 1:,} more" if len(repeats) > 1 else ""
    return [f"{display_url(url)} {how}, so its rows are read twice{more}."]


def split_of(name: str) -> str | None:
    """Returns the split that the name of a file or folder carries, if it carries exactly one."""
    for pattern in _NAMED_SPLIT:
        if match := pattern.fullmatch(name):
            return match[1]
    words = set(_SPLIT_WORD.findall(name.lower()))
    return words.pop() if len(words) == 1 else None


def _distinct_names(files: Sequence[FileInfo]) -> list[list[str]]:
    """Returns each file's name and its folders', innermost first, but not those that all share."""
    paths = [file.url.split("/") for file in files]
    shared = 0
    while paths and all(len(p) > shared + 1 and p[shared] == paths[0][shared] for p in paths):
        shared += 1
    return [path[shared:][::-1] for path in paths]


def _first_split(names: Iterable[str]) -> str | None:
    return next(filter(None, map(split_of, names)), None)


def splits_of(files: Sequence[FileInfo]) -> list[str]:
    """Returns each file's split, from its name or else its folder's, or else "train".

    A folder counts only where it tells files apart: all of a dataset may lie under `test/`.
    """
    return [_first_split(names) or DEFAULT_SPLIT for names in _distinct_names(files)]


def split_warnings(files: Sequence[FileInfo]) -> list[str]:
    """Returns a warning if files were put in "train" although the paths suggest otherwise."""
    paths = _distinct_names(files)
    splits = [_first_split(names) for names in paths]
    has_others = not set(splits) <= {None, DEFAULT_SPLIT}

    def is_doubtful(names: list[str], split: str | None) -> bool:
        if split is None:
            return has_others or any(_HELD_OUT_HINT.search(name.lower()) for name in names)
        of_folder = _first_split(names[1:]) or split
        return split == DEFAULT_SPLIT and not of_folder.startswith(split)

    doubtful = [
        "/".join(reversed(names))
        for names, split in zip(paths, splits, strict=True)
        if is_doubtful(names, split)
    ]
    if not doubtful or len(files) == 1:
        return []
    more = f" and {len(doubtful) - 1:,} more" if len(doubtful) > 1 else ""
    return [
        f'The split "{DEFAULT_SPLIT}" also has {quoted(doubtful[0], 200)}{more}, which may not '
        "belong there. To keep such files apart, name the files of one split with a glob. Or give "
        "each a path that names just its split, and convert them with --split-from-path."
    ]
