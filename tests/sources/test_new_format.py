"""One module and one registration add an input format, even one that is now refused by name."""

import json

import pandas as pd

from support.jobs import columns, python

MODULE = """
import pandas as pd
import pyarrow as pa

from tfshard.sources.table_source import TableSource, partition_evenly


def load(file, options):
    with options.store.open(file) as opened, opened.stream() as stream:
        return pa.Table.from_pandas(pd.read_stata(stream))


class StataSource(TableSource[None]):
    def recognises(self, head):
        return head.startswith(b"<stata_dta>")

    def partitions(self, file, options):
        return partition_evenly(file, 1, None, options)

    def describe(self, partition, options):
        return load(partition.file, options).schema, None

    def batches(self, partition, columns, options):
        return iter(load(partition.file, options).to_batches())


SOURCE = StataSource()
"""

JOBS = """
import json, sys
from tfshard import registry

sys.path.insert(0, ".")
registry.SOURCES["stata"] = registry.Registration("stata_source", "dta")

import tfshard

results = {}
for name, (path, format) in json.loads(sys.argv[1]).items():
    try:
        results[name] = list(tfshard.convert(path, name, format=format, workers=1).warnings)
    except tfshard.DataError as error:
        results[name] = str(error)
print(json.dumps(results))
"""


def test_a_registered_format_is_read_by_extension_content_or_name(tmp_path):
    (tmp_path / "stata_source.py").write_text(MODULE)
    for name in ("alone/1.dta", "alone/2.dta", "unnamed/part-0", "mixed/1.dta"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pd.DataFrame({"a": [1, 2]}).to_stata(tmp_path / name, version=118, write_index=False)
    (tmp_path / "mixed/b.csv").write_text("a\n3\n")
    jobs = {
        "file": ("alone/1.dta", None),
        "folder": ("alone", None),
        "by_content": ("unnamed", None),
        "by_option": ("mixed", "stata"),
        "beside_csv": ("mixed", None),
        "as_csv": ("alone/1.dta", "csv"),
    }

    results = json.loads(python(JOBS, json.dumps(jobs), cwd=tmp_path))

    for name in ("file", "by_content", "by_option"):
        assert columns(tmp_path / name) == {"a": [1, 2]}
    assert columns(tmp_path / "folder") == {"a": [1, 2, 1, 2]}
    # A job over this folder gave these rows before the format was added, and still does.
    assert columns(tmp_path / "beside_csv") == {"a": [3]}
    assert 'passed over "1.dta"' in results["beside_csv"][0]
    assert "This is a Stata file: leave it out, or name its --format" in results["as_csv"]
