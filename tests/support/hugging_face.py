"""Datasets made with the real `datasets`, and comparisons with what it reads."""

import io
from functools import cache

import numpy as np
import pyarrow as pa

import tfshard

NAMES = ("moss", "fern", "lichen")  # not sorted


def picture(seed, format="PNG"):
    from PIL import Image

    pixels = np.random.default_rng(seed).integers(0, 256, (4 + seed % 3, 5, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), format)
    return file.getvalue()


def clip(seed):
    import soundfile

    soundfile.write(file := io.BytesIO(), samples(seed), 8000, format="FLAC")
    return file.getvalue()


def samples(seed):
    return np.random.default_rng(seed).integers(-999, 999, 50 + seed, np.int16)


@cache
def rich_dataset():
    """Twelve rows in three chunks, with every kind of feature that is kept."""
    import datasets as hf

    label = hf.ClassLabel(names=list(NAMES))
    features = hf.Features(
        id=hf.Value("int32"),
        label=label,
        tags=hf.List(label),
        many_tags=hf.LargeList(label),
        pair=hf.List(label, length=2),
        objects=hf.List({"kind": label, "part": {"of": label}}),
        spans={"kind": hf.List(label)},
        image=hf.Image(),
        views=hf.List(hf.Image()),
        grid=hf.Array2D((2, 3), "float64"),
        frames=hf.Array3D((None, 2, 2), "uint8"),
        mask=hf.Array4D((1, 2, 1, 2), "bool"),
        deep=hf.Array5D((None, 1, 2, 1, 2), "int16"),
        audio={"bytes": hf.Value("binary"), "path": hf.Value("string")},
    )
    rows = [
        {
            "id": n,
            "label": n % 4 - 1,
            "tags": [2, 0, 1][: n % 4],
            "many_tags": [n % 3],
            "pair": [0, n % 3],
            "objects": [{"kind": n % 3, "part": {"of": 1}}] * (n % 3),
            "spans": {"kind": [1, n % 3]},
            "image": None if n == 5 else picture(n, "JPEG"),
            "views": [picture(n + each) for each in range(n % 3)],
            "grid": np.arange(6).reshape(2, 3) / 7 + n,
            "frames": np.full((n % 3, 2, 2), n, np.uint8),
            "mask": np.arange(4).reshape(1, 2, 1, 2) < n,
            "deep": np.full((1 + n % 2, 1, 2, 1, 2), -n, np.int16),
            "audio": {"bytes": clip(n), "path": f"{n}.flac"},
        }
        for n in range(12)
    ]
    parts = [hf.Dataset.from_list(rows[at : at + 4], features) for at in (0, 4, 8)]
    # Encoding an Audio would need torchcodec, and a cast does not.
    return hf.concatenate_datasets(
        [part.cast_column("audio", hf.Audio(sampling_rate=16000)) for part in parts]
    )


def stored_rows(dataset):
    """Returns the rows that `datasets` holds, with no file decoded."""
    table = dataset.with_format("arrow")[:]
    plain = [
        field.with_type(getattr(field.type, "storage_type", field.type)) for field in table.schema
    ]
    return table.cast(pa.schema(plain)).to_pylist()


def our_rows(folder, split=None):
    return [_plain(row) for row in tfshard.open(folder, split)]


def _plain(value):
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return [_plain(each) for each in value] if isinstance(value, list) else value
