"""Warns when files or folders named like splits, such as train and test, are read as one table."""

from tfshard import storage
from tfshard.options import DEFAULT_SPLIT
from tfshard.sources.input_file import InputFile
from tfshard.sources.registered import source_named
from tfshard.storage.urls import display_url
from tfshard.tfrecord import discover


class SplitNameCheck:
    """Collects the split names in the paths, below `root`, of inputs in the default split."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._last_folder = ""
        self._names: set[str] = set()
        self._has_held_out_folder = False

    def add(self, each: InputFile, folder: str) -> None:
        """Looks at the path of an input file, which lies in `folder`."""
        is_new_folder, self._last_folder = folder != self._last_folder, folder
        if each.split not in (None, DEFAULT_SPLIT):
            return
        source = source_named(each.format)
        if not source.is_record_per_file:
            self._names.update(filter(None, [discover.split_of(storage.basename(each.file.url))]))
        if is_new_folder:
            for name in (storage.relative(folder, self.root) or "").split("/"):
                is_column = source.has_hive_keys and "=" in name
                if (split := discover.split_of(name)) and not is_column:
                    self._names.add(split)
                    self._has_held_out_folder |= not split.startswith(DEFAULT_SPLIT)

    def merge(self, later: "SplitNameCheck") -> None:
        self._names |= later._names
        self._has_held_out_folder |= later._has_held_out_folder

    def warnings(self) -> list[str]:
        where, names = display_url(self.root), " and ".join(sorted(self._names))
        if len(self._names) > 1:
            return [
                f"{where}: files named {names} are read as one table. To keep them apart, add "
                "--split-from-path."
            ]
        if self._has_held_out_folder:
            return [
                f"{where}: the folder named {names} is read like any other, and makes no split. To "
                "keep it apart, put the other files in a folder named train, and add "
                "--split-from-path."
            ]
        return []
