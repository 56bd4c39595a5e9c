import pyarrow as pa
import pytest
from adbc_driver_postgresql import dbapi

from support import steps
from support.jobs import columns, manifest_of
from tfshard.errors import DataError

pytestmark = pytest.mark.full
EXACT = """
SELECT n::numeric(20, 8) AS price, n AS any_number, 4000000000::oid AS object,
    '1 month 2 days 3 s'::interval AS span, md5(n::text)::uuid AS id, to_jsonb(n) AS document,
    ARRAY[1, NULL]::int[] AS counts, '2026-01-31'::date AS day
FROM unnest(ARRAY[1.5, -0.00000001, 10000, 0, 100000000.0001, NULL]) AS n
"""


def write(server, query, output):
    with dbapi.connect(server.url()) as connection, connection.cursor() as cursor:
        cursor.execute(query)
        steps.write(cursor, output)


@pytest.mark.parametrize("query", [EXACT, f"{EXACT} WHERE false"], ids=["rows", "none"])
def test_a_cursor_gives_what_its_query_gives_by_url(server, tmp_path, query):
    write(server, query, tmp_path / "cursor")
    steps.convert(server.url(), tmp_path / "url", query=query)
    schema = manifest_of(tmp_path / "cursor").schema
    assert schema == manifest_of(tmp_path / "url").schema
    assert next(iter(schema)).type == pa.decimal128(20, 8)
    assert columns(tmp_path / "cursor") == columns(tmp_path / "url")


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("12.34::money", "would change"),
        ("ARRAY['10.0.0.1'::inet]", "would change"),
        ("int4range(1, 3)", "would change"),
        ("NULL::item", "would change"),
        ("'infinity'::date", "infinity"),
        ("'-infinity'::timestamptz", "infinity"),
        ("'24:00'::time", "24:00:00"),
        ("'NaN'::numeric(5, 2)", "NaN"),
    ],
)
def test_what_the_driver_changes_is_refused_by_name(server, tmp_path, value, reason):
    with pytest.raises(DataError, match=f'the cursor, column "x": .*{reason}'):
        write(server, f"SELECT {value} AS x", tmp_path / "out")
    assert not (tmp_path / "out").exists()
