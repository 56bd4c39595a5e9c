"""Loads a dataset as a `tf.data.Dataset`. docs/tensorflow.md describes its batches."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tfshard.codec.block import FRAME_BYTES, HEADER_BYTES
from tfshard.errors import UsageError, quoted
from tfshard.extras import require
from tfshard.reader import opening
from tfshard.reader.arguments import whole_number
from tfshard.reader.combining import is_list_of_parts, listed_parts
from tfshard.reader.dataset import Dataset
from tfshard.reader.media.forms import checked_decode
from tfshard.schemas.schema import require_columns
from tfshard.storage import Store, is_local
from tfshard.storage.urls import scheme
from tfshard.tensorflow.dataset_files import DatasetFiles, ListedFile, list_dataset_files
from tfshard.tensorflow.expressions import Value, evaluate
from tfshard.tensorflow.fillers import fitted_constant
from tfshard.tensorflow.image_plan import (
    ImageColumn,
    checked_size,
    plan_images,
    warn_of_palettes,
    without_listed_paths,
)
from tfshard.tensorflow.joined_files import list_joined_files
from tfshard.tensorflow.null_items import require_fillers
from tfshard.tensorflow.parse_plan import ParsePlan, plan_parsing
from tfshard.tfrecord.stream import read_blocks

require("tensorflow", "tensorflow")

import tensorflow as tf  # noqa: E402

from tfshard.tensorflow import image_ops, ops  # noqa: E402


def load(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    split: str | None = None,
    columns: Iterable[str] | None = None,
    *,
    batch_size: int = 32,
    drop_remainder: bool = False,
    shuffle: bool = False,
    seed: int = 0,
    shuffle_buffer: int | None = None,
    pad: Any = None,
    defaults: Any = None,
    label: str | Iterable[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    decode: bool | Mapping[str, str | bool] = False,
    image_size: tuple[int, int] | None = None,
) -> tf.data.Dataset:
    """Returns batches as dicts of tensors, or with `label` as (features, label) for `model.fit`.

    `path` may be a list, which is joined as by `tfshard.open`. It cannot be a Dataset.

    Columns whose shape varies are ragged, unless `pad` gives a value to pad them with. `defaults`
    says what nulls become. Each is one value, or a mapping from column to value. `shuffle` mixes
    files through a buffer of `shuffle_buffer` records, in a new order each epoch.

    `decode` is as for `tfshard.open`, but for images only. Those of a batch make one dense tensor,
    so if they differ in size, give `image_size` as (height, width) to resize them, or `pad`.
    """
    batch_size = whole_number("batch_size", batch_size, 1)
    seed = whole_number("seed", seed, None)
    if shuffle_buffer is not None:
        shuffle_buffer = whole_number("shuffle_buffer", shuffle_buffer, 1)
    labels = [] if label is None else _names("label", label)
    paths = _paths(path)
    if labels and columns is not None:
        columns = _names("columns", columns)
    if len(paths) > 1:
        source = list_joined_files(paths, split, columns, storage_options, labels)
    else:
        source = list_dataset_files(paths[0], split, None if labels else columns, storage_options)
    if labels and columns is not None:
        source = _with_labels(source, list(columns), labels)
    plan = plan_parsing(source.schema, source.statistics, defaults)
    images = plan_images(source, checked_decode(decode))
    _check(plan, defaults, labels, images)
    plan = without_listed_paths(plan, images)
    size = checked_size(image_size, images)
    padding = _padding(plan, pad, images)
    warn_of_palettes(images, source)
    require_fillers(
        plan, source, partial(opening.open, paths, split, storage_options=storage_options)
    )

    def parse(records: tf.Tensor, *places: tf.Tensor) -> Any:
        batch = _parse(plan, records)
        if images:
            batch = image_ops.decode_images(batch, places, images, padding, size)
        batch = ops.pad_batch(batch, padding, plan.tensors)
        if label is None:
            return batch
        targets = {name: batch.pop(name) for name in labels}
        return batch, targets[label] if isinstance(label, str) else targets

    (files,) = source.splits.values()
    read = None
    if source.foreign_compression or not _tensorflow_reaches(files, storage_options):
        read = partial(_read_through_store, Store(storage_options))
    listed = [(os.fsencode(file.url), file.compression_type, file.records) for file in files]
    buffer = (shuffle_buffer or source.shuffle_buffer) if shuffle else 0
    records = ops.read_records(
        listed, buffer, seed, image_ops.with_places(read) if images else read
    )
    return ops.parse_batches(records.batch(batch_size, drop_remainder), parse)


def _paths(path: Any) -> list[str | os.PathLike[str]]:
    given = listed_parts("path", path if is_list_of_parts(path) else [path])
    paths = [item for item in given if not isinstance(item, Dataset)]
    if len(paths) < len(given):
        raise UsageError(
            "path: expected a path or a list of paths, found a Dataset. TensorFlow reads whole "
            "files, so pass what you gave to tfshard.open. To load a selection, filter or mix, "
            "first save it with tfshard.write(dataset.arrow_batches(), new_folder)."
        )
    return paths


def _names(option: str, given: Any) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"{option}: expected a name or a list of names, found {quoted(given)}.")
    return list(dict.fromkeys(names))


def _with_labels(source: DatasetFiles, columns: list[str], labels: list[str]) -> DatasetFiles:
    """Selects `columns` and the features that hold the labels. A label may be a struct's field."""
    owners = {c.name: c.feature for c in plan_parsing(source.schema, source.statistics).columns}
    owners = {name: name for name in owners.values()} | owners  # a decoded struct is one column
    require_columns(labels, list(owners), "label")
    return replace(
        source, schema=source.schema.select([*columns, *map(owners.__getitem__, labels)])
    )


