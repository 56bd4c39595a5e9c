"""The commit protocol: an Attempt stages its files, then swaps the output's manifest.

Before it writes anything else, an Attempt writes a claim, `_staging/<commit>/claim`. Beside it, it
lists the files that it is about to add, and those that its commit replaces. Clean-up removes only
listed files, and only once the manifest has reached that commit's generation, so that no job can
still publish them. A shard that goes to a bucket before that list can be made has a note of its
own, `early/<its name>`. A run that fails for good withdraws such shards, under a mark of its own in
`withdrawing/`. Nobody can tell whether that run still lives, so only it or a commit removes that.

A twin is another run of the same job, and shares its Attempt. A rival is a different job that
writes to the same output.
"""

import logging
import re
import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from tfshard import storage
from tfshard.errors import ConflictError, NotFoundError, StorageError
from tfshard.format import ownership
from tfshard.format.commits import commits_of, generation_of, read_current
from tfshard.format.manifest import Manifest, encode_manifest
from tfshard.format.names import (
    BAD_ROWS,
    COMMIT,
    INPUT_LISTS,
    KEYS,
    MANIFEST_NAME,
    OUR_FOLDERS,
    SIDE_FOLDERS,
    STAGING,
    holds_data,
    index_path,
)
from tfshard.storage import Store
from tfshard.storage.files import RefusedError
from tfshard.storage.local_files import require_locks
from tfshard.storage.urls import display_url

T = TypeVar("T")

# These are staged in a bucket too, so that bad input leaves nothing.
_ALWAYS_STAGED = (f"{INPUT_LISTS}/", f"{BAD_ROWS}/", f"{KEYS}/")
# In an Attempt's staging folder. The two lists have a path on each line.
_ADDED, _REPLACED, _CLAIM = _CLAIM_FILES = ("added", "replaced", "claim")
_EARLY, _WITHDRAWING = "early", "withdrawing"
_log = logging.getLogger("tfshard")


def overtaken(output: str) -> ConflictError:
    """Returns the error of a job whose output a rival has changed."""
    return ConflictError(
        f"{display_url(output)}: another job changed this dataset while this one ran, so nothing "
        "of this one was kept. Run it again, or give another output."
    )


