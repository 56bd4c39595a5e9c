import subprocess

import pytest
from fuzz import run

RUNS = {
    "target": 100_000,
    "parquet_target": 100_000,
    "tar_target": 100_000,
    "digest_target": 20_000,
}


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return run.compile_kernels(tmp_path_factory.mktemp("kernels"), "cc")


@pytest.mark.full
@pytest.mark.parametrize("target", RUNS)
def test_the_cores_parsers_survive_seeded_mutations_under_sanitizers(target, kernels, tmp_path):
    program = run.build(tmp_path / "driver", "cc", kernels, run.HERE / "driver.c", target)
    seeds = run.write_seeds(tmp_path / "seeds", target)
    done = subprocess.run(
        [program, str(RUNS[target]), *seeds], cwd=tmp_path, capture_output=True, text=True
    )
    crash = tmp_path / "crash"
    assert done.returncode == 0, (done.stderr, crash.exists() and crash.read_bytes().hex())
    assert done.stdout == f"{len(seeds) + RUNS[target]} inputs\n"
