"""Our twins of Map and FlatMap give what Beam's own give."""

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

from tfshard.transforms.plain_steps import flat_map_step, map_step


def _deal(number, limit):
    yield number if number < limit else TaggedOutput("large", number)


def _describe(small, word, large, limit):
    return [small, word, sorted(large), limit] if small else None


@pytest.mark.parametrize(
    ("flat_map", "map"), [(beam.FlatMap, beam.Map), (flat_map_step, map_step)], ids=["beam", "ours"]
)
def test_steps_take_constants_and_side_inputs_and_tag_outputs(flat_map, map):
    with beam.Pipeline(FnApiRunner(), PipelineOptions([])) as pipeline:
        limit = AsSingleton(pipeline | "Limit" >> beam.Create([2]))
        deal = flat_map(_deal, limit).with_outputs("large", main="small")
        dealt = pipeline | beam.Create(range(4)) | "Deal" >> deal
        described = dealt.small | "Describe" >> map(_describe, "of", AsList(dealt.large), limit)
        assert_that(described, equal_to([None, [1, "of", [2, 3], 2]]))
