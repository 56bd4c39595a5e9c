"""Makes TFDS folders with TFDS itself, and reads them back with it."""

import numpy as np


def library():
    """Imports TFDS, with its look-ups in Google's public bucket turned off."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True
    tfds.disable_progress_bar()
    return tfds


def prepare(data_dir, features, splits, version="1.0.0", file_format="tfrecord", shards=None):
    """Builds the dataset "toy" from lists of examples by split, and returns its version folder."""
    tfds = library()

    with tfds.core.registered.skip_registration():

        class Toy(tfds.core.GeneratorBasedBuilder):
            name = "toy"
            code_path = None  # so that no file of checksums is looked for
            VERSION = tfds.core.Version(version)

            def _info(self):
                return tfds.core.DatasetInfo(
                    builder=self, features=features, disable_shuffling=True
                )

            def _split_generators(self, _):
                return {name: self._generate_examples(rows) for name, rows in splits.items()}

            def _generate_examples(self, rows):
                yield from enumerate(rows)

    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=shards)
    Toy(data_dir=data_dir, file_format=file_format).download_and_prepare(download_config=config)
    return data_dir / "toy" / version


def read_back(folder, split, encoded=()):
    """Returns TFDS's examples as flat dicts of plain values. The `encoded` images stay files."""
    tfds = library()
    decoders = {name: tfds.decode.SkipDecoding() for name in encoded}
    config = tfds.ReadConfig(try_autocache=False, skip_prefetch=True)
    builder = tfds.builder_from_directory(folder)
    dataset = builder.as_dataset(split, decoders=decoders, read_config=config)
    return [dict(_flat(example)) for example in tfds.as_numpy(dataset)]


def _flat(example, prefix=""):
    for name, value in example.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}/")
        elif type(value).__name__ == "_IterableDataset":  # the steps of an episode
            steps = [dict(_flat(step, f"{prefix}{name}/")) for step in value]
            yield from ((key, [step[key] for step in steps]) for key in steps[0])
        else:
            yield prefix + name, plain(value)


def plain(value):
    """Returns arrays and ragged tensors as lists, and text as bytes, which is how TFDS gives it."""
    if hasattr(value, "to_list"):
        value = value.to_list()
    elif hasattr(value, "numpy"):
        value = value.numpy()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.encode() if isinstance(value, str) else value
