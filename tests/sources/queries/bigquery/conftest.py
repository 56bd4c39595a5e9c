import google.auth
import pytest

from support import bigquery_emulator
from support.bigquery_stand_in import StandIn


@pytest.fixture(autouse=True)
def no_real_service(monkeypatch):
    def refuse(*arguments, **keywords):
        pytest.fail("a test looked for default credentials")

    monkeypatch.setattr(google.auth, "default", refuse)


@pytest.fixture
def server(monkeypatch):
    with StandIn() as stand_in:
        for name, value in stand_in.environment.items():
            monkeypatch.setenv(name, value)
        yield stand_in


@pytest.fixture
def project(monkeypatch):
    with bigquery_emulator.project() as made:
        for name, value in made.environment.items():
            monkeypatch.setenv(name, value)
        yield made
