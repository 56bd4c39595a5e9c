"""A listing that is spread over tasks must start the very job that one worker's listing does."""

import gzip
import math
import pickle
import random
from collections import Counter
from unittest import mock

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

import tfshard
from support import steps
from support.file_trees import grow_tree
from support.jobs import columns, files_in, manifest_of, small_pieces, text_file
from support.stores import bucket
from tfshard.errors import ConflictError, DataError, NotFoundError, TfshardError
from tfshard.job import few_inputs, listing_merge, listing_tasks
from tfshard.job.context import JobContext
from tfshard.job.finding_inputs import find_inputs
from tfshard.job.start import start_job
from tfshard.option_values import parse_inputs
from tfshard.options import Options
from tfshard.pipelines.runner import _run_locally
from tfshard.sources.listing.inputs import list_inputs
from tfshard.storage import Store
from tfshard.storage.files import UnavailableError
from tfshard.transforms import ReadTables, listing


@pytest.fixture
def tiny_tasks(monkeypatch):
    """Spreads a few files over all rounds, and gives a mock of the way back to one worker."""
    monkeypatch.setattr(listing_tasks, "ROUNDS", ((4, 3), (5, 2), (math.inf, 0)))
    monkeypatch.setattr(listing_tasks, "_PARCEL_CHUNKS", 2)
    monkeypatch.setattr(listing_tasks, "_UNSPOOLED_BYTES", 3000)
    monkeypatch.setattr(few_inputs, "_FEW_ENTRIES", 0)
    monkeypatch.setattr("tfshard.job.input_chunks._CHUNK_FILES", 3)
    monkeypatch.setattr("tfshard.job.input_chunks._FILES_PER_ARRAY", 4)
    monkeypatch.setattr("tfshard.sources.listing.choosing._SAMPLE_FILES", 3)
    monkeypatch.setattr("tfshard.sources.listing.walking._FILES_AT_ONCE", 4)
    monkeypatch.setattr(listing_merge, "find_inputs", serial := mock.Mock(wraps=find_inputs))
    return serial


@pytest.fixture
def clips(tmp_path):
    for number in range(60):
        text_file(tmp_path / f"in/{number % 2}/{number % 6}/{number}.wav", "x" * number)
    return tmp_path / "in"


def pickling(step):
    return pickle.loads(pickle.dumps(step()))


def outcome(list_job, paths, output, options):
    """All that the listing hands to the rest of the job, or its error."""
    context = JobContext.of(Options.of(options))
    try:
        started, *groups = list_job(paths, output, context)
    except TfshardError as error:
        return type(error), str(error)
    started, lines = started.value, None
    groups = [(key, g.number, list(g.inputs), g.partition_bytes) for key, g in groups]
    if attempt := started.attempt:
        packed = context.store.read_bytes(attempt.staged(started.inputs.lists[0]))
        lines = gzip.decompress(packed).split(b"\n")
    for each in filter(None, [attempt, context.state.spool]):
        each.discard()
    return started.inputs, started.warnings, started.history, started.done, groups, lines


def on_one_worker(paths, output, context):
    return listing.start_step(paths, find_inputs, output, context)


def in_tasks(paths, output, context):
    return steps.list_inputs(paths, output, context, pickling)


def test_random_trees_are_listed_as_by_one_worker(tmp_path, tiny_tasks, monkeypatch):
    small_pieces(monkeypatch, 400)
    monkeypatch.setattr(listing_tasks, "run_task", ran := mock.Mock(wraps=listing_tasks.run_task))
    old = text_file(tmp_path / "old.csv", "a,b\n1,2\n")
    rounds = Counter()
    for seed in range(100):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        folder.mkdir()
        paths = grow_tree(rng, folder / "in")
        output = rng.choice([None, *map(str, [folder / "out", folder / "in/b9"] * 2)])
        options = {"format": rng.choice([None, None, None, "files", "csv"])}
        if output and rng.random() < 0.3:
            steps.convert(old, output)
            text_file(folder / output / "mine.csv", "a,b\n1,2\n")
            options[rng.choice(["overwrite", "append"])] = True
            paths += [output] * (rng.random() < 0.3)
        elif rng.random() < 0.1:
            options["zip"] = str(old)
        ran.reset_mock()
        tiny_tasks.reset_mock()
        expected = outcome(on_one_worker, paths, output, options)
        assert outcome(in_tasks, paths, output, options) == expected, seed
        if not tiny_tasks.called:
            rounds[max(len(call.args[0].position) for call in ran.mock_calls)] += 1
    assert rounds[0] > 5 and rounds[1] > 5 and rounds[2] > 25