@dataclass(frozen=True)
class Attempt:
    """One job's attempt to make the output's next commit."""

    store: Store
    output: str
    commit: str
    job: str = ""
    parent_token: str | None = None
    # Also kept here, because a rival's clean-up may remove the lists in the staging folder.
    added: tuple[str, ...] = ()
    replaced: tuple[str, ...] = ()

    @property
    def staging(self) -> str:
        return storage.join(self.output, STAGING, self.commit)

    def final(self, path: str) -> str:
        """Returns the URL that a file of the dataset has once it is committed."""
        return storage.join(self.output, path)

    def staged(self, path: str) -> str:
        """Returns the URL to write a file of the dataset to, for the commit to put into place.

        A bucket cannot rename, so there shards and indexes have their final names at once.
        """
        if storage.is_local(self.output) or path.startswith(_ALWAYS_STAGED):
            return storage.join(self.staging, "out", path)
        return self.final(path)

    def claim(self) -> None:
        """Marks the staging folder as ours, so that a later clean-up may remove it."""
        with self.suppress_if_committed():
            self.store.write_bytes(_claim_url(self.staging), b"")
        self.reconcile()  # withdraws a claim that came after the commit
        if storage.is_local(self.output):
            require_locks(self.output)

    def adding(self, paths: Iterable[str]) -> "Attempt":
        """Lists all files that the commit will add. None may get its final name before this."""
        attempt = replace(self, added=tuple(paths))
        # An earlier run may have come further, listed more, and given that its final names.
        earlier = _read_list(self.store, self.staging, _ADDED)
        _write_list(self.store, self.staging, _ADDED, dict.fromkeys([*attempt.added, *earlier]))
        return attempt

    @contextmanager
    def adding_early(self, shard: str) -> Iterator[None]:
        """Claims a shard and its index while they are written, ahead of the list of all files."""
        if storage.is_local(self.output):  # there they wait in the staging folder
            yield
            return
        note = storage.join(self.staging, _EARLY, shard)
        self.store.write_bytes(note, b"")
        yield
        if self.store.stat(note) is None:  # a twin that failed found no shard for it yet
            self.store.write_bytes(note, b"")
        # A clean-up follows its commit, so one that may have missed the shard shows here.
        manifest = self.store.stat(self.final(MANIFEST_NAME))
        if (manifest and manifest.version) != self.parent_token:
            replace(self, added=(index_path(shard), shard)).reconcile()

    def is_being_withdrawn(self) -> bool:
        """Whether a run that failed may yet remove shards of this commit's names."""
        return bool(_names_in(self.store, self.output, self.staging, _WITHDRAWING))

    def confirm_early_shards(self, paths: Collection[str]) -> None:
        """Raises if a twin that failed has withdrawn these files. After `adding`, none will."""
        if not paths or storage.is_local(self.output):
            return
        is_marked = self.is_being_withdrawn()  # first, because the mark goes after the files
        if is_marked or len(ownership.existing(self.store, self.output, paths)) < len(paths):
            output = display_url(self.output)
            raise StorageError(f"{output}: shards were removed while the job ran. Run it again.")

    def is_claimed(self) -> bool:
        """Whether the claim is still there. The clean-up after any commit removes it."""
        return self.store.stat(_claim_url(self.staging)) is not None

    def reconcile(self) -> bool:
        """Returns whether this job is committed, maybe by a twin, and then cleans up.

        Raises ConflictError if a rival has committed instead.
        """
        return self._is_committed(*read_current(self.store, self.output))

    def _is_committed(self, manifest: Manifest | None, token: str | None) -> bool:
        if token == self.parent_token:
            return False
        if manifest:
            clean_up(self.store, self.output, manifest, self)
            if self.commit in commits_of(manifest) or manifest.job == self.job:
                return True
        raise overtaken(self.output)

    @contextmanager
    def suppress_if_committed(self) -> Iterator[None]:
        """Suppresses the storage errors that a twin causes when its commit clears the staging."""
        try:
            yield
        except StorageError:
            if not self.reconcile():
                raise

    def skip_if_committed(self, work: Callable[[], Iterable[T]], writes: bool) -> list[T]:
        """Returns a step's results, or none if a twin has committed this job meanwhile."""
        with self.suppress_if_committed():
            if not writes:
                return list(work())
            if self.is_claimed():
                result = list(work())
                if self.is_claimed():
                    return result
                self.claim()  # or what the work has written would belong to nobody
            raise StorageError(
                f"{display_url(self.staging)} was removed while the job ran. Run it again."
            )
        return []

    def publish(self, manifest_after: Callable[[Manifest | None], Manifest]) -> None:
        """Commits the files given to `adding`. Safe to repeat, also at the same time.

        `manifest_after` makes the new manifest from the one that it replaces.
        """
        parent, token = read_current(self.store, self.output)
        if not self._is_committed(parent, token):
            manifest = manifest_after(parent)
            unused = ownership.written(parent) - ownership.referenced(manifest) if parent else ()
            replace(self, replaced=tuple(sorted(unused)))._swap_manifest(manifest)

    def _swap_manifest(self, manifest: Manifest) -> None:
        """Puts the files into place, then swaps the manifest unless another job has done so."""
        url, swapped = self.final(MANIFEST_NAME), False
        needed = ownership.referenced(manifest)
        with self.suppress_if_committed():
            if self.replaced:
                _write_list(self.store, self.staging, _REPLACED, self.replaced)
            self._put_into_place(path for path in self.added if path in needed)
            data = encode_manifest(manifest)
            swapped = self.store.swap(url, data, self.parent_token, scratch=self.staging)
        if swapped:
            clean_up(self.store, self.output, manifest, self)
        elif not self.reconcile():
            raise ConflictError(
                f"{display_url(url)}: it changed during the commit. Run the job again."
            )

    def _put_into_place(self, paths: Iterable[str]) -> None:
        """Gives staged files their final names. A twin may have moved some already."""
        if not storage.is_local(self.output):
            for path in paths:
                if path.startswith(_ALWAYS_STAGED):
                    _copy(self.store, self.staged(path), self.final(path))
            return
        folders = {self.output}
        for path in paths:
            try:
                self.store.move(self.staged(path), self.final(path))
            except NotFoundError:
                if self.store.stat(self.final(path)) is None:
                    raise
            folders.add(storage.parent(self.final(path)))
        for folder in sorted(folders, reverse=True):
            self.store.sync_folder(folder)

    def discard(self, only_indexes: bool = False) -> None:
        """Removes this Attempt's work, after a failure that no rerun could recover from.

        A twin may be about to commit the files that have their final names. Those stay, with
        their claim, for the next commit to judge, unless they are `only_indexes` of others' files.
        """
        with _warn_if_refused(self.output):
            self._discard(only_indexes)

    def _discard(self, only_indexes: bool) -> None:
        store = self.store
        if self._clean_up_if_expired():
            return
        if shards := _names_in(store, self.output, self.staging, _EARLY):
            self._withdraw(shards)
            if self._clean_up_if_expired():
                return
        added = {*self.added, *_added_files(store, self.output, self.staging)}
        placed = ownership.existing(store, self.output, added)
        _remove_staged_files(store, self.staging, skipped=(_EARLY, _WITHDRAWING))
        if only_indexes or not placed:
            store.delete(placed)
            _release_claims(store, self.output, [self.staging])

    def _clean_up_if_expired(self) -> bool:
        """Returns whether the manifest has reached this commit's generation, and then cleans up."""
        manifest, _ = read_current(self.store, self.output)
        if manifest and generation_of(manifest.commit) >= generation_of(self.commit):
            clean_up(self.store, self.output, manifest, self)
            return True
        return False

    def _withdraw(self, shards: Collection[str]) -> None:
        """Removes early shards and their notes, unless a twin may commit them or has done so."""
        store, files = self.store, _with_indexes(shards)
        # This writes its mark and then looks for the list. A twin that is about to commit does so
        # the other way round, so at least one of the two sees the other.
        mark = storage.join(self.staging, _WITHDRAWING, uuid.uuid4().hex)
        store.write_bytes(mark, b"")
        # The manifest is read second, because the clean-up after a commit removes the list.
        if not _read_list(store, self.staging, _ADDED) and not self._clean_up_if_expired():
            store.delete(ownership.existing(store, self.output, files))
            store.delete([storage.join(self.staging, _EARLY, shard) for shard in shards])
            # A twin may have finished an upload meanwhile, and still have found its note.
            for url in ownership.existing(store, self.output, shards):
                store.write_bytes(storage.join(self.staging, _EARLY, storage.basename(url)), b"")
        store.delete([mark])


