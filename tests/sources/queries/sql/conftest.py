import pytest

from support.postgres import postgres_server

TYPES = """
CREATE EXTENSION citext;
CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy');
CREATE DOMAIN price AS numeric(7, 2);
CREATE TYPE item AS (count int, cost numeric(5, 1), day date, tags int[]);
CREATE COLLATION no_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
"""


@pytest.fixture(scope="session")
def server():
    with postgres_server() as started:
        started.execute(TYPES)
        yield started
