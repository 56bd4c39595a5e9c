import pytest

from support.scene_routes import cut_small


@pytest.fixture(autouse=True)
def no_retries(monkeypatch):
    monkeypatch.setenv("TFSHARD_RETRY_SECONDS", "0")


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    cut_small(monkeypatch)
