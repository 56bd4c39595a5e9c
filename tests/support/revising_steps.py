"""The steps of a delete and a compaction, called as the Beam graph calls them.

tests/job/revising/test_promises.py holds this scheduler to the graph's output.
"""

from support.steps import Call, _main, _merged, _tagged, once
from tfshard.pipelines import launch
from tfshard.pipelines.job import Job
from tfshard.pipelines.revising import compaction_of, dataset_of, deletion_of
from tfshard.transforms import measuring, revising, writing
from tfshard.writer.summary import merge_sums


def delete(path, where, run=once, **options):
    """`run` is handed each step as a function without arguments. Gives the RunState."""
    return _revise(deletion_of, path, run, options | {"where": where})


def compact(path, run=once, **options):
    return _revise(compaction_of, path, run, options)


def _revise(reviser_of, path, run, options):
    job = Job.of(options | {"output": path, "workers": 1})
    _, output, parent = dataset_of(job)
    reviser, context = reviser_of(job, parent), launch._prepare(job, None)

    def call(step, *arguments):
        return run(Call(step, (*arguments, context)))

    def each(step, keyed, *arguments):
        return [result for _, value in keyed for result in call(step, value, *arguments)]

    with launch._tidy(output, context):
        started = call(revising.start_step, output, reviser, False)
        (revision,) = _tagged(started, "revision")
        replacements = each(revising.examine_step, _main(started), revision)
        planned = call(revising.plan_step, revision, replacements[::-1])
        shards = each(writing.write_step, _main(planned), *_tagged(planned, "writer"))
        for pending in _tagged(planned, "pending"):
            tasks = call(revising.plan_measuring_step, pending, shards)
            sums = each(measuring.measure_step, tasks, *_tagged(planned, "measurer"))
            call(revising.commit_step, pending, shards, _merged(merge_sums, sums))
    return context.state
