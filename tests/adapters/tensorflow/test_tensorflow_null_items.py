"""A null inside a list that TensorFlow cannot hold is told of by `load`, not in mid-epoch."""

import msgspec
import pyarrow as pa
import pytest

import tfshard
from support import foreign
from support.datasets import edit_manifest, write_dataset
from support.frameworks import emitted, random_batch, rows_by_column
from tfshard.schemas import Feature, Schema
from tfshard.tensorflow.dataset_files import list_dataset_files
from tfshard.tensorflow.emit import emit_tensorflow
from tfshard.tensorflow.null_items import require_fillers
from tfshard.tensorflow.parse_plan import plan_parsing

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SPOKEN = [{"role": "user", "content": "Hi"}]
TOOL_CALL = [*SPOKEN, {"role": "assistant", "content": None}]
REFUSAL = 'column "messages/content" has 1 null inside a list'


@pytest.fixture(scope="module")
def load(tf):
    from tfshard.tensorflow import load

    return load


def chats(folder, **splits):
    return write_dataset(folder, {n: pa.record_batch({"messages": m}) for n, m in splits.items()})


def forget_null_items(folder):
    """Leaves the statistics that 0.1.0 wrote."""
    statistics = {
        split: {name: msgspec.structs.replace(f, null_items=None) for name, f in figures.items()}
        for split, figures in tfshard.open(folder, "train").manifest.statistics.items()
    }
    edit_manifest(folder, statistics=statistics)
    assert "null_items" not in (folder / "_manifest.json").read_text()


@pytest.mark.parametrize("counted", [True, False])
def test_only_the_split_with_the_null_is_refused_and_the_advice_works(load, tmp_path, counted):
    chats(tmp_path, train=[SPOKEN, TOOL_CALL], test=[SPOKEN])
    if not counted:
        forget_null_items(tmp_path)
    with pytest.raises(tfshard.DataError, match=REFUSAL) as refusal:
        load(tmp_path, "train")
    defaults = {"messages/content": ""}
    assert f"defaults={defaults}" in str(refusal.value)
    found = rows_by_column(load(tmp_path, "train", defaults=defaults))
    assert found["messages/content"] == [[b"Hi"], [b"Hi", b""]]
    assert rows_by_column(load(tmp_path, "test"))["messages/content"] == [[b"Hi"]]


def test_a_large_dataset_is_never_read_for_this(load, tmp_path, monkeypatch):
    monkeypatch.setattr("tfshard.tensorflow.null_items._MOST_SCANNED_BYTES", 0)
    chats(tmp_path, train=[SPOKEN])
    load(tmp_path)
    forget_null_items(tmp_path)
    with pytest.warns(UserWarning, match="does not say whether.*'messages/content': ''"):
        assert rows_by_column(load(tmp_path))["messages/role"] == [[b"user"]]
    load(tmp_path, defaults={"messages/role": "", "messages/content": ""})


def test_other_programs_lists_of_text_are_not_scanned(load, tmp_path, monkeypatch):
    monkeypatch.setattr("tfshard.tensorflow.null_items._MOST_SCANNED_BYTES", 0)
    foreign.write(tmp_path / "a.tfrecord", [foreign.example(w=[b"a"] * n) for n in (1, 2)])
    assert rows_by_column(load(tmp_path)) == {"w": [[b"a"], [b"a", b"a"]]}


def test_an_append_to_an_uncounted_dataset_hides_no_earlier_null(load, tmp_path):
    tfshard.write([{"messages": TOOL_CALL}], tmp_path)
    forget_null_items(tmp_path)
    manifest = tfshard.write([{"messages": SPOKEN, "tags": ["a"]}], tmp_path, append=True)
    assert manifest.statistics["train"]["tags"].null_items == {}
    with pytest.raises(tfshard.DataError, match=REFUSAL):
        load(tmp_path)


def test_emitted_code_comes_with_a_warning_whose_advice_works(tf, tmp_path):
    write_dataset(tmp_path, pa.record_batch({"w": [["a", None]]}))
    with pytest.warns(UserWarning, match='column "w" has 1 null.*filler None'):
        code = emit_tensorflow(tmp_path)
    mended = code.replace('None, "w")', '"?", "w")')
    assert rows_by_column(emitted(mended)["load"]()) == {"w": [[b"a", b"?"]]}


TEXT = pa.list_(pa.string())
TYPES = [
    pa.list_(pa.bool_(), 2),
    pa.list_(pa.list_(pa.binary(), 2)),
    pa.list_(pa.list_(TEXT, 2)),
    pa.list_(pa.struct({"a": pa.decimal128(4, 1), "b": TEXT})),
    pa.list_(pa.struct([pa.field("a", pa.string(), False)])),
    pa.struct({"a": pa.list_(pa.string(), 1), "b": pa.string()}),
    pa.map_(pa.string(), pa.bool_()),
]


@pytest.mark.parametrize(
    ("type", "sequence"), [*((t, False) for t in TYPES), *((t, True) for t in TYPES[1:5])], ids=str
)
def test_load_refuses_exactly_the_records_that_tensorflow_fails_on(tf, type, sequence, tmp_path):
    schema = Schema((Feature("x", type, sequence=sequence),), "sequence" if sequence else "example")
    batch = random_batch({"x": type}, rows=24)
    write_dataset(tmp_path, {f"s{row}": batch.slice(row, 1) for row in range(24)}, schema)
    with pytest.warns(UserWarning, match="inside a list"):
        parse = tf.function(emitted(emit_tensorflow(tmp_path))["parse"], autograph=False)

    def fails(error, function, *arguments):
        try:
            function(*arguments)
        except error:
            return True
        return False

    late, early = [], []
    for split in (f"s{row}" for row in range(24)):
        records = tf.constant([tfshard.open(tmp_path, split).record(0)])
        late.append(fails(tf.errors.InvalidArgumentError, parse, records))
        source = list_dataset_files(tmp_path, split, None, None)
        plan = plan_parsing(source.schema, source.statistics)
        early.append(fails(tfshard.DataError, require_fillers, plan, source, None))
    assert early == late
    assert set(late) == {False, True}
