"""One small dataset whose inputs have changed, and each job that keeps it current."""

import pytest

from support import revising_steps, steps
from support.jobs import text_file
from support.scenes import Output
from tfshard.errors import GateError
from tfshard.format.names import is_revised

ERASED = {12, 22, 41}  # in a file that is corrected, one that is not, and a new one
_HELD = {*range(4), *range(10, 14), *range(20, 24), *range(30, 34)}
_SYNCED = _HELD - {0, 1, 2, 3, 11, 33} | {19, 40, 41, 42}
_CONVERSION = {"split": "train=0.6,test=0.4", "max_bad_rows": 9, "shard_size": 250}
_MOVED = {"sync": True, "where": "id <> 33"}
_GATE = {"expect": {"min_records": 99}}

# Each job's function, its input folders or None, its options, and the ids that it leaves.
JOBS = {
    # It drops day 0, replaces day 1, keeps day 2, replaces day 3 for --where, and adds day 4.
    "sync": ("convert", ["kept", "changed", "new"], _MOVED, _SYNCED),
    "one-pass sync": (
        "convert",
        ["kept", "changed", "new"],
        _MOVED | {"one_pass": True, "shard_size": 300},
        _SYNCED,
    ),
    "dropping sync": ("convert", ["kept"], {"sync": True}, {i for i in _HELD if i >= 20}),
    "first sync": ("convert", ["new"], _MOVED, {40, 41, 42}),
    "failed gate": ("convert", ["kept", "changed", "new"], _MOVED | _GATE, _HELD),
    "append": ("convert", ["new"], {"append": True}, _HELD | {40, 41, 42}),
    "rewrite": ("convert", ["out"], {"overwrite": True, "split": None}, _HELD),
    "delete": ("delete", None, {"where": f"id IN {tuple(sorted(ERASED))}"}, _HELD - ERASED),
    "compact": ("compact", None, {"shard_size": "1kB"}, _HELD),
}


class UpkeepScene(Output):
    """The output was synced with four days. Since then one has gone, one changed, and one come.

    Each file has a bad row, and the splits have no key.
    """

    def __init__(self, folder, place, job):
        super().__init__(folder, place)
        self.job, self.old_ids = job, None
        self.options = {"storage_options": self.storage_options}
        for name, day in (("gone", 0), ("changed", 1), ("kept", 2), ("kept", 3)):
            self._write(name, range(10 * day, 10 * day + 4))
        if job != "first sync":
            inputs = [str(folder / name) for name in ("gone", "changed", "kept")]
            steps.convert(inputs, self.output, sync=True, **_CONVERSION, **self.options)
            self.old_ids = self.ids()
        self._write("changed", [10, 19, 12, 13])
        self._write("new", [40, 41, 42])
        self.before = self.files()

    def _write(self, name, ids):
        rows = "".join(f"{id},row {id}\n" for id in ids)
        text_file(self.folder / name / f"{ids[0]}.csv", f"id,text\n{rows}1,too,many\n")

    def call(self, job=None):
        """Returns the name of a job's function in `tfshard`, its arguments and its options."""
        function, folders, options, _ = JOBS[job or self.job]
        if folders is None:
            return function, [self.output], options | self.options
        inputs = [str(self.folder / name) for name in folders]
        return function, [inputs, self.output], _CONVERSION | options | self.options

    def run_job(self, job=None, **more):
        function, arguments, options = self.call(job)
        run = getattr(steps if function == "convert" else revising_steps, function)
        if "expect" not in options:
            return run(*arguments, **options, **more)
        with pytest.raises(GateError):
            run(*arguments, **options, **more)
        return None

    def outcome(self, job=None):
        """The files and the ids that an undisturbed job leaves."""
        self.reset()
        self.run_job(job)
        files, found = self.files(), self.ids()
        assert sorted(found) == sorted(JOBS[job or self.job][-1])
        assert (files == self.before) == ((job or self.job) == "failed gate")
        if (job or self.job).endswith("sync") and self.old_ids:
            assert any(name.startswith("_bad_rows/") and ".kept." in name for name in files)
            assert any(map(is_revised, filter(lambda name: name.endswith(".tfrecord"), files)))
        assert not any(name.startswith("_staging") for name in files)
        self.reset()
        return files, found

    def ids_in(self, table):
        return table["id"].to_pylist()
