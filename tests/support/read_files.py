"""Takes files through a Source's four steps, as the pipeline does."""

import pickle
from dataclasses import dataclass, replace

import pyarrow as pa

from tfshard.errors import DataError
from tfshard.schemas.conform import align
from tfshard.sources.read_options import ReadOptions, TextOptions


@dataclass
class Result:
    table: pa.Table
    warnings: tuple
    bad: list  # (row, RowFault, Origin)
    partitions: int
    batches: list

    @property
    def rows(self):
        return self.table.to_pylist()


def read_files(format, paths, *, null=(), encoding=None, rows_at=None, **options):
    options = ReadOptions(
        text=TextOptions(null=null, encoding=encoding, rows_at=rows_at), **options
    )
    surveys = []
    for path in paths:
        rows = lines = 0
        stop = None
        for partition in format.partitions(options.store.stat(str(path)), options):
            try:
                found = format.survey(partition, options)
            except DataError:
                start = partition.start if stop is None else stop
                exact = replace(
                    partition, start=start, exact=True, first_row=rows, first_line=lines
                )
                found = format.survey(exact, options)
            assert stop in (None, found.start)
            partition = replace(
                partition, start=found.start, stop=found.stop, first_row=rows, first_line=lines
            )
            surveys.append(pickle.loads(pickle.dumps((partition, found))))
            rows, lines, stop = rows + found.rows, lines + found.lines, found.stop
    inferred = pickle.loads(pickle.dumps(format.infer_columns(surveys, options)))
    batches, bad, done = [], [], 0
    for partition, found in surveys:
        before = done
        for part in format.read(partition, inferred, options):
            part.batch.validate(full=True)
            bad += [(done + fault.row, fault, part.origin(fault.row)) for fault in part.faults]
            batches.append(part.batch)
            done += part.batch.num_rows
        assert done - before == found.rows
    table = pa.Table.from_batches(
        [align(b, inferred.schema, 1)[0] for b in batches], inferred.schema
    )
    return Result(table, inferred.warnings, bad, len(surveys), batches)