def _copy(store: Store, source: str, target: str) -> None:
    with store.open(source) as file, store.create(target) as out:
        shutil.copyfileobj(file.stream(), out, 1 << 20)


def _claim_url(staging: str) -> str:
    return storage.join(staging, _CLAIM)


def _write_list(store: Store, staging: str, name: str, paths: Iterable[str]) -> None:
    store.write_bytes(storage.join(staging, name), "\n".join(paths).encode())


def _read_list(store: Store, staging: str, name: str) -> list[str]:
    try:
        return store.read_bytes(storage.join(staging, name)).decode(errors="replace").splitlines()
    except NotFoundError:
        return []


def _names_in(store: Store, output: str, staging: str, folder: str) -> list[str]:
    """Returns the names of an Attempt's notes or marks, which only a bucket has."""
    return [] if storage.is_local(output) else store.names(storage.join(staging, folder))[0]


def _with_indexes(shards: Collection[str]) -> list[str]:
    return [*map(index_path, shards), *shards]


def _added_files(store: Store, output: str, staging: str) -> list[str]:
    early = _names_in(store, output, staging, _EARLY)
    return [*_read_list(store, staging, _ADDED), *_with_indexes(early)]


def _claimed_folders(store: Store, output: str) -> dict[str, str]:
    """Returns the staging folder of each commit that is claimed."""
    names = store.names(storage.join(output, STAGING))[1]
    folders = {name: storage.join(output, STAGING, name) for name in names}
    return {c: f for c, f in folders.items() if re.fullmatch(COMMIT, c) and not storage.is_link(f)}