@pytest.mark.parametrize("extension", ["wav", "csv"])
@pytest.mark.parametrize("how", ["by path", "named", "stray"])
def test_tasks_give_files_the_splits_that_one_worker_does(tmp_path, tiny_tasks, how, extension):
    splits = ("test", "train", "val")
    for number in range(60):
        text_file(tmp_path / f"in/{splits[number % 3]}/{number % 4}/{number}.{extension}", "a\n1\n")
    paths, options = [str(tmp_path / "in")], {"split_from_path": how != "named"}
    if how == "named":
        paths = list(parse_inputs({split: tmp_path / "in" / split for split in splits}))
    if how == "stray":
        text_file(tmp_path / f"in/unsorted/0.{extension}", "a\n1\n")
    found = outcome(in_tasks, paths, None, options)
    assert tiny_tasks.called == (how == "stray")
    assert found == outcome(on_one_worker, paths, None, options)
    if how == "stray":
        assert "unsorted/0." in found[1]
    else:
        files = [each for group in found[4] for each in group[2]]
        assert len(files) == 60 and all(f"/in/{each.split}/" in each.file.url for each in files)


def test_a_remote_store_lists_random_trees_as_a_disk_does(tmp_path, tiny_tasks):
    store, prefix = Store(), f"memory://{tmp_path.name}"

    def urls(paths):
        result = outcome(in_tasks, paths, None, {"format": "files"})
        groups = result[4] if len(result) > 2 else []
        return [each.file.url.removeprefix(prefix) for group in groups for each in group[2]]

    for seed in range(25):
        paths = grow_tree(random.Random(seed), root := tmp_path / str(seed))
        for path in sorted(root.rglob("*"), reverse=True):  # a bucket has only plain files
            if path.is_symlink() or path.is_fifo():
                path.unlink()
            elif path.is_file():
                store.write_bytes(f"{prefix}{path}", b"")
            elif not any(path.iterdir()):
                path.rmdir()
        assert urls([prefix + path for path in paths]) == urls(paths), seed
    store.delete([file.url for file in store.walk(prefix)])


def test_beam_writes_the_dataset_of_one_workers_listing(tmp_path, clips, request):
    tfshard.convert(clips, tmp_path / "plain", shuffle=True)
    serial = request.getfixturevalue("tiny_tasks")
    with mock.patch("tfshard.job.input_chunks._FILES_PER_ARRAY", 4096):
        tfshard.convert(clips, tmp_path / "spread", shuffle=True)
    plain, spread = files_in(tmp_path / "plain"), files_in(tmp_path / "spread")
    (path,) = manifest_of(tmp_path / "plain").inputs.lists
    assert gzip.decompress(plain.pop(path)) == gzip.decompress(spread.pop(path))
    assert plain == spread and not serial.called


def test_a_job_that_only_reads_is_spread_too(clips, tiny_tasks):
    def build(pipeline):
        batches = pipeline | ReadTables(clips)
        sizes = batches | beam.FlatMap(lambda batch: map(len, batch["bytes"].to_pylist()))
        assert_that(sizes, equal_to(list(range(60))))

    _run_locally(build, [])
    assert not tiny_tasks.called


def test_one_large_branch_is_shared_out_again(tmp_path, tiny_tasks):
    for name in [*(f"a/{n}" for n in range(5)), *(f"b/{n}/{m}" for n in range(9) for m in "xyz")]:
        text_file(tmp_path / f"in/{name}.wav", "")
    counts = []

    def run(step):
        results = step()
        if step.func is listing.start_listed_step:
            parts = step.arguments[0][1]
            counts.extend(sum(c.count for p in part.parcels for c in p) for part in parts)
        return results

    steps.list_inputs([str(tmp_path / "in")], None, JobContext.of(Options.of({})), run)
    assert sum(counts) == 32 and max(counts) <= 12


def test_what_passes_through_beam_stays_within_its_share(tmp_path, clips, tiny_tasks, monkeypatch):
    monkeypatch.setattr(listing_tasks, "_UNSPOOLED_BYTES", 0)
    gathered = []

    def run(step):
        if step.func is listing.start_listed_step:
            gathered.extend(
                p for part in step.arguments[0][1] if part.position for p in part.parcels
            )
        return step()

    steps.convert(clips, tmp_path / "out", run)
    assert {type(parcel) for parcel in gathered} == {listing_tasks.SavedParcel}
    assert len(columns(tmp_path / "out")["path"]) == 60 and not (tmp_path / "out/_staging").exists()


