"""The usual script: webdataset reads the samples, and TensorFlow writes them as Examples."""

from pathlib import Path

import tensorflow as tf
import webdataset as wds

from benchmarks.contenders.parts import syncing


def convert(source: Path, folder: Path, part: int, parts: int) -> None:
    with syncing() as sync:
        for archive in sorted(source.iterdir())[part::parts]:
            path = folder / f"{archive.stem}.tfrecord"
            with tf.io.TFRecordWriter(str(path)) as writer:
                for sample in wds.WebDataset([str(archive)], shardshuffle=False):
                    example = tf.train.Example()
                    features = example.features.feature
                    features["__key__"].bytes_list.value.append(sample["__key__"].encode())
                    features["cls"].int64_list.value.append(int(sample["cls"]))
                    for field in ("jpg", "json"):
                        features[field].bytes_list.value.append(sample[field])
                    writer.write(example.SerializeToString())
            sync(path)
