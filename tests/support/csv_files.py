"""Takes CSV files through their Source as a conversion does, and keeps all that comes out."""

from dataclasses import dataclass, replace

import pyarrow as pa
import pytest

from tfshard.job.survey import Segment, settle_boundaries, survey_segment
from tfshard.schemas import Feature, Schema
from tfshard.sources.csv import source
from tfshard.sources.read_options import ReadOptions, TextOptions


@dataclass
class Result:
    table: pa.Table
    warnings: tuple
    faults: list  # of (row of the table, Origin, RowFault without its row)
    partitions: list

    @property
    def columns(self):
        return self.table.to_pydict()

    @property
    def good_rows(self):
        bad = {row for row, _, _ in self.faults}
        return [tuple(r.values()) for i, r in enumerate(self.table.to_pylist()) if i not in bad]


def read_paths(*paths, wanted=None, **options):
    text = {name: options.pop(name) for name in vars(TextOptions()) if name in options}
    schema = wanted and Schema(tuple(Feature(*item) for item in wanted.items()))
    options = ReadOptions(text=TextOptions(**text), wanted=schema, **options)
    files = [options.store.stat(str(path)) for path in paths]
    partitions = tuple(
        partition for file in files for partition in source.SOURCE.partitions(file, options)
    )
    [settled] = settle_boundaries(
        [survey_segment(Segment((0, 0), "csv", partitions), options)], lambda _: options
    )
    surveys = list(zip(settled.segment.partitions, settled.surveys, strict=True))
    inferred = source.SOURCE.infer_columns(surveys, options)
    batches, faults, count = [], [], 0
    for partition, survey in surveys:
        expected = count + survey.rows
        for rows in source.SOURCE.read(partition, inferred, options):
            rows.batch.validate(full=True)
            faults += [(count + f.row, rows.origin(f.row), replace(f, row=0)) for f in rows.faults]
            batches.append(rows.batch)
            count += len(rows.batch)
        assert count == expected
    return Result(
        pa.Table.from_batches(batches, inferred.schema), inferred.warnings, faults, surveys
    )


@pytest.fixture
def read_csv(tmp_path):
    """Saves each content as a.csv, b.csv and so on, and reads them together."""

    def read(*contents, **options):
        paths = [tmp_path / f"{letter}.csv" for letter in "abcdef"[: len(contents)]]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_paths(*paths, **options)

    return read
