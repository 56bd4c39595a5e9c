"""Builds the sections on warnings and on bad rows."""

import json
from collections.abc import Iterator
from itertools import islice

from tfshard.amounts import counted
from tfshard.checks.description import DatasetDescription
from tfshard.errors import TfshardError
from tfshard.reader.shard_reader import locate_file
from tfshard.report.markup import Content, note, shortened, table, tag
from tfshard.storage import Store

_MAX_WARNINGS = 100
_MAX_BAD_ROWS = 20
_READ_BYTES = 1 << 20  # of one file of bad rows


def warnings_section(description: DatasetDescription) -> Content:
    found = description.warnings
    listed = (tag("li", shortened(text, 2000)) for text in found[:_MAX_WARNINGS])
    rest = len(found) - _MAX_WARNINGS
    more = note(f"tfshard info lists the other {rest:,}.") if rest > 0 else None
    return [tag("ul.warnings", listed), more] if found else None


def bad_rows_section(store: Store, description: DatasetDescription) -> Content:
    if not description.manifest or not description.manifest.bad_rows.count:
        return None
    count, files = description.manifest.bad_rows.count, description.manifest.bad_rows.files
    message = f"Set aside: {counted(count, 'bad row')}, in {shortened(', '.join(files), 400)}."
    try:
        rows = list(islice(_bad_row_cells(store, description.folder, files), _MAX_BAD_ROWS))
    except (TfshardError, ValueError, TypeError, KeyError):  # the dataset is whole without them
        return note(message, " They could not be read.")
    return [
        note(message, f" These are the first {len(rows)}." * (0 < len(rows) < count)),
        tag("div.panel.records", table(["file", "place", "column", "reason", "text"], rows, 5)),
    ]


def _bad_row_cells(store: Store, folder: str, files: tuple[str, ...]) -> Iterator[list[Content]]:
    for path in files:
        with store.open(locate_file(folder, path)) as file:
            whole_lines = file.read(0, _READ_BYTES).split(b"\n")[:-1]
        for line in whole_lines:
            entry = json.loads(line)
            entry["file"] = str(entry["file"]).rpartition("/")[2]
            texts = (str(entry[key] or "") for key in ("file", "place", "column", "reason", "text"))
            yield [tag("span.text" + ".long" * (len(t) > 40), shortened(t, 240)) for t in texts]
