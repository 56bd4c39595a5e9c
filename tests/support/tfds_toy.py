"""A TFDS dataset with every kind of feature, and ways to read and to change its folder."""

import json

import numpy as np

import tfshard
from support.tfds_folders import library, plain

SPLITS = {"train": range(7), "hard_test": range(7, 10)}
IMAGES = ("image", "video")


def kinds():
    f = library().features
    step = {
        "action": f.Tensor(shape=(3,), dtype=np.float32),
        "depth": f.Tensor(shape=(2, 2), dtype=np.float64, encoding="zlib"),
        "cloud": f.Tensor(shape=(None, None), dtype=np.int16, encoding="bytes"),
        "is_last": np.bool_,
        "reward": np.float64,
        "touched": f.Sequence(np.int32),
    }
    return f.FeaturesDict(
        {
            "id": f.Scalar(np.int32),
            "big": np.uint64,
            "half": np.float16,
            "wide": np.float64,
            "text": f.Text(),
            "blob": f.Tensor(shape=(), dtype=np.str_),
            "label": f.ClassLabel(names=["cat", "dog", "naïve owl"]),
            "unnamed": f.ClassLabel(num_classes=4),
            "image": f.Image(shape=(2, 2, 3)),
            "video": f.Video(shape=(None, 2, 2, 3)),
            "audio": f.Audio(sample_rate=8000),
            "matrix": f.Tensor(shape=(2, 2), dtype=np.int32),
            "rows": f.Tensor(shape=(None, 2), dtype=np.uint8),
            "columns": f.Tensor(shape=(2, None), dtype=np.int64),
            "pixels": f.Tensor(shape=(4,), dtype=np.uint8, encoding="bytes"),
            "exact": f.Tensor(shape=(), dtype=np.float64, encoding="bytes"),
            "flags": f.Tensor(shape=(None,), dtype=np.bool_, encoding="zlib"),
            "mask": f.Tensor(shape=(None, None, 1), dtype=np.uint16, encoding="zlib"),
            "ragged": f.Sequence(f.Sequence(np.int64)),
            "words": f.Sequence(f.Sequence(f.Sequence(f.Text()))),
            "paths": f.Sequence(f.Sequence(f.Tensor(shape=(2,), dtype=np.float32))),
            "pair": f.Sequence(f.Tensor(shape=(2,), dtype=np.int8, encoding="bytes"), length=2),
            "objects": f.Sequence({"box": f.BBoxFeature(), "kind": f.ClassLabel(names=["a", "b"])}),
            "says": f.Translation(["de", "en"]),
            "any": f.TranslationVariableLanguages(["de", "en"]),
            "steps": f.Dataset(step),
        }
    )


def example(n):
    picture, few = np.full((2, 2, 3), n, np.uint8), range(n % 3)
    box = library().features.BBox(0.0, 0.25, 0.5, 1.0)
    return {
        "id": n,
        "big": 2**63 + n,
        "half": n / 4,
        "wide": n / 10,
        "text": f"née {n}",
        "blob": b"\xff" + bytes([n + 1]),
        "label": n % 3,
        "unnamed": n % 4,
        "image": picture,
        "video": [picture] * (1 + n % 2),
        "audio": np.arange(n + 1),
        "matrix": [[n, 1], [2, 3]],
        "rows": np.full((n % 3, 2), 200, np.uint8),
        "columns": np.arange(2 * (n + 1)).reshape(2, -1),
        "pixels": [65, 66, 67, 68 + n],
        "exact": n / 10,
        "flags": [at == 1 for at in few],
        "mask": np.arange(2 * n + 2, dtype=np.uint16).reshape(-1, 2, 1),
        "ragged": [list(range(at)) for at in few],
        "words": [[["a", "b"], []], [[str(n)]]],
        "paths": [[[at, n]] * at for at in range(3)],
        "pair": [[-1, n], [2, 3]],
        "objects": {"box": [box for _ in few], "kind": list(few)},
        "says": {"de": "ja", "en": "yes"},
        "any": {"en": ["one", "two"], "de": "eins"},
        "steps": [
            {
                "action": [at, n, 0.5],
                "depth": np.full((2, 2), at / 3),
                "cloud": np.full((at + 1, 2), -n, np.int16),
                "is_last": at == n % 3,
                "reward": at / 2,
                "touched": list(range(at)),
            }
            for at in range(n % 3 + 1)
        ],
    }


def rows(path, split="train", **options):
    return [plain(row) for row in tfshard.open(path, split, **options)]


def all_rows(path):
    return {split: rows(path, split) for split in SPLITS}


def shard(folder, number=0):
    return folder / f"toy-train.tfrecord-{number:05}-of-00002"


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def declared(content, name):
    return content["featuresDict"]["features"][name]
