"""Compares the Delta and Iceberg tables among a job's inputs with what a dataset holds of them.

A table that only gains files can be appended again and again. Any other change puts old rows into
new files, or takes rows away that the dataset keeps.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from tfshard import storage
from tfshard.errors import ChangedError, ConflictError, TfshardError, quoted
from tfshard.format.lake_logs import DELTA, ICEBERG
from tfshard.format.manifest import Snapshot
from tfshard.format.names import is_named_as_our_shard
from tfshard.sources.detection import format_by_any_name
from tfshard.sources.input_file import Identity, InputFile
from tfshard.sources.lake.finding import TableAddress, is_beside_data
from tfshard.sources.lake.identities import LAKE, path_in, prefix_of, version_of
from tfshard.sources.lake.opening import open_table
from tfshard.sources.lake.table import LoggedFile
from tfshard.sources.listing.table_logs import DATA_FORMAT
from tfshard.storage import Store
from tfshard.storage.urls import display_url, scheme

Refuse = Callable[[type[TfshardError], str, str], None]  # takes an error, a fact and advice
ReadSeen = Callable[[], Iterable[Identity]]

_ADVICE = (
    "Give all inputs with --sync to follow the table, or convert all again with --overwrite. To "
    "add only rows that you know to be new, select them with --where, and add --allow-duplicates."
)


def without_held_table_files(
    inputs: Iterable[InputFile],
    earlier: Sequence[Snapshot],
    read_seen: ReadSeen,
    store: Store,
    refuse: Refuse,
) -> Iterator[InputFile]:
    """Passes on all inputs but the tables' files that the dataset holds as they are now."""
    earlier = [each for each in earlier if each.format in (DELTA, ICEBERG)]
    folders = {storage.real_url(each.table) for each in earlier}
    real_url = storage.real_url_finder()
    tables: dict[Snapshot, _HeldTable] = {}
    for input in inputs:
        if input.format == LAKE:
            assert input.snapshot
            if input.snapshot not in tables:
                _check_same_table(input.snapshot, earlier, refuse)
                tables[input.snapshot] = _HeldTable(input, read_seen(), refuse)
            if not tables[input.snapshot].is_new(input):
                continue
        elif folders and input.format == DATA_FORMAT:
            _check_outside(real_url(input.file.url), folders, refuse)
        yield input
    for table in tables.values():
        table.check_unlisted(store)


class _HeldTable:
    """The files of one table that a dataset holds, which are ticked off as the job lists them."""

    def __init__(self, first: InputFile, seen: Iterable[Identity], refuse: Refuse) -> None:
        snapshot = first.snapshot
        assert snapshot and isinstance(first.detail, LoggedFile)
        self._address = TableAddress(snapshot.format, first.detail.opened_as)
        self._snapshot, self._refuse, self._prefix = snapshot, refuse, prefix_of(snapshot)
        self._versions: dict[str, tuple[str, ...]] = {}  # by path in the table
        # The files that were read without a log, by name and size. They may be this table's.
        self._plain: dict[tuple[str, int], set[str]] = defaultdict(set)
        self._listed: set[str] = set()
        self._real_url = storage.real_url_finder()
        for url, size, version in seen:
            if url.startswith(self._prefix):
                if path := url.removeprefix(self._prefix):  # else it was a placeholder
                    self._versions[path] = (*self._versions.get(path, ()), version)
            elif _may_be_table_data(url):
                self._plain[storage.basename(url), size].add(self._real_url(url))

    def is_new(self, input: InputFile) -> bool:
        """Whether a live file brings new rows. Refuses one whose rows are held in another form."""
        url, size, version = input.identity
        if not (path := url.removeprefix(self._prefix)):
            return False
        self._listed.add(path)
        held = self._versions.get(path, ())
        if namesakes := self._plain.get((storage.basename(input.file.url), size)):
            if self._real_url(input.file.url) in namesakes:
                held = (*held, "")  # with all of its rows
            elif old := min((each for each in namesakes if each.endswith(f"/{path}")), default=""):
                fact = (
                    f"{display_url(input.file.url)}: this seems to be {display_url(old)}, which "
                    "the dataset already holds."
                )
                self._refuse(ConflictError, fact, _ADVICE)
        if held and version not in held:
            self._refuse_other_deletes(path)
        return version not in held

    def check_unlisted(self, store: Store) -> None:
        """Refuses the job if the snapshot has changed a held file that the job did not select."""
        snapshot = self._snapshot
        if not (self._plain or self._versions.keys() - self._listed):
            return
        # The inputs are only those that the job's paths and --where left, so ask the log again.
        version = None if snapshot.version is None else int(snapshot.version)
        table = open_table(self._address, version, store)
        held, folder = dict(self._versions), storage.real_url(table.folder)
        for url in sorted(url for namesakes in self._plain.values() for url in namesakes):
            if (path := storage.relative(url, folder)) and _is_place_of_data(path):
                held[path] = (*held.get(path, ()), "")
        for file in table.live_files(None) if snapshot.version else ():
            path = path_in(table, file)
            if (versions := held.pop(path, ())) and version_of(file) not in versions:
                self._refuse_other_deletes(path)
        if held:
            more = f" and {len(held) - 1:,} more" if len(held) > 1 else ""
            fact = (
                f"{self._place()}: the dataset holds the rows of {_shown(min(held))}{more}, which "
                "this version does not have. An update, a delete or a compaction replaces files, "
                "so an append could repeat rows or keep deleted ones."
            )
            self._refuse(ChangedError, fact, _ADVICE)

    def _refuse_other_deletes(self, path: str) -> None:
        fact = (
            f"{self._place()}: the rows that the table deletes from {_shown(path)} have changed "
            "since that file was converted, and the dataset keeps the old records."
        )
        self._refuse(ChangedError, fact, _ADVICE)

    def _place(self) -> str:
        version = self._snapshot.version
        return display_url(self._snapshot.table) + (f", version {version}" if version else "")


def _check_same_table(snapshot: Snapshot, earlier: Sequence[Snapshot], refuse: Refuse) -> None:
    """Refuses a table that was dropped and made again, and so knows none of its old files."""
    url = storage.real_url(snapshot.table)
    ids = {each.id for each in earlier if storage.real_url(each.table) == url}
    if ids and snapshot.id not in ids:
        fact = (
            f"{display_url(snapshot.table)}: this table has another id than the one that the "
            "dataset read there, so it was made anew, and may repeat the old rows."
        )
        refuse(ChangedError, fact, _ADVICE)


def _check_outside(url: str, folders: Iterable[str], refuse: Refuse) -> None:
    """Refuses a file that is read without the log of a table that the dataset has read with it."""
    for folder in folders:
        path = storage.relative(url, folder)
        if path and _is_place_of_data(path) and _may_be_table_data(url):
            fact = (
                f"{display_url(url)} lies in the table {display_url(folder)}, whose rows the "
                "dataset has read through its log."
            )
            advice = (
                "Give the table's folder, without --format. If this file is other data, append it "
                "alone with --allow-duplicates."
            )
            refuse(ConflictError, fact, advice)


def _may_be_table_data(url: str) -> bool:
    name = storage.basename(url)
    is_file = url.startswith("/") or bool(scheme(url))
    is_named_so = "." not in name or format_by_any_name(url) == DATA_FORMAT
    return is_file and is_named_so


def _is_place_of_data(path: str) -> bool:
    # Shards in a subfolder are a dataset of their own. Those at the top were made into the table.
    return not (is_beside_data(path) or ("/" in path and is_named_as_our_shard(path)))


def _shown(path: str) -> str:
    return quoted(path, limit=200)
