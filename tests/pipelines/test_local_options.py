"""Keeping the views of a local run's options changes none of their values."""

import copy

from apache_beam.options.pipeline_options import DebugOptions, PipelineOptions

from tfshard.pipelines.local_options import LocalOptions

FLAGS = ["--experiments=one", "--job_name=mine"]


def test_the_values_are_those_of_plain_options():
    kept, plain = LocalOptions(FLAGS), PipelineOptions(FLAGS)
    assert kept.view_as(DebugOptions) is kept.view_as(DebugOptions)
    for options in (kept, plain):
        options.view_as(DebugOptions).add_experiment("two")
    assert kept.get_all_options() == plain.get_all_options()


def test_a_copy_and_another_job_have_values_of_their_own():
    first = LocalOptions(FLAGS)
    first.view_as(DebugOptions)
    copied, other = copy.deepcopy(first), LocalOptions([])
    copied.view_as(DebugOptions).experiments = ["two"]
    found = [options.get_all_options()["experiments"] for options in (first, copied, other)]
    assert found == [["one"], ["two"], None]
