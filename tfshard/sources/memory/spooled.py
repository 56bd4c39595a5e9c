"""Data from memory as a Source, once a job has spooled it to Arrow files."""

from dataclasses import replace

from tfshard.sources.arrow_ipc import ArrowIpcSource
from tfshard.sources.declared_columns import DeclaredColumns
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import InferredColumns, Surveys


class SpooledSource(ArrowIpcSource):
    """Reads what `tfshard.write` and `WriteDataset` were given."""

    has_hive_keys = False
    is_spooled = True

    def infer_columns(
        self, surveys: Surveys[bool, DeclaredColumns], options: ReadOptions
    ) -> InferredColumns[None]:
        # As in JSON, a key may first appear in a late row, and so only in a later file.
        return super().infer_columns(surveys, replace(options, missing_ok=True))


SOURCE = SpooledSource()
