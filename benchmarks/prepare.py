"""Builds the large inputs ahead of a run. A section builds whatever it finds missing."""

from benchmarks.inputs import Inputs
from benchmarks.sections import tars
from benchmarks.sections.memory import LEADING_NULLS
from benchmarks.workloads import BLOBS, TABULAR, WIDE, WORKLOADS


def prepare(inputs: Inputs) -> None:
    for workload in WORKLOADS:
        inputs.table(workload)
        inputs.sample(workload)
        inputs.tfrecord(workload, workload.sample_groups)
    inputs.table(TABULAR, 4)
    inputs.table(TABULAR, 5)
    inputs.table(BLOBS, 4)
    inputs.csv(5, 100_000)
    inputs.tfrecord(TABULAR, 5)
    inputs.one_row_group()
    inputs.table(WIDE)
    inputs.videos()
    inputs.tfrecord(BLOBS, 4 * BLOBS.groups)
    inputs.table(TABULAR, 10 * TABULAR.groups)
    for nulls in (0, LEADING_NULLS):
        inputs.images(nulls)
        inputs.photos(nulls)
    inputs.clips()
    inputs.small_tables()
    for workload, extension, _ in tars.CASES:
        tars.archives(inputs, workload, extension)
