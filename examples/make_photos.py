"""Makes a small image folder for images_to_torch.py and images_to_keras.py to learn from.

    python examples/make_photos.py PHOTOS

As in a real folder, the files differ in size and format, and some are gray.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image


def main(photos: Path) -> None:
    random = np.random.default_rng(0)
    for split, count in {"train": 48, "test": 16}.items():
        for axis, name in enumerate(["across", "upright"]):
            (photos / split / name).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                size = random.integers(24, 48, 2)
                stripes = np.sin(np.indices(size)[axis] * random.uniform(0.6, 1.0) + number)
                colour = random.uniform(50, 100, 3)
                pixels = 128 + stripes[..., None] * colour + random.normal(0, 10, (*size, 3))
                image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
                path = photos / split / name / f"{number}.{'jpg' if number % 2 else 'png'}"
                image.convert("RGB" if number % 3 else "L").save(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
