"""From an image folder with train and test to a Keras model. It needs the tensorflow extra.

    python examples/make_photos.py PHOTOS    # or bring your own: PHOTOS/train/cat/1.jpg, ...
    python examples/images_to_keras.py PHOTOS DATASET

The command line converts in the same way:

    tfshard convert PHOTOS -o DATASET --split-from-path --label-from-folder --labels label
"""

import sys

import keras

import tfshard
from tfshard.tensorflow import load


def main(photos, dataset):
    tfshard.convert(photos, dataset, split_from_path=True, label_from_folder=True, labels="label")
    options = {"columns": ["bytes"], "label": "label", "decode": True, "image_size": (32, 32)}
    train = load(dataset, "train", batch_size=16, shuffle=True, **options)
    test = load(dataset, "test", **options)
    names = tfshard.open(dataset, "train").schema["label"].labels

    keras.utils.set_random_seed(0)
    images = keras.Input((32, 32, 3), name="bytes")
    layers = keras.Sequential(
        [
            keras.layers.Rescaling(1 / 127.5, offset=-1),
            keras.layers.Conv2D(16, 5, strides=2, activation="relu"),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(len(names), activation="softmax"),
        ]
    )
    model = keras.Model({"bytes": images}, layers(images))
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["acc"])
    model.fit(train, epochs=5, shuffle=False, verbose=2)

    _, accuracy = model.evaluate(test, verbose=0)
    print(f"{accuracy:.0%} of the test images right, of {', '.join(names)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
