"""Writes tar archives, and reads them with the source alone."""

import io
import tarfile

import pyarrow as pa

from tfshard.job.file_groups import FileGroup
from tfshard.job.survey import cut_segments, settle_boundaries, survey_segment, surveyed_partitions
from tfshard.sources.input_file import InputFile
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.tar.source import SOURCE


def member(name, content=b"", **attributes):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for attribute, value in attributes.items():
        setattr(info, attribute, value)
    return info, content


def tarred(members, format=tarfile.PAX_FORMAT, compression=""):
    """Takes a dict of names and contents, or a list of `member`s."""
    if isinstance(members, dict):
        members = [member(*each) for each in members.items()]
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode=f"w:{compression}", format=format) as archive:
        for info, content in members:
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else tarred(content))
    return path


def with_checksum(header):
    blank = header[:148] + b" " * 8 + header[156:512]
    return blank[:148] + b"%06o\0 " % sum(blank) + blank[156:]


class Reading:
    """What the source makes of one file, surveyed and settled as in a job."""

    def __init__(self, path, partition_bytes=1 << 30, **options):
        self.options = options = ReadOptions(**options)
        file = InputFile(options.store.stat(str(path)), "webdataset")
        segments = cut_segments(FileGroup(0, [file], partition_bytes), options)
        self.guessed = [survey_segment(segment, options) for segment in segments]
        self.surveys = surveyed_partitions(settle_boundaries(self.guessed, lambda _: options))
        (telling,) = SOURCE.without_repeats([self.surveys])
        self.inferred = SOURCE.infer_columns(telling, options)
        self.batches = []
        for partition, survey in self.surveys:
            own = list(SOURCE.read(partition, self.inferred, options))
            assert sum(len(rows.batch) for rows in own) == survey.rows
            self.batches += own
        self.table = pa.Table.from_batches([b.batch for b in self.batches], self.inferred.schema)
        self.table.validate(full=True)
        self.warnings = "\n".join(self.inferred.warnings)

    @property
    def samples(self):
        """Each row without its nulls."""
        rows = self.table.to_pylist()
        return [{name: value for name, value in row.items() if value is not None} for row in rows]

    @property
    def faults(self):
        return [
            (rows.origin(fault.row).place, fault.column, fault.reason)
            for rows in self.batches
            for fault in sorted(rows.faults, key=lambda fault: fault.row)
        ]
