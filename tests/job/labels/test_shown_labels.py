"""`index` names integers, and `info`, `diff`, the gate and the report go by the names."""

import re
import shutil
from html import escape
from pathlib import Path

import pyarrow as pa
import pytest

import tfshard
from support import steps
from tfshard.checks.comparison import compare
from tfshard.checks.description import describe
from tfshard.cli.info import show_description
from tfshard.errors import DataError, GateError
from tfshard.report import write_report
from tfshard.report.comparison import comparison_section
from tfshard.report.markup import joined
from tfshard.schemas import Feature, Schema
from tfshard.storage import Store, normalize

HOSTILE = "<script>\x1b[0m"


def write(folder, names, numbers, **options):
    schema = Schema(
        (Feature("label", pa.int64(), labels=names), Feature("photo", pa.binary(), media="image"))
    )
    steps.write(pa.table([numbers, [b"x"] * len(numbers)], schema.to_arrow()), folder, **options)
    return describe(Store(), normalize(folder))


def test_info_and_print_show_names_and_marks(capsys):
    described = write("out", ("cat", HOSTILE), [0, 1])
    show_description(described)
    shown = capsys.readouterr().out
    assert 'Labels of "label": 0 "cat", 1 "<script>\\x1b[0m"' in shown
    assert "binary, image" in shown
    assert described.to_dict()["schema"]["features"][0]["labels"] == ["cat", HOSTILE]
    assert '2 labels ("cat", "<script>\\x1b[0m")' in str(tfshard.open("out"))


def test_the_report_draws_classes_by_name_as_text():
    write("out", ("cat", HOSTILE, "unseen"), [0, 0, 1, -1])
    write_report("out", "page.html")
    page = Path("page.html").read_text()
    chart = page[page.index("2 of 3 labels seen") :].partition("</figure>")[0]
    assert re.search(r">cat<.*>50.0%<.*no label.*" + re.escape(escape("<script>")), chart)
    assert "<script>" not in page
    assert "unseen" in page


def test_datasets_are_compared_by_name():
    names = tuple("abcdefg")
    swapped = (*names[:5], "g", "f")
    a = write("a", names, [5] * 9 + [6])
    same, other = write("same", swapped, [6] * 9 + [5]), write("other", swapped, [5] * 9 + [6])
    steps.write([{"label": name} for name in "f" * 9 + "g"], "text")

    def label(b):
        return next(f for f in compare(Store(), a, b).features if f.name == "label")

    assert (label(same).distance, label(same).change) == (0, "changed")
    assert label(other).distance == pytest.approx(0.8)
    assert label(describe(Store(), normalize("text"))).distance == 0
    assert re.search(
        r">f<.*>90.0%<.*>g<.*>10.0%<", joined(comparison_section(compare(Store(), a, same)))
    )


def test_drift_is_measured_by_name():
    write("out", ("a", "b"), [0] * 20)
    expect = {"max_drift": 0.1}
    with pytest.raises(GateError, match="label"):
        write("out", ("b", "a"), [0] * 20, overwrite=True, expect=expect)
    write("out", ("b", "a"), [1] * 20, overwrite=True, expect=expect)
    assert tfshard.open("out").schema["label"].labels == ("b", "a")


def test_an_index_names_integers_and_checks_their_range():
    steps.write([{"label": 0, "tag": "x"}, {"label": 2, "tag": "y"}], "written")
    Path("bare").mkdir()
    shutil.copy(next(Path("written").glob("*.tfrecord")), "bare/a.tfrecord")
    entries = "features: [{name: label, type: int64, labels: %s}, {name: tag, labels: true}]"
    Path("schema.yaml").write_text(entries % "[a, b]")
    with pytest.raises(DataError, match=r'a.tfrecord, record 1, feature "label".*found 2'):
        steps.index("bare", schema="schema.yaml")
    Path("schema.yaml").write_text(entries % "[a, b, c]")
    steps.index("bare", schema="schema.yaml")
    described = describe(Store(), normalize("bare"))
    assert [feature.labels for feature in described.schema] == [("a", "b", "c"), None]
    assert '"tag": `labels` had no effect' in described.warnings[0]
