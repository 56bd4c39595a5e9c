"""A conversion's steps, called as the Beam graph calls them but without its start-up time.

tests/faults/test_repeated_steps.py holds this scheduler to the graph's output.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from apache_beam.pvalue import TaggedOutput

from tfshard import storage
from tfshard.job.finding_inputs import find_inputs
from tfshard.job.finding_labels import merge_names
from tfshard.job.listing_tasks import within_limit
from tfshard.job.named_splits import normalized
from tfshard.job.queries.query import Query, query_of
from tfshard.job.spool import spooled_inputs
from tfshard.job.sync.moved_where import run_where_check
from tfshard.job.sync.starting import splits_by_row_number
from tfshard.job.table_survey import merge_surveys
from tfshard.pipelines import launch
from tfshard.pipelines.job import Job
from tfshard.transforms import (
    deduplicating,
    fetching,
    indexing,
    listing,
    measuring,
    packing,
    surveying,
    sync_start,
    sync_statistics,
    writing,
)
from tfshard.writer import shuffle
from tfshard.writer.summary import merge_summaries, merge_sums


@dataclass(frozen=True)
class Call:
    func: Callable
    arguments: tuple

    def __call__(self):
        return _finished(self.func(*self.arguments))


def once(step):
    return step()


def convert(inputs, output, run=once, **options):
    """`run` is handed each step as a function without arguments, and gives its result."""
    job = Job.of(options | {"inputs": inputs, "output": output, "workers": 1})
    context, output = launch._prepare(job, None), storage.normalize(job.output)
    if query := query_of(job.inputs, context):
        with ExitStack() as context.state.held:
            return _convert(query, None, output, replace(context, is_spooled=True), run)
    paths = normalized(job.inputs)
    return _convert(paths, find_inputs, output, context, run)


def write(data, output, run=once, **options):
    """The steps of `tfshard.write`."""
    job = Job.of(options | {"output": output, "workers": 1})
    context = replace(launch._prepare(job, None), is_spooled=True)
    output = storage.normalize(job.output)
    with launch._spool(job, output, context) as spool:
        state = _convert(spool.add_splits(data, context, []), spooled_inputs, output, context, run)
        run(Call(spool.attempt.discard, ()))
    return state


def list_inputs(paths, output, context, run=once):
    """The steps of the listing. Gives the tagged JobStart, and the keyed groups."""
    gathered = _list_folders(paths, output, context, run)
    return run(Call(listing.start_listed_step, (gathered, None, context)))


def _list_folders(paths, output, context, run):
    def each(step, keyed):
        return [result for _, value in keyed for result in run(Call(step, (value, context)))]

    first = run(Call(listing.list_step, (paths, output, context)))
    parts = each(listing.list_rest_step, each(listing.list_more_step, first))
    return "", within_limit(some for _, some in reversed(parts))


def _start_sync(paths, output, context, run):
    def call(step, *arguments):
        return run(Call(step, arguments))

    gathered = _list_folders(paths, output, context, run)
    listed = call(sync_start.join_listing_step, gathered, output, context)
    checks = call(sync_start.plan_where_checks_step, listed, context)
    differing = [url for _, check in checks for url in call(run_where_check, check, context)]
    outputs = call(sync_start.start_sync_step, listed, differing, context)
    (started,) = _tagged(outputs, "started")
    if splits_by_row_number(context.options):
        tasks = call(sync_start.plan_hashing_step, started)
        saved = [x for _, task in tasks for x in call(sync_start.hash_step, task, started, context)]
        started = call(sync_start.keep_splits_step, started, saved[::-1], context)
    return [TaggedOutput("started", started), *_main(outputs)]


def _convert(inputs, find, output, context, run):
    def call(step, *arguments):
        return run(Call(step, arguments))

    def each(step, keyed, *arguments):
        return [result for _, value in keyed for result in call(step, value, *arguments, context)]

    with launch._tidy(output, context):
        if context.options.sync:
            listed = _start_sync(inputs, output, context, run)
        elif find is find_inputs:
            listed = list_inputs(inputs, output, context, run)
        elif isinstance(inputs, Query):
            opened = call(fetching.open_step, [inputs], output, context)
            (fetch,) = _tagged(opened, "fetch")
            streams = each(fetching.fetch_step, _main(opened), fetch)
            listed = call(fetching.start_fetched_step, fetch, streams[::-1], context)
        else:
            listed = call(listing.start_step, inputs, find, output, context)
        (started,) = _tagged(listed, "started")
        segments = each(surveying.cut_step, _main(listed), started)
        surveyed = each(surveying.survey_step, segments, started)
        surveys = each(surveying.settle_step, _grouped(surveyed), started)
        plan = call(surveying.plan_job_step, started, _merged(merge_surveys, surveys), context)
        segments = [
            one for keyed in _grouped(segments) for one in surveying.slice_step(keyed, plan)
        ]
        if context.finds_labels:
            names = _merged(merge_names, each(surveying.find_labels_step, segments, plan)[::-1])
            plan = call(surveying.number_labels_step, plan, names, context)
        forecasts = each(writing.forecast_step, segments, plan)
        tasks = call(writing.plan_tasks_step, plan, forecasts, context)
        sent = [one for keyed in _grouped(segments) for one in writing.assign_step(keyed, tasks)]
        assigned = [(key, one) for key, (one,) in map(writing.gather_step, _grouped(sent))]
        encoded = each(writing.encode_step, assigned, plan, tasks)
        staged, summaries, found = _tagged(encoded, "parts"), _tagged(encoded, "summaries"), []
        if context.options.dedup:
            runs = _tagged(encoded, "runs")[::-1]
            files = call(deduplicating.plan_earlier_step, plan, context)
            keys = list(map(deduplicating.keys_step, runs))
            earlier = each(deduplicating.earlier_step, files, plan)
            buckets = call(deduplicating.plan_search_step, plan, context, keys, earlier)
            (search,) = _tagged(buckets, "search")
            found = each(deduplicating.search_step, _main(buckets)[::-1], plan, search)
            left = each(deduplicating.drop_step, runs, plan, search, found)
            staged, summaries = _main(left), _tagged(left, "summaries")
        if context.options.shuffle:
            parts = [keyed for one in staged for keyed in shuffle.by_bucket(one)]
            for _ in range(shuffle.ROUNDS):
                tasks = [task for bucket in _grouped(parts) for task in writing._plan_round(bucket)]
                parts = each(writing.spread_step, tasks, plan)
            sorts = [(key, task) for key, (task,) in map(writing._plan_sort, _grouped(parts))]
            staged = each(writing.sort_step, sorts, plan)
        if context.options.pack:
            counts = [x for parts in staged for x in call(packing.count_values_step, parts, plan)]
            tasks = call(packing.plan_packing_step, plan, counts[::-1], context)
            packed = each(packing.pack_step, tasks, plan)
            staged, summaries = _main(packed), summaries + _tagged(packed, "summaries")
        summary = _merged(merge_summaries, summaries)
        results = _main(encoded)
        planned = call(writing.plan_shards_step, plan, summary, results, staged, found, context)
        shards = each(writing.write_step, _main(planned), *_tagged(planned, "writer"))
        pending = _tagged(planned, "pending")
        if context.options.sync and pending:
            tasks = call(sync_statistics.plan_measuring_step, *pending, shards, plan, context)
            sums = each(measuring.measure_step, _main(tasks), *_tagged(tasks, "measurer"))
            merged = _merged(merge_sums, sums[::-1])
            pending = [
                call(sync_statistics.total_step, one, merged, plan)
                for one in _tagged(tasks, "pending")
            ]
        call(writing.commit_step, plan, pending, shards, output, context)
    return context.state


def index(path, output=None, dali=False, **options):
    """The steps of `tfshard index`. Gives the index files that a repair wrote."""
    output = output or launch.index_folder(str(path), storage.Store(options.get("storage_options")))
    job = Job.of(options | {"inputs": path, "output": output, "workers": 1})
    context, output = launch._prepare(job, None), storage.normalize(job.output)
    with launch._tidy(output, context, resumable=False):
        listed = list(indexing.list_step(storage.normalize(path), output, dali, context))
        for started in _tagged(listed, "started"):
            steps = (indexing.adopt_step(task, started, context) for _, task in _main(listed))
            indexing.commit_step(started, [one for step in steps for one in step], context)
        repairs = _tagged(listed, "repairs")
        return [url for _, task in repairs for url in indexing.repair_step(task, context)]


def _finished(result):
    return list(result) if hasattr(result, "__next__") else result


def _tagged(results, tag):
    return [each.value for each in results if isinstance(each, TaggedOutput) and each.tag == tag]


def _main(results):
    return [each for each in results if not isinstance(each, TaggedOutput)]


def _merged(merge, keyed):
    return [(key, merge(values)) for key, values in _grouped(keyed)]


def _grouped(keyed):
    groups = {}
    for key, value in keyed:
        groups.setdefault(key, []).append(value)
    return groups.items()
