import pickle
import sys

import google.auth
import pyarrow as pa
import pytest
from google.auth.exceptions import DefaultCredentialsError
from grpc import StatusCode

from support.bigquery_reading import batches_of, fetch, opened, version_of
from support.bigquery_stand_in import DATASET_URL, HANG_UP, PROJECT_URL, Break, column
from tfshard.errors import NotFoundError, StorageError, UsageError
from tfshard.extras import MissingExtraError
from tfshard.job.worker_settings import StoreWithSettings
from tfshard.storage.files import RefusedError, UnavailableError

URL = f"{DATASET_URL}.sales"
ROWS = pa.table({"id": range(9)})
ENDPOINTS = ("BIGQUERY_EMULATOR_HOST", "BIGQUERY_STORAGE_EMULATOR_HOST")


@pytest.fixture
def server(server):
    server.put("sales", [column("id", "INTEGER")], ROWS)
    return server


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv("TFSHARD_RETRY_SECONDS", "0.3")


def message_of(error_class, step):
    with pytest.raises(error_class) as caught:
        step()
    assert type(caught.value) is error_class and caught.value.__context__ is None
    return str(caught.value)


def test_a_broken_stream_goes_on_where_it_stopped(server):
    server.breaks = [
        Break(1),
        Break(0, StatusCode.RESOURCE_EXHAUSTED, "Too many bytes"),
        Break(2, StatusCode.INTERNAL, "Received RST_STREAM with error code 2"),
        Break(2, StatusCode.UNKNOWN, "Stream removed"),
    ]
    assert fetch(URL) == ROWS
    assert [offset for _, offset in server.reads] == [0, 2, 2, 6, 9]


def test_progress_renews_the_time_for_retries(server, monkeypatch):
    monkeypatch.setenv("TFSHARD_RETRY_SECONDS", "0.001")
    server.breaks = [Break(1)] * 5
    assert fetch(URL) == ROWS


def test_a_stream_that_keeps_breaking_is_given_up(server, impatient):
    server.breaks = [Break(1), *[Break(0)] * 1000]
    message = message_of(UnavailableError, lambda: fetch(URL))
    assert message.startswith(f"{URL}: cannot read: Connection reset by peer, for ")
    assert 2 < len(server.reads) < 20


def test_a_server_that_is_gone_is_unavailable(server, impatient):
    result = opened(URL)
    server.stop()
    assert "cannot read: no connection" in message_of(
        UnavailableError, lambda: list(batches_of(result))
    )
    assert "cannot look up the table: no connection" in message_of(
        UnavailableError, lambda: version_of(URL)
    )


def test_an_expired_session_is_not_tried_again(server):
    server.breaks = [Break(1, StatusCode.FAILED_PRECONDITION, "session expired at 06:00")]
    message = message_of(StorageError, lambda: fetch(URL))
    assert "session expired at 06:00. A read session ends after 6 hours" in message
    assert len(server.reads) == 1


@pytest.mark.parametrize("damage", ["count", "bytes"])
def test_damaged_rows_are_refused(server, damage):
    def alter(message):
        if damage == "count" and message.row_count:
            message.row_count += 1
        elif damage == "bytes":
            rows = message.arrow_record_batch
            rows.serialized_record_batch = rows.serialized_record_batch[:-20]

    server.alter_message = alter
    assert "sent damaged rows" in message_of(StorageError, lambda: fetch(URL))


def test_passing_failures_of_the_api_are_retried(server):
    server.api_faults = [(403, "rateLimitExceeded", "Slow"), HANG_UP, (500, "backendError", "Oh")]
    assert fetch(URL) == ROWS and len(server.paths) == 4


def test_a_missing_table_is_named(server):
    assert message_of(NotFoundError, lambda: version_of(f"{DATASET_URL}.Sales")) == (
        f"{DATASET_URL}.Sales: cannot look up the table: Not found: Table acme:shop.Sales. "
        "Check the name. Upper and lower case differ."
    )


@pytest.mark.parametrize(
    ("status", "advice"), [(401, "Run gcloud auth"), (403, "the role BigQuery Data Viewer")]
)
def test_a_refused_look_up_says_what_is_needed(server, status, advice):
    server.api_faults = [(status, "accessDenied", "Access Denied")]
    assert advice in message_of(RefusedError, lambda: opened(URL))
    assert len(server.paths) == 1


def test_a_refused_session_says_what_is_needed(server):
    server.session_fault = StatusCode.PERMISSION_DENIED, "no bigquery.readsessions.create"
    message = message_of(RefusedError, lambda: opened(URL))
    assert "Read Session User" in message and "GOOGLE_CLOUD_PROJECT" in message


def test_bad_sql_gets_the_words_of_the_server(server):
    server.api_faults = [(400, "invalidQuery", "Unrecognized name: x at [1:8]")]
    assert message_of(UsageError, lambda: opened(PROJECT_URL, query="SELECT x")) == (
        f"{PROJECT_URL}: cannot run the query: Unrecognized name: x at [1:8]. "
        "A query must be one SELECT in GoogleSQL."
    )


def test_missing_credentials_are_explained(monkeypatch):
    def find_none(scopes):
        raise DefaultCredentialsError("Your default credentials were not found. To set up, see")

    monkeypatch.setattr(google.auth, "default", find_none)
    for name in ENDPOINTS:
        monkeypatch.delenv(name, raising=False)
    assert message_of(RefusedError, lambda: version_of(URL)).startswith(
        f"{URL}: no credentials for Google Cloud: Your default credentials were not found. Run "
    )


@pytest.mark.parametrize("name", ENDPOINTS)
def test_half_an_emulator_is_refused(server, monkeypatch, name):
    monkeypatch.delenv(name)
    assert "Set both" in message_of(UsageError, lambda: version_of(URL))


@pytest.mark.parametrize("module", ["google.cloud.bigquery", "google.cloud.bigquery_storage_v1"])
def test_a_missing_extra_is_named_before_any_request(server, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=r"\[bigquery\]"):
        opened(PROJECT_URL, query="SELECT 1")
    assert server.paths == []


def test_the_endpoints_and_the_paying_project_are_sent_to_workers(server, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "example.com:payer")
    sent = pickle.dumps(StoreWithSettings())
    for value in (*(server.environment[name] for name in ENDPOINTS), "example.com:payer"):
        assert value.encode() in sent
