from support.jobs import python

UNDER_IPYTHON = """
import sys
from unittest.mock import MagicMock
import apache_beam.pipeline
import tfshard

moved = "Beam's IPython hook has moved: see _without_interactive_beam in pipelines/runner.py"
hook = getattr(apache_beam.pipeline, "alter_label_if_ipython", None)
assert hook, moved
sys.modules["IPython"] = MagicMock()
assert tfshard.write([{"a": 1}], "out").records == 1
assert "apache_beam.runners.interactive.interactive_environment" not in sys.modules, moved
assert apache_beam.pipeline.alter_label_if_ipython is hook
print("written")
"""


def test_a_job_under_ipython_does_not_start_interactive_beam(tmp_path):
    assert python(UNDER_IPYTHON, cwd=tmp_path) == "written\n"
