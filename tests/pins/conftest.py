import pytest

from pins import inputs


@pytest.fixture(scope="session")
def pinned_inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pins")
    inputs.make(folder)
    return folder


@pytest.fixture(autouse=True)
def _among_the_inputs(pinned_inputs, monkeypatch):
    monkeypatch.chdir(pinned_inputs)
