"""Random sequences of jobs on one output, checked after each against a model of what it holds.

Paths come in many spellings, and the user's own files lie in and around the output.
"""

import os
import random
import shutil
from collections import Counter
from pathlib import Path

import pyarrow.compute as pc
import pytest

import tfshard
from support import steps
from support.jobs import manifest_of, text_file
from tfshard.checks.verify import verify
from tfshard.format.ownership import referenced

SEEDS = range(12)
JOBS = 25
OUTPUT = Path("d/a")


def without_sevens(batch):
    return batch.filter(pc.not_equal(pc.bit_wise_and(batch["id"], 7), 7))


def stamp(path):
    status = path.lstat()
    content = os.readlink(path) if path.is_symlink() else path.read_bytes()
    return content, status.st_ino, status.st_mtime_ns


def files_below(folder):
    return {Path(above, name) for above, _, names in os.walk(folder) for name in names}


class World:
    """The files below the current folder, and what the dataset in d/a should hold."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.tables = {}  # each input's name, and its ids
        self.ids, self.held, self.bad_rows = None, set(), 0
        self.has_neighbours_rows = False
        self.log = []
        for _ in range(2):
            self.add_table()
        self.neighbours_ids = [1000, 1001]
        steps.convert(text_file(Path("other.csv"), "id\n1000\n1001\n"), "d/b")
        steps.convert("other.csv", "a")  # where hop/../a would lead if hop were no link
        for link, target in {"latest": "d/a", "hop": "d/b", "in-link": "in", "all": "d"}.items():
            os.symlink(target, link)
        OUTPUT.mkdir()
        self.theirs = {path: stamp(path) for path in files_below(".")}

    def keep(self, path):
        self.theirs[path] = stamp(path)

    def output(self):
        whole = OUTPUT.absolute()
        spellings = ["d/a", "d/a/", "./d//a", "latest", "hop/../a", "all/a", "in/../d/a"]
        return self.random.choice([*spellings, str(whole), f"file://{whole}"])

    def inputs(self):
        """Some spelling of some inputs, and their names."""
        folder = self.random.choice(["in", "in-link", "hop/../../in", str(Path("in").absolute())])
        if self.random.random() < 0.6:
            return [folder + self.random.choice(["", "/*", "/*.csv", "/**"])], sorted(self.tables)
        names = self.random.sample(sorted(self.tables), self.random.randint(1, 2))
        return [self.random.choice([f"{folder}/{n}", f"links/to-{n}"]) for n in names], names

    def own_shards(self):
        """Some spelling of all the dataset's shards."""
        output = self.output().rstrip("/")
        named = [f"{output}/{shard.path}" for shard in manifest_of(OUTPUT).shards]
        return self.random.choice([[output], [f"{output}/train-*"], named])

    def convert(self, inputs, **options):
        output = self.output()
        options = {"num_shards": self.random.randint(1, 3), "max_bad_rows": 99} | options
        self.log.append(("convert", inputs, output, options))
        steps.convert(inputs, output, **options)

    def take(self, names):
        self.ids += [id for name in names for id in self.tables[name]]
        self.held |= set(names)
        self.bad_rows += len(names)

    def add_table(self):
        number = len(self.tables)
        name, ids = f"day-{number}.csv", list(range(10 * number, 10 * number + 8))
        self.tables[name] = ids
        path = text_file(Path("in", name), "id\n" + "".join(f"{i}\n" for i in ids) + "1,bad\n")
        Path("links").mkdir(exist_ok=True)
        (link := Path("links", f"to-{name}")).symlink_to(f"../in/{name}")
        if hasattr(self, "theirs"):
            self.keep(path)
            self.keep(link)

    def leave_a_file(self):
        manifest = manifest_of(OUTPUT)
        shard = manifest.shards[0].path
        name = self.random.choice(
            [
                f"backup_{shard}",
                f"{shard}.bak".replace("train", "old"),
                f"kept/{shard}",
                f"_index/copy_{shard}.idx",
                f"_index/{manifest.commit}.00007.idx",
                f"_bad_rows/{manifest.commit}.jsonl.txt",
                f"_dali/{shard}.idx",
                "notes.txt",
            ]
        )
        if not (path := OUTPUT / name).exists():
            path.parent.mkdir(exist_ok=True)
            shutil.copy(OUTPUT / shard, path)
            self.keep(path)

    def overwrite(self):
        inputs, names = self.inputs()
        self.convert(inputs, overwrite=True)
        self.ids, self.held, self.bad_rows, self.has_neighbours_rows = [], set(), 0, False
        self.take(names)

    def append(self):
        inputs, names = self.inputs()
        self.convert(inputs, append=True)
        self.take([name for name in names if name not in self.held])

    def convert_without_a_flag(self):
        with pytest.raises(tfshard.ConflictError, match="holds a dataset made from other"):
            self.convert(self.inputs()[0], seed=len(self.log), shuffle=True)

    def append_to_itself(self):
        with pytest.raises(tfshard.UsageError, match="would double its records"):
            self.convert(self.own_shards(), append=True)

    def rewrite_in_place(self):
        options = self.random.choice([{}, {"shuffle": True}, {"transform": without_sevens}])
        self.convert(self.own_shards(), overwrite=True, **options)
        if "transform" in options:
            self.ids = [id for id in self.ids if id & 7 != 7]

    def rewrite_with_inputs(self):
        inputs, names = self.inputs()
        self.convert([*self.own_shards(), *inputs], overwrite=True)
        self.take([name for name in names if name not in self.held])

    def merge_with_the_neighbour(self):
        pattern = self.random.choice(["d/*/train-*", "all/?/train-*", "d/*"])
        with pytest.raises(tfshard.UsageError, match="would delete them unread"):
            self.convert([pattern], overwrite=True)
        self.convert([self.output(), pattern], overwrite=True)
        self.ids += [] if self.has_neighbours_rows else self.neighbours_ids
        self.has_neighbours_rows = True

    def index(self):
        before = manifest_of(OUTPUT)
        if self.random.random() < 0.7:
            (OUTPUT / self.random.choice(before.shards).index).write_bytes(b"damaged")
        output = self.output().rstrip("/")
        path = self.random.choice([output, f"{output}/train-*"])
        self.log.append(("index", path, output := self.output()))
        steps.index(path, output, overwrite=self.random.random() < 0.5)
        assert manifest_of(OUTPUT) == before

    def check(self):
        assert {path: stamp(path) for path in self.theirs} == self.theirs
        manifest = manifest_of(OUTPUT)
        assert Counter(tfshard.open(OUTPUT).to_arrow()["id"].to_pylist()) == Counter(self.ids)
        assert verify(OUTPUT).problems == []
        listed = sum(
            len((OUTPUT / path).read_text().splitlines()) for path in manifest.bad_rows.files
        )
        assert manifest.bad_rows.count == listed == self.bad_rows
        ours = {OUTPUT / path for path in (*referenced(manifest), "_manifest.json")}
        assert files_below(".") == ours | set(self.theirs)


ACTIONS = [
    *[World.add_table, World.leave_a_file, World.append] * 2,
    *[World.overwrite, World.convert_without_a_flag, World.append_to_itself, World.index],
    *[World.rewrite_in_place, World.rewrite_with_inputs, World.merge_with_the_neighbour],
]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_file_of_the_users_changes_and_no_row_is_lost_or_doubled(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    world = World(seed)
    for action in [World.overwrite, *world.random.choices(ACTIONS, k=JOBS)]:
        try:
            action(world)
            world.check()
        except BaseException as error:
            error.add_note("\n".join(map(repr, [*world.log, action.__name__])))
            raise
