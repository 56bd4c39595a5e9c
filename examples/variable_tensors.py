"""Dicts of tensors whose length varies: written, read back as padded batches, and trained on.

python examples/variable_tensors.py FOLDER
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tfshard
import tfshard.tensorflow


def samples(count: int = 256) -> Iterator[dict[str, object]]:
    random = np.random.default_rng(0)
    for number in range(count):
        label, length = number % 2, random.integers(3, 12)
        yield {
            "frames": random.normal(2 * label - 1, 1, (length, 4)).astype("float32"),
            "tokens": random.integers(1, 50, length, "int32"),
            "label": label,
        }


def make_model() -> keras.Model:
    frames = keras.Input((None, 4), name="frames")
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    embedded = keras.layers.Embedding(50, 4, mask_zero=True)(tokens)  # it masks the padding
    steps = keras.layers.Concatenate()([keras.layers.Masking()(frames), embedded])
    output = keras.layers.Dense(1, "sigmoid")(keras.layers.GlobalAveragePooling1D()(steps))
    model = keras.Model({"frames": frames, "tokens": tokens}, output)
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy", metrics=["accuracy"])
    return model


def main(folder: Path) -> keras.callbacks.History:
    # Each array is stored as tf.io.serialize_tensor stores it.
    tfshard.write(samples(), folder / "tensors")
    batches = tfshard.tensorflow.load(folder / "tensors", shuffle=True, pad=0, label="label")
    print(batches.element_spec)
    keras.utils.set_random_seed(0)
    # The batches also hold frames_length and tokens_length, which this model has no use for.
    history = make_model().fit(batches, epochs=3, shuffle=False, verbose=2)

    # The same samples as SequenceExamples, in which a list has a step for each item.
    lists = ({name: np.asarray(x).tolist() for name, x in sample.items()} for sample in samples())
    tfshard.write(lists, folder / "sequences", record="sequence")
    records = tf.data.TFRecordDataset(sorted(map(str, folder.glob("sequences/train-*"))))
    context, steps, lengths = tf.io.parse_sequence_example(
        next(iter(records.batch(2))),
        {"label": tf.io.FixedLenFeature([], tf.int64)},
        {
            "frames": tf.io.FixedLenSequenceFeature([4], tf.float32),
            "tokens": tf.io.FixedLenSequenceFeature([], tf.int64),
        },
    )
    print(context["label"].numpy(), steps["frames"].shape, lengths["frames"].numpy())
    return history


if __name__ == "__main__":
    main(Path(sys.argv[1]))
