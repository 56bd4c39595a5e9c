import pytest

from tfshard.codec import _core

CPU_LEVELS = ["portable", "crc", "clmul", "avx2", "avx512"]


@pytest.fixture(params=CPU_LEVELS[: _core.limit_cpu_level(len(CPU_LEVELS)) + 1])
def cpu_level(request):
    """Runs the test once for each set of kernels that this processor can run."""
    level = CPU_LEVELS.index(request.param)
    assert _core.limit_cpu_level(level) == level
    yield
    _core.limit_cpu_level(len(CPU_LEVELS))
