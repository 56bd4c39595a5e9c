"""What is refused before a job is submitted. Nothing here starts or contacts a runner."""

import argparse
import subprocess
import sys

import pytest

from tfshard.errors import UsageError
from tfshard.pipelines.beam_flags import actions_by_flag
from tfshard.pipelines.remote import check_remote

BUCKETS = ["gs://data/in", "s3://data/out"]
CLUSTER = ["--runner=FlinkRunner", "--flink_master=flink:8081"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--runner=Flinc"], 'no runner "Flinc"'),
        (["--runner=no.such.Runner"], 'no runner "no.such.Runner"'),
        (["--paralelism=2"], "Did you mean --parallelism?"),
        (["--flink-master", "x"], "Did you mean --flink_master?"),
        (["--shard-size=1MB"], "own go before `--`"),
        (["--parallelism=two"], "--parallelism: invalid int value: 'two'"),
        (["--dry_run=true"], "tfshard's --dry-run"),
        (["--streaming"], "a batch job"),
        (["--no_wait_until_finish"], "inside this process"),
    ],
)
def test_wrong_options_are_refused_by_name(flags, message, capsys):
    with pytest.raises(UsageError) as refused:
        check_remote(BUCKETS, ["--runner=FlinkRunner", *flags])
    assert message in str(refused.value)
    assert capsys.readouterr().err == ""


def test_argparse_still_has_the_private_list_of_a_parsers_actions():
    moved = "argparse has moved _actions: adapt beam_flags.actions_by_flag"
    assert hasattr(argparse.ArgumentParser(), "_actions"), moved
    actions = actions_by_flag()
    assert actions["experiment"] is actions["experiments"]
    switch = actions["no_pipeline_type_check"]
    assert (switch.dest, switch.nargs, switch.const) == ("pipeline_type_check", 0, False)


def test_an_option_that_only_the_runner_knows_passes_with_a_warning(caplog):
    check_remote(BUCKETS, [*CLUSTER, "--object_reuse", "--experiment=an_alias"])
    assert caplog.messages == ["Beam's --object_reuse goes to the runner unchecked."]


@pytest.mark.parametrize("path", ["rows.csv", "file:///rows.csv", "memory://rows.csv"])
def test_workers_in_containers_cannot_be_given_this_machines_files(path):
    with pytest.raises(UsageError, match=r"rows\.csv is on this machine"):
        check_remote([*BUCKETS, path], CLUSTER)


def test_workers_that_the_user_starts_may_share_a_disk_but_no_memory():
    external = [*CLUSTER, "--environment_type=EXTERNAL"]
    check_remote(["/mnt/shared/rows.csv"], external)
    with pytest.raises(UsageError, match="is on this machine"):
        check_remote(["memory://rows.csv"], external)


def test_dataflow_without_its_extra_names_the_extra(tmp_path):
    script = """
import sys
sys.modules["google.cloud"] = sys.modules["apitools"] = None
from tfshard.pipelines.remote import check_remote
check_remote([], ["--runner=DataflowRunner"])
"""
    failed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert b'pip install ".[dataflow]"' in failed.stderr.splitlines()[-1]
