"""`load(decode=True)` and the emitted code give the arrays that `tfshard.open` gives."""

import struct

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import tfshard
from support.frameworks import emitted
from support.media import (
    FILE_STRUCT,
    image_file,
    media_dataset,
    noise,
    palette_file,
    photos,
    png_that_declares,
    turned_file,
)
from tfshard.errors import UsageError
from tfshard.reader.media.forms import MAX_PIXELS
from tfshard.tensorflow.emit import emit_tensorflow

DEPTH = noise(6, 8, top=65536, dtype=np.uint16)


@pytest.fixture
def load(tf):
    from tfshard.tensorflow import load

    return load


def test_every_form_equals_pillows(load, tmp_path):
    turned = [turned_file(noise(6, 8, 3), code, "<>"[code % 2]) for code in range(1, 9)]
    files = [*photos().values(), *turned]
    masks = [palette_file(noise(6, 8, top=n), colours=n) for n in (2, 4, 21, 256)]
    masks += [image_file(DEPTH), image_file(noise(6, 8)), image_file(noise(6, 8) > 99)]
    columns = {"rgba": files, "gray": [image_file(DEPTH), *files[1:]], "mask": masks * 3}
    media_dataset(tmp_path, columns)
    decode = {name: name for name in columns}
    (found,) = load(tmp_path, decode=decode, pad=7)
    (expected,) = tfshard.open(tmp_path, decode=decode).batches(32, pad=7)
    assert set(found) == set(expected)
    cmyk = list(photos()).index("cmyk.jpg")  # the two round its conversion differently
    for name, column in expected.items():
        own = found[name].numpy()
        assert_array_equal(np.delete(own, cmyk, 0), np.delete(column, cmyk, 0), name, strict=True)
        assert np.abs(own[cmyk].astype(int) - column[cmyk]).max() <= 2


def test_the_emitted_code_decodes_structs_lists_and_nulls(load, tmp_path):
    one, two = noise(2, 5, 3), noise(4, 3, 3)
    a, b = image_file(one), image_file(two)
    columns = {
        "x": pa.array([{"bytes": a}, None, {"bytes": b}], FILE_STRUCT),
        "y": [[a, b], [], [b]],
    }
    media_dataset(tmp_path, columns, x="image", y="image")
    batches = emitted(emit_tensorflow(tmp_path))["load"](decode=True, pad=0)
    assert batches.element_spec["x"].shape.as_list() == [None, None, None, 3]
    (found,) = batches
    (expected,) = tfshard.open(tmp_path, decode=True).batches(3, pad=0)
    for name, column in expected.items():
        assert_array_equal(found[name].numpy(), np.maximum(column, 0), name, strict=True)
    assert found["x/bytes_missing"].numpy().tolist() == [False, True, False]
    assert next(iter(load(tmp_path)))["x/bytes"][0] == a


def test_resizing_gives_a_static_shape_and_blends_no_classes(load, tmp_path):
    files = [image_file(np.full((size, 5, 3), 200, np.uint8)) for size in (2, 9)]
    masks = [[{"bytes": palette_file(noise(size, 5, top=2) * 20)}] for size in (2, 9)]
    masks = pa.array(masks, pa.list_(FILE_STRUCT))  # whose paths are null
    media_dataset(tmp_path, {"x": files, "y": masks}, x="image", y="image")
    batches = load(tmp_path, columns=["x"], label="y", decode={"y": "mask"}, image_size=(4, 7))
    assert batches.element_spec[0]["x"].shape.as_list() == [None, 4, 7, 3]
    ((features, labels),) = batches
    assert_array_equal(features["x"], np.full((2, 4, 7, 3), 200, np.uint8), strict=True)
    assert labels.to_tensor().shape == (2, 1, 4, 7, 1)
    assert set(labels.flat_values.numpy().flat) == {0, 20}


def test_a_bad_file_is_named(tf, load, tmp_path):
    good, jpeg = photos()["rgb.png"], photos()["rgb.jpg"]
    size_at = jpeg.index(b"\xff\xc0") + 5
    too_large = f"it declares more than {MAX_PIXELS:,} pixels"
    bad = {
        b"": "expected a JPEG, PNG",
        good[:-40]: "the image does not decode",
        jpeg[:30]: "the image does not decode",
        png_that_declares(9000, 9000): too_large,
        jpeg[:size_at] + struct.pack(">HH", 9000, 9000) + jpeg[size_at + 4 :]: too_large,
        b"GIF89a" + struct.pack("<HH", 9000, 9000): too_large,
        b"BM" + bytes(16) + struct.pack("<ii", 9000, -9000): too_large,
        b"RIFF....WEBPVP8X" + bytes(8) + b"\xff\xff\0" * 2: too_large,
        image_file(DEPTH): "its 16-bit values do not fit uint8. Decode it as mask",
        image_file(noise(2, 2, 3)): "the images of this batch differ in size. Pass image_size=",
    }
    files = [file for each in bad for file in (good, each)]
    media_dataset(tmp_path, {"path": [f"{n}.x" for n in range(20)], "x": files}, x="image")
    batches = iter(load(tmp_path, decode=True, batch_size=2))
    for number, reason in zip(range(1, 20, 2), bad.values(), strict=True):
        shard = (number >= 6) + (number >= 13)
        place = f"{shard}-of-00003.tfrecord, record {number - (0, 6, 13)[shard]}, column x"
        with pytest.raises(tf.errors.InvalidArgumentError) as raised:
            next(batches)
        assert f"{place}, file {number}.x: {reason}" in raised.value.message


def test_what_cannot_be_decoded_is_said_at_once(load, tmp_path):
    columns = {"x": [photos()["palette.png"]], "sound": [b"fLaC"], "other": [b"\xff"]}
    media_dataset(tmp_path, columns, x="image", sound="audio")
    for options, message in [
        ({"columns": ["sound"], "decode": True}, 'column "sound" is audio'),
        ({"columns": ["other"], "decode": True}, 'as in decode={"other": "image"}'),
        ({"image_size": (2, 2)}, "pass decode=True too"),
        ({"image_size": 2, "decode": True}, r"expected \(height, width\)"),
        ({"pad": -1, "decode": True}, 'column "x" holds uint8'),
    ]:
        with pytest.raises(UsageError, match=message):
            load(tmp_path, **options)
    with pytest.warns(UserWarning, match='palette.*decode={"x": "mask"}'):
        assert load(tmp_path, decode=True).element_spec["sound"].dtype == "string"
