"""One input file of a job."""

import msgspec

from tfshard import storage
from tfshard.format.manifest import Snapshot
from tfshard.storage import FileInfo

Identity = tuple[str, int, str]  # URL, size, version


class InputFile(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A file that a job reads, with the name of its format in the registry."""

    file: FileInfo
    format: str
    name: str = ""  # below the folder that was given; only for a folder of small files
    split: str | None = None  # its split in the dataset that it comes from
    table: int = 0  # 1 and up: the --zip table that it belongs to
    alias: tuple[str, str] | None = None  # the URL and version to know it by, if not its own
    snapshot: Snapshot | None = None  # of the table that it is a part of
    detail: object = None  # what its source needs beside the file, such as a table's log entry

    @property
    def identity(self) -> Identity:
        """The URL without credentials, the size and the version, as a job records them."""
        url, version = self.alias or (storage.redact(self.file.url), self.file.version)
        return url, self.file.size, version
