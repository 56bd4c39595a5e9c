"""Reads BigQuery through the QuerySource interface, as a job does."""

import pickle

import pyarrow as pa

from tfshard.sources.queries.bigquery.source import SOURCE
from tfshard.sources.queries.query_source import QueryRequest
from tfshard.where.parsing import parse_condition


def request_for(url, where=None, columns=None, **options):
    columns = None if columns is None else frozenset(columns)
    return QueryRequest(url, where=where and parse_condition(where), columns=columns, **options)


def version_of(url, **options):
    return SOURCE.version(request_for(url, **options))


def opened(url, **options):
    return SOURCE.open_streams(request_for(url, **options), None)


def batches_of(result, request=None):
    for stream in pickle.loads(pickle.dumps(result.streams)):
        for batch in SOURCE.read(stream, result.schema, request or QueryRequest("")):
            assert batch.schema.equals(result.schema, check_metadata=True)
            yield batch


def fetch(url, **options):
    """Returns what the source gives, to which the job's own filter has not been applied."""
    result = opened(url, **options)
    return pa.Table.from_batches(batches_of(result, request_for(url, **options)), result.schema)
