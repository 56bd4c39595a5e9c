"""Fills in the bytes of the images and audio that a Hugging Face dataset holds only as paths."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.schemas.media_paths import lacks_bytes

# A path does not tell its file's size, so the rows read so far set how many are read next.
_GROWTH, _MOST_ROWS = 4, 64


def with_embedded_files(tables: Iterable[pa.Table], batch_bytes: int) -> Iterator[pa.Table]:
    """Yields the tables' rows with their files read in, as `save_to_disk` would store them."""
    done, count = 0, 1
    for table in tables:
        if not len(table):
            yield table
        for batch in table.to_batches():
            names = [name for name in batch.schema.names if lacks_bytes(batch[name])]
            start = 0
            while start < len(batch):
                part = pa.Table.from_batches([batch.slice(start, count if names else None)])
                if names:
                    part = _embedded(part, names, done)
                    fitting = len(part) * batch_bytes // max(part.nbytes, 1)
                    count = max(1, min(fitting, count * _GROWTH, _MOST_ROWS))
                yield part
                start, done = start + len(part), done + len(part)


def _embedded(table: pa.Table, names: list[str], first_row: int) -> pa.Table:
    # The library knows its own kinds of path, such as those into archives.
    from datasets.table import embed_table_storage

    for name in names:
        try:
            column = embed_table_storage(table.select([name]))[name]
        except (OSError, ValueError) as error:
            if len(table) > 1:  # to find the row
                for row in range(len(table)):
                    _embedded(table.slice(row, 1), [name], first_row + row)
            raise DataError(
                f"row {first_row + 1:,}, column {quoted(name)}: its file cannot be read "
                f"({quoted(error, 300)}). Correct the path, or leave the row out with filter()."
            ) from None
        at = table.schema.get_field_index(name)
        table = table.set_column(at, table.field(at), column)
    return table
