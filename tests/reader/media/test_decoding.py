"""`tfshard.open(path, decode=True)`, compared with what Pillow and soundfile read."""

import io
import pickle
import struct
import sys
import threading
import warnings

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import tfshard
from support import foreign
from support.media import (
    FILE_STRUCT,
    audio_file,
    image_file,
    media_dataset,
    noise,
    palette_file,
    photos,
    png_that_declares,
    tone,
    turned_file,
)
from tfshard.errors import DataError, UsageError
from tfshard.extras import MissingExtraError
from tfshard.reader.media import decoder, threads


def opened(folder, files, decode=True, mark="image", type=None):
    columns = {"path": [f"{at}.x" for at in range(len(files))], "x": pa.array(files, type)}
    decode = {"x": decode} if isinstance(decode, str) else decode
    return tfshard.open(media_dataset(folder, columns, x=mark), decode=decode)


def same(found, expected):
    assert_array_equal(found, expected, strict=True)


@pytest.mark.filterwarnings("ignore:column")
@pytest.mark.parametrize(
    ("form", "mode"), [(True, "RGB"), ("rgb", "RGB"), ("rgba", "RGBA"), ("gray", "L")]
)
def test_a_mixed_folder_has_one_shape_by_every_route(tmp_path, form, mode):
    files = [*photos().values(), *(image_file(noise(6, 8, 3), f) for f in ("TIFF", "PPM", "AVIF"))]
    expected = np.stack([np.atleast_3d(Image.open(io.BytesIO(f)).convert(mode)) for f in files])
    ds = opened(tmp_path, files, form)
    same(ds[-1]["x"], expected[-1])
    same(ds[2:9]["x"], expected[2:9])
    same(ds[::3]["x"], expected[::3])
    same(ds.take([5, 0, 5])["x"], expected[[5, 0, 5]])
    same(np.stack([row["x"] for row in ds]), expected)
    same(np.concatenate([batch["x"] for batch in ds.batches(5, start=1)]), expected[1:])
    assert ds[0]["x"].flags.writeable and len(ds[:0]["x"]) == 0
    assert ds.to_arrow()["x"].to_pylist() == files and files[0] in ds.record(0)


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("palette.png", 'palette.*decode={"x": "mask"}'),
        ("alpha.png", 'alpha.*decode={"x": "rgba"}'),
        ("moving.gif", "palette|several frames"),
    ],
)
def test_what_rgb_cannot_hold_is_never_dropped_silently(tmp_path, name, warning):
    ds = opened(tmp_path, [photos()[name]])
    with pytest.warns(UserWarning, match=warning):
        ds[0]
    with warnings.catch_warnings(action="error"):
        assert tfshard.open(tmp_path, decode={"x": "rgb"})[0]["x"].shape == (6, 8, 3)


def test_masks_and_depth_maps_keep_their_values(tmp_path):
    classes, depth = noise(4, 5, top=21), noise(4, 5, top=65536, dtype=np.uint16)
    metres = depth / np.float32(7)
    files = [palette_file(classes), image_file(classes), image_file(classes > 9), image_file(depth)]
    masks = opened(tmp_path, [*files, image_file(metres, "TIFF"), photos()["rgb.png"]], "mask")
    expected = np.stack([classes, classes, classes > 9, depth]).astype(np.int32)
    same(masks[:4]["x"], expected[..., None])
    with pytest.raises(DataError, match='found floats. Pass decode={"x": "image"}'):
        masks[4]
    with pytest.raises(DataError, match="one channel, found RGB"):
        masks[5]

    ds = tfshard.open(tmp_path, decode=True)
    same(ds[1]["x"], np.stack([classes] * 3, axis=-1))
    same(ds[3]["x"], depth[..., None])
    same(ds[4]["x"], metres[..., None])
    scaled = tfshard.open(tmp_path, decode={"x": "gray"})[3]["x"]
    same(scaled, (depth[..., None] >> 8).astype(np.uint8))
    with pytest.raises(DataError, match=r'"4.x": float32 of shape \(4, 5, 1\) cannot be padded'):
        next(ds.batches(2, start=3, pad=0))


def test_photos_are_turned_upright(tmp_path):
    files = [turned_file(noise(6, 8, 3), code) for code in range(1, 9)]
    for row, file in zip(opened(tmp_path, files), files, strict=True):
        same(row["x"], np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(file)))))
    assert row["x"].shape == (8, 6, 3)


def test_other_formats_are_turned_once_and_damaged_exif_is_ignored(tmp_path):
    pixels = noise(6, 8, 3)
    files = [turned_file(pixels, 6, format=format) for format in ("PNG", "TIFF")]
    ds = opened(tmp_path, [*files, image_file(pixels, exif=b"Exif\0\0not a table")])
    same(ds[:2]["x"], np.stack([np.rot90(pixels, -1)] * 2))
    same(ds[2]["x"], pixels)


