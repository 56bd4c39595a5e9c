"""From an image folder with train and test to a PyTorch model. It needs the image and torch extras.

    python examples/make_photos.py PHOTOS    # or bring your own: PHOTOS/train/cat/1.jpg, ...
    python examples/images_to_torch.py PHOTOS DATASET

The command line converts in the same way:

    tfshard convert PHOTOS -o DATASET --split-from-path --label-from-folder --labels label
"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader

import tfshard
from tfshard.torch import MapDataset


def resize(record):
    image = torch.from_numpy(record["bytes"]).permute(2, 0, 1) / 127.5 - 1
    image = nn.functional.interpolate(image[None], (32, 32), mode="bilinear", antialias=True)
    return image[0], record["label"]


def resize_and_flip(record):
    image, label = resize(record)
    return image.flip(-1) if torch.rand(()) < 0.5 else image, label


def main(photos, dataset):
    tfshard.convert(photos, dataset, split_from_path=True, label_from_folder=True, labels="label")
    train, test = (tfshard.open(dataset, split, decode=True) for split in ("train", "test"))
    names = train.schema["label"].labels

    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 5, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, len(names)),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    batches = DataLoader(MapDataset(train, transform=resize_and_flip), 16, shuffle=True)
    for _ in range(5):
        for images, labels in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()

    right = 0
    with torch.no_grad():
        for images, labels in DataLoader(MapDataset(test, transform=resize), 64):
            right += int((model(images).argmax(1) == labels).sum())
    print(f"{right / len(test):.0%} of {len(test)} test images right, of {', '.join(names)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
