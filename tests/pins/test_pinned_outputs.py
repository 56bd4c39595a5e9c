"""The same job writes the same shards, indexes and manifest as the release did."""

import pytest

from pins import jobs, recorded


@pytest.mark.parametrize("name", jobs.JOBS)
def test_a_job_writes_what_was_recorded(name):
    assert jobs.observe(name) == recorded.load("outputs")[name]