def clean_up(store: Store, output: str, manifest: Manifest, own: Attempt | None = None) -> None:
    """Removes the files that the commit replaced, and those of jobs that can no longer commit.

    If it may not, it warns: the commit stands, and the claims stay for a later job to try again.
    """
    with _warn_if_refused(output):
        _clean_up(store, output, manifest, own)


@contextmanager
def _warn_if_refused(output: str) -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        _log.warning(
            "%s: files that the dataset does not need were left. A later job that may delete "
            "will remove them. %s",
            display_url(output),
            error,
        )


def _clean_up(store: Store, output: str, manifest: Manifest, own: Attempt | None) -> None:
    limit, committed = generation_of(manifest.commit), commits_of(manifest)
    claimed = _claimed_folders(store, output).items()
    expired = {commit: folder for commit, folder in claimed if generation_of(commit) <= limit}
    unused: set[str] = set()
    if own and generation_of(own.commit) <= limit:
        unused.update(own.added, own.replaced if own.commit in committed else ())
    for commit, folder in expired.items():
        unused.update(_added_files(store, output, folder))
        if commit in committed:
            unused.update(_read_list(store, folder, _REPLACED))
    unused -= ownership.referenced(manifest)
    if ownership.is_adopted(manifest):  # it may name one of them in another spelling
        unused = {path for path in unused if not holds_data(path)}
    try:
        if expired or unused:
            store.sync_folder(output)  # or a power cut could restore a manifest that needs them
            store.delete(ownership.existing(store, output, unused))
    except RefusedError:
        for folder in expired.values():  # old shards may be under a hold that these are not
            _remove_staged_files(store, folder, skipped=(_EARLY, _WITHDRAWING))
        raise
    for folder in expired.values():
        _remove_staged_files(store, folder)
    _release_claims(store, output, list(expired.values()))


def _remove_staged_files(store: Store, staging: str, skipped: Iterable[str] = ()) -> None:
    """Removes an Attempt's staged files, but not its claim, its lists and `skipped` folders."""
    kept = {storage.join(staging, name) for name in _CLAIM_FILES}
    left = {storage.join(staging, name) for name in skipped}
    files = store.walk(staging, lambda folder: folder not in left and not storage.is_link(folder))
    store.delete([file.url for file in files if file.url not in kept])


def _release_claims(store: Store, output: str, stagings: list[str]) -> None:
    """Removes empty folders, and last the claims: while one is left, a rerun cleans up again."""
    for name in SIDE_FOLDERS if stagings else ():
        store.prune(storage.join(output, name))
    for folder in stagings:
        store.delete([storage.join(folder, name) for name in (_ADDED, _REPLACED)])
        store.delete([_claim_url(folder)])
        store.prune(folder)
    if not _claimed_folders(store, output):
        store.prune(storage.join(output, STAGING))


def uncommitted(store: Store, output: str) -> set[str]:
    """Returns the paths that unfinished jobs have listed as theirs to add, or to remove."""
    paths: set[str] = set()
    for folder in _claimed_folders(store, output).values():
        paths.update(_added_files(store, output, folder), _read_list(store, folder, _REPLACED))
    return paths


def foreign_files(store: Store, output: str) -> list[str]:
    """Returns the names in an output that has no manifest, apart from our own unfinished work."""
    files, folders = store.names(output)
    ours = uncommitted(store, output)  # second, because a job lists a file before it writes it
    ours.update(OUR_FOLDERS)
    return [name for name in (*files, *folders) if name not in ours and not name.startswith(".")]
