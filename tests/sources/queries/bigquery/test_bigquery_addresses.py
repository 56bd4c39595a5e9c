from datetime import UTC, datetime

import pytest

from support.bigquery_reading import opened, request_for, version_of
from tfshard.errors import UsageError
from tfshard.sources.queries.bigquery.addresses import ProjectQuery, TableName, target_of


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("my-project.shop.sales", ("my-project", "shop", "sales")),
        ("my-project:shop.sales/", ("my-project", "shop", "sales")),
        ("example.com:acme.Shop_1.sales", ("example.com:acme", "Shop_1", "sales")),
        ("eu.example.com:acme:shop.sales", ("eu.example.com:acme", "shop", "sales")),
        ("123456.shop.étude 2-販売", ("123456", "shop", "étude 2-販売")),
    ],
)
def test_a_url_names_a_table(rest, expected):
    assert target_of(request_for(f"bigquery://{rest}")) == TableName(*expected)


@pytest.mark.parametrize("project", ["acme", "example.com:acme"])
def test_a_url_names_the_project_of_a_query(project):
    request = request_for(f"bigquery://{project}", query="SELECT 1")
    assert target_of(request) == ProjectQuery(project, "SELECT 1")


@pytest.mark.parametrize(
    "rest",
    ["", "shop.sales", "acme/shop/sales", "acme..sales", "a.b.c.d", "Acme.b.c", "a.b.c/../d"],
)
def test_a_malformed_url_is_shown_the_forms(rest):
    with pytest.raises(UsageError, match="expected bigquery://PROJECT.DATASET.TABLE, or"):
        target_of(request_for(f"bigquery://{rest}"))


@pytest.mark.parametrize("rest", ["me:hunter2@acme.shop.sales", "acme.shop.sales?key=hunter2"])
def test_a_password_is_refused_and_not_shown(rest):
    with pytest.raises(UsageError) as caught:
        target_of(request_for(f"bigquery://{rest}"))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("name", ["sales$20260101", "sales@123", "sales_*", "a`b", "a\nb"])
def test_decorators_and_wildcards_are_refused(name):
    with pytest.raises(UsageError, match="Use --where for a partition"):
        target_of(request_for(f"bigquery://acme.shop.{name}"))


@pytest.mark.parametrize(
    ("rest", "options", "message"),
    [
        ("acme", {}, "names only a project. Add --query"),
        ("acme", {"table": "shop.sales"}, "Name the table in the URL"),
        ("acme.shop.sales", {"partition_by": "id"}, "--partition-by is not for BigQuery"),
        ("acme.shop.sales", {"query": "SELECT 1"}, "give bigquery://acme as the input"),
        ("acme.shop.sales", {"as_of": 3}, "no numbered versions"),
        ("acme.shop.sales", {"as_of": datetime(9000, 1, 1, tzinfo=UTC)}, "is in the future"),
        ("acme", {"query": "SELECT 1", "as_of": 3}, "FOR SYSTEM_TIME AS OF"),
    ],
)
def test_options_that_do_not_fit_are_refused_before_any_request(server, rest, options, message):
    for step in (version_of, opened):
        with pytest.raises(UsageError, match=message):
            step(f"bigquery://{rest}", **options)
    assert server.paths == []
