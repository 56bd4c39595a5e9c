"""Marks an --embed column as images or audio, from the extensions of its first paths.

No survey keeps a column's values, so knowing all paths would take another pass over the table.
"""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from tfshard.errors import DataError
from tfshard.job.table_survey import SurveyedFile
from tfshard.schemas.media import media_of_names, only_kind
from tfshard.schemas.schema import Feature
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.registered import source_named
from tfshard.sources.source import InferredColumns

_SAMPLED_ROWS = 1000


def with_embedded_media(
    schema: pa.Schema,
    embedded: Sequence[str],
    file: SurveyedFile,
    inferred: InferredColumns[object],
    options: ReadOptions,
) -> pa.Schema:
    """Returns the schema with a mark on each embedded column whose first paths are of one kind."""
    batch = _first_batch(file, inferred, options)
    for name in embedded:
        if batch is not None and name in batch.schema.names:
            paths = batch[name].slice(0, _SAMPLED_ROWS).to_pylist()
            media = only_kind(media_of_names(path for path in paths if path))
            field = Feature(name, schema.field(name).type, media=media).to_arrow()
            schema = schema.set(schema.get_field_index(name), field)
    return schema


def _first_batch(
    file: SurveyedFile, inferred: InferredColumns[object], options: ReadOptions
) -> pa.RecordBatch | None:
    with suppress(DataError):  # the job's own read reports it, if it needs these rows at all
        for partition, _ in file.surveys:
            for rows in source_named(file.format).read(partition, inferred, options):
                if len(rows.batch):
                    return rows.batch
    return None
