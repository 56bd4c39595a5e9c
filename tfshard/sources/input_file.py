"""One input file of a job."""

import msgspec

from tfshard import storage
from tfshard.storage import FileInfo

Identity = tuple[str, int, str]  # URL, size, version


class InputFile(msgspec.Struct, frozen=True, array_like=True, gc=False):
    file: FileInfo
    format: str
    name: str = ""  # below the folder that was given; only for a folder of small files
    split: str | None = None  # the one it had in the dataset that it comes from
    table: int = 0  # 1 and up: the --zip table that it belongs to
    alias: tuple[str, str] | None = None  # spooled data is known by its content, not its file

    @property
    def identity(self) -> Identity:
        url, version = self.alias or (storage.redact(self.file.url), self.file.version)
        return url, self.file.size, version
