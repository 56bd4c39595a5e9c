import gc
import os
from pathlib import Path

# Before any client is imported: these keep gcsfs, s3fs, Ray and `datasets` on loopback.
os.environ.update(
    NO_GCE_CHECK="true",
    GCSFS_NO_TELEMETRY="1",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    HF_HUB_OFFLINE="1",
    HF_DATASETS_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    TF_CPP_MIN_LOG_LEVEL="3",
)

import pytest
from hypothesis import HealthCheck, settings

from support.fixed_costs import lower_fixed_costs

lower_fixed_costs()

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

# These start first, so that no worker begins a long file when the others are nearly done.
SLOWEST_FILES = [
    "runners/test_prism.py",
    "faults/test_every_operation.py",
    "runners/test_dataflow.py",
    "test_docs.py",
    "test_examples_language_model.py",
    "faults/test_races.py",
    "test_benchmarks.py",
    "test_packaging.py",
    "faults/test_sigkill.py",
    "fuzz/test_core.py",
    "test_promises.py",
    "test_nightly_recipe.py",
    "test_example_jobs.py",
    "test_sync_benchmark.py",
]


def pytest_addoption(parser):
    parser.addoption(
        "--without-corpus", action="store_true", help="deselect the tests that read the corpus"
    )


def pytest_collection_modifyitems(config, items):
    if config.option.without_corpus:
        config.hook.pytest_deselected(items=[i for i in items if "corpus" in i.fixturenames])
        items[:] = [item for item in items if "corpus" not in item.fixturenames]
    ranks = {Path(__file__).parent / name: rank for rank, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


def pytest_collection_finish():
    gc.freeze()  # no collection need look through the modules and tests again


@pytest.fixture(scope="session")
def corpus():
    """Real public files, kept beside the checkout and read in place."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "corpus"
    if not folder.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"CI must run the corpus tests, but {folder} is missing")
        pytest.skip("the corpus is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def tf():
    import tensorflow

    return tensorflow


def pytest_make_parametrize_id(val, argname):
    """Bytes stay out of test ids: gzip's hold the time, and xdist's workers must agree on ids."""
    return argname if isinstance(val, bytes) else None
