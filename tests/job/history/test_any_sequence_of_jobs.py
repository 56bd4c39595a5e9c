"""Random sequences of jobs on one output, checked after each against a model of what it holds.

The inputs change, and some jobs are killed. Paths come in many spellings, and the user's own files
lie in and around the output. To try other seeds, set TFSHARD_TEST_SEEDS to a range, as in 100-400.
"""

import os
import random
import shutil
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow.compute as pc
import pytest

import tfshard
from support import revising_steps, steps
from support.changing_files import USERS, ChangingFiles, files_below, stamp
from support.dataset_model import (
    HEADER,
    Model,
    Row,
    assert_recounted,
    assert_splits_kept,
    rows_in,
)
from support.jobs import manifest_of, text_file
from support.operations import Died, Script, die, intercepted
from support.scene_routes import cut_small
from tfshard.checks.verify import verify
from tfshard.errors import ChangedError, GateError
from tfshard.format.ownership import referenced

SEEDS = range(*map(int, os.environ.get("TFSHARD_TEST_SEEDS", "0-18").split("-")))
ACTIONS_PER_SEED = 30
OUTPUT = Path("d/a")
NEIGHBOURS_ROWS = [(Row(1000, "nora", 1), "train"), (Row(1001, "nora", 2), "train")]
SPLIT = "train=0.6,test=0.4"
OPTION_SETS = [  # the seeds take turns
    {},
    {"split": SPLIT, "shard_size": 250},
    {"split": SPLIT, "split_key": "user", "compression": "gzip"},
    {"split": SPLIT, "shuffle": True},
    {"one_pass": True, "shard_size": 400},
    {"shard_size": 150},
]


def without_sevens(batch):
    return batch.filter(pc.not_equal(pc.bit_wise_and(batch["id"], 7), 7))


