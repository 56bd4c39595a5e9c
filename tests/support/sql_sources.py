"""Reading a QuerySource as a job does, without a job."""

import pickle
import traceback
from contextlib import ExitStack

import pyarrow as pa

from tfshard.sources.queries.query_source import QueryRequest
from tfshard.where.binding import bind
from tfshard.where.evaluation import matching_rows
from tfshard.where.parsing import parse_condition


def request(url, where=None, columns=None, **options):
    where = where and parse_condition(where)
    columns = None if columns is None else frozenset(columns)
    return QueryRequest(str(url), where=where, columns=columns, **options)


def read_streams(source, opened, asked, streams=None):
    batches = []
    for stream in pickle.loads(pickle.dumps(opened.streams if streams is None else streams)):
        batches += source.read(stream, opened.schema, asked)
    assert all(batch.schema == opened.schema for batch in batches)
    return pa.Table.from_batches(batches, opened.schema)


def fetch(source, url, is_local=True, **options):
    """Returns the OpenQuery, and all the rows that the server gives."""
    asked = request(url, **options)
    with ExitStack() as held:
        opened = source.open_streams(asked, held if is_local else None)
        return opened, read_streams(source, opened, asked)


def ids_sent_and_matching(source, url, everything, where, **options):
    """Returns the `id`s that the server sends for a condition, and those that truly meet it."""
    [batch] = everything.combine_chunks().to_batches()
    matches = matching_rows(bind(parse_condition(where), batch.schema, "t"), batch)
    sent = fetch(source, url, where=where, **options)[1]
    return sent["id"].to_pylist(), batch.filter(matches)["id"].to_pylist()


def all_text_of(error):
    """Returns what could be shown of an error, with the errors that it hides."""
    if error is None:
        return ""
    own = "".join(traceback.format_exception_only(error)) + repr(error)
    return own + all_text_of(error.__cause__) + all_text_of(error.__context__)