def _check(plan: ParsePlan, defaults: Any, labels: list[str], images: Iterable[str]) -> None:
    if not plan.columns:
        raise UsageError(
            "none of these columns has a value in any record, so there are no tensors."
        )
    require_columns(labels, [*(column.name for column in plan.columns), *images], "label")
    if isinstance(defaults, Mapping):
        _require_known(plan, defaults, "defaults")
    for column in plan.columns:
        if column.marks in labels:
            raise UsageError(
                f"label: column {quoted(column.marks)} may be null, and a null is no label. Say "
                "what it becomes with defaults=, or leave label= out and drop the rows that "
                f"{quoted(column.name)} marks."
            )


def _require_known(plan: ParsePlan, names: Iterable[Any], option: str) -> None:
    known = dict.fromkeys(name for c in plan.columns for name in (c.feature, c.name))
    require_columns(map(str, names), list(known), option)


def _padding(plan: ParsePlan, pad: Any, images: Mapping[str, ImageColumn]) -> dict[str, Value]:
    shared = not isinstance(pad, Mapping)
    if not shared:
        _require_known(plan, pad, "pad")
    values = {}
    for column in plan.columns:
        value = pad if shared else pad.get(column.name, pad.get(column.feature))
        image = images.get(column.feature)
        if value is not None and image and image.column == column.name:
            dtype = "int32" if image.form == "mask" else "uint8"
            values[column.feature] = fitted_constant(value, dtype, "pad", column.feature, shared)
        elif value is not None and None in column.shape:
            values[column.name] = fitted_constant(
                value, column.dtype, "pad", column.name, shared or bool(image)
            )
    return values


def _parse(plan: ParsePlan, records: tf.Tensor) -> dict[str, Any]:
    scope = vars(ops) | {"records": records}
    features, feature_lists = (
        {key: evaluate(call, scope) for key, call in declared.items()}
        for declared in (plan.features, plan.feature_lists)
    )
    if feature_lists:
        parsed = tf.io.parse_sequence_example(records, features, feature_lists)
        scope["parsed"], scope["lists"], _ = parsed
    elif features:
        scope["parsed"] = tf.io.parse_example(records, features)
    return {column.name: evaluate(column.expression, scope) for column in plan.columns}


def _tensorflow_reaches(files: list[ListedFile], options: Mapping[str, Any] | None) -> bool:
    """Returns whether TensorFlow can open these files itself.

    Its GCS client knows neither `storage_options` nor an emulator's address.
    """
    plain_gcs = not options and "STORAGE_EMULATOR_HOST" not in os.environ
    plain_gcs = plain_gcs and "gs" in tf.io.gfile.get_registered_schemes()
    return all(is_local(f.url) or (plain_gcs and scheme(f.url) == "gs") for f in files)


def _read_through_store(store: Store, path: tf.Tensor, _compression: tf.Tensor) -> tf.data.Dataset:
    """Reads one file's records. Python hands over whole blocks, and TensorFlow splits them."""

    def blocks(url: bytes) -> Iterator[tuple[Any, ...]]:
        with store.open(os.fsdecode(url)) as file:
            for block in read_blocks(file):
                starts, sizes = block.offsets[:-1], np.diff(block.offsets)
                yield tf.constant(block.data.tobytes()), starts + HEADER_BYTES, sizes - FRAME_BYTES

    numbers = tf.TensorSpec([None], tf.int64)
    signature = tf.TensorSpec([], tf.string), numbers, numbers
    read = tf.data.Dataset.from_generator(blocks, args=(path,), output_signature=signature)
    cut = tf.autograph.experimental.do_not_convert(
        lambda data, starts, sizes: tf.ensure_shape(tf.strings.substr(data, starts, sizes), [None])
    )
    return read.map(cut).prefetch(1).unbatch()