class World:
    """The files below the current folder, and what the dataset in d/a should hold."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.options = OPTION_SETS[seed % len(OPTION_SETS)]
        self.splitting = {k: v for k, v in self.options.items() if k.startswith("split")}
        self.model = Model(tuple(self.splitting.items()))
        self.inputs = ChangingFiles(random.Random(seed))
        self.rows, self.manifest = [], None  # as last found
        self.where = None  # of the last sync
        self.fate = Script()  # of the next job
        self.may_have_leftovers = False
        self.log, self.happened = [], Counter()
        for _ in range(3):
            self.inputs.add()
        other = text_file(Path("other.csv"), f"{HEADER}1000,nora,1\n1001,nora,2\n")
        steps.convert(other, "d/b")
        steps.convert(other, "a")  # where hop/../a would lead if hop were no link
        for link, target in {"latest": "d/a", "hop": "d/b", "in-link": "in", "all": "d"}.items():
            os.symlink(target, link)
        OUTPUT.mkdir()
        for path in files_below("."):
            self.inputs.keep(path)

    def output(self):
        whole = OUTPUT.absolute()
        spellings = ["d/a", "d/a/", "./d//a", "latest", "hop/../a", "all/a", "in/../d/a"]
        return self.random.choice([*spellings, str(whole), f"file://{whole}"])

    def some_inputs(self, chance_of_all=0.6):
        """Some spelling of some inputs, and their versions."""
        files = sorted(self.inputs.versions.values())
        folder = self.random.choice(["in", "in-link", "hop/../../in", str(Path("in").absolute())])
        if self.random.random() < chance_of_all:
            return [folder + self.random.choice(["", "/*", "/*.csv", "/**"])], files
        files = self.random.sample(files, min(len(files), self.random.randint(1, 2)))
        spellings = [f"{folder}/", "links/to-"]
        return [self.random.choice(spellings) + file.name for file in files], files

    def own_shards(self):
        """Some spelling of all the dataset's shards. Only the folder tells their splits."""
        output = self.output().rstrip("/")
        named = [f"{output}/{shard.path}" for shard in self.manifest.shards]
        spellings = [[output]] if self.splitting else [[output], [f"{output}/train-*"], named]
        return self.random.choice(spellings)

    def conversion(self, inputs, **options):
        sizing = {} if "shard_size" in self.options else {"num_shards": self.random.randint(1, 3)}
        options = self.options | sizing | {"max_bad_rows": 99} | options
        return partial(steps.convert, inputs, self.output(), **options)

    def run(self, job, after, keeps_splits=True):
        """Runs a job whose result is `after`. If it is killed, all or none of that must be so."""
        self.log.append((job.func.__name__, *job.args, job.keywords))
        with suppress(Died), intercepted(self.fate):
            job()
        has_committed = manifest_of(OUTPUT) != self.manifest
        if has_committed or not self.fate.dead:
            self.model = after
        if has_committed:
            self.happened[manifest_of(OUTPUT).commits[-1].action] += 1
            self.may_have_leftovers = False
        self.check(keeps_splits or not has_committed)

    def refuse(self, job, error, words):
        self.log.append((job.func.__name__, *job.args, job.keywords))
        with suppress(Died), intercepted(self.fate), pytest.raises(error, match=words):
            job()
        self.happened[f"refused: {words}"] += not self.fate.dead
        assert manifest_of(OUTPUT) == self.manifest
        self.check()

    def check(self, keeps_splits=True):
        theirs = self.inputs.stamps
        assert {path: stamp(path) for path in theirs} == theirs
        before, self.rows, self.manifest = self.rows, rows_in(OUTPUT), manifest_of(OUTPUT)
        manifest = self.manifest
        self.model.check(self.rows)
        if keeps_splits:
            assert_splits_kept(before, self.rows)
        assert_recounted(manifest.statistics, self.rows)
        assert verify(OUTPUT).problems == []
        for split in manifest.splits:
            names = [shard.path for shard in manifest.shards if shard.split == split]
            assert names == sorted(names)
        listed = sum(
            len((OUTPUT / path).read_text().splitlines()) for path in manifest.bad_rows.files
        )
        assert manifest.bad_rows.count == listed == self.model.bad_rows
        self.may_have_leftovers |= self.fate.dead
        if not self.may_have_leftovers:
            ours = {OUTPUT / path for path in (*referenced(manifest), "_manifest.json")}
            assert files_below(".") == ours | set(theirs)

    def change_inputs(self):
        files = self.inputs
        changes = [files.add, files.add, files.correct, files.correct, files.remove, files.rename]
        for change in self.random.choices(changes, k=self.random.randint(1, 3)):
            change()
            self.happened[change.__name__] += 1
        self.log.append(list(files.versions.values()))

    def leave_a_file(self):
        if not self.rows:
            return
        shard, commit = self.manifest.shards[0].path, self.manifest.commit
        name = self.random.choice(
            [
                f"backup_{shard}",
                f"{shard}.bak".replace("train", "old").replace("test", "old"),
                f"kept/{shard}",
                f"_index/copy_{shard}.idx",
                f"_index/{commit}.00007.idx",
                f"_bad_rows/{commit}.jsonl.txt",
                f"_statistics/{commit}.json",
                f"_dali/{shard}.idx",
                "notes.txt",
            ]
        )
        if not (path := OUTPUT / name).exists():
            path.parent.mkdir(exist_ok=True)
            shutil.copy(OUTPUT / shard, path)
            self.inputs.keep(path)

    def overwrite(self):
        inputs, files = self.some_inputs()
        forgets = self.random.random() < 0.5
        job = self.conversion(inputs, overwrite=True, forget_deletes=forgets)
        model = replace(self.model, deleted=frozenset()) if forgets else self.model
        self.happened["forget deletes"] += model != self.model
        self.run(job, model.made_from(files), keeps_splits=False)

    def append(self):
        inputs, files = self.some_inputs()
        job = self.conversion(inputs, append=True)
        if self.model.has_other_version_of(files):
            self.refuse(job, ChangedError, "has changed")
        else:
            self.run(job, self.model.appended(files))

    def sync(self):
        inputs, files = self.some_inputs(chance_of_all=0.85)
        start = self.random.randrange(5 * self.inputs.days)
        moved = [None, f"id >= {start}", f"id BETWEEN {start} AND {start + 35}", "score > -50"]
        self.where = self.random.choice([self.where, self.random.choice(moved)])
        job = self.conversion(inputs, sync=True, where=self.where)
        after, before = self.model.made_from(files, self.where), self.manifest
        if 2 * len(after.rows) < len(self.rows):
            if self.random.random() < 0.5:
                self.refuse(job, tfshard.DataError, "--allow-shrink")
                return
            job = partial(job, allow_shrink=True)
        self.run(job, after)
        if self.manifest != before and set(before.shards) & set(self.manifest.shards):
            commit = self.manifest.commits[-1]
            self.happened["sync kept a shard"] += commit.records_dropped > 0
            self.happened["sync left out a deleted row"] += commit.records_left_out > 0

    def fail_a_gate(self):
        self.inputs.add()
        name = f"in/day-{self.inputs.days - 1}.csv"
        mode = self.random.choice([{"sync": True, "allow_shrink": True}, {"append": True}])
        job = self.conversion(["in" if "sync" in mode else name], **mode)
        self.refuse(partial(job, expect={"min_records": 9999}), GateError, "min_records")

    def delete(self):
        choices = [("user", self.random.choice(USERS))] * 2
        choices.append(("id", self.random.randrange(10 * self.inputs.days)))
        feature, value = self.random.choice(choices)
        job, before = partial(revising_steps.delete, self.output()), self.rows
        self.run(partial(job, f"{feature} = {value!r}"), self.model.after_delete(feature, value))
        assert self.rows in (before, [x for x in before if getattr(x[0], feature) != value])

    def compact(self):
        size, before = self.random.choice([300, 700, "1MB"]), self.rows
        self.run(partial(revising_steps.compact, self.output(), shard_size=size), self.model)
        assert self.rows == before

    def convert_without_a_flag(self):
        other = {"seed": len(self.log), "shuffle": True, "one_pass": False}
        job = self.conversion(self.some_inputs()[0], **other)
        self.refuse(job, tfshard.ConflictError, "holds a dataset made from other")

    def append_to_itself(self):
        if self.rows:
            job = self.conversion(self.own_shards(), append=True)
            self.refuse(job, tfshard.UsageError, "would double its records")

    def rewrite_in_place(self):
        if not self.rows:
            return
        shuffled = {"shuffle": True, "one_pass": False}
        options, after = (
            self.random.choice([{}, shuffled, {"transform": without_sevens}]),
            self.model,
        )
        if "transform" in options:
            after = after.keeping(lambda row: row.id & 7 != 7)
        options = options | dict.fromkeys(self.splitting)
        self.run(self.conversion(self.own_shards(), overwrite=True, **options), after)

    def rewrite_with_inputs(self):
        if self.rows:
            inputs, files = self.some_inputs()
            job = self.conversion([*self.own_shards(), *inputs], overwrite=True)
            self.run(job, self.model.appended(files), keeps_splits=False)

    def merge_with_the_neighbour(self):
        if self.splitting or not self.rows or NEIGHBOURS_ROWS[0] in self.rows:
            return
        pattern = self.random.choice(["d/*/train-*", "all/?/train-*", "d/*"])
        job = self.conversion([pattern], overwrite=True)
        self.refuse(job, tfshard.UsageError, "would delete them unread")
        after = replace(self.model, rows=(*self.model.rows, *NEIGHBOURS_ROWS))
        self.run(self.conversion([self.output(), pattern], overwrite=True), after)

    def index(self):
        if not self.rows:
            return
        if self.random.random() < 0.7:
            (OUTPUT / self.random.choice(self.manifest.shards).index).write_bytes(b"damaged")
        path = self.output().rstrip("/") + self.random.choice(["", "/t*"])
        job = partial(steps.index, path, self.output(), overwrite=self.random.random() < 0.5)
        before = self.manifest
        self.run(job, self.model)
        assert self.manifest == before

    def kill(self):
        """Kills a job. Then the inputs may change, and the same command may be run again."""
        action, seed = self.random.choice(KILLED), self.random.random()
        before, where = self.manifest, self.where
        self.fate = _fate(self.random)
        with self.choosing_by(seed):
            action(self)
        fate, self.fate = self.fate, Script()
        if not fate.dead:
            return
        self.log.append(("killed at", fate.seen[-1]))
        has_committed = self.manifest != before
        self.happened[f"killed {'after' if has_committed else 'before'} the commit"] += 1
        self.happened[f"killed {action.__name__}"] += 1
        if is_changed := self.random.random() < 0.4:
            self.change_inputs()
        if self.random.random() < 0.6:
            self.happened["rerun on other inputs" if is_changed else "rerun"] += 1
            # A rerun that finds its own commit makes none, and must tidy up all the same.
            self.may_have_leftovers = is_changed or not has_committed
            self.where = where
            with self.choosing_by(seed):
                action(self)

    @contextmanager
    def choosing_by(self, seed):
        usual, self.random = self.random, random.Random(seed)
        yield
        self.random = usual


