"""What `index --schema` makes of each key of an entry."""

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support.jobs import text_file
from tfshard.codec import Codec
from tfshard.job.context import JobContext
from tfshard.options import Options
from tfshard.schemas import Tensor
from tfshard.storage import Store
from tfshard.tfrecord.stream import read_blocks
from tfshard.writer.adopt import adopt_file, build_adoption


@pytest.fixture(scope="module")
def adopted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    grid = np.arange(6, dtype=np.int32).reshape(2, 3)
    row = {"grid": grid, "flat": [1, 2, 3, 4], "raw": b"\0\1\2\3", "n": 1, "pair": {"a": 1}}
    manifest = tfshard.write([row | {"some": 1}, row], folder / "ds")
    file = Store().stat(str(folder / "ds" / manifest.shards[0].path))
    return adopt_file(Store(), file, str(folder / "index"))


@pytest.fixture
def index(adopted, tmp_path):
    def index(entries, top=""):
        path = text_file(tmp_path / "s.yaml", f"{top}\nfeatures: [{entries}]")
        context = JobContext.of(Options(schema=str(path)))
        wanted = context.read_options("tfrecord").wanted
        adoption = build_adoption([adopted], ["train"], str(tmp_path), wanted, context.declared)
        with Store().open(adopted.file) as file:
            (block,) = read_blocks(file, "none")
            assert len(Codec(adoption.schema).decode(block)) == 2
        return adoption

    return index


@pytest.mark.parametrize(
    ("entry", "shape"),
    [
        ("tensor: true", (2, 3)),
        ("tensor: {dtype: int32, shape: [null, 3]}", (None, 3)),
        ("tensor: {shape: null}", None),
        ("type: 'list<list<int32>>', tensor: {shape: [null, 3]}", (None, 3)),
        ("type: 'tensor<int32, 2, 3>'", (2, 3)),
    ],
)
def test_a_tensor_entry_is_applied(index, entry, shape):
    adoption = index(f"{{name: grid, {entry}}}")
    assert adoption.schema["grid"].tensor == Tensor("int32", shape)
    assert adoption.warnings == ()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("name: grid, tensor: {shape: [3, 2]}", r"shape \[3, 2\], but .* shape \[2, 3\]"),
        ("name: grid, type: 'tensor<int32, 6>'", r"shape \[6\], but .* shape \[2, 3\]"),
        ("name: grid, tensor: {dtype: uint8}", "expected uint8 .* hold int32"),
        ("name: flat, tensor: {shape: [4]}", "hold list<int64, 4>.*tfshard convert --schema"),
        ("name: flat, tensor: {dtype: float32, shape: [2, 2]}", "hold list<int64, 4>.*convert"),
        ("name: raw, tensor: {dtype: uint8}", "hold binary.*Remove the entry"),
        ("name: gird, tensor: true", "no record has this name"),
    ],
)
def test_a_tensor_that_the_records_do_not_hold_is_refused(index, entry, message):
    with pytest.raises(tfshard.DataError, match=f"s.yaml, feature .*{message}"):
        index(f"{{{entry}}}")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("name: n, type: float32", "`type` had no effect, as the records hold int64"),
        ("name: grid, tensor: false", "`tensor: false` had no effect"),
        ("name: flat, sequence: true", "`sequence` had no effect"),
        ("name: n, key: m", "`key` had no effect"),
        ("name: some, required: true", "some lack it"),
        ("name: absent, type: int64, required: true", "`required` had no effect"),
        ("name: label, key: n", "give its `key` and its `type`"),
    ],
)
def test_any_other_entry_without_effect_gets_a_warning(index, entry, message):
    (warning,) = index(f"{{{entry}}}").warnings
    assert message in warning


def test_a_record_kind_without_effect_gets_a_warning(index):
    (warning,) = index("n", "record: sequence").warnings
    assert "`record: sequence` had no effect" in warning


def test_type_key_and_required_are_applied_together(index):
    pair = "{name: pair, type: 'struct<a: int64>', required: true}"
    adoption = index(f"{{name: label, key: n, type: int8, required: true}}, {pair}")
    assert adoption.schema["label"] == tfshard.Feature("label", pa.int8(), key="n", required=True)
    assert adoption.schema["pair"].required
    assert adoption.warnings == ()


def test_the_command_passes_its_schema_file_on(adopted, tmp_path):
    entry = "{name: grid, tensor: {shape: [null, 3]}}"
    schema = text_file(tmp_path / "s.yaml", f"features: [{entry}]")
    manifest = tfshard.index(adopted.file.url, tmp_path / "out", schema=schema)
    assert manifest.schema["grid"].tensor == Tensor("int32", (None, 3))
