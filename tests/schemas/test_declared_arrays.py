"""Raw bytes and flat lists that a schema file declares to be arrays."""

import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfshard
from support import steps
from tfshard.codec import Block, Codec, RecordError
from tfshard.codec.messages import Example, SequenceExample
from tfshard.errors import DataError, RowsError, TfshardError, UsageError
from tfshard.schemas import Feature, Schema, Tensor
from tfshard.schemas.schema import Encoding
from tfshard.schemas.schema_file import dump_schema

FRAMES = [np.arange(4 * n, dtype=np.uint8).reshape(n, 4) + 120 for n in (2, 0, 3)]


def example(**values):
    message = Example()
    for key, items in values.items():
        feature = message.features.feature[key]
        kinds = {bytes: feature.bytes_list, float: feature.float_list, int: feature.int64_list}
        kinds[type(items[0])].value.extend(items)
    return message.SerializeToString()


def video(frames):
    message = SequenceExample()
    message.context.feature["id"].int64_list.value.append(len(frames))
    steps_of_rgb = message.feature_lists.feature_list["rgb"]
    steps_of_rgb.SetInParent()
    for frame in frames:
        steps_of_rgb.feature.add().bytes_list.value.append(frame.tobytes())
    return message.SerializeToString()


@pytest.fixture
def run(tmp_path):
    """Converts or indexes records, or a file, with one entry. Gives the dataset."""

    def run(command, given, entry, out="out", **options):
        if isinstance(given, list):
            (tmp_path / "a.tfrecord").write_bytes(Block.frame(given).data.tobytes())
            given = tmp_path / "a.tfrecord"
        (file := tmp_path / f"{out}.yaml").write_text(
            entry if "features:" in entry else f"features: [{entry}]"
        )
        getattr(steps, command)(given, tmp_path / out, schema=file, **options)
        return tfshard.open(tmp_path / out)

    return run


def column(dataset, name):
    return [None if row[name] is None else np.asarray(row[name]).tolist() for row in dataset]


both = pytest.mark.parametrize("command", ["convert", "index"])


@both
@pytest.mark.parametrize(
    ("dtype", "shape", "more"),
    [
        ("uint8", [4], ""),
        ("uint8", [2, 2], "type: string"),
        ("int16", [None], ""),
        ("uint8", [2, None], ""),
        ("float32", [], "encoding: bytes"),
        ("float16", [None, 1], "encoding: zlib"),
    ],
)
def test_bytes_are_read_as_numpy_reads_them(run, tmp_path, command, dtype, shape, more):
    values = [b"ABCD", b"ABCE"]
    pack = zlib.compress if "zlib" in more else bytes
    records = [*(example(px=[pack(value)]) for value in values), example(id=[1])]
    sizes = str(shape).replace("None", "null")
    dataset = run(
        command, records, f"{{name: px, tensor: {{dtype: {dtype}, shape: {sizes}}}, {more}}}"
    )
    expected = [np.frombuffer(v, dtype).reshape([s or -1 for s in shape]).tolist() for v in values]
    assert column(dataset, "px") == [*expected, None]
    assert dataset[0]["px"].dtype == dtype
    assert dataset.manifest.format_version == 1 + (command == "index" or "encoding" in more)
    again = run("convert", tmp_path / "out", dump_schema(dataset.schema), "again")
    assert column(again, "px") == [*expected, None]


@both
@pytest.mark.parametrize("shape", ["[4]", "[null, 4]"])
def test_a_feature_list_of_frames_is_one_array(run, tmp_path, command, shape):
    records = list(map(video, FRAMES))
    dataset = run(command, records, f"id, {{name: rgb, tensor: {{dtype: uint8, shape: {shape}}}}}")
    assert [(row["rgb"].shape, row["rgb"].tobytes()) for row in dataset] == [
        (frames.shape, frames.tobytes()) for frames in FRAMES
    ]
    stored = [SequenceExample.FromString(dataset.record(at)) for at in range(3)]
    assert stored == list(map(SequenceExample.FromString, records))
    assert next(dataset.batches(3, pad=0))["rgb"].shape == (3, 3, 4)
    again = run(command, records, dump_schema(dataset.schema), "again")
    assert again.schema["rgb"] == dataset.schema["rgb"]


@both
@pytest.mark.parametrize("shape", [(-1, 3), (3, -1)])
def test_a_flat_list_takes_one_unknown_dimension(run, command, shape):
    values = [np.arange(size, dtype=float) for size in (6, 3)]
    sizes = str(list(shape)).replace("-1", "null")
    entry = f"{{name: x, tensor: {{dtype: float32, shape: {sizes}}}}}"
    dataset = run(command, [example(x=each.tolist()) for each in values], entry)
    assert column(dataset, "x") == [each.reshape(shape).tolist() for each in values]


@both
@pytest.mark.parametrize(
    ("records", "tensor", "message"),
    [
        ([[b"ABCD"], [b"ABC"]], "dtype: uint8, shape: [4]", "expected 4 bytes.*found 3"),
        ([[b"AB"], [b"ABC"]], "dtype: int16, shape: [null]", "a multiple of 2 bytes.*found 3"),
        ([[1, 2], [1, 2, 3]], "shape: [null, 2]", "a multiple of 2 values.*found 3"),
    ],
)
def test_a_wrong_size_names_file_record_and_feature(run, command, records, tensor, message):
    with pytest.raises(DataError, match=f'a.tfrecord, record 1.*"x".*{message}'):
        run(command, [example(x=each) for each in records], f"{{name: x, tensor: {{{tensor}}}}}")