def _fate(chance):
    """Death at some change to storage. Half the time it comes soon after files get their names."""
    if chance.random() < 0.5:
        return Script(chance.randrange(40), die, lambda operation: operation.changes)
    published = []

    def counts(operation):
        if operation.name in ("link", "replace") and "/out/" in str(operation.target):
            published.extend([operation] * (not str(operation.target).endswith(".tmp")))
        return bool(published) and operation.changes

    return Script(chance.randrange(30), die, counts)


KILLED = [
    *[World.sync] * 4,
    *[World.delete, World.compact] * 2,
    *[World.append, World.overwrite, World.rewrite_in_place],
]
ACTIONS = [
    *[World.change_inputs, World.sync, World.kill] * 6,
    *[World.append, World.delete, World.compact, World.leave_a_file] * 2,
    *[World.overwrite, World.convert_without_a_flag, World.append_to_itself, World.index],
    *[World.rewrite_in_place, World.rewrite_with_inputs, World.merge_with_the_neighbour],
    World.fail_a_gate,
]
MUST_HAPPEN = {
    *(action.__name__ for action in ACTIONS),
    *(f"killed {action.__name__}" for action in KILLED),
    *("add", "correct", "remove", "rename", "convert", "rewrite", "forget deletes"),
    *("killed before the commit", "killed after the commit", "rerun", "rerun on other inputs"),
    *("sync kept a shard", "sync left out a deleted row"),
    *("refused: --allow-shrink", "refused: min_records", "refused: has changed"),
    *("refused: would delete them unread", "refused: would double its records"),
}


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    """Plays a seed's sequence once, and gives what has happened in it."""
    played = {}

    def play(seed):
        if seed not in played:
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(tmp_path_factory.mktemp(f"seed-{seed}"))
                if seed // len(OPTION_SETS) % 2:
                    cut_small(patch)
                played[seed] = _play(World(seed))
        return played[seed]

    return play


def _play(world):
    for action in [World.overwrite, *world.random.choices(ACTIONS, k=ACTIONS_PER_SEED)]:
        try:
            action(world)
        except BaseException as error:
            error.add_note("\n".join(map(repr, [*world.log, action.__name__])))
            raise
        # These count only when they commit.
        if action not in (World.append, World.sync, World.delete, World.compact):
            world.happened[action.__name__] += 1
    return world.happened


@pytest.mark.parametrize("seed", SEEDS)
def test_no_file_of_the_users_changes_and_no_row_is_lost_or_doubled(play, seed):
    play(seed)


def test_the_seeds_draw_every_kind_of_action(play):
    assert set(sum(map(play, SEEDS), Counter())) >= MUST_HAPPEN