def test_images_of_many_sizes_and_nulls(tmp_path):
    wide, tall = noise(2, 5, 3), noise(4, 3, 3)
    ds = opened(tmp_path, [image_file(wide), None, image_file(tall)])
    assert ds[1]["x"] is None and ds[:]["x"].dtype == object
    batch = next(ds.batches(3, pad=9))
    expected = np.full((3, 4, 5, 3), 9, np.uint8)
    expected[0, :2], expected[2, :, :3] = wide, tall
    same(batch["x"], expected)
    assert (batch["x_length"].tolist(), batch["x_length_2"].tolist()) == ([2, -1, 4], [5, -1, 3])
    assert next(ds.batches(1, start=1, pad={"x": 0}))["x"].shape == (1, 0, 0, 3)
    with pytest.raises(UsageError, match='column "x" holds uint8, which "-1" is not'):
        next(ds.batches(3, pad=-1))


@pytest.mark.parametrize("as_structs", [False, True])
def test_lists_of_files(tmp_path, as_structs):
    one, two = noise(2, 5, 3), noise(4, 3, 3)
    a, b = ({"bytes": f, "path": "a"} if as_structs else f for f in map(image_file, (one, two)))
    type = pa.list_(FILE_STRUCT if as_structs else pa.binary())
    ds = opened(tmp_path, [[a, b], None, [], [b]], type=type)
    same(ds[0]["x"][1], two)
    assert [row and len(row) for row in ds[:]["x"]] == [2, None, [], 1]
    batch = next(ds.batches(4, pad=0))
    assert batch["x"].shape == (4, 2, 4, 5, 3) and batch["x_length"].tolist() == [2, -1, 0, 1]
    assert batch["x_length_2"].tolist() == [[2, 4], [0, 0], [0, 0], [4, 0]]
    assert set(batch) == {"path", "x", "x_length", "x_length_2", "x_length_3"}
    same(batch["x"][3, 0, :, :3], two)


def test_a_struct_is_never_read_from_its_path(tmp_path):
    (tmp_path / "a.png").write_bytes(photos()["rgb.png"])
    files = [{"bytes": photos()["rgb.png"]}, {}, {"path": str(tmp_path / "a.png")}]
    ds = opened(tmp_path / "out", files, type=FILE_STRUCT)
    same(ds[0]["x"], noise(6, 8, 3))
    assert ds[1]["x"] is None
    with pytest.raises(DataError, match="has the file's path, but not its bytes"):
        ds[2]


@pytest.mark.parametrize("format", ["FLAC", "WAV", "OGG", "MP3", "AIFF", "NIST"])
def test_audio_is_what_soundfile_reads(tmp_path, format):
    files = [audio_file(tone(900), 8000, format), audio_file(tone(700, 2), 16000, format)]
    for row, file in zip(opened(tmp_path, files, mark="audio"), files, strict=True):
        samples, rate = soundfile.read(io.BytesIO(file), dtype="float32")
        same(row["x"], samples)
        assert row["x_sample_rate"] == rate


def test_padded_waveforms(tmp_path):
    mono, stereo = tone(5), tone(3, 2)
    ds = opened(tmp_path, [audio_file(mono), None, audio_file(stereo, 16000)], mark="audio")
    with pytest.raises(DataError, match='"2.x".*cannot be padded.*Pass decode={"x": "mono"}'):
        next(ds.batches(3, pad=0))
    batch = next(tfshard.open(tmp_path, decode={"x": "mono"}).batches(3, pad=0))
    same(batch["x"], np.array([mono, [0] * 5, [*stereo.mean(1), 0, 0]], np.float32))
    assert batch["x_length"].tolist() == [5, -1, 3]
    assert batch["x_sample_rate"].tolist() == ds[:]["x_sample_rate"].tolist() == [8000, -1, 16000]
    batch = next(tfshard.open(tmp_path, decode={"x": "stereo"}).batches(3, pad=0))
    same(batch["x"][0], np.stack([mono, mono], axis=1))
    same(batch["x"][2, :3], stereo)


def test_lists_of_clips_have_a_rate_for_each(tmp_path):
    files = [[audio_file(tone(5)), audio_file(tone(3), 16000)], None, [audio_file(tone(2))]]
    ds = opened(tmp_path, files, mark="audio")
    assert ds[:]["x_sample_rate"].tolist() == [[8000, 16000], None, [8000]]
    batch = next(ds.batches(3, pad=0))
    assert batch["x_sample_rate"].tolist() == [[8000, 16000], [-1, -1], [8000, -1]]
    assert batch["x"].shape == (3, 2, 5)


def flac_that_declares(frames):
    data = audio_file(tone(100))
    (packed,) = struct.unpack(">Q", data[18:26])
    return data[:18] + struct.pack(">Q", packed >> 36 << 36 | frames) + data[26:]


