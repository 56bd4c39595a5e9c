"""The examples that go from an image folder to a model."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("framework", ["keras", pytest.param("torch", marks=pytest.mark.full)])
def test_a_model_learns_from_an_image_folder(framework, tmp_path, capsys, request):
    if framework == "keras":
        request.getfixturevalue("tf")
    runpy.run_path(str(EXAMPLES / "make_photos.py"))["main"](tmp_path / "photos")
    main = runpy.run_path(str(EXAMPLES / f"images_to_{framework}.py"))["main"]
    main(str(tmp_path / "photos"), str(tmp_path / "dataset"))
    printed = capsys.readouterr().out
    assert int(re.search(r"(\d+)% of .* test images right, of across, upright", printed)[1]) >= 90
