"""A small job and its output, on a disk or in a bucket, that can be put back as it was."""

import itertools
import os
import shutil
from pathlib import Path

import pytest

import tfshard
from support import steps
from support.jobs import text_file
from support.scene_routes import DIRECT, ROUTES
from tfshard.checks.verify import verify
from tfshard.errors import DataError, StorageError
from tfshard.storage import Store

PLACES = ["disk", pytest.param("gs", marks=pytest.mark.full)]
MODES = ["create", "overwrite", "append"]
OLD, NEW, RIVAL = range(6), range(100, 108), range(200, 205)


def in_bucket(*values):
    """One case of a test whose first parameter is the place."""
    return pytest.param("gs", *values, marks=pytest.mark.full)


def on_every_route(place, first_mode=0):
    """A (place, mode, route) for each direct route. The modes take turns."""
    modes = itertools.islice(itertools.cycle(MODES), first_mode, None)
    cases = [(mode, route) for route, mode in zip(DIRECT, modes, strict=False)]
    return [("disk", *case) if place == "disk" else in_bucket(*case) for case in cases]


def staged_in_every_mode():
    return [
        case for mode in MODES for case in (("disk", mode, "staged"), in_bucket(mode, "staged"))
    ]


class Output:
    """A job's output. A sweep needs a subclass with `run_job`, `outcome`, `ids_in`, `old_ids`."""

    def __init__(self, folder, place):
        self.folder, self.remote = folder, place != "disk"
        self.output, self.storage_options = str(folder / "out"), None
        if self.remote:
            from support.stores import direct_bucket

            bucket = direct_bucket(place)
            self.output, self.storage_options = f"{bucket.url}/out", bucket.options
        self.store = Store(self.storage_options)
        self.before, self._contents = {}, {}  # `before` is what `reset` puts back

    def files(self):
        """Every file's content by its name, and None for each empty folder."""
        if self.remote:
            files = list(self.store.walk(self.output))
            for file in files:
                if (file.url, file.crc32c) not in self._contents:
                    self._contents[file.url, file.crc32c] = self.store.read_bytes(file)
            cut = len(self.output) + 1
            return {file.url[cut:]: self._contents[file.url, file.crc32c] for file in files}
        found = {}
        for folder, folders, names in os.walk(self.output):
            inside = Path(folder).relative_to(self.output)
            found |= {(inside / name).as_posix(): Path(folder, name).read_bytes() for name in names}
            if not folders and not names and folder != self.output:
                found[inside.as_posix()] = None
        return found

    def reset(self):
        now = {}
        if self.remote:
            now = self.files()
            self.store.delete(f"{self.output}/{name}" for name in now.keys() - self.before.keys())
        else:
            shutil.rmtree(self.output, ignore_errors=True)
        for name, content in self.before.items():
            if now.get(name) != content:
                self.store.write_bytes(f"{self.output}/{name}", content, durable=False)

    def ids(self):
        """What a reader gets, checked in full; None if it is told that there is no dataset."""
        try:
            dataset = tfshard.open(self.output, "train", storage_options=self.storage_options)
        except (DataError, StorageError):
            assert self.store.stat(f"{self.output}/_manifest.json") is None
            return None
        assert not verify(self.output, self.storage_options).problems
        splits = sorted({shard.split for shard in dataset.manifest.shards})
        each = (tfshard.open(self.output, s, storage_options=self.storage_options) for s in splits)
        return [id for dataset in each for id in self.ids_in(dataset.to_arrow())]


class Scene(Output):
    """The output holds OLD unless `mode` is "create", and the job brings NEW by this `route`."""

    def __init__(self, folder, place, mode, route="staged", **options):
        super().__init__(folder, place)
        self.mode, self.route, self._sources = mode, ROUTES[route], {}
        self.options = self.route.options | {"storage_options": self.storage_options} | options
        self.old_ids = None
        if mode != "create":
            self._convert_by_route(OLD, "create")
            self.old_ids = list(OLD)
        self.before = self.files()

    def arguments(self, ids=NEW, mode=None):
        if ids not in self._sources:
            self._sources[ids] = self.route.source(self.folder / str(ids.start), ids)
        mode = mode or self.mode
        return self._sources[ids], self.options | ({} if mode == "create" else {mode: True})

    def convert(self, ids=NEW, mode=None, **more):
        source, options = self.arguments(ids, mode)
        job = steps.convert if isinstance(source, str) else steps.write
        return job(source, self.output, **options, **more)

    run_job = convert

    def call(self):
        """Returns the name of the job's function in `tfshard`, its arguments and its options."""
        source, options = self.arguments()
        return "convert", [source, self.output], options

    def _convert_by_route(self, ids, mode):
        results = []
        self.convert(ids, mode, run=lambda step: results.append(step()) or results[-1])
        self.route.check(results, several_tasks=ids == NEW)

    def outcome(self, ids=NEW, mode=None):
        """The files and the ids that an undisturbed job leaves."""
        self.reset()
        self._convert_by_route(ids, mode)
        files, found = self.files(), self.ids()
        assert sorted(found) == [*(OLD if (mode or self.mode) == "append" else ()), *ids]
        assert not any(name.startswith("_staging") for name in files)
        self.reset()
        return files, found

    def ids_in(self, table):
        return self.route.ids(table)


class DedupScene(Scene):
    """The job's input repeats its own keys, and earlier ones. With `saves`, no record has them."""

    def __init__(self, folder, place, mode, saves, **options):
        columns = "id" if saves else None
        super().__init__(folder, place, mode, dedup="key", columns=columns, **options)

    def arguments(self, ids=NEW, mode=None):
        if ids not in self._sources:
            earlier = OLD if self.mode == "append" else ()
            rows = [*zip(ids, ids, strict=True), *((-1, key) for key in (*ids[::2], *earlier))]
            rows = rows[: len(ids)] if ids == OLD else rows
            lines = "".join(f"{id},key {key:09}\n" for id, key in rows)
            path = text_file(self.folder / f"{ids.start}.csv", "id,key\n" + lines)
            self._sources[ids] = str(path)
        return super().arguments(ids, mode)


class PackScene(Scene):
    """Each id is a document of three tokens, so most lie in two records."""

    def __init__(self, folder, place, mode, **options):
        super().__init__(folder, place, mode, pack="tokens=4", **options)

    def arguments(self, ids=NEW, mode=None):
        if ids not in self._sources:
            lines = "".join(f'{{"tokens": [{id + 1}, 0, 0]}}\n' for id in ids)
            self._sources[ids] = str(text_file(self.folder / f"{ids.start}.jsonl", lines))
        return super().arguments(ids, mode)

    def ids_in(self, table):
        return [token - 1 for record in table["tokens"].to_pylist() for token in record if token]