BAD = {
    "empty": ("image", b"", "expected an image"),
    "page": ("image", b"<html>404</html>", 'expected an image .*, found "<html>404</html>"'),
    "eps": ("image", image_file(noise(2, 2, 3), "EPS"), "expected an image"),
    "cut": ("image", image_file(noise(64, 64, 3), "JPEG")[:-500], "does not decode: .*truncated"),
    "large": ("image", png_that_declares(9000, 9000), "9,000 x 9,000 pixels, past the limit"),
    "huge": ("image", png_that_declares(10**6, 10**6), "more than 80,000,000 pixels"),
    "no audio": ("audio", b"<html>", "expected audio"),
    "cut audio": ("audio", audio_file(tone(9000))[:-500], "does not decode|ends after"),
    "long": ("audio", flac_that_declares(2**35), "samples, past the limit of 268,435,456"),
    "endless": ("audio", flac_that_declares(0), "does not state its length"),
}


@pytest.mark.parametrize(("mark", "bad", "reason"), BAD.values(), ids=BAD)
def test_a_bad_file_is_named_by_every_route(tmp_path, mark, bad, reason):
    good = photos()["rgb.png"] if mark == "image" else audio_file(tone(9))
    ds, seen = opened(tmp_path, [*[good] * 7, bad, good], mark=mark), []
    reads = [
        lambda: ds[-2],
        lambda: ds[4:],
        lambda: ds.take([7, 0]),
        lambda: seen.extend(row["path"] for row in ds),
        lambda: list(ds.batches(2, start=1, pad=0)),
        lambda: list(ds.batches(2, shuffle=True)),
    ]
    for read in reads:
        place = r'00002-of-00003.tfrecord, record 1, byte [\d,]+, column "x", file "7.x": '
        with pytest.raises(DataError, match=f"{place}.*({reason})"):
            read()
    assert len(seen) == 7


def test_threads_keep_the_order_decode_little_ahead_and_end(tmp_path, monkeypatch):
    monkeypatch.setattr(threads, "_LEAST_MEAN_BYTES", 0)
    for module in (threads, decoder):
        monkeypatch.setattr(module, "thread_count", lambda: 2)
    names, decode_image = [], decoder.decode_image

    def noted(*arguments):
        names.append(threading.current_thread().name)
        return decode_image(*arguments)

    monkeypatch.setattr(decoder, "decode_image", noted)
    ds = opened(tmp_path, [image_file(noise(1, width, 3)) for width in range(1, 61)])
    rows = iter(ds)
    for width in range(1, 61):
        assert next(rows)["x"].shape[1] == width and len(names) < width + 8
        assert not [each for each in threading.enumerate() if "media" in each.name]
    assert any(name.startswith("tfshard-media") for name in names)


def test_records_without_a_mark_are_decoded_by_name(tmp_path):
    features = {"image/format": [b"\xff"], "image/encoded": [photos()["rgb.png"]]}
    foreign.write(tmp_path / "a.tfrecord", [foreign.example(**features)])
    with pytest.raises(UsageError, match='as in decode={"image/encoded": "image"}'):
        tfshard.open(tmp_path, decode=True)[0]
    ds = tfshard.open(tmp_path, decode={"image/encoded": "image"})
    same(ds[0]["image/encoded"], noise(6, 8, 3))


def test_the_setting_is_checked_and_kept(tmp_path, monkeypatch):
    file = photos()["rgb.png"]
    media_dataset(tmp_path, {"a": [file], "b": [file], "n": [1]}, a="image", b="image")
    ds = tfshard.open(tmp_path, decode={"b": False})
    copy = pickle.loads(pickle.dumps(ds))
    assert (copy[0]["a"].shape, copy[0]["b"]) == ((6, 8, 3), file)
    assert repr(copy) == repr(ds) != repr(plain := tfshard.open(tmp_path))
    assert plain[0]["a"] == file and "decode" not in repr(plain).replace(str(tmp_path), "")
    assert list(tfshard.open(tmp_path, columns="a", decode={"b": "mask"})[0]) == ["a"]
    for options, message in [
        ({"decode": "image"}, "expected True, or a form for some columns"),
        ({"decode": {"a": "jpeg"}}, "expected one of image, rgb"),
        ({"decode": {"c": "image"}}, 'there is no column "c"'),
        ({"decode": {"n": "image"}}, 'column "n" holds int64, not the bytes of files'),
        ({"decode": True, "columns": ["n"]}, "none of these columns holds the bytes of files"),
    ]:
        with pytest.raises(UsageError, match=message):
            tfshard.open(tmp_path, **options)
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(MissingExtraError, match=r"\.\[image\]"):
        tfshard.open(tmp_path, decode=True)
