"""What a dataset remembers of its earlier commits, when it is appended to, synced or rewritten."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from tfshard.format.commits import commit_of_list, digest_of
from tfshard.format.manifest import BadRows, Inputs, Manifest, Origin, SavedKeys
from tfshard.format.origins import origins_of


@dataclass(frozen=True)
class History:
    """The inputs, bad rows, warnings and options that a new commit takes over."""

    inputs: Inputs
    bad_rows: BadRows
    warnings: tuple[str, ...]
    # These override the new commit's own options. None removes one.
    options: dict[str, Any] = field(default_factory=dict)
    origins: tuple[Origin, ...] = ()  # one for each of the lists, or none
    keys: SavedKeys | None = None  # if the commit keeps the records that they are of

    def files_of(self, commit: str) -> list[str]:
        """Returns the lists of inputs and of bad rows that a commit writes, as a sync may."""
        paths = *self.inputs.lists, *self.bad_rows.files
        return [path for path in paths if commit_of_list(path) == commit]

    @staticmethod
    def of(manifest: Manifest) -> "History":
        past = manifest.inputs, manifest.bad_rows, manifest.warnings
        return History(*past, origins=origins_of(manifest), keys=manifest.keys or None)


def with_history(manifest: Manifest, history: History) -> Manifest:
    """Returns one commit's manifest, extended by the history of the commits before it."""
    old, new = history.inputs, manifest.inputs
    digest = digest_of(old.digest, new.digest)
    old_bad, new_bad = history.bad_rows, manifest.bad_rows
    earlier = [warning for warning in history.warnings if warning not in manifest.warnings]
    options = manifest.options | history.options
    are_known = len(history.origins) == len(old.lists)
    keys = manifest.keys or history.keys
    if manifest.keys and history.keys:
        keys = SavedKeys(manifest.keys.kinds, history.keys.files + manifest.keys.files)
    return msgspec.structs.replace(
        manifest,
        inputs=Inputs(
            old.count + new.count,
            digest,
            old.rows + new.rows,
            old.lists + new.lists,
            old.snapshots + new.snapshots,
        ),
        options={name: value for name, value in options.items() if value is not None},
        bad_rows=BadRows(old_bad.count + new_bad.count, old_bad.files + new_bad.files),
        warnings=(*earlier, *manifest.warnings),
        earlier_warnings=len(earlier),
        origins=history.origins + manifest.origins if are_known else (),
        keys=keys or msgspec.UNSET,
    )