def test_two_unknown_dimensions_are_refused(run):
    with pytest.raises(UsageError, match="only one unknown dimension"):
        run("convert", [example(x=[1, 2])], "{name: x, tensor: {shape: [null, null]}}")


def test_a_table_gives_its_bytes_and_lists_and_sets_bad_ones_aside(run, tmp_path):
    exact = np.array([0.1, 0.2])
    table = pa.table({"raw": [exact.tobytes(), b"x", None], "flat": [[0.1, 0.2], [], None]})
    pq.write_table(table, path := tmp_path / "t.parquet")
    entries = "{name: raw, tensor: {dtype: float64, shape: [2]}}, "
    entries += "{name: flat, tensor: {shape: [null, 1]}}"
    dataset = run("convert", path, entries, max_bad_rows=1)
    assert (column(dataset, "raw"), column(dataset, "flat")) == (
        [[0.1, 0.2], None],
        [[[0.1], [0.2]], None],
    )


def test_text_of_a_table_is_never_raw_bytes(run, tmp_path):
    (path := tmp_path / "t.csv").write_text("px,n\nABCD,1\n")
    with pytest.raises(TfshardError, match="cannot have the shape"):
        run("convert", path, "{name: px, tensor: {dtype: uint8, shape: [4]}}")


def test_numbers_in_text_are_still_parsed(run):
    entries = "{name: a, tensor: {dtype: uint8, shape: []}}, "
    entries += "{name: b, tensor: {dtype: uint8, shape: [2]}}"
    dataset = run("convert", [example(a=[b"7"], b=[b"1", b"2"])], entries)
    assert (column(dataset, "a"), column(dataset, "b")) == ([7], [[1, 2]])


def codec_of(tensor, values, lists=0):
    type = tensor.arrow_type()
    for _ in range(lists):
        type = pa.list_(type)
    feature = Feature("x", type, None if lists else tensor, encoding=Encoding(values, lists))
    return Codec(Schema((feature,)))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"x/shape": [1, 1], "x/value": [zlib.compress(bytes(1 << 22))]}, "at most 1 bytes"),
        ({"x/shape": [1, 2], "x/value": [zlib.compress(b"ab")[:-2]]}, "cut short"),
        ({"x/shape": [2**40, 2**40], "x/value": [zlib.compress(b"")]}, "under 2..31 values"),
        ({"x/shape": [-1, -1], "x/value": [zlib.compress(b"a")]}, "expected the shape"),
        ({"x/value": [zlib.compress(b"a")]}, "shapes of 2 dimensions"),
    ],
)
def test_stored_shapes_and_zlib_data_are_not_trusted(keys, message):
    good = example(**{"x/shape": [1, 1], "x/value": [zlib.compress(b"a")]})
    with pytest.raises(RecordError, match=message) as caught:
        codec_of(Tensor("uint8", (None, None)), "zlib").decode(
            Block.frame([good, b"", example(**keys)])
        )
    assert caught.value.row == 2


@pytest.mark.parametrize("lengths", [[1], [3], [-1, 3], [2**62, 2**62, 2**62, 2**62, 2]])
def test_row_lengths_are_not_trusted(lengths):
    record = example(**{"x/ragged_flat_values": [1, 2], "x/ragged_row_lengths_0": lengths})
    with pytest.raises(RecordError, match="its keys disagree"):
        codec_of(Tensor("int64", ()), "list", 2).decode(Block.frame([record]))


@pytest.mark.parametrize(
    ("codec", "good", "bad"),
    [
        (codec_of(Tensor("float64", (None,)), "list"), [0.5], [0.5, 0.1]),
        (codec_of(Tensor("uint8", (2,)), "bytes"), [1, 2], [1]),
        (codec_of(Tensor("bool", (None,)), "zlib", 2), [[[True], []], []], [[], [[None]]]),
        (codec_of(Tensor("int8", ()), "list", 2), [[], [1, 2]], [[1], None]),
    ],
)
def test_a_value_that_the_stored_form_cannot_hold_is_a_bad_row(codec, good, bad):
    def batch(*values):
        return pa.record_batch([pa.array(values, codec.schema["x"].type)], ["x"])

    assert codec.decode(codec.encode(batch(good, None, good)[1:]))["x"].to_pylist() == [None, good]
    with pytest.raises(RowsError) as caught:
        codec.encode(batch(good, None, bad, good))
    assert [fault.row for fault in caught.value.faults] == [2]


def test_tensorflow_parses_frames_and_marks_a_null(run, tmp_path, tf):
    from tfshard.tensorflow import load

    run("index", list(map(video, FRAMES)), "{name: rgb, tensor: {dtype: uint8, shape: [4]}}")
    assert next(iter(load(tmp_path / "out")))["rgb"].to_list() == [f.tolist() for f in FRAMES]
    records = [example(px=[b"AB"]), example(id=[1])]
    run("index", records, "{name: px, tensor: {dtype: uint8, shape: [2]}}", "px")
    batch = next(iter(load(tmp_path / "px")))
    assert batch["px"].numpy()[0].tolist() == [65, 66]
    assert batch["px_missing"].numpy().tolist() == [False, True]
