import io
import shutil
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import tfshard
from support.jobs import files_in, parquet, table
from support.terminal import on_terminal
from tfshard.pipelines.progress import python_progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_pipe_gets_lines_only_on_request(tmp_path, capsys):
    source = parquet(tmp_path / "a.parquet", table(5))
    tfshard.convert(source, tmp_path / "quiet")
    assert capsys.readouterr() == ("", "")
    manifest = tfshard.convert(source, tmp_path / "loud", progress=True)
    shown = capsys.readouterr()
    assert shown.out == "" and shown.err.endswith("Writing: 5 of 5 records\n")
    (tmp_path / "unindexed").mkdir()
    shutil.copy(tmp_path / "loud" / manifest.shards[0].path, tmp_path / "unindexed")
    tfshard.index(tmp_path / "unindexed", progress=True)
    assert f"Indexing: {manifest.bytes} B of {manifest.bytes} B" in capsys.readouterr().err


def test_it_is_no_part_of_a_jobs_identity(tmp_path):
    source = parquet(tmp_path / "a.parquet", table(5))
    first = tfshard.convert(source, tmp_path / "out", progress=True)
    before = files_in(tmp_path / "out")
    assert tfshard.convert(source, tmp_path / "out", progress=False) == first
    assert files_in(tmp_path / "out") == before


def test_a_terminal_gets_a_bar_unless_it_is_turned_off(tmp_path):
    code = """
import sys, tfshard
def rows():
    print("[/] :smile:", end="", file=sys.stderr, flush=True)
    yield from [{"a": 1}] * 7
tfshard.write([{"a": 1}], "quiet", progress=False)
print("between", file=sys.stderr)
tfshard.write(rows(), "loud")
assert sys.stderr is sys.__stderr__
"""
    shown = on_terminal(sys.executable, "-P", "-c", code, cwd=tmp_path)
    assert shown.startswith("between") and "[/] :smile:" in shown
    assert "━" in shown and "Encoding" in shown and "7 of 7 rows" in shown


def test_jobs_that_overlap_leave_stderr_as_it_was(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    first, second = python_progress(None), python_progress(None)
    first.__enter__()("encode", 1, 2)
    second.__enter__()("write", 1, 2)
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert sys.stderr is terminal and "1 of 2 rows" in terminal.getvalue()


def test_a_notebook_gets_one_output_that_is_updated_and_then_emptied(monkeypatch):
    ipython = Mock(get_ipython=lambda: SimpleNamespace(kernel=object()))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "IPython", ipython)
        with python_progress(None) as report:
            for done in range(1, 1001):
                report("encode", done, 1000)
    ipython.display.display.assert_called_once()
    *updates, last = (call.args[0] for call in ipython.display.display().update.call_args_list)
    assert len(updates) < 100 and updates[-1]["text/plain"] == "Encoding: 1,000 of 1,000 rows"
    assert 'value="1000" max="1000"' in updates[-1]["text/html"] and not any(last.values())


@pytest.mark.parametrize("progress", [None, True])
@pytest.mark.parametrize("stream", [None, io.StringIO()], ids=["absent", "closed"])
def test_a_lost_stderr_stops_no_job(tmp_path, monkeypatch, capsys, stream, progress):
    if stream:
        stream.close()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        assert tfshard.write(table(3), tmp_path / "out", progress=progress).records == 3
    assert capsys.readouterr().out == ""


def test_another_value_is_refused(tmp_path):
    with pytest.raises(tfshard.UsageError, match="progress: expected True, False or None"):
        tfshard.write(table(3), tmp_path / "out", progress="no")