def test_a_waiting_part_that_was_changed_is_not_unpickled(tmp_path, clips, tiny_tasks, monkeypatch):
    monkeypatch.setattr(listing_tasks, "_UNSPOOLED_BYTES", 0)

    def run(step):
        if step.func is listing.start_listed_step:
            next((tmp_path / "out/_staging").glob("*/*")).write_bytes(pickle.dumps([]))
        return step()

    with pytest.raises(TfshardError, match="staging file is damaged"):
        steps.convert(clips, tmp_path / "out", run)
    steps.convert(clips, tmp_path / "out")
    assert len(columns(tmp_path / "out")["path"]) == 60


def test_too_much_for_beam_is_listed_by_one_worker(clips, tiny_tasks, monkeypatch):
    expected = outcome(on_one_worker, [str(clips)], None, {})
    monkeypatch.setattr(listing_tasks, "MOST_GATHERED_BYTES", 5000)
    assert outcome(in_tasks, [str(clips)], None, {}) == expected and tiny_tasks.called


@pytest.mark.parametrize(
    ("names", "must_spread"),
    [
        (["0/0.zip"], True),
        (["raw.zip"], True),
        (["3/other.csv.zip", "3/other.csv.xz"], True),
        (["3/19.csv", "3/19.csv.zip"], False),
        (["0/0.csv.zip"], False),
        (["0/0.txt", "0/0.txt.zip"], False),
        (["z/z", "z.zip"], False),
        (["0/0", "0.zip"], False),
        (["3/3.csv", "3.csv.zip"], False),
    ],
)
def test_an_archive_among_tables_needs_one_worker_only_if_it_is_unpacked_there(
    tmp_path, tiny_tasks, names, must_spread
):
    for name in [*(f"{number % 4}/{number}.csv" for number in range(40)), *names]:
        text_file(tmp_path / "in" / name, "a,b\n1,2\n")
    paths = [str(tmp_path / "in")]
    assert outcome(in_tasks, paths, None, {}) == outcome(on_one_worker, paths, None, {})
    if must_spread:
        assert not tiny_tasks.called
        assert len(listing_tasks.list_first(paths, None, JobContext.of(Options.of({})))) > 1


def test_a_job_that_may_have_nothing_to_write_writes_nothing(tmp_path, clips, tiny_tasks):
    steps.convert(clips, out := tmp_path / "out")
    text_file(tmp_path / "mine/notes.txt", "")
    with mock.patch.object(Store, "create", side_effect=AssertionError):
        for options in {}, {"overwrite": True}, {"append": True}:
            assert steps.convert(clips, out, **options).unchanged
        for refused in out, tmp_path / "mine":
            with pytest.raises(ConflictError):
                steps.convert(clips, refused, shuffle=True)
    assert not tiny_tasks.called


