import pyarrow as pa
import pytest

from support.bigquery_reading import fetch, opened, version_of
from support.bigquery_stand_in import DATASET_URL, HANG_UP, LONG_AGO, PROJECT_URL, column
from tfshard.errors import UsageError
from tfshard.sources.queries.bigquery.query_jobs import is_ordered
from tfshard.sources.queries.stopping import stopped_by
from tfshard.storage.files import UnavailableError

SQL = "SELECT id, city FROM shop.sales"
VIEW = f"{DATASET_URL}.recent"
FROM_VIEW = "FROM `acme.shop.recent` AS tfshard_rows"
COLUMNS = [column("id", "INTEGER"), column("city", "STRING")]
ROWS = pa.table({"id": [3, 2, 1], "city": ["a", "b", None]})


@pytest.fixture
def server(server):
    server.put("result", COLUMNS, ROWS, numBytes=str(1 << 30))
    server.put("recent", COLUMNS[:1], ROWS[:0], type="VIEW")  # its metadata is out of date
    return server


def test_a_query_runs_once_as_written_and_its_result_is_read(server, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "other")
    assert version_of(PROJECT_URL, query=SQL) is None and server.paths == []
    assert fetch(PROJECT_URL, query=SQL, columns=["id"], where="id < 9") == ROWS.select(["id"])
    assert server.dry_runs == server.queries == [SQL]
    [job], [asked] = server.jobs.values(), server.sessions
    assert (job["jobReference"]["projectId"], asked.parent) == ("acme", "projects/acme")
    assert job["jobReference"]["location"] == "asia-east1"
    assert job["configuration"]["query"]["useLegacySql"] is False
    assert asked.read_session.table == "projects/acme/datasets/_anonymous/tables/result"
    assert asked.read_session.read_options.row_restriction == "`id` < 9"
    assert asked.max_stream_count == 8


def test_an_ordered_query_is_one_stream(server):
    result = opened(PROJECT_URL, query=f"{SQL} order\nby id DESC")
    assert len(result.streams) == server.sessions[0].max_stream_count == 1
    assert (result.snapshot.table, result.snapshot.version) == (PROJECT_URL, None)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT a FROM t ORDER /* why */ BY a LIMIT 5;", True),
        ("((SELECT a FROM t) UNION ALL (SELECT a FROM u) ORDER BY a)", True),
        ("WITH w AS (SELECT 1 AS a) (SELECT a FROM w ORDER BY a)", True),
        ("FROM t |> ORDER BY a", True),
        ("SELECT RANK() OVER (ORDER BY a) AS r FROM t ORDER BY r", True),
        ("SELECT 'unclosed", True),
        (
            "SELECT RANK() OVER (PARTITION BY f(b) ORDER BY a), ARRAY_AGG(a ORDER BY b) FROM t",
            False,
        ),
        ("SELECT 'ORDER BY', `order by` FROM t -- ORDER BY a", False),
    ],
)
def test_only_the_order_of_rows_counts_as_an_order(sql, expected):
    assert is_ordered(sql) is expected


@pytest.mark.parametrize("statement", ["DELETE", "SCRIPT", "CREATE_TABLE_AS_SELECT", None])
def test_only_a_select_runs(server, statement):
    server.statement_type = statement
    with pytest.raises(UsageError, match=f'takes this for "{statement}". Nothing was run'):
        opened(PROJECT_URL, query=SQL)
    assert server.queries == []


@pytest.mark.parametrize("where", ["citty = 'a'", "id = 'one'"])
@pytest.mark.parametrize(("url", "query"), [(PROJECT_URL, SQL), (VIEW, None)])
def test_a_wrong_where_fails_before_a_query_runs(server, url, query, where):
    with pytest.raises(UsageError, match="--where"):
        opened(url, query=query, where=where)
    assert server.queries == []


@pytest.mark.parametrize(("url", "query"), [(PROJECT_URL, SQL), (VIEW, None)])
def test_a_sample_runs_up_no_bill(server, url, query):
    result = opened(url, query=query, sample_rows=10)
    assert (result.schema, result.streams) == (ROWS.schema, [])
    [warning] = result.warnings
    assert "checked but not run" in warning and "It would scan 5" in warning
    assert server.queries == server.sessions == []


def test_a_view_is_asked_for_only_what_is_needed(server, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "payer")
    table = fetch(VIEW, columns=["city"], where="city IN ('a', 'b') AND city <> 'A'")
    assert table == ROWS.select(["city"])
    # Its text may ignore case, and then <> 'A' would drop 'a'.
    assert server.queries == [f"SELECT `city` {FROM_VIEW} WHERE `city` IN ('a', 'b')"]
    assert [job["jobReference"]["projectId"] for job in server.jobs.values()] == ["payer"]


def test_a_view_has_no_past(server):
    with pytest.raises(UsageError, match="is a view or an external table, which --as-of"):
        opened(VIEW, as_of=LONG_AGO)


def test_a_lost_answer_does_not_run_the_query_twice(server):
    server.api_faults = [None, HANG_UP]
    assert fetch(PROJECT_URL, query=SQL) == ROWS
    assert server.queries == [SQL] and server.api_faults == []


@pytest.mark.parametrize(
    ("reason", "error", "advice"),
    [
        ("invalidQuery", UsageError, "Correct the query."),
        ("responseTooLarge", UsageError, "CREATE TABLE ... AS SELECT"),
        ("backendError", UnavailableError, "Run the same command again."),
    ],
)
def test_a_failed_job_is_explained_and_not_run_again(server, reason, error, advice):
    server.job_error = {"reason": reason, "message": "It went\nwrong."}
    with pytest.raises(error, match=f"^{PROJECT_URL}: the query failed: It went wrong. .*{advice}"):
        opened(PROJECT_URL, query=SQL)
    assert server.queries == [SQL] and server.sessions == []


def test_a_job_that_nobody_waits_for_is_cancelled(server):
    def interrupt():
        raise KeyboardInterrupt

    server.job_state = "RUNNING"
    with pytest.raises(KeyboardInterrupt), stopped_by(interrupt):
        opened(PROJECT_URL, query=SQL)
    assert server.paths[-1].endswith(f"/jobs/{min(server.jobs)}/cancel")
