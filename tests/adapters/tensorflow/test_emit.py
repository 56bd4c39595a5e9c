import ast
import subprocess
import sys

import pyarrow as pa

from support.datasets import numbered, write_dataset
from support.frameworks import emitted, rows_by_column
from tfshard.tensorflow.emit import emit_tensorflow

NAMES = [
    *('"', "'", '"""', "\\", "a\nb", "a\rb", "{x}", "%s", "# no", "é語😀", "\u202e", "a\0b", ""),
    *("a/b", "a b", "a_b", "class", "tf", "parsed", '"]; raise SystemExit #'),
]


def test_names_and_paths_stay_text(tf, tmp_path):
    from tfshard.tensorflow import load

    folder = tmp_path / 'it\'s "a"\n[folder] {x}\\'
    columns = {name: [at, None] if at % 2 else [at, 1] for at, name in enumerate(NAMES)}
    write_dataset(folder, pa.record_batch(columns | {"s\n": [{"'\n": [1]}, {"'\n": []}]}))
    found = rows_by_column(emitted(emit_tensorflow(folder))["load"]())
    assert [found[name][0] for name in NAMES] == list(range(len(NAMES)))
    assert found["s\n/'\n"] == [[1], []]
    assert found == rows_by_column(load(folder))


def test_emitting_needs_no_tensorflow_and_the_code_needs_no_tfshard(tmp_path):
    write_dataset(tmp_path, numbered(3))
    script = (
        "import sys; sys.modules['tensorflow'] = None;"
        "from tfshard.tensorflow.emit import emit_tensorflow;"
        "print(emit_tensorflow(sys.argv[1]))"
    )
    code = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    imports = [n for n in ast.walk(ast.parse(code)) if isinstance(n, ast.Import | ast.ImportFrom)]
    assert list(map(ast.unparse, imports)) == ["from typing import Any", "import tensorflow as tf"]
    assert '"id": tf.io.FixedLenFeature([], tf.int64),' in code
    assert "parse_tensor" not in code  # only the helpers that this dataset needs


def test_all_splits_are_listed_unless_one_is_named(tf, tmp_path):
    write_dataset(tmp_path, {"test": numbered(2, 10), "train": numbered(3)})
    load = emitted(emit_tensorflow(tmp_path))["load"]
    assert rows_by_column(load())["id"] == [0, 1, 2]
    assert rows_by_column(load("test"))["id"] == [10, 11]
    assert list(emitted(emit_tensorflow(tmp_path, "test"))["FILES"]) == ["test"]


def test_no_credential_is_written(tmp_path):
    url = f"memory://user:hunter2@{tmp_path.name}/data"
    write_dataset(url, numbered(3))
    code = emit_tensorflow(url, storage_options={"token": "sesame"})
    assert f"memory://{tmp_path.name}/data/train-" in code
    assert "hunter2" not in code
    assert "sesame" not in code