def test_a_failure_leaves_no_part_of_the_listing(tmp_path, tiny_tasks):
    for number in range(40):
        text_file(tmp_path / f"in/{number % 8}/{number}.csv", "a,b\n1,2\n")
    (link := tmp_path / "in/7/z.csv").symlink_to("nowhere")
    with pytest.raises(NotFoundError, match="leads to no file"):
        steps.convert(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    link.unlink()
    text_file(link, "a,b\n1,2\n1,2,3\n")
    with pytest.raises(DataError):
        steps.convert(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_repeated_task_changes_nothing(tmp_path, clips, tiny_tasks):
    steps.convert(clips, tmp_path / "once")
    done = []
    steps.convert(clips, tmp_path / "twice", lambda step: done.append(step) or [step(), step()][1])
    for late in done:
        late()
    assert files_in(tmp_path / "twice") == files_in(tmp_path / "once")
    assert not (tmp_path / "twice/_staging").exists()


@pytest.mark.parametrize("before", ["list_more_step", "list_rest_step", "start_listed_step"])
def test_a_twin_may_commit_while_the_inputs_are_listed(tmp_path, clips, tiny_tasks, before):
    out, files = tmp_path / "out", {}

    def run(step):
        if step.func is getattr(listing, before) and not files:
            steps.convert(clips, out)
            files.update(files_in(out))
        return step()

    assert steps.convert(clips, out, run).unchanged
    assert files_in(out) == files


def test_a_twin_may_commit_between_two_passes_over_the_listing(tmp_path, tiny_tasks, monkeypatch):
    monkeypatch.setattr(listing_tasks, "_UNSPOOLED_BYTES", 0)
    for number in range(20):
        text_file(tmp_path / f"in/{number % 4}/{number}.csv", "a,b\n1,2\n")

    def start_late(*arguments):
        monkeypatch.setattr(listing_merge, "start_job", start_job)
        steps.convert(tmp_path / "in", tmp_path / "out")
        return start_job(*arguments)

    monkeypatch.setattr(listing_merge, "start_job", start_late)
    assert steps.convert(tmp_path / "in", tmp_path / "out").unchanged
    assert not (tmp_path / "out/_staging").exists()


def test_a_start_that_is_retried_after_an_outage_lists_nothing_again(
    tmp_path, clips, tiny_tasks, monkeypatch
):
    monkeypatch.setattr(listing_tasks, "_UNSPOOLED_BYTES", 0)

    def run(step):
        if step.func is listing.start_listed_step:
            outage = mock.patch.object(Store, "write_bytes", side_effect=UnavailableError("down"))
            with outage, pytest.raises(UnavailableError):
                step()
        return step()

    steps.convert(clips, tmp_path / "out", run)
    assert len(columns(tmp_path / "out")["path"]) == 60 and not tiny_tasks.called
    assert not (tmp_path / "out/_staging").exists()


def test_an_append_heeds_a_first_commit_that_comes_after_its_listing(tmp_path, clips, monkeypatch):
    def start_late(*arguments):
        monkeypatch.undo()
        steps.convert(clips, tmp_path / "out")
        return listing_merge.start_job(*arguments)

    monkeypatch.setattr(listing_merge, "start_job", start_late)
    assert steps.convert(clips, tmp_path / "out", append=True).unchanged


def test_only_a_few_local_files_skip_the_tasks(clips, monkeypatch):
    assert few_inputs.are_few([str(clips), f"{clips}/*/0", f"{clips}/none"])
    assert not few_inputs.are_few(["memory://few"])
    monkeypatch.setattr(few_inputs, "_FEW_ENTRIES", 60)
    assert few_inputs.are_few([f"{clips}/0"])
    assert not few_inputs.are_few([str(clips)]) and not few_inputs.are_few([f"{clips}/*"])


@pytest.mark.full
def test_a_read_only_bucket_gives_its_refusal_and_no_warning(clips, tiny_tasks, caplog):
    with bucket("gs") as b:
        b.proxy.fault = lambda request: None if request.method == "GET" else 403
        with pytest.raises(TfshardError, match="cannot write"):
            steps.convert(clips, f"{b.url}/out", storage_options=b.options)
    assert not caplog.messages


@pytest.mark.full
def test_a_listing_may_wait_in_a_bucket(clips, tiny_tasks):
    with bucket("gs") as b:
        steps.convert(clips, out := f"{b.url}/out", storage_options=b.options)
        assert len(tfshard.open(out, storage_options=b.options)) == 60 and not tiny_tasks.called
        assert not Store(b.options).is_folder(f"{out}/_staging")


@pytest.mark.full
@pytest.mark.parametrize("kind", ["gs", "s3"])
def test_a_glob_costs_no_more_requests_than_its_folder(kind, tiny_tasks):
    with bucket(kind) as b:
        store, root = Store(b.options), f"{b.url}/in"
        urls = [f"{root}/{n}/{m}/{k}.wav" for n in (2, 10) for m in range(5) for k in (1, 9, 10)]
        for url in urls:
            store.write_bytes(url, b"x")
        identities = [(file.url, file.size, file.version) for file in map(store.stat, urls)]
        context = JobContext.of(Options.of({"storage_options": b.options}))
        b.proxy.delay = 0.01

        def spread(path):
            _, *groups = steps.list_inputs([path], None, context)
            return [each for _, group in groups for each in group.inputs]

        for listed in spread, lambda path: list_inputs(store, [path], None, None, []):
            counts = []
            for path in root, f"{root}/*/*/*.wav", f"{root}/**/*.wav", f"{root}/**", f"{root}/*":
                b.proxy.reset()
                assert [each.identity for each in listed(path)] == identities
                assert b.proxy.most_at_once > 1
                counts.append(len(b.proxy.requests))
            assert max(counts) == counts[0] < 13 + 8  # one for each folder, and none for a file
        assert not tiny_tasks.called
